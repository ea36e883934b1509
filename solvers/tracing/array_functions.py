"""The NumPy functions that need a translation of their own."""

from __future__ import annotations

from typing import Any

import numpy as np

from solvers.tracing import graph
from solvers.tracing.operations import REAL
from solvers.tracing.tables import interp
from solvers.tracing.values import (
    OVERRIDES,
    adopt,
    as_traced,
    elementwise,
    from_node,
    is_traced,
    scatter,
    shape_of,
    to_node,
)


def _matmul(left: Any, right: Any) -> Any:
    left, right = (x if isinstance(x, np.ndarray) else as_traced(x) for x in (left, right))
    if not (0 < left.ndim <= 2 and 0 < right.ndim <= 2) or left.shape[-1] != right.shape[0]:
        raise ValueError(f"`@` takes vectors and matrices that fit, not shapes {left.shape} and {right.shape}")
    if left.ndim < right.ndim:
        left, right = right.T, left
    if right.ndim == 2:
        return np.stack([_matmul(left, column) for column in right.T], axis=1)
    matrix, vector = (graph.cast(to_node(x), REAL) for x in (left, right))
    return from_node(graph.matvec(matrix, vector), left.shape[:-1])


def _dot(left: Any, right: Any) -> Any:
    return _matmul(left, right) if shape_of(left) and shape_of(right) else elementwise("multiply", left, right)


def _einsum(subscripts: str, *operands: Any, **_: Any) -> Any:
    return adopt(np.einsum(subscripts, *(np.asarray(as_traced(x)) for x in operands)))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for name, bound in (("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)):
        a = a if bound is None else elementwise(name, a, bound)
    return a


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = elementwise("where", condition, choice, default)
    return default


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_traced(x)
    if ord is not None and x.ndim > 1 and not isinstance(axis, int):
        raise TypeError("of the matrix norms, only the default one is supported")
    if ord == np.inf:
        return np.max(abs(x), axis=axis, keepdims=keepdims)
    power = 2 if ord is None else ord
    return np.sum(x * x if power == 2 else abs(x) ** power, axis=axis, keepdims=keepdims) ** (1 / power)


def _solve(a: Any, b: Any) -> Any:
    """Gaussian elimination, with the row exchanges written as selects."""
    size = shape_of(a)[0]
    if not is_traced(a):
        return _matmul(np.linalg.inv(np.array(a, float)), b)
    rows = list(np.concatenate([as_traced(a), as_traced(b).reshape(size, -1)], axis=1))
    for k in range(size):
        for i in range(k + 1, size):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            rows[k], rows[i] = (
                elementwise("where", swap, rows[i], rows[k]),
                elementwise("where", swap, rows[k], rows[i]),
            )
        pivot_row = rows[k] / rows[k][k]
        rows = [pivot_row if i == k else row - row[k] * pivot_row for i, row in enumerate(rows)]
    return np.stack(rows)[:, size:].reshape(shape_of(b))


def _polyval(p: Any, x: Any) -> Any:
    total = p[0] * np.ones(shape_of(x))
    for coefficient in p[1:]:
        total = total * x + coefficient
    return total


def _filled_like(fill: float | None) -> Any:
    def like(a: Any, *args: Any, shape: Any = None, **options: Any) -> Any:
        value = fill if fill is not None else args[0] if args else options["fill_value"]
        return full(shape_of(a) if shape is None else shape, value)

    return like


def full(shape: Any, fill_value: Any, *_: Any, **__: Any) -> Any:
    return adopt(np.broadcast_to(np.asarray(as_traced(fill_value)), shape).copy())


def _array(value: Any, *_: Any, ndmin: int = 0, **__: Any) -> Any:
    return adopt(np.array(np.asarray(as_traced(value)), ndmin=ndmin))


def _concatenate(arrays: Any, axis: int | None = 0, **_: Any) -> Any:
    return adopt(np.concatenate([np.asarray(as_traced(x)) for x in arrays], axis))


def _bincount(x: Any, weights: Any, minlength: int = 0) -> Any:
    return scatter(np.asarray(x), weights, max(int(np.max(x)) + 1, minlength))


def sparse_product(matrix: Any, vector: Any) -> Any:
    entries = matrix.tocoo()
    node = graph.cast(to_node(vector), REAL)
    if shape_of(vector) != matrix.shape[1:]:
        raise ValueError(f"`@` takes a sparse matrix and a vector that fit, not {matrix.shape} and {shape_of(vector)}")
    return from_node(graph.sparse_matvec(*entries.coords, entries.data, matrix.shape[0], node), matrix.shape[:1])


_TRANSLATIONS: dict[Any, Any] = {
    np.matmul: _matmul,
    np.dot: _dot,
    np.vdot: lambda a, b: _matmul(np.ravel(a), np.ravel(b)),
    np.inner: lambda a, b: _dot(a, as_traced(b).T),
    np.outer: lambda a, b: np.multiply.outer(as_traced(a).ravel(), as_traced(b).ravel()),
    np.einsum: _einsum,
    np.bincount: _bincount,
    np.where: lambda condition, yes, no: elementwise("where", condition, yes, no),
    np.select: _select,
    np.clip: _clip,
    np.round: lambda a, decimals=0: elementwise("rint", a * 10.0**decimals) / 10.0**decimals,
    np.real: lambda x: x,
    np.interp: interp,
    np.polyval: _polyval,
    np.linalg.norm: _norm,
    np.linalg.solve: _solve,
    np.linalg.inv: lambda a: _solve(a, np.eye(len(a))),
    np.zeros_like: _filled_like(0.0),
    np.empty_like: _filled_like(np.nan),
    np.ones_like: _filled_like(1.0),
    np.full_like: _filled_like(None),
    np.full: full,
    np.array: _array,
    np.fromiter: _array,
    np.concatenate: _concatenate,
    **dict.fromkeys((np.asarray, np.asanyarray, np.ascontiguousarray), lambda a, *_, **__: adopt(as_traced(a))),
    **dict.fromkeys((np.float64, np.float32), lambda x: elementwise("positive", x)),
}
OVERRIDES.update(_TRANSLATIONS)
