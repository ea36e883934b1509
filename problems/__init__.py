"""Benchmark problems, one to a file, and readers for reaction networks and SBML."""

from problems.benchmark import Benchmark, Published
from problems.catalogue import NAMES, get
from problems.network import load_network
from problems.sbml import load_sbml

__all__ = ["NAMES", "Benchmark", "Published", "get", "load_network", "load_sbml"]
