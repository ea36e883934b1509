"""Lays a chart out, in inches from the top. Legends and captions get room of their own, so they cover no data."""

from __future__ import annotations

import contextlib
import io
import math
import re
from collections.abc import Iterator, Sequence

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from harness.figures import plots
from harness.figures.chart import Chart, Curve, Panel

_SETTINGS = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.6,
    "text.parse_math": False,  # a dollar sign in a stored name is text
    "pdf.fonttype": 42,
}
_WIDTHS = {1: 7.2, 2: 11.0, 3: 13.0}  # by columns of panels
_MARGIN, _Y_LABELS, _X_LABELS = 0.2, 0.85, 0.58
_NARROWEST = 2.4  # a panel beside its row labels
_SMALL, _LINE = 8, 0.165  # the font size of legends and captions, and the height of their lines
_HANDLE = 0.58  # a legend entry's width without its text
_NO_DATES: dict[str, dict[str, str | None]] = {"png": {"Software": None}, "pdf": {"CreationDate": None}}


@contextlib.contextmanager
def drawn(chart: Chart) -> Iterator[Figure]:
    """The figure, under settings that the user's matplotlibrc does not change."""
    with matplotlib.style.context(["default", _SETTINGS]):
        yield _Page(chart).figure


def encode(figure: Figure, form: str, dpi: int = 200) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=form, dpi=dpi, metadata=_NO_DATES[form])
    return buffer.getvalue()


def _inches(text: str, size: float) -> float:
    return float(text_to_path.get_text_width_height_descent(text, FontProperties(size=size), False)[0]) / 72


def _wrap(text: str, width: float, size: float) -> list[str]:
    lines = []
    for paragraph in text.split("\n"):
        line, used = "", 0.0
        for word in paragraph.split():
            more = _inches(word, size) * 1.03 + size / 200
            if line and used + more > width:
                lines.append(line)
                line, used = "", 0.0
            line, used = f"{line} {word}".lstrip(), used + more
        lines.append(line)
    return lines


def _title_lines(title: str, width: float) -> list[str]:
    """A long workload breaks between its method and its settings."""
    if "\n" not in title and len(_wrap(title, width, 9.5)) > 1:
        title = re.sub(r"^([^,]+, [^,]+,) ", "\\1\n", title)
    return _wrap(title, width, 9.5)


class _Page:
    def __init__(self, chart: Chart) -> None:
        self.chart, panels = chart, chart.panels if chart.sources else []
        self.columns = 2 if len(panels) == 4 else min(max(len(panels), 1), 3)
        if panels and not panels[0].x and len(chart.experiments) > 1:  # each panel then has row labels of its own
            while self.columns > 1 and _WIDTHS[self.columns] / self.columns < self._longest_label + _NARROWEST:
                self.columns -= 1
        self.width = _WIDTHS[self.columns]
        self.figure = Figure()
        self.top = _MARGIN
        self.boxes: list[tuple[Axes, tuple[float, float, float, float]]] = []

        self._text(chart.title, 12, weight="bold")
        for start in range(0, len(panels), self.columns):
            row = panels[start : start + self.columns]
            self._lines(row) if row[0].x else self._rows(row)
        if self._one_legend and panels:
            self.top += self._legend(next(p.curves for p in panels if p.curves), _MARGIN, self.width - 2 * _MARGIN)
        if panels:
            for verdict in chart.verdicts:
                self._text(f"{verdict.outcome.capitalize()}: {verdict.claim}.", _SMALL, gap=0)
            self.top += 0.06
            self._text(chart.caption, _SMALL, color="#555555")
        else:
            self._text(chart.supply(), 9)

        height = self.top + _MARGIN / 2
        self.figure.set_size_inches(self.width, height)
        for axes, (left, top, wide, tall) in self.boxes:
            axes.set_position((left / self.width, 1 - (top + tall) / height, wide / self.width, tall / height))

    @property
    def _one_legend(self) -> bool:
        legends = {tuple((c.label, c.look) for c in p.curves) for p in self.chart.panels if p.curves and p.x}
        return len(legends) == 1

    @property
    def _longest_label(self) -> float:
        return max(_inches(c.label, 9) for panel in self.chart.panels for c in panel.curves) * 1.03 + 0.15

    def _alike(self, panel: Panel) -> list[Panel]:
        return [other for other in self.chart.panels if other.y == panel.y]

    def _box(self, left: float, top: float, wide: float, tall: float) -> Axes:
        axes = self.figure.add_axes((0, 0, 1, 1))
        self.boxes.append((axes, (left, top, wide, tall)))
        return axes

    def _text(self, text: str, size: float, gap: float = 0.1, **font: str) -> None:
        wide = self.width - 2 * _MARGIN
        lines = _wrap(text, wide / (1.15 if "weight" in font else 1), size)
        tall = len(lines) * _LINE * size / _SMALL
        axes = self._box(_MARGIN, self.top, wide, tall)
        axes.set_axis_off()
        axes.text(0, 1, "\n".join(lines), fontdict={"size": size, "va": "top", "linespacing": 1.4, **font})
        self.top += tall + gap

    def _panels(
        self, row: Sequence[Panel], lefts: Sequence[float], wide: float, tall: float
    ) -> Iterator[tuple[Axes, Panel]]:
        """Titled axes for the panels that have data; the others say where to get it."""
        titles = [_title_lines(panel.title, wide + 0.25) for panel in row]
        self.top += 0.1 + 0.18 * max(map(len, titles))
        for panel, title, left in zip(row, titles, lefts, strict=False):
            axes = self._box(left, self.top, wide, tall)
            axes.set_title("\n".join(title))
            if panel.curves:
                yield axes, panel
            else:
                axes.set_axis_off()
                advice = "\n".join(_wrap(self.chart.supply(panel.experiment), wide * 0.8, _SMALL))
                axes.text(0.5, 0.5, advice, size=_SMALL, ha="center", va="center", color="#555555")
        self.top += tall + _X_LABELS

    def _lines(self, row: Sequence[Panel]) -> None:
        each = (self.width - _MARGIN) / self.columns
        lefts = [_Y_LABELS + 0.05 + column * each for column in range(self.columns)]
        tall = 2.4 if len(self.chart.panels) > self.columns else 3.6
        for axes, panel in self._panels(row, lefts, each - _Y_LABELS - 0.1, tall):
            plots.draw_lines(axes, panel, self._alike(panel))
        if not self._one_legend:
            self.top += max(self._legend(p.curves, _MARGIN + i * each, each - 0.1) for i, p in enumerate(row))

    def _rows(self, row: Sequence[Panel]) -> None:
        """Panels name their rows once between them, unless they show different experiments."""
        shared = len(self.chart.experiments) == 1
        longest = self._longest_label
        each = (self.width - _MARGIN - longest * shared) / self.columns
        lefts = [_MARGIN + longest + column * each for column in range(self.columns)]
        union = [curve.label for panel in sorted(row, key=lambda p: -len(p.curves)) for curve in panel.curves]
        labels = {id(p): list(dict.fromkeys(union if shared else (c.label for c in p.curves))) for p in row}
        tall = 0.29 * max(3, *map(len, labels.values())) + 0.1
        filled = self._panels(row, lefts, each - 0.3 - longest * (not shared), tall)
        for place, (axes, panel) in enumerate(filled):
            plots.draw_rows(axes, panel, self._alike(panel), labels[id(panel)], named=place == 0 or not shared)

    def _legend(self, curves: Sequence[Curve], left: float, wide: float) -> float:
        """Draw it in as many columns as fit, and return its height."""
        if not curves:
            return 0
        widths = [_inches(curve.label, _SMALL) * 1.03 + _HANDLE for curve in curves]
        fitting = (k for k in range(1, len(curves) + 1) if sum(map(max, np.array_split(widths, k))) <= wide)
        columns = min(fitting, key=lambda k: math.ceil(len(curves) / k), default=1)
        tall = math.ceil(len(curves) / columns) * _LINE + 0.18
        axes = self._box(left, self.top, wide, tall)
        axes.set_axis_off()
        handles = [Line2D([], [], label=curve.label, **plots.line_style(curve.look)) for curve in curves]
        spacing = {"handlelength": 3.2, "columnspacing": 1.4, "labelspacing": 0.4, "borderaxespad": 0, "borderpad": 0}
        axes.legend(handles=handles, ncols=columns, loc="upper center", fontsize=_SMALL, frameon=False, **spacing)
        return tall
