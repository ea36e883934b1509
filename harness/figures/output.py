"""Writes the figures, their captions and tables, and findings.md."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from harness.figures import answer, drawing, summary, tables
from harness.figures.catalogue import Findings
from harness.figures.chart import Chart, Table, where
from harness.results.printing import say

SUFFIXES = (".png", ".pdf", ".csv", ".md", ".tex", ".caption.tex")


def write(found: Sequence[Findings], folder: Path, only: Collection[str] = ()) -> None:
    """The main machine's files go in `folder`, and each other machine's in a folder of its name inside it."""
    known = list(dict.fromkeys(chart.name for findings in found for chart in findings.charts))
    if unknown := [name for name in only if name not in known]:
        raise ValueError(f"there is no figure {unknown[0]!r}; the figures are: {', '.join(known)}")
    for findings in found:
        target = folder if findings is found[0] else folder / re.sub(r"[^\w-]", "_", findings.machine.name)
        target.mkdir(parents=True, exist_ok=True)
        rows = [[hardware, *row] for hardware, table in findings.summaries.items() for row in table.rows]
        _write_table(Table(("Hardware", *summary.HEADINGS), rows), target / "summary")
        _write_table(findings.verdicts, target / "verdicts")
        for chart in (chart for chart in findings.charts if not only or chart.name in only):
            if chart.sources:
                _write_chart(chart, target / chart.name)
                say(f"{target / chart.name}.png")
                continue
            for suffix in SUFFIXES:  # so that no older file passes for it
                (target / chart.name).with_suffix(suffix).unlink(missing_ok=True)
            if only:
                say(f"{chart.name}: {chart.supply}")
    sentences = "".join(f"- {tables.markdown_text(sentence)}\n" for sentence in answer.sentences(found))
    _write_text(folder / "findings.md", "\n".join([sentences, *(block for each in found for block in _blocks(each))]))
    say(str(folder / "findings.md"))


def _write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", newline="\n")


def _write_table(table: Table, stem: Path, caption: str = "") -> None:
    _write_text(stem.with_suffix(".md"), caption + tables.markdown(table))
    _write_text(stem.with_suffix(".tex"), tables.latex(table))


def _write_chart(chart: Chart, stem: Path) -> None:
    with drawing.drawn(chart) as figure:
        for form in ("png", "pdf"):
            stem.with_suffix(f".{form}").write_bytes(drawing.encode(figure, form))
    _write_text(stem.with_suffix(".csv"), tables.numbers(chart))
    _write_text(stem.with_suffix(".caption.tex"), tables.caption(chart))
    _write_table(chart.ratios or chart.measurements, stem, f"{tables.markdown_text(chart.caption)}\n\n")


def _blocks(findings: Findings) -> Iterator[str]:
    yield f"## {tables.markdown_text(findings.machine.hardware)}\n"
    yield tables.markdown_text(f"{where(findings.machine.measured)} {summary.NOTE}") + "\n"
    for title, table in (findings.summaries | findings.sections).items():
        yield f"### {tables.markdown_text(title)}\n"
        yield tables.markdown(table)
