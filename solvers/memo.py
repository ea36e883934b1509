"""Remembers results that depend on a few small values, so that a repeated solve need not work them out again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
MOST_ENTRIES = 64
MOST_BYTES = 2**15  # of one array


class Memo(dict[Hashable, T]):
    """A dictionary that starts afresh when it is full, which needs no lock."""

    def keep(self, key: Hashable, value: T) -> T:
        if len(self) >= MOST_ENTRIES:
            self.clear()
        self[key] = value
        return value


def by_value(function: Callable[..., T]) -> Callable[..., T]:
    """Like `functools.lru_cache`, but arguments may be arrays, which are compared by content unless one is large.

    A remembered result is made from copies of the arrays. Callers share it, so they must not change it or hand it out.
    """
    memo = Memo[T]()

    @functools.wraps(function)
    def remembered(*arguments: Any) -> T:
        contents = []
        for x in arguments:
            if type(x) is np.ndarray:
                if x.nbytes > MOST_BYTES:
                    return function(*arguments)
                x = x.dtype, x.shape, x.tobytes()
            contents.append(x)
        result = memo.get(key := tuple(contents))
        if result is None:
            result = memo.keep(key, function(*[x.copy() if type(x) is np.ndarray else x for x in arguments]))
        return result

    return remembered
