"""Finds the first point of a step at which something happens.

What is watched is a vector: the events' conditions, then each comparison in their tests as 1 or -1. `side` has the
sign that each had last. A step is scanned at a few points of its interpolant, and the first change is bisected.

An action can leave a condition on zero but for rounding, as a bounce does. The condition is then `leaving`: its side is
the one that it heads for, and it crosses again only by going back beyond the `level` at which it was left.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solvers.stepping.clock import FALSE, TRUE
from solvers.stepping.dense import DenseOutput
from solvers.stepping.program import Frame
from solvers.stepping.switches import reads_moving_state
from solvers.traced_events import TracedEvent
from solvers.tracing.graph import Node, apply, const, ordered, reduce, spread, stack, substitute, where
from solvers.tracing.operations import BOOL, COMPARISONS, Op
from solvers.tracing.scalarize import scalarize
from solvers.tracing.trace import state
from solvers.tracing.vectorize import vectorize

SCAN_POINTS = 8
_BLIND, _PILING = 8, 32  # roundings of the time: within which a condition that leaves is left alone, and events pile up
_NUDGE = 1e-3  # of a step, to see where a condition heads


class _Sighting(NamedTuple):
    values: Node
    crossed: Node
    test_holds: Node

    @property
    def is_hit(self) -> Node:
        return reduce(Op.OR, self.crossed | apply(Op.NE, self.values, self.values)) | self.test_holds


def _sign(x: Node) -> Node:
    return where(x > 0, 1, where(x < 0, -1, 0))


def _any(tests: Sequence[Node]) -> Node:
    return reduce(Op.OR, stack(tests)) if tests else FALSE


class Crossings:
    """`places` has the position in the vector of each event with a condition."""

    def __init__(self, events: Sequence[TracedEvent], dense: DenseOutput) -> None:
        self.dense, self.clock, self.system = dense, dense.clock, dense.clock.system
        watched = {i: event for i, event in enumerate(events) if event.condition is not None}
        self.places = {i: place for place, i in enumerate(watched)}
        tests = [event.test for event in events if event.test is not None]
        self.any_test = _any(tests)
        # The others change only at a switch in time, which no step crosses.
        moving = reads_moving_state(self.system, [test for (test,) in scalarize(tests)])
        self._moving_test = _any(list(itertools.compress(tests, moving)))
        self._points = SCAN_POINTS if watched or any(moving) else 1

        comparisons = self._moving_comparisons(tests)
        conditions = [event.condition for event in watched.values() if event.condition is not None]
        parts = [*conditions, *(where(comparison, 1, -1) for comparison in comparisons)] or [const(1)]
        self.vector = vectorize([stack(parts)])[0]
        self.comparisons = list(enumerate(comparisons, len(conditions)))  # each with its place
        others = len(parts) - len(watched)

        def flags(values: Sequence[bool], of_others: bool) -> Node:
            every = [*values, *[of_others] * others]
            return const(every if len(set(every)) > 1 else every[0], BOOL)

        self._rising = flags([event.direction >= 0 for event in watched.values()], True)
        self._falling = flags([event.direction <= 0 for event in watched.values()], True)
        self._acts = flags([event.action is not None for event in watched.values()], False)
        self._interrupts = flags([event.interrupts for event in watched.values()], False)
        self._conditions = conditions
        self._action_of = {self.places[i]: event.action for i, event in watched.items() if event.action is not None}

    def _moving_comparisons(self, tests: Sequence[Node]) -> list[Node]:
        """A test can hold too briefly for the scan, as 1 < x < 1.01 does, but its comparisons change for longer."""
        nodes = ordered(test for (test,) in scalarize(tests))
        comparisons = [node for node in nodes if node.op in COMPARISONS]
        moving = reads_moving_state(self.system, comparisons, through_tests=False)
        return [node for node, moves in zip(comparisons, moving, strict=True) if moves]

    def _each(self, value: Node) -> Node:
        return spread(value, self.vector.size)

    def start(self, v: Frame) -> None:
        v.side = _sign(self._values(self.clock.of_span("t0"), v.u))
        v.came_from, v.level, v.last = v.side, self._each(const(0)), self._each(const(np.nan))
        v.leaving = v.crossed = self._each(FALSE)
        v.found_values, v.test_holds = v.level, FALSE

    def scan(self, v: Frame) -> None:
        """From the share `low` of the step on. It leaves the first change between `low` and `high`."""
        found, start = FALSE, v.low
        v.high = const(1)
        if self.any_test is not FALSE:  # a test such as t > 5 begins to hold with the step
            found = v.test_holds = (start <= 0) & self._test_holds(v, v.t_from, v.u_from)
            v.high, v.crossed, v.found_values = where(found, 0, 1), self._each(FALSE), v.side
        for point in range(1, self._points + 1):
            theta, test = const(point / self._points), self.any_test if point == self._points else self._moving_test
            sighting, ahead = self._look(v, theta, self.dense.state(v, theta), test), ~found & (start < theta)
            here, passed = ahead & sighting.is_hit, ahead & ~sighting.is_hit
            self._keep(v, here, theta, sighting)
            v.low, v.side = where(passed, theta, v.low), where(passed, _sign(sighting.values), v.side)
            v.leaving = v.leaving & ~passed
            found = found | here
        v.u_found = self._state(v, v.high)
        v.found, v.searching, v.scanning, v.settling = found, found, FALSE, TRUE

    def bisect(self, v: Frame) -> None:
        middle = 0.5 * (v.low + v.high)
        u = self._state(v, middle)
        sighting = self._look(v, middle, u, self.any_test)
        hit = sighting.is_hit
        self._keep(v, hit, middle, sighting)
        v.low, v.u_found = where(hit, v.low, middle), where(hit, u, v.u_found)
        v.leaving = v.leaving & (hit | (sighting.values * v.side <= 0))
        v.searching = v.high - v.low > self.system.eps

    def _keep(self, v: Frame, here: Node, theta: Node, sighting: _Sighting) -> None:
        """Later blocks use what the search saw, since working it out again could round the other way."""
        v.high = where(here, theta, v.high)
        v.crossed = where(here, sighting.crossed, v.crossed)
        v.found_values = where(here, sighting.values, v.found_values)
        v.test_holds = where(here, sighting.test_holds, v.test_holds)

    def _state(self, v: Frame, theta: Node) -> Node:
        return where(theta < 1, self.dense.state(v, theta), v.u_to)

    def _look(self, v: Frame, theta: Node, u: Node, test: Node) -> _Sighting:
        t = v.t_from + theta * v.length
        values = self._values(t, u)
        crossed = self._changes(v.side, values)
        if self._action_of:
            gone_back = ((values - v.level) * v.side < 0) & (abs(t - v.last) > _BLIND * self._rounding(v, t))
            crossed = crossed & (~v.leaving | gone_back)
        return _Sighting(values, crossed, self.clock.last_step(v).at(t, u, test)[0])

    def _changes(self, side: Node, values: Node) -> Node:
        return (self._rising & (side < 0) & (values >= 0)) | (self._falling & (side > 0) & (values <= 0))

    def _test_holds(self, v: Frame, t: Node, u: Node) -> Node:
        return self.clock.last_step(v).at(t, u, self.any_test)[0]

    def _values(self, t: Node, u: Node) -> Node:
        return self.system.at(t, u, self.vector)[0]

    def _rounding(self, v: Frame, t: Node) -> Node:
        return self.system.eps * (abs(t) + abs(v.length))

    def on_chord(self, v: Frame) -> None:
        """An SDE's path is known at the steps alone: a crossing is timed on the chord, and acts at the step's end."""
        t = v.t_from + v.length
        old, new = self._values(v.t_from, v.u_from), self._values(t, v.u)
        v.crossed, v.found_values, v.u_found = self._changes(v.side, new), new, v.u
        v.crossing_time = v.t_from + v.length * old / (old - new)
        v.test_holds = self._test_holds(v, t, v.u)
        v.found, v.side = _Sighting(new, v.crossed, v.test_holds).is_hit, _sign(new)

    def interrupts(self, v: Frame) -> Node:
        """Whether what was found changes or ends the trajectory."""
        return reduce(Op.OR, v.crossed & self._interrupts) | v.test_holds

    def is_undefined(self, v: Frame) -> Node:
        return v.found & reduce(Op.OR, apply(Op.NE, v.found_values, v.found_values))

    def accept(self, v: Frame, t: Node) -> Node:
        """Move past what the search found, and say whether events pile up: one is back at once, or never got away."""
        v.crossed = v.crossed & v.found
        again = v.leaving | (abs(t - v.last) <= _PILING * self._rounding(v, t))
        v.came_from, v.last = v.side, where(v.crossed, t, v.last)
        v.leaving = v.leaving & ~v.crossed
        v.side = where(v.found & ~v.leaving, _sign(v.found_values), v.side)
        return reduce(Op.OR, v.crossed & self._interrupts & again)

    def after_actions(self, v: Frame, t: Node, can_rest: bool) -> None:
        """The actions have taken the state from `u_found` to `u`. A jump across zero is no crossing."""
        before, after = self._values(t, v.u_found), self._values(t, v.u)
        untouched = apply(Op.EQ, before, after)
        v.side, v.leaving = where(untouched, v.side, _sign(after)), v.leaving & untouched
        if can_rest and self._action_of:
            self._set_leaving(v, t, before, after)
        v.crossed = self._each(FALSE)

    def _set_leaving(self, v: Frame, t: Node, before: Node, after: Node) -> None:
        u_short = self._state(v, v.low)
        blur = 2 * (abs(before) + abs(self._values(v.t_from + v.low * v.length, u_short)))
        on_zero = v.crossed & (abs(after) <= blur)

        nudge, system = _NUDGE * v.length, self.clock.last_step(v)
        u_ahead = v.u + nudge * system.f(t, v.u)
        heading = self._values(t + nudge, u_ahead) - after
        incoming = self._values(t + nudge, v.u_found + nudge * system.f(t, v.u_found)) - before
        stopped_dead = abs(heading) < 1e-6 * abs(incoming)

        # A clamp such as max(u, 0) changes nothing here, but would undo any move beyond zero.
        unmoved = reduce(Op.AND, abs(v.u - v.u_found) <= 2 * (abs(v.u_found - u_short) + self.system.eps * abs(v.u)))
        undone = self.system.at(t + nudge, u_ahead, self._after_own_actions())[0]
        clamped = unmoved & (abs(undone - after) < 0.5 * abs(heading))

        # Such an action means the condition to stay where it came from. If it goes through, the events pile up.
        side = where(self._acts & (stopped_dead | clamped), v.came_from, _sign(heading))
        v.side, v.level = where(on_zero, side, v.side), where(on_zero, after, v.level)
        v.leaving = v.leaving | (on_zero & (after * side <= 0))

    def _after_own_actions(self) -> Node:
        """Each condition, as its own event's action would leave it."""
        values, u = [const(np.nan)] * self.vector.size, state(self.system.size)
        for place, action in self._action_of.items():
            (values[place],) = substitute([self._conditions[place]], {u: action})
        return vectorize([stack(values)])[0]
