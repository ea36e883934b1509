"""Applies the events that are due at the time `now`, one at a time and in their order, and logs them.

What is known of each event is a vector, so many events make little more code than a few. The timed ones wait in one
queue, which `timetable` has sorted.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from solvers.solution import Status
from solvers.stepping.actions import chosen_action
from solvers.stepping.clock import FALSE, TRUE, ZERO, Clock
from solvers.stepping.crossings import Crossings
from solvers.stepping.program import Frame
from solvers.stepping.shifts import Shifts
from solvers.traced_events import TracedEvent, log_starts, occurrence_value
from solvers.tracing.graph import Node, apply, cast, concat, const, gather, reduce, spread, substitute, where
from solvers.tracing.operations import INT, REAL, Op

_LONGEST_CASCADE = 1000  # passes at one time, for each event


class Events:
    """Events go by their numbers, which are reals so that a team can exchange them. `len(events)` stands for none."""

    def __init__(
        self,
        events: Sequence[TracedEvent],
        clock: Clock,
        crossings: Crossings | None,
        logged: int,
        shifts: Shifts | None,
    ) -> None:
        self.shifts = shifts
        self.events, self.clock, self.crossings, self.logged_states = events, clock, crossings, logged
        self.tests = {i: event.test for i, event in enumerate(events) if event.test is not None}
        self._has_conditions = any(event.condition is not None for event in events)
        self._has_queue = any(event.condition is None and event.test is None for event in events)
        # Whether there is another pass after every event: for tests, or since a DAE's states are solved for first.
        self.looks_again = bool(self.tests) or (
            bool(clock.system.algebraic) and any(x.action is not None for x in events)
        )
        *self._starts, self._spare = log_starts(event.record for event in events)
        self.log_entries = self._spare + 1 if self._spare else 0
        self._none = len(events)

    def start(self, v: Frame) -> None:
        v.passes, v.position, v.queued = ZERO, const(self._spare, INT), ZERO
        v.logged = spread(const(0), 1 + self.logged_states)
        if self.events:
            # The reals serve only up to the last record, and the whole numbers stay exact in float32.
            v.counts, v.seen = (spread(const(0, dtype), len(self.events)) for dtype in (INT, REAL))
        if self._has_conditions:
            v.due = spread(FALSE, self._watched.size)

    def note_crossings(self, v: Frame, wanted: Node) -> None:
        if self._has_conditions:
            v.due = v.crossed & wanted

    def fire(self, v: Frame) -> Node:
        """Apply the first event that is due, and say whether there may be another."""
        u, timed = v.u, self._first_timed(v)
        chosen = _least(self._first_crossed(v), timed, self._first_holding(v))
        happens, taken = apply(Op.EQ, const(range(len(self.events))), chosen), chosen < self._none
        v.u = chosen_action(self._actions(v, chosen), chosen, self.clock.system, v.now, u)
        for i, event in enumerate(self.events):
            if self.shifts and event.interrupts:
                is_chosen = apply(Op.EQ, chosen, i)
                is_last = is_chosen & (v.seen[i] + 1 >= event.stops_at) if event.stops_at else FALSE
                self.shifts.after_action(v, i, is_chosen, is_last, u)
        self._log(v, chosen, happens, u)
        if any(event.stops_at for event in self.events):
            last = const([event.stops_at or np.inf for event in self.events])
            stops = reduce(Op.OR, happens & (v.seen + 1 >= last))
            v.halt, v.halt_time = where(stops, Status.STOPPED, v.halt), where(stops, v.now, v.halt_time)
        v.counts, v.seen = v.counts + cast(happens, INT), v.seen + cast(happens, REAL)
        if self._has_conditions:
            v.due = v.due & apply(Op.NE, self._watched, chosen)
        if self._has_queue:
            v.queued = v.queued + cast(taken & apply(Op.EQ, timed, chosen), INT)
        if not self.tests:
            return taken if self.looks_again else _least(self._first_crossed(v), self._first_timed(v)) < self._none
        v.passes = where(taken, v.passes + 1, 0)
        endless = v.passes > _LONGEST_CASCADE * len(self.events)
        v.halt = where(endless, Status.EVENTS_PILE_UP, v.halt)
        return taken

    @functools.cached_property
    def _watched(self) -> Node:
        """The event at each place of the crossings' vector."""
        assert self.crossings
        return const([*self.crossings.places, *[self._none] * len(self.crossings.comparisons)])

    def _first_crossed(self, v: Frame) -> Node:
        if not self._has_conditions:
            return const(self._none)
        return reduce(Op.MINIMUM, where(v.due, self._watched, self._none))

    def _first_timed(self, v: Frame) -> Node:
        if not self._has_queue:
            return const(self._none)
        is_due = self.clock.of_occurrence("queue_leg", v.queued, INT) <= v.leg
        return where(is_due & self._goes_on(v), self.clock.of_occurrence("queue_event", v.queued), self._none)

    def _first_holding(self, v: Frame) -> Node:
        first, holding = const(self._none), self.clock.system.at(v.now, v.u, *self.tests.values())
        for i, holds in reversed(list(zip(self.tests, holding, strict=True))):
            first = where(holds, i, first)
        return where(v.interrupted & self._goes_on(v), first, self._none)

    def _goes_on(self, v: Frame) -> Node:
        return apply(Op.EQ, v.halt, 0) if self.crossings else TRUE

    def _actions(self, v: Frame, chosen: Node) -> dict[int, Node]:
        actions = {}
        for i, event in enumerate(self.events):
            if event.action is not None:
                # A value may be an index, so no action sees another's.
                queued = (self.clock.of_occurrence(f"queue_value{k}", v.queued) for k in range(event.values))
                values = {occurrence_value(k): where(apply(Op.EQ, chosen, i), x, 0) for k, x in enumerate(queued)}
                (actions[i],) = substitute([event.action], values) if values else [event.action]
        return actions

    def _log(self, v: Frame, chosen: Node, happens: Node, u: Node) -> None:
        if not self.log_entries:
            return
        is_kept = happens & (v.seen < const([event.record for event in self.events]))
        v.position = cast(reduce(Op.MINIMUM, where(is_kept, v.seen + const(self._starts), self._spare)), INT)
        time = v.now
        if self._has_conditions and self.clock.system.noise is not None:
            crossed = apply(Op.EQ, self._watched, chosen)
            time = where(reduce(Op.OR, crossed), reduce(Op.ADD, where(crossed, v.crossing_time, 0)), time)
        v.logged = concat([time, gather(u, range(self.logged_states))])


def _least(*numbers: Node) -> Node:
    """Of those that are not constants, which stand for no event."""
    return functools.reduce(functools.partial(apply, Op.FMIN), [x for x in numbers if x.op != Op.CONST] or numbers)
