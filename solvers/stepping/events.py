"""Applies the events that are due at the time `now`, one at a time and in their order, and logs them."""

from __future__ import annotations

from collections.abc import Sequence

from solvers.solution import Status
from solvers.stepping.clock import FALSE, ZERO, Clock
from solvers.stepping.crossings import Crossings
from solvers.stepping.program import Frame
from solvers.stepping.shifts import Shifts
from solvers.traced_events import TracedEvent, log_starts, occurrence_value
from solvers.tracing.graph import Node, apply, cast, concat, const, gather, spread, substitute, where
from solvers.tracing.operations import INT, Op

_LONGEST_CASCADE = 1000  # passes at one time, for each event


class Events:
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
        self.has_tests = any(event.test is not None for event in events)
        # Whether there is another pass after every event: for tests, or since a DAE's states are solved for first.
        self.looks_again = self.has_tests or (
            bool(clock.system.algebraic) and any(x.action is not None for x in events)
        )
        *self._starts, self._spare = log_starts(event.record for event in events)
        self.log_entries = self._spare + 1 if self._spare else 0

    def start(self, v: Frame) -> None:
        for i, event in enumerate(self.events):
            v[f"count{i}"] = ZERO
            if event.condition is not None:
                v[f"due{i}"] = FALSE
        v.passes, v.position = ZERO, const(self._spare, INT)
        v.logged = spread(const(0), 1 + self.logged_states)

    def note_crossings(self, v: Frame, wanted: Node) -> None:
        assert self.crossings
        for i, place in self.crossings.places.items():
            v[f"due{i}"] = v.crossed[place] & wanted

    def fire(self, v: Frame) -> Node:
        """Apply the first event that is due, and say whether there may be another."""
        u, taken, more, time = v.u, FALSE, FALSE, v.now
        v.position = const(self._spare, INT)
        dues = [self._is_due(v, i) for i in range(len(self.events))]
        for i, (event, due) in enumerate(zip(self.events, dues, strict=True)):
            happens, count = due & ~taken, v[f"count{i}"]
            taken = taken | due
            if event.action is not None:
                v.u = where(happens, self._action(v, i, u), v.u)
            if event.record:
                v.position = where(happens & (count < event.record), count + self._starts[i], v.position)
            stops = happens & (count + 1 >= event.stops_at) if event.stops_at else FALSE
            if self.shifts and event.interrupts:
                self.shifts.after_action(v, i, happens, stops, u)
            if event.stops_at:
                v.halt, v.halt_time = where(stops, Status.STOPPED, v.halt), where(stops, v.now, v.halt_time)
            if event.condition is not None:
                v[f"due{i}"] = v[f"due{i}"] & ~happens
                time = where(happens, self._crossing_time(v, i), time)
            v[f"count{i}"] = count + cast(happens, INT)
            more = more | (happens if event.test is not None else self._is_due(v, i))
        v.logged = concat([time, gather(u, range(self.logged_states))])
        if not self.has_tests:
            return taken if self.looks_again else more
        v.passes = where(taken, v.passes + 1, 0)
        endless = v.passes > _LONGEST_CASCADE * len(self.events)
        v.halt = where(endless, Status.EVENTS_PILE_UP, v.halt)
        return taken

    def _is_due(self, v: Frame, i: int) -> Node:
        event = self.events[i]
        if event.condition is not None:
            return v[f"due{i}"]
        if event.test is not None:
            due = v.interrupted & self.clock.system.at(v.now, v.u, event.test)[0]
        else:
            due = self.clock.of_occurrence(f"due_leg{i}", v[f"count{i}"], INT) <= v.leg
        return due & apply(Op.EQ, v.halt, 0) if self.crossings else due

    def _action(self, v: Frame, i: int, u: Node) -> Node:
        event = self.events[i]
        assert event.action is not None
        values = {
            occurrence_value(k): self.clock.of_occurrence(f"value{i}_{k}", v[f"count{i}"]) for k in range(event.values)
        }
        return self.clock.system.at(v.now, u, *substitute([event.action], values))[0]

    def _crossing_time(self, v: Frame, i: int) -> Node:
        assert self.crossings
        return v.now if self.clock.system.noise is None else v.crossing_time[self.crossings.places[i]]
