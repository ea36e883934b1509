"""Benchmark problems, one to a file, and a reader for reaction networks."""

from problems.benchmark import Benchmark, Published
from problems.catalogue import NAMES, get

__all__ = ["NAMES", "Benchmark", "Published", "get"]
