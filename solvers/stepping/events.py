"""Finding events and applying them.

`side{i}` is the sign that condition `i` had last. A step is scanned at a few points of its interpolant, the first
crossing is found by bisection, and the trajectory goes back to just past it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from solvers.model import TracedEvent
from solvers.solution import Status
from solvers.stepping.clock import FALSE, ZERO
from solvers.stepping.dense import DenseOutput
from solvers.stepping.program import Frame
from solvers.tracing.graph import Node, apply, cast, const, where
from solvers.tracing.operations import INT, Op

SCAN_POINTS = 8
MOST_CONDITIONS = 30  # one bit each


def _sign(x: Node) -> Node:
    return where(x > 0, 1, where(x < 0, -1, 0))


class Events:
    def __init__(self, events: Sequence[TracedEvent], dense: DenseOutput) -> None:
        self.events, self.dense, self.clock, self.system = events, dense, dense.clock, dense.clock.system
        self.conditions = {i: event.condition for i, event in enumerate(events) if event.condition is not None}
        self.timed = [i for i in range(len(events)) if i not in self.conditions]
        if len(self.conditions) > MOST_CONDITIONS:
            raise ValueError(f"events: at most {MOST_CONDITIONS} may have a condition")

    def start(self, v: Frame) -> None:
        for i, event in enumerate(self.events):
            v[f"count{i}"] = ZERO
            if event.record:
                v[f"times{i}"] = const(np.full(event.record, np.nan))
        t0 = self.clock.of_span("t0")
        for i in self.timed:
            self._happen(v, i, self.clock.of_span(f"due_at_start{i}", INT) > 0, t0)
        for i, value in self._values(t0, v.u).items():
            v[f"side{i}"], v[f"last{i}"] = _sign(value), const(np.nan)

    def at_stop(self, v: Frame, arrived: Node) -> None:
        t, acted = self.clock.of_leg(v, "stop"), FALSE
        for i in self.timed:
            due = arrived & (self.clock.of_leg(v, f"due{i}", INT) > 0)
            self._happen(v, i, due, t)
            acted = acted | due
        for i, value in self._values(t, v.u).items():  # a jump across zero is not a crossing
            v[f"side{i}"] = where(acted, _sign(value), v[f"side{i}"])

    def scan(self, v: Frame) -> None:
        found, v.low, v.high, v.crossed = FALSE, const(0), const(1), ZERO
        for point in range(1, SCAN_POINTS + 1):
            values = self._along(v, const(point / SCAN_POINTS))
            crossed = self._crossed_bits(v, values)
            here = v.moved & ~found & (crossed > 0)
            v.crossed = where(here, crossed, v.crossed)
            v.low, v.high = where(here, (point - 1) / SCAN_POINTS, v.low), where(here, point / SCAN_POINTS, v.high)
            found = found | here
            for i, value in values.items():
                v[f"side{i}"] = where(v.moved & ~found, _sign(value), v[f"side{i}"])
        v.searching = v.firing = found

    def bisect(self, v: Frame) -> None:
        middle = 0.5 * (v.low + v.high)
        crossed = self._crossed_bits(v, self._along(v, middle))
        v.low, v.high = where(crossed > 0, v.low, middle), where(crossed > 0, middle, v.high)
        v.crossed = where(crossed > 0, crossed, v.crossed)
        v.searching = v.high - v.low > self.system.eps

    def fire(self, v: Frame) -> None:
        t = v.t_from + v.high * v.length
        v.u = where(v.high < 1, self.dense.state(v, v.high), v.u_to)
        self.clock.rewind(v, v.high)
        before = self._values(t, v.u)
        fired = {i: apply(Op.NE, v.crossed & 2**k, 0) for k, i in enumerate(self.conditions)}
        for i, happens in fired.items():
            self._happen(v, i, happens, t)

        # An action that leaves its condition at zero, as a bounce does, decides the side by where the state now heads.
        nudge = 1e-3 * v.length
        slope = self.system.times_mass(self.clock.last_step(v).f(t, v.u))
        ahead, short = self._values(t + nudge, v.u + nudge * slope), self._along(v, v.low)
        for i, value in self._values(t, v.u).items():
            at_zero = fired[i] & (abs(value) <= 2 * (abs(before[i]) + abs(short[i])))
            v[f"side{i}"] = _sign(where(at_zero, ahead[i] - value, value))

        # The same event again within rounding of the last time: they are piling up.
        resolution = 32 * self.system.eps * (abs(t) + abs(v.length))
        for i, happens in fired.items():
            again = happens & (abs(t - v[f"last{i}"]) <= resolution) & apply(Op.EQ, v.halt, 0)
            v.halt = where(again, Status.EVENTS_PILE_UP, v.halt)
            v[f"last{i}"] = where(happens, t, v[f"last{i}"])
        v.firing = FALSE

    def between_steps(self, v: Frame) -> None:
        """An SDE's path is known at the steps alone: time a crossing on the chord, and act at the step's end."""
        t = v.t_from + v.length
        old, new = self._values(v.t_from, v.u_from), self._values(t, v.u)
        for i, happens in self._crossed(v, new).items():
            self._happen(v, i, happens, t, v.t_from + v.length * old[i] / (old[i] - new[i]))
        for i, value in self._values(t, v.u).items():
            v[f"side{i}"] = _sign(value)

    def _happen(self, v: Frame, i: int, happens: Node, t: Node, recorded: Node | None = None) -> None:
        event = self.events[i]
        if event.record:
            next_free = apply(Op.EQ, const(range(event.record), INT), v[f"count{i}"])
            v[f"times{i}"] = where(happens & next_free, t if recorded is None else recorded, v[f"times{i}"])
        v[f"count{i}"] = v[f"count{i}"] + cast(happens, INT)
        if event.action is not None:
            v.u = where(happens, self.system.at(t, v.u, event.action)[0], v.u)
        if event.terminal:
            v.halt, v.halt_time = where(happens, Status.STOPPED, v.halt), where(happens, t, v.halt_time)

    def _values(self, t: Node, u: Node) -> dict[int, Node]:
        return dict(zip(self.conditions, self.system.at(t, u, *self.conditions.values()), strict=True))

    def _along(self, v: Frame, theta: Node) -> dict[int, Node]:
        return self._values(v.t_from + theta * v.length, self.dense.state(v, theta))

    def _crossed_bits(self, v: Frame, values: dict[int, Node]) -> Node:
        return sum((where(test, 2**k, 0, INT) for k, test in enumerate(self._crossed(v, values).values())), ZERO)

    def _crossed(self, v: Frame, values: dict[int, Node]) -> dict[int, Node]:
        crossed = {}
        for i, value in values.items():
            rises, falls = (v[f"side{i}"] < 0) & (value >= 0), (v[f"side{i}"] > 0) & (value <= 0)
            crossed[i] = {1: rises, -1: falls, 0: rises | falls}[self.events[i].direction]
        return crossed
