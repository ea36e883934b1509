"""Compiles the CUDA kernel with numba-cuda, and lends it Numba's memory."""

from __future__ import annotations

import functools
import importlib.util
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from solvers.compiling import compiling, interruptibly
from solvers.cuda_driver import Gpu
from solvers.device_memory import Memory, Output
from solvers.engine import Device
from solvers.errors import BackendUnavailableError
from solvers.kernel_engine import Kernel, KernelEngine
from solvers.lowering.lower import VALUE_TYPES, Batch, Lowered
from solvers.lowering.warps import SIGNALS, resident_grid
from solvers.numba_kernel.cuda_source import CudaPythonSource
from solvers.validation import Array

_MOST_KEPT = 2**28  # bytes in one block


def why_no_cuda() -> str | None:
    if importlib.util.find_spec("numba_cuda") is None:
        return "numba-cuda is not installed"
    from solvers.numba_kernel.cuda_operations import SIMULATED, cuda

    if SIMULATED:
        return "Numba's CUDA simulator is switched on, and it is no back end: unset NUMBA_ENABLE_CUDASIM"
    return None if cuda.is_available() else "Numba cannot use CUDA"


class Arguments:
    """The parameters of `cuda_compiling.signature` as Numba lays them out: it takes tuples and arrays apart."""

    def __init__(self, lowered: Lowered) -> None:
        arrays = 1 + len(lowered.tables) + len(lowered.columns) + len(lowered.program.outputs)
        fields = [("words", np.uint64, len(self._words(0, 0, 0)) + 1 + arrays)]
        fields += [(dtype, lowered.types[dtype], len(lowered.values[dtype]) + 1) for dtype in VALUE_TYPES]
        self.layout = np.dtype([(name, kind, (count,)) for name, kind, count in fields], align=True)
        starts = [(self.layout.fields[name][1], np.dtype(kind).itemsize, count) for name, kind, count in fields]  # type: ignore[index]
        self.offsets = np.array([start + size * i for start, size, count in starts for i in range(count)], np.uint64)

    def pack(self, batch: Batch, addresses: Sequence[int]) -> Array:
        words = [*self._words(batch.n, batch.slots, addresses[0]), *addresses[1:]]
        return np.array([(words, *(batch.values[dtype] for dtype in VALUE_TYPES))], self.layout)

    @staticmethod
    def _words(n: int, slots: int, signals: int) -> tuple[int, ...]:
        # An array is two unused pointers, its size, its item size, its address, its shape and its strides.
        return n, slots, 0, 0, SIGNALS, 4, signals, SIGNALS, 4


class BlockPool:
    """Numba asks the driver for every allocation, which takes longer than a small solve. This keeps the last ones."""

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        self._allocate, self._lock = allocate, threading.Lock()
        self.idle: list[tuple[int, Any]] = []  # the garbage collector appends to it, so without the lock

    def lend(self, size: int) -> Loan:
        with self._lock:
            for position, (kept, _) in enumerate(self.idle):
                if kept == size:
                    return Loan(self, *self.idle.pop(position))
            self.idle.clear()
        return Loan(self, size, self._allocate(size))


class Loan:
    def __init__(self, pool: BlockPool, size: int, block: Any) -> None:
        self._pool, self._size, self._block, self._is_kept = pool, size, block, size <= _MOST_KEPT
        self.ptr = int(block.device_pointer_value)

    def __del__(self) -> None:
        if self._is_kept:
            self._pool.idle.append((self._size, self._block))


@functools.cache
def _pool(index: int) -> BlockPool:
    from solvers.numba_kernel.cuda_operations import cuda

    return BlockPool(lambda size: cuda.current_context(index).memalloc(size))


@functools.lru_cache(maxsize=64)
class CudaEngine(KernelEngine):
    def __init__(self, lowered: Lowered, device: Device, refill: bool | None = None) -> None:
        from solvers.numba_kernel.cuda_operations import cuda

        self.cuda, self.index = cuda, device.index
        self.lowered, self.source = lowered, CudaPythonSource(lowered, refill)
        self.working_bytes = self.source.workspace_bytes * self.source.threads // self.source.rows
        self._arguments = Arguments(lowered)
        self.argument_offsets = self._arguments.offsets
        self._keep_a_context()
        self.gpu = Gpu(self.index)
        with compiling("numba"):
            self._kernel = interruptibly(self._compiled)
        self.set_up_memory()

    def _compiled(self) -> Kernel:
        from solvers.numba_kernel.cuda_compiling import cached_kernel

        with self.cuda.gpus[self.index]:
            source, here = self.source, self.cuda.get_current_device()
            dispatcher = cached_kernel(source, here.compute_capability)
            (compiled,) = dispatcher.overloads.values()
            function = self.gpu.function_of(int(compiled.library.get_cufunc().handle))
            self.gpu.allow_shared_memory(function, source.shared_bytes)
            if not source.takes_rows:
                return Kernel(function, dispatcher, source.threads, source.rows)
            limits = here.MULTIPROCESSOR_COUNT, here.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
            blocks, threads = resident_grid(source.threads, dispatcher.get_local_mem_per_thread(), *limits)
            return Kernel(function, dispatcher, threads, source.rows, blocks)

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

    def can_read(self, array: Any) -> bool:
        return super().can_read(array) and bool("cupy" in sys.modules or importlib.util.find_spec("cupy"))

    def context(self) -> Any:
        return self.gpu.current()

    def kernel_for(self, batch: Batch) -> Kernel:
        return self._kernel

    def allocate(self, size: int) -> Memory:
        return _pool(self.index).lend(size)

    def pack(self, batch: Batch, addresses: Sequence[int]) -> Array:
        return self._arguments.pack(batch, addresses)

    def stream(self) -> int:
        """Numba has no current stream, so it is that of CuPy, whose arrays come and go."""
        cupy = sys.modules.get("cupy")
        return int(cupy.cuda.get_current_stream(self.index).ptr) if hasattr(cupy, "ndarray") else 0  # type: ignore[union-attr]

    def as_array(self, output: Output) -> Any:
        cuda, arena = self.xp.cuda, output.arena
        memory = cuda.UnownedMemory(arena.memory.ptr, arena.size, arena.memory, self.index)
        return self.xp.ndarray(output.shape, output.dtype, cuda.MemoryPointer(memory, output.offset))

    def free_memory(self) -> int:
        kept = sum(size for size, _ in list(_pool(self.index).idle))
        with self.context():
            context = self.cuda.current_context()
            context.deallocations.clear()  # Numba puts off freeing
            return int(context.get_memory_info().free) + kept
