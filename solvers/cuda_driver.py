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

# From cuda.h.
_NOT_READY, _NON_BLOCKING, _PORTABLE = 600, 1, 1
_KERNEL_EXEC_TIMEOUT, _SHARED_BYTES_OPTIN, _MAX_DYNAMIC_SHARED_BYTES = 17, 97, 8
_STAY = contextlib.nullcontext()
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
    """A device's primary context, which all four libraries use, and streams that do not wait for theirs."""

    def __init__(self, index: int) -> None:
        self._driver, self._context = _driver(), c_void_p()
        device, timeout, shared = c_int(), c_int(), c_int()
        _check(self._driver.cuDeviceGet(byref(device), index))
        _check(self._driver.cuDeviceGetAttribute(byref(timeout), _KERNEL_EXEC_TIMEOUT, device))
        _check(self._driver.cuDeviceGetAttribute(byref(shared), _SHARED_BYTES_OPTIN, device))
        _check(self._driver.cuDevicePrimaryCtxRetain(byref(self._context), device))
        self.has_watchdog, self.most_shared_bytes = bool(timeout.value), shared.value
        self.pinned = PinnedPool(self.pin, self._unpin)
        self.index, self._side_streams = index, dict[int, int]()
        self._stream = self.side_stream(-1)

    def current(self) -> contextlib.AbstractContextManager[None]:
        """Within it, this thread's calls go to this device."""
        found = c_void_p()
        self._driver.cuCtxGetCurrent(byref(found))
        if found.value == self._context.value:
            return _STAY
        if found.value is None and self.index == 0:  # as any library's first call on a thread does
            _check(self._driver.cuCtxSetCurrent(self._context))
            return _STAY
        return self._pushed()

    @contextlib.contextmanager
    def _pushed(self) -> Iterator[None]:
        _check(self._driver.cuCtxPushCurrent_v2(self._context))
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent_v2(byref(c_void_p()))

    def side_stream(self, number: int) -> int:
        """One that waits for no other."""
        if number not in self._side_streams:
            stream = c_void_p()
            with self._pushed():
                _check(self._driver.cuStreamCreate(byref(stream), _NON_BLOCKING))
            self._side_streams[number] = stream.value or 0
        return self._side_streams[number]

    def pin(self, array: Array) -> bool:
        with self.current():
            return not self._driver.cuMemHostRegister_v2(c_void_p(array.ctypes.data), c_size_t(array.nbytes), _PORTABLE)

    def _unpin(self, array: Array) -> None:
        with self.current():
            self._driver.cuMemHostUnregister(c_void_p(array.ctypes.data))

    def read(self, address: int, shape: tuple[int, ...], dtype: Any) -> Array:
        """Copies a contiguous array that is no longer being written."""
        array = self.pinned.empty(shape, dtype)
        with self.current():
            self.start_read(array.ctypes.data, address, array.nbytes, self._stream)
            self.synchronize(self._stream)
        return array

    def write(self, address: int, array: Array) -> None:
        """Copies to the device at once, even while a kernel runs."""
        with self.current():
            self.start_write(address, array.ctypes.data, array.nbytes, self._stream)
            self.synchronize(self._stream)

    # The rest need the context to be current.

    def allocate_for_good(self, size: int) -> int:
        address = c_void_p()
        _check(self._driver.cuMemAlloc_v2(byref(address), c_size_t(size)))
        return address.value or 0

    def start_read(self, target: int, source: int, size: int, stream: int) -> None:
        _check(self._driver.cuMemcpyDtoHAsync_v2(c_void_p(target), c_void_p(source), c_size_t(size), c_void_p(stream)))

    def start_write(self, target: int, source: int | bytes, size: int, stream: int) -> None:
        data = source if isinstance(source, bytes) else c_void_p(source)
        _check(self._driver.cuMemcpyHtoDAsync_v2(c_void_p(target), data, c_size_t(size), c_void_p(stream)))

    def start_copy(self, target: int, source: int, size: int, stream: int) -> None:
        _check(self._driver.cuMemcpyDtoDAsync_v2(c_void_p(target), c_void_p(source), c_size_t(size), c_void_p(stream)))

    def synchronize(self, stream: int) -> None:
        _check(self._driver.cuStreamSynchronize(c_void_p(stream)))

    def function_of(self, kernel: int) -> int:
        """The `CUfunction` of a `CUkernel`."""
        function = c_void_p()
        _check(self._driver.cuKernelGetFunction(byref(function), c_void_p(kernel)))
        return function.value or 0

    def allow_shared_memory(self, function: int, size: int) -> None:
        """A kernel gets more than 48 KiB only on request."""
        if size:
            _check(self._driver.cuFuncSetAttribute(c_void_p(function), _MAX_DYNAMIC_SHARED_BYTES, size))

    def launcher(self, function: int, blocks: int, threads: int, shared: int, pointers: Array) -> Callable[[int], None]:
        """What starts a kernel in a stream. `pointers` to its arguments, and those, must outlive it."""
        launch, handle, arguments = self._driver.cuLaunchKernel, c_void_p(function), c_void_p(pointers.ctypes.data)
        sizes = int(blocks), 1, 1, int(threads), 1, 1, shared
        return lambda stream: _check(launch(handle, *sizes, c_void_p(stream), arguments, None))

    def wait(self, stream: int) -> None:
        """As `synchronize`, but open to Ctrl-C."""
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
        _check(status)


class StoppableKernel:
    """Launches a kernel and waits for it. On Ctrl-C, it sets the stop flag in the kernel's signals."""

    def __init__(self, gpu: Gpu, signals: int, start: Callable[[int], None]) -> None:
        self._gpu, self._signals, self.start, self._was_stopped = gpu, signals, start, False

    def __call__(self, stream: int, meanwhile: Callable[[], None] | None = None) -> None:
        if self._was_stopped:
            self._gpu.wait(stream)
            self._gpu.write(self._signals, np.zeros(SIGNALS, np.uint32))
            self._was_stopped = False
        try:
            self.start(stream)
            if meanwhile:
                meanwhile()
            self._gpu.wait(stream)
        except BaseException:
            self.stop()
            with contextlib.suppress(RuntimeError):
                self._gpu.wait(stream)
            raise

    def stop(self) -> None:
        self._was_stopped, flag = True, np.ones(1, np.uint32)
        with contextlib.suppress(RuntimeError):  # a failed device must not hide the first error
            self._gpu.write(self._signals + STOP * flag.itemsize, flag)
