"""What is checked. Every method appears, and every family with fixed steps, adaptive steps and dense output."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import problems
from harness.workload import Workload
from problems.own.ensemble import Ensemble

TRAJECTORIES = 263  # ends partway through a second CUDA block and a fifth group of SIMD lanes
SAVES = (0.0, 0.013, 0.2718, 0.5772, 0.9, 1.0)  # shares of the span; most fall inside a step


@dataclass(frozen=True)
class Case:
    """A workload on the catalogue, in short.

    `step` is `dt` for a fixed-step case and `rtol` otherwise. `end` shortens the problem's span.
    """

    problem: str
    method: str
    step: float
    fixed: bool = False
    dtype: str = "float64"
    dense: bool = False
    end: float | None = None
    n: int = TRAJECTORIES
    quick: bool = False
    compiled: bool = False  # worth a run of torch.compile

    @functools.cached_property
    def workload(self) -> Workload:
        ensemble = Ensemble(self.problem, self.n)
        start, end = ensemble.loaded.problem.tspan
        if self.end is not None:
            ensemble, end = ensemble.setting(tspan=(start, self.end)), self.end
        if self.dense:
            ensemble = ensemble.setting(saveat=np.interp(SAVES, (0, 1), (start, end)))
        workload = Workload.on(ensemble, self.method, self.dtype, self.n, self.step, self.fixed)
        return replace(workload, saves=len(SAVES) if self.dense else None)


# Duffing's forcing makes the answer depend on every coefficient; tight settings leave a wrong one nowhere to hide.
CASES = (
    Case("lorenz", "tsit5", 1e-2, fixed=True, dtype="float32", compiled=True),
    Case("lorenz", "tsit5", 1e-5, dtype="float32", compiled=True),
    Case("duffing", "tsit5", 1e-10, dense=True, quick=True),
    Case("duffing", "euler", 5e-3, fixed=True, end=0.5),
    Case("duffing", "rk4", 1e-2, fixed=True, dense=True),
    Case("duffing", "bs3", 1e-7, dense=True),
    Case("duffing", "dp5", 1e-10, dense=True),
    Case("neural:32", "tsit5", 1e-5, dtype="float32"),
    Case("duffing", "vern7", 1e-11, dense=True),
    Case("duffing", "vern9", 1e-11, dense=True),
    Case("lorenz96:5", "vern7", 1e-2, fixed=True),
    Case("duffing", "rosenbrock23", 1e-2, fixed=True, dense=True),
    Case("duffing", "rodas4", 1e-9, dense=True),
    Case("duffing", "rodas5p", 1e-10, dense=True),
    Case("robertson", "rodas5p", 1e-6, compiled=True),
    Case("robertson_dae", "rodas4", 1e-6, dense=True, quick=True),
    Case("linear_sde", "em", 2**-8, fixed=True, dtype="float32", n=4099, quick=True, compiled=True),
    Case("linear_sde", "siea", 2**-7, fixed=True, dense=True, n=4099),
    Case("reaction_sde", "em", 0.1, fixed=True, end=20),
)


def select_cases(names: Sequence[str] | None, quick: bool) -> list[Case]:
    if not names:
        return [case for case in CASES if case.quick or not quick]
    selected = []
    for name in [names] if isinstance(names, str) else names:
        benchmark = problems.get(name)
        cases = [case for case in CASES if case.problem == name] or _cases_for(name, benchmark.settings, benchmark.dt)
        selected += cases[:1] if quick else cases
    return list(dict.fromkeys(selected))


def _cases_for(name: str, settings: Mapping[str, Any], dt: float | None) -> list[Case]:
    """For a problem without cases of its own: its default settings, dense output, and fixed steps if they suit it."""
    method, fixed = settings["method"], "dt" in settings
    step = settings["dt" if fixed else "rtol"]
    cases = [
        Case(name, method, step, fixed, settings["dtype"], compiled=True),
        Case(name, method, step, fixed, dense=True),
    ]
    return cases if fixed or dt is None else [*cases, Case(name, method, dt, fixed=True)]
