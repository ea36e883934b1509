"""From a user's function to a graph, and the graph's derivatives."""
