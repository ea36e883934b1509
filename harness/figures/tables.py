"""Tables as Markdown and LaTeX, and a figure's numbers as CSV. Stored text stays text in each."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence

from harness.figures.chart import Chart, Table
from harness.figures.words import PLAIN, RAISED

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "–": "--"}
_LATEX |= {"×": r"$\times$", "÷": r"$\div$", "µ": r"$\mu$", "μ": r"$\mu$", "₁": "$_1$"}
_LATEX_LINE, _LATEX_PAGE = 110, 6000  # characters that fit in \scriptsize
_NUMBERS = ("figure", "panel", "curve", "x_quantity", "x", "y_quantity", "y_unit", "y", "y_low", "y_high")
_SOURCE = (
    *("contender", "variant", "method", "dtype", "trajectories", "dt", "rtol", "samples", "processes"),
    *("error_median", "error_worst", "ceiling_share", "hardware", "machine", "commit"),
)


def markdown_text(text: str) -> str:
    """An underscore inside a word and brackets that no link follows mean nothing, and stay readable."""
    return re.sub(r"[\\`*<>|&$~]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown(table: Table) -> str:
    head, *body = ("| " + " | ".join(map(markdown_text, row)) + " |\n" for row in (table.headings, *table.rows))
    return "".join([head, "|---" * len(table.headings) + "|\n", *body])


def latex(table: Table) -> str:
    """A `tabular` that needs no package, or several where one would not fit on a page."""
    head, *body = (" & ".join(map(_latex_text, row)) + r" \\" for row in (table.headings, *table.rows))
    opening = [rf"\noindent\begin{{tabular}}{{{_latex_columns(table)}}}", r"\hline", head, r"\hline"]
    each = max(_LATEX_PAGE // max(2 * _LATEX_LINE, *map(len, [head, *body])), 1)
    pages = (body[start : start + each] for start in range(0, max(len(body), 1), each))
    return "\n".join("\n".join([*opening, *rows, r"\hline", "\\end{tabular}\n"]) for rows in pages)


def caption(chart: Chart) -> str:
    """For LaTeX's `\\caption`."""
    return _latex_text(chart.caption) + "\n"


def numbers(chart: Chart) -> str:
    """A line for each plotted point, with the measurement that it came from."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow((*_NUMBERS, *_SOURCE))
    writer.writerows(map(_csv_cell, row) for row in _points(chart))
    return text.getvalue()


def _latex_columns(table: Table) -> str:
    columns = list(zip(table.headings, *table.rows, strict=True))
    longest = [max(map(len, column)) for column in columns]
    if sum(longest) + 3 * len(columns) <= _LATEX_LINE:
        return "l" * len(columns)
    word = [max(map(len, " ".join(column).split())) for column in columns]
    weights = [3 + max(unbroken, 2 * length**0.5) for unbroken, length in zip(word, longest, strict=True)]
    return "".join(rf"p{{\dimexpr{0.995 * weight / sum(weights):.3f}\linewidth-2\tabcolsep}}" for weight in weights)


def _latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in " ".join(text.split()))
    return re.sub(f"[{RAISED}]+", lambda raised: f"$^{{{raised[0].translate(str.maketrans(RAISED, PLAIN))}}}$", escaped)


def _csv_cell(value: object) -> object:
    if isinstance(value, str):  # a spreadsheet would run a cell that starts like a formula
        return re.sub(r"^[=+\-@]", r"'\g<0>", " ".join(value.split()))
    return f"{value:.{10 if value.is_integer() else 6}g}" if isinstance(value, float) else value


def _points(chart: Chart) -> Iterator[Sequence[object]]:
    for panel in chart.panels:
        unit = {"seconds": "s", "count": "launches"}.get(panel.y.kind, "1")
        for label, point in [(curve.label, point) for curve in panel.curves for point in curve.points]:
            source: list[object] = [None] * len(_SOURCE)
            if t := point.source:
                record, facts = t.record, t.run.provenance
                source = [t.contender, t.variant, t.method, t.workload.dtype, t.n, t.workload.dt, t.workload.rtol]
                source += [len(record.samples), t.processes, record.error_median, record.error_worst]
                source += [t.share and t.share.value, t.hardware, facts.machine, facts.commit]
            x = (panel.x.label if panel.x else "Trajectories", point.x)
            y = (panel.y.label, unit, point.y.value, point.y.low, point.y.high)
            yield [chart.name, panel.title, label, *x, *y, *source]
