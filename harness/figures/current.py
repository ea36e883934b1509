"""Leaves out what superseded code measured.

A narrow run adds to the earlier ones. A broad run of a later commit replaces them whole, or the cells that it did not
reach would pass for today's. Our back ends and the peers are replaced separately, and a peer only if it took part.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TypeVar

from harness.experiments.corpus.entries import Entry
from harness.peers import PEERS
from harness.results.loading import OUR_BACKENDS
from harness.results.records import Provenance, Record, Run, has_further_caveats

Item = TypeVar("Item", Record, Entry)
Stored = Sequence[tuple[Provenance, Sequence[Item]]]

SHARE, FEWEST = 1 / 3, 20  # of the earlier measurements, which a broad run makes again


def current_runs(runs: Sequence[Run]) -> list[Run]:
    """`runs` come oldest first. A user's own models and solvers always stay."""
    kept = _current(
        [(run.provenance, run.records) for run in runs],
        lambda record: "" if record.cell.workload.digest else record.cell.contender,
        lambda record: record.cell,
        Record.yields_to,
    )
    return [replace(run, records=own) for run, own in zip(runs, kept, strict=True) if own or not run.records]


def current_corpora(corpora: Stored[Entry]) -> Stored[Entry]:
    kept = _current(
        corpora,
        lambda entry: entry.entrant.partition("/")[0].partition("[")[0],
        lambda entry: (entry.question, entry.entrant),
        lambda entry, earlier: has_further_caveats(entry.caveats, earlier.caveats),
    )
    return [(facts, own) for (facts, _), own in zip(corpora, kept, strict=True) if own]


def _current(
    stored: Stored[Item],
    contender: Callable[[Item], str],
    place: Callable[[Item], Hashable],
    yields_to: Callable[[Item, Item], bool],
) -> list[list[Item]]:
    kept = [list(items) for _, items in stored]
    for newest, (facts, items) in enumerate(stored):
        earlier = [
            kept[k]
            for k, (other, _) in enumerate(stored[:newest])
            if other.hardware == facts.hardware and other.commit != facts.commit
        ]
        for side in (OUR_BACKENDS, {contender(x) for x in items if contender(x) in PEERS}):
            before = {place(x): x for own in earlier for x in own if contender(x) in side and x.status != "skipped"}
            again = sum(
                x.status != "skipped" and place(x) in before and not yields_to(x, before[place(x)]) for x in items
            )
            if again >= FEWEST and again > SHARE * len(before):
                for own in earlier:
                    own[:] = [item for item in own if contender(item) not in side]
    return kept
