"""`scipy.sparse` in a model, and SciPy's linear filters as sparse products."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing import linear_algebra
from solvers.tracing.adopting import as_traced, is_traced, plain
from solvers.tracing.branches import refuse
from solvers.tracing.values import NUMBERS, Scalar

MOST_PROBES = 4096  # elements of an array that a linear filter is tried on, one by one


class SparseMap:
    """A sparse matrix that has been scaled by traced values, kept as what it does to a vector."""

    __array_ufunc__ = None

    def __init__(self, times: Callable[[Any], Any], star_is_product: bool) -> None:
        self.dot, self.star_is_product = times, star_is_product  # as for the classes named `..._matrix`

    @classmethod
    def of(cls, matrix: Any) -> SparseMap:
        matrix = plain(matrix)
        if isinstance(matrix, SparseMap):
            return matrix
        if not hasattr(matrix, "tocoo"):
            refuse("a sparse matrix with traced values can only be scaled, added to another, and multiplied by `@`")
        return cls(functools.partial(linear_algebra.sparse_product, matrix), type(matrix).__name__.endswith("_matrix"))

    def _then(self, times: Callable[[Any], Any]) -> SparseMap:
        return SparseMap(times, self.star_is_product)

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, SparseMap) or hasattr(other, "tocoo"):
            return self._then(lambda x: self.dot(SparseMap.of(other).dot(x)))
        return self.dot(other)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, (Scalar, *NUMBERS)):
            return self._then(lambda x: other * self.dot(x))
        if not self.star_is_product:
            refuse("a sparse array cannot be multiplied element by element with traced values; write `A @ (k * u)`")
        return self @ other

    def __rmul__(self, other: Any) -> Any:
        return self * other if isinstance(other, (Scalar, *NUMBERS)) else SparseMap.of(other) * self

    def __truediv__(self, number: Any) -> Any:
        return self * (1 / as_traced(number).reshape(())[()])

    def __neg__(self) -> Any:
        return self * -1

    def __add__(self, other: Any) -> SparseMap:
        return self._then(lambda x: self.dot(x) + SparseMap.of(other).dot(x))

    __radd__ = __add__

    def __sub__(self, other: Any) -> SparseMap:
        return self + -SparseMap.of(other)

    def __rsub__(self, other: Any) -> SparseMap:
        return -self + other

    def __rmatmul__(self, other: Any) -> Any:
        return SparseMap.of(other) @ self


def _diags(diagonals: Any) -> SparseMap:
    entries = as_traced(diagonals).copy()
    if entries.ndim != 1:
        refuse("only one traced diagonal is supported; write the product with slices")
    return SparseMap(lambda x: (entries * as_traced(x).T).T, star_is_product=True)


def _times_sparse(matrix: Any, other: Any) -> Any:
    return linear_algebra.sparse_product(matrix.T, as_traced(other).T).T


def affine_function(function: Callable[..., Any], array: Any, *args: Any, **options: Any) -> Any:
    """A function that is linear in its first argument, but for a constant, as a sparse product."""
    from scipy import sparse

    array = as_traced(array)
    if is_traced((args, options)) or array.size > MOST_PROBES or "output" in options:
        refuse(
            f"{function.__name__} is supported for at most {MOST_PROBES} traced numbers, all in its first argument; "
            "write it with slices or a sparse matrix"
        )
    probe = np.zeros(array.shape)
    constant = np.array(function(probe, *plain(args), **plain(options)))
    rows = []
    for index in range(array.size):
        probe.flat[index] = 1
        rows.append(sparse.csr_array((function(probe, *plain(args), **plain(options)) - constant).reshape(1, -1)))
        probe.flat[index] = 0
    result = linear_algebra.sparse_product(sparse.vstack(rows).T, array.ravel()).reshape(constant.shape)
    return (result + constant if constant.any() else result)[()]


# Methods, by class and name. Each takes the matrix first.
METHODS: dict[str, Callable[..., Any]] = {
    "_spbase.__matmul__": linear_algebra.sparse_product,
    "_spbase.dot": linear_algebra.sparse_product,
    "_spbase.__rmatmul__": _times_sparse,
    "_spbase.__mul__": lambda matrix, other: SparseMap.of(matrix) * other,
    "_spbase.__truediv__": lambda matrix, other: SparseMap.of(matrix) / other,
    "_spbase.__rmul__": lambda matrix, other: (
        SparseMap.of(matrix) * other if isinstance(other, Scalar) else NotImplemented
    ),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {"diags": _diags}
AFFINE = {"trapezoid", "cumulative_trapezoid", "simpson", "laplace", "gaussian_filter", "gaussian_filter1d"}
AFFINE |= {"convolve", "convolve1d", "convolve2d", "correlate", "correlate1d", "uniform_filter", "uniform_filter1d"}
