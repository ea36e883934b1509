"""What the peers that take one trajectory, or a few, at a time share: a loop over the rows in a process a core."""

from __future__ import annotations

import math
import mmap
import multiprocessing
import weakref
from collections.abc import Callable

import numpy as np

from harness.accuracy.timeline import saves_of
from harness.workload import Outcome, Workload
from solvers.validation import Array

CHUNKS = 8  # for each process, so that none waits long for the slowest

_work: list[Callable[[slice], None]] = []  # of a forked process


class OnCores:
    """`solve_rows(rows, saves)` fills those rows' saves x states, or leaves NaN in the first save of one that fails.

    It gets multiples of `unit` rows, but for the last. The processes are forked, so each has the compiled model at no
    cost, and they write to shared memory.
    """

    def __init__(
        self, method: str, workload: Workload, solve_rows: Callable[[slice, Array], None], processes: int, unit: int = 1
    ) -> None:
        problem, n = workload.benchmark.problem, workload.n
        shape = (n, saves_of(workload.rows().one(0)).size, len(problem.states))
        dtype = np.dtype(complex if problem.is_complex else workload.dtype)
        saves = np.frombuffer(mmap.mmap(-1, math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
        size = unit * math.ceil(n / (unit * CHUNKS * processes))

        def work(rows: slice) -> None:
            solve_rows(rows, saves[rows])

        self.method, self._saves, self._kept = method, saves, slice(None) if workload.keeps_saves else -1
        self._work, self._chunks = work, [slice(first, min(first + size, n)) for first in range(0, n, size)]
        self._pool = None
        if (busy := min(processes, len(self._chunks))) > 1:
            self._pool = multiprocessing.get_context("fork").Pool(busy, _work.append, (work,))
            weakref.finalize(self, self._pool.terminate)

    def upload(self) -> None:
        """The inputs are in host memory already."""

    def run(self) -> None:
        if self._pool:
            self._pool.map(_do_work, self._chunks, chunksize=1)
        else:
            self._work(slice(0, len(self._saves)))

    def download(self) -> Outcome:
        return Outcome(self._saves[:, self._kept].copy(), np.asarray(np.isfinite(self._saves[:, 0]).all(axis=1)))


def _do_work(rows: slice) -> None:
    _work[-1](rows)
