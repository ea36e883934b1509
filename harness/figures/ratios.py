"""Ratios of times, given only at matched error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.figures import words
from harness.figures.spread import NOISE, Spread
from harness.figures.timings import Timing

ERROR_FACTOR = 2  # worst errors within this factor count as matched
MEASURES = ("median", "worst")


@dataclass(frozen=True)
class Comparison:
    """Two contenders on one workload and size. `ratio` is the second's time over the first's; None if unfair."""

    first: Timing
    second: Timing
    ratio: Spread | None
    basis: str

    def __str__(self) -> str:
        first, second = self.first, self.second
        errors = " and ".join(words.error(timing.record.error_worst) for timing in (first, second))
        if self.ratio is None:
            finding = f"{first.name} takes {first.time.as_time()} and {second.name} {second.time.as_time()}"
        else:
            finding = f"{first.name} {standing(self.ratio)} {second.name}"
        return f"At {words.size(first.n)} trajectories {finding}; worst errors {errors}, {self.basis}."


def standing(ratio: Spread) -> str:
    """Words to put between the two names."""
    if ratio.above_one is None:
        return f"runs at {ratio.as_factor()} the speed of"
    return f"is {ratio.as_factor()} faster than" if ratio.above_one else f"is {(1 / ratio).as_factor()} slower than"


def level(ratio: Spread) -> bool:
    return bool(ratio.exceeds(1 / NOISE)) and ratio.exceeds(NOISE) is False


def compare(first: Timing, second: Timing) -> Comparison:
    if first.workload != second.workload:
        raise ValueError(f"cannot compare times on {first.workload} and {second.workload}")
    ratio = second.time / first.time
    quicker, slower = (t.record.error_worst for t in ((first, second) if ratio.value >= 1 else (second, first)))
    if first.workload.dt is not None and first.method == second.method:
        return Comparison(first, second, ratio, "same steps")
    if quicker is None or slower is None:
        return Comparison(first, second, None, "no ratio without both errors")
    if max(quicker, slower) <= ERROR_FACTOR * min(quicker, slower):
        return Comparison(first, second, ratio, f"errors within {ERROR_FACTOR}×")
    if quicker < slower:
        return Comparison(first, second, ratio, "the faster is more accurate")
    return Comparison(first, second, None, "no ratio, as the faster is less accurate")


def error_of(timing: Timing, measure: str) -> float:
    return getattr(timing.record, f"error_{measure}") or 0.0


class Front:
    """The time in which a contender reaches an error: its work-precision curve, straight between points on log axes.

    A point that took longer than a more accurate one gets that one's time, so that a bad tolerance costs nobody.
    """

    def __init__(self, timings: Sequence[Timing], measure: str) -> None:
        points = sorted((error_of(t, measure), t.time.value, i) for i, t in enumerate(timings))
        best: dict[float, Spread] = {}
        for error, _, index in points:
            if 0 < error < math.inf:
                best[error] = min([*best.values(), timings[index].time], key=lambda time: time.value)
        self.errors, self._times = list(best), list(best.values())

    def time_at(self, error: float) -> Spread:
        if not (self.errors and self.errors[0] <= error <= self.errors[-1]):
            raise ValueError(f"an error of {error:g} lies outside the measured ones, {self.errors}")
        place = float(np.interp(math.log(error), np.log(self.errors), range(len(self.errors))))
        a, b, weight = self._times[math.floor(place)], self._times[math.ceil(place)], place % 1
        value, low, high = (
            x ** (1 - weight) * y**weight for x, y in ((a.value, b.value), (a.low, b.low), (a.high, b.high))
        )
        return Spread(value, low, high, a.lone or b.lone)


@dataclass(frozen=True)
class Match:
    """Two work-precision curves in the middle of the errors that both reached."""

    error: float
    first: Spread
    second: Spread
    along: dict[float, Spread]  # the ratio at every corner of either curve, where its extremes lie

    @property
    def ratio(self) -> Spread:
        return self.second / self.first


def match(first: Sequence[Timing], second: Sequence[Timing], measure: str) -> Match | None:
    """None if the two reached no error in common."""
    a, b = Front(first, measure), Front(second, measure)
    if not (a.errors and b.errors):
        return None
    low, high = max(a.errors[0], b.errors[0]), min(a.errors[-1], b.errors[-1])
    if low > high:
        return None
    middle = min(max(math.sqrt(low * high), low), high)
    corners = sorted(error for error in {*a.errors, *b.errors} if low <= error <= high)
    return Match(middle, a.time_at(middle), b.time_at(middle), {e: b.time_at(e) / a.time_at(e) for e in corners})
