"""Gathers results into cells over one or two swept inputs, so that a map needs no rows to be kept."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness.jobs.axes import Listed
from harness.jobs.inputs import Input
from harness.jobs.sweep import Sweep
from harness.jobs.tally import Spread
from solvers.validation import Array, unknown_name

MOST_PANELS = 6
_MOST_CELLS = 512  # along an axis
_PER_CELL = 8  # scattered trajectories, on average
_TAIL = 1e-3  # of an unbounded distribution, left off the map


@dataclass(frozen=True, eq=False)
class Axis:
    target: Input
    centres: Array
    edges: Array
    log: bool


class ParameterMap:
    """Over the first two inputs that vary. `wanted` names the quantities to show, by default the first few."""

    def __init__(self, sweep: Sweep, quantities: Sequence[str], wanted: Sequence[str]) -> None:
        for name in wanted:
            if name not in quantities:
                raise ValueError(unknown_name("--map", name, quantities))
        self.labels = list(wanted or quantities[:MOST_PANELS])
        self._positions = [quantities.index(label) for label in self.labels]
        targets = [target for target in sweep.varied if _varies(sweep, target)][:2]
        if not targets:
            raise ValueError("--plot draws bands with --saveat, or a map of inputs that vary; there is neither")
        scattered = min(max(round((sweep.n / _PER_CELL) ** (1 / len(targets))), 4), _MOST_CELLS // 4)
        self.axes = [_axis(sweep, target, scattered) for target in targets]

    def cells(self, inputs: Mapping[Input, Array], quantities: Sequence[Array], ok: Array) -> Spread:
        """Arrays are quantities x cells."""
        shape = [len(axis.centres) for axis in self.axes]
        inside = np.all([(inputs[a.target] >= a.edges[0]) & (inputs[a.target] <= a.edges[-1]) for a in self.axes], 0)
        places = [np.searchsorted(axis.edges[1:-1], inputs[axis.target][inside]) for axis in self.axes]
        cell, size, rows = np.ravel_multi_index(places, shape), math.prod(shape), []
        for position in self._positions:
            usable = (ok & np.isfinite(quantities[position]))[inside]
            at, x = cell[usable], quantities[position][inside][usable].astype(float)
            count, (lowest, highest) = np.bincount(at, minlength=size), np.full((2, size), np.nan)
            mean = np.bincount(at, x, size) / np.where(count, count, np.nan)
            np.fmin.at(lowest, at, x)
            np.fmax.at(highest, at, x)
            squares = np.bincount(at, (x - mean[at]) ** 2, size)
            rows.append((count, np.bincount(cell, minlength=size) - count, mean, squares, lowest, highest))
        return Spread(np.empty(0), *(np.reshape(part, (-1, *shape)) for part in zip(*rows, strict=True)))


def _varies(sweep: Sweep, target: Input) -> bool:
    return target in sweep.samples or len(_distinct(sweep, target)) > 1


def _distinct(sweep: Sweep, target: Input) -> Array:
    """A table's or a grid's values in order, thinned if the grid is fine."""
    if grid := sweep.grids.get(target):
        size = grid.size if isinstance(grid, Listed) else min(grid.size, _MOST_CELLS + 1)
        return np.unique(grid.at(np.linspace(0, grid.size - 1, size).round().astype(np.int64)))
    assert sweep.table
    column = sweep.table.columns[target]
    return np.unique(column[np.isfinite(column)]) if column.ndim == 1 else np.empty(0)


def _axis(sweep: Sweep, target: Input, scattered: int) -> Axis:
    if sample := sweep.samples.get(target):
        tail = _TAIL * sample.kind.endswith("normal")
        values, log, most, cells = sample.quantile(np.array([tail, 1 - tail])), sample.log, 0, scattered
    elif grid := sweep.grids.get(target):
        values, log, most, cells = _distinct(sweep, target), grid.log, _MOST_CELLS, _MOST_CELLS // 2
    else:
        values = _distinct(sweep, target)
        log, most, cells = bool(0 < 100 * values[0] <= values[-1]), 4 * scattered, scattered
    forth, back = (np.log, np.exp) if log else (np.asarray, np.asarray)
    if len(values) <= most:  # a cell for each value
        x = forth(values)
        edges = np.concatenate([[1.5 * x[0] - x[1] / 2], (x[1:] + x[:-1]) / 2, [1.5 * x[-1] - x[-2] / 2]])
        return Axis(target, values, back(edges), log)
    steps = (np.geomspace if log else np.linspace)(values[0], values[-1], 2 * cells + 1)
    return Axis(target, steps[1::2], steps[::2], log)
