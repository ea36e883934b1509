"""A measured number with its spread, and when a difference counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.figures import words

NOISE = 1.05  # a cell's samples come from one process, so they do not show a smaller difference between processes
LONE_NOISE = 1.5  # asked of a number that rests on a single sample
QUARTILES_FROM = 5  # samples


@dataclass(frozen=True)
class Spread:
    value: float
    low: float
    high: float
    lone: bool = False  # it rests on a single sample, whose spread is unknown

    @classmethod
    def of(cls, samples: Sequence[float]) -> Spread:
        """The median and the quartiles; the whole range where there are too few samples for quartiles."""
        levels = [50, 25, 75] if len(samples) >= QUARTILES_FROM else [50, 0, 100]
        value, low, high = map(float, np.percentile(samples, levels))
        return cls(value, low, high, len(samples) == 1)

    @classmethod
    def exactly(cls, value: float) -> Spread:
        return cls(value, value, value)

    def __truediv__(self, other: Spread | float) -> Spread:
        by = other if isinstance(other, Spread) else Spread.exactly(other)
        return Spread(self.value / by.value, self.low / by.high, self.high / by.low, self.lone or by.lone)

    def __rtruediv__(self, number: float) -> Spread:
        return Spread.exactly(number) / self

    def __add__(self, number: float) -> Spread:
        return replace(self, value=self.value + number, low=self.low + number, high=self.high + number)

    def exceeds(self, limit: float, margin: float = 1.0) -> bool | None:
        """Whether the whole spread lies above `limit`, or below it, by the factor `margin`. Otherwise None."""
        margin = max(margin, LONE_NOISE) if self.lone else margin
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
        value, low, high = (words.digits(number / scale) for number in (self.value, self.low, self.high))
        spread = [f"{low}–{high}"] * (not self.lone or low != high) + ["one sample"] * self.lone
        return f"{value}{unit} ({', '.join(spread)})"
