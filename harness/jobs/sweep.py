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
from problems.own.rows import own_rows, take_rows
from solvers.request import MOST_TRAJECTORIES
from solvers.validation import Array

_BLOCK = 2**15  # rows made at once, few enough to stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Sweep:
    """The product of a table's rows and the grids, with `repeats` trajectories at each point.

    The table varies slowest, then the grids in order. Samples are drawn afresh for every trajectory. `times` has those
    of `saveat`, `tstops`, `events` and `tspan` that the model gives a row at a time; its rows go with the table's.
    """

    start: Mapping[str, float]  # the problem's initial state; empty if that follows from parameters
    fixed: Mapping[Input, float] = field(default_factory=dict)
    table: Table | None = None
    grids: Mapping[Input, Grid] = field(default_factory=dict)
    samples: Mapping[Input, Sample] = field(default_factory=dict)
    repeats: int = 1
    seed: int = 0
    shared: Mapping[Input, Any] = field(default_factory=dict)  # from the model's file; all the rest overrides it
    tspan: tuple[float, float] | None = None
    times: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        seen = [*self.fixed, *self.varied]
        for target in seen:
            if seen.count(target) > 1:
                raise ValueError(f"{target.name!r} is given twice; use one of --set, --grid, --sample and --params")
        if self.table and self._rows_of_times not in (None, self.table.n):
            raise ValueError(
                f"the model has times for each of {self._rows_of_times:,} trajectories, "
                f"but {self.table.name} has {self.table.n:,} rows"
            )
        if self.n > MOST_TRAJECTORIES:
            raise ValueError(
                f"the sweep has {self.n:,} trajectories, and the limit is 2^32; use coarser grids, or --sample"
            )

    @property
    def n(self) -> int:
        return math.prod(grid.size for grid in self.grids.values()) * self.repeats * self._listed

    @property
    def _rows_of_times(self) -> int | None:
        return len(self.times["tspan"]) if "tspan" in self.times else own_rows(self.times)

    @property
    def _listed(self) -> int:
        """The number of rows in the table and the times."""
        return self.table.n if self.table else self._rows_of_times or 1

    def _listed_row(self, rows: range | Array) -> Array:
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        return numbers // (self.n // self._listed)

    @property
    def varied(self) -> list[Input]:
        return [*(self.table.columns if self.table else ()), *self.grids, *self.samples]

    def values(self, rows: range, dtype: DTypeLike = float) -> dict[Input, Array]:
        """The varied inputs of consecutive rows."""
        columns = {target: np.empty(len(rows), dtype) for target in self.varied}
        for target, column in self.table.columns.items() if self.table else ():
            columns[target] = np.empty((len(rows), *column.shape[1:]), complex if column.dtype.kind == "c" else dtype)
        for first in range(0, len(rows), _BLOCK):
            block = rows[first : first + _BLOCK]
            with np.errstate(over="ignore"):
                for target, values in self._values(np.arange(block.start, block.stop), block.start).items():
                    columns[target][first : first + _BLOCK] = values
        return columns

    def ids(self, rows: range) -> Array | None:
        if self.table is None or self.table.ids is None:
            return None
        return self.table.ids[self._listed_row(rows)]

    def own_times(self, rows: range | Array) -> dict[str, Any]:
        """Those arguments of `solve` that hold times for each of these rows."""
        if not self.times:
            return {}
        index = self._listed_row(rows)
        return take_rows(self.times, index) | ({"tspan": self.times["tspan"][index]} if "tspan" in self.times else {})

    def arguments(self, rows: range, dtype: DTypeLike = float) -> dict[str, Any]:
        """`params` and `n` for `solve`, with `u0` and times if they are set, for consecutive rows."""
        return self._arguments(self.values(rows, dtype), rows)

    @property
    def suits_a_gpu(self) -> bool:
        """Whether `arguments_on_gpu` can make it: times, gaps and complex numbers are dealt with on the host."""
        columns = self.table.columns.values() if self.table else ()
        has_gaps = self.table and self.table.incomplete
        return not (self.times or has_gaps or any(column.dtype.kind == "c" for column in columns))

    def arguments_on_gpu(self, cupy: Any, rows: range, dtype: DTypeLike) -> dict[str, Any]:
        """As `arguments`, with CuPy's arrays."""
        values = self._values(cupy.arange(rows.start, rows.stop), rows.start, cupy)
        return self._arguments({target: x.astype(dtype, copy=False) for target, x in values.items()}, rows)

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

    def _values(self, rows: Array, first_draw: int, xp: Any = np) -> dict[Input, Array]:
        values, stride = {}, self.n // self._listed
        if self.table:
            index = rows // stride
            first, last = int(index[0]), int(index[-1])
            columns = self.table.columns.items()
            values = {target: xp.asarray(column[first : last + 1])[index - first] for target, column in columns}
        for target, grid in self.grids.items():
            wraps, stride = stride < self.n, stride // grid.size
            index = rows // stride if stride > 1 else rows  # integer division would be most of the cost
            values[target] = grid.at(index % grid.size if wraps else index, xp)
        for target, sample in self.samples.items():
            values[target] = sample.draw(self.seed, target.label, first_draw, len(rows), xp)
        return values

    def _arguments(self, values: Mapping[Input, Array], rows: range | Array) -> dict[str, Any]:
        given: dict[Input, Any] = {**self.shared, **self.fixed, **values}
        params = {target.name: value for target, value in given.items() if not target.is_state}
        u0 = {target.name: value for target, value in given.items() if target.is_state}
        if self.table and self.table.incomplete:
            # A missing parameter may never reach the state, as behind an `if`, so all else in its row goes missing too.
            missing = self.table.missing[self._listed_row(rows)]
            u0 = {**self.start, **u0}
            for inputs, names in ((u0, list(u0)), (params, [] if self.start else list(self.table.params))):
                inputs.update({name: np.where(missing, np.nan, inputs[name]) for name in names})
        optional = {name: value for name, value in {"u0": u0, "tspan": self.tspan}.items() if value}
        return {"params": params, "n": len(rows), **optional, **self.own_times(rows)}
