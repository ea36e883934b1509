"""An ensemble's inputs, made for any stretch of rows on demand."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from harness.jobs.axes import Grid, Sample
from harness.jobs.inputs import Input
from harness.jobs.tables import Table
from solvers.request import MOST_TRAJECTORIES
from solvers.validation import Array

_BLOCK = 2**15  # rows made at once, few enough to stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Sweep:
    """The product of a table's rows and the grids, with `repeats` trajectories at each point.

    The table varies slowest, then the grids in order. Samples are drawn afresh for every trajectory.
    """

    start: Mapping[str, float]  # the problem's initial state
    fixed: Mapping[Input, float] = field(default_factory=dict)
    table: Table | None = None
    grids: Mapping[Input, Grid] = field(default_factory=dict)
    samples: Mapping[Input, Sample] = field(default_factory=dict)
    repeats: int = 1
    seed: int = 0
    shared: Mapping[Input, Any] = field(default_factory=dict)  # from the model's file; all the rest overrides it
    tspan: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        seen = [*self.fixed, *self.varied]
        for target in seen:
            if seen.count(target) > 1:
                raise ValueError(f"{target.name!r} is given twice; use one of --set, --grid, --sample and --params")
        if self.n > MOST_TRAJECTORIES:
            raise ValueError(
                f"the sweep has {self.n:,} trajectories, and the limit is 2^32; use coarser grids, or --sample"
            )

    @property
    def n(self) -> int:
        return math.prod(grid.size for grid in self.grids.values()) * self.repeats * (self.table.n if self.table else 1)

    @property
    def varied(self) -> list[Input]:
        return [*(self.table.columns if self.table else ()), *self.grids, *self.samples]

    def values(self, rows: range, dtype: DTypeLike = float) -> dict[Input, Array]:
        """The varied inputs of consecutive rows."""
        shapes = {target: column.shape[1:] for target, column in self.table.columns.items()} if self.table else {}
        columns = {target: np.empty((len(rows), *shapes.get(target, ())), dtype) for target in self.varied}
        for first in range(0, len(rows), _BLOCK):
            block = rows[first : first + _BLOCK]
            with np.errstate(over="ignore"):
                for target, values in self._values(np.arange(block.start, block.stop), block.start).items():
                    columns[target][first : first + _BLOCK] = values
        return columns

    def ids(self, rows: range) -> Array | None:
        if self.table is None or self.table.ids is None:
            return None
        return self.table.ids[np.arange(rows.start, rows.stop) // (self.n // self.table.n)]

    def arguments(self, rows: range, dtype: DTypeLike = float) -> dict[str, Any]:
        """`params` and `n` for `solve`, with `u0` and `tspan` if they are set, for consecutive rows."""
        return self._arguments(self.values(rows, dtype), rows)

    def spread(self, n: int) -> dict[str, Any]:
        """The same for an ensemble of any size that spans the sweep, skipping or repeating points as needed."""
        rows = np.linspace(0, self.n - 1, n).round().astype(np.int64)
        return self._arguments(self._values(rows, 0), rows)

    def describe(self) -> dict[str, Any]:
        """All that decides the values, fit for JSON."""
        return {
            "set": {target.label: value for target, value in self.fixed.items()},
            "table": self.table and self.table.describe(),
            "grids": [f"{target.label}={grid}" for target, grid in self.grids.items()],
            "samples": [f"{target.label}={sample}" for target, sample in self.samples.items()],
            "repeats": self.repeats,
            "seed": self.seed,
        }

    def _values(self, rows: Array, first_draw: int) -> dict[Input, Array]:
        values, stride = {}, self.n
        if self.table:
            stride //= self.table.n
            index = rows // stride
            values = {target: column[index] for target, column in self.table.columns.items()}
        for target, grid in self.grids.items():
            wraps, stride = stride < self.n, stride // grid.size
            index = rows // stride if stride > 1 else rows  # integer division would be most of the cost
            values[target] = grid.at(index % grid.size if wraps else index)
        for target, sample in self.samples.items():
            values[target] = sample.draw(self.seed, target.label, first_draw, len(rows))
        return values

    def _arguments(self, values: Mapping[Input, Array], rows: range | Array) -> dict[str, Any]:
        given: dict[Input, Any] = {**self.shared, **self.fixed, **values}
        params = {target.name: value for target, value in given.items() if not target.is_state}
        u0 = {target.name: value for target, value in given.items() if target.is_state}
        if self.table and self.table.incomplete:
            # A missing parameter may never reach the state, as behind an `if`. A missing state always fails.
            missing = self.table.missing[np.asarray(rows) // (self.n // self.table.n)]
            u0 = {state: np.where(missing, np.nan, u0.get(state, default)) for state, default in self.start.items()}
        optional = {"u0": u0, "tspan": self.tspan}
        return {"params": params, "n": len(rows), **{name: value for name, value in optional.items() if value}}
