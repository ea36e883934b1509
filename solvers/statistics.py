"""Statistics of an ensemble at each save. Those of two parts of an ensemble merge into those of the whole.

Arrays are saves x the expression's shape. `count` says how many trajectories each entry describes, and `left_out`
how many it does not, because they failed or the expression was not finite.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from solvers.validation import Array

SMALLEST, LARGEST = 1e-30, 1e30  # a quantile of smaller magnitude is reported as zero, a larger one as infinite


@dataclass(frozen=True, eq=False)
class Statistic:
    t: Array
    count: Array
    left_out: Array


@dataclass(frozen=True, eq=False)
class Moments(Statistic):
    mean: Array
    squared_deviations: Array

    @property
    def variance(self) -> Array:
        """The sample variance, which divides by `count - 1`."""
        return self.squared_deviations / np.where(self.count > 1, self.count - 1, np.nan)

    def merge(self, other: Moments) -> Moments:
        # The pairwise update of Chan, Golub and LeVeque (The American Statistician 37, 1983).
        count = self.count + other.count
        share = other.count / np.maximum(count, 1)
        gap = np.where((self.count > 0) & (other.count > 0), other.mean - self.mean, 0)
        mean = np.where(self.count > 0, self.mean + gap * share, other.mean)
        squares = self.squared_deviations + other.squared_deviations + abs(gap) ** 2 * self.count * share
        return Moments(self.t, count, self.left_out + other.left_out, mean, squares)


@dataclass(frozen=True, eq=False)
class Histogram(Statistic):
    edges: Array
    counts: Array  # with a last axis of bins
    below: Array
    above: Array

    def merge(self, other: Histogram) -> Histogram:
        added = ("count", "left_out", "counts", "below", "above")
        return dataclasses.replace(self, **{name: getattr(self, name) + getattr(other, name) for name in added})


@dataclass(frozen=True, eq=False)
class Quantiles(Statistic):
    """Counts in bins of equal relative width: the DDSketch of Masson, Rim and Lee (PVLDB 12, 2019)."""

    levels: Array
    relative_error: float
    keys: Array  # the bins in use, sorted: entry * number of bins + bin
    counts: Array

    @property
    def values(self) -> Array:
        """Levels x saves x the expression's shape: `np.quantile(..., method="inverted_cdf")`, to `relative_error`."""
        width, half = sketch_layout(self.relative_error)
        if not self.keys.size:
            return np.full((self.levels.size, *self.count.shape), np.nan)
        count = self.count.ravel()
        ranks = np.cumsum(count) - count + np.maximum(np.ceil(self.levels[:, None] * count), 1)
        found = np.minimum(np.searchsorted(np.cumsum(self.counts), ranks), self.keys.size - 1)
        signed = self.keys[found] % (2 * half + 1) - half
        magnitude = np.where(abs(signed) < half, SMALLEST * np.exp((abs(signed) - 0.5) * width), np.inf)
        return np.where(count > 0, np.sign(signed) * magnitude, np.nan).reshape(-1, *self.count.shape)

    def merge(self, other: Quantiles) -> Quantiles:
        keys, inverse = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        counts = np.bincount(inverse, np.concatenate([self.counts, other.counts]), keys.size).astype(np.int64)
        count, left_out = self.count + other.count, self.left_out + other.left_out
        return dataclasses.replace(self, count=count, left_out=left_out, keys=keys, counts=counts)


def sketch_layout(relative_error: float) -> tuple[float, int]:
    """The bins' width in natural logarithms, and their number on each side of zero."""
    width = 2 * math.log1p(relative_error - 2e-5)  # the margin covers binning in float32
    return width, math.ceil(math.log(LARGEST / SMALLEST) / width) + 1
