"""From a graph to what a back end runs: scalars or arrays, statements or loops."""
