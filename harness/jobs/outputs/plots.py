"""Pictures of a job: bands over time, or a map over its swept inputs."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from harness.jobs.maps import MOST_PANELS, ParameterMap
from harness.jobs.outputs.result import Described, Result
from harness.jobs.tally import Spread

_COLOUR = "#1f5fa8"
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}


def draw(result: Result, path: Path) -> None:
    job = result.job
    with mpl.rc_context(_STYLE):
        figure = Figure(layout="constrained")
        if job.map:
            _map(figure, job.map, result.tally["map"])
        else:
            _bands(
                figure, [statistic for statistic in result.statistics() if statistic.kind in ("quantiles", "moments")]
            )
        when = f", states at {job.last_time}" * bool(job.map)
        failed = f", {result.failed:,} failed and left out" * bool(result.failed)
        figure.suptitle(f"{job.name}: {job.sweep.n:,} trajectories{when}{failed}")
        staged = path.with_name(f"{path.name}.writing")
        try:
            figure.savefig(staged, format=path.suffix[1:].lower(), dpi=150)
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


def _panels(figure: Figure, count: int) -> list[Any]:
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure.set_size_inches(max(4.4 * columns, 6.4), max(3.4 * rows, 4.0))
    return [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _bands(figure: Figure, statistics: list[Described]) -> None:
    shown = [(statistic, i) for statistic in statistics for i in range(len(statistic.elements))][:MOST_PANELS]
    for panel, (statistic, i) in zip(_panels(figure, len(shown)), shown, strict=True):
        t = statistic.t
        if statistic.kind == "moments":
            mean, sd = statistic.arrays["mean"][:, i], np.sqrt(statistic.arrays["variance"][:, i])
            panel.fill_between(t, mean - sd, mean + sd, color=_COLOUR, alpha=0.25, linewidth=0, label="± 1 sd")
            panel.plot(t, mean, color=_COLOUR, label="mean")
        else:
            order = np.argsort(statistic.axis["level"])
            percent, values = 100 * statistic.axis["level"][order], statistic.arrays["quantile"][:, i, order].T
            for k in range(len(order) // 2):
                label = f"{percent[k]:g}% to {percent[-k - 1]:g}%"
                panel.fill_between(
                    t, values[k], values[-k - 1], color=_COLOUR, alpha=0.2 + 0.1 * min(k, 5), lw=0, label=label
                )
            if len(order) % 2:
                panel.plot(t, values[len(order) // 2], color=_COLOUR, label=f"{percent[len(order) // 2]:g}%")
        name = "" if statistic.name.rstrip("_") == statistic.kind else statistic.name
        panel.set(xlabel="t", ylabel=f"{name} {statistic.elements[i]}".strip() or statistic.name)
        _scale(panel, "x", log=bool(t[0] > 0 and len(t) > 2 and np.allclose(t[1:] / t[:-1], t[1] / t[0])))
        panel.legend(fontsize="small")


def _map(figure: Figure, layout: ParameterMap, cells: Spread) -> None:
    across, *up = layout.axes
    averaged = bool((cells.count > 1).any())
    for i, (panel, label) in enumerate(zip(_panels(figure, len(layout.labels)), layout.labels, strict=True)):
        if up:
            mesh = panel.pcolormesh(across.edges, up[0].edges, cells.mean[i].T, rasterized=True)
            figure.colorbar(mesh, label=f"mean of {label}" if averaged else label)
            panel.set(ylabel=up[0].target.label, facecolor="0.9")
            _scale(panel, "y", up[0].log)
        else:
            panel.plot(
                across.centres, cells.mean[i], ".-" if len(across.centres) <= 64 else "-", c=_COLOUR, label="mean"
            )
            panel.set(ylabel=label)
            if averaged:
                extremes = cells.minimum[i], cells.maximum[i]
                panel.fill_between(across.centres, *extremes, color=_COLOUR, alpha=0.25, lw=0, label="range")
                panel.legend(fontsize="small")
        panel.set(xlabel=across.target.label)
        _scale(panel, "x", across.log)


def _scale(panel: Any, axis: str, log: bool) -> None:
    """Ticks are plain numbers, since mathematical text is off: a name with dollar signs must stay as it is."""
    if log:
        panel.set(**{f"{axis}scale": "log"})
        ticks = getattr(panel, f"{axis}axis")
        ticks.set_major_formatter("{x:g}")
        ticks.set_minor_formatter(mpl.ticker.LogFormatter(minor_thresholds=(1, 0.4)))
