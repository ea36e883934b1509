"""torchdiffeq: `odeint` on the whole batch. Option `compile`: the right-hand side under `torch.compile`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.peers.common import MAX_STEPS, PLAIN, Arrays, nearest, refuse, with_defaults
from harness.peers.on_torch import TorchSolve, torch_field, why_no_torch
from harness.workload import Solve, Workload

FRAMEWORK = "torch"
SOLVES = PLAIN | {"saves"}
FIXED = {"euler": "euler", "rk4": "rk4_three_eighths"}
ADAPTIVE = {"bs3": "bs3", **dict.fromkeys(("dp5", "tsit5"), "dp5"), **dict.fromkeys(("vern7", "vern9"), "dopri8")}
OWN_NAMES = {"rk4_three_eighths": "rk4", "bs3": "bosh3", "dp5": "dopri5"}


def why_unavailable(device: str) -> str | None:
    return why_no_torch("torchdiffeq", device)


def why_unsupported(workload: Workload) -> str | None:
    return workload.beyond(SOLVES) or nearest(workload, FIXED, ADAPTIVE).lack


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    refuse(why_unsupported(workload))
    method = nearest(workload, FIXED, ADAPTIVE).method
    compiled = with_defaults(options, compile=device != "cpu")["compile"]
    arrays = Arrays(workload)
    import torch
    import torchdiffeq

    field = torch_field(arrays, device, 0, compiled)
    tensor = functools.partial(torch.tensor, dtype=getattr(torch, workload.dtype), device=device)
    saveat = arrays.tspan[1:] if arrays.saveat is None else arrays.saveat.tolist()
    times = list(dict.fromkeys([arrays.tspan[0], *saveat]))  # odeint starts at its first, and takes none twice
    span, kept = tensor(times), -1 if arrays.saveat is None else [times.index(time) for time in saveat]
    settings: dict[str, Any] = {"method": OWN_NAMES.get(method, method), "options": {"step_size": workload.dt}}
    if workload.dt is None:
        control = {"first_step": workload.first_step, "max_num_steps": workload.max_steps or MAX_STEPS}
        atol = tensor(arrays.atol)[:, None] if np.ndim(arrays.atol) else arrays.atol
        settings.update(rtol=workload.rtol, atol=atol, options={"norm": _worst_trajectory, **control})

    def solve(u0: Any, swept: Mapping[str, Any]) -> tuple[Any, None, None]:
        saves = torchdiffeq.odeint(lambda t, u: field(t, u, swept), u0.contiguous(), span, **settings)
        return saves[kept].movedim(-1, 0), None, None

    return TorchSolve(method, solve, arrays, device)


def _worst_trajectory(scaled_error: Any) -> Any:
    """The batch shares one step. The default norm averages over it, which would let single trajectories go wrong."""
    return scaled_error.square().mean(0).max().sqrt()
