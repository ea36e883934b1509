"""The short account of a job that the command prints."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

import numpy as np

from harness.jobs.outputs.result import Described, Result
from harness.results import printing
from solvers import Status

_MOST_ROWS, _MOST_TIMES = 24, 5
_BARS, _PLAIN_BARS = " ▁▂▃▄▅▆▇█", " ..::++##"


def show(result: Result) -> None:
    job, settings = result.job, result.facts["settings"]
    steps = f"dt {settings['dt']:g}" if settings["dt"] else f"rtol {settings['rtol']:g}, atol {settings['atol']:g}"
    method = settings["method"] + " (chosen automatically)" * job.chooses_method
    ranks = f" on {result.run['ranks']} ranks" * (result.run["ranks"] > 1)
    printing.say(
        f"{job.name}: {job.sweep.n:,} {'trajectory' if job.sweep.n == 1 else 'trajectories'} "
        f"from t = {settings['tspan'][0]:g} to {settings['tspan'][1]:g}\n"
        f"{method}, {settings['dtype']}, {steps}, with {settings['backend']}/{settings['device']}{ranks}"
    )
    for status, count in result.statuses.items():
        stiff = status is Status.MAX_STEPS and job.request.method.family == "explicit" and not settings["dt"]
        printing.say(f"  {count:,} {status.message}" + "; if the model is stiff, use --method rodas5p" * stiff)
    for statistic in result.statistics():
        _table(statistic, job.last_time)
    seconds, totals = result.seconds, result.tally["totals"]
    whose = " over all ranks" * bool(ranks) + " with the earlier run's" * bool(result.run["chunks_resumed"])
    printing.say(
        f"\nTotal {printing.duration(seconds['total_seconds'])}; solver {printing.duration(seconds['solver_seconds'])}"
        f"{whose}; compiling {printing.duration(result.run['compile_seconds'])}; "
        f"{totals.accepted / job.sweep.n:,.0f} steps a trajectory."
    )


def _table(statistic: Described, last_time: str) -> None:
    overview, last = statistic.kind == "overview", len(statistic.t) - 1
    times = min(_MOST_TIMES, max(_MOST_ROWS // len(statistic.elements), 1))
    saves = np.unique(np.linspace(last, 0, times).round().astype(int))
    rows = []
    for i, element in enumerate(statistic.elements[:_MOST_ROWS]):
        for save in saves:
            cells = dict(_cells(statistic, save, i))
            rows.append({"": element} | ({} if overview else {"t": f"{statistic.t[save]:g}"}) | cells)
    title = f"Across the trajectories, with states at {last_time}" if overview else statistic.name
    printing.table(title, list(rows[0]), [list(row.values()) for row in rows])
    if len(statistic.elements) > _MOST_ROWS:
        printing.say(f"and {len(statistic.elements) - _MOST_ROWS} more; -o keeps them all")


def _cells(statistic: Described, save: int, element: int) -> Iterator[tuple[str, str]]:
    at = {name: values[save, element] for name, values in statistic.arrays.items()}
    for name, value in at.items():
        if name == "variance":
            yield "sd", _number(np.sqrt(value))
        elif name == "quantile":
            for level, quantile in zip(statistic.axis["level"], value, strict=True):
                yield f"{100 * level:g}%", _number(quantile, digits=4)
        elif name == "in_bin":
            yield f"{statistic.axis['bin_from'][0]:g} to {statistic.axis['bin_to'][-1]:g}", _bars(value)
        elif name in ("below", "above"):
            yield name, f"{value:,}"
        elif name not in ("count", "left_out"):
            yield name, _number(value)
    if statistic.arrays["left_out"].any():
        yield "left out", f"{at['left_out']:,}"


def _number(value: float, digits: int = 6) -> str:
    return "-" if np.isnan(value) else f"{value:.{digits}g}"


def _bars(counts: Sequence[int]) -> str:
    heights = np.array([part.mean() for part in np.array_split(np.asarray(counts), min(len(counts), 40))])
    bars = _BARS if (sys.stdout.encoding or "").lower().startswith("utf") else _PLAIN_BARS
    return "|" + "".join(bars[i] for i in np.ceil(8 * heights / (heights.max() or 1)).astype(int)) + "|"
