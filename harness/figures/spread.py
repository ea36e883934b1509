"""A measured number with its spread, and when a difference counts."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness.figures import words

NOISE = 1.05  # the least ratio of times that counts as a difference
LONE_NOISE = 1.5  # asked of a time from one process, since a second process can differ by this much


@dataclass(frozen=True)
class Spread:
    value: float
    low: float
    high: float
    doubt: float = 1.0  # a factor by which it may be off, where no spread was measured

    @classmethod
    def of(cls, processes: Sequence[float], doubt: float = LONE_NOISE) -> Spread:
        """The median and the range of the times of separate processes. `doubt` applies if there is only one."""
        return cls(statistics.median(processes), min(processes), max(processes), doubt if len(processes) == 1 else 1)

    @classmethod
    def exactly(cls, value: float) -> Spread:
        return cls(value, value, value)

    def __truediv__(self, other: Spread | float) -> Spread:
        by = other if isinstance(other, Spread) else Spread.exactly(other)
        return Spread(self.value / by.value, self.low / by.high, self.high / by.low, max(self.doubt, by.doubt))

    def __rtruediv__(self, number: float) -> Spread:
        return Spread.exactly(number) / self

    def towards(self, other: Spread, weight: float) -> Spread:
        """Part of the way to `other`, on a logarithmic axis."""
        pairs = (self.value, other.value), (self.low, other.low), (self.high, other.high)
        value, low, high = (a ** (1 - weight) * b**weight for a, b in pairs)
        return Spread(value, low, high, max(self.doubt, other.doubt))

    def exceeds(self, limit: float, margin: float = 1.0) -> bool | None:
        """Whether the whole spread lies above `limit`, or below it, by the factor `margin`. Otherwise None."""
        margin = max(margin, self.doubt)
        return True if self.low > limit * margin else False if self.high < limit / margin else None

    @property
    def above_one(self) -> bool | None:
        """For a ratio of times: None unless the two differ beyond their spreads and the noise."""
        return self.exceeds(1, NOISE)

    def as_factor(self) -> str:
        return self._text(1, "×")

    def as_share(self) -> str:
        return self._text(0.01, "%")

    def as_time(self) -> str:
        scale, unit = words.unit_of(self.value)
        return self._text(scale, f" {unit}")

    def _text(self, scale: float, unit: str) -> str:
        """A number that rests on a single process gets no brackets, which would understate its spread."""
        value, low, high = (words.digits(number / scale) for number in (self.value, self.low, self.high))
        has_spread = self.doubt == 1 and self.low < self.high
        return f"{value}{unit} ({low}–{high})" if has_spread else f"{value}{unit}"
