"""Compiles the CUDA kernel with numba-cuda and launches it."""

from __future__ import annotations

import functools
import importlib.util
import math
import warnings
from typing import Any

import numpy as np

from solvers.engine import Device, Engine, Outputs, Run
from solvers.errors import BackendUnavailableError
from solvers.lowering.lower import VALUE_TYPES, Batch, Lowered
from solvers.lowering.warps import resident_grid
from solvers.numba_kernel.cuda_source import CudaPythonSource
from solvers.numba_kernel.loading import load
from solvers.tracing.operations import BOOL, INT
from solvers.validation import Array


def why_no_cuda() -> str | None:
    if importlib.util.find_spec("numba_cuda") is None:
        return "numba-cuda is not installed"
    from solvers.numba_kernel.cuda_operations import SIMULATED, cuda

    if SIMULATED:
        return "Numba's CUDA simulator is switched on, and it is no back end: unset NUMBA_ENABLE_CUDASIM"
    return None if cuda.is_available() else "Numba cannot use CUDA"


def signature(lowered: Lowered) -> Any:
    """Fixed types and bare pointers spare each launch most of Numba's work on the arguments."""
    from numba import from_dtype, types

    kinds = {dtype: from_dtype(np.dtype(kind)) for dtype, kind in lowered.types.items()}
    values = [types.UniTuple(kinds[dtype], len(lowered.values[dtype]) + 1) for dtype in VALUE_TYPES]
    arrays = [kinds[dtype][::1] if dtype == BOOL else types.CPointer(kinds[dtype]) for dtype in _array_types(lowered)]
    return types.void(types.int64, types.int64, types.uint32[::1], *values, *arrays)


def _array_types(lowered: Lowered) -> list[str]:
    outputs = (parts[0] for parts in lowered.program.outputs.values())
    return [INT, *(node.dtype for node in (*lowered.tables, *lowered.columns, *outputs))]


@functools.lru_cache(maxsize=64)
class CudaEngine(Engine):
    outputs_on_host = False

    def __init__(self, lowered: Lowered, device: Device, refill: bool | None = None) -> None:
        from solvers.numba_kernel.cuda_operations import SIMULATED, cuda

        self.cuda, self.index, self.simulated = cuda, device.index, SIMULATED
        self.lowered, self.source = lowered, CudaPythonSource(lowered, refill)
        self.most_blocks, self.threads = 2**31, self.source.threads
        solve = load(f"# Launch bounds, which Numba's cache ignores: {self.source.bounds}\n{self.source.text}").solve
        if SIMULATED:
            self.kernel = cuda.jit(solve)
            return
        self._keep_a_context()
        with self.context():
            self.kernel = cuda.jit(signature(lowered), cache=True, launch_bounds=self.source.bounds)(solve)
            spilled, here = self.kernel.get_local_mem_per_thread(), cuda.get_current_device()
            limits = here.MULTIPROCESSOR_COUNT, here.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
        if self.source.refills:
            self.most_blocks, self.threads = resident_grid(self.threads, spilled, *limits)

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
        with self.context(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Grid size")  # a small ensemble is the user's choice
            inputs = (np.zeros(1, np.uint32), self.source.indices, *batch.tables, *batch.columns)
            taken, *arrays = (cuda.to_device(array.reshape(-1)) for array in inputs)
            outputs = {
                name: (cuda.device_array(math.prod(shape), kind), shape) for name, (shape, kind) in layouts.items()
            }
            blocks = -(-batch.n // min(self.source.rows, self.threads))
            launch = self.kernel[min(blocks, self.most_blocks), self.threads]
            cuda.synchronize()
        arrays += [array for array, _ in outputs.values()]
        n, slots, *rest = self.source.arguments(batch, list(map(self._as_argument, arrays)))

        def run(_alive: Any = arrays) -> Outputs:  # the kernel holds only their addresses
            with self.context():
                launch(n, slots, taken, *rest)
                cuda.synchronize()
            return outputs

        return run

    def _as_argument(self, array: Any) -> Any:
        # Numba cannot read a boolean through a pointer.
        return array if self.simulated or array.dtype == bool else array.__cuda_array_interface__["data"][0]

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
