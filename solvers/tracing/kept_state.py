"""Finds what a model keeps from one call to the next, and whether its result depends on that.

A model changes only private copies of its surroundings. Where a call leaves one changed, the model is traced again
with an unknown in that place. A counter, a log or a scratch array then does no harm, since no result has the unknown.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from solvers.tracing import branches
from solvers.tracing.adopting import is_traced, plain, shape_of
from solvers.tracing.branches import KEPT, keeping, refuse
from solvers.tracing.conversion import from_value
from solvers.tracing.graph import variable
from solvers.tracing.values import NUMBERS, Scalar, Traced


def _unknown(name: str, shape: tuple[int, ...] = (), kind: Any = np.float64) -> Any:
    return from_value(variable(f"{KEPT}`{name}`"), shape, kind)


def unknowns(owner: str) -> dict[Any, Any]:
    """A value for each of the owner's entries that an earlier call changed."""
    forms = branches.current().lessons.get((KEPT, owner), {})
    return {key: _unknown(name, shape, kind) for key, (name, shape, kind) in forms.items()}


def watch(owner: str, name_of: Callable[[Any], str], before: Mapping[Any, Any], now: Callable[[], Any]) -> None:
    """After this call, compare the entries of a namespace or a container with what they were."""

    def compare() -> None:
        forms = dict(branches.current().lessons.get((KEPT, owner), {}))
        for key, new in now():
            old = before.get(key)
            if new is old or key in forms:
                continue
            if isinstance(old, (Scalar, Traced, *NUMBERS)):
                if is_traced([old, new]) or not np.array_equal(plain(old), plain(new)):
                    example = plain(old)
                    forms[key] = name_of(key), shape_of(old), getattr(example, "dtype", type(example))
            elif old is not None:
                if not (isinstance(old, str) and old == new):
                    refuse(keeping(f"`{name_of(key)}`"))
            # Anything else that appears is a constant, computed on first use.
            elif is_traced(new) or (branches.in_branch() and isinstance(new, (str, *NUMBERS))):
                forms[key] = name_of(key), shape_of(new) if isinstance(new, Traced) else (), np.float64
        if forms:
            branches.learn((KEPT, owner), forms)

    branches.current().afterwards.append(compare)


def watch_array(name: str, array: Traced) -> None:
    lesson: Hashable = (KEPT, name, "elements")
    run, before = branches.current(), array.data.copy()
    if changed := run.lessons.get(lesson):
        array[np.unravel_index(changed, array.shape) if array.ndim else ...] = _unknown(name, (), array.dtype)

    def compare() -> None:
        same = (array.data == before) | ((array.data != array.data) & (before != before))
        now = np.flatnonzero(~same | np.asarray(array.marks, bool))
        if now.size:
            branches.learn(lesson, sorted({*now.tolist(), *run.lessons.get(lesson, ())}))

    run.afterwards.append(compare)


def watch_length(name: str, items: list[Any]) -> None:
    length = len(items)
    branches.current().afterwards.append(lambda: None if len(items) == length else branches.learn((KEPT, name, "log")))


def watched_set(name: str, members: set[Any]) -> set[Any]:
    copied = set(members)
    branches.current().afterwards.append(lambda: None if copied == members else refuse(keeping(f"the set `{name}`")))
    return copied


def is_log(name: str) -> bool:
    return (KEPT, name, "log") in branches.current().lessons


class Log:
    """Stands for a list that the model adds to. Reading it would make a result depend on earlier calls."""

    def __init__(self, name: str) -> None:
        self.name = name

    def append(self, _: Any = None) -> None:
        pass

    extend = clear = append

    def __iadd__(self, _: Any) -> Log:
        return self

    def _refuse(self, *_: Any) -> Any:
        refuse(keeping(f"the list `{self.name}`"))

    __len__ = __iter__ = __getitem__ = __setitem__ = pop = _refuse
