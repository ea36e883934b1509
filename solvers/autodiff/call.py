"""One call of a differentiable function, less the framework's arrays; and the work that both frameworks ask of it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

from solvers.device_arrays import contiguous, converted
from solvers.gradients import Gradient
from solvers.problem import ODE, SDE
from solvers.request import Request


@dataclass(frozen=True, eq=False)
class Call:
    problem: ODE | SDE
    settings: Mapping[str, Any]  # the arguments of `solve`, with the constants in `params` and `u0`
    options: Mapping[str, Any]  # the further ones of `Gradient`
    names: tuple[str, ...]  # of the framework's arrays
    dtype: str  # of the results

    def request(self, arrays: Sequence[Any], by: Sequence[str] = ()) -> Request:
        params, u0 = dict(self.settings["params"]), self.settings["u0"]
        for name, array in zip(self.names, arrays, strict=True):
            if name == "u0":
                u0 = array
            elif name.startswith("u0."):
                u0 = {**(u0 or {}), name.removeprefix("u0."): array}
            else:
                params[name] = array
        return Request(self.problem, {**self.settings, "params": params, "u0": u0, "sensitivities": by})

    def gradient(self, request: Request, gpu: int | None, **options: Any) -> Gradient:
        """`gpu` holds the caller's arrays, and is where to solve unless the settings say otherwise."""
        backend, device = self.settings["backend"], self.settings["device"]
        if device is None:
            device = f"cuda:{gpu}" if gpu is not None else "auto" if backend == "cupy" or not self.names else "cpu"
        return Gradient(request, backend, device, self.settings["backend_options"], **{**self.options, **options})


def handed_over(gradient: Gradient, array: Any, xp: ModuleType, dtype: Any) -> Any:
    """One of the back end's results as a contiguous array of `xp`, which is the caller's own."""
    with gradient.engine.context():
        array = contiguous(array, dtype, copy=True)
    return converted(array, xp)


def shares_stream(gradient: Gradient, gpu: int | None) -> bool:
    """Whether the back end's arrays are CuPy's on the caller's GPU, and so `in_stream` can write to the caller's."""
    engine = gradient.engine
    return engine.gpu is not None and engine.gpu.index == gpu and gradient.backend in ("cupy", "numba")


@contextlib.contextmanager
def in_stream(gradient: Gradient, gpu: int | None, stream: int) -> Iterator[None]:
    """Makes the caller's stream the back end's current one. JAX has none, and DLPack puts its work in order."""
    engine = gradient.engine
    if shares_stream(gradient, gpu):
        cuda, offered = engine.xp.cuda, SimpleNamespace(__cuda_stream__=lambda: (0, stream))
        with cuda.Device(gpu), cuda.Stream.from_external(offered) if stream else cuda.Stream.null:
            yield
    elif gradient.backend == "torch" and engine.gpu is not None and engine.gpu.index == gpu:
        cuda = sys.modules["torch"].cuda
        with cuda.stream(cuda.ExternalStream(stream, gpu) if stream else cuda.default_stream(gpu)):
            yield
    else:
        yield
