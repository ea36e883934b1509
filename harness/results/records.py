"""What a benchmark run stores: a `Run` holds its `Provenance` and one `Record` per `Cell`."""

from __future__ import annotations

import json
import math
import os
import re
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from harness.results import journal
from harness.workload import Workload

__all__ = [
    "BUSY",
    "CAVEATS",
    "CONTRIBUTED",
    "FORMAT",
    "SUFFIX",
    "UNCHECKED",
    "Cell",
    "Provenance",
    "Record",
    "Run",
    "has_further_caveats",
]

# Each format only adds fields: 2 the digests, the caveats and `recorded_at`; 3 processes, first answers and gradients.
FORMAT = 3
SUFFIX = ".records.jsonl"  # asv reads every *.json under results/ as its own

UNCHECKED, BUSY, CONTRIBUTED = "unchecked", "busy", "contributed"
CAVEATS = {UNCHECKED: "without the cross-check", BUSY: "on a busy machine", CONTRIBUTED: "by a contributor"}

Status = Literal["ok", "skipped", "failed"]


@dataclass(frozen=True)
class Cell:
    """One measurement: who solves which workload where. `variant` names a set of back end options."""

    contender: str
    variant: str
    device: str
    workload: Workload

    @property
    def entrant(self) -> str:
        """Such as `cupy/cuda` or `torch[eager]/cpu`."""
        variant = "" if self.variant == "default" else f"[{self.variant}]"
        return f"{self.contender}{variant}/{self.device}"

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Cell:
        spread = data["workload"].get("spread")
        return cls(**{**data, "workload": Workload(**{**data["workload"], "spread": spread and tuple(spread)})})


@dataclass(frozen=True)
class Record:
    """What was measured for a cell; `harness.load_results` describes the fields. Only an `ok` record has times."""

    cell: Cell
    status: Status
    reason: str = ""
    experiments: tuple[str, ...] = ()
    method_used: str | None = None
    samples: tuple[float, ...] = ()
    runs_per_sample: int | None = None
    compile_seconds: float | None = None
    upload_seconds: float | None = None
    download_seconds: float | None = None
    solve_seconds: float | None = None
    saved_bytes: int | None = None
    peak_bytes: int | None = None
    error_median: float | None = None
    error_worst: float | None = None
    steps_mean: float | None = None
    steps_max: int | None = None
    operations_per_step: int | None = None
    launches: int | None = None
    caveats: tuple[str, ...] = ()  # keys of CAVEATS
    accepted: bool = False  # by `odefleet record --replace`, in spite of the caveats
    process_seconds: tuple[float, ...] = ()  # the median of each process that gave samples
    first_answer_seconds: float | None = None

    @property
    def seconds(self) -> float:
        """The median time of one solve; NaN without samples."""
        return statistics.median(self.process_seconds or self.samples) if self.samples else math.nan

    @property
    def processes(self) -> int:
        return len(self.process_seconds) or int(bool(self.samples))

    @property
    def seconds_range(self) -> tuple[float, float] | None:
        """Over separate processes, between which times differ far more than within one. None without two."""
        return (min(self.process_seconds), max(self.process_seconds)) if len(self.process_seconds) > 1 else None

    def yields_to(self, earlier: Record) -> bool:
        """Whether an earlier measurement of the cell keeps its place, because this one has a caveat that it lacks."""
        if self.accepted or earlier.status == "skipped":
            return False
        return has_further_caveats(self.caveats, () if earlier.accepted else earlier.caveats)

    def to_json(self) -> str:
        cell = replace(self.cell, workload=replace(self.cell.workload, source=None))
        fields = asdict(replace(self, cell=cell))
        fields.update(caveats=self.caveats or None, accepted=self.accepted or None)
        fields.update(process_seconds=self.process_seconds or None)
        return json.dumps(_without_none(fields), separators=(",", ":"))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Record:
        tuples = {name: tuple(data.get(name, ())) for name in ("experiments", "samples", "caveats", "process_seconds")}
        return cls(**{**data, **tuples, "cell": Cell.from_dict(data["cell"])})


@dataclass(frozen=True)
class Provenance:
    """Where a run was made. It holds no path and no host name: `machine` is derived from the hardware."""

    machine: str
    commit: str
    commit_date: int  # seconds since 1970
    dirty: bool
    cpu: str
    cores: int
    memory_bytes: int
    os: str
    gpu: str | None
    gpu_memory_bytes: int | None
    driver: str | None
    cuda: str | None
    versions: dict[str, str]  # "python" and the packages that matter
    source_digest: str | None = None  # of the source that ran; None in format 1

    @property
    def hardware(self) -> tuple[str, int]:
        """Runs are comparable if they share this: a CPU machine, or a GPU model with hosts of one size."""
        return self.gpu or self.machine, self.cores

    @property
    def short_commit(self) -> str:
        return self.commit[:8] + " with changes" * self.dirty

    @property
    def file(self) -> Path:
        """Where its run lies inside a results or checkpoint folder."""
        for name in (self.machine, self.commit):  # a run may come from anyone
            if not re.fullmatch(r"\w[\w.+!-]*", name):
                raise ValueError(f"a run's machine and commit must be plain names, and {name!r} is not")
        return Path(self.machine, f"{self.commit[:8]}{'-dirty' * self.dirty}{SUFFIX}")


@dataclass
class Run:
    """Everything measured for one commit on one machine."""

    provenance: Provenance
    records: list[Record] = field(default_factory=list)
    fma_rates: dict[str, float] = field(default_factory=dict)  # "cuda float32" -> instructions a second
    checks: list[dict[str, Any]] = field(default_factory=list)  # the cross-check's table, a dict per row
    copy_rates: dict[str, float] = field(default_factory=dict)  # device -> bytes read and written a second
    recorded_at: float = 0.0  # seconds since 1970; it orders commits that share a date, as after a rebase

    def put(self, records: Iterable[Record]) -> None:
        """Add records, each replacing the one that its cell had."""
        self.records = list({record.cell: record for record in (*self.records, *records)}.values())

    def place_of(self, record: Record) -> tuple[Cell, str | None]:
        """Among comparable runs, records with the same place are rivals. One GPU model may have unlike hosts."""
        return record.cell, self.provenance.cpu if record.cell.device == "cpu" else None

    def fma_rate(self, cell: Cell) -> float | None:
        return self.fma_rates.get(f"{cell.device} {cell.workload.dtype}")

    def ceiling_share(self, record: Record) -> float | None:
        """A fixed-step solve's arithmetic as a share of what the device could have done in its time."""
        rate = self.fma_rate(record.cell)
        if not (rate and record.steps_mean and record.operations_per_step):
            return None
        return record.cell.workload.n * record.steps_mean * record.operations_per_step / record.seconds / rate

    def bandwidth_share(self, record: Record) -> float | None:
        """The saves that a solve writes as a share of what the device could have moved in its time."""
        rate = self.copy_rates.get(record.cell.device)
        return record.saved_bytes / record.seconds / rate if rate and record.saved_bytes else None

    def write(self, path: Path) -> None:
        """Replace `path` in one step: a header line, then a line per record."""
        header = {
            "format": FORMAT,
            "provenance": asdict(self.provenance),
            "fma_rates": self.fma_rates,
            "checks": self.checks,
            "copy_rates": self.copy_rates,
            "recorded_at": self.recorded_at,
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(path.name + ".partial")
        lines = [json.dumps(header), *(record.to_json() for record in self.records)]
        partial.write_text("\n".join(lines) + "\n", encoding="utf-8")
        os.replace(partial, path)

    @classmethod
    def read(cls, path: Path) -> Run:
        """Read a run or a checkpoint, whose last line may have been cut short."""
        try:
            header, *rows = journal.read(path)
            if header["format"] not in range(1, FORMAT + 1):
                raise ValueError(f"it has format {header['format']}, and this version reads up to {FORMAT}")
            run = cls(Provenance(**header["provenance"]), [], header["fma_rates"], header["checks"])
            run.copy_rates = header.get("copy_rates", {})
            run.recorded_at = header.get("recorded_at", 0.0)
            run.put(map(Record.from_dict, rows))
            return run
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a readable odefleet run: {error}") from error


def has_further_caveats(caveats: Iterable[str], earlier: Iterable[str]) -> bool:
    """Being contributed always counts, since the two contributors may be different people."""
    return not set(caveats) <= set(earlier) - {CONTRIBUTED}


def _without_none(data: dict[str, Any]) -> dict[str, Any]:
    return {k: _without_none(v) if isinstance(v, dict) else v for k, v in data.items() if v is not None}
