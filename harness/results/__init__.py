"""What a run stores, what it was measured on, and how it is read back and printed."""

from harness.results.loading import COLUMNS, load_results, load_runs, results_folder, scratch_folder, to_frame

__all__ = ["COLUMNS", "load_results", "load_runs", "results_folder", "scratch_folder", "to_frame"]
