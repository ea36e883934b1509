"""Linear interpolation in measured data: `np.interp`, and `lookup` for up to three dimensions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from solvers.tracing.graph import Node, cast, const, stack, take, where
from solvers.tracing.interpreter import evaluate
from solvers.tracing.operations import INT, REAL, Op
from solvers.tracing.values import Scalar, as_traced, from_node, is_traced, shape_of, to_node

MOST_DIMENSIONS = 3


def _locate(grid: Node, x: Node) -> tuple[Node, Node]:
    """The interval of `grid` that holds `x`, by bisection, and how far along it `x` is, from 0 to 1."""
    if grid.op == Op.CONST and not (np.diff(grid.values) >= 0).all():
        raise ValueError("a table's grid must increase")
    index, length = const(0, INT), grid.size - 1
    while length > 1:
        middle = index + length // 2
        index, length = where(take(grid, middle) <= x, middle, index), length - length // 2
    low, high = take(grid, index), take(grid, index + 1)
    return index, where(x >= high, 1, where(x < low, 0, (x - low) / (high - low)))


def _interpolate(grids: Sequence[Node], values: Node, point: Sequence[Node]) -> Node:
    if any(grid.size < 2 for grid in grids) or values.size != math.prod(grid.size for grid in grids):
        raise ValueError("a table needs at least two grid points on each axis, and one value for each grid point")
    located = [_locate(grid, x) for grid, x in zip(grids, point, strict=True)]
    corners = []
    for offsets in itertools.product((0, 1), repeat=len(grids)):
        flat = const(0, INT)
        for grid, (index, _), offset in zip(grids, located, offsets, strict=True):
            flat = flat * grid.size + index + offset
        corners.append(take(values, flat))
    for _, share in reversed(located):
        corners = [low + share * (high - low) for low, high in zip(corners[::2], corners[1::2], strict=True)]
    return corners[0]


def _real(value: Any) -> Node:
    return cast(to_node(value), REAL)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: None = None) -> Any:
    if period is not None:
        raise TypeError("np.interp's period is not supported; write np.interp(x % period, ...)")
    grid, values, results = _real(xp), _real(fp), []
    for point in map(_real, as_traced(x).flat):
        result = _interpolate([grid], values, [point])
        if left is not None:
            result = where(point < grid[0], _real(left), result)
        if right is not None:
            result = where(point > grid[grid.size - 1], _real(right), result)
        results.append(result)
    return from_node(stack(results), shape_of(x))


def lookup(grids: Sequence[Any], values: Any, *point: Any) -> Any:
    """Interpolate linearly in a table of up to three dimensions; outside it, the edge values hold.

    `values[i, j]` belongs to `(grids[0][i], grids[1][j])`, and `point` has one number per axis.
    It works inside a model and on plain numbers, so the model still runs under SciPy.
    """
    if not 0 < len(grids) <= MOST_DIMENSIONS or len(point) != len(grids) or any(map(shape_of, point)):
        raise ValueError(f"lookup takes 1 to {MOST_DIMENSIONS} grids, the values, and one number for each grid")
    if shape_of(values) != tuple(map(len, grids)):
        raise ValueError(f"lookup: values has shape {shape_of(values)}, but the grids have {tuple(map(len, grids))}")
    result = _interpolate([_real(grid) for grid in grids], _real(values), [_real(x) for x in point])
    return Scalar(result) if is_traced([*grids, values, *point]) else float(evaluate([result], {})[0])
