"""Describes a solve fully enough to tell whether two are the same."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.jobs.sweep import Sweep
from solvers.inspection import digest_of, digest_of_model
from solvers.request import Request
from solvers.traced_model import Model

_LONGEST_LISTED = 32  # times


def digest(request: Request, model: Model, outputs: Mapping[str, Any], own_times: Mapping[str, Any]) -> str:
    """Of the model, its outputs and its timed events."""
    times = [(event.times, event.values) for event in (request.events | own_times.get("events", {})).values()]
    return digest_of((digest_of_model(request, model), outputs, times))


def shared_values(request: Request, sweep: Sweep) -> dict[str, Any]:
    """The single numbers that are the same for all trajectories."""
    given = {**sweep.shared, **sweep.fixed}
    starts = {**sweep.start, **{target.name: x for target, x in given.items() if target.is_state}}
    varied = {target.name for target in sweep.varied if target.is_state}
    return {
        "parameters": {name: x.item() for name, x in request.values.items() if request.is_shared(name) and x.size == 1},
        "initial_state": {
            name: str(x) if np.iscomplexobj(x) else float(x) for name, x in starts.items() if name not in varied
        },
    }


def settings(request: Request, own_times: Mapping[str, Any]) -> dict[str, Any]:
    """Times that each trajectory has for itself appear as a digest, and their span as the one that covers them all."""
    adaptive = request.dt is None
    scale = 1 if request.problem.scales is None else request.problem.scales[0]  # a loader's, on the atol that was given
    spans = own_times.get("tspan", np.array([[request.t0[0], request.t1[0]]]))
    return {
        "method": request.method.name,
        "dtype": request.dtype,
        "tspan": [spans[:, 0].min().item(), spans[:, 1].max().item()],
        **({"own_tspan": _times(spans, listed=False)} if "tspan" in own_times else {}),
        "rtol": request.rtol[0].item() if adaptive else None,
        "atol": (request.atol[0] / scale).item() if adaptive else None,
        **{name: getattr(request, name) for name in ("dt", "first_step", "max_step", "max_steps", "keep_paths")},
        **{
            name: _times(own_times.get(name, getattr(request, name)), listed=name not in own_times)
            for name in ("saveat", "tstops")
        },
        "sensitivities": list(request.sensitivities),
        "events": list(request.events),
        "summaries": {
            name: {
                f.name: digest_of((x.values, x.weights)) if f.name == "observations" else x
                for f in dataclasses.fields(summary)
                if f.name != "of" and (x := getattr(summary, f.name)) != f.default
            }
            for name, summary in request.summaries.items()
        },
    }


def _times(times: Any, listed: bool) -> Any:
    if times is None:
        return None
    real = times[~np.isnan(times)]
    if not real.size or (listed and real.size <= _LONGEST_LISTED):
        return real.tolist()
    return {"first": real[0].item(), "last": real[-1].item(), "count": real.size, "sha256": digest_of(times)}
