"""Passes over arrays that have the trajectories on their last axis. One core cannot keep up with the memory."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from solvers.device_arrays import contiguous, dtype_name
from solvers.host_memory import usable_cores
from solvers.validation import Array

_WORTH_A_THREAD, _MOST_THREADS = 2**19, 8  # numbers, and threads


class Column(NamedTuple):
    array: Any  # elements x trajectories, contiguous
    is_whole: bool  # whether no number overflowed or underflowed on the way to its type


def copied(source: Array, n: int, dtype: Any, empty: Callable[..., Array] = np.empty) -> Column:
    """A copy of elements x (1 or `n`) on the host, so that the caller may change its own array afterwards."""
    target = empty((len(source), n), dtype)
    if target.size < 2 * _WORTH_A_THREAD:
        return Column(target, _copy(source, target))
    return Column(target, all(_in_pieces(_copy, np.broadcast_to(source, target.shape), target)))


def column_on_device(xp: Any, source: Any, n: int, dtype: Any, copy: bool) -> Column:
    """As `copied`, for an array of `xp`. Only one that must be copied is checked."""
    target = contiguous(source if source.shape[1] == n else xp.broadcast_to(source, (len(source), n)), dtype, copy)
    if not copy or (dtype_name(source), dtype_name(target)) != ("float64", "float32"):
        return Column(target, True)
    size, limits = abs(source), np.finfo(np.float32)
    lost = ((size > 0) & (size < float(limits.tiny))) | ((size > float(limits.max)) & (size < np.inf))
    return Column(target, not lost.any())


def any_nonzero(array: Array) -> bool:
    if array.size < 2 * _WORTH_A_THREAD:
        return bool(np.count_nonzero(array))
    return any(_in_pieces(np.count_nonzero, array))


def _copy(source: Array, target: Array) -> bool:
    if source.dtype == target.dtype:
        target[:] = source
        return True
    errors = []
    with np.errstate(invalid="ignore", over="call", under="call", call=lambda kind, _: errors.append(kind)):
        target[:] = source
    return not errors


def _in_pieces(function: Callable[..., Any], *arrays: Array) -> list[Any]:
    """`function` of matching pieces of the arrays, the last on this thread."""
    n = arrays[0].shape[-1]
    size = -(-n // min(arrays[0].size // _WORTH_A_THREAD, usable_cores(), _MOST_THREADS))
    *pieces, own = ([array[..., start : start + size] for array in arrays] for start in range(0, n, size))
    others = [_worker(number, os.getpid()).submit(function, *piece) for number, piece in enumerate(pieces)]
    return [function(*own), *(other.result() for other in others)]


@functools.cache
def _worker(number: int, process: int) -> ThreadPoolExecutor:  # threads do not survive a fork
    return ThreadPoolExecutor(1, thread_name_prefix=f"odefleet-copying-{number}")
