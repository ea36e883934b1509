"""Products of vectors and matrices, dense and sparse, and NumPy's linear algebra for small matrices."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing import branches, graph
from solvers.tracing.adopting import adopt, as_traced, is_traced, plain, shape_of
from solvers.tracing.branches import refuse
from solvers.tracing.complexes import Complex, Value, product
from solvers.tracing.conversion import from_value, to_node, to_value
from solvers.tracing.graph import Node
from solvers.tracing.operations import REAL
from solvers.tracing.ufuncs import choose


def _bilinear(times: Callable[[Node, Node], Node], left: Any, right: Any, shape: tuple[int, ...]) -> Any:
    a, b = to_value(left), to_value(right)
    if isinstance(a, Complex) or isinstance(b, Complex):
        value: Value = product(Complex.of(a), Complex.of(b), times)
    else:
        value = times(graph.cast(a, REAL), graph.cast(b, REAL))
    return from_value(value, shape, np.result_type(left.dtype, right.dtype))


def _matmul(left: Any, right: Any) -> Any:
    left, right = as_traced(left), as_traced(right)
    if left.ndim > 2 and right.ndim == 1:
        return _matmul(left.reshape(-1, len(right)), right)
    if left.ndim > 2 or right.ndim > 2:
        return np.sum(left[..., None] * (right[..., None, :, :] if left.ndim > 1 else right), axis=-2)
    if left.ndim < right.ndim:
        left, right = right.T, left
    if right.ndim == 2:
        return np.stack([_matmul(left, column) for column in right.T], axis=1)
    return _bilinear(graph.matvec, left, right, left.shape[:-1])


def _dot(a: Any, b: Any) -> Any:
    a, b = as_traced(a), as_traced(b)
    if not (a.ndim and b.ndim):
        return a * b
    return _matmul(a, b) if b.ndim <= 2 else NotImplemented


def _inner(a: Any, b: Any) -> Any:
    return _dot(a, as_traced(b).T) if len(shape_of(b)) <= 2 else NotImplemented


def sparse_product(matrix: Any, dense: Any) -> Any:
    """A matrix of `scipy.sparse` times a vector or a matrix, in time linear in its entries."""
    dense = as_traced(dense)
    if matrix.ndim != 2 or dense.ndim > 2 or dense.shape[:1] != matrix.shape[1:]:
        raise ValueError(f"`@` takes vectors and matrices that fit, not shapes {matrix.shape} and {dense.shape}")
    if dense.ndim == 2:
        return np.stack([sparse_product(matrix, column) for column in dense.T], axis=1)
    entries = matrix.tocoo()

    def times(values: Node, vector: Node) -> Node:
        return graph.sparse_matvec(entries.row, entries.col, values.values, matrix.shape[0], vector)

    return _bilinear(times, entries.data, dense, matrix.shape[:1])


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_traced(x) * 1.0
    if ord not in (None, "fro") and x.ndim > 1 and not isinstance(axis, int):
        refuse("of the matrix norms, only the default one is supported")
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis=axis, keepdims=keepdims)
    if ord == 0:
        return np.count_nonzero(x, axis=axis, keepdims=keepdims)
    power = 2 if ord in (None, "fro") else ord
    terms = (x * np.conj(x)).real if power == 2 else abs(x) ** power
    return np.sum(terms, axis=axis, keepdims=keepdims) ** (1 / power)


def _square(a: Any) -> Any:
    a = as_traced(a).reshaped(shape_of(a)) * 1.0
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        refuse(f"np.linalg takes one square matrix at a time here, not shape {a.shape}")
    return a


def _with_pivot(rows: list[Any], k: int) -> Any:
    """Move the largest pivot to row `k`, by selects, and give the sign that the exchanges lend the determinant."""
    sign: Any = 1
    for i in range(k + 1, len(rows)):
        swap = abs(rows[i][k]) > abs(rows[k][k])
        rows[k], rows[i], sign = (
            choose(swap, rows[i], rows[k]),
            choose(swap, rows[k], rows[i]),
            choose(swap, -sign, sign),
        )
    return sign


def solve(a: Any, b: Any) -> Any:
    """Gauss-Jordan elimination."""
    if not is_traced(a):
        return np.matmul(adopt(np.linalg.inv(plain(a))), b)
    square = _square(a)
    size = len(square)
    rows = list(np.concatenate([square, as_traced(b).reshaped((size, -1))], axis=1))
    for k in range(size):
        _with_pivot(rows, k)
        if branches.in_try():
            branches.may_raise(to_node(rows[k][k] == 0), np.linalg.LinAlgError("Singular matrix"))
        pivot_row = rows[k] / rows[k][k]
        rows = [pivot_row if i == k else row - row[k] * pivot_row for i, row in enumerate(rows)]
    return _like_matrices(np.stack(rows)[:, size:].reshape(shape_of(b)).copy(), a, b)


def _like_matrices(result: Any, *args: Any) -> Any:
    if any(isinstance(plain(arg), np.matrix) for arg in args) and result.ndim == 2:
        matrix = adopt(np.asmatrix(result.data))
        matrix[...] = result
        return matrix
    return result


def inverse(a: Any) -> Any:
    return solve(a, np.eye(len(a)))


def determinant(a: Any) -> Any:
    rows, factors = list(_square(a)), []
    for k in range(len(rows)):
        factors += [_with_pivot(rows, k), rows[k][k]]
        pivot_row = rows[k] / choose(rows[k][k] == 0, 1, rows[k][k])
        rows[k + 1 :] = [row - row[k] * pivot_row for row in rows[k + 1 :]]
    return math.prod(factors)


def _matrix_power(a: Any, n: int) -> Any:
    return functools.reduce(np.matmul, [a if n > 0 else inverse(a)] * abs(n)) if n else np.eye(len(a))


def _fourier(transform: Callable[..., Any]) -> Callable[..., Any]:
    """As a product with the transform's matrix."""

    def translation(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        rows = np.moveaxis(as_traced(a), axis, -1)
        basis = np.eye(rows.shape[-1])
        result = np.real(rows) @ transform(basis, n, norm=norm)
        if rows.dtype.kind == "c":
            result = result + np.imag(rows) @ transform(1j * basis, n, norm=norm)
        return np.moveaxis(result, -1, axis)

    return translation


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((np.matmul, np.linalg.matmul), _matmul),
    np.dot: _dot,
    np.inner: _inner,
    np.vdot: lambda a, b: _matmul(np.conj(np.ravel(a)), np.ravel(b)),
    np.vecdot: lambda a, b, axis=-1: np.sum(np.conj(a) * as_traced(b), axis),
    np.outer: lambda a, b: np.multiply.outer(np.ravel(a), np.ravel(b)),
    np.linalg.multi_dot: lambda arrays: functools.reduce(_matmul, arrays),
    np.linalg.cross: lambda a, b: np.cross(a, b),
    np.linalg.norm: _norm,
    np.linalg.det: determinant,
    **{transform: _fourier(transform) for transform in (np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft)},
}
UNTRIED: dict[Any, Callable[..., Any]] = {
    np.linalg.solve: solve,
    np.linalg.inv: inverse,
    np.linalg.matrix_power: _matrix_power,
}
