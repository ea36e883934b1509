"""One module per tableau, each defining `METHOD`. A new module here is a new method."""
