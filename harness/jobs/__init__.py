"""Whole jobs, as `odefleet solve` runs them: a sweep goes through the solver in chunks, and on to a file."""

from harness.jobs.sweep import Sweep
from harness.jobs.tables import Table, read_table

__all__ = ["Sweep", "Table", "read_table"]
