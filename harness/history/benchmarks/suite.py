"""A class for each experiment. asv starts a process per parameter combination, so `track_*` only looks up."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import experiments
from harness.history import publishing, store, tracks
from harness.storage import records

# Raise it when a stored number changes its meaning: asv then starts a new history.
VERSION = "1"
OPTIONS_VARIABLE = "ODEFLEET_BENCH"


def _setup_cache(self: object) -> dict[tuple[Any, ...], Any]:
    """Shared by all classes, so it runs once: read the run that `odefleet bench` hands over, or else measure one."""
    if store.RUN_VARIABLE in os.environ:
        return tracks.values(records.Run.read(Path(os.environ[store.RUN_VARIABLE])))
    from harness.cli import bench

    run = bench.measure_for_asv(shlex.split(os.environ.get(OPTIONS_VARIABLE, "")))
    return tracks.values(records.Run.read(publishing.merge(run, Path(os.environ[store.RESULTS_VARIABLE]))))


vars(_setup_cache)["timeout"] = 24 * 3600  # the harness has timeouts of its own


def _track(experiment: experiments.Experiment, metric: tracks.Metric) -> Callable[..., Any]:
    def track(self: object, values: dict[tuple[Any, ...], Any], *parameters: Any) -> Any:
        return values.get((f"suite.{experiment.name}.track_{metric.name}", *parameters), math.nan)

    grid = tracks.grid(experiment, metric)
    vars(track).update(
        params=list(grid.values()),
        param_names=list(grid),
        unit=metric.unit,
        version=VERSION,
        pretty_name=f"{experiment.title}: {metric.name.replace('_', ' ')}",
        pretty_source=f"odefleet bench --experiment {experiment.name}",
    )
    return track


vars(_setup_cache)["pretty_source"] = ""
for _name, _experiment in experiments.EXPERIMENTS.items():
    _methods = {f"track_{metric.name}": _track(_experiment, metric) for metric in tracks.metrics_of(_experiment)}
    globals()[_name] = type(_name, (), {"setup_cache": _setup_cache, **_methods})
