"""Ensembles of differential equations, solved four ways behind one interface."""

from solvers.errors import BackendUnavailableError, SolverWarning, TraceError
from solvers.problem import ODE, SDE
from solvers.solution import Solution, Status

__all__ = ["ODE", "SDE", "BackendUnavailableError", "Solution", "SolverWarning", "Status", "TraceError"]
