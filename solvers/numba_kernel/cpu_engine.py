"""Runs the CPU kernel on threads that take groups of trajectories in turn."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import sys
import time

import numpy as np

from solvers.compiling import compiling, no_garbage_collection
from solvers.engine import Engine, Outputs, Run
from solvers.host_memory import aligned_bytes, usable_cores
from solvers.lowering.lower import VALUE_TYPES, Batch, Lowered
from solvers.numba_kernel.cpu_blocks import ADDRESSES, CACHE_LINE, CURSOR, STOP, Blocks
from solvers.numba_kernel.cpu_crew import Helpers
from solvers.numba_kernel.cpu_loop import Loop
from solvers.numba_kernel.llvm.machine import Library
from solvers.tracing.operations import REAL
from solvers.validation import Array

_GROUP, _MOST_PACKS = 64, 16  # trajectories and packs that take turns
_TURNS_PER_THREAD = 8  # enough to even out step counts, and few enough to cost nothing
_WAKING_SECONDS = 1e-5  # what each further thread costs
_WORTH_HELP = 8  # times that in work, half of which pays for calling the crew at all


def _most_threads() -> int:
    """Numba's setting, found as Numba would if it is not imported: that takes longer than most solves."""
    if config := getattr(sys.modules.get("numba"), "config", None):
        return int(config.NUMBA_NUM_THREADS)
    if (setting := os.environ.get("NUMBA_NUM_THREADS", "").strip()).isdecimal():
        return max(int(setting), 1)
    return usable_cores()


def _threads_worth(seconds: float, most: int) -> int:
    """For that much work. The root minimises each thread's share plus the time to wake them all."""
    wakings = seconds / _WAKING_SECONDS
    return 1 if wakings < _WORTH_HELP else int(min(math.sqrt(wakings), most))


@functools.lru_cache(maxsize=64)
class CpuEngine(Engine):
    xp = np

    def __init__(self, lowered: Lowered, lanes: bool) -> None:
        with compiling("numba"), no_garbage_collection():
            blocks = Blocks(lowered, lanes)
            packs = min(_GROUP // blocks.width, _MOST_PACKS) if lowered.flat else 1
            Loop(blocks, packs).write()
            # A short fixed step gains from having its numbers loaded outside the loop.
            self._library = Library(blocks.module, optimised=("solve",) if "cruise" in lowered.program.blocks else ())
        self.lowered, self.width, self.group = lowered, blocks.width, packs * blocks.width
        self.seconds_per_row = math.inf  # as in the last run
        self._workspace_bytes, self._indices = packs * blocks.pack_bytes, blocks.statements.indices
        self._literals = np.array(list(blocks.literals.values()), lowered.program.dtype)
        self._kernel = self._library.address("solve")
        self._solve = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 7)(self._kernel)

    def compile(self, batch: Batch) -> None:
        """The kernel serves every batch."""

    def upload(self, batch: Batch) -> Run:
        batch = batch.padded(self.width)
        outputs = {name: np.empty(*layout) for name, layout in self.lowered.output_shapes(batch).items()}
        values = [self._reals(batch) if dtype == REAL else batch.values[dtype] for dtype in VALUE_TYPES]
        arrays = [*values, self._indices, *batch.tables, *batch.columns, *outputs.values()]
        words = np.array([0, 0, batch.n, batch.slots, *(array.ctypes.data for array in arrays)], np.int64)

        def run() -> Outputs:
            self._share_out(batch.n, words.copy(), arrays)
            return outputs

        return run

    def _reals(self, batch: Batch) -> Array:
        numbers = np.concatenate([self._literals, batch.values[REAL]])
        repeated = aligned_bytes(numbers.nbytes * self.width, CACHE_LINE).view(numbers.dtype).reshape(-1, self.width)
        repeated[:] = numbers[:, None]
        return repeated

    def _share_out(self, n: int, words: Array, arrays: list[Array]) -> None:
        """Works through the rows, and wakes helpers whenever what is left is worth it."""
        width, group = self.width, self.group
        workspace = aligned_bytes(self._workspace_bytes, CACHE_LINE)
        address, reals = words.ctypes.data, int(words[ADDRESSES])
        work = functools.partial(self._solve, address, workspace.ctypes.data, reals)
        if n == width or (most_threads := _most_threads()) == 1:
            work(n, 1, True)
            return
        unit = group if n >= group * most_threads else width
        size = unit * -(-n // (unit * most_threads * (_TURNS_PER_THREAD if unit == group else 1)))
        portion, rows, seconds, pace = min(group, size), 0, 0.0, self.seconds_per_row
        with Helpers(self._kernel, (address, reals, size), self._workspace_bytes, (self, words, arrays)) as helpers:
            try:
                while (left := n - int(words[CURSOR])) > 0:
                    threads = _threads_worth(left * pace, min(most_threads, -(-left // size)))
                    is_enough = helpers.grow_to(threads - 1)
                    start = time.perf_counter()
                    taken = work(min(portion, size), max(portion // size, 1), True)
                    elapsed = time.perf_counter() - start
                    rows, seconds, pace = rows + taken, seconds + elapsed, max(pace, elapsed / max(taken, 1))
                    portion = min(4 * portion, n * size if is_enough else size)
                helpers.wait()
            finally:
                words[CURSOR], words[STOP] = n, 1  # after Ctrl-C, the helpers give up too
        if rows:
            self.seconds_per_row = seconds / rows
