"""Arrays laid end to end in one allocation on a GPU, so that a small solve makes few calls to the driver."""

from __future__ import annotations

import functools
import mmap
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from solvers.cuda_driver import Gpu
from solvers.host_memory import aligned_bytes
from solvers.validation import Array

_ALIGNMENT = 256  # bytes
SCRATCH_BYTES = 2**21  # bytes, for each of a solve's inputs and results
_SMALL = 2**16  # bytes, below which one more copy on the host is quicker than one more call


class Memory(Protocol):
    """An allocation, which lasts as long as this object."""

    @property
    def ptr(self) -> int: ...


class Arena:
    """Making and filling one needs the device's context to be current."""

    def __init__(self, gpu: Gpu, allocate: Callable[[int], Memory], sizes: Iterable[int]) -> None:
        self.gpu, self.offsets, self.size = gpu, [], 0
        for size in sizes:
            self.offsets.append(self.size)
            self.size += -(-int(size) // _ALIGNMENT) * _ALIGNMENT
        self.memory = allocate(max(self.size, _ALIGNMENT))
        start = self.memory.ptr
        self.addresses = [start + offset for offset in self.offsets]
        self.mirror: Array | None = None  # of a small arena; whoever writes to the device resets it

    def fill(self, arrays: Sequence[Array], stream: int) -> bool:
        """Starts to copy to the first places. Gives whether the driver may still be reading the arrays."""
        end = self.offsets[len(arrays) - 1] + arrays[-1].nbytes
        if end >= _SMALL:
            for address, array in zip(self.addresses, arrays, strict=False):
                self.gpu.start_write(address, array.ctypes.data, array.nbytes, stream)
            return True
        joined = bytearray(end)
        for offset, array in zip(self.offsets, arrays, strict=False):
            joined[offset : offset + array.nbytes] = array.data
        self.gpu.start_write(self.addresses[0], bytes(joined), end, stream)  # it takes unpinned bytes at once
        return False

    def read(self, offset: int, shape: tuple[int, ...], dtype: Any) -> Array:
        if self.size >= _SMALL:
            return self.gpu.read(self.addresses[0] + offset, shape, dtype)
        if self.mirror is None:
            self.mirror = self.gpu.read(self.addresses[0], (self.size,), np.uint8)
        return np.ndarray(shape, dtype, self.mirror, offset).copy()


class Output(NamedTuple):
    arena: Arena
    offset: int
    shape: tuple[int, ...]
    dtype: Any

    @property
    def address(self) -> int:
        return self.arena.addresses[0] + self.offset


class Staged(NamedTuple):
    """Memory on the device, and its twin in pinned memory."""

    ptr: int
    on_host: Array


@functools.cache
class Scratch:
    """A GPU's lasting memory for small solves, which take turns with it. Making it needs the context to be current."""

    def __init__(self, gpu: Gpu) -> None:
        self.inputs, self.results = (
            Staged(gpu.allocate_for_good(SCRATCH_BYTES), aligned_bytes(SCRATCH_BYTES, mmap.PAGESIZE)) for _ in range(2)
        )
        self.inputs.on_host[:] = 0
        self.stream, self.lock = gpu.side_stream(-2), threading.Lock()
        # A copy to memory that is not pinned would wait for the kernel, deaf to Ctrl-C.
        self.is_usable = gpu.pin(self.inputs.on_host) and gpu.pin(self.results.on_host)
