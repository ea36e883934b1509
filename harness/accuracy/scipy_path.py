"""One trajectory by SciPy alone, on the untraced functions, with the model's events and summaries.

`solve_ivp` locates each event; the action is applied, and the integration starts again from there.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from harness.accuracy.coordinates import coordinates_of
from harness.accuracy.integrators import Derivative, Integrator, NoSolution
from harness.accuracy.outputs import Outputs, logged_events, named_outputs
from harness.accuracy.timeline import bound, occurrences, saves_of, stops_of, summaries_along, time_rounding
from problems.own.rows import Trajectory
from solvers import ODE
from solvers.inspection import events_of, kind_of
from solvers.validation import Array

MOST_EVENTS = 10_000
NUDGE = 1e-10  # of the span


class Path:
    """Integrates on construction. What SciPy sees is the model's coordinates, followed by the running integrals.

    `switches` are further stops, or None for a model that does not depend on time.
    """

    def __init__(self, problem: ODE, trajectory: Trajectory, integrator: Integrator, switches: Any = ()) -> None:
        self._problem, self._trajectory, self._integrator = problem, trajectory, integrator
        self._switches, self._tspan, params = switches, trajectory.tspan, trajectory.params
        self._span, self._rounding = self._tspan[1] - self._tspan[0], time_rounding(self._tspan)
        start = trajectory.start(problem)
        self._coordinates = coordinates_of(problem, bound(problem, problem.rhs, params), start, self._span)
        self._state, self._size = self._coordinates.state, self._coordinates.size
        self._events = events_of(problem, trajectory.extras)
        self._conditions = {k: bound(problem, e.condition, params) for k, e in self._events.items() if e.times is None}
        self._tests = [name for name in self._conditions if kind_of(self._events[name]) == "whenever"]
        self._summaries = summaries_along(trajectory)
        self._of = {name: bound(problem, summary.of, params) for name, summary in self._summaries.items()}

        self.t, self.evaluations, self.stopped, self._happened = self._tspan[0], 0, False, 0
        self.log: dict[str, list[tuple[float, Array]]] = {name: [] for name in self._events}
        self.pieces: list[Any] = []  # SciPy's results, in order
        self._slots, end = {}, self._size
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            for name in [name for name, summary in self._summaries.items() if summary.kind in ("mean", "integral")]:
                self._slots[name] = slice(end, end := end + self._of[name](self.t, start).size)
            self.y = np.pad(self._coordinates.pack(start), (0, end - self._size))
            try:
                self._integrate()
            except ArithmeticError as error:
                raise NoSolution(str(error)) from error

    def _integrate(self) -> None:
        self._arrive()
        stops = stops_of(self._problem, self._trajectory, () if self._switches is None else self._switches)
        for start, end in itertools.pairwise(stops):
            derivative = self._derivative(start, end)
            while self.t != end and not self.stopped:
                self._piece(derivative, end)
            if not self.stopped and start != end:
                self._arrive()

    def _derivative(self, start: float, end: float) -> Derivative:
        low, high = min(start, end) + self._rounding, max(start, end) - self._rounding  # a model may jump at a stop
        running = [name for name in self._slots if self._in_window(name, (start + end) / 2)]

        def derivative(t: float, y: Array) -> Array:
            self.evaluations += 1
            if self.evaluations > self._integrator.most_evaluations:
                raise NoSolution(f"no end after {self.evaluations - 1:,} evaluations of the model")
            t = min(max(t, low), high)
            u = self._state(t, y)
            slope = self._coordinates.slope(t, u)
            if self._slots:
                slope = np.concatenate([slope, np.zeros(y.size - self._size)])
                for name in running:
                    slope[self._slots[name]] = self._of[name](t, u)
            return slope

        return derivative

    def _piece(self, derivative: Derivative, end: float) -> None:
        """Go on to `end` or the next event."""
        if not (np.isfinite(self.y).all() and np.isfinite(slope := derivative(self.t, self.y)).all()):
            raise NoSolution(f"NaN or infinity at t = {self.t:g}")
        integrator = self._integrator
        atol = np.pad(self._coordinates.per_number(integrator.atol), (0, self.y.size - self._size), "minimum")
        if integrator.method == "LSODA" and not self._conditions and len(self._slots) == len(self._summaries):
            low, high = min(self.t, end) + self._rounding, max(self.t, end) - self._rounding
            inside = sorted({t for t in saves_of(self._trajectory).tolist() if low < t < high}, reverse=self._span < 0)
            may_overshoot = self._switches is None and not self._slots
            result = integrator.only_at(derivative, [self.t, *inside, end], self.y, atol, may_overshoot)
        else:
            watched = [self._watch(name, self._beside(name, slope, 1)) for name in self._conditions]
            options = {"events": watched, "max_step": abs(self._span) / integrator.fewest_steps} if watched else {}
            result = integrator.everywhere(derivative, (self.t, end), self.y, atol, **options)
        if not (result.success and np.isfinite(result.y[:, -1]).all()):
            raise NoSolution(f"it stops between t = {self.t:g} and {result.t[-1]:g}")
        self.pieces.append(result)
        self.t, self.y = float(result.t[-1]), result.y[:, -1].copy()
        if result.status == 1:
            self._crossed(result, derivative(self.t, self.y), end)

    def _value(self, name: str, t: float, y: Array) -> float:
        value = float(self._conditions[name](t, self._state(t, y))[0])
        return 2 * bool(value) - 1 if name in self._tests else value

    def _beside(self, name: str, slope: Array, side: int) -> float:
        nudge = 0 if name in self._tests else side * NUDGE * self._span
        return self._value(name, self.t + nudge, self.y + nudge * slope)

    def _watch(self, name: str, just_ahead: float) -> Callable[[float, Array], float]:
        start = self.t

        def condition(t: float, y: Array) -> float:  # starting on a zero is no crossing
            return just_ahead if t == start else self._value(name, t, y)

        vars(condition).update(terminal=True, direction=0 if name in self._tests else self._events[name].direction)
        return condition

    def _crossed(self, result: Any, slope: Array, end: float) -> None:
        """SciPy reports one event, though others may cross at the same instant."""
        happened = []
        for name, found in zip(self._conditions, result.t_events, strict=True):
            before, after = self._beside(name, slope, -1), self._beside(name, slope, 1)
            if name in self._tests:
                nudge = math.copysign(self._rounding / 4, self._span)
                while found.size and self._value(name, self.t, self.y) < 0 and self.t != end:  # the root fell short
                    self.t, nudge = min(self.t + nudge, end, key=lambda t: t * self._span), 2 * nudge
                    self.y = result.sol(self.t)
            elif found.size or (before * after < 0 and after * self._events[name].direction >= 0):
                happened.append(name)
        for name in happened:
            self._happen(name, {})
        self._settle()

    def _arrive(self) -> None:
        for name, event in self._events.items():
            for values in occurrences(event, self.t, self._tspan):
                self._happen(name, values)
        self._settle()

    def _settle(self) -> None:
        while not self.stopped and (due := [name for name in self._tests if self._value(name, self.t, self.y) > 0]):
            self._happen(due[0], {})

    def _happen(self, name: str, values: Mapping[str, Any]) -> None:
        self._happened += self._events[name].times is None
        if self._happened > MOST_EVENTS:
            raise NoSolution("the events pile up")
        event, u = self._events[name], self._state(self.t, self.y)
        self.log[name].append((self.t, u[: len(self._problem.states)].copy()))
        new = bound(self._problem, event.action, {**self._trajectory.params, **values})(self.t, u)
        u[: new.size] = new
        self.y[: self._size] = self._coordinates.pack(u)
        self.stopped |= len(self.log[name]) == event.stops_at

    def _in_window(self, name: str, t: float) -> bool:
        window = self._summaries[name].window
        return window is None or bool(window[0] <= t <= window[1])

    @property
    def steps(self) -> int:
        return sum(len(piece.t) - 1 for piece in self.pieces)

    @property
    def peaks(self) -> Array:
        """Each state's largest magnitude."""
        steps = [(self.t, self.y), *(step for piece in self.pieces for step in zip(piece.t, piece.y.T, strict=True))]
        peaks: Array = np.fmax.reduce(np.abs([self._state(t, y) for t, y in steps]))
        return peaks[: len(self._problem.states)]

    def states(self) -> Array:
        return np.array([self._at(t)[1][: len(self._problem.states)] for t in saves_of(self._trajectory)])

    def outputs(self) -> Outputs:
        """Keyed as by `outputs_of`."""
        problem, states = self._problem, len(self._problem.states)
        with np.errstate(all="ignore"):
            found = {"states": self.states()}
            for name in named_outputs(problem):
                output = bound(problem, problem.outputs[name], self._trajectory.params)
                found[f"output {name}"] = np.array([output(*self._at(t)) for t in saves_of(self._trajectory)])
        for name, event in logged_events(problem, self._trajectory.extras).items():
            found[f"count of {name}"] = np.array([float(len(self.log[name]))])
            if event.record:
                padded = [*self.log[name], *[(np.nan, np.full(states, np.nan))] * event.record][: event.record]
                found[f"times of {name}"], found[f"states at {name}"] = map(np.array, zip(*padded, strict=True))
        return found | {f"summary {name}": self._summary(name) for name in self._summaries}

    def _at(self, t: float) -> tuple[float, Array]:
        """A save at an event sees its action."""
        if math.isnan(t):
            return t, self._state(self.t, self.y) * np.nan
        direction = math.copysign(1, self._span)
        piece = next((piece for piece in self.pieces if direction * (piece.t[-1] - t) > self._rounding), None)
        return t, self._state(self.t, self.y) if piece is None else self._state(t, piece.sol(t))

    def _summary(self, name: str) -> Array:
        summary, of = self._summaries[name], self._of[name]
        if name in self._slots:
            start, end = np.clip([self._tspan[0], self.t], *(summary.window or (-np.inf, np.inf)))
            with np.errstate(invalid="ignore"):
                return np.asarray(self.y[self._slots[name]] / (end - start if summary.kind == "mean" else 1))
        sign = 1 if summary.kind == "maximum" else -1
        last = sign * of(self.t, self._state(self.t, self.y))
        highest = last if summary.window is None else np.full(last.size, np.nan)
        for piece in self.pieces:
            if self._in_window(name, (piece.t[0] + piece.t[-1]) / 2):
                highest = np.fmax(highest, self._highest(piece, lambda t, u: sign * of(t, u)))
        return np.asarray(sign * highest)

    def _highest(self, piece: Any, of: Callable[[float, Array], Array]) -> Array:
        times = np.interp(np.arange(4 * len(piece.t) - 3) / 4, np.arange(len(piece.t)), piece.t)
        values = np.array([of(t, self._state(t, y)) for t, y in zip(times, piece.sol(times).T, strict=True)])

        def lowered(share: float, ends: Array, entry: int) -> float:
            t = ends[0] + share * (ends[1] - ends[0])
            return float(-of(t, self._state(t, piece.sol(t)))[entry])

        highest: Array = values.max(axis=0)
        for entry, column in enumerate(values.T):
            padded = np.pad(column, 1, constant_values=-np.inf)
            tops = np.flatnonzero((column >= padded[:-2]) & (column >= padded[2:]))
            for top in tops[np.argsort(-column[tops])[:8]]:  # nearly equal peaks may change places once refined
                around = (times[np.clip([top - 1, top + 1], 0, len(times) - 1)], entry)
                best = minimize_scalar(lowered, bounds=(0, 1), args=around, options={"xatol": 1e-7})
                highest[entry] = max(highest[entry], -best.fun)
        return highest
