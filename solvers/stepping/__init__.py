"""One trajectory's solve as blocks of straight-line code, which the back ends put in their loops."""
