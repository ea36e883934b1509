"""Draws a chart with Matplotlib: its panels and one legend. The title and the verdicts belong to the caption."""

from __future__ import annotations

import contextlib
import io
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from harness.figures.chart import Chart, Panel, Point
from harness.figures.scales import Scale, scales
from harness.figures.style import Look

_SETTINGS = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "legend.columnspacing": 1.2,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "text.parse_math": False,  # a dollar sign in a stored name is text
    "pdf.fonttype": 42,
}
_PAGE, _PANEL, _LINE, _LETTER = 7.2, 3.6, 0.18, 0.06  # inches: two panels fill a page's width
_JOINS: dict[str, dict[str, Any]] = {"none": {"linestyle": ""}, "steps": {"drawstyle": "steps-post", "markevery": [-1]}}
_NO_DATES: dict[str, dict[str, str | None]] = {"png": {"Software": None}, "pdf": {"CreationDate": None}}


@contextlib.contextmanager
def drawn(chart: Chart) -> Iterator[Figure]:
    """The figure, under settings that the user's matplotlibrc does not change."""
    with matplotlib.style.context(["default", _SETTINGS]):
        figure = Figure(layout="constrained")
        panels = chart.drawn
        columns = 2 if len(panels) == 4 else min(len(panels), 3)
        rows = math.ceil(len(panels) / columns)
        draw = _lines if panels[0].x else _rows
        draw(figure, [figure.add_subplot(rows, columns, k + 1) for k in range(len(panels))], panels, rows, columns)
        yield figure


def encode(figure: Figure, form: str, dpi: int = 200) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=form, dpi=dpi, metadata=_NO_DATES[form])
    figure.set_layout_engine("none")  # a second format keeps the layout, which is half of the work
    return buffer.getvalue()


def _lines(figure: Figure, grid: Sequence[Axes], panels: Sequence[Panel], rows: int, columns: int) -> None:
    for axes, panel in zip(grid, panels, strict=True):
        for curve in reversed(panel.curves):  # the first in the legend ends up on top
            xs, ys = [p.x for p in curve.points], [p.y.value for p in curve.points]
            axes.plot(xs, ys, **_style(curve.look) | _JOINS.get(panel.join, {}))
            axes.vlines(xs, *_ends(curve.points), colors=curve.look.colour, linewidth=1)
        for name, scale in zip("xy", scales(panel, panels), strict=True):
            assert scale
            _apply(axes, name, scale)
        if panel.rule:
            axes.axhline(panel.rule, color="black", linewidth=0.8)
        axes.set_title(_wrapped(panel.title, 44))

    looks = {curve.label: curve.look for panel in panels for curve in panel.curves}
    labels = sorted(looks, key=lambda label: looks[label].place)
    handles = [Line2D([], [], **_style(looks[label])) for label in labels]
    figure.set_figwidth(max(_PANEL * columns, 5.4, max(map(len, labels)) * _LETTER + 1))
    for across in range(2 * columns + 1, 0, -1):  # as many columns as fit
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=across)
        if across == 1 or legend.get_window_extent().width < 0.97 * figure.bbox.width:
            break
        legend.remove()
    figure.set_figheight(rows * (3.4 if rows == 1 else 2.8) + math.ceil(len(labels) / across) * _LINE)


def _rows(figure: Figure, grid: Sequence[Axes], panels: Sequence[Panel], rows: int, columns: int) -> None:
    """Dots beside their values, since a bar's length means nothing on a logarithmic axis."""
    fullest_first = sorted(panels, key=lambda panel: -len(panel.curves))
    labels = list(dict.fromkeys(curve.label for panel in fullest_first for curve in panel.curves))
    for place, (axes, panel) in enumerate(zip(grid, panels, strict=True)):
        for curve in panel.curves:
            value, row = curve.points[0].y, labels.index(curve.label)
            axes.plot(value.value, row, **_style(curve.look))
            axes.hlines(row, *_ends(curve.points), colors=curve.look.colour, linewidth=1)
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
            text = panel.y.text(value.value)
            axes.annotate(text, (value.high, row), (6, 0), textcoords="offset points", va="center", bbox=backing)
        _apply(axes, "x", scales(panel, panels)[1])
        if panel.rule:
            axes.axvline(panel.rule, color="#999999", linewidth=0.8, zorder=1)
        axes.set(title=_wrapped(panel.title, 38), ylim=(len(labels) - 0.4, -0.6))
        axes.set_yticks(range(len(labels)), labels)
        axes.tick_params(axis="y", length=0, labelleft=place % columns == 0)
    width = max(map(len, labels)) * _LETTER + 2.8 * columns
    figure.set_size_inches(max(width, _PAGE), rows * (1.1 + 1.15 * _LINE * max(len(labels), 3)))


def _style(look: Look) -> dict[str, Any]:
    return {
        "color": look.colour,
        "marker": look.marker,
        "linestyle": look.dashes,
        "linewidth": look.width,
        "markersize": 8 if look.marker == "+" else 4.5,  # the yardstick tends to lie under a kernel's curve
        "markerfacecolor": look.colour if look.filled else "none",
        "zorder": 3 if look.filled else 3.5,
    }


def _ends(points: Sequence[Point]) -> tuple[list[float], list[float]]:
    return [point.y.low for point in points], [point.y.high for point in points]


def _wrapped(title: str, letters: int) -> str:
    """After commas, where that is enough."""
    lines = re.sub("(?<!,) ", "\N{NO-BREAK SPACE}", title).split("\n")
    return "\n".join(textwrap.fill(line, letters, break_on_hyphens=False) for line in lines)


def _apply(axes: Axes, name: str, scale: Scale) -> None:
    axes.set(**{f"{name}scale": "log" if scale.logarithmic else "linear", f"{name}label": scale.label})
    getattr(axes, f"{name}axis").set_ticks(list(scale.ticks), list(scale.ticks.values()))
    axes.set(**{f"{name}lim": scale.limits})
    axes.minorticks_off()
