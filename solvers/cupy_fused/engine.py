"""Compiles the generated source with NVRTC and launches it."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from solvers.cupy_fused.memory import Arena, Output, host_buffer
from solvers.cupy_fused.source import CudaSource
from solvers.engine import Device, Engine, Outputs, Run, read_options
from solvers.lowering.lower import Batch, Lowered
from solvers.lowering.statements import lower_for_kernel
from solvers.lowering.teams.choice import TEAM_SIZES, lower_for_team
from solvers.lowering.warps import resident_grid
from solvers.stepping.program import Program
from solvers.validation import Array

FLAT_BUDGET = 16_000  # scalar operations in a block, beyond which NVRTC takes too long over them
_LIMITS = 16, 81  # cudaDevAttrMultiProcessorCount and cudaDevAttrMaxSharedMemoryPerMultiprocessor


def why_unavailable(device: Device) -> str | None:
    import cupy

    cupy.cuda.nvrtc.getVersion()
    return None if device.index < cupy.cuda.runtime.getDeviceCount() else f"CuPy does not see {device}"


def create(program: Program, device: Device, options: Mapping[str, Any]) -> Engine:
    options = read_options(options, block_size=range(32, 1025, 32), team=TEAM_SIZES, refill=(True, False))
    lowered = lower_for_team(program, FLAT_BUDGET, options.get("team")) or lower_for_kernel(program, FLAT_BUDGET)
    return CupyEngine(lowered, device, options.get("block_size", 128), options.get("refill"))


@functools.lru_cache(maxsize=64)
class CupyEngine(Engine):
    outputs_on_host = False

    def __init__(self, lowered: Lowered, device: Device, block_size: int, refill: bool | None) -> None:
        import cupy

        self.xp, self.index, self.lowered = cupy, device.index, lowered
        self.source = CudaSource(lowered, block_size, refill)
        with self.context() as here:
            compiled = cupy.RawKernel(self.source.text, "solve")
            self.kernel, self.indices = compiled.kernel, cupy.asarray(self.source.indices)
            self.most_blocks, self.threads = 2**31, self.source.threads
            if self.source.refills:
                limits = (cupy.cuda.runtime.deviceGetAttribute(attribute, here.id) for attribute in _LIMITS)
                self.most_blocks, self.threads = resident_grid(block_size, compiled.local_size_bytes, *limits)

    def context(self) -> Any:
        return self.xp.cuda.Device(self.index)

    def compile(self, batch: Batch) -> None:
        """The kernel serves every batch."""

    def upload(self, batch: Batch) -> Run:
        arrays = [np.zeros(1, np.uint32), *batch.tables, *batch.columns]
        layouts, device = self.lowered.output_shapes(batch), self.context()
        with device:
            inputs = Arena(self.xp, (array.nbytes for array in arrays))
            results = Arena(self.xp, (math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layouts.values()))
            inputs.fill(arrays)
        outputs = {name: Output(results, at, *layouts[name]) for name, at in zip(layouts, results.offsets, strict=True)}
        taken, *addresses = inputs.addresses
        arguments = (self.source.pack(batch, [taken, self.indices.data.ptr, *addresses, *results.addresses]),)
        blocks = -(-batch.n // min(self.source.lanes, self.threads))
        grid, block = (min(blocks, self.most_blocks),), (self.threads,)
        current_stream = self.xp.cuda.get_current_stream

        def run(_alive: Arena = inputs) -> Outputs:  # the kernel holds only its address
            with device:
                self.kernel(grid, block, arguments)
                results.mirror = None
                current_stream().synchronize()
            return outputs

        return run

    def host_buffer(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return host_buffer(shape, dtype)

    def as_array(self, output: Output) -> Any:
        return output.on_device()

    def to_host(self, output: Output) -> Array:
        return output.on_host()

    def free_memory(self) -> int:
        with self.context() as device:
            return int(device.mem_info[0] + self.xp.get_default_memory_pool().free_bytes())
