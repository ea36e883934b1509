"""Integrators that share nothing with ours, over one stretch of time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.integrate import DenseOutput, OdeSolver, odeint, solve_ivp

from solvers.validation import Array

Derivative = Callable[[float, Array], Array]

# Euler's, the midpoint, Kutta's and the classical method, by order: the rows of A, then b.
TEXTBOOK: dict[int, tuple[tuple[float, ...], ...]] = {
    1: ((1,),),
    2: ((1 / 2,), (0, 1)),
    3: ((1 / 2,), (-1, 2), (1 / 6, 2 / 3, 1 / 6)),
    4: ((1 / 2,), (0, 1 / 2), (0, 0, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
}


class NoSolution(Exception):
    """The outside solver did not reach the end."""


@dataclass(frozen=True)
class Integrator:
    """One of SciPy's methods with its tolerances or, with `dt`, the textbook Runge-Kutta method of order `method`."""

    method: str | int
    rtol: float = 0.0
    atol: Any = 0.0  # one, or one per state
    most_evaluations: float = 3e6
    dt: float | None = None
    fewest_steps: int = 200  # over the span, with events: SciPy misses a condition that crosses twice within a step

    def everywhere(self, f: Derivative, span: tuple[float, float], y: Array, atol: Array, **options: Any) -> Any:
        """The result of `solve_ivp`, with dense output."""
        if self.dt is None:
            return solve_ivp(f, span, y, self.method, dense_output=True, rtol=self.rtol, atol=atol, **options)
        return solve_ivp(f, span, y, _Textbook, dense_output=True, order=self.method, dt=self.dt, **options)

    def only_at(self, f: Derivative, times: Sequence[float], y: Array, atol: Array, may_overshoot: bool) -> Any:
        """The same for LSODA at `times` alone. `odeint` keeps the loop in compiled code, which is many times faster."""
        limit = None if may_overshoot else times[-1:]
        options = {"rtol": self.rtol, "atol": atol, "tcrit": limit, "mxstep": 10**6}
        u, report = odeint(f, y, times, tfirst=True, full_output=True, **options)
        t = np.array(times)
        success = "successful" in report["message"]
        return SimpleNamespace(t=t, y=u.T, sol=lambda time: u[np.abs(t - time).argmin()], status=0, success=success)


class _Textbook(OdeSolver):
    """Fixed steps, and a shorter side step to any time between them."""

    t: float
    y: Array

    def __init__(self, fun: Derivative, t0: float, y0: Array, t_bound: float, order: int, dt: float, **_: Any) -> None:
        super().__init__(fun, t0, y0, t_bound, vectorized=False)
        self._f, self._start, self._h, self._taken = fun, t0, self.direction * dt, 0
        self._rows = [(sum(row), np.array(row)) for row in TEXTBOOK[order]]

    def _reach(self, t: float, u: Array, end: float) -> Array:
        k, stage, offset, h = np.empty((len(self._rows), u.size)), u, 0.0, end - t
        for i, (node, weights) in enumerate(self._rows):
            k[i] = self._f(t + offset * h, stage)
            stage, offset = u + h * weights.dot(k[: i + 1]), node
        return stage

    def _step_impl(self) -> tuple[bool, None]:
        self._taken += 1
        end = self._start + self._taken * self._h
        end = self.t_bound if (self.t_bound - end) / self._h < 1e-9 else end
        self._from_last: Callable[[float], Array] = functools.partial(self._reach, self.t, self.y)
        self.t, self.y = end, self._from_last(end)
        return bool(np.isfinite(self.y).all()), None

    def _dense_output_impl(self) -> DenseOutput:
        dense, reach = DenseOutput(self.t_old, self.t), self._from_last
        dense._call_impl = lambda t: np.column_stack([reach(time) for time in t]) if t.ndim else reach(float(t))
        return dense
