"""Stored corpus runs, as tables by number of states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.experiments.corpus import entries, summary
from harness.figures import words
from harness.figures.chart import Table


@dataclass(frozen=True)
class Corpus:
    title: str
    tables: dict[str, Table]  # by their titles
    notes: Sequence[str]


def load(folder: Path) -> list[Corpus]:
    """Every run in a results folder, newest commit first."""
    runs = [entries.read(path) for path in sorted(folder.rglob(f"*{entries.SUFFIX}"))]
    found = []
    for facts, stored in sorted(runs, key=lambda run: -run[0].commit_date):
        hardware = " with ".join(filter(None, [facts.gpu, words.processor(facts.cpu, facts.cores)]))
        title = f"A corpus of {len({entry.model for entry in stored})} models: {hardware}, commit {facts.short_commit}"
        tables = {name: Table(headings, list(rows)) for name, headings, rows in summary.tables(stored)}
        found.append(Corpus(title, tables, list(summary.notes(stored))))
    return found
