"""Compiles the CUDA kernel with numba-cuda and launches it."""

from __future__ import annotations

import functools
import importlib.util
import warnings
from typing import Any

import numpy as np

from solvers.engine import Device, Engine, Outputs, Run
from solvers.errors import BackendUnavailableError
from solvers.lowering.lower import Batch, Lowered
from solvers.lowering.warps import resident_grid
from solvers.numba_kernel.cuda_source import CudaPythonSource
from solvers.numba_kernel.loading import load
from solvers.validation import Array


def why_no_cuda() -> str | None:
    if importlib.util.find_spec("numba_cuda") is None:
        return "numba-cuda is not installed"
    from solvers.numba_kernel.cuda_operations import SIMULATED, cuda

    if SIMULATED:
        return "Numba's CUDA simulator is switched on, and it is no back end: unset NUMBA_ENABLE_CUDASIM"
    return None if cuda.is_available() else "Numba cannot use CUDA"


@functools.lru_cache(maxsize=64)
class CudaEngine(Engine):
    def __init__(self, lowered: Lowered, device: Device, refill: bool = True) -> None:
        from solvers.numba_kernel.cuda_operations import SIMULATED, cuda

        self.cuda, self.index = cuda, device.index
        self.lowered = lowered
        self.source = CudaPythonSource(lowered, refill)
        bounds = {} if SIMULATED else {"launch_bounds": self.source.bounds}  # known bounds save registers
        self.kernel = cuda.jit(load(self.source.text).solve, cache=True, **bounds)
        self.compiled, self.simulated = False, SIMULATED
        self.most_blocks, self.threads = 2**31, self.source.threads

    @property
    def xp(self) -> Any:  # type: ignore[override]
        """Numba's device arrays have neither operators nor DLPack, so they are lent to CuPy."""
        if importlib.util.find_spec("cupy") is None:
            raise BackendUnavailableError("numba on CUDA needs CuPy for on_device and for statistics of the ensemble")
        return importlib.import_module("cupy")

    def context(self) -> Any:
        return self.cuda.gpus[self.index]

    def compile(self, batch: Batch) -> None:
        if not self.simulated:
            # Leaving `context` must not leave the thread without one, since CuPy looks only once.
            with self.cuda.cudadrv.driver.driver.get_active_context() as active:
                if not active:
                    self.cuda.select_device(self.index)
        if not self.compiled:
            self._launcher(batch.resized(1), rows=0)()
            self.compiled = True
            if self.source.refills and not self.simulated:
                with self.context():
                    device, (spilled,) = self.cuda.get_current_device(), self.kernel.get_local_mem_per_thread().values()
                    limits = device.MULTIPROCESSOR_COUNT, device.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
                self.most_blocks, self.threads = resident_grid(self.threads, spilled, *limits)

    def upload(self, batch: Batch) -> Run:
        return self._launcher(batch, batch.n)

    def _launcher(self, batch: Batch, rows: int) -> Run:
        cuda = self.cuda
        with self.context(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Grid size")  # a small ensemble is the user's choice
            inputs = [
                cuda.to_device(array.reshape(-1)) for array in (self.source.indices, *batch.tables, *batch.columns)
            ]
            layouts = self.lowered.output_shapes(batch)
            flat = {name: cuda.device_array(int(np.prod(shape)), dtype) for name, (shape, dtype) in layouts.items()}
            outputs = {name: (flat[name], shape) for name, (shape, _) in layouts.items()}
            _, slots, *rest = self.source.arguments(batch, [*inputs, *flat.values()])
            arguments = [rows, slots, cuda.to_device(np.zeros(1, np.uint32)), *rest]
            blocks = -(-batch.n // min(self.source.rows, self.threads))
            launch = self.kernel[min(blocks, self.most_blocks), self.threads]
            cuda.synchronize()

        def run() -> Outputs:
            with self.context():
                launch(*arguments)
                cuda.synchronize()
            return outputs

        return run

    def as_array(self, output: Any) -> Any:
        return self.xp.asarray(output[0]).reshape(output[1])

    def to_host(self, output: Any) -> Array:
        array: Array = output[0].copy_to_host().reshape(output[1])
        return array

    def free_memory(self) -> int:
        with self.context():
            context = self.cuda.current_context()
            context.deallocations.clear()  # Numba puts off freeing
            return int(context.get_memory_info().free)
