"""Measured data: `np.interp`, `np.searchsorted`, and `lookup` for up to three dimensions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from solvers.tracing.adopting import as_traced, is_traced, shape_of
from solvers.tracing.complexes import by_parts
from solvers.tracing.conversion import from_value, to_real, to_value
from solvers.tracing.elementwise import seam
from solvers.tracing.graph import Node, cast, const, stack, take, where
from solvers.tracing.interpreter import evaluate
from solvers.tracing.operations import INT, REAL, Op
from solvers.tracing.ufuncs import choose

MOST_DIMENSIONS = 3


def _bisect(count: int, has_reached: Callable[[Node], Node], dtype: str) -> Node:
    """The last of `count` positions that has been reached, or else the first."""
    index = const(0, dtype)
    while count > 1:
        middle = index + count // 2
        index, count = where(has_reached(cast(middle, INT)), middle, index), count - count // 2
    return index


def interval(grid: Node, x: Node, jumps: bool = False) -> Node:
    """The interval of `grid` that holds `x`, or the nearest. Only a search among reals is taken for a switch."""
    return cast(_bisect(grid.size - 1, lambda i: take(grid, i) <= x, REAL if jumps else INT), INT)


def points_of(x: Any) -> list[Node]:
    node = to_real(x)
    return [node[i] for i in range(node.size)]


def _locate(grid: Node, x: Node) -> tuple[Node, Node]:
    """The interval of `grid` that holds `x`, and how far along it `x` is, from 0 to 1."""
    gaps = np.diff(grid.values) if grid.op == Op.CONST else np.ones(1)
    if not (gaps >= 0).all():
        raise ValueError("a table's grid must increase")
    jumps = not gaps.all()  # at a repeated point
    index = interval(grid, x, jumps)
    low, high = take(grid, index), take(grid, index + 1)
    select = where if jumps else seam
    return index, select(x >= high, 1, select(x < low, 0, (x - low) / (high - low)))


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


def _at_bends(grid: Node, values: Node) -> tuple[Node, Node]:
    """A constant table without the knots inside its level and straight stretches, since each knot in time is a stop."""
    if grid.op != Op.CONST or values.op != Op.CONST or not 2 < grid.size == values.size:
        return grid, values
    x, y = grid.values, values.values
    if not ((np.diff(x) >= 0).all() and np.isfinite([x, y]).all()):
        return grid, values
    with np.errstate(all="ignore"):
        slopes = np.diff(y) / np.diff(x)
        rounding = 4 * np.finfo(float).eps * (abs(y[1:-1]) + abs(slopes[1:] * x[1:-1]))
        is_straight = np.isfinite(rounding) & (abs(np.diff(slopes)) * (x[2:] - x[:-2]) <= 8 * rounding)
    kept = ~np.pad(is_straight, 1)
    # Bends that are each within rounding can add up.
    kept[1:-1] |= abs(np.interp(x, x[kept], y[kept]) - y)[1:-1] > rounding
    return const(x[kept]), const(y[kept])


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp, fp = as_traced(x), as_traced(xp), as_traced(fp) * 1.0
    if period is not None:
        x, xp = x % abs(period), xp % abs(period)
        order = np.argsort(xp)
        xp, fp = xp[order], fp[order]
        xp = np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        return _interp(x, xp, np.concatenate([fp[-1:], fp, fp[:1]]))
    grid = to_real(xp)

    def along(values: Node) -> Node:
        knots, values = _at_bends(grid, values)
        return stack([values if grid.size == 1 else _interpolate([knots], values, [point]) for point in points_of(x)])

    result = from_value(by_parts(along, to_value(fp)), x.shape)
    result = result if left is None else choose(x < xp[0], left, result)
    return result if right is None else choose(x > xp[-1], right, result)


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    grid = to_real(a)

    def count(x: Node) -> Node:
        def has_passed(i: Node) -> Node:  # as NaN has passed everything
            return ~(x <= take(grid, i - 1)) if side == "left" else ~(x < take(grid, i - 1))

        return _bisect(grid.size + 1, has_passed, REAL)

    return from_value(stack([count(x) for x in points_of(v)]), shape_of(v), np.intp)


def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = as_traced(bins), "left" if right else "right"
    if not is_traced(bins) and bins[0] <= bins[-1]:
        return searchsorted(bins, x, side)
    return choose(bins[0] <= bins[-1], searchsorted(bins, x, side), len(bins) - searchsorted(bins[::-1], x, side))


def lookup(grids: Sequence[Any], values: Any, *point: Any) -> Any:
    """Interpolate linearly in a table of up to three dimensions; outside it, the edge values hold.

    `values[i, j]` belongs to `(grids[0][i], grids[1][j])`, and `point` has one number per axis.
    It works inside a model and on plain numbers, so the model still runs under SciPy.
    """
    if not 0 < len(grids) <= MOST_DIMENSIONS or len(point) != len(grids) or any(map(shape_of, point)):
        raise ValueError(f"lookup takes 1 to {MOST_DIMENSIONS} grids, the values, and one number for each grid")
    if shape_of(values) != tuple(map(len, grids)):
        raise ValueError(f"lookup: values has shape {shape_of(values)}, but the grids have {tuple(map(len, grids))}")
    axes, table = list(map(to_real, grids)), to_real(values)
    if len(axes) == 1 and is_traced(point):
        axes[0], table = _at_bends(axes[0], table)
    result = _interpolate(axes, table, list(map(to_real, point)))
    return from_value(result, (), float) if is_traced([*grids, values, *point]) else float(evaluate([result], {})[0])


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    np.interp: _interp,
    np.searchsorted: searchsorted,
    np.digitize: _digitize,
}
