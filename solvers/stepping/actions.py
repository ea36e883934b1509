"""The state after one of many actions, in code that grows with what they change and not with the number of states."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from solvers.methods.system import System
from solvers.tracing.graph import (
    Node,
    apply,
    cast,
    const,
    ordered,
    sparse_matvec,
    stack,
    substitute,
    take,
    variable,
    where,
)
from solvers.tracing.operations import INT, REAL, Op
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
    for applies, action in _by_form({i: x for i, x in actions.items() if i not in narrow}, chosen):
        after = where(applies, system.at(t, u, action)[0], after)
    if not (changes := [_Change(i, *change) for i, changed in narrow.items() for change in changed.items()]):
        return after
    events, states, values = zip(*changes, strict=True)
    count, applies = len(changes), apply(Op.EQ, const(events), chosen)
    by_state = functools.partial(sparse_matvec, np.array(states), np.arange(count), np.ones(count), system.size)
    (new,) = system.at(t, u, *vectorize([stack(values)]))
    return where(by_state(cast(applies, REAL)) > 0, by_state(where(applies, new, 0)), after)


def _by_form(actions: Mapping[int, Node], chosen: Node) -> Iterator[tuple[Node, Node]]:
    """Each action, after whether it applies. Many that differ only in their numbers are one, which looks those up."""
    forms: dict[Node, dict[int, list[Node]]] = defaultdict(dict)
    for i, action in actions.items():
        numbers = _numbers(action)
        (form,) = substitute([action], {number: _blank(k) for k, number in enumerate(numbers)})
        forms[form][i] = numbers
    for form, members in forms.items():
        if len(members) < _MANY:
            yield from ((apply(Op.EQ, chosen, i), actions[i]) for i in members)
            continue
        events = range(max(members) + 2)  # the last stands for all later ones, and for none
        index = cast(apply(Op.FMIN, chosen, events[-1]), INT)
        columns = zip(*(members.get(i, members[max(members)]) for i in events), strict=True)
        filled = {_blank(k): take(stack(x), index) if len(set(x)) > 1 else x[0] for k, x in enumerate(columns)}
        yield take(const([i in members for i in events]), index) > 0, substitute([form], filled)[0]


def _numbers(action: Node) -> list[Node]:
    """The scalar constants that could as well be known only at run time, unlike a sparse matrix's one entry."""
    nodes = ordered([action])
    fixed = {node.args[0] for node in nodes if node.op == Op.SPARSE_MATVEC}
    return [x for x in nodes if x.op == Op.CONST and x.dtype == REAL and x.size == 1 and x not in fixed]


def _blank(position: int) -> Node:
    return variable(f"number{position}")


def _narrow_changes(actions: Mapping[int, Node], size: int) -> dict[int, dict[int, Node]]:
    """If there are many actions: for the narrow ones, the new value of each state that they change."""
    if len(actions) < _MANY:
        return {}
    short = {i: action for i, action in actions.items() if scalar_cost([action]) <= _NARROW * size}
    old, *results = scalarize([state(size), *short.values()])
    changes = ({j: x for j, x in enumerate(result) if x is not old[j]} for result in results)
    return {i: changed for i, changed in zip(short, changes, strict=True) if len(changed) <= max(1, size // _NARROW)}
