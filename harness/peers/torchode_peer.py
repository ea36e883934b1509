"""torchode: one step size a trajectory, on the whole batch.

Options put parts under `torch.compile`: `compile` the right-hand side, `compile_step` the step, anew for each size.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.peers.common import MAX_STEPS, PLAIN, Arrays, nearest, refuse, why_no_gradient, with_defaults
from harness.peers.differentiating import TorchGradient
from harness.peers.on_torch import TorchSolve, torch_field, why_no_torch
from harness.workload import Solve, Workload

FRAMEWORK = "torch"
SOLVES = PLAIN | {"saves", "gradients"}
FIXED = {"dp5": "dp5", "tsit5": "tsit5"}
ADAPTIVE = {**FIXED, **dict.fromkeys(("vern7", "vern9"), "tsit5")}


def why_unavailable(device: str) -> str | None:
    return why_no_torch("torchode", device)


def why_unsupported(workload: Workload) -> str | None:
    return workload.beyond(SOLVES) or why_no_gradient(workload) or nearest(workload, FIXED, ADAPTIVE).lack


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    refuse(why_unsupported(workload))
    method = nearest(workload, FIXED, ADAPTIVE).method
    options = with_defaults(options, compile=device != "cpu", compile_step=False)
    arrays = Arrays(workload)
    import torch
    import torchode

    field = torch_field(arrays, device, 1, options["compile"])
    stepper = _stepper(field, method, device, options["compile_step"])
    if workload.dt is None:
        # It stays on the host: torchode reads rtol as a Python number, which on a GPU would wait at every step.
        controller = torchode.IntegralController(atol=arrays.atol, rtol=workload.rtol, term=stepper.term)
        if np.ndim(arrays.atol):
            controller.atol = controller.atol.to(device, getattr(torch, workload.dtype))
        max_steps = workload.max_steps or MAX_STEPS
    else:
        controller, max_steps = torchode.FixedStepController(), None
    solver = torchode.AutoDiffAdjoint(
        stepper, controller, max_steps=max_steps, backprop_through_step_size_control=False
    )
    first_step = workload.dt or workload.first_step

    def solve(u0: Any, swept: Mapping[str, Any]) -> tuple[Any, Any, Any]:
        start, end = (u0.new_full((arrays.n,), time) for time in arrays.tspan)
        dt0 = None if first_step is None else torch.full_like(start, first_step)
        saves = None if arrays.saveat is None else u0.new_tensor(arrays.saveat).expand(arrays.n, -1)
        solution = solver.solve(torchode.InitialValueProblem(u0.T.contiguous(), start, end, saves), dt0=dt0, args=swept)
        # One failure stops the whole batch, and the others then report success short of the end.
        ok = (solution.status == torchode.Status.SUCCESS.value).all().expand(arrays.n)
        return solution.ys[:, -1] if saves is None else solution.ys, ok, solution.stats["n_steps"]

    if workload.gradient:
        return TorchGradient(method, solve, arrays, device, workload)
    return TorchSolve(method, solve, arrays, device)


@functools.cache
def _stepper(field: Any, method: str, device: str, compile_step: bool) -> Any:
    import torch
    import torchode

    term = torchode.ODETerm(field, with_args=True, with_stats=False)
    stepper = (torchode.Tsit5 if method == "tsit5" else torchode.Dopri5)(term=term).to(device)
    if compile_step:  # torch.compile(solver), as in torchode's README, wraps `forward` and so never reaches `solve`
        stepper.step = torch.compile(stepper.step)
    return stepper
