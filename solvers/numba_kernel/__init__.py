"""Numba: a thread or a team per trajectory on CUDA (`cuda_loops.py`), and SIMD lanes on the CPU (`cpu_loop.py`)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from solvers.cuda_driver import Gpu
from solvers.engine import Device, Engine, read_options
from solvers.lowering.fast_math import with_fast_math
from solvers.lowering.gpu import lower_for_gpu
from solvers.lowering.teams.choice import TEAM_SIZES
from solvers.numba_kernel.source import lowered_for_numba
from solvers.stepping.program import Program

__all__ = ["create", "why_unavailable"]


def why_unavailable(device: Device) -> str | None:
    if device.kind == "cpu":
        import llvmlite.binding  # noqa: F401

        return None
    from solvers.numba_kernel.cuda_engine import why_no_cuda

    return why_no_cuda()


def create(program: Program, device: Device, options: Mapping[str, Any]) -> Engine:
    options = read_options(options, lanes=(True, False), team=TEAM_SIZES, refill=(True, False), fast_math=(True, False))
    if device.kind == "cpu":
        from solvers.numba_kernel.cpu_engine import CpuEngine

        return CpuEngine(lowered_for_numba(program), options.get("lanes", True))
    from solvers.numba_kernel.cuda_engine import CudaEngine

    program = with_fast_math(program) if options.get("fast_math") else program
    lowered = lower_for_gpu(program, options.get("team"), shared_bytes=Gpu(device.index).most_shared_bytes)
    return CudaEngine(lowered, device, options.get("refill"))
