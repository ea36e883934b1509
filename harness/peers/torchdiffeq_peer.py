"""torchdiffeq: `odeint` on the whole batch. Option `compile`: the right-hand side under `torch.compile`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from harness.peers.common import MAX_STEPS, Ensemble, choose_method, require_ode, with_defaults
from harness.peers.on_torch import TorchSolve, torch_field, why_no_torch
from harness.workload import Solve, Workload

FRAMEWORK = "torch"
FIXED = {"euler": "euler", "rk4": "rk4_three_eighths"}
ADAPTIVE = {"bs3": "bs3", **dict.fromkeys(("dp5", "tsit5"), "dp5"), **dict.fromkeys(("vern7", "vern9"), "dopri8")}
OWN_NAMES = {"rk4_three_eighths": "rk4", "bs3": "bosh3", "dp5": "dopri5"}


def why_unavailable(device: str) -> str | None:
    return why_no_torch("torchdiffeq", device)


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    problem = require_ode(workload)
    method = choose_method(workload, FIXED, ADAPTIVE)
    compiled = with_defaults(options, compile=device != "cpu")["compile"]
    ensemble = Ensemble(workload)
    import torch
    import torchdiffeq

    field = torch_field(workload.problem, tuple(ensemble.shared), workload.dtype, device, 0, compiled)
    span = torch.tensor(problem.tspan, dtype=getattr(torch, workload.dtype), device=device)
    settings: dict[str, Any] = {"method": OWN_NAMES.get(method, method), "options": {"step_size": workload.dt}}
    if workload.dt is None:
        control = {"first_step": workload.first_step, "max_num_steps": workload.max_steps or MAX_STEPS}
        settings.update(rtol=workload.rtol, atol=workload.atol, options={"norm": _worst_trajectory, **control})

    def solve(u0: Any, swept: Mapping[str, Any]) -> tuple[Any, None, None]:
        saves = torchdiffeq.odeint(lambda t, u: field(t, u, swept), u0.contiguous(), span, **settings)
        return saves[-1].T, None, None

    return TorchSolve(method, solve, ensemble, device)


def _worst_trajectory(scaled_error: Any) -> Any:
    """The batch shares one step. The default norm averages over it, which would let single trajectories go wrong."""
    return scaled_error.square().mean(0).max().sqrt()
