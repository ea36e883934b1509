"""Compiles the generated source with NVRTC and lends it CuPy's memory and stream."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from solvers.compiling import compiling, interruptibly
from solvers.cuda_driver import Gpu
from solvers.cupy_fused.source import CudaSource
from solvers.device_memory import Memory, Output
from solvers.engine import Device, Engine, read_options
from solvers.kernel_engine import Kernel, KernelEngine
from solvers.lowering.fast_math import with_fast_math
from solvers.lowering.gpu import lower_for_gpu
from solvers.lowering.lower import Batch, Lowered
from solvers.lowering.teams.choice import TEAM_SIZES
from solvers.lowering.warps import is_brief, resident_grid
from solvers.stepping.program import Program
from solvers.validation import Array

_LIMITS = 16, 81  # cudaDevAttrMultiProcessorCount and cudaDevAttrMaxSharedMemoryPerMultiprocessor


def why_unavailable(device: Device) -> str | None:
    _find_a_cache_folder()
    import cupy

    cupy.cuda.nvrtc.getVersion()
    return None if device.index < cupy.cuda.runtime.getDeviceCount() else f"CuPy does not see {device}"


def _find_a_cache_folder() -> None:
    """CuPy keeps its kernels on disk, with checksums, but cannot be imported if it cannot make their folder."""
    try:
        os.makedirs(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache"), exist_ok=True)
    except OSError:
        os.environ |= {"CUPY_CACHE_DIR": tempfile.gettempdir(), "CUPY_CACHE_IN_MEMORY": "1"}


def create(program: Program, device: Device, options: Mapping[str, Any]) -> Engine:
    options = read_options(
        options, block_size=range(32, 1025, 32), team=TEAM_SIZES, refill=(True, False), fast_math=(True, False)
    )
    program = with_fast_math(program) if options.get("fast_math") else program
    lowered = lower_for_gpu(program, options.get("team"), shared_bytes=Gpu(device.index).most_shared_bytes)
    return CupyEngine(lowered, device, options.get("block_size", 128), options.get("refill"))


@functools.lru_cache(maxsize=64)
class CupyEngine(KernelEngine):
    argument_offsets = np.zeros(1, np.uint64)
    frees_in_stream_order = True

    def __init__(self, lowered: Lowered, device: Device, block_size: int, refill: bool | None) -> None:
        import cupy

        self.xp, self.index, self.lowered = cupy, device.index, lowered
        self.block_size, self.refill = block_size, refill
        self.source = CudaSource(lowered, block_size, refill)
        self.working_bytes = self.source.workspace_bytes * self.source.threads // self.source.lanes
        with self.context() as here:
            self.gpu = Gpu(self.index)
            self.limits = [cupy.cuda.runtime.deviceGetAttribute(attribute, here.id) for attribute in _LIMITS]
        self.set_up_memory()
        self._kernels: dict[bool, Kernel] = {}  # with and without polling

    def kernel_for(self, batch: Batch) -> Kernel:
        polls = not is_brief(self.lowered, batch, self.limits[0])
        if polls not in self._kernels:
            with compiling("cupy"):
                if polls not in self._kernels:
                    self._kernels[polls] = interruptibly(functools.partial(self._compiled, polls))
        return self._kernels[polls]

    def _compiled(self, polls: bool) -> Kernel:
        source = self.source if polls else CudaSource(self.lowered, self.block_size, self.refill, polls=False)
        with self.context():
            self.xp.cuda.runtime.free(0)  # gives a new thread the device's context
            compiled = self.xp.RawKernel(source.text, "solve")
            try:
                compiled.compile()
            except OSError:  # the cache cannot be read or written
                os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
            function = compiled.kernel.ptr
            self.gpu.allow_shared_memory(function, source.shared_bytes)
            if source.takes_rows:
                blocks, threads = resident_grid(self.block_size, compiled.local_size_bytes, *self.limits)
                return Kernel(function, compiled, threads, source.lanes, blocks)
            return Kernel(function, compiled, source.threads, source.lanes)

    def context(self) -> Any:
        return self.xp.cuda.Device(self.index)

    def allocate(self, size: int) -> Memory:
        memory: Memory = self.xp.cuda.alloc(size)
        return memory

    def pack(self, batch: Batch, addresses: Sequence[int]) -> Array:
        arguments: Array = self.source.pack(batch, addresses)
        return arguments

    def stream(self) -> int:
        return int(self.xp.cuda.get_current_stream(self.index).ptr)

    def as_array(self, output: Output) -> Any:
        return self.xp.ndarray(output.shape, output.dtype, output.arena.memory + output.offset)  # type: ignore[operator]

    def free_memory(self) -> int:
        with self.context() as device:
            return int(device.mem_info[0] + self.xp.get_default_memory_pool().free_bytes())
