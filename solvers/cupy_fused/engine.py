"""Compiles the generated source with NVRTC and launches it."""

from __future__ import annotations

import functools
import math
import os
import tempfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from solvers.compiling import compiling, interruptibly
from solvers.cuda_driver import Gpu, StoppableKernel
from solvers.cupy_fused.memory import Arena, Output
from solvers.cupy_fused.source import CudaSource
from solvers.engine import Device, Engine, Outputs, Run, read_options
from solvers.lowering.gpu import lower_for_gpu
from solvers.lowering.lower import Batch, Lowered
from solvers.lowering.teams.choice import TEAM_SIZES
from solvers.lowering.warps import SIGNALS, is_brief, resident_grid, whole_warps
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
    options = read_options(options, block_size=range(32, 1025, 32), team=TEAM_SIZES, refill=(True, False))
    lowered = lower_for_gpu(program, options.get("team"))
    return CupyEngine(lowered, device, options.get("block_size", 128), options.get("refill"))


class _Kernel(NamedTuple):
    function: Any
    most_blocks: int
    threads: int


@functools.lru_cache(maxsize=64)
class CupyEngine(Engine):
    gpu: Gpu

    def __init__(self, lowered: Lowered, device: Device, block_size: int, refill: bool | None) -> None:
        import cupy

        self.xp, self.index, self.lowered = cupy, device.index, lowered
        self.block_size, self.refill = block_size, refill
        self.source = CudaSource(lowered, block_size, refill)
        self.working_bytes = self.source.workspace_bytes * self.source.threads // self.source.lanes
        with self.context() as here:
            self.gpu, self.indices = Gpu(self.index), cupy.asarray(self.source.indices)
            self.limits = [cupy.cuda.runtime.deviceGetAttribute(attribute, here.id) for attribute in _LIMITS]
        self._kernels: dict[bool, _Kernel] = {}  # with and without polling

    def _kernel_for(self, batch: Batch) -> _Kernel:
        polls = not is_brief(self.lowered, batch, self.limits[0])
        if polls not in self._kernels:
            with compiling("cupy"):
                if polls not in self._kernels:
                    self._kernels[polls] = interruptibly(functools.partial(self._compiled, polls))
        return self._kernels[polls]

    def _compiled(self, polls: bool) -> _Kernel:
        source = self.source if polls else CudaSource(self.lowered, self.block_size, self.refill, polls=False)
        with self.context():
            self.xp.cuda.runtime.free(0)  # gives a new thread the device's context
            compiled = self.xp.RawKernel(source.text, "solve")
            try:
                compiled.compile()
            except OSError:  # the cache cannot be read or written
                os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
            if source.refills:
                grid = resident_grid(self.block_size, compiled.local_size_bytes, *self.limits)
                return _Kernel(compiled.kernel, *grid)
            return _Kernel(compiled.kernel, 2**31, source.threads)

    def context(self) -> Any:
        return self.xp.cuda.Device(self.index)

    def compile(self, batch: Batch) -> None:
        self._kernel_for(batch)

    def upload(self, batch: Batch) -> Run:
        arrays = [np.zeros(SIGNALS, np.uint32), *batch.tables, *batch.columns]
        layouts, device = self.lowered.output_shapes(batch), self.context()
        function, most_blocks, threads = self._kernel_for(batch)
        blocks = min(-(-batch.n // min(self.source.lanes, threads)), most_blocks)
        with device:
            inputs = Arena(self.xp, (array.nbytes for array in arrays))
            results = Arena(self.xp, (math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layouts.values()))
            room = self.working_bytes and self.source.workspace_bytes * whole_warps(blocks * threads)
            workspace = self.xp.cuda.alloc(room) if room else inputs.memory
            filling = inputs.fill(arrays)
        outputs = {name: Output(results, at, *layouts[name]) for name, at in zip(layouts, results.offsets, strict=True)}
        signals, *addresses = inputs.addresses
        addresses = [signals, workspace.ptr, self.indices.data.ptr, *addresses, *results.addresses]
        launch = functools.partial(function, (blocks,), (threads,), (self.source.pack(batch, addresses),))
        kernel = StoppableKernel(self.gpu, signals, launch)
        current_stream = self.xp.cuda.get_current_stream

        def run(_alive: Any = (inputs, workspace)) -> Outputs:  # the kernel holds only their addresses
            with device:
                stream, results.mirror = current_stream(), None
                if stream.ptr != filling.ptr:
                    filling.synchronize()
                if not kernel(stream.ptr):
                    stream.synchronize()  # which raises the error
            return outputs

        return run

    def as_array(self, output: Output) -> Any:
        return output.on_device()

    def to_host(self, output: Output) -> Array:
        return output.on_host(self.host_buffer)

    def free_memory(self) -> int:
        with self.context() as device:
            return int(device.mem_info[0] + self.xp.get_default_memory_pool().free_bytes())
