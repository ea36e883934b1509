"""Compiles the CUDA kernel with numba-cuda and launches it."""

from __future__ import annotations

import functools
import importlib.util
import math
import threading
from typing import Any

import numpy as np

from solvers.compiling import compiling, interruptibly
from solvers.cuda_driver import Gpu, StoppableKernel
from solvers.engine import Device, Engine, Outputs, Run
from solvers.errors import BackendUnavailableError
from solvers.lowering.lower import VALUE_TYPES, Batch, Lowered
from solvers.lowering.warps import SIGNALS, resident_grid, whole_warps
from solvers.numba_kernel.cuda_source import CudaPythonSource, defined
from solvers.validation import Array

_CONFIGURING = threading.Lock()


def why_no_cuda() -> str | None:
    if importlib.util.find_spec("numba_cuda") is None:
        return "numba-cuda is not installed"
    from solvers.numba_kernel.cuda_operations import SIMULATED, cuda

    if SIMULATED:
        return "Numba's CUDA simulator is switched on, and it is no back end: unset NUMBA_ENABLE_CUDASIM"
    return None if cuda.is_available() else "Numba cannot use CUDA"


@functools.lru_cache(maxsize=64)
class CudaEngine(Engine):
    def __init__(self, lowered: Lowered, device: Device, refill: bool | None = None) -> None:
        from solvers.numba_kernel.cuda_operations import SIMULATED, cuda

        self.cuda, self.index, self.simulated = cuda, device.index, SIMULATED
        self.lowered, self.source = lowered, CudaPythonSource(lowered, refill)
        self.most_blocks, self.threads = 2**31, self.source.threads
        self.working_bytes = self.source.workspace_bytes * self.source.threads // self.source.rows
        if SIMULATED:
            self.kernel = cuda.jit(defined(self.source.with_blocks(), {}))
            return
        self._keep_a_context()
        with compiling("numba"):
            self.kernel = interruptibly(self._compiled)
        with self.context():
            self.gpu, here, spilled = Gpu(self.index), cuda.get_current_device(), self.kernel.get_local_mem_per_thread()
            limits = here.MULTIPROCESSOR_COUNT, here.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
        if self.source.refills:
            self.most_blocks, self.threads = resident_grid(self.threads, spilled, *limits)

    def _compiled(self) -> Any:
        from solvers.numba_kernel.cuda_compiling import cached_kernel

        with self.context():
            return cached_kernel(self.source, self.cuda.get_current_device().compute_capability)

    def _keep_a_context(self) -> None:
        """Leaving `context` must not leave the thread without one, since CuPy looks for one only once."""
        with self.cuda.cudadrv.driver.driver.get_active_context() as active:
            if not active:
                self.cuda.select_device(self.index)

    @property
    def xp(self) -> Any:  # type: ignore[override]
        """Numba's device arrays have neither operators nor DLPack, so they are lent to CuPy."""
        if importlib.util.find_spec("cupy") is None:
            raise BackendUnavailableError("numba on CUDA needs CuPy for on_device and for statistics of the ensemble")
        return importlib.import_module("cupy")

    def context(self) -> Any:
        return self.cuda.gpus[self.index]

    def compile(self, batch: Batch) -> None:
        """The kernel serves every batch."""

    def upload(self, batch: Batch) -> Run:
        cuda, layouts = self.cuda, self.lowered.output_shapes(batch)
        blocks = min(-(-batch.n // min(self.source.rows, self.threads)), self.most_blocks)
        with self.context():
            inputs = (np.zeros(SIGNALS, np.uint32), self.source.indices, *batch.tables, *batch.columns)
            signals, *arrays = (cuda.to_device(array.reshape(-1)) for array in inputs)
            outputs = {
                name: (cuda.device_array(math.prod(shape), kind), shape) for name, (shape, kind) in layouts.items()
            }
            room = self.source.workspace_bytes * whole_warps(blocks * self.threads)
            workspace = cuda.device_array(room, np.uint8) if room else signals
            cuda.synchronize()
        arrays += [array for array, _ in outputs.values()]
        values = [tuple(batch.values[dtype]) for dtype in VALUE_TYPES]
        addresses = self._address(workspace), tuple(map(self._address, arrays))
        launch = functools.partial(self._configured(blocks), batch.n, batch.slots, signals, *addresses, *values)
        kernel = StoppableKernel(self.gpu, self._address(signals), launch) if self.gpu else lambda _: launch()

        def run(_alive: Any = (arrays, workspace)) -> Outputs:  # the kernel holds only their addresses
            with self.context():
                kernel(0)
                cuda.synchronize()
            return outputs

        return run

    def _configured(self, blocks: int) -> Any:
        """Without Numba's warning of a small grid, since a small ensemble is the user's choice."""
        from numba.cuda.core import config

        with _CONFIGURING, self.context():
            before, config.CUDA_LOW_OCCUPANCY_WARNINGS = config.CUDA_LOW_OCCUPANCY_WARNINGS, 0
            try:
                return self.kernel[blocks, self.threads]
            finally:
                config.CUDA_LOW_OCCUPANCY_WARNINGS = before

    def _address(self, array: Any) -> Any:
        return array if self.simulated else array.__cuda_array_interface__["data"][0]

    def as_array(self, output: Any) -> Any:
        return self.xp.asarray(output[0]).reshape(output[1])

    def to_host(self, output: Any) -> Array:
        on_device, shape = output
        array = self.host_buffer(shape, on_device.dtype)
        on_device.copy_to_host(array.reshape(-1))
        return array

    def free_memory(self) -> int:
        with self.context():
            context = self.cuda.current_context()
            context.deallocations.clear()  # Numba puts off freeing
            return int(context.get_memory_info().free)
