"""Numba: one thread per trajectory on CUDA, and SIMD lanes and threads on the CPU. `loops.py` has both loops."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from solvers.engine import Device, Engine, read_options
from solvers.numba_kernel.source import lowered_for_numba
from solvers.stepping.program import Program

__all__ = ["create", "why_unavailable"]


def why_unavailable(device: Device) -> str | None:
    if device.kind == "cpu":
        import numba  # noqa: F401

        return None
    from solvers.numba_kernel.cuda_engine import why_no_cuda

    return why_no_cuda()


def create(program: Program, device: Device, options: Mapping[str, Any]) -> Engine:
    lanes = read_options(options, lanes=(True, False)).get("lanes", True)
    if device.kind == "cpu":
        from solvers.numba_kernel.cpu_engine import CpuEngine

        return CpuEngine(lowered_for_numba(program), lanes)
    from solvers.numba_kernel.cuda_engine import CudaEngine

    return CudaEngine(lowered_for_numba(program), device)
