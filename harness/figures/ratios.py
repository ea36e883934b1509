"""Ratios of times, each with the ground on which it is fair."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness.figures import words
from harness.figures.spread import NOISE, Spread
from harness.figures.timings import Timing, code_of, grouped

ERROR_FACTOR = 2  # worst errors within this factor count as matched
MEASURES = ("median", "worst")


@dataclass(frozen=True)
class Comparison:
    """Two contenders on one workload and size. `ratio` is the second's time over the first's; None if unfair."""

    first: Timing
    second: Timing
    ratio: Spread | None
    basis: str
    fair: bool = False  # the faster is also about as accurate, or more so

    @property
    def factor(self) -> str:
        return self.ratio.as_factor() if self.ratio else "–"

    def __str__(self) -> str:
        first, second = self.first, self.second
        errors = " and ".join(words.error(timing.record.error_worst) for timing in (first, second))
        if self.ratio is None:
            finding = f"{first.name} takes {first.time.as_time()} and {second.name} {second.time.as_time()}"
        else:
            finding = f"{first.name} {standing(self.ratio)} {second.name}"
        return f"At {words.trajectories(first.n)} {finding}; worst errors {errors}, {self.basis}."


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
    same_steps = first.workload.dt is not None and first.method == second.method
    if quicker is None or slower is None:
        fair, errors = False, "an error is unknown"
    elif quicker > ERROR_FACTOR * slower:
        fair, errors = False, f"the faster has {words.digits(quicker / slower) + '× the' if slower else 'more'} error"
    elif slower > ERROR_FACTOR * quicker:
        fair, errors = True, "the faster is more accurate"
    else:
        fair, errors = True, f"errors within {ERROR_FACTOR}×"
    if same_steps:
        return Comparison(first, second, ratio, f"same steps, {'and' if fair else 'but'} {errors}", fair)
    return Comparison(first, second, ratio if fair else None, errors if fair else f"no ratio, as {errors}", fair)


def error_of(timing: Timing, measure: str) -> float:
    return getattr(timing.record, f"error_{measure}") or 0.0


@dataclass(frozen=True)
class Reading:
    """A time in which an error is reached, and the nearest measurement that is at least as accurate."""

    time: Spread
    timing: Timing
    interpolated: bool = False


def read_curve(timings: Sequence[Timing], error: float, measure: str = "worst") -> Reading | None:
    """The least time in which one contender reaches `error` or less; None if it never does.

    Between the tolerances of one method, its curve is straight on log axes. Nothing is extrapolated. A point that took
    longer than a more accurate one does not count, so that a bad tolerance costs nobody.
    """
    readings = []
    for line in grouped(timings, lambda t: (code_of(t), t.n)).values():
        within = [timing for timing in line if error_of(timing, measure) <= error]
        if not within:
            continue
        best = min(within, key=lambda timing: timing.time.value)
        readings.append(Reading(best.time, best))
        below = max(error_of(timing, measure) for timing in within)
        looser = min((t for t in line if t not in within), key=lambda t: error_of(t, measure), default=None)
        if looser and 0 < below < error:
            weight = math.log(error / below) / math.log(error_of(looser, measure) / below)
            readings.append(Reading(best.time.towards(looser.time, weight), best, interpolated=True))
    return min(readings, key=lambda reading: reading.time.value / reading.timing.n, default=None)


@dataclass(frozen=True)
class Match:
    """Two work-precision curves in the middle of the errors that both reached."""

    error: float
    first: Reading
    second: Reading
    along: dict[float, Spread]  # the ratio at every corner of either curve

    @property
    def ratio(self) -> Spread:
        return self.second.time / self.first.time

    @property
    def least(self) -> tuple[float, Spread]:
        return min(self.along.items(), key=lambda corner: corner[1].value)

    @property
    def most(self) -> tuple[float, Spread]:
        return max(self.along.items(), key=lambda corner: corner[1].value)


def match(first: Sequence[Timing], second: Sequence[Timing], measure: str) -> Match | None:
    """None if the two reached no error in common."""
    sides = [[t for t in side if 0 < error_of(t, measure) < math.inf] for side in (first, second)]
    errors = [[error_of(timing, measure) for timing in side] for side in sides]
    if not all(errors):
        return None
    low, high = max(map(min, errors)), min(map(max, errors))
    if low > high:
        return None

    def at(error: float) -> tuple[Reading, Reading]:
        a, b = (read_curve(side, error, measure) for side in sides)
        assert a and b
        return a, b

    middle = min(max(math.sqrt(low * high), low), high)
    corners = {error: at(error) for error in sorted({*errors[0], *errors[1]}) if low <= error <= high}
    return Match(middle, *at(middle), {error: b.time / a.time for error, (a, b) in corners.items()})
