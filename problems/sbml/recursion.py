"""Recursion without Python's stack, since a file decides how deep it goes."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, TypeVar

T = TypeVar("T")
# In place of calling another such generator, one yields it, and is sent its result.
Recursive = Generator[Any, Any, T]


def run(call: Recursive[T]) -> T:
    stack, result = [call], None
    while True:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as stop:
            stack.pop()
            if not stack:
                return stop.value
            result = stop.value
