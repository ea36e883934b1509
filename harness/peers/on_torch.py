"""What the peers built on torch share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from harness.peers.common import Arrays, why_missing
from harness.peers.equations import FUNCTIONS, Model, function_named, model_for, translate
from harness.workload import Outcome


def why_no_torch(package: str, device: str) -> str | None:
    if missing := why_missing(package) or why_missing("torch"):
        return missing
    import torch

    return None if device == "cpu" or torch.cuda.is_available() else "torch finds no CUDA device"


@functools.cache
def torch_field(arrays: Arrays, device: str, state_axis: int, compiled: bool = False) -> Callable[..., Any]:
    """A problem's model for a whole batch, with the states along `state_axis` and the trajectories along the other."""
    import torch

    problem: Any = arrays.problem
    dtype = arrays.dtype

    def convert(array: Any) -> Any:
        if array.dtype.kind != "f":
            return torch.tensor(array, device=device)
        return torch.tensor(array.reshape(len(array), -1), dtype=getattr(torch, dtype), device=device)

    # The model sees states x trajectories, so NumPy's functions of a vector act on the first axis.
    functions = {name: getattr(torch, name) for name in FUNCTIONS}
    library = SimpleNamespace(**functions, concatenate=torch.cat, roll=lambda u, shift: torch.roll(u, shift, 0))

    @functools.cache
    def constant(values: bytes, kind: str) -> Any:
        array = np.frombuffer(values, kind)
        return torch.tensor(array.astype(dtype) if array.dtype.kind == "f" else array, device=device).squeeze()

    def operation(name: str, *operands: Any) -> Any:
        if name == "const":
            return constant(operands[0].tobytes(), operands[0].dtype.name)
        if name == "cast":
            return operands[0].to(getattr(torch, dtype if operands[1] is np.float64 else np.dtype(operands[1]).name))
        return operands[0][operands[1].long()] if name == "take" else function_named(name, torch)(*operands)

    def stacked(slopes: Any, like: Any, axis: int) -> Any:
        if isinstance(slopes, list | tuple):
            return torch.stack([slope.expand_as(like[0]) for slope in slopes], axis)
        return slopes.T if axis else slopes

    def on_batch(model: Model, t: Any, u: Any, swept: Mapping[str, Any]) -> Any:
        t, u = torch.as_tensor(t, device=device), torch.as_tensor(u, device=device)
        return stacked(model(t, u, {k: torch.as_tensor(x, device=device) for k, x in swept.items()}), u, 0).cpu()

    model = model_for(
        arrays, "rhs", lambda: translate(problem.rhs, arrays.shared, library, convert), operation, on_batch
    )

    def field(t: Any, u: Any, swept: Mapping[str, Any]) -> Any:
        u = u.T if state_axis else u
        columns = {name: swept[name].reshape(len(swept[name]), -1) for name in arrays.learned}
        return stacked(model(t, u, {**swept, **columns}), u, state_axis)

    if not compiled:
        return field
    fused, learned = (
        torch.compile(field),
        {name: torch.as_tensor(x, device=device) for name, x in arrays.learned.items()},
    )
    for n in (2**17, 2**17 + 64):  # the second size compiles it for all sizes, with a launch shape for large ones
        shape = (n, len(problem.states)) if state_axis else (len(problem.states), n)
        u = torch.ones(shape, dtype=getattr(torch, dtype), device=device)
        with torch.no_grad():
            fused(u.new_zeros(n if state_axis else ()), u, {key: u.new_ones(n) for key in arrays.swept} | learned)
    return fused


class TorchSolve:
    """`function(u0, swept) -> (trajectories x [saves x] states, ok, steps)`, where the last two may be None."""

    def __init__(self, method: str, function: Callable[..., Any], arrays: Arrays, device: str) -> None:
        import torch

        self.method = method
        self._torch, self._function, self._arrays, self._device = torch, function, arrays, device

    def upload(self) -> None:
        torch, arrays = self._torch, self._arrays
        self._u0 = torch.as_tensor(arrays.u0, device=self._device).expand(-1, arrays.n)
        self._params = {
            name: torch.as_tensor(x, device=self._device) for name, x in (arrays.swept | arrays.learned).items()
        }
        self._wait()

    def run(self) -> None:
        with self._torch.no_grad():
            self._results = self._function(self._u0, self._params)
        self._wait()

    def download(self) -> Outcome:
        end, ok, steps = (None if tensor is None else tensor.cpu().numpy() for tensor in self._results)
        assert end is not None
        return Outcome(end, ok, steps)

    def _wait(self) -> None:
        if self._device != "cpu":
            self._torch.cuda.synchronize()
