"""The hand-written CUDA kernels of `lorenz.cu`, launched through CuPy."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.peers.common import (
    MAX_STEPS,
    PLAIN,
    Arrays,
    nearest,
    refuse,
    whole_steps,
    why_missing,
    with_defaults,
)
from harness.workload import Outcome, Solve, Unsupported, Workload
from problems.lorenz import lorenz

FRAMEWORK, DEVICES = "cupy", ("cuda",)
FIXED, ADAPTIVE = {"rk4": "rk4", "tsit5": "tsit5"}, {"tsit5": "tsit5"}
SOURCE = Path(__file__).with_name("lorenz.cu")
FIRST_STEP = 1e-3  # the paper's; these kernels do not choose one


def why_unavailable(device: str) -> str | None:
    if device == "cpu":
        return "the hand-written kernel needs a CUDA device"
    if missing := why_missing("cupy", "cupy-cuda13x (or cupy-cuda12x)"):
        return missing
    import cupy

    try:
        return None if cupy.cuda.runtime.getDeviceCount() else "CuPy finds no CUDA device"
    except RuntimeError as error:
        return f"CuPy finds no CUDA device: {error}"


def why_unsupported(workload: Workload) -> str | None:
    if getattr(workload.benchmark.problem, "rhs", None) is not lorenz:
        return "the hand-written kernel solves Lorenz only"
    return workload.beyond(PLAIN) or nearest(workload, FIXED, ADAPTIVE).lack


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    return _Launch(Plan(workload), with_defaults(options, block_size=128)["block_size"])


class Plan:
    """Which kernel solves a workload, how it is compiled, and its arguments after the two arrays."""

    def __init__(self, workload: Workload) -> None:
        refuse(why_unsupported(workload))
        self.method = nearest(workload, FIXED, ADAPTIVE).method
        arrays, real = Arrays(workload), np.dtype(workload.dtype).type
        if set(arrays.swept) != {"rho"} or arrays.u0.shape[1] > 1:
            raise Unsupported("the hand-written kernel sweeps rho only")
        self.rhos = arrays.swept["rho"]
        self.kernel = f"{self.method}_{'adaptive' if workload.dt is None else 'fixed'}"
        self.options = (
            f"-DREAL={'float' if real is np.float32 else 'double'}",
            f"-DSIGMA={float(arrays.shared['sigma'])!r}",
            f"-DBETA={float(arrays.shared['beta'])!r}",
            f"-DSTEP={float(workload.dt or FIRST_STEP)!r}",
        )
        self.scalars: tuple[Any, ...] = (np.int32(workload.n), *arrays.u0[:, 0])
        if workload.dt is None:
            start, end = arrays.problem.tspan
            self.scalars += (real(end - start), real(workload.first_step or FIRST_STEP))
            self.scalars += (np.float32(workload.rtol), np.float32(workload.atol))
            self.scalars += (np.int32(workload.max_steps or MAX_STEPS),)
        else:
            self.scalars += (np.int32(whole_steps(workload)),)


@functools.cache
def _module(options: tuple[str, ...]) -> Any:
    import cupy

    return cupy.RawModule(code=SOURCE.read_text(), options=options)


class _Launch:
    def __init__(self, plan: Plan, block_size: int) -> None:
        import cupy

        self.method = plan.method
        self._plan, self._cupy, self._stream = plan, cupy, cupy.cuda.get_current_stream()
        self._kernel = _module(plan.options).get_function(plan.kernel)
        self._shape = ((-(-len(plan.rhos) // block_size),), (block_size,))
        self._end = cupy.empty((3, len(plan.rhos)), plan.rhos.dtype)

    def upload(self) -> None:
        self._arguments = (self._cupy.asarray(self._plan.rhos), self._end, *self._plan.scalars)
        self._stream.synchronize()

    def run(self) -> None:
        self._kernel(*self._shape, self._arguments)
        self._stream.synchronize()

    def download(self) -> Outcome:
        return Outcome(self._end.get().T)
