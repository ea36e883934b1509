"""Benchmark problems, one to a file, and a reader for reaction networks."""

from problems.benchmark import Benchmark, Published
from problems.catalogue import NAMES, get
from problems.network import load_network

__all__ = ["NAMES", "Benchmark", "Published", "get", "load_network"]
