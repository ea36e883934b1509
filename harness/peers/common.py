"""What every adapter needs: the workload's inputs, the choice of a method, and reasons for a skip."""

from __future__ import annotations

import math
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from harness.workload import Unsupported, Workload
from solvers import ODE
from solvers.validation import Array, unknown_name

MAX_STEPS = 100_000  # where the workload sets no limit; several peers' own limits are too low for the stiff problems


class Ensemble:
    """A workload's inputs at its precision, with trajectories on the last axis.

    `swept` holds the parameters with one value a trajectory and `shared` the rest.
    `u0` is states x trajectories, or one column if all start alike.
    """

    def __init__(self, workload: Workload, can_save: bool = False) -> None:
        if workload.saves and not can_save:
            raise Unsupported("the peer's adapter keeps the end state only")
        self.problem = workload.benchmark.problem
        if getattr(self.problem, "mass", None) is not None:
            raise Unsupported("the peer's adapter takes no mass matrix")
        inputs = workload.inputs()
        self.n, self.states = workload.n, len(self.problem.states)
        self.swept: dict[str, Array] = {
            name: np.ascontiguousarray(values, workload.dtype) for name, values in inputs.get("params", {}).items()
        }
        self.shared = {name: value for name, value in self.problem.params.items() if name not in self.swept}
        self.u0: Array = np.ascontiguousarray(np.atleast_2d(inputs.get("u0", self.problem.u0)).T, workload.dtype)

    def every_u0(self) -> Array:
        return np.array(np.broadcast_to(self.u0, (self.states, self.n)), order="C")


def choose_method(workload: Workload, fixed: Mapping[str, str], adaptive: Mapping[str, str]) -> str:
    """The method that a peer runs for the workload's, from its tables for the two kinds of step."""
    kind, table = ("adaptive", adaptive) if workload.dt is None else ("fixed-step", fixed)
    if workload.method not in table:
        raise Unsupported(f"no {kind} {workload.method}")
    return table[workload.method]


def require_ode(workload: Workload) -> ODE:
    problem = workload.benchmark.problem
    if not isinstance(problem, ODE):
        raise Unsupported("no SDE solver")
    return problem


def whole_steps(workload: Workload) -> int:
    """The number of fixed steps, for a peer that cannot shorten the last."""
    assert workload.dt is not None
    start, end = workload.benchmark.problem.tspan
    steps = round((end - start) / workload.dt)
    if not math.isclose(steps * workload.dt, end - start, rel_tol=1e-12):
        raise Unsupported(f"dt={workload.dt:g} does not divide the span")
    return steps


def with_defaults(options: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    for name in options:
        if name not in defaults:
            raise ValueError(unknown_name("options", name, defaults))
    return {**defaults, **options}


def why_missing(package: str, requirement: str | None = None) -> str | None:
    return None if find_spec(package) else f"{package} is not installed: pip install {requirement or package}"
