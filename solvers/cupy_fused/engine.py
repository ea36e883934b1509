"""Compiles the generated source with NVRTC and launches it."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from solvers.cupy_fused.source import CudaSource
from solvers.engine import Device, Engine, Outputs, Run, read_options
from solvers.lowering.lower import Batch, Lowered
from solvers.lowering.statements import lower_for_kernel
from solvers.stepping.program import Program
from solvers.validation import Array

FLAT_BUDGET = 16_000  # scalar operations in a block, beyond which NVRTC takes too long over them
_PINNED_BYTES = range(2**20, 2**30)  # below, pinning gains nothing; above, it would lock too much of the host's memory


def why_unavailable(device: Device) -> str | None:
    import cupy

    cupy.cuda.nvrtc.getVersion()
    return None if device.index < cupy.cuda.runtime.getDeviceCount() else f"CuPy does not see {device}"


def create(program: Program, device: Device, options: Mapping[str, Any]) -> Engine:
    return CupyEngine(
        lower_for_kernel(program, FLAT_BUDGET),
        device,
        read_options(options, block_size=range(32, 1025, 32)).get("block_size", 128),
    )


@functools.lru_cache(maxsize=64)
class CupyEngine(Engine):
    def __init__(self, lowered: Lowered, device: Device, block_size: int) -> None:
        import cupy

        self.xp, self.index, self.block_size = cupy, device.index, block_size
        self.lowered = lowered
        self.source = CudaSource(self.lowered, block_size)
        self.kernel = cupy.RawKernel(self.source.text, "solve")
        with self.context():
            self.kernel.compile()
            self.indices = cupy.asarray(self.source.indices)

    def context(self) -> Any:
        return self.xp.cuda.Device(self.index)

    def compile(self, batch: Batch) -> None:
        """The kernel serves every batch."""

    def upload(self, batch: Batch) -> Run:
        cupy, device = self.xp, self.context()
        with device:
            inputs = [self.indices]
            for array in (*batch.tables, *batch.columns):
                inputs.append(cupy.empty(array.shape, array.dtype))
                inputs[-1].set(array)
            outputs = {name: cupy.empty(*layout) for name, layout in self.lowered.output_shapes(batch).items()}
            device.synchronize()
        arguments = (self.source.pack(batch, [array.data.ptr for array in (*inputs, *outputs.values())]),)
        grid, block = (-(-batch.n // self.block_size),), (self.block_size,)

        def run(_alive: Any = inputs) -> Outputs:  # the kernel holds only their addresses
            with device:
                self.kernel(grid, block, arguments)
                device.synchronize()
            return outputs

        return run

    def host_buffer(self, shape: tuple[int, ...], dtype: Any) -> Array:
        import cupyx

        pinned = math.prod(shape) * np.dtype(dtype).itemsize in _PINNED_BYTES
        buffer: Array = (cupyx.empty_pinned if pinned else np.empty)(shape, dtype)
        return buffer

    def to_host(self, output: Any) -> Array:
        array: Array = output.get(out=self.host_buffer(output.shape, output.dtype))
        return array

    def free_memory(self) -> int:
        with self.context() as device:
            return int(device.mem_info[0] + self.xp.get_default_memory_pool().free_bytes())
