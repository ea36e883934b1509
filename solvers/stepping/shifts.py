"""What the derivatives gain where the time of an event, or of a jump in the model, moves with the inputs.

Something happens when an `argument` reaches zero, so it is delayed by `-d argument / rate`. Each unit of delay changes
the state afterwards by `effect`: the slope before, carried through any action, less the slope after.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from solvers.stepping.clock import FALSE, Clock
from solvers.stepping.crossings import Crossings
from solvers.stepping.discontinuities import Point, in_time_and_state
from solvers.stepping.program import Frame
from solvers.traced_model import Model
from solvers.tracing.graph import Node, apply, concat, const, gather, reduce, spread, stack, where
from solvers.tracing.operations import Op
from solvers.tracing.tangents import along, zeros
from solvers.tracing.trace import TIME, state


class Shift(NamedTuple):
    happens: Node
    argument: Node  # in terms of `TIME` and the model's state
    t: Node
    rate: Node
    effect: Node


class Shifts:
    """`made` has each block's shifts, for reverse mode. In forward mode they change the state's tangents at once."""

    def __init__(self, model: Model, clock: Clock, crossings: Crossings | None) -> None:
        self.clock, self.crossings, self.directions = clock, crossings, model.directions
        self.of_time, self.of_state = model.discontinuities
        self.crosses = bool(self.of_state) and not model.has_unresolved_jumps
        self.model = model = model.original or model
        self.system, self._state = model.system, state(model.system.size)
        self.made: dict[str, list[Shift]] = {"cross": [], "switch": [], "fire": []}
        tests = tuple(event.test for event in model.events if event.test is not None)
        self._of_tests = in_time_and_state(self.system, tests, None)[0]
        self._has_tests = bool(tests)
        self.switches = bool(self.of_time or self._of_tests)
        if not self.of_time.is_tractable:
            raise ValueError("sensitivities: the model has too many switches whose times move with these inputs")
        is_plain = self.system.noise is None and self.system.mass is None
        if not is_plain and (self.of_time or any(event.interrupts for event in model.events)):
            raise ValueError(
                "sensitivities of an SDE or a DAE are not supported where the time of a jump moves: at an event with a "
                "condition or a test that acts or stops, or at a switch in time that depends on these inputs"
            )

    def start(self, v: Frame) -> None:
        if self._has_tests and self.directions:
            v.delay = zeros(self.directions.count)  # of the present time, which tests inherit

    def after_step(self, v: Frame, ends: Node, stop: Node) -> None:
        if self.crosses:
            v.crossing = ends & self.of_state.any_change(*self._ends_of_step(v))
        if self.switches:
            v.switching = stop
        if self._has_tests and self.directions and self.crossings:
            delays = []
            for place, comparison in self.crossings.comparisons:
                argument = self.directions.separated(comparison.args[0] - comparison.args[1])
                rate = self._at(v.now, v.u, self._rate(argument, self.system.rhs))
                delays.append((v.crossed[place], self._delay(argument, v.now, v.u, rate)))
            v.delay = _agreed(delays, where(v.high > 0, 0, v.delay))

    def _ends_of_step(self, v: Frame) -> tuple[Point, Point]:
        clamped = self.clock.last_step(v).clamped
        return (clamped(v.t_from), self._own(v.u_from)), (clamped(v.now), self._own(v.u))

    def cross(self, v: Frame) -> None:
        """The last step went over jumps that depend on the state. It is short if they matter, so its chord will do."""
        (t0, u0), (t1, u1) = ends = self._ends_of_step(v)
        changes, shifts = list(self.of_state.changes(*ends)), []
        slopes = stack(changes[0].before), stack(changes[-1].after)
        for change in changes:
            first, last = (self._at(*end, change.argument) for end in ends)
            share = apply(Op.FMIN, apply(Op.FMAX, first / (first - last), 0), 1)
            point = t0 + share * (t1 - t0), u0 + share * (u1 - u0)
            rate, rate_after = (self._at(*point, self._rate(change.argument, slope)) for slope in slopes)
            slides = rate_after * rate < -0.01 * rate * rate  # along the switch, where these equations do not hold
            effect = self._at(*point, _difference(change.before, change.after))
            happens = change.happens & apply(Op.NE, rate, 0)
            shifts.append(Shift(happens, change.argument, t1, where(slides, np.nan, rate), effect))
        self._apply(v, "cross", shifts, v.u)
        v.crossing = FALSE

    def switch(self, v: Frame) -> None:
        """At a stop, between the times that the steps on either side of it see."""
        u, shifts = self._own(v.u), []
        before, after = self.clock.last_step(v).clamped(v.now), self.clock.this_leg(v).clamped(v.now)
        if self._of_tests and self.directions:
            delays = []
            for happens, argument, _, _ in self._of_tests.changes((before, u), (after, u)):
                rate = self._at(after, u, along(argument, {TIME: const(1)}))
                delays.append((happens, self._delay(argument, after, v.u, rate)))
            v.delay = _agreed(delays, v.delay)
        for change in self.of_time.changes((before, u), (after, u)):
            rate = self._at(after, u, along(change.argument, {TIME: const(1)}))
            effect = self._at(after, u, _difference(change.before, change.after))
            shifts.append(Shift(change.happens, change.argument, after, rate, effect))
        self._apply(v, "switch", shifts, v.u)
        v.switching = FALSE

    def after_action(self, v: Frame, i: int, happens: Node, stops: Node, u: Node) -> None:
        """Where it `happens`, event `i` has acted on the state `u`."""
        event, rhs = self.model.events[i], self.system.rhs
        action = self._state if event.action is None else event.action
        t = self.clock.this_leg(v).clamped(v.now)
        carried = self._at(t, u, along(action, {TIME: const(1), self._state: rhs}))
        effect = carried - where(stops, 0, self._at(t, self._at(t, u, action), rhs))
        if event.condition is None:
            v.u = v.u + self._gain(happens, effect, v.delay)
            return
        shift = Shift(happens, event.condition, t, self._at(t, u, self._rate(event.condition, rhs)), effect)
        self._apply(v, "fire", [shift], u)
        if self._has_tests and self.directions:
            v.delay = where(happens, self._delay(shift.argument, t, u, shift.rate), v.delay)

    def _apply(self, v: Frame, block: str, shifts: Sequence[Shift], u: Node) -> None:
        self.made[block] += shifts
        for happens, argument, t, rate, effect in shifts if self.directions else ():
            v.u = v.u + self._gain(happens, effect, self._delay(argument, t, u, rate))

    def _gain(self, happens: Node, effect: Node, delay: Node) -> Node:
        direction, element = np.divmod(np.arange(delay.size * effect.size), effect.size)
        matters = gather(happens & apply(Op.NE, effect, 0), element)
        return concat([zeros(effect.size), where(matters, gather(effect, element) * gather(delay, direction), 0)])

    def _delay(self, argument: Node, t: Node, u: Node, rate: Node) -> Node:
        assert self.directions
        return self.clock.system.at(t, u, self.directions.joined(self.directions.of(argument)))[0] * (-1 / rate)

    def _rate(self, argument: Node, slope: Node) -> Node:
        return along(argument, {TIME: const(1), self._state: slope})

    def _own(self, u: Node) -> Node:
        return gather(u, range(self.system.size))

    def _at(self, t: Node, u: Node, expression: Node) -> Node:
        return self.system.at(t, self._own(u), expression)[0]


def _difference(first: Sequence[Node], second: Sequence[Node]) -> Node:
    return stack([const(0) if a is b else a - b for a, b in zip(first, second, strict=True)])


def _agreed(delays: Iterable[tuple[Node, Node]], otherwise: Node) -> Node:
    """The delay of those that happen. If they differ, there is no telling which of them a test follows."""
    found, agreed = FALSE, otherwise
    for happens, delay in delays:
        differs = reduce(Op.OR, abs(delay - agreed) > 1e-4 * reduce(Op.MAXIMUM, abs(delay) + abs(agreed)))
        agreed = where(happens, where(found, where(differs, np.nan, agreed), delay), agreed)
        found = found | happens
    return spread(agreed, otherwise.size)
