"""Compares two commits on this machine. Their samples alternate, so that the machine's drift meets both alike."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.stats import binom

from harness.accuracy import verdict_on
from harness.experiments.measure import code_of, entrant_of
from harness.results.provenance import scrub
from harness.results.records import Cell
from harness.workers.pool import Options, Pool, open_pool
from harness.workers.worker import Worker, WorkerError
from harness.workload import Unsupported

__all__ = ["Comparison", "Side", "compare", "less_accurate", "median_interval"]

CONFIDENCE = 0.99
FEWEST_PAIRS, MOST_PAIRS = 10, 200  # from 8 pairs on, the interval exists at this confidence
SHORTEST_SAMPLE, SAMPLING = 0.005, 2.0  # seconds, for a sample and for a cell
ERROR_GROWTH = 2.0  # one rounding can flip an adaptive step, so smaller changes in the error are noise


@dataclass(frozen=True)
class Side:
    """How one commit did on a cell."""

    error: float | None = None
    failure: str = ""
    skip: str = ""
    seconds: float | None = None


@dataclass(frozen=True)
class Comparison:
    cell: Cell
    a: Side
    b: Side
    ratios: tuple[float, ...] = ()  # B's time over A's, one for each pair of samples

    def verdict(self, threshold: float) -> str:
        """In capitals for a regression."""
        if self.b.failure and not self.a.failure:
            return "BROKEN"
        if self.b.skip and not (self.a.skip or self.a.failure):
            return "LOST"
        if not self.ratios:
            return "not compared"
        if less_accurate(self.a.error, self.b.error, self.cell.workload.dtype):
            return "LESS ACCURATE"
        low, median, high = median_interval(self.ratios)
        if median > 1 + threshold:
            return "SLOWER" if low > 1 + threshold / 2 else "too noisy to tell"
        if high < 1 / (1 + threshold):
            return "faster"
        return "same" if high < 1 + 2 * threshold else "too noisy to tell"


def less_accurate(before: float | None, after: float | None, dtype: str) -> bool:
    if before is None or after is None:
        return False
    return after > ERROR_GROWTH * before + 10 * float(np.finfo(dtype).eps)


def median_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The median between the ends of its confidence interval, from order statistics: no distribution is assumed."""
    ordered = sorted(values)
    outside = int(binom.ppf((1 - CONFIDENCE) / 2, len(ordered), 0.5))
    low, high = (ordered[outside - 1], ordered[-outside]) if outside else (0.0, math.inf)
    return low, float(np.median(ordered)), high


def compare(
    cells: Sequence[Cell], trees: Sequence[Path], options: Options, threshold: float, show: Callable[[Comparison], None]
) -> list[Comparison]:
    """Compare the libraries in the two folders `trees`, A then B."""
    groups: dict[tuple[object, ...], list[Cell]] = {}
    for cell in sorted(cells, key=lambda cell: cell.workload.n):
        groups.setdefault(code_of(cell), []).append(cell)
    results = []
    for group in groups.values():
        found = _duel(group, trees, options, threshold)
        # Two processes running the same code can differ by several percent, so a second pair decides.
        doubtful = [c.cell for c in found if c.verdict(threshold) in ("SLOWER", "too noisy to tell")]
        again = {c.cell: c for c in _duel(doubtful, trees, options, threshold)} if doubtful else {}
        for first in found:
            results.append(again.get(first.cell, first))
            show(results[-1])
    return results


def _duel(cells: Sequence[Cell], trees: Sequence[Path], options: Options, threshold: float) -> list[Comparison]:
    with open_pool(options) as pool, contextlib.ExitStack() as stack:
        workers = [stack.enter_context(pool.worker(cells[0].device, [tree])) for tree in trees]
        stack.callback(pool.stop.set)
        results = []
        for cell in cells:
            a, b = (job.result() for job in [pool.threads.submit(_try, pool, w, cell) for w in workers])
            comparison = Comparison(cell, a, b)
            if a.seconds and b.seconds:
                comparison = _alternate(pool, workers, comparison, threshold)
            results.append(comparison)
        return results


def _try(pool: Pool, worker: Worker, cell: Cell) -> Side:
    try:
        worker.call("start", entrant_of(cell), pool.options.modules)
        method = worker.solve(cell.workload).method
        with pool.quiet(worker):
            seconds = worker.call("sample", 1)
        worker.call("download")
        # Judged here, since the worker's older library need not suit today's judge.
        verdict = verdict_on(cell.workload, method, worker.call("answer"))
    except Unsupported as error:
        return Side(skip=scrub(str(error)))
    except WorkerError as error:
        return Side(failure=scrub(str(error)))
    return Side(verdict["error_worst"], verdict["reason"], seconds=None if verdict["reason"] else seconds)


def _alternate(pool: Pool, workers: Sequence[Worker], start: Comparison, threshold: float) -> Comparison:
    """Sample in the order A B B A for `SAMPLING` seconds, and up to four times as long while in doubt."""
    runs = math.ceil(SHORTEST_SAMPLE / min(side.seconds or math.inf for side in (start.a, start.b)))
    times: tuple[list[float], list[float]] = ([], [])
    result = start
    while len(result.ratios) < MOST_PAIRS:
        for side in (0, 1, 1, 0):
            try:
                with pool.quiet(workers[side]):
                    times[side].append(workers[side].call("sample", runs))
            except WorkerError as error:
                failed = Side(failure=scrub(str(error)))
                return replace(start, b=failed) if side else replace(start, a=failed)
        a, b = (replace(s, seconds=float(np.median(t))) for s, t in zip((start.a, start.b), times, strict=True))
        result = Comparison(start.cell, a, b, tuple(np.divide(times[1], times[0]).tolist()))
        patience = 4 if result.verdict(threshold) == "too noisy to tell" else 1
        if len(result.ratios) >= FEWEST_PAIRS * patience and runs * np.sum(times) >= SAMPLING * patience:
            break
    return result
