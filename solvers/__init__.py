"""Ensembles of differential equations, solved four ways behind one interface."""

from solvers.api import prepare, solve
from solvers.autodiff import differentiable
from solvers.backends import BACKENDS, why_unavailable
from solvers.errors import BackendUnavailableError, SolverWarning, TraceError
from solvers.events import Event
from solvers.methods import METHODS
from solvers.prepared import Prepared
from solvers.problem import ODE, SDE
from solvers.solution import Solution, Status
from solvers.summaries import Summary
from solvers.tracing.tables import lookup

__all__ = [
    "BACKENDS",
    "METHODS",
    "ODE",
    "SDE",
    "BackendUnavailableError",
    "Event",
    "Prepared",
    "Solution",
    "SolverWarning",
    "Status",
    "Summary",
    "TraceError",
    "differentiable",
    "lookup",
    "prepare",
    "solve",
    "why_unavailable",
]
