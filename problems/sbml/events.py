"""SBML's events, as tests and actions on the model's states and on hidden ones that have no derivative.

The solver applies the first action whose test holds, and looks again. The first rules notice that a trigger has
changed, and queue or cancel an execution. If there are priorities, the next chooses among the events that are due.
Then comes one for each event.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

from problems.sbml.equations import Equations
from problems.sbml.reader import EventDefinition
from problems.sbml.symbols import TIME, names_in, symbol
from solvers.tracing.graph import Node, apply, cast, const, ordered, where
from solvers.tracing.operations import REAL, Op

TRIGGER_CHANGES = "(a trigger changes)"
PRIORITIES = "(priorities are weighed)"
# Wichmann and Hill's generator (Applied Statistics 31, 1982): multiplier, modulus and our seed. It is exact in float32.
_GENERATOR = ((171, 30269, 12345), (172, 30307, 23456), (170, 30323, 7891))


class Rule(NamedTuple):
    test: Node
    changes: dict[Node, Node]  # a state's symbol, and its new value


class Events:
    """`rules` by name, in the order of precedence, and the starting values of the `hidden` states by name."""

    def __init__(self, definitions: Iterable[EventDefinition], equations: Equations, max_pending: int) -> None:
        self.hidden: dict[str, float] = {}
        self.rules: dict[str, Rule] = {}
        events = [_expanded(definition, equations) for definition in definitions]
        if not events:
            return
        writes = [set(names_in(equations.after(event.assignments))) for event in events]
        queues = [
            _Queue(event, writes[i], set().union(*writes[:i], *writes[i + 1 :]), max_pending, self.hidden)
            for i, event in enumerate(events)
        ]
        self._notice_triggers(queues)
        priorities = {queue: priority for queue in queues if (priority := queue.event.priority) is not None}
        if priorities:
            # The winner is worked out once, so that each event's own test stays short.
            turn = _hide("whose turn", 0, self.hidden)
            winner, drawn = self._winner(priorities)
            any_is_due = functools.reduce(operator.or_, (queue.is_due for queue in priorities))
            self.rules[PRIORITIES] = Rule(any_is_due & (turn < 1), {turn: winner} | drawn)
            for number, queue in enumerate(priorities, 1):
                changes = equations.after(queue.values()) | queue.executed() | {turn: const(0)}
                self.rules[queue.event.name] = Rule(apply(Op.EQ, turn, number), changes)
        for queue in queues:
            if queue not in priorities:  # it may go at any point, so it goes last
                self.rules[queue.event.name] = Rule(queue.is_due, equations.after(queue.values()) | queue.executed())

    def _notice_triggers(self, queues: list[_Queue]) -> None:
        """Triggers share a rule if its action can safely work them out again.

        Arithmetic may round differently there than in the test, which would then hold for ever.
        """
        exact = [queue for queue in queues if _has_no_arithmetic(queue.event.trigger)]
        if exact:
            self.rules[TRIGGER_CHANGES] = Rule(
                functools.reduce(operator.or_, (queue.has_changed for queue in exact)),
                {state: value for queue in exact for state, value in queue.noticed(queue.event.trigger).items()},
            )
        for queue in queues:
            if queue not in exact:
                name = f"(the trigger of {queue.event.name} changes)"
                self.rules[name] = Rule(queue.has_changed, queue.noticed(~queue.was_true))

    def _winner(self, priorities: dict[_Queue, Node]) -> tuple[Node, dict[Node, Node]]:
        """The number, from 1, of a due event that has the highest priority; and the generator's next state."""
        offers = (where(queue.is_due, priority, -math.inf) for queue, priority in priorities.items())
        highest = functools.reduce(functools.partial(apply, Op.MAXIMUM), offers)
        leaders = [cast(queue.is_due & ~(priority < highest), REAL) for queue, priority in priorities.items()]
        counts = list(itertools.accumulate(leaders))

        drawn, uniform = {}, const(0)
        distinct = {priority for priority in priorities.values() if priority.op == Op.CONST}
        if len(priorities) > max(len(distinct), 1):  # they may tie, and the standard wants each winner to be as likely
            for multiplier, modulus, seed in _GENERATOR:
                state = _hide(f"random {modulus}", seed, self.hidden)
                drawn[state] = apply(Op.FMOD, multiplier * state, modulus)
                uniform = uniform + state / modulus
        pick = apply(Op.FMOD, uniform, 1) * counts[-1]
        return sum((cast(count <= pick, REAL) for count in counts[:-1]), const(1)), drawn


class _Queue:
    """The executions of one event that are waiting, earliest first.

    One state holds the trigger's last value in its sign, and one more than their number in its size. That is all
    for most events. Rows of further states hold the time and the assigned values of each, if these could change.
    """

    def __init__(
        self,
        event: EventDefinition,
        writes: set[str],
        others_write: set[str],
        max_pending: int,
        hidden: dict[str, float],
    ) -> None:
        self.event = event
        self.state = _hide(f"{event.name}: waiting", 1 if event.initial_value else -1, hidden)
        self.was_true, self.length = self.state > 0, abs(self.state) - 1
        self.has_changed = event.trigger ^ self.was_true

        delayed = event.delay is not None
        repeats = event.persistent and not _rises_at_most_once(event.trigger)
        repeats = repeats and (delayed or not others_write.isdisjoint(names_in([event.trigger])))
        unsteady = others_write | writes if repeats else others_write
        self.stored = [
            id_
            for id_, value in event.assignments.items()
            if event.values_from_trigger_time and (not value.shared if delayed else unsteady & set(names_in([value])))
        ]
        self.entry = [event.assignments[id_] for id_ in self.stored]
        if event.delay is not None:
            self.entry.append(where(event.delay >= 0, TIME + event.delay, math.nan))
        # Without a delay or a priority, an event waits only while a cascade lasts.
        capacity = 1 if not repeats else max_pending if delayed or event.priority is not None else min(max_pending, 3)
        self.rows = [
            [_hide(f"{event.name}: row {row}, column {column}", 0, hidden) for column in range(len(self.entry))]
            for row in range(capacity if self.entry else 0)
        ]
        self.is_due = (self.length > 0) & (self.rows[0][-1] <= TIME) if delayed else self.length > 0

    def noticed(self, trigger: Node) -> dict[Node, Node]:
        """The changes that follow from the trigger's present value."""
        rises = trigger & ~self.was_true
        length = self.length + cast(rises, REAL)
        if not self.event.persistent:
            length = where(trigger, length, 0)
        if self.rows:
            length = where(length > len(self.rows), math.nan, length)  # the trajectory fails rather than lose one
        changes = {self.state: where(trigger, length + 1, -1 - length)}

        stays = [~rises | self._precedes_entry(position) for position in range(len(self.rows))]
        for position, row in enumerate(self.rows):
            for column, state in enumerate(row):
                incoming = self.entry[column]
                if position:
                    incoming = where(stays[position - 1], incoming, self.rows[position - 1][column])
                changes[state] = where(stays[position], state, incoming)
        return changes

    def _precedes_entry(self, position: int) -> Node:
        occupied = self.length > position
        if self.event.delay is None or self.event.delay.shared:
            return occupied
        return occupied & (self.rows[position][-1] <= self.entry[-1])

    def values(self) -> dict[str, Node]:
        """What the first execution assigns."""
        return {**self.event.assignments, **{id_: self.rows[0][column] for column, id_ in enumerate(self.stored)}}

    def executed(self) -> dict[Node, Node]:
        changes = {self.state: where(self.was_true, self.state - 1, self.state + 1)}
        for row, following in zip(self.rows, self.rows[1:], strict=False):
            changes.update(zip(row, following, strict=True))
        return changes


def _expanded(event: EventDefinition, equations: Equations) -> EventDefinition:
    delay = None if event.delay is None else equations.now(event.delay)
    return dataclasses.replace(
        event,
        trigger=equations.now(event.trigger),
        delay=None if delay is None or delay.equals(0) else delay,
        priority=None if event.priority is None else equations.now(event.priority),
        assignments={id_: equations.now(value) for id_, value in event.assignments.items()},
    )


def _hide(name: str, start: float, hidden: dict[str, float]) -> Node:
    hidden[name] = float(start)
    return symbol(name)


def _has_no_arithmetic(trigger: Node) -> bool:
    return not any(node.args for node in ordered([trigger]) if node.dtype == REAL)


def _rises_at_most_once(trigger: Node) -> bool:
    """Whether it is true on one interval at most, being comparisons of time with constants, joined by `and`."""
    moving = [node for node in ordered([trigger], lambda node: node.shared) if not node.shared]
    return all(node is TIME or node.op in (Op.AND, Op.LT, Op.LE, Op.EQ) for node in moving)
