"""What asv discovers. It imports this folder as the top-level package `benchmarks`."""
