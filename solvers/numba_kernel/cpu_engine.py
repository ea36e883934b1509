"""Runs the CPU kernel on threads that take groups of trajectories in turn."""

from __future__ import annotations

import functools
import os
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


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:  # threads do not survive a fork
    return ThreadPoolExecutor(threads, thread_name_prefix="odefleet")


@functools.lru_cache(maxsize=64)
class CpuEngine(Engine):
    xp = np

    def __init__(self, lowered: Lowered, lanes: bool) -> None:
        self.lowered = lowered
        self.source = with_lanes(lowered) if lanes else PythonSource(lowered)
        self.group = self.source.lanes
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
        threads = numba.config.NUMBA_NUM_THREADS
        size = self.group * -(-batch.n // (self.group * threads * _TASKS_PER_THREAD))

        def task(first: int) -> None:
            self.kernel(first, min(first + size, batch.n), *arguments)

        def run() -> Outputs:
            firsts = range(0, batch.n, size)
            list((_pool(threads, os.getpid()).map if len(firsts) > 1 and threads > 1 else map)(task, firsts))
            return outputs

        return run
