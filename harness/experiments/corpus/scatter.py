"""The ensemble of a model that has no sweep of its own.

A contender's worker imports this while its first answer is timed, so it imports nothing that a reference needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers import ODE
from solvers.validation import Array

DISTINCT = 256  # trajectories, which an ensemble repeats
VARIED, SPREAD = 8, 1.1  # constants, each within this factor of its value


@dataclass(frozen=True, eq=False)
class Scatter:
    """Some constants at random near their values. The first row has the values themselves."""

    names: tuple[str, ...]
    table: Array  # DISTINCT x names

    def spread(self, n: int) -> dict[str, Any]:
        return {"params": dict(zip(self.names, self.table[np.arange(n) % DISTINCT].T, strict=True)), "n": n}

    def describe(self) -> dict[str, Any]:
        return {"names": self.names, "table": self.table.tolist()}


def scatter_for(problem: ODE, digest: str) -> Scatter:
    """Of constants that the rates read and the start does not. Small whole numbers are often exponents, and stay."""
    random, start = np.random.default_rng(int(digest, 16)), problem.start()
    names: list[str] = []
    read: Sequence[str] = sorted(getattr(problem.rhs, "defaults", problem.params))
    for name in map(str, random.permutation(read)):
        value = problem.params.get(name)
        if isinstance(value, float) and np.isfinite(value) and value not in (0, *range(2, 11)) and len(names) < VARIED:
            names += [name] * np.array_equal(problem.start({name: SPREAD * value}), start)
    factors = SPREAD ** random.uniform(-1, 1, (DISTINCT, len(names)))
    factors[0] = 1
    return Scatter(tuple(names), factors * [problem.params[name] for name in names])
