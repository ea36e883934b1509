"""Writes the figures, the tables and findings.md."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from harness.figures import page, summary, tables
from harness.figures.catalogue import Findings
from harness.figures.chart import Chart, Table, where
from harness.figures.corpus import Corpus


def write(
    found: Sequence[Findings],
    corpora: Sequence[Corpus],
    folder: Path,
    only: Collection[str],
    say: Callable[[str], None],
    placeholders: bool = True,
) -> None:
    """The main machine's files go in `folder`, and each other machine's in a folder of its name inside it.

    A figure without data is replaced by a placeholder, or else removed, so that no older file passes for it.
    """
    known = list(dict.fromkeys(chart.name for findings in found for chart in findings.charts))
    if unknown := [name for name in only if name not in known]:
        raise ValueError(f"there is no figure {unknown[0]!r}; the figures are: {', '.join(known)}")
    for findings in found:
        target = folder if findings is found[0] else folder / re.sub(r"[^\w-]", "_", findings.machine.name)
        target.mkdir(parents=True, exist_ok=True)
        _write_table(findings.summary, target / "summary")
        _write_table(findings.verdicts, target / "verdicts")
        for chart in findings.charts:
            if not (chart.sources or placeholders):
                for suffix in (".png", ".pdf", ".csv", ".md", ".tex"):
                    (target / chart.name).with_suffix(suffix).unlink(missing_ok=True)
            elif not only or chart.name in only:
                _write_chart(chart, target / chart.name)
                say(f"{target / chart.name}.png" + ("" if chart.sources else f"  {chart.supply()}"))
    blocks = [block for findings in found for block in _blocks(findings)]
    blocks += [block for corpus in corpora for block in _corpus_blocks(corpus)]
    _write_text(folder / "findings.md", "\n".join(blocks))
    say(str(folder / "findings.md"))


def _write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", newline="\n")


def _write_table(table: Table, stem: Path) -> None:
    _write_text(stem.with_suffix(".md"), tables.markdown(table))
    _write_text(stem.with_suffix(".tex"), tables.latex(table))


def _write_chart(chart: Chart, stem: Path) -> None:
    with page.drawn(chart) as figure:
        for form in ("png", "pdf"):
            stem.with_suffix(f".{form}").write_bytes(page.encode(figure, form))
    _write_text(stem.with_suffix(".csv"), tables.numbers(chart))
    if chart.table:
        _write_table(chart.table, stem)


def _blocks(findings: Findings) -> Iterator[str]:
    machine = findings.machine
    yield f"## {tables.markdown_text(machine.hardware)}\n"
    yield tables.markdown_text(f"{where(machine.cells)} {summary.NOTE}") + "\n"
    yield tables.markdown(findings.summary)
    yield "### Verdicts\n"
    yield tables.markdown(findings.verdicts)
    if findings.failures.rows:
        yield "### Failed cells\n"
        yield tables.markdown(findings.failures)
    if findings.skips.rows:
        yield "### Not measured\n"
        yield tables.markdown(findings.skips)
    if missing := [[chart.name, chart.supply()] for chart in findings.charts if not chart.sources]:
        yield "### Figures without data\n"
        yield tables.markdown(Table(("Figure", "Remedy"), missing))


def _corpus_blocks(corpus: Corpus) -> Iterator[str]:
    yield f"## {tables.markdown_text(corpus.title)}\n"
    for title, table in corpus.tables.items():
        yield f"### {tables.markdown_text(title)}\n"
        yield tables.markdown(table)
    yield "".join(f"- {tables.markdown_text(note)}\n" for note in corpus.notes)
