"""Events as graphs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from solvers.events import Event
from solvers.request import Request
from solvers.tracing.elementwise import truth
from solvers.tracing.graph import Node, cast, ordered, substitute, take
from solvers.tracing.operations import BOOL, INT, Op
from solvers.tracing.parameter import Parameter
from solvers.tracing.trace import Tracer


@dataclass(frozen=True)
class TracedEvent:
    """A timed event has neither a condition nor a test."""

    condition: Node | None
    test: Node | None
    action: Node | None
    direction: int
    stops_at: int  # the occurrence that ends the trajectory, if any does
    record: int
    values: int  # how many each occurrence hands to the action

    @property
    def interrupts(self) -> bool:
        """Whether it can cut a step short."""
        acts = self.action is not None or self.stops_at > 0
        return acts and (self.condition is not None or self.test is not None)


def log_starts(records: Iterable[int]) -> list[int]:
    """Where each event's entries begin in the log that they share. One more entry takes all that is not kept."""
    return [0, *itertools.accumulate(records)]


def _occurrence_parameter(number: int, example: float = 0.0) -> Parameter:
    return Parameter.numeric(f"occurrence#{number}", example, shared=False)


def occurrence_value(number: int) -> Node:
    """What stands in an action for one of an occurrence's values."""
    node = _occurrence_parameter(number).node
    assert node is not None
    return node


def trace_event(name: str, event: Event, request: Request, tracer: Tracer) -> TracedEvent:
    condition = test = action = None
    if event.times is None:
        role = f"the {'test' if event.is_test else 'condition'} of {name!r}"
        node = tracer(role, event.condition, request.binding(event.condition), 1)[0]
        if event.is_test and not _is_truth_value(node):
            raise ValueError(f"{role} must be true or false: x > 1, not x - 1")
        if not event.is_test and node.op == Op.CAST:
            raise ValueError(f"{role} must return a number that crosses zero: x - 1, not x > 1")
        condition, test = (None, _as_test(node)) if event.is_test else (node, None)
    if event.action is not None:
        examples = (next(iter(values[np.isfinite(values)]), 1.0) for values in event.values.values())
        own = dict(zip(event.values, itertools.starmap(_occurrence_parameter, enumerate(examples)), strict=True))
        action = tracer.with_parameters(own).of_states(
            f"the action of {name!r}", event.action, request.binding(event.action)
        )
        for number, key in enumerate(event.values):
            if amounts := request.amounts.get(f"{name}.{key}"):
                position = occurrence_value(number)
                (action,) = substitute([action], {position: take(amounts.leaf, cast(position, INT))})
    return TracedEvent(condition, test, action, event.direction, event.stops_at, event.record, len(event.values))


def _is_truth_value(node: Node) -> bool:
    """Python's `and`, `or` and `if` leave choices among truth values."""
    choices = ordered([node], lambda x: x.op != Op.WHERE or x.dtype == BOOL)
    numbers = [x for x in choices if x.op != Op.WHERE and x.dtype != BOOL]
    return all(x.op == Op.CAST or x.equals(0) or x.equals(1) for x in numbers)


def _as_test(node: Node) -> Node:
    return node.args[0] if node.op == Op.CAST and node.args[0].dtype == BOOL else truth(node)
