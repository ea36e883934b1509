"""Cross-checks, benchmarks and stored results. Importing it imports no array framework."""

from typing import TYPE_CHECKING

from harness.results.loading import load_results, load_runs
from harness.workload import Outcome, Unsupported, Workload

__all__ = ["Outcome", "Unsupported", "Workload", "load_results", "load_runs", "read_table"]

if TYPE_CHECKING:
    from harness.jobs import read_table
else:

    def __getattr__(name: str) -> object:
        """`harness.jobs` needs today's `solvers`, and a worker of `odefleet compare` has an older one."""
        if name != "read_table":
            raise AttributeError(f"module 'harness' has no attribute {name!r}")
        from harness.jobs import read_table

        return read_table
