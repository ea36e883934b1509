"""SciPy's interpolants, each rewritten as a table of polynomials or of steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing import branches
from solvers.tracing.adopting import as_traced, is_traced, plain, shape_of
from solvers.tracing.branches import refuse
from solvers.tracing.complexes import by_parts
from solvers.tracing.conversion import from_value, to_node, to_real, to_value
from solvers.tracing.elementwise import seam
from solvers.tracing.graph import Node, cast, const, stack, take
from solvers.tracing.operations import INT
from solvers.tracing.tables import interval, lookup, points_of, searchsorted
from solvers.tracing.ufuncs import choose, elementwise

END_SLACK = 1e-6  # of a table's length: the last stage of the last step may pass its end by rounding


def _rows(table: Any, indices: list[Node], shape: tuple[int, ...]) -> Any:
    """`table[indices]`, for integer nodes that are in range."""
    table = as_traced(table) * 1.0
    width = math.prod(table.shape[1:])

    def pick(values: Node) -> Node:
        return stack([take(values, index * width + column) for index in indices for column in range(width)])

    return from_value(by_parts(pick, to_value(table)), shape + table.shape[1:])


def _beside(x: Any, values: Any) -> Any:
    """`x`, shaped to broadcast with the values at `x`."""
    return as_traced(x).reshape(shape_of(x) + (1,) * (len(shape_of(values)) - len(shape_of(x))))


def _piecewise_polynomial(curve: Callable[..., Any], breaks: Any, degree: int, axis: int, x: Any, nu: int) -> Any:
    """`curve(x, nu)`, with the end pieces continued. The axes of `x` come first."""
    if not degree and breaks[-1] == breaks[-2]:  # the last step begins at the last point
        breaks = np.append(breaks, 2 * breaks[-1] - breaks[0])
    breaks = np.unique(breaks)
    # Taylor's coefficients about each piece's middle, so that it matters not to which side the breaks belong.
    middles, radii = (breaks[:-1] + breaks[1:]) / 2, np.diff(breaks) / 2
    orders = range(max(degree - nu, 0) + 1)
    terms = [np.moveaxis(curve(middles, nu + k, True), axis, 0) / math.factorial(k) for k in orders]
    left, right = (sum(term.T * (side * radii) ** k for k, term in enumerate(terms)) for side in (-1, 1))
    scale = np.max(np.abs([left, right]), axis=(0, -1))[..., None]
    jumps = not (np.abs(left[..., 1:] - right[..., :-1]) <= 1e-9 * scale).all()  # type: ignore[index]
    indices = [interval(const(breaks), point, jumps) for point in points_of(x)]
    total = _rows(terms.pop(), indices, shape_of(x))
    offset = _beside(x - _rows(middles, indices, shape_of(x)), total)
    if not terms:
        return total + 0 * offset  # NaN passes
    for term in reversed(terms):
        total = total * offset + _rows(term, indices, shape_of(x))
    return total


def _is_outside(x: Any, low: Any, high: Any, slack: float = 0) -> Any:
    margin = slack * (high - low)
    return (x < low - margin) | (x > high + margin)


def _require_inside(x: Any, low: Any, high: Any) -> None:
    outside = np.any(_is_outside(x, low, high, 0 if branches.in_try() else END_SLACK))
    branches.require(~to_node(outside), ValueError("a value is outside the interpolation range"))


def _filled_outside(values: Any, x: Any, low: Any, high: Any, below: Any, above: Any) -> Any:
    x, margin = _beside(x, values), END_SLACK * (high - low)
    low, high = (
        end + side * margin if not is_traced(fill) and np.isnan(plain(fill)).all() else end
        for end, side, fill in ((low, -1, below), (high, 1, above))
    )
    return choose(x < low, below, choose(x > high, above, values))


def _with_axes_at(values: Any, x: Any, axis: int) -> Any:
    count = len(shape_of(x))
    return np.moveaxis(as_traced(values), range(count), range(axis, axis + count)).copy()


def _spline(curve: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    """A `PPoly`, a `BPoly` or a `BSpline`."""
    x = as_traced(x)
    if hasattr(curve, "t"):
        breaks, degree = curve.t[curve.k : len(curve.t) - curve.k], curve.k
    else:
        breaks, degree = curve.x, len(curve.c) - 1
    low, high = breaks.min(), breaks.max()
    extrapolate = curve.extrapolate if extrapolate is None else extrapolate
    if extrapolate == "periodic":
        x = breaks[0] + (x - breaks[0]) % (breaks[-1] - breaks[0])
    values = _piecewise_polynomial(curve, breaks, degree, curve.axis, x, nu)
    if not extrapolate:
        values = _filled_outside(values, x, low, high, np.nan, np.nan)
    return _with_axes_at(values, x, curve.axis)


def _integral(curve: Any, a: Any, b: Any) -> Any:
    if curve.extrapolate == "periodic":
        refuse("the integral of a periodic spline is not supported; make the integral a state")
    if hasattr(curve, "t") and not curve.extrapolate:  # a `BSpline` is then zero outside
        a, b = (np.clip(as_traced(end), curve.t[curve.k], curve.t[-curve.k - 1]) for end in (a, b))
    antiderivative = curve.antiderivative()
    return _spline(antiderivative, b) - _spline(antiderivative, a)


def _univariate_integral(spline: Any, a: Any, b: Any) -> Any:
    from scipy.interpolate import BSpline

    return _integral(BSpline(*spline._eval_args, extrapolate=False), a, b)


def _pchip_interpolate(xi: Any, yi: Any, x: Any, der: int = 0, axis: int = 0) -> Any:
    from scipy.interpolate import PchipInterpolator

    if is_traced((xi, yi)):
        refuse(_CONSTANT_DATA)
    return _spline(PchipInterpolator(plain(xi), plain(yi), axis), x, der)


def _splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    from scipy.interpolate import BSpline

    if isinstance(tck, BSpline):
        return _spline(tck, x, der, extrapolate=True)
    if is_traced(tck):
        refuse("a spline's knots and coefficients must be constant")
    x, (knots, coefficients, degree) = as_traced(x), plain(tck)
    if np.ndim(coefficients[0]):
        return [_splev(x, (knots, row, degree), der, ext) for row in coefficients]
    low, high = knots[degree], knots[-degree - 1]
    if ext == 2:
        _require_inside(x, low, high)
    if ext == 3 and not der:
        x = elementwise(lambda x: seam(x < low, low, seam(x > high, high, x)), x)
    values = _spline(BSpline(knots, coefficients, degree), x, der)
    return choose(_is_outside(x, low, high), 0.0, values) if ext == 1 else values


def _univariate_spline(spline: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    names = ["extrapolate", "zeros", "raise", "const"]
    ext = spline.ext if ext is None else ext
    return _splev(x, spline._eval_args, nu, names.index(ext) if isinstance(ext, str) else ext)


def _between(curve: Any, grid: Any, table: Any, x: Any) -> Any:
    """The values of an `interp1d` inside its grid, with the axes of `x` first."""
    kind = curve._kind
    if kind == "linear":
        nodes = to_real(grid)
        jumps = not is_traced(grid) and not np.diff(plain(grid)).all()
        indices = [interval(nodes, point, jumps) for point in points_of(x)]
        (x0, y0), (x1, y1) = (
            [_rows(rows, [index + step for index in indices], x.shape) for rows in (grid, table)] for step in (0, 1)
        )
        return y0 + _beside((x - x0) / (x1 - x0), y0) * (y1 - y0)
    if kind == "spline":
        if is_traced(grid):
            refuse(_CONSTANT_DATA)
        if not is_traced(table):
            return _spline(curve._spline, x, extrapolate=True).reshape(x.shape + table.shape[1:])
        basis = type(curve)(plain(grid), np.eye(len(grid)), curve._spline.k, axis=0)._spline
        weights = _spline(basis, x, extrapolate=True)
        return np.dot(weights, table.reshape(len(grid), -1)).reshape(x.shape + table.shape[1:])
    edges = {"previous": grid[1:], "next": grid[:-1]}.get(kind, grid[1:] / 2 + grid[:-1] / 2)
    positions = searchsorted(edges, x, "right" if kind in ("previous", "nearest-up") else "left")
    values = _rows(table, [cast(position, INT) for position in points_of(positions)], x.shape)
    return values + _beside(0 * x, values)  # NaN passes


def _interp1d(curve: Any, x: Any, grid: Any = None, table: Any = None, fills: Any = None) -> Any:
    x, grid = as_traced(x), as_traced(curve.x if grid is None else grid)
    table = np.moveaxis(as_traced(curve.y if table is None else table), curve.axis, 0)
    values = _between(curve, grid, table, x)
    if curve.bounds_error:
        _require_inside(x, grid[0], grid[-1])
    elif not curve._extrapolate:
        fills = fills or (curve._fill_value_below, curve._fill_value_above)
        below, above = (fill if np.size(fill) == 1 else np.reshape(fill, table.shape[1:]) for fill in fills)
        values = _filled_outside(values, x, grid[0], grid[-1], np.squeeze(below), np.squeeze(above))
    elif curve._kind in ("previous", "next"):
        unknown = x < grid[0] if curve._kind == "previous" else x > grid[-1]
        values = choose(_beside(unknown, values), np.nan, values)
    return _with_axes_at(np.reshape(values, x.shape + table.shape[1:]), x, curve.axis)


def _interp1d_of_traced_data(make: Any, x: Any, y: Any, *args: Any, **options: Any) -> Callable[..., Any]:
    x, y, fill = as_traced(x), as_traced(y), options.get("fill_value")
    curve = make(np.arange(len(x)) if is_traced(x) else x.data, y.data, *plain(args), **plain(options))
    if is_traced(args):
        refuse("give interp1d's fill_value by name")
    if is_traced(x):
        increases = to_node(np.all(x[:-1] <= x[1:]))
        branches.current().required.append(increases)
    else:
        order = np.argsort(x.data, kind="stable")
        x, y = x[order], np.take(y, order, curve.axis)
    fills = (fill if isinstance(fill, tuple) else (fill, fill)) if is_traced(fill) else None
    return lambda x_new: _interp1d(curve, x_new, x, y, fills)


def _spline_of_traced_values(make: Any, x: Any, y: Any, *args: Any, **options: Any) -> Callable[..., Any]:
    """The splines through each unit vector, weighted by the values."""
    ends = options.get("bc_type")
    if is_traced((x, args, options)) or len(shape_of(y)) != 1 or ends not in (None, "not-a-knot", "natural", "clamped"):
        refuse(_CONSTANT_DATA)
    basis = make(plain(x), np.eye(len(y)), *args, **options)
    values = as_traced(y).copy()
    return lambda x, nu=0, extrapolate=None: np.dot(_spline(basis, x, nu, extrapolate), values)


def _on_grid(curve: Any, xi: Any) -> Any:
    """A `RegularGridInterpolator`."""
    if (
        curve.method != "linear"
        or curve.values.ndim != len(curve.grid)
        or not (curve.bounds_error or curve.fill_value is not None)
    ):
        refuse("only a linear RegularGridInterpolator of numbers that does not extrapolate is supported; use `lookup`")
    points = np.stack(np.broadcast_arrays(*map(as_traced, xi)), axis=-1) if isinstance(xi, tuple) else as_traced(xi)
    points = points.reshape(-1, len(curve.grid)) if points.ndim == 1 and not isinstance(xi, tuple) else points
    rows = points.reshape(-1, len(curve.grid))
    values = as_traced([lookup(curve.grid, curve.values, *row) for row in rows])
    low, high = (np.array([grid[end] for grid in curve.grid]) for end in (0, -1))
    if curve.bounds_error:
        _require_inside(rows, low, high)
    else:
        values = choose(np.any((rows < low) | (rows > high), axis=1), curve.fill_value, values)
    return values.reshape(points.shape[:-1]).copy()


_CONSTANT_DATA = (
    "this interpolant needs constant data; build it outside the model, or use np.interp, which takes parameters"
)

# Methods, by class and name. Each takes the object first.
METHODS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("PPoly.__call__", "BPoly.__call__", "BSpline.__call__"), _spline),
    **dict.fromkeys(("PPoly.integrate", "BPoly.integrate", "BSpline.integrate"), _integral),
    "UnivariateSpline.integral": _univariate_integral,
    "UnivariateSpline.derivatives": lambda spline, x: np.stack(
        [_univariate_spline(spline, x, nu, 2) for nu in range(spline._eval_args[2] + 1)]
    ),
    "UnivariateSpline.__call__": _univariate_spline,
    "interp1d.__call__": _interp1d,
    "RegularGridInterpolator.__call__": _on_grid,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {"splev": _splev, "pchip_interpolate": _pchip_interpolate}
# For data that are traced. Each takes SciPy's constructor first.
CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "interp1d": _interp1d_of_traced_data,
    **dict.fromkeys(("CubicSpline", "make_interp_spline"), _spline_of_traced_values),
    **dict.fromkeys(
        ["PchipInterpolator", "Akima1DInterpolator", "CubicHermiteSpline", "UnivariateSpline", "splrep"],
        lambda *_, **__: refuse(_CONSTANT_DATA),
    ),
}
