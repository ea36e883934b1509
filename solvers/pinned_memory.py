"""Host arrays that a GPU copies to and from at full speed. Pinning is slow, so their memory is used again."""

from __future__ import annotations

import ctypes
import math
import mmap
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.host_memory import aligned_bytes, available_bytes
from solvers.validation import Array

_MOST_PINNED = 2**32  # bytes in all, and no more than a quarter of what was free
WORTH_PINNING = range(2**20, _MOST_PINNED // 2)  # bytes; the last solution is usually still held during the next solve


class PinnedPool:
    """The memory is the host's own, so an array outlives the device's context, and serves even if `pin` fails."""

    def __init__(self, pin: Callable[[Array], Any], unpin: Callable[[Array], Any]) -> None:
        self._pin, self._unpin, self._lock = pin, unpin, threading.Lock()
        self._idle: list[Array] = []  # the garbage collector appends to it, so without the lock
        self._room = min(_MOST_PINNED, available_bytes() // 4)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        count = math.prod(shape)
        size = count * np.dtype(dtype).itemsize
        block = self._block(size) if size in WORTH_PINNING else None
        if block is None:
            return np.empty(shape, dtype)
        loan = (ctypes.c_char * block.size).from_buffer(block.data)  # every view of the array keeps it alive
        weakref.finalize(loan, self._idle.append, block)
        array: Array = np.frombuffer(memoryview(loan), dtype, count)
        return array.reshape(shape)

    def _block(self, size: int) -> Array | None:
        step = 1 << size.bit_length() - 4  # few sizes, which waste an eighth at most
        size = -(-size // step) * step
        with self._lock:
            for position, block in enumerate(self._idle):
                if block.size == size:
                    return self._idle.pop(position)
            while self._idle and size > self._room:
                block = self._idle.pop(0)
                self._unpin(block)
                self._room += block.size
            if size > self._room:
                return None
            block = aligned_bytes(size, mmap.PAGESIZE)
            self._pin(block)
            self._room -= size
            return block
