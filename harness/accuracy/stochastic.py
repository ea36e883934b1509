"""SDEs: the end states' distribution against exact moments, or against a plain NumPy ensemble.

Neither needs the same noise, so peers are judged as we are.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from harness.accuracy.cache import remembered
from harness.accuracy.euler_maruyama import replicas
from harness.accuracy.sample import Sample
from harness.accuracy.standard import MARGIN, Accuracy, Standard, rounding_error, scaled_error
from problems import Benchmark
from solvers.validation import Array

SIGMAS = 5.5  # a correct solver strays this far once in about 25 million tests
FALSE_ALARM = 1e-6
REPLICA_PATHS = 1024


@dataclass(frozen=True, eq=False)
class MomentStandard(Standard):
    """Each state's mean and standard deviation, within the scheme's bias and the sampling error."""

    exact: Array  # (mean, standard deviation) x states
    bias: Array

    def _compare(self, saves: Array) -> Accuracy:
        n, columns = len(saves), [saves[:, -1, state].astype(float) for state in range(saves.shape[2])]
        found = np.array([[c.mean() for c in columns], [c.std(ddof=1) if n > 1 else 0 for c in columns]])
        deviation = self.exact[1]
        spread_error = deviation * np.sqrt([(_kurtosis(c) - 1) / (4 * max(n - 1, 1)) for c in columns])
        allowed = self.bias + SIGMAS * np.array([deviation / math.sqrt(n), spread_error])
        # The deviation is its own scale: against the floor, a wrong noise would look like a small error.
        scale = np.array([self.floor + np.abs(self.exact[0]), np.where(deviation > 0, deviation, self.floor)])
        errors, limits = np.abs(found - self.exact) / scale, allowed / scale
        reason = ""
        if (errors > limits).any():
            moment, state = np.argwhere(errors > limits)[0]
            reason = (
                f"the {('mean', 'standard deviation')[moment]} of state {state} is {found[moment, state]:.6g}, "
                f"not {self.exact[moment, state]:.6g} ± {allowed[moment, state]:.1e}"
            )
        return Accuracy(float(np.median(errors)), float(errors.max()), float(limits.flat[errors.argmax()]), reason)


@dataclass(frozen=True, eq=False)
class RankStandard(Standard):
    """A correct path is one more draw beside its replicas, so its rank among them is uniform, whatever their law."""

    rows: Array
    ends: Array  # rows x replicas x states
    resolution: float  # ends closer than this scaled distance are tied, and have no rank

    def _compare(self, saves: Array) -> Accuracy:
        u, count = saves[self.rows, -1].astype(float), self.ends.shape[1]
        tied = np.asarray((scaled_error(u[:, None], self.ends, self.floor) <= self.resolution).any(axis=1))
        below = (self.ends < u[:, None]).sum(axis=1)
        ranks = [below[~tied[:, state], state] for state in range(u.shape[1])]
        score = np.array([NormalDist().inv_cdf((rank + 0.5) / (count + 1)) for rank in range(count + 1)])
        faults = {
            "lies above": _too_large(score, ranks),
            "lies below": _too_large(-score, ranks),
            "spreads more than": _too_large(score**2, ranks),
            "spreads less than": _too_large(-(score**2), ranks),
            "is off the noise-free": (~tied & (np.ptp(self.ends, axis=1) == 0)).any(axis=0),
        }
        reasons = [f"state {where.argmax()} {fault} {self.source}" for fault, where in faults.items() if where.any()]
        errors = scaled_error(u.mean(axis=0), self.ends.mean(axis=(0, 1)), self.floor)
        return Accuracy(float(np.median(errors)), float(errors.max()), None, reasons[0] if reasons else "")


def sde_standard(benchmark: Benchmark, sample: Sample, settings: Mapping[str, Any], order: int) -> Standard:
    dt, (start, end) = settings.get("dt"), sample.trajectories[0].tspan
    times = np.ravel(end if settings.get("saveat") is None else settings["saveat"])
    if not dt or times[-1] != end or any(t.tspan != (start, end) for t in sample.trajectories):
        raise ValueError("an SDE is judged at the end of one shared span: give dt, and let saveat include the end")
    shape, steps = (sample.n, len(times), benchmark.problem.u0.size), abs(end - start) / dt
    rounding = MARGIN * rounding_error(settings["dtype"], steps)
    if benchmark.moments and sample.is_default:
        exact, euler = (np.array([mean, np.sqrt(variance)]) for mean, variance in map(benchmark.moments, (0, dt)))
        # Euler-Maruyama's bias is known; each further order gains a factor of dt over the span.
        bias = np.abs(euler - exact) * min(1, MARGIN / steps) ** (order - 1) + rounding * np.abs(exact)
        return MomentStandard(shape, benchmark.floor, "exact moments", rounding, exact, bias)
    if order > 1:  # the replicas carry Euler-Maruyama's bias, which a better method rightly lacks
        raise ValueError(f"{benchmark.name}: without exact moments, only the method 'em' can be judged")
    count = REPLICA_PATHS // len(sample.rows)
    ends = remembered(replicas, benchmark.problem, sample.trajectories, count, dt)
    if not np.isfinite(ends).all():
        raise ValueError(f"{benchmark.name}: plain Euler-Maruyama does not stay finite at dt = {dt:g}")
    eps = float(np.finfo(settings["dtype"]).eps)
    agreement = math.sqrt(eps)  # a square root of the state, as in most noise terms, can cost half the digits
    return RankStandard(shape, benchmark.floor, "NumPy Euler-Maruyama", agreement, sample.rows, ends, MARGIN * eps)


def _too_large(score: Array, ranks: list[Array]) -> Array:
    """For each state: would uniform ranks reach this total score less often than `FALSE_ALARM`, by Chernoff's bound?"""
    tilts = np.geomspace(0.01, 30, 100)
    cumulant = np.log(np.exp(np.outer(tilts, score)).mean(axis=1))
    log_chance = np.array([(len(rank) * cumulant - tilts * score[rank].sum()).min() for rank in ranks])
    return log_chance < math.log(FALSE_ALARM)


def _kurtosis(values: Array) -> float:
    """At least a normal's: heavy tails widen the sampling error, and a small sample hides them."""
    head = values[: 2**16]
    squares = (head - head.mean()) ** 2
    return max(3.0, float(np.mean(squares**2) / squares.mean() ** 2)) if squares.any() else 3.0
