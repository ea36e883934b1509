"""The NumPy functions that need a translation of their own, since on objects they would branch, fail or be slow.

`dispatch` has already dealt with `out` and `dtype`, and gives each result NumPy's type and shape.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing.adopting import adopt, as_traced, is_complex, is_traced, plain, shape_of
from solvers.tracing.branches import refuse
from solvers.tracing.complexes import Complex
from solvers.tracing.elementwise import seam
from solvers.tracing.graph import Node, apply
from solvers.tracing.indexing import make_complex
from solvers.tracing.operations import Op
from solvers.tracing.ufuncs import choose, elementwise, scatter
from solvers.tracing.values import Traced


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda a, axis=None, **options: ufunc.reduce(as_traced(a), axis, **options)


def _accumulation(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda a, axis=None: ufunc.accumulate(np.ravel(a) if axis is None else as_traced(a), axis or 0)


def _mean(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    a = as_traced(a)
    count = np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)
    return np.sum(a, axis, keepdims=keepdims, where=where) / count


def _var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    a = as_traced(a)
    squares = np.sum(_squared(a - _mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return squares / (a.size // np.size(squares) - ddof)


def _squared(x: Any) -> Any:
    return (x * np.conj(x)).real


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = as_traced(a)
    edge = np.take(a, [0], axis).shape
    parts = [x if shape_of(x) else np.broadcast_to(x, edge) for x in (prepend, a, append) if x is not None]
    a = np.moveaxis(np.concatenate(parts, axis) if n else a, axis, 0)
    for _ in range(n):
        a = a[1:] != a[:-1] if a.dtype == bool else a[1:] - a[:-1]
    return np.moveaxis(a, 0, axis)


def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_traced(f) * 1.0
    axes = range(f.ndim) if axis is None else np.atleast_1d(axis)
    slopes = []
    for along, spacing in zip(
        axes, spacings * len(axes) if len(spacings) == 1 else spacings or [1] * len(axes), strict=True
    ):
        rows = np.moveaxis(f, along, 0)
        if shape_of(spacing):
            if is_traced(spacing):
                refuse("np.gradient needs constant coordinates, or one spacing")
            weights = np.gradient(np.eye(len(rows)), plain(spacing), axis=0, edge_order=edge_order)  # type: ignore[call-overload]
            slope = (weights @ rows.reshape(len(rows), -1)).reshape(rows.shape)
        else:
            first, last = (
                y[1] - y[0] if edge_order == 1 else 2 * y[1] - 1.5 * y[0] - 0.5 * y[2] for y in (rows, rows[::-1])
            )
            slope = np.concatenate([as_traced([first]), (rows[2:] - rows[:-2]) / 2, as_traced([-last])]) / spacing
        slopes.append(np.moveaxis(slope, 0, along))
    return slopes if len(slopes) > 1 else slopes[0]


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for ufunc, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else ufunc(as_traced(a), bound)
    return a


def _round(a: Any, decimals: int = 0) -> Any:
    a = as_traced(a)
    if a.dtype.kind in "biu" and decimals >= 0:
        return a
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals >= 0 else np.rint(a / 10**-decimals) * 10**-decimals


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = choose(condition, choice, default)
    return default


def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Any:
    x = as_traced(x)
    single = not isinstance(condlist, (list, tuple, np.ndarray, Traced)) or (x.ndim and not shape_of(condlist[0]))
    conditions = [condlist] if single else list(condlist)
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError(f"np.piecewise has {len(conditions)} conditions for {len(funclist)} functions")
    pieces = [piece(x.ravel(), *args, **options) if callable(piece) else piece for piece in funclist]
    result = adopt(np.zeros(x.size, x.dtype))
    if len(pieces) > len(conditions):
        result[...] = pieces.pop()
    for condition, piece in zip(conditions, pieces, strict=True):  # the last that holds wins
        result[...] = choose(np.ravel(condition), piece, result)
    return result.reshape(x.shape)


def _arg_extreme(beats: np.ufunc) -> Callable[..., Any]:
    def position(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        best, *others = np.ravel(a) if axis is None else np.moveaxis(as_traced(a), axis, 0)
        index = np.zeros(shape_of(best), int)
        for number, other in enumerate(others, 1):
            better = beats(other, best) | (np.isnan(other) & ~np.isnan(best))
            index, best = choose(better, number, index), choose(better, other, best)
        return np.reshape(index, np.shape(np.argmax(plain(a), axis, keepdims=keepdims)))

    return position


def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """By exchanges of neighbours; every kind of sort gives the same numbers. NaN goes last."""
    rows = np.moveaxis(np.ravel(a) if axis is None else as_traced(a), axis or 0, 0).copy()
    for step in range(len(rows)):
        low, high = rows[step % 2 : len(rows) - 1 : 2], rows[step % 2 + 1 :: 2]
        low[...], high[...] = np.fmin(low, high), np.maximum(low, high)
    return np.moveaxis(rows, 0, axis or 0)


def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    rows = np.moveaxis(_sort(a, axis), axis or 0, 0)
    middle = _mean(rows[(len(rows) - 1) // 2 : len(rows) // 2 + 1], 0)
    result = choose(np.isnan(rows[-1]), np.nan, middle)
    return np.reshape(result, np.shape(np.median(plain(a), axis, keepdims=keepdims)))


def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    a = np.ravel(as_traced(a)) if axis is None else as_traced(a)
    axis, indices = (axis or 0) % a.ndim, as_traced(indices).converted(int)
    length = a.shape[axis]
    indices = indices % length if mode == "wrap" else _clip(indices, 0, length - 1) if mode == "clip" else indices
    return a[(*[slice(None)] * axis, indices)]


def _polyval(p: Any, x: Any) -> Any:
    x = as_traced(x)
    total = np.broadcast_to(p[0], np.broadcast_shapes(shape_of(p[0]), x.shape))
    for coefficient in p[1:]:
        total = total * x + coefficient
    return total


def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    step = np.subtract(stop, start) / max(num - endpoint, 1)
    points = np.multiply.outer(np.arange(num), step) + start
    if endpoint and num > 1:
        points[-1] = stop
    return points


def _sinc(x: Node) -> Node:
    angle = x * np.pi
    return seam(abs(angle) < 1e-4, 1 - angle * angle / 6, apply(Op.SIN, angle) / angle)


def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x, largest = as_traced(x), np.finfo(float).max
    x = choose(x == np.inf, largest if posinf is None else posinf, x)
    x = choose(x == -np.inf, -largest if neginf is None else neginf, x)
    return choose(np.isnan(x), nan, x)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    a, b = as_traced(a) * 1.0, as_traced(b) * 1.0
    return ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)


def _part(name: str) -> Callable[..., Any]:
    return lambda val: elementwise(lambda value: getattr(Complex.of(value), name), val)


def _angle(z: Any, deg: bool = False) -> Any:
    return np.arctan2(np.imag(z), np.real(z)) * (180 / np.pi if deg else 1)


def _view(a: Traced, dtype: Any = None) -> Any:
    """Complex numbers as pairs of real ones, or the other way."""
    if a.dtype.itemsize != (16 if is_complex(a) else 8) or np.dtype(plain(dtype)) not in (float, complex):
        refuse("a view of another type is not supported; use astype")
    return np.stack([a.real, a.imag], axis=-1) if is_complex(a) else make_complex(a[..., 0::2], a[..., 1::2])


def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    if is_traced(x):
        refuse("np.bincount needs constant bins; use np.add.at on an array of zeros")
    return scatter(plain(x), weights, max(int(np.max(plain(x))) + 1, minlength))


def _skipping_nan(reduction: Callable[..., Any], neutral: int) -> Callable[..., Any]:
    return lambda a, axis=None, **options: reduction(choose(np.isnan(a), neutral, a), axis, **options)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    np.sum: _reduction(np.add),
    np.prod: _reduction(np.multiply),
    **dict.fromkeys((np.max, np.amax), _reduction(np.maximum)),
    **dict.fromkeys((np.min, np.amin), _reduction(np.minimum)),
    np.nanmax: _reduction(np.fmax),
    np.nanmin: _reduction(np.fmin),
    np.nansum: _skipping_nan(np.sum, 0),
    np.nanprod: _skipping_nan(np.prod, 1),
    np.nanmean: lambda a, axis=None, **options: _mean(a, axis, where=~np.isnan(a), **options),
    np.any: _reduction(np.logical_or),
    np.all: _reduction(np.logical_and),
    np.count_nonzero: lambda a, axis=None, **options: np.sum(as_traced(a) != 0, axis, **options),
    np.ptp: lambda a, axis=None, **options: np.max(a, axis, **options) - np.min(a, axis, **options),
    np.cumsum: _accumulation(np.add),
    np.cumprod: _accumulation(np.multiply),
    np.mean: _mean,
    np.var: _var,
    np.std: lambda a, axis=None, **options: np.sqrt(np.var(a, axis, **options)),
    np.median: _median,
    np.argmax: _arg_extreme(np.greater),
    np.argmin: _arg_extreme(np.less),
    np.sort: _sort,
    np.diff: _diff,
    np.gradient: _gradient,
    np.where: lambda condition, *choices: choose(condition, *choices) if choices else NotImplemented,
    np.select: _select,
    np.choose: lambda a, choices: _select([as_traced(a) == i for i in range(len(choices))], choices, np.nan),
    np.clip: _clip,
    **dict.fromkeys((np.round, np.around), _round),
    np.fix: lambda x: np.trunc(x),
    np.take: _take,
    np.polyval: _polyval,
    np.linspace: _linspace,
    np.sinc: lambda x: elementwise(_sinc, as_traced(x).converted(float)),
    np.nan_to_num: _nan_to_num,
    np.isclose: _isclose,
    np.allclose: lambda a, b, **options: np.all(np.isclose(a, b, **options)),
    np.real: _part("real"),
    np.imag: _part("imag"),
    np.angle: _angle,
    np.ndarray.view: _view,
    np.bincount: _bincount,
}

# The result of these is their first argument, but for its type and layout.
COPIES: set[Any] = {np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.asarray_chkfinite}
COPIES |= {np.copy, np.astype, np.matrix, np.asmatrix, np.ndarray.copy, np.ndarray.astype, np.matrix.copy}
# For these `dtype` is the type of the result alone, not of the arithmetic.
CONVERT_LAST = {np.linspace, np.logspace, np.geomspace}


def _writable(array: Any) -> Traced:
    if not isinstance(array, Traced):
        refuse("it writes to an array that cannot hold traced values; create that inside the function, with np.zeros")
    return array


def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    np.copyto(np.array(plain(dst)), plain(src), casting, plain(where))  # for NumPy's errors
    _writable(dst)[...] = src if where is True else choose(where, as_traced(src).converted(dst.dtype), dst)


def _put(a: Any, ind: Any, v: Any) -> None:
    _writable(a).flat[as_traced(ind).ravel()] = v


def _putmask(a: Any, mask: Any, values: Any) -> None:
    _copyto(a, np.resize(values, a.shape), "unsafe", as_traced(mask).converted(bool).reshape(a.shape))


def _fill_diagonal(a: Any, val: Any) -> None:
    count = min(a.shape)
    _writable(a)[(np.arange(count),) * a.ndim] = np.resize(val, count)


def _sort_in_place(a: Traced, axis: int = -1) -> None:
    a[...] = np.sort(a, axis)


def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter)
    return (
        adopt(np.empty(0, plain(dtype)))
        if not items
        else as_traced(items[: None if count < 0 else count]).astype(dtype)
    )


def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **options: Any) -> Any:
    rows = np.moveaxis(as_traced(arr), axis, -1)
    results = as_traced([func1d(rows[index], *args, **options) for index in np.ndindex(rows.shape[:-1])])
    own = range(-(results.ndim - 1), 0)
    results = results.reshape(rows.shape[:-1] + results.shape[1:])
    return np.moveaxis(results, own, [axis % rows.ndim + i for i in range(len(own))]).copy()


UNTRIED: dict[Any, Callable[..., Any]] = {
    np.copyto: _copyto,
    np.put: _put,
    np.putmask: _putmask,
    np.fill_diagonal: _fill_diagonal,
    np.ndarray.fill: functools.partial(_copyto, casting="unsafe"),
    np.ndarray.sort: _sort_in_place,
    np.piecewise: _piecewise,
    np.fromiter: _fromiter,
    np.apply_along_axis: _apply_along_axis,
}
ALWAYS = {np.piecewise, np.fromiter, np.apply_along_axis}  # their results may be traced though no argument is
