"""Passes over arrays that have the trajectories on their last axis. One core cannot keep up with the memory."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from solvers.device_arrays import contiguous, dtype_name
from solvers.host_memory import usable_cores
from solvers.validation import Array

_WORTH_A_THREAD, _MOST_THREADS = 2**19, 8  # numbers, and threads
_TURNS = itertools.count()


class Column(NamedTuple):
    array: Any  # elements x trajectories, contiguous
    is_whole: bool  # whether no number overflowed or underflowed on the way to its type


def copied(source: Array, n: int, dtype: Any, empty: Callable[..., Array] = np.empty) -> Column:
    """A copy of elements x (1 or `n`) on the host, so that the caller may change its own array afterwards."""
    if len(source) * n >= 2 * _WORTH_A_THREAD:
        return start_copying(source, n, dtype, empty)()
    target = empty((len(source), n), dtype)
    return Column(target, _copy(source, target))


def start_copying(source: Array, n: int, dtype: Any, empty: Callable[..., Array]) -> Callable[[], Column]:
    """`copied`, on other threads and after their earlier work. The result waits for it."""
    target = empty((len(source), n), dtype)
    pieces = _in_pieces(_copy, np.broadcast_to(source, target.shape), target)
    return lambda: Column(target, all([piece.result() for piece in pieces]))  # noqa: C419 (all must end)


def column_on_device(xp: Any, source: Any, n: int, dtype: Any, copy: bool) -> Column:
    """As `copied`, for an array of `xp`. Only one that must be copied is checked."""
    target = contiguous(source if source.shape[1] == n else xp.broadcast_to(source, (len(source), n)), dtype, copy)
    if not copy or (dtype_name(source), dtype_name(target)) != ("float64", "float32"):
        return Column(target, True)
    size, limits = abs(source), np.finfo(np.float32)
    lost = ((size > 0) & (size < float(limits.tiny))) | ((size > float(limits.max)) & (size < np.inf))
    return Column(target, not lost.any())


def any_nonzero(array: Array) -> bool:
    return bool(np.count_nonzero(array)) if array.size < 2 * _WORTH_A_THREAD else start_finding_nonzero(array)()


def start_finding_nonzero(array: Array) -> Callable[[], bool]:
    """`any_nonzero`, on other threads. The result waits for it."""
    pieces = _in_pieces(np.count_nonzero, array)
    return lambda: any(piece.result() for piece in pieces)


def _copy(source: Array, target: Array) -> bool:
    if source.dtype == target.dtype:
        target[:] = source
        return True
    try:
        _cast(source, target)
    except FloatingPointError:
        with np.errstate(all="ignore"):
            target[:] = source
        return False
    return True


@np.errstate(invalid="ignore", over="raise", under="raise")
def _cast(source: Array, target: Array) -> None:
    target[:] = source


def _in_pieces(function: Callable[..., Any], *arrays: Array) -> list[Future[Any]]:
    """Starts `function` on matching pieces of the arrays. The threads take turns, so several short calls use all."""
    n, workers = arrays[0].shape[-1], min(usable_cores(), _MOST_THREADS)
    size = -(-n // max(min(arrays[0].size // _WORTH_A_THREAD, workers), 1))
    pieces = ([array[..., start : start + size] for array in arrays] for start in range(0, n, size))
    return [_worker(next(_TURNS) % workers, os.getpid()).submit(function, *piece) for piece in pieces]


@functools.cache
def _worker(number: int, process: int) -> ThreadPoolExecutor:  # threads do not survive a fork
    return ThreadPoolExecutor(1, thread_name_prefix=f"odefleet-copying-{number}")
