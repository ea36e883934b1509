"""Runs both sides of a simple `if` in one call, and selects between the numbers that they give.

`rewriting` inserts the calls. A loop of twenty such choices then costs twenty selects, and not a million paths.
"""

from __future__ import annotations

import operator
from typing import Any

from solvers.tracing import branches
from solvers.tracing.adopting import as_kind, as_traced, is_traced
from solvers.tracing.conversion import from_value, to_node
from solvers.tracing.graph import Node
from solvers.tracing.indexing import common_kind
from solvers.tracing.ufuncs import are_numbers, choose
from solvers.tracing.values import Scalar, Traced

UNSET = object()  # the value of a variable that has none yet


def begin(test: Any) -> None:
    """Where the model could catch an error, the side that Python would skip must not run."""
    is_open = isinstance(test, (Scalar, Traced)) and is_traced(test) and test.size == 1 and not branches.in_try()
    branches.current().choices.append((to_node(as_traced(test).converted(bool)) if is_open else bool(test), True))


def enter(side: bool) -> bool:
    choices = branches.current().choices
    test, _ = choices[-1]
    choices[-1] = test, side
    return isinstance(test, Node) or test == side


def end(_: None = None, yes: Any = None, no: Any = None) -> Any:
    test, _side = branches.current().choices.pop()
    if isinstance(test, Node):
        return _select(test, yes, no)
    return yes if test else no


def is_guarded() -> bool:
    return branches.guard() is not None


def assign(old: Any, new: Any, in_place: str | None = None) -> Any:
    """What a variable or an element holds after an assignment on the side that is running."""
    guard = branches.guard()
    if in_place is None:
        return new if guard is None or old is UNSET else _select(guard, new, old)
    update = getattr(operator, in_place)
    if guard is not None and are_numbers([old, new]):
        return _select(guard, update(old, new), old)
    return update(old, new) if guard is None or branches.decide(guard) else old


def _select(test: Node, yes: Any, no: Any) -> Any:
    """Anything but numbers has an identity, which a select would lose, so it takes a path each."""
    if yes is no:
        return yes
    if are_numbers([yes, no]):
        return as_kind(choose(from_value(test, ()), yes, no), common_kind([yes, no]))
    return yes if branches.decide(test) else no
