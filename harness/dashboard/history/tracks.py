"""The numbers that asv tracks, and the place of each cell among their parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.experiments import EXPERIMENTS, Experiment
from harness.experiments.plan import cells_of, sizes_of
from harness.results.loading import OUR_BACKENDS
from harness.results.names import identifier, without_markup
from harness.results.records import Cell, Record, Run

__all__ = ["Track", "tracks_of", "values"]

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
LAUNCHES = Metric("launches", "launches", lambda r: r.launches, by_size=False, with_peers=True)
OF_A_PROBLEM = tuple(replace(m, by_size=True) for m in METRICS if m.with_peers and not m.sweeps_only)


@dataclass
class Track:
    """One of asv's benchmarks. `selection` is the options of `odefleet bench` that measure it."""

    selection: tuple[str, str]
    metric: Metric
    places: dict[Cell, Parameters] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """Short enough for a tile of the site."""
        name = self.selection[1]
        metric = "time" if self.metric.name == "seconds_per_trajectory" else self.metric.name.replace("_", " ")
        return f"{without_markup(name if len(name) <= 32 else '…' + name[-31:])}: {metric}"

    @property
    def grid(self) -> dict[str, list[Any]]:
        """Parameter name -> values. The dashboard has no logarithmic axis, hence `log2_n`."""
        places = list(self.places.values())
        axes = {name: list(dict.fromkeys(place[name] for place in places)) for name in places[0]}
        return {name: sorted(found) if name == "log2_n" else found for name, found in axes.items()}

    def only(self, cells: Iterable[Cell], run: Run) -> Track:
        """This track, cut down to those of `cells` for which `run` has a value."""
        values = self.values(run)
        return replace(self, places={c: self.places[c] for c in cells if tuple(self.places[c].values()) in values})

    def values(self, run: Run) -> dict[tuple[Any, ...], Any]:
        """Parameters -> value; None for a failure. Skips are left out."""
        found: dict[tuple[Any, ...], Any] = {}
        for record in run.records:
            if record.cell in self.places and record.status != "skipped":
                value = None if record.status == "failed" else self.metric.value(record)
                if value is not None or record.status == "failed":
                    found[tuple(self.places[record.cell].values())] = value
        return found


def tracks_of(runs: Iterable[Run]) -> dict[str, Track]:
    """By asv's name: the experiments' tracks, widened and added to until every cell of `runs` has a place."""
    tracks: dict[str, Track] = {}
    declared: set[Cell] = set()
    for experiment in EXPERIMENTS.values():
        for device in ("cuda", "cpu"):
            for cell in cells_of(experiment, experiment.entrants, sizes_of(experiment, device), device):
                _place(tracks, experiment, cell, sizes_of(experiment, device), cell.workload.n.bit_length() - 1)
                declared.add(cell)
    records = (r for run in runs for r in run.records if r.status != "skipped" and r.cell not in declared)
    # The site opens on the first value of each parameter, which must be a combination that was measured.
    for record in sorted(records, key=lambda record: (record.cell.workload.n, repr(record.cell))):
        cell, homes = record.cell, _homes(record)
        for experiment in homes:
            _place(tracks, experiment, cell, sizes_of(experiment, cell.device), _log2(cell.workload.n))
        if not homes:
            _place_by_problem(tracks, cell)
    return tracks


def values(run: Run) -> dict[str, dict[tuple[Any, ...], Any]]:
    """The values of each track for which `run` has any."""
    return {name: found for name, track in tracks_of([run]).items() if (found := track.values(run))}


def _homes(record: Record) -> list[Experiment]:
    """The experiments whose axes can show a cell that they do not list, such as that of a user's solver."""
    cell, homes = record.cell, []
    for experiment in (EXPERIMENTS[name] for name in record.experiments if name in EXPERIMENTS):
        sizes = sizes_of(experiment, cell.device)
        fits = cell.workload.n >= sizes[0] if len(sizes) > 1 else cell.workload.n == sizes[0]
        if fits and replace(cell.workload, n=1) in experiment.workloads and not experiment.count_launches:
            homes.append(experiment)
    return homes


def _place(tracks: dict[str, Track], experiment: Experiment, cell: Cell, sizes: Sequence[int], log2_n: float) -> None:
    metrics = [metric for metric in METRICS if experiment.sweep or not metric.sweeps_only]
    for metric in [LAUNCHES] if experiment.count_launches else metrics:
        if not (metric.with_peers or cell.contender in OUR_BACKENDS):
            continue
        if not metric.by_size and cell.workload.n > sizes[0]:
            continue
        parameters: Parameters = {"entrant": without_markup(cell.entrant)}
        if len(experiment.workloads) > 1:
            parameters["workload"] = cell.workload.label
        if metric.by_size and len(sizes) > 1:
            parameters["log2_n"] = log2_n
        track = Track(("--experiment", experiment.name), metric)
        tracks.setdefault(f"suite.{experiment.name}.track_{metric.name}", track).places[cell] = parameters


def _place_by_problem(tracks: dict[str, Track], cell: Cell) -> None:
    workload = cell.workload
    parameters: Parameters = {
        "entrant": without_markup(cell.entrant),
        "workload": without_markup(f"{workload.label.removeprefix(workload.problem)} {workload.digest or ''}".strip()),
        "log2_n": _log2(workload.n),
    }
    for metric in OF_A_PROBLEM:
        name = f"suite.problem_{identifier(workload.problem)}.track_{metric.name}"
        track = Track(("--problem", workload.problem), metric)
        tracks.setdefault(name, track).places[cell] = parameters


def _log2(n: int) -> float:
    return n.bit_length() - 1 if n.bit_count() == 1 else round(math.log2(n), 4)
