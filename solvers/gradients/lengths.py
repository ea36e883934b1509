"""How many entries to give a tape, which has to be settled before its program runs."""

from __future__ import annotations

from collections import deque

_REMEMBERED = 8  # runs


class Lengths:
    """It allows for the longest of the recent runs, which may take turns with different inputs.

    The length seldom changes, since JAX compiles for each.
    """

    def __init__(self) -> None:
        self.length, self._recent = 0, deque[int](maxlen=_REMEMBERED)

    def note(self, needed: int) -> None:
        self._recent.append(needed)
        longest = max(self._recent)
        if not longest <= self.length <= 1.3 * longest + 1:
            self.length = longest + longest // 8 + 1
