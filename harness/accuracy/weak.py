"""The means and standard deviations of an SDE's outputs, free of the step's bias, by multilevel Monte Carlo.

Many coarse paths give a first estimate. Each further level adds the difference between steps of `dt` and `dt / 2` on
the same Brownian paths, which varies little and so needs few of them (Giles, Operations Research 56, 2008).
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.accuracy.numpy_paths import Batch, share_times
from harness.accuracy.outside import blaming_the_model
from problems.own.ensemble import Ensemble
from solvers import SDE
from solvers.validation import Array

ROWS, SAVES = 3, 4
FEWEST_STEPS, MOST_STEPS = 16, 2**15
BATCH, SLOW_BATCH = 4096, 128  # paths of each row, with and without one call for all
MOST_PATHS = 2**20  # of ours, for each row
SIGMAS = 2.0


@dataclass(frozen=True, eq=False)
class WeakReference:
    rows: Array
    saves: Array
    moments: Array  # (mean, standard deviation) x rows x outputs
    scales: Array
    paths: int  # for each row, in the solve that is judged
    uncertainty: float
    names: tuple[str, ...]
    source = "NumPy multilevel Euler-Maruyama"

    def error(self, found: Mapping[str, Array]) -> float:
        """The worst gap in a mean or a standard deviation, given `paths` of each row. `uncertainty` blurs it."""
        names = [name for name in self.names if name in found]
        values = _table({name: found[name] for name in names}, len(self.rows), self.saves[-1])[0]
        columns = slice(values.shape[-1])  # a peer gives only the states, which come first
        gaps = np.abs([values.mean(axis=1), values.std(axis=1)] - self.moments[..., columns])
        return float((gaps / self.scales[..., columns]).max())


def _table(outputs: Mapping[str, Array], rows: int, end: float) -> tuple[Array, Array]:
    """Rows x paths x outputs, and which outputs belong to events.

    A Brownian path crosses a level ever more often as the step shrinks, so an event counts by whether and when it
    first happens.
    """
    columns, of_event = [], []
    for name, values in outputs.items():
        values = values.reshape(len(values), -1).astype(float)
        if name.startswith("count of"):
            values = np.minimum(values, 1)
        elif name.startswith("times of"):
            values = np.nan_to_num(values[:, :1], nan=end)
        elif name.startswith("summary"):
            values = np.where(np.isnan(values), 0, values)  # the path was stopped before the window
        columns.append(values)
        of_event += [name.startswith(("count of", "times of"))] * values.shape[1]
    return np.column_stack(columns).reshape(rows, -1, len(of_event)), np.array(of_event)


@dataclass
class _Level:
    """Running sums of the paths' contributions to the mean and the variance."""

    dt: float
    is_correction: bool
    paths: int = 0
    sums: Any = 0.0
    squares: Any = 0.0
    cost: float = 0.0  # steps a path

    @property
    def mean(self) -> Array:
        return np.asarray(self.sums / self.paths)

    @property
    def variance(self) -> Array:
        """Of the mean."""
        return np.asarray(np.maximum(self.squares / self.paths - self.mean**2, 0) / self.paths)


class _Estimate:
    def __init__(self, ensemble: Ensemble, rows: Array, saves: Array, floor: float | None) -> None:
        problem, trajectories = ensemble.benchmark.problem, ensemble.trajectories(rows)
        assert isinstance(problem, SDE)
        self._rows, self._random = len(rows), np.random.default_rng(0)
        self._few = Batch(problem, trajectories, SLOW_BATCH, saves)
        self._span = self._few.tspan[1] - self._few.tspan[0]
        dt = self._stable_step(ensemble)
        quick = self._few.is_vectorised
        self._batch = Batch(problem, trajectories, BATCH, saves) if quick else self._few

        self.names = tuple(pilot := self._batch.run(dt, self._random)[0])
        values, of_event = self._table(pilot)
        spread = values.std(axis=1)
        size = np.abs(values.mean(axis=1)) + spread
        floors = floor or np.where(size.any(axis=0), size.max(axis=0) / 10, 1)
        # The deviation is nearly its own scale: beside the mean, a wrong noise would look like a small error.
        self.scales = np.array([floors + size, np.where(of_event, np.inf, floors / 10 + spread)])
        self.scales[0][:, of_event] = np.maximum(self.scales[0][:, of_event], values.max(axis=(0, 1))[of_event])
        self.levels = [_Level(dt, False), _Level(dt, True)]
        for level in self.levels:
            self.extend(level)

    def _table(self, outputs: Mapping[str, Array]) -> tuple[Array, Array]:
        return _table(outputs, self._rows, self._few.tspan[1])

    def _stable_step(self, ensemble: Ensemble) -> float:
        steps = FEWEST_STEPS
        while steps <= MOST_STEPS:
            coarse, fine = (found["states"] for found in self._few.run(self._span / steps, self._random, halved=True))
            with np.errstate(all="ignore"):
                sizes = np.abs(coarse).max(axis=(0, 1)), np.abs(fine).max(axis=(0, 1))
            if np.isfinite(sizes).all() and (sizes[0] <= 1.5 * sizes[1]).all() and (sizes[1] <= 1.5 * sizes[0]).all():
                return self._span / steps / 2
            steps *= 2
        raise ValueError(
            f"{ensemble.model}: plain Euler-Maruyama does not settle, even with {MOST_STEPS:,} steps; "
            "guard roots and logarithms in the model, as in np.sqrt(np.maximum(x, 0))"
        )

    def extend(self, level: _Level) -> None:
        runs = [self._table(found)[0] for found in self._batch.run(level.dt, self._random, halved=level.is_correction)]
        count = runs[0].shape[1]
        powers = [np.array([x, (x - x.mean(axis=1, keepdims=True)) ** 2 * count / (count - 1)]) for x in runs]
        terms = powers[1] - powers[0] if level.is_correction else powers[0]
        level.paths, level.cost = level.paths + terms.shape[2], (1 + 2 * level.is_correction) / level.dt
        level.sums, level.squares = level.sums + terms.sum(axis=2), level.squares + (terms**2).sum(axis=2)

    def moments(self) -> Array:
        """The last correction counts twice, for all the finer ones that a first-order bias would add."""
        mean, variance = sum(level.mean for level in self.levels) + self.levels[-1].mean
        return np.array([mean, np.sqrt(np.maximum(variance, 0))])

    def scaled(self, change: Array) -> Array:
        """A small change in the mean and the variance, as an error of the mean and the standard deviation."""
        deviation = self.moments()[1]
        return np.asarray(np.abs([change[0], np.sqrt(deviation**2 + np.abs(change[1])) - deviation]) / self.scales)

    def noise(self, variance: Array) -> float:
        return float(self.scaled(SIGMAS * np.sqrt(variance)).max())

    def variances(self) -> list[Array]:
        return [level.variance * (4 if level is self.levels[-1] else 1) for level in self.levels]


def weak_reference(ensemble: Ensemble, wanted: float, seconds: float, floor: float | None = None) -> WeakReference:
    """Refines until the uncertainty is half of `wanted`, or `seconds` have passed."""
    deadline, rows = time.monotonic() + seconds, ensemble.sample(ROWS)
    if not share_times(ensemble.trajectories(rows)):
        raise ValueError(
            f"{ensemble.model}: the weak error of an SDE is measured only where trajectories share their times"
        )
    end = ensemble.trajectories(rows)[0].tspan[1]
    asked = np.unique(ensemble.benchmark.extras.get("saveat", end))
    saves = np.unique([*asked[(len(asked) - 1) * np.arange(1, SAVES + 1) ** 2 // SAVES**2], end])
    with blaming_the_model(ensemble.model):
        estimate = _Estimate(ensemble, rows, saves, floor)
        while True:
            last, variances = estimate.levels[-1], estimate.variances()
            # What extrapolation leaves of the bias, as far as it stands out from the noise.
            bias = float(estimate.scaled(np.maximum(np.abs(last.mean) - np.sqrt(last.variance), 0)).max()) / 2
            noise = estimate.noise(sum(variances, np.zeros(())))
            if not bias + noise > 0.45 * wanted or time.monotonic() > deadline:
                break
            if bias > noise / 2:
                estimate.levels.append(_Level(last.dt / 2, True))
                estimate.extend(estimate.levels[-1])
            else:
                gains = [
                    estimate.noise(v) ** 2 / (x.paths * x.cost) for v, x in zip(variances, estimate.levels, strict=True)
                ]
                estimate.extend(estimate.levels[int(np.argmax(gains))])
    if not math.isfinite(bias + noise):
        raise ValueError(f"{ensemble.model}: some paths of plain Euler-Maruyama do not stay finite")
    base = estimate.levels[0]
    paths = min(max(2 * base.paths, 2**16), MOST_PATHS)
    noise = estimate.noise(sum(variances, base.variance * base.paths / paths))  # ours is a sample too
    return WeakReference(rows, saves, estimate.moments(), estimate.scales, paths, bias + noise, estimate.names)
