"""Describes a solve fully enough to tell whether two are the same."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any

import numpy as np

from harness.jobs.inputs import Input
from harness.jobs.sweep import Sweep
from solvers.model import Model
from solvers.request import Request
from solvers.tracing.graph import Node, fold

_LONGEST_LISTED = 32  # times


def digest(request: Request, model: Model) -> str:
    """Of the traced equations and the arrays that they read. It follows imported helpers and data, but not comments."""
    arrays = {name: x for name, x in request.values.items() if request.is_shared(name) and x.size > 1}
    times = [event.times for event in request.events.values()]
    return _digest(
        (model.system.rhs, model.system.noise, model.system.mass, model.events, model.summaries, arrays, times)
    )


def shared_values(request: Request, sweep: Sweep) -> dict[str, Any]:
    """The single numbers that are the same for all trajectories."""
    given = {**sweep.shared, **sweep.fixed}
    starts = {Input(state, is_state=True): value for state, value in sweep.start.items()}
    return {
        "parameters": {name: x.item() for name, x in request.values.items() if request.is_shared(name) and x.size == 1},
        "initial_state": {s.name: float(given.get(s, x)) for s, x in starts.items() if s not in sweep.varied},
    }


def settings(request: Request) -> dict[str, Any]:
    adaptive = request.dt is None
    return {
        "method": request.method.name,
        "dtype": request.dtype,
        "tspan": [request.t0.item(), request.t1.item()],
        "rtol": request.rtol[0].item() if adaptive else None,
        "atol": request.atol[0].item() if adaptive else None,
        **{name: getattr(request, name) for name in ("dt", "first_step", "max_step", "max_steps", "keep_paths")},
        "saveat": _times(request.saveat),
        "tstops": _times(request.tstops),
        "sensitivities": list(request.sensitivities),
        "events": list(request.events),
        "summaries": {
            name: {
                f.name: x
                for f in dataclasses.fields(summary)
                if f.name != "of" and (x := getattr(summary, f.name)) != f.default
            }
            for name, summary in request.summaries.items()
        },
    }


def _times(times: Any) -> Any:
    if times is None or times.size <= _LONGEST_LISTED:
        return None if times is None else times.ravel().tolist()
    return {"first": times.flat[0].item(), "last": times.flat[-1].item(), "count": times.size, "sha256": _digest(times)}


def _digest(value: Any) -> str:
    if isinstance(value, Node):
        return fold([value], lambda node, args: _digest(repr((node.op.value, node.attr, node.dtype, node.size, args))))[
            0
        ]
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        value = [_digest(part) for part in value]
    return hashlib.sha256(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()).hexdigest()
