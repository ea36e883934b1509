"""Stored results as Python objects and as a table."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.results.records import SUFFIX, Cell, Record, Run

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["COLUMNS", "load_results", "load_runs", "results_folder", "scratch_folder", "standing_records", "to_frame"]

ROOT = Path(__file__).resolve().parents[2]
OUR_BACKENDS = ("jax", "torch", "cupy", "numba")

# name -> (pandas dtype, meaning)
COLUMNS = {
    "experiments": ("object", "tuple of the experiments that use this cell"),
    "contender": ("str", "jax, torch, cupy, numba, or a peer's name"),
    "peer": ("bool", "False for odefleet's own back ends"),
    "variant": ("str", "'default' (tuned), or a set of options named in harness.experiments.VARIANTS"),
    "device": ("str", "cpu or cuda"),
    "hardware": ("str", "the name of that device"),
    "problem": ("str", "as given to problems.get, such as lorenz or lorenz96:64"),
    "digest": ("object", "of the file and sweep of a user's model; None for a built-in problem"),
    "method": ("str", "the method that the workload asks for"),
    "method_used": ("object", "the method that ran: a peer without the same one uses its nearest"),
    "dtype": ("str", "float32 or float64"),
    "n": ("int64", "trajectories"),
    "dt": ("float64", "the fixed step; NaN if adaptive"),
    "rtol": ("float64", "NaN with fixed steps"),
    "atol": ("float64", "NaN with fixed steps"),
    "first_step": ("float64", "NaN if chosen automatically"),
    "ensemble": ("str", "sweep (the problem's own), uniform, sorted or shuffled"),
    "saves": ("float64", "states kept per trajectory; NaN for the end state alone"),
    "gradient": ("float64", "parameters that a loss is differentiated by; NaN for a plain solve"),
    "status": ("str", "ok, skipped or failed; only ok rows have times"),
    "reason": ("str", "why it was skipped or failed; on an ok row, why launches are missing"),
    "seconds": ("float64", "median time of one solve, data on the device, warmed up and synchronised"),
    "process_seconds": ("object", "tuple with the median of each separate process; `seconds` is their median"),
    "n_processes": ("int64", "how many processes gave samples"),
    "seconds_low": ("float64", "the least of process_seconds; NaN without two"),
    "seconds_high": ("float64", "the greatest of them"),
    "seconds_q25": ("float64", "lower quartile of the samples"),
    "seconds_q75": ("float64", "upper quartile of the samples"),
    "seconds_min": ("float64", "fastest sample"),
    "seconds_max": ("float64", "slowest sample"),
    "samples": ("object", "tuple of seconds per solve"),
    "n_samples": ("int64", "how many samples"),
    "runs_per_sample": ("float64", "solves averaged in each sample"),
    "trajectories_per_second": ("float64", "n / seconds"),
    "compile_seconds": ("float64", "from cold caches, after imports; shared by the cells that share the code"),
    "first_answer_seconds": ("float64", "load, compile, solve and download from cold caches; the code's first cell"),
    "upload_seconds": ("float64", "NumPy to device"),
    "download_seconds": ("float64", "device to NumPy"),
    "solve_seconds": ("float64", "a whole warm call, NumPy to NumPy, where a solve is quick"),
    "peak_bytes": ("float64", "most memory of the device held during upload and solve"),
    "error_median": ("float64", "median error against the outside reference, over a sample of trajectories"),
    "error_worst": ("float64", "the largest of those errors"),
    "steps_mean": ("float64", "steps attempted per trajectory"),
    "steps_max": ("float64", "the most steps of any trajectory"),
    "operations_per_step": ("float64", "arithmetic instructions of one attempted step, a multiply-add being one"),
    "fma_rate": ("float64", "the device's measured multiply-adds a second in this dtype"),
    "ceiling_share": ("float64", "n * steps_mean * operations_per_step / seconds / fma_rate"),
    "copy_rate": ("float64", "bytes that the device reads and writes a second in a large copy"),
    "bandwidth_share": ("float64", "with saves: their bytes / seconds / copy_rate"),
    "launches": ("float64", "kernel launches in one solve, where counted"),
    "caveats": ("object", "tuple out of 'unchecked', 'busy' and 'contributed'"),
    "accepted": ("bool", "its caveats do not hold it back, as after `record --replace`"),
    "machine": ("str", "named after its hardware"),
    "commit": ("str", "full hash"),
    "commit_date": ("datetime64[s, UTC]", "of the commit"),
    "dirty": ("bool", "the tree had uncommitted changes"),
    "source_digest": ("object", "of odefleet's source as it ran; None in format 1"),
    "cpu": ("str", "model name"),
    "cores": ("int64", "usable CPU cores"),
    "gpu": ("object", "model name, or None"),
    "driver": ("object", "NVIDIA driver version, or None"),
    "versions": ("object", "dict of package versions, with 'python'"),
}


def in_checkout() -> bool:
    """Whether this code runs from a source tree rather than an installed wheel."""
    return (ROOT / "asv.conf.json").is_file()


def results_folder() -> Path:
    """`results/` of the checkout; for an installed package, `odefleet-results/` in the working directory."""
    return ROOT / "results" if in_checkout() else Path.cwd() / "odefleet-results"


def scratch_folder() -> Path:
    """For what stays out of the history: checkpoints, and the results of quick runs and dirty trees."""
    return (ROOT if in_checkout() else Path.cwd()) / ".odefleet"


def load_runs(path: str | os.PathLike[str] | None = None) -> list[Run]:
    """The runs in a results folder (default: `results_folder()`) or in one run's file, oldest commit first."""
    source = results_folder() if path is None else Path(path)
    if path is not None and not source.exists():
        raise FileNotFoundError(f"no results at {source}")
    files = [source] if source.is_file() else sorted(source.rglob(f"*{SUFFIX}"))
    return sorted(map(Run.read, files), key=lambda run: (run.provenance.commit_date, run.recorded_at))


def load_results(
    path: str | os.PathLike[str] | None = None, *, experiment: str | None = None, latest: bool = False
) -> pd.DataFrame:
    """One row per cell, machine and commit, with the columns of `harness.results.COLUMNS`.

    `experiment` keeps the cells of one experiment. `latest` keeps only the newest row of each cell and machine,
    passing over a row that has a caveat which an earlier one lacks.
    """
    runs = load_runs(path)
    if latest:
        newest: dict[tuple[str, Cell], Record] = {}
        for run in runs:
            for record in run.records:
                key = run.provenance.machine, record.cell
                if key not in newest or not record.yields_to(newest[key]):
                    newest[key] = record
        for run in runs:
            run.records = [r for r in run.records if newest[run.provenance.machine, r.cell] is r]
    frame = to_frame(runs)
    if experiment is not None:
        frame = frame.loc[[experiment in names for names in frame["experiments"]]].reset_index(drop=True)
    return frame


def standing_records(runs: Iterable[Run]) -> dict[tuple[Cell, str | None], tuple[Record, Run]]:
    """The measurement or failure that stands in each place, among comparable runs that come oldest first."""
    standing: dict[tuple[Cell, str | None], tuple[Record, Run]] = {}
    for run in runs:
        for record in run.records:
            place = run.place_of(record)
            if record.status != "skipped" and not (place in standing and record.yields_to(standing[place][0])):
                standing[place] = record, run
    return standing


def to_frame(runs: list[Run]) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame([_row(run, record) for run in runs for record in run.records], columns=list(COLUMNS))
    frame["commit_date"] = pd.to_datetime(frame["commit_date"], unit="s", utc=True)
    frame = frame.astype({name: dtype for name, (dtype, _) in COLUMNS.items()})
    frame["trajectories_per_second"] = frame["n"] / frame["seconds"]
    return frame


def _row(run: Run, record: Record) -> dict[str, Any]:
    cell, provenance = record.cell, run.provenance
    row = {
        **vars(provenance),
        **vars(cell.workload),
        **{field.name: getattr(record, field.name) for field in fields(record)},
        "contender": cell.contender,
        "peer": cell.contender not in OUR_BACKENDS,
        "variant": cell.variant,
        "device": cell.device,
        "hardware": provenance.cpu if cell.device == "cpu" else provenance.gpu or "no GPU",
        "n_processes": record.processes,
        "n_samples": len(record.samples),
        "fma_rate": run.fma_rate(cell),
        "copy_rate": run.copy_rates.get(cell.device),
        "bandwidth_share": run.bandwidth_share(record),
        "ceiling_share": run.ceiling_share(record),
    }
    if record.samples:
        names = ("seconds_min", "seconds_q25", "seconds_q75", "seconds_max")
        row.update(zip(names, np.percentile(record.samples, [0, 25, 75, 100]), strict=True), seconds=record.seconds)
    row["seconds_low"], row["seconds_high"] = record.seconds_range or (None, None)
    return row
