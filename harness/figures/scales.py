"""The limits and ticks of an axis, which the figures and the report's plots share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.figures import words
from harness.figures.chart import Axis, Panel

MOST_TICKS = 6


def _round_time(seconds: float) -> str:
    scale, unit = words.unit_of(seconds)
    return f"{seconds / scale:,.6g} {unit}"


_TICKS: dict[str, Callable[[float], str]] = {
    "size": lambda n: words.power(2, round(math.log2(n))),
    "states": "{:.0f}".format,
    "seconds": _round_time,
    "error": lambda error: words.power(10, round(math.log10(error))),
    "count": "{:,.0f}".format,
    "factor": "{:,g}×".format,
    "share": "{:.0%}".format,
}


@dataclass(frozen=True)
class Scale:
    label: str
    logarithmic: bool
    limits: tuple[float, float]
    ticks: dict[float, str]


def scales(panel: Panel, beside: Sequence[Panel] = ()) -> tuple[Scale | None, Scale]:
    """For `x` and `y`. They also cover the panels `beside` that have the same axes, so that the eye can compare."""
    alike = [other for other in (panel, *beside) if (other.x, other.y) == (panel.x, panel.y)]
    points = [point for other in alike for point in other.points]
    ys = [y for point in points for y in (point.y.low, point.y.high)] + ([panel.rule] if panel.rule else [])
    if panel.x is None:
        return None, _scale(panel.y, ys, room=0.45)  # for the value that is written beside each dot
    return _scale(panel.x, [point.x for point in points]), _scale(panel.y, ys)


def _scale(axis: Axis, values: Sequence[float], room: float = 0.04) -> Scale:
    """Shares run from zero. All else is logarithmic, and shows at least two powers of its base."""
    text = _TICKS[axis.kind]
    if axis.kind == "share":
        return Scale(axis.label, False, (-0.03, max(1, *values) + room), {k / 4: text(k / 4) for k in range(5)})
    base = 2 if axis.kind in ("size", "states") else 10
    low, high = math.log(min(values), base), math.log(max(values), base)
    span = max(high - low, 1)
    low, high = low - 0.04 * span, high + room * span
    if math.floor(high) <= math.ceil(low):
        low, high = math.floor(low) - 0.04, math.ceil(high) + 0.04
    exponents = range(math.ceil(low), math.floor(high) + 1)
    places = [float(base) ** k for k in exponents[:: math.ceil(len(exponents) / MOST_TICKS)]]
    if high - low < 2 and axis.kind in ("seconds", "factor"):
        places += [3 * 10.0**k for k in range(math.floor(low), math.ceil(high)) if low < k + math.log10(3) < high]
    return Scale(axis.label, True, (base**low, base**high), {place: text(place) for place in places})
