"""What a corpus run stores: a header line, then a line for each model and contender, added as it is measured."""

from __future__ import annotations

import statistics
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from harness.results import journal, records
from harness.results.records import Provenance

__all__ = ["FORMAT", "SUFFIX", "Entry", "append", "file_in", "read", "start"]

FORMAT = 1
SUFFIX = ".corpus.jsonl"

Status = Literal["ok", "failed", "refused", "slow", "skipped", "unjudged"]


@dataclass(frozen=True)
class Entry:
    """docs/corpus.md describes the fields. Only an `ok` entry has samples."""

    model: str
    digest: str
    states: int
    end: float
    wanted_error: float
    entrant: str
    status: Status
    reason: str = ""
    reference: str | None = None
    method: str | None = None
    first_answer_seconds: float | None = None
    rtol: float | None = None
    error: float | None = None
    n: int | None = None
    samples: tuple[float, ...] = ()
    caveats: tuple[str, ...] = ()

    @property
    def question(self) -> tuple[str, str, float, float]:
        """Entries with the same one can be compared."""
        return self.model, self.digest, self.end, self.wanted_error

    @property
    def seconds_per_trajectory(self) -> float:
        return statistics.median(self.samples) / (self.n or 1)


def file_in(folder: Path, provenance: Provenance) -> Path:
    return folder / provenance.file.with_name(provenance.file.name.removesuffix(records.SUFFIX) + SUFFIX)


def start(path: Path, provenance: Provenance) -> list[Entry]:
    """Make the file ready for `append`, and return what it holds. It must be of the same source and packages."""
    if not path.exists():
        journal.append(path, {"format": FORMAT, "provenance": asdict(provenance)})
    stored, entries = read(path)
    if (stored.versions, stored.source_digest) != (provenance.versions, provenance.source_digest):
        raise ValueError(f"{path} was measured with other source or package versions; give another --results folder")
    journal.drop_cut_line(path)
    return entries


def append(path: Path, entry: Entry) -> None:
    journal.append(path, {name: x for name, x in asdict(entry).items() if x not in (None, "", ())})


def read(path: Path) -> tuple[Provenance, list[Entry]]:
    """Of several entries for one question and contender, the last."""
    try:
        header, *rows = journal.read(path)
        if header["format"] != FORMAT:
            raise ValueError(f"it has format {header['format']}, and this version reads format {FORMAT}")
        entries = [Entry(**row | {name: tuple(row.get(name, ())) for name in ("samples", "caveats")}) for row in rows]
        latest = {(entry.question, entry.entrant): entry for entry in entries}
        return Provenance(**header["provenance"]), list(latest.values())
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a readable corpus run: {error}") from error
