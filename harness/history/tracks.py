"""The numbers that asv tracks, and their grid of parameters, which is the same on every machine."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from harness.experiments import EXPERIMENTS, Experiment
from harness.measuring.plan import cells_of, sizes_of
from harness.storage.records import Cell, Record, Run
from harness.storage.results import OUR_BACKENDS

__all__ = ["METRICS", "Metric", "grid", "metrics_of", "points", "values"]

Parameters = dict[str, Any]


@dataclass(frozen=True)
class Metric:
    """Lower is better for each, as asv assumes."""

    name: str
    unit: str
    value: Callable[[Record], Any]
    by_size: bool = True  # otherwise it is taken at the smallest size
    with_peers: bool = False
    sweeps_only: bool = False


def _samples(record: Record, divisor: int) -> dict[str, Any]:
    return {"samples": [float(f"{sample / divisor:.5g}") for sample in record.samples], "number": 1}


METRICS = (
    Metric("seconds_per_trajectory", "seconds", lambda r: _samples(r, r.cell.workload.n), with_peers=True),
    Metric("error", "scaled error", lambda r: r.error_worst, with_peers=True),
    Metric("latency", "seconds", lambda r: _samples(r, 1), by_size=False, with_peers=True, sweeps_only=True),
    Metric("compile", "seconds", lambda r: r.compile_seconds, by_size=False, with_peers=True),
    Metric("transfer", "seconds", lambda r: (r.upload_seconds or 0) + (r.download_seconds or 0), sweeps_only=True),
    Metric("peak_memory", "bytes", lambda r: r.peak_bytes, sweeps_only=True),
)


def metrics_of(experiment: Experiment) -> list[Metric]:
    if experiment.count_launches:
        return [Metric("launches", "launches", lambda r: r.launches, by_size=False, with_peers=True)]
    return [metric for metric in METRICS if experiment.sweep or not metric.sweeps_only]


def grid(experiment: Experiment, metric: Metric) -> dict[str, list[Any]]:
    """Parameter name -> values. The dashboard has no logarithmic axis, hence `log2_n`."""
    places = [parameters for _, parameters in points(experiment, metric)]
    axes = {name: list(dict.fromkeys(place[name] for place in places)) for name in places[0]}
    return {name: sorted(found) if name == "log2_n" else found for name, found in axes.items()}


def values(run: Run) -> dict[tuple[Any, ...], Any]:
    """(asv's name for the benchmark, *parameters) -> value; None for a failure. Skips are left out."""
    records = {record.cell: record for record in run.records if record.status != "skipped"}
    found = {}
    for experiment in EXPERIMENTS.values():
        for metric in metrics_of(experiment):
            for cell, parameters in points(experiment, metric):
                record = records.get(cell)
                if record and (record.status == "failed" or metric.value(record) is not None):
                    key = (f"suite.{experiment.name}.track_{metric.name}", *parameters.values())
                    found[key] = None if record.status == "failed" else metric.value(record)
    return found


def points(experiment: Experiment, metric: Metric) -> Iterator[tuple[Cell, Parameters]]:
    entrants = [e for e in experiment.entrants if metric.with_peers or e.contender in OUR_BACKENDS]
    for device in ("cuda", "cpu"):
        sizes = sizes_of(experiment, device)
        for cell in cells_of(experiment, entrants, sizes if metric.by_size else sizes[:1], device):
            parameters: Parameters = {"entrant": cell.entrant}
            if len(experiment.workloads) > 1:
                parameters["workload"] = cell.workload.label
            if metric.by_size and len(sizes) > 1:
                parameters["log2_n"] = cell.workload.n.bit_length() - 1
            yield cell, parameters
