"""How a synchronised call is sampled, and how the cost of the next size is predicted."""

from __future__ import annotations

import gc
import math
import statistics
import time
from collections.abc import Callable, Sequence

from harness.workload import Workload

__all__ = ["median_of_few", "predict", "sample", "seconds"]

WARM_UP = 0.01  # seconds of calls before the first sample, for clocks and caches
SHORTEST_SAMPLE = 1e-3  # quicker calls are averaged over several runs
# Seconds a call from which two samples, and then one, must do. A further process says more than a further sample.
SLOW, VERY_SLOW = 0.02, 0.25
MOST = 15


def seconds(call: Callable[[], object], runs: int = 1) -> float:
    """The mean time of `runs` calls, with Python's garbage collector held back."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        start = time.perf_counter()
        for _ in range(runs):
            call()
        return (time.perf_counter() - start) / runs
    finally:
        if collecting:
            gc.enable()


def median_of_few(call: Callable[[], object], slow: float) -> float:
    """The median time of three calls, or that of one if it takes over `slow` seconds."""
    first = seconds(call)
    return first if first > slow else statistics.median([first, seconds(call), seconds(call)])


def sample(call: Callable[[], object], duration: float) -> tuple[tuple[float, ...], int]:
    """Samples of a call that has already run once, filling about `duration` seconds, and the runs in each."""
    first = seconds(call)
    if first >= 10 * WARM_UP:  # too long for the clocks' ramp to show in it
        others = [seconds(call) for _ in range(_count(duration, first) - 1)]
        if others and min(others) < first / 2:  # it was still compiling something
            return sample(call, duration)
        return (first, *others), 1
    warm, until = first, time.perf_counter() + WARM_UP - first
    while time.perf_counter() < until:
        warm = seconds(call)
    runs = math.ceil(SHORTEST_SAMPLE / max(warm, 1e-7))
    return tuple(seconds(call, runs) for _ in range(_count(duration, warm * runs))), runs


def _count(duration: float, each: float) -> int:
    fewest = 1 if each > VERY_SLOW else 2 if each > SLOW else 3
    return min(max(round(duration / each), fewest), MOST)


def predict(workload: Workload, history: Sequence[tuple[Workload, float]]) -> float | None:
    """Seconds for `workload`, from earlier times of the same compiled code. It errs low, so as to skip too little."""
    smaller = sorted((w.n, t) for w, t in history if w.label == workload.label and w.n < workload.n)
    looser = [t for w, t in history if w.n <= workload.n and (w.rtol or 0) > (workload.rtol or math.inf)]
    estimates = looser + [t for _, t in smaller[-1:]]
    if len(smaller) > 1:
        (n0, t0), (n1, t1) = smaller[-2:]
        if t1 > 1.25 * t0:  # less is noise on a flat stretch, which a long extrapolation would magnify
            estimates.append(min(t1 + (t1 - t0) / (n1 - n0) * (workload.n - n1), t1 * workload.n / n1))
    return max(estimates, default=None)
