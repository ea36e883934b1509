"""Arrays laid end to end in one allocation on the device, so that a small solve makes few calls to the driver."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from solvers.validation import Array

_ALIGNMENT = 256  # bytes
_SMALL = 2**16  # bytes, below which one more copy on the host is quicker than one more call


class Arena:
    """On the current device. Copies go through the current stream."""

    def __init__(self, cupy: Any, sizes: Iterable[int]) -> None:
        self.cupy, self.offsets, self.size = cupy, [], 0
        for size in sizes:
            self.offsets.append(self.size)
            self.size += -(-size // _ALIGNMENT) * _ALIGNMENT
        self.memory = cupy.cuda.alloc(self.size)
        self.addresses = [self.memory.ptr + offset for offset in self.offsets]
        self.mirror: Array | None = None  # of a small arena; whoever writes to the device resets it

    def fill(self, arrays: Sequence[Array]) -> Any:
        """Gives the stream. The driver takes a small arena's bytes at once, so that copy is not waited for."""
        pieces = list(zip(self.offsets, arrays, strict=True))
        if self.size < _SMALL:
            joined = bytearray(self.size)
            for offset, array in pieces:
                joined[offset : offset + array.nbytes] = array.data
            pieces = [(0, np.frombuffer(joined, np.uint8))]
        stream = self.cupy.cuda.get_current_stream()
        for offset, array in pieces:
            (self.memory + offset).copy_from_host_async(array.ctypes.data, array.nbytes, stream)
        if self.size >= _SMALL:
            stream.synchronize()
        return stream

    def read(self, offset: int, shape: tuple[int, ...], dtype: Any, empty: Callable[..., Array]) -> Array:
        if self.size >= _SMALL:
            return self._copied(offset, empty(shape, dtype))
        if self.mirror is None:
            self.mirror = self._copied(0, np.empty(self.size, np.uint8))
        return np.ndarray(shape, dtype, self.mirror, offset).copy()

    def _copied(self, offset: int, array: Array) -> Array:
        stream = self.cupy.cuda.get_current_stream()
        (self.memory + offset).copy_to_host_async(array.ctypes.data, array.nbytes, stream)
        stream.synchronize()
        return array


class Output(NamedTuple):
    arena: Arena
    offset: int
    shape: tuple[int, ...]
    dtype: Any

    def on_host(self, empty: Callable[..., Array]) -> Array:
        return self.arena.read(self.offset, self.shape, self.dtype, empty)

    def on_device(self) -> Any:
        return self.arena.cupy.ndarray(self.shape, self.dtype, self.arena.memory + self.offset)
