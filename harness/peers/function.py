"""A contender from one function, `solve(task)`. docs/contributing.md describes it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.peers.common import Arrays, refuse
from harness.workload import FEATURES, Outcome, Solve, Workload
from problems.own.source import explain
from solvers.validation import Array, unknown_name

SOLVES = frozenset({"explicit", "stiff", "adaptive steps", "float32", "float64", "saves"})


class Task:
    """An ensemble to solve. Arrays have the trajectories on their last axis."""

    def __init__(self, workload: Workload, device: str) -> None:
        arrays = self._arrays = Arrays(workload)
        self.workload, self.problem, self.device = workload, arrays.problem, device
        self.method, self.dtype, self.n = workload.method, workload.dtype, workload.n
        self.rtol, self.dt, self.tspan = workload.rtol, workload.dt, arrays.tspan
        self.atol = None if arrays.atol is None else np.broadcast_to(arrays.atol, arrays.states)
        self.saveat = np.array(arrays.tspan[1:]) if arrays.saveat is None else arrays.saveat
        self.u0, self.params = arrays.every_u0(), {**arrays.params, **arrays.swept}
        self.events, self.tstops = arrays.events, arrays.tstops

    def rhs(self, t: Any, u: Array) -> Array:
        """The slopes of all trajectories at once: states x trajectories. `t` is one time, or one for each."""
        return np.array([np.broadcast_to(slope, self.n) for slope in self._scalars.evaluate(t, u, self._arrays.swept)])

    def rhs_of(self, row: int) -> Callable[[float, Array], Array]:
        """One trajectory's `f(t, u)`, as `solve_ivp` takes it."""
        call: Callable[[float, Array], Array] = self.problem.bound("rhs", self._arrays.rows.one(row).params)
        return call

    @functools.cached_property
    def _scalars(self) -> Any:
        return self._arrays.inspection.rhs()


class FunctionContender:
    """`module` has `solve(task)`, and may have `SOLVES`, `METHOD`, `DEVICES` and `FRAMEWORK`."""

    def __init__(self, name: str, module: Any) -> None:
        self._name, self._module = name, module
        self._solve = getattr(module, "solve", module)
        if not callable(self._solve):
            raise ValueError(f"the contender {name} must define solve(task); docs/contributing.md has an example")
        self.FRAMEWORK, self.DEVICES = getattr(module, "FRAMEWORK", "numpy"), getattr(module, "DEVICES", ("cpu",))
        self._features = set(getattr(module, "SOLVES", SOLVES))
        for feature in self._features - FEATURES.keys():
            raise ValueError(unknown_name(f"SOLVES of the contender {name}", feature, FEATURES))
        if not self._features & {"float32", "float64"}:
            self._features |= {"float32", "float64"}

    def why_unavailable(self, device: str) -> str | None:
        return None if device in self.DEVICES else f"it runs on {' and '.join(self.DEVICES)} only"

    def why_unsupported(self, workload: Workload) -> str | None:
        return workload.beyond(self._features)

    def build(self, workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
        refuse(self.why_unsupported(workload))
        return _Call(self._solve, Task(workload, device), getattr(self._module, "METHOD", self._name))


class _Call:
    def __init__(self, solve: Callable[[Task], Any], task: Task, method: str) -> None:
        self._solve, self._task, self.method = solve, task, method
        self._u0 = task.u0

    def upload(self) -> None:
        """Any transfer is part of the function."""

    def run(self) -> None:
        self._task.u0 = self._u0.copy()  # a solver may step it in place
        try:
            self._saves = np.asarray(self._solve(self._task))
        except Exception as error:
            code = getattr(self._solve, "__code__", None)
            if code is None:
                raise
            raise ValueError(explain(error, Path(code.co_filename))) from error

    def download(self) -> Outcome:
        task = self._task
        shape = (len(task.saveat), *self._u0.shape)
        if self._saves.shape != shape:
            raise ValueError(
                f"solve(task) returned shape {self._saves.shape}, not saves x states x trajectories, {shape}"
            )
        saves = self._saves.transpose(2, 0, 1)
        return Outcome(saves if task.workload.keeps_saves else saves[:, 0])
