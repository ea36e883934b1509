"""The state after one of many actions, in code that grows with what they change and not with the number of states."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from solvers.methods.system import System
from solvers.tracing.graph import Node, apply, cast, const, sparse_matvec, stack, where
from solvers.tracing.operations import REAL, Op
from solvers.tracing.scalarize import scalar_cost, scalarize
from solvers.tracing.trace import state
from solvers.tracing.vectorize import vectorize

_MANY = 8  # actions
_NARROW = 4  # an action is narrow if it changes at most one in so many states


class _Change(NamedTuple):
    event: int
    state: int
    value: Node


def chosen_action(actions: Mapping[int, Node], chosen: Node, system: System, t: Node, u: Node) -> Node:
    """`u` after the action whose number is `chosen`, if there is one."""
    narrow = _narrow_changes(actions, system.size)
    after = u
    for i, action in actions.items():
        if i not in narrow:
            after = where(apply(Op.EQ, chosen, i), system.at(t, u, action)[0], after)
    if not (changes := [_Change(i, *change) for i, changed in narrow.items() for change in changed.items()]):
        return after
    events, states, values = zip(*changes, strict=True)
    count, applies = len(changes), apply(Op.EQ, const(events), chosen)
    by_state = functools.partial(sparse_matvec, np.array(states), np.arange(count), np.ones(count), system.size)
    (new,) = system.at(t, u, *vectorize([stack(values)]))
    return where(by_state(cast(applies, REAL)) > 0, by_state(where(applies, new, 0)), after)


def _narrow_changes(actions: Mapping[int, Node], size: int) -> dict[int, dict[int, Node]]:
    """If there are many actions: for the narrow ones, the new value of each state that they change."""
    if len(actions) < _MANY:
        return {}
    short = {i: action for i, action in actions.items() if scalar_cost([action]) <= _NARROW * size}
    old, *results = scalarize([state(size), *short.values()])
    changes = ({j: x for j, x in enumerate(result) if x is not old[j]} for result in results)
    return {i: changed for i, changed in zip(short, changes, strict=True) if len(changed) <= max(1, size // _NARROW)}
