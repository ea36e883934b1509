"""Cross-checks, benchmarks and stored results. Importing it imports no array framework."""

from harness.storage.results import load_results, load_runs

__all__ = ["load_results", "load_runs"]
