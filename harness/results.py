"""The public names of `harness.storage.results`, where the manual looks for them."""

from harness.storage.results import COLUMNS, load_results, load_runs, results_folder, scratch_folder, to_frame

__all__ = ["COLUMNS", "load_results", "load_runs", "results_folder", "scratch_folder", "to_frame"]
