"""The models of `harness.crosscheck.features`, under the path that they were released with."""

from harness.crosscheck.features import bounce, doses, passage, sensitivities, tables

__all__ = ["bounce", "doses", "passage", "sensitivities", "tables"]
