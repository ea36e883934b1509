"""The few calls to NVIDIA's driver that the back ends share, and that their libraries do not all offer."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from solvers.errors import warn
from solvers.lowering.warps import SIGNALS, STOP
from solvers.pinned_memory import PinnedPool
from solvers.validation import Array

_NOT_READY, _NON_BLOCKING, _PORTABLE, _KERNEL_EXEC_TIMEOUT = 600, 1, 1, 17  # from cuda.h
_SPINNING_SECONDS, _LONGEST_SLEEP = 0.05, 0.02
_LATENESS = 0.005  # the share of a long kernel's time that sleeping may add
_WATCHDOG_SECONDS = 1.0  # Windows ends a kernel after two


@functools.cache
def _driver() -> Any:
    """None if there is none that works."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) else driver


@functools.cache
def device_count() -> int:
    count = c_int()
    return 0 if _driver() is None or _driver().cuDeviceGetCount(byref(count)) else count.value


def _check(status: int) -> None:
    if status:
        name = ctypes.c_char_p()
        _driver().cuGetErrorName(status, byref(name))
        raise RuntimeError(f"NVIDIA's driver reports {name.value.decode() if name.value else status}")


@functools.cache
class Gpu:
    """A device's primary context, which all four libraries use, and a stream that does not wait for theirs."""

    def __init__(self, index: int) -> None:
        self._driver, self._context, self._stream = _driver(), c_void_p(), c_void_p()
        device, timeout = c_int(), c_int()
        _check(self._driver.cuDeviceGet(byref(device), index))
        _check(self._driver.cuDeviceGetAttribute(byref(timeout), _KERNEL_EXEC_TIMEOUT, device))
        _check(self._driver.cuDevicePrimaryCtxRetain(byref(self._context), device))
        self.has_watchdog = bool(timeout.value)
        self.pinned = PinnedPool(self._pin, self._unpin)
        with self._current():
            _check(self._driver.cuStreamCreate(byref(self._stream), _NON_BLOCKING))

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        _check(self._driver.cuCtxPushCurrent_v2(self._context))
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent_v2(byref(c_void_p()))

    def _pin(self, array: Array) -> None:
        with self._current():
            self._driver.cuMemHostRegister_v2(c_void_p(array.ctypes.data), c_size_t(array.nbytes), _PORTABLE)

    def _unpin(self, array: Array) -> None:
        with self._current():
            self._driver.cuMemHostUnregister(c_void_p(array.ctypes.data))

    def read(self, address: int, shape: tuple[int, ...], dtype: Any) -> Array:
        """Copies a contiguous array that is no longer being written."""
        array = self.pinned.empty(shape, dtype)
        with self._current():
            target, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
            _check(self._driver.cuMemcpyDtoHAsync_v2(target, c_void_p(address), size, self._stream))
            _check(self._driver.cuStreamSynchronize(self._stream))
        return array

    def write(self, address: int, array: Array) -> None:
        """Copies to the device at once, even while a kernel runs."""
        with self._current():
            source, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
            _check(self._driver.cuMemcpyHtoDAsync_v2(c_void_p(address), source, size, self._stream))
            _check(self._driver.cuStreamSynchronize(self._stream))

    def wait(self, stream: int) -> bool:
        """Whether the stream's work ended well. It is as the driver's own wait, but open to Ctrl-C."""
        handle, query = c_void_p(stream), self._driver.cuStreamQuery
        start, must_warn = time.perf_counter(), self.has_watchdog
        while (status := query(handle)) == _NOT_READY:
            elapsed = time.perf_counter() - start
            if elapsed > _SPINNING_SECONDS:
                time.sleep(min(_LATENESS * elapsed, _LONGEST_SLEEP))
            if must_warn and elapsed > _WATCHDOG_SECONDS:
                must_warn = False
                warn(
                    "this GPU drives a display, so the system may end a kernel that runs for a few seconds, and this "
                    "one has run for a second; if the solve fails, lower chunk_size, or use another GPU or the CPU"
                )
        return not status


class StoppableKernel:
    """Launches a kernel and waits for it. On Ctrl-C, it sets the stop flag in the kernel's signals."""

    def __init__(self, gpu: Gpu, signals: int, launch: Callable[[], Any]) -> None:
        self._gpu, self._signals, self._launch, self._was_stopped = gpu, signals, launch, False

    def __call__(self, stream: int) -> bool:
        """Whether it ended well. An error is left for the stream's library to report."""
        if self._was_stopped:
            self._gpu.wait(stream)
            self._gpu.write(self._signals, np.zeros(SIGNALS, np.uint32))
            self._was_stopped = False
        try:
            self._launch()
            return self._gpu.wait(stream)
        except BaseException:
            self._was_stopped, flag = True, np.ones(1, np.uint32)
            with contextlib.suppress(RuntimeError):  # a failed device must not hide the first error
                self._gpu.write(self._signals + STOP * flag.itemsize, flag)
                self._gpu.wait(stream)
            raise
