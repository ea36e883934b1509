"""Runs the CPU kernel on threads that take groups of trajectories in turn."""

from __future__ import annotations

import functools
import math
import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from solvers.engine import Engine, Outputs, Run
from solvers.lowering.lower import Batch, Lowered
from solvers.numba_kernel.cpu_operations import ARITHMETIC
from solvers.numba_kernel.lanes import with_lanes
from solvers.numba_kernel.loading import load
from solvers.numba_kernel.source import PythonSource

_TURNS_PER_THREAD = 8  # enough to even out step counts, and few enough to cost nothing
_WAKING_SECONDS = 5e-5  # what each further thread costs
_BRIEF_SECONDS = 0.02  # the caller notices Ctrl-C only between its portions


@functools.cache
def _worker(number: int, process: int) -> ThreadPoolExecutor:  # threads do not survive a fork
    """Each has its own queue, since threads that share one wake one after another."""
    return ThreadPoolExecutor(1, thread_name_prefix=f"odefleet-{number}")


@functools.lru_cache(maxsize=64)
class CpuEngine(Engine):
    xp = np

    def __init__(self, lowered: Lowered, lanes: bool) -> None:
        self.lowered = lowered
        self.source = with_lanes(lowered) if lanes else PythonSource(lowered)
        self.group = self.source.lanes
        self.seconds_per_row = math.inf  # as in the last run
        self.kernel = numba.njit(load(self.source.text).solve, nogil=True, cache=True, **ARITHMETIC)

    def _arguments(self, batch: Batch) -> tuple[list[Any], Outputs]:
        outputs = {name: np.empty(*layout) for name, layout in self.lowered.output_shapes(batch).items()}
        arrays = [self.source.indices, *batch.tables, *batch.columns, *outputs.values()]
        return self.source.arguments(batch, [array.reshape(-1) for array in arrays]), outputs

    def compile(self, batch: Batch) -> None:
        if not self.kernel.signatures:
            self.kernel(np.zeros(1, np.int64), 0, 0, *self._arguments(batch.resized(1))[0])

    def upload(self, batch: Batch) -> Run:
        batch = batch.padded(self.group)
        arguments, outputs = self._arguments(batch)

        def run() -> Outputs:
            self._share_out(batch.n, arguments)
            return outputs

        return run

    def _share_out(self, n: int, arguments: list[Any]) -> None:
        """Works through the rows, and wakes other threads whenever what is left is worth it."""
        cursor = np.zeros(1, np.int64)
        if n == self.group:
            self.kernel(cursor, n, 1, *arguments)
            return
        most_threads = numba.config.NUMBA_NUM_THREADS
        size = self.group * -(-n // (self.group * most_threads * _TURNS_PER_THREAD))
        others: list[Future[int]] = []
        portion, rows, seconds, pace = self.group, 0, 0.0, self.seconds_per_row
        try:
            while (left := n - int(cursor[0])) > 0:
                # The root minimises each thread's work plus the time to wake them all.
                threads = int(min(math.sqrt(left * pace / _WAKING_SECONDS), most_threads, -(-left // size)))
                for number in range(len(others), threads - 1):
                    others.append(_worker(number, os.getpid()).submit(self.kernel, cursor, size, n, *arguments))
                start = time.perf_counter()
                taken = self.kernel(cursor, min(portion, size), max(portion // size, 1), *arguments)
                elapsed = time.perf_counter() - start
                rows, seconds, pace = rows + taken, seconds + elapsed, max(pace, elapsed / max(taken, 1))
                portion = 4 * portion if elapsed < _BRIEF_SECONDS else max(portion // 4, self.group)
        finally:
            cursor[0] = n  # after Ctrl-C, the others find nothing more to take
        for other in others:
            if not other.cancel():  # one that is not yet awake is not waited for
                other.result()
        if rows:
            self.seconds_per_row = seconds / rows
