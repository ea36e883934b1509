"""What a run may change in a folder of results: which numbers it replaces, and which it must leave standing."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from pathlib import Path

from harness.results.loading import OUR_BACKENDS, load_runs, standing_records
from harness.results.provenance import git
from harness.results.records import CAVEATS, CONTRIBUTED, UNCHECKED, Record, Run

__all__ = ["Effect", "accepted", "effect_of", "merge", "with_caveats"]


@dataclass(frozen=True)
class Effect:
    """What storing a run does to the numbers that the folder has for its hardware."""

    replacing: list[Record]
    yielding: list[Record]  # their caveats leave the stored number standing
    without_room: list[Record]  # those of `yielding` whose stored number is of the same commit, and so in their file

    @property
    def reasons(self) -> str:
        held = {caveat for record in self.yielding for caveat in record.caveats}
        return " and ".join(words for caveat, words in CAVEATS.items() if caveat in held)


def with_caveats(run: Run, folder: Path, contributed: bool = False) -> Run:
    """`run` with the caveats that it could not know of while it was measured."""
    standing = standing_records(_on_same_hardware(run, folder))
    files = {other.provenance.file for _, other in standing.values()}
    theirs = {file for file in files if _committed_by_others(folder / file)}
    published = {place for place, (_, other) in standing.items() if other.provenance.file in theirs}
    checked = {(row["backend"], row["device"]) for row in run.checks}
    is_format_1 = run.provenance.source_digest is None  # which has no caveats
    records = []
    for record in run.records:
        cell, caveats = record.cell, set(record.caveats)
        if contributed or run.place_of(record) in published:
            caveats.add(CONTRIBUTED)
        if is_format_1 and cell.contender in OUR_BACKENDS and (cell.contender, cell.device) not in checked:
            caveats.add(UNCHECKED)
        records.append(replace(record, caveats=tuple(sorted(caveats))))
    return replace(run, records=records)


def accepted(run: Run, whether: bool) -> Run:
    return replace(run, records=[replace(record, accepted=whether) for record in run.records])


def effect_of(run: Run, folder: Path) -> Effect:
    others = _on_same_hardware(run, folder)
    standing = standing_records(others)
    in_file = standing_records([other for other in others if other.provenance.file == run.provenance.file])
    effect = Effect([], [], [])
    for record in (record for record in run.records if record.status != "skipped"):
        place = run.place_of(record)
        if place not in standing:
            continue
        rival, its_run = standing[place]
        is_newer = run.provenance.commit_date >= its_run.provenance.commit_date
        if place in in_file and record.yields_to(in_file[place][0]):
            effect.without_room.append(record)
            effect.yielding.append(record)
        elif record.yields_to(rival):
            effect.yielding.append(record)
        elif is_newer and record.samples != rival.samples:  # equal samples: it is being recorded a second time
            effect.replacing.append(record)
    return effect


def merge(run: Run, folder: Path) -> Path:
    """Add `run` to the file of its machine and commit. No skip, and no record that yields, replaces a measurement."""
    path = folder / run.provenance.file
    stored = Run.read(path) if path.exists() else Run(run.provenance)
    before = {record.cell: record for record in stored.records}
    admitted = [r for r in run.records if r.cell not in before or _replaces(r, before[r.cell])]
    stored.put(admitted)
    facts = run.provenance
    if len(stored.records) > len(admitted) and stored.provenance.source_digest != facts.source_digest:
        facts = replace(facts, source_digest=None)  # no one digest covers them all
    # The ceilings enter every share in the file, so those of a run with caveats replace none.
    first, last = (run, stored) if any(r.caveats and not r.accepted for r in run.records) else (stored, run)
    checks = {(row["case"], row["backend"], row["device"]): row for row in (*stored.checks, *run.checks)}
    fma_rates, copy_rates = first.fma_rates | last.fma_rates, first.copy_rates | last.copy_rates
    Run(facts, stored.records, fma_rates, list(checks.values()), copy_rates, time.time()).write(path)
    return path


def _replaces(record: Record, stored: Record) -> bool:
    return stored.status != "ok" if record.status == "skipped" else not record.yields_to(stored)


def _on_same_hardware(run: Run, folder: Path) -> list[Run]:
    stored = load_runs(folder) if folder.exists() else []
    return [other for other in stored if other.provenance.hardware == run.provenance.hardware]


def _committed_by_others(file: Path) -> bool:
    """False where git knows nothing of the file, or of its user."""
    authors, user = git("log", "--format=%ae", "--", str(file.resolve())), git("config", "user.email")
    return bool(authors and user and user.lower() not in authors.lower().split())
