"""Grids and samples of one input. A value depends on its row's number alone, so any part can be made by itself.

`xp` is NumPy, or CuPy to make the values on a GPU.
"""

from __future__ import annotations

import hashlib
import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.jobs.gpu_draws import philox_words
from solvers.validation import Array

DISTRIBUTIONS = {"uniform": "LOW:HIGH", "loguniform": "LOW:HIGH", "normal": "MEAN:SD", "lognormal": "MEDIAN:SIGMA"}


@dataclass(frozen=True)
class Spaced:
    """The values of `np.linspace` or `np.geomspace`."""

    low: float
    high: float
    size: int
    log: bool = False

    def __post_init__(self) -> None:
        if self.log and min(self.low, self.high) <= 0:
            raise ValueError("a logarithmic grid needs ends above zero")
        if self.size == 1 and self.low != self.high:
            raise ValueError("a grid needs at least 2 values to reach both ends")

    def at(self, index: Array, xp: Any = np) -> Array:
        low, high = np.log10([self.low, self.high]) if self.log else (self.low, self.high)
        values: Array = index * ((high - low) / max(self.size - 1, 1))
        values += low
        if self.log:
            values = xp.where(index == 0, self.low, 10.0**values)
        xp.copyto(values, self.high, where=index == self.size - 1)
        return values

    def __str__(self) -> str:
        return f"{'log:' * self.log}{self.low!r}:{self.high!r}:{self.size}"


@dataclass(frozen=True)
class Listed:
    values: tuple[float, ...]
    log = False

    @property
    def size(self) -> int:
        return len(self.values)

    def at(self, index: Array, xp: Any = np) -> Array:
        values: Array = xp.asarray(self.values).take(index)
        return values

    def __str__(self) -> str:
        return ",".join(map(repr, self.values))


Grid = Spaced | Listed


@dataclass(frozen=True)
class Sample:
    """One of `DISTRIBUTIONS`, with its two numbers."""

    kind: str
    first: float
    second: float

    def __post_init__(self) -> None:
        if self.log and self.first <= 0:
            raise ValueError(f"{self.kind}: {DISTRIBUTIONS[self.kind].partition(':')[0]} must be above zero")
        if self.kind.endswith("uniform") and not self.first < self.second:
            raise ValueError(f"{self.kind}: LOW must be below HIGH")
        if self.kind.endswith("normal") and self.second <= 0:
            raise ValueError(f"{self.kind}: {DISTRIBUTIONS[self.kind].partition(':')[2]} must be above zero")

    @property
    def log(self) -> bool:
        return self.kind.startswith("log")

    def quantile(self, share: Array, xp: Any = np) -> Array:
        centre = np.log(self.first) if self.log else self.first
        if self.kind.endswith("normal"):
            special = importlib.import_module("scipy.special" if xp is np else "cupyx.scipy.special")
            values: Array = centre + self.second * special.ndtri(share)
        else:
            values = centre + ((np.log(self.second) if self.log else self.second) - centre) * share
        return xp.exp(values) if self.log else values

    def draw(self, seed: int, label: str, start: int, count: int, xp: Any = np) -> Array:
        """Each label has its own stream, so sampling one more input leaves the others as they were."""
        stream = int.from_bytes(hashlib.sha256(label.encode()).digest()[:8])
        if xp is np:
            counter, skipped = divmod(start, 4)  # Philox gives four numbers a count
            bits = np.random.Philox(key=seed | stream << 64, counter=counter).random_raw(skipped + count)[skipped:]
        else:
            bits = philox_words(xp, seed, stream, start, count)
        return self.quantile(((bits >> np.uint64(12)) + 0.5) * 2.0**-52, xp)

    def __str__(self) -> str:
        return f"{self.kind}:{self.first!r}:{self.second!r}"
