"""Draws one panel on Matplotlib axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullFormatter, NullLocator

from harness.figures import words
from harness.figures.chart import Curve, Panel, Point
from harness.figures.style import PAPER_GREY, YARDSTICK, Look


def _round_time(seconds: float) -> str:
    scale, unit = words.unit_of(seconds)
    return f"{seconds / scale:,.6g} {unit}" if seconds else "0"


_TICKS: dict[str, Callable[[float], str]] = {
    "size": lambda n: words.power(2, round(math.log2(n))),
    "states": "{:.0f}".format,
    "seconds": _round_time,
    "error": lambda error: words.power(10, round(math.log10(error))),
    "count": "{:,.0f}".format,
    "factor": "{:,g}×".format,
    "share": "{:.0%}".format,
}
_VALUES: dict[str, Callable[[float], str]] = {
    **_TICKS,
    "seconds": words.duration,
    "share": words.percent,
    "factor": lambda factor: f"{words.digits(factor)}×",
}


def line_style(look: Look) -> dict[str, Any]:
    return {
        "color": look.colour,
        "marker": look.marker,
        "linestyle": look.dashes,
        "linewidth": 1.7 if look.ours else 0.8 if look.colour in (PAPER_GREY, YARDSTICK) else 1.2,
        "markersize": 10 if look.colour == YARDSTICK else 4.5 if look.ours else 5.5,
        "markerfacecolor": look.colour if look.ours else "none",
        "markeredgewidth": 1.1,
        "zorder": 3 if look.ours else 2.5 if look.colour in (PAPER_GREY, YARDSTICK) else 3.5,
    }


def draw_lines(axes: Axes, panel: Panel, alike: Sequence[Panel]) -> None:
    """The axes also cover the panels `alike`, so that the eye can compare them."""
    assert panel.x
    for curve in reversed(panel.curves):  # the first in the legend ends up on top
        xs, ys = [p.x for p in curve.points], [p.y.value for p in curve.points]
        axes.plot(xs, ys, **line_style(curve.look))
        axes.errorbar(xs, ys, yerr=_bars(curve.points), fmt="none", ecolor=curve.look.colour, elinewidth=1)
    xs = [point.x for other in alike if other.x == panel.x for curve in other.curves for point in curve.points]
    axes.set(xscale="log", yscale="log", xlabel=panel.x.label, ylabel=panel.y.label)
    if panel.x.kind == "error":
        axes.set_xlim(_decades(axes.xaxis, "error", xs, 9))
    else:
        low, high = math.floor(math.log2(min(xs))), math.ceil(math.log2(max(xs)))
        _ticks(axes.xaxis, panel.x.kind, [2**k for k in range(low, high + 1, 4 if high - low > 12 else 2)])
        axes.set_xlim(2 ** (low - 0.6), 2 ** (high + 0.6))
    axes.set_ylim(_decades(axes.yaxis, panel.y.kind, [*_extent(alike), *filter(None, [panel.rule])], 10))
    if panel.rule is not None:
        axes.axhline(panel.rule, color="black", linewidth=0.8)


def draw_rows(axes: Axes, panel: Panel, alike: Sequence[Panel], labels: Sequence[str], named: bool) -> None:
    """Bars on a linear axis, and dots on a logarithmic one, where a bar's length would mean nothing."""
    for curve in panel.curves:
        _draw_row(axes, panel, curve, labels.index(curve.label))
    if panel.y.linear:
        longest = max([*_extent([panel]), panel.rule or 0])
        axes.set_xlim(0, longest * 1.28)
        ticks = MaxNLocator(4, steps=[1, 2, 2.5, 5]).tick_values(0, longest)
        _ticks(axes.xaxis, panel.y.kind, [tick for tick in ticks if tick <= longest * 1.2])
    else:
        values = _extent(alike)
        room = max(max(values) / min(values), 10) ** 0.3  # for the label to the right of the last dot
        axes.set_xscale("log")
        axes.set_xlim(_decades(axes.xaxis, panel.y.kind, [*values, max(values) * room], 5))
    if panel.rule is not None:
        axes.axvline(panel.rule, color="black", linewidth=0.8, zorder=1)
    axes.set(xlabel=panel.y.label, ylim=(len(labels) - 0.4, -0.6))
    axes.set_yticks(range(len(labels)), labels if named else [""] * len(labels))
    axes.tick_params(axis="y", length=0)
    axes.grid(not panel.y.linear, axis="y")


def _draw_row(axes: Axes, panel: Panel, curve: Curve, place: int) -> None:
    value, colour = curve.points[0].y, curve.look.colour
    if panel.y.linear:
        axes.barh(place, value.value, 0.62, color=colour, zorder=2)
    else:
        axes.plot(value.value, place, **{**line_style(curve.look), "markersize": 6.5})
    bar = "black" if panel.y.linear else colour
    axes.errorbar(value.value, place, xerr=_bars(curve.points), fmt="none", ecolor=bar, elinewidth=1, zorder=4)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    text, edge = _VALUES[panel.y.kind](value.value), max(value.high, panel.rule or 0)
    axes.annotate(text, (edge, place), (7, 0), textcoords="offset points", va="center", size=8, bbox=backing)


def _extent(panels: Sequence[Panel]) -> list[float]:
    return [y for panel in panels for curve in panel.curves for p in curve.points for y in (p.y.low, p.y.high)]


def _bars(points: Sequence[Point]) -> list[list[float]]:
    return [[max(p.y.value - p.y.low, 0) for p in points], [max(p.y.high - p.y.value, 0) for p in points]]


def _decades(axis: Any, kind: str, values: Sequence[float], most: int) -> tuple[float, float]:
    """Put up to `most` ticks on powers of ten, and return limits that show at least two of them."""
    low, high = math.log10(min(values)), math.log10(max(values))
    margin = 0.05 * max(high - low, 1)
    if math.floor(high + margin) - math.ceil(low - margin) < 1:
        low, high = math.floor(low), max(math.ceil(high), math.floor(low) + 1)
    exponents = range(math.ceil(low - margin), math.floor(high + margin) + 1)
    _ticks(axis, kind, [10.0**k for k in exponents[:: math.ceil(len(exponents) / most)]])
    return 10 ** (low - margin), 10 ** (high + margin)


def _ticks(axis: Any, kind: str, places: Sequence[float]) -> None:
    axis.set_major_locator(FixedLocator(places))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _TICKS[kind](value)))
    axis.set_minor_locator(NullLocator())
    axis.set_minor_formatter(NullFormatter())
