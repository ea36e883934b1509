"""One trajectory by SciPy alone, on the untraced functions, with the model's events and summaries.

`solve_ivp` locates each event; the action is applied, and the integration starts again from there.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize_scalar

from harness.accuracy.sample import Trajectory
from harness.advice.study import bound, stops_of, time_rounding
from solvers import ODE
from solvers.summaries import ALONG_PATH
from solvers.validation import Array

Outputs = dict[str, Array]

FEWEST_STEPS = 200  # with events: SciPy misses a condition that crosses twice within a step
MOST_RESTARTS = 10_000
NUDGE = 1e-10  # of the span


class NoSolution(Exception):
    """SciPy did not reach the end."""


@dataclass(frozen=True)
class Integrator:
    method: str
    rtol: float
    atol: Any  # one, or one per state
    most_evaluations: float = 3e6


def outputs(problem: ODE, extras: Mapping[str, Any], trajectory: Trajectory, integrator: Integrator) -> Outputs:
    """What a solve returns for one trajectory, keyed as in `harness.advice.outputs`."""
    found = Path(problem, extras, trajectory, integrator).outputs()
    names = extras.get("sensitivities", ())
    for name in [names] if isinstance(names, str) else names:
        value = trajectory.params[name]
        shift = integrator.rtol**0.2 * (float(np.abs(value).max()) or 1) / 4

        def saves(by: float, name: str = name, value: Any = value) -> Array:
            moved = dataclasses.replace(trajectory, params={**trajectory.params, name: value + by})
            return Path(problem, extras, moved, integrator).outputs()["states"]

        near, far = (saves(by) - saves(-by) for by in (shift, 2 * shift))
        found[f"sensitivities to {name}"] = (8 * near - far) / (12 * shift)  # central differences of order 4
    return found


class Path:
    """Integrates on construction. The state that SciPy sees is the model's, followed by the running integrals."""

    def __init__(self, problem: ODE, extras: Mapping[str, Any], trajectory: Trajectory, integrator: Integrator) -> None:
        self._extras, self._integrator, self._tspan = extras, integrator, trajectory.tspan
        params, self._size = trajectory.params, trajectory.u0.size
        self._rhs = bound(problem.rhs, params)
        self._inverse_mass = None if problem.mass is None else np.linalg.inv(problem.mass)
        self._events = extras.get("events", {})
        self._conditions = {k: bound(e.condition, params) for k, e in self._events.items() if e.times is None}
        self._actions = {k: bound(e.action, params) for k, e in self._events.items()}
        self._summaries = {k: s for k, s in extras.get("summaries", {}).items() if s.kind in ALONG_PATH}
        self._of = {name: bound(summary.of, params) for name, summary in self._summaries.items()}

        self.t, self.evaluations, self.stopped = trajectory.tspan[0], 0, False
        self.times: dict[str, list[float]] = {name: [] for name in self._events}
        self.pieces: list[Any] = []  # SciPy's results, in order
        self._slots, end = {}, self._size
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            for name in [name for name, summary in self._summaries.items() if summary.kind in ("mean", "integral")]:
                self._slots[name] = slice(end, end := end + self._of[name](self.t, trajectory.u0).size)
            self.y = np.pad(trajectory.u0, (0, end - self._size))
            try:
                self._integrate()
            except ArithmeticError as error:
                raise NoSolution(str(error)) from error

    def _integrate(self) -> None:
        self._timed_events()
        for start, end in itertools.pairwise(stops_of(self._extras, self._tspan)):
            derivative = self._derivative(start, end)
            while self.t != end and not self.stopped:
                self._piece(derivative, end)
            if not self.stopped and start != end:
                self._timed_events()

    def _derivative(self, start: float, end: float) -> Callable[[float, Array], Array]:
        low, high = sorted((math.nextafter(start, end), math.nextafter(end, start)))  # a model may jump at a stop
        running = [name for name in self._slots if self._in_window(name, (start + end) / 2)]

        def derivative(t: float, y: Array) -> Array:
            self.evaluations += 1
            if self.evaluations > self._integrator.most_evaluations:
                raise NoSolution(f"no end after {self.evaluations - 1:,} evaluations of the model")
            t, u = min(max(t, low), high), y[: self._size]
            slope = self._rhs(t, u)
            if slope.size != self._size:
                raise ValueError(f"the model returned {slope.size} values, but has {self._size} states")
            slope = slope if self._inverse_mass is None else self._inverse_mass @ slope
            if self._slots:
                slope = np.concatenate([slope, np.zeros(y.size - self._size)])
                for name in running:
                    slope[self._slots[name]] = self._of[name](t, u)
            return slope

        return derivative

    def _piece(self, derivative: Callable[[float, Array], Array], end: float) -> None:
        """Go on to `end` or the next event."""
        integrator, span = self._integrator, self._tspan[1] - self._tspan[0]
        if not (np.isfinite(self.y).all() and np.isfinite(derivative(self.t, self.y)).all()):
            raise NoSolution(f"NaN or infinity at t = {self.t:g}")
        if len(self.pieces) > MOST_RESTARTS:
            raise NoSolution("the events pile up")
        atol = np.broadcast_to(integrator.atol, self._size)

        def beside(name: str, side: int) -> float:
            nudge = side * NUDGE * span
            return float(self._conditions[name](self.t + nudge, (self.y + nudge * slope)[: self._size])[0])

        slope = derivative(self.t, self.y)
        result = solve_ivp(
            derivative,
            (self.t, end),
            self.y,
            integrator.method,
            dense_output=True,
            events=[self._watch(name, beside(name, 1)) for name in self._conditions] or None,
            rtol=integrator.rtol,
            atol=np.pad(atol, (0, self.y.size - self._size), "minimum"),
            max_step=abs(span) / FEWEST_STEPS if self._conditions else np.inf,
        )
        if not (result.success and np.isfinite(result.y[:, -1]).all()):
            raise NoSolution(f"it stops at t = {result.t[-1]:g}")
        self.pieces.append(result)
        self.t, self.y = float(result.t[-1]), result.y[:, -1].copy()
        if result.status == 1:  # SciPy reports one event, though others may cross at the same instant
            slope, happened = derivative(self.t, self.y), []
            for name, found in zip(self._conditions, result.t_events, strict=True):
                before, after = beside(name, -1), beside(name, 1)
                if found.size or (before * after < 0 and after * self._events[name].direction >= 0):
                    happened.append(name)
            for name in happened:
                self._happen(name)

    def _watch(self, name: str, just_ahead: float) -> Callable[[float, Array], float]:
        start = self.t

        def condition(t: float, y: Array) -> float:  # starting on a zero is no crossing
            return just_ahead if t == start else float(self._conditions[name](t, y[: self._size])[0])

        vars(condition).update(terminal=True, direction=self._events[name].direction)
        return condition

    def _timed_events(self) -> None:
        for name, event in self._events.items():
            if event.times is not None and (abs(event.times - self.t) <= time_rounding(self._tspan)).any():
                self._happen(name)

    def _happen(self, name: str) -> None:
        self.times[name].append(self.t)
        self.y[: self._size] = self._actions[name](self.t, self.y[: self._size])
        self.stopped |= self._events[name].terminal

    def _in_window(self, name: str, t: float) -> bool:
        window = self._summaries[name].window
        return window is None or bool(window[0] <= t <= window[1])

    @property
    def steps(self) -> int:
        return sum(len(piece.t) - 1 for piece in self.pieces)

    @property
    def peaks(self) -> Array:
        """Each state's largest magnitude."""
        states = np.column_stack([self.y, *(piece.y for piece in self.pieces)])
        peaks: Array = np.abs(states[: self._size]).max(axis=1)
        return peaks

    def outputs(self) -> Outputs:
        found = {"states": np.array([self._at(t) for t in np.ravel(self._extras.get("saveat", self._tspan[1]))])}
        for name, event in self._events.items():
            found[f"count of {name}"] = np.array([float(len(self.times[name]))])
            if event.record:
                found[f"times of {name}"] = np.array([*self.times[name], *[np.nan] * event.record][: event.record])
        return found | {f"summary {name}": self._summary(name) for name in self._summaries}

    def _at(self, t: float) -> Array:
        """A save at an event sees its action."""
        direction = math.copysign(1, self._tspan[1] - self._tspan[0])
        ahead = (p for p in self.pieces if direction * (p.t[-1] - t) > time_rounding(self._tspan))
        piece = next(ahead, None)
        state: Array = (self.y if piece is None else piece.sol(t))[: self._size]
        return state

    def _summary(self, name: str) -> Array:
        summary, of = self._summaries[name], self._of[name]
        if name in self._slots:
            start, end = np.clip([self._tspan[0], self.t], *(summary.window or (-np.inf, np.inf)))
            with np.errstate(invalid="ignore"):
                return np.asarray(self.y[self._slots[name]] / (end - start if summary.kind == "mean" else 1))
        sign = 1 if summary.kind == "maximum" else -1
        last = sign * of(self.t, self.y[: self._size])
        highest = last if summary.window is None else np.full(last.size, np.nan)
        for piece in self.pieces:
            if self._in_window(name, (piece.t[0] + piece.t[-1]) / 2):
                highest = np.fmax(highest, self._highest(piece, lambda t, u: sign * of(t, u)))
        return np.asarray(sign * highest)

    def _highest(self, piece: Any, of: Callable[[float, Array], Array]) -> Array:
        times = np.interp(np.arange(4 * len(piece.t) - 3) / 4, np.arange(len(piece.t)), piece.t)
        values = np.array([of(t, y[: self._size]) for t, y in zip(times, piece.sol(times).T, strict=True)])

        def lowered(share: float, ends: Array, entry: int) -> float:
            t = ends[0] + share * (ends[1] - ends[0])
            return float(-of(t, piece.sol(t)[: self._size])[entry])

        highest: Array = values.max(axis=0)
        for entry, column in enumerate(values.T):
            padded = np.pad(column, 1, constant_values=-np.inf)
            tops = np.flatnonzero((column >= padded[:-2]) & (column >= padded[2:]))
            for top in tops[np.argsort(-column[tops])[:8]]:  # nearly equal peaks may change places once refined
                around = (times[np.clip([top - 1, top + 1], 0, len(times) - 1)], entry)
                best = minimize_scalar(lowered, bounds=(0, 1), args=around, options={"xatol": 1e-7})
                highest[entry] = max(highest[entry], -best.fun)
        return highest
