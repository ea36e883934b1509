"""What the peers built on torch share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import problems
from harness.peers.common import Ensemble, why_missing
from harness.peers.equations import translate
from harness.workload import Outcome


def why_no_torch(package: str, device: str) -> str | None:
    if missing := why_missing(package) or why_missing("torch"):
        return missing
    import torch

    return None if device == "cpu" or torch.cuda.is_available() else "torch finds no CUDA device"


@functools.cache
def torch_field(
    name: str, shared: tuple[str, ...], dtype: str, device: str, state_axis: int, compiled: bool = False
) -> Callable[..., Any]:
    """A problem's model for a whole batch, with the states along `state_axis` and the trajectories along the other."""
    import torch

    def convert(array: Any) -> Any:
        if array.dtype.kind != "f":
            return torch.tensor(array, device=device)
        return torch.tensor(array.reshape(len(array), -1), dtype=getattr(torch, dtype), device=device)

    # The model sees states x trajectories, so NumPy's functions of a vector act on the first axis.
    library = SimpleNamespace(
        sqrt=torch.sqrt, tanh=torch.tanh, concatenate=torch.cat, roll=lambda u, shift: torch.roll(u, shift, 0)
    )
    problem: Any = problems.get(name).problem
    model = translate(problem.rhs, {key: problem.params[key] for key in shared}, library, convert)

    def field(t: Any, u: Any, swept: Mapping[str, Any]) -> Any:
        slopes = model(t, u.T if state_axis else u, swept)
        if isinstance(slopes, list):
            return torch.stack(slopes, state_axis)
        return slopes.T if state_axis else slopes

    if not compiled:
        return field
    fused = torch.compile(field)
    for n in (2**17, 2**17 + 64):  # the second size compiles it for all sizes, with a launch shape for large ones
        shape = (n, len(problem.states)) if state_axis else (len(problem.states), n)
        u = torch.ones(shape, dtype=getattr(torch, dtype), device=device)
        with torch.no_grad():
            fused(None, u, {key: u.new_ones(n) for key in problem.parameter_names if key not in shared})
    return fused


class TorchSolve:
    """`function(u0, swept) -> (trajectories x states, ok, steps)`, where the last two may be None."""

    def __init__(self, method: str, function: Callable[..., Any], ensemble: Ensemble, device: str) -> None:
        import torch

        self.method = method
        self._torch, self._function, self._ensemble, self._device = torch, function, ensemble, device

    def upload(self) -> None:
        torch, ensemble = self._torch, self._ensemble
        self._u0 = torch.as_tensor(ensemble.u0, device=self._device).expand(-1, ensemble.n)
        self._swept = {name: torch.as_tensor(values, device=self._device) for name, values in ensemble.swept.items()}
        self._wait()

    def run(self) -> None:
        with self._torch.no_grad():
            self._results = self._function(self._u0, self._swept)
        self._wait()

    def download(self) -> Outcome:
        end, ok, steps = (None if tensor is None else tensor.cpu().numpy() for tensor in self._results)
        assert end is not None
        return Outcome(end, ok, steps)

    def _wait(self) -> None:
        if self._device != "cpu":
            self._torch.cuda.synchronize()
