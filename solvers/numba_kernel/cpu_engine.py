"""Runs the CPU kernel on threads that take groups of trajectories in turn."""

from __future__ import annotations

import collections
import functools
import math
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from solvers.engine import Engine, Outputs, Run
from solvers.lowering.lower import Batch, Lowered
from solvers.numba_kernel.cpu_operations import ARITHMETIC
from solvers.numba_kernel.lanes import with_lanes
from solvers.numba_kernel.loading import load
from solvers.numba_kernel.source import PythonSource

_TASKS_PER_THREAD = 4  # enough to even out step counts, and few enough to cost nothing
_LEAST_WORK = 1e-4  # seconds; a thread with less to do costs more to wake than it saves


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:  # threads do not survive a fork
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="odefleet")


@functools.lru_cache(maxsize=64)
class CpuEngine(Engine):
    xp = np

    def __init__(self, lowered: Lowered, lanes: bool) -> None:
        self.lowered = lowered
        self.source = with_lanes(lowered) if lanes else PythonSource(lowered)
        self.group = self.source.lanes
        self.seconds_per_group = math.inf  # as in the last run
        self.kernel = numba.njit(load(self.source.text).solve, nogil=True, cache=True, **ARITHMETIC)

    def _arguments(self, batch: Batch) -> tuple[list[Any], Outputs]:
        outputs = {name: np.empty(*layout) for name, layout in self.lowered.output_shapes(batch).items()}
        arrays = [self.source.indices, *batch.tables, *batch.columns, *outputs.values()]
        return self.source.arguments(batch, [array.reshape(-1) for array in arrays]), outputs

    def compile(self, batch: Batch) -> None:
        if not self.kernel.signatures:
            self.kernel(0, 0, *self._arguments(batch.resized(1))[0])

    def upload(self, batch: Batch) -> Run:
        batch = batch.padded(self.group)
        arguments, outputs = self._arguments(batch)

        def work(firsts: Iterator[int], size: int) -> float:
            start = time.perf_counter()
            for first in firsts:
                self.kernel(first, min(first + size, batch.n), *arguments)
            return time.perf_counter() - start

        def run() -> Outputs:
            done = 0
            if self.seconds_per_group < _LEAST_WORK:  # the last run was quick, but this one's span may be longer
                self.seconds_per_group, done = work(iter([0]), self.group), self.group
            groups = -((done - batch.n) // self.group)
            if not groups:
                return outputs
            worth_waking = groups * self.seconds_per_group / _LEAST_WORK
            threads = max(1, int(min(numba.config.NUMBA_NUM_THREADS, groups, worth_waking)))
            size = self.group * -(-groups // (threads * _TASKS_PER_THREAD if threads > 1 else 1))
            firsts = iter(range(done, batch.n, size))  # shared: each thread takes the next task when it is free
            others = [_pool(os.getpid()).submit(work, firsts, size) for _ in range(threads - 1)]
            try:
                seconds = work(firsts, size)
            finally:
                collections.deque(firsts, maxlen=0)  # after Ctrl-C, leave the others nothing more to take
            self.seconds_per_group = (seconds + sum(other.result() for other in others)) / groups
            return outputs

        return run
