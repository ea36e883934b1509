"""What a solve is differentiated by: parameters, initial states, and the values of timed events."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from solvers.events import Event
from solvers.problem import Problem
from solvers.tracing.graph import Node


class Independent(NamedTuple):
    name: str
    shape: tuple[int, ...]  # for one trajectory
    shared: bool
    leaf: Node  # the input that holds it
    elements: range  # and where in it


def by_independent(derivatives: Any, independents: Sequence[Independent]) -> dict[str, Any]:
    """Splits any back end's array, whose last axis has the directions."""
    parts, first = {}, 0
    for each in independents:
        part = derivatives[..., first : first + len(each.elements)]
        parts[each.name], first = part.reshape((*part.shape[:-1], *each.shape)), first + len(each.elements)
    return parts


def read_names(sensitivities: Sequence[str] | str | None) -> tuple[str, ...]:
    names = () if sensitivities is None else [sensitivities] if isinstance(sensitivities, str) else sensitivities
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"sensitivities must be names, not {type(name).__name__}")
    return tuple(dict.fromkeys(names))


def states_named(name: str, problem: Problem, given: Mapping[str, Any]) -> range | None:
    """The states whose start `"u0"` or `"u0.x"` stands for. A parameter called `u0` comes first."""
    owner, dot, state = name.partition(".")
    if owner != "u0" or owner in given or owner in problem.parameter_names:
        return None
    if problem.is_complex:
        raise ValueError(f"sensitivities: {name!r} is complex, and only real numbers are supported")
    if not dot:
        return range(len(problem.states))
    if state not in problem.states:
        raise ValueError(f"sensitivities: {name!r} names no state; they are {', '.join(problem.states)}")
    return range(position := problem.states.index(state), position + 1)


def event_value_named(name: Any, events: Mapping[str, Event]) -> tuple[str, str] | None:
    """The event and the key of its `values` that a name such as `"dose.amount"` stands for."""
    event, _, key = str(name).rpartition(".")
    return (event, key) if event in events and key in events[event].values else None
