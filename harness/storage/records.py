"""What a benchmark run stores: a `Run` holds its `Provenance` and one `Record` per `Cell`."""

from __future__ import annotations

import json
import math
import os
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from harness.workload import Workload

__all__ = ["FORMAT", "SUFFIX", "Cell", "Provenance", "Record", "Run"]

FORMAT = 1
SUFFIX = ".records.jsonl"  # asv reads every *.json under results/ as its own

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

    @property
    def seconds(self) -> float:
        """The median time of one solve; NaN without samples."""
        return statistics.median(self.samples) if self.samples else math.nan

    def to_json(self) -> str:
        return json.dumps(_without_none(asdict(self)), separators=(",", ":"))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Record:
        tuples = {name: tuple(data.get(name, ())) for name in ("experiments", "samples")}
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

    @property
    def short_commit(self) -> str:
        return self.commit[:8] + " with changes" * self.dirty

    @property
    def file(self) -> Path:
        """Where its run lies inside a results or checkpoint folder."""
        return Path(self.machine, f"{self.commit[:8]}{'-dirty' * self.dirty}{SUFFIX}")


@dataclass
class Run:
    """Everything measured for one commit on one machine."""

    provenance: Provenance
    records: list[Record] = field(default_factory=list)
    fma_rates: dict[str, float] = field(default_factory=dict)  # "cuda float32" -> instructions a second
    checks: list[dict[str, Any]] = field(default_factory=list)  # the cross-check's table, a dict per row
    copy_rates: dict[str, float] = field(default_factory=dict)  # device -> bytes read and written a second

    def put(self, records: Iterable[Record]) -> None:
        """Add records, each replacing the one that its cell had."""
        self.records = list({record.cell: record for record in (*self.records, *records)}.values())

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
            header, *rows = map(json.loads, path.read_text(encoding="utf-8").split("\n")[:-1])
            if header["format"] != FORMAT:
                raise ValueError(f"it has format {header['format']}, and this version reads format {FORMAT}")
            run = cls(Provenance(**header["provenance"]), [], header["fma_rates"], header["checks"])
            run.copy_rates = header.get("copy_rates", {})
            run.put(map(Record.from_dict, rows))
            return run
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a readable odefleet run: {error}") from error


def _without_none(data: dict[str, Any]) -> dict[str, Any]:
    return {k: _without_none(v) if isinstance(v, dict) else v for k, v in data.items() if v is not None}
