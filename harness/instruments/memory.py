"""The peak memory of a stretch of work, as each framework's allocator reports it."""

from __future__ import annotations

import contextlib
import ctypes
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

__all__ = ["watch"]

Reading = Callable[[], int]


def watch(frameworks: Iterable[str], device: str) -> Callable[[], int | None]:
    """Start watching. The result reads the peak since, in bytes, or None where it cannot be known."""
    try:
        readings = [_resident()] if device == "cpu" else [_GPU[framework]() for framework in frameworks]
    except Exception:  # a gauge that fails must not cost the timing
        return lambda: None

    def peak() -> int | None:
        with contextlib.suppress(Exception):
            peaks = [int(reading()) for reading in readings]
            return sum(peaks) if min(peaks, default=0) > 0 else None
        return None

    return peak


def _resident() -> Reading:
    """Growth of this process's resident set, on Linux."""

    def status(key: str) -> int:
        return 1024 * int(re.findall(rf"{key}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0])

    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # or freed memory that glibc kept would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = status("VmRSS")
    return lambda: status("VmHWM") - before


def _jax() -> Reading:
    """XLA's peak cannot be reset, so it is known only if it rises, as it does from one size to the next."""
    import jax

    def peak() -> int:
        return int(jax.devices("cuda")[0].memory_stats()["peak_bytes_in_use"])

    before = peak()
    return lambda: peak() if peak() > before else 0


def _torch() -> Reading:
    import torch

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return torch.cuda.max_memory_allocated


def _cupy() -> Reading:
    """The pool keeps what is freed, so its size is its peak."""
    import cupy

    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    return pool.total_bytes


def _numba() -> Reading:
    """What is allocated after the solve: a kernel frees nothing on the way."""
    cuda = sys.modules["numba.cuda"]  # not imported for cubie, which brings a copy and an allocator of its own
    manager = cuda.current_context().memory_manager
    return lambda: sum(getattr(block, "size", 0) for block in list(manager.allocations.values()))


_GPU: dict[str, Callable[[], Reading]] = {"jax": _jax, "torch": _torch, "cupy": _cupy, "numba": _numba}
