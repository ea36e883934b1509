"""SDEs: the end states' distribution against exact moments, or all outputs against a plain NumPy ensemble.

Neither needs the same noise, so peers are judged as we are.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from harness.accuracy.cache import remembered
from harness.accuracy.numpy_paths import Batch, share_times
from harness.accuracy.outputs import Outputs, floors_of, scaled_error, tenth_of
from harness.accuracy.outside import blaming_the_model
from harness.accuracy.standard import MARGIN, Accuracy, Standard, layout_of, rounding_error
from harness.accuracy.timeline import saves_of
from problems import Benchmark
from problems.benchmark import sample_rows
from problems.own.rows import Rows, Trajectory
from solvers import SDE
from solvers.validation import Array

SIGMAS = 5.5  # a correct solver strays this far once in about 25 million tests
FALSE_ALARM = 1e-6
REPLICA_PATHS = 1024


@dataclass(frozen=True, eq=False)
class MomentStandard(Standard):
    """Each state's mean and standard deviation, within the scheme's bias and the sampling error."""

    exact: Array  # (mean, standard deviation) x states
    bias: Array

    def _compare(self, outputs: Outputs) -> Accuracy:
        saves = outputs["states"]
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
    last_saves: Array  # for each row, the index of the save that is ranked
    replicas: Outputs  # each rows x replicas x columns

    def _compare(self, outputs: Outputs) -> Accuracy:
        found = {name: values[self.rows] for name, values in outputs.items() if name in self.replicas}
        found["states"] = found["states"][np.arange(len(self.rows)), self.last_saves]
        reasons, errors = [], []
        for name, values in found.items():
            # Counts, absorbed paths and noise-free states are tied. A little noise breaks the ties fairly.
            ours, theirs = self._jittered(values, name), self._jittered(self.replicas[name], name)
            ranks, count = (theirs < ours[:, None]).sum(axis=1).T, theirs.shape[1]
            score = np.array([NormalDist().inv_cdf((rank + 0.5) / (count + 1)) for rank in range(count + 1)])
            tests = {"lies above": score, "lies below": -score, "spreads more than": score**2}
            for fault, scores in (tests | {"spreads less than": -(score**2)}).items():
                if (where := _too_large(scores, ranks)).any():
                    what = f"state {where.argmax()}" if name == "states" else f"the {name}"
                    reasons.append(f"{what} {fault} {self.source}")
            errors += scaled_error(ours.mean(axis=0), theirs.mean(axis=(0, 1)), self.floors[name]).tolist()
        return Accuracy(float(np.median(errors)), max(errors), None, reasons[0] if reasons else "")

    def _jittered(self, values: Array, name: str) -> Array:
        values = np.nan_to_num(values.astype(float))
        noise = np.random.default_rng(values.shape).standard_normal(values.shape)
        return np.asarray(values + self.agreement * (self.floors[name] + np.abs(values)) * noise)


def sde_standard(benchmark: Benchmark, ensemble: Rows, settings: Mapping[str, Any], order: int) -> Standard:
    dt, problem = settings.get("dt"), benchmark.problem
    if not dt:
        raise ValueError("an SDE is judged at a fixed step: give dt")
    rows = sample_rows(ensemble.n or 1, benchmark.sample_size)
    trajectories, (shape, padding) = [ensemble.one(row) for row in rows], layout_of(ensemble, len(problem.states))
    first, steps = trajectories[0], abs(problem.tspan[1] - problem.tspan[0]) / dt
    as_it_stands = not (ensemble.varies or first.params or first.u0 or first.extras.get("events"))
    if benchmark.moments and as_it_stands and (*first.tspan, saves_of(first)[-1]) == (*problem.tspan, problem.tspan[1]):
        rounding = MARGIN * rounding_error(settings["dtype"], steps)
        exact, euler = (np.array([mean, np.sqrt(variance)]) for mean, variance in map(benchmark.moments, (0, dt)))
        # Euler-Maruyama's bias is known; each further order gains a factor of dt over the span.
        bias = np.abs(euler - exact) * min(1, MARGIN / steps) ** (order - 1) + rounding * np.abs(exact)
        floors = {"states": np.asarray(benchmark.floor)}
        return MomentStandard(shape, floors, "exact moments", rounding, padding, exact, bias)
    if order > 1:  # the replicas carry Euler-Maruyama's bias, which a better method rightly lacks
        raise ValueError(f"{benchmark.name}: without exact moments, only the method 'em' can be judged")
    count = max(REPLICA_PATHS // len(rows), 8)
    replicas = remembered(lambda: _replicas(benchmark, trajectories, count, dt), benchmark, trajectories, count, dt)
    if not np.isfinite(replicas["states"]).all():
        raise ValueError(f"{benchmark.name}: plain Euler-Maruyama does not stay finite at dt = {dt:g}; lower --dt")
    floor = benchmark.floor if benchmark.calibrated else tenth_of(np.abs(replicas["states"]).max(axis=(0, 1)))
    agreement = math.sqrt(np.finfo(settings["dtype"]).eps)  # a square root of the state can cost half the digits
    last_saves = np.array([np.nanargmax(saves_of(trajectory)) for trajectory in trajectories])
    floors = floors_of(replicas, floor)
    return RankStandard(shape, floors, "NumPy Euler-Maruyama", agreement, padding, rows, last_saves, replicas)


def _replicas(benchmark: Benchmark, trajectories: Sequence[Trajectory], count: int, dt: float) -> Outputs:
    """The last save, the events and the summaries of `count` independent paths of each trajectory."""
    assert isinstance(benchmark.problem, SDE)
    random, parts = np.random.default_rng(0), []
    with blaming_the_model(benchmark.name):
        for group in [trajectories] if share_times(trajectories) else [[one] for one in trajectories]:
            last_save = np.nanmax(saves_of(group[0]), keepdims=True)
            parts += Batch(benchmark.problem, group, count, last_save).run(dt, random)
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {name: values.reshape(len(trajectories), count, -1) for name, values in joined.items()}


def _too_large(score: Array, ranks: Array) -> Array:
    """By column: would uniform ranks reach this total score less often than `FALSE_ALARM`, by Chernoff's bound?"""
    tilts = np.geomspace(0.01, 30, 100)
    cumulant = np.log(np.exp(np.outer(tilts, score)).mean(axis=1))
    log_chance = np.array([(len(rank) * cumulant - tilts * score[rank].sum()).min() for rank in ranks])
    return log_chance < math.log(FALSE_ALARM)


def _kurtosis(values: Array) -> float:
    """At least a normal's: heavy tails widen the sampling error, and a small sample hides them."""
    head = values[: 2**16]
    squares = (head - head.mean()) ** 2
    return max(3.0, float(np.mean(squares**2) / squares.mean() ** 2)) if squares.any() else 3.0
