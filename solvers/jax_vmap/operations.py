"""The graph's operations in JAX."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, ops
from jax.scipy import linalg

from solvers.lowering.array_lu import Routine, routines
from solvers.tracing.graph import Node, fold
from solvers.tracing.interpreter import Interpreter
from solvers.tracing.operations import NUMPY_NAMES, OPERATORS, Op, numpy_types

_ELEMENTWISE = {
    **OPERATORS,
    **{op: getattr(jnp, name) for op, name in NUMPY_NAMES.items()},
    Op.ERF: lax.erf,
    Op.ERFC: lax.erfc,
    Op.MAGNITUDE: lambda a, b: jnp.maximum(abs(a), abs(b)),
    Op.MULHI: lambda a, b: (a.astype(jnp.uint64) * b.astype(jnp.uint64)) >> 32,
    Op.MULLO: jnp.multiply,
    Op.CAST: lambda x: x,
}


class JaxInterpreter(Interpreter):
    def __init__(self, dtype: str, unrolls_lu: bool = False, inputs: Sequence[Any] = (None,) * 4) -> None:
        super().__init__(jnp, numpy_types(dtype), _ELEMENTWISE)
        self.dtype, self.unrolls_lu = dtype, unrolls_lu
        values, tables, columns, row = inputs
        self.value = lambda node: values[node.dtype][node.attr]
        self.table = lambda node: tables[node.attr]
        self.column = lambda node: columns[node.attr]
        self.row = lambda _: row

    def const(self, node: Node) -> Any:
        with np.errstate(over="ignore"):
            return node.values.astype(self.types[node.dtype])

    def matvec(self, node: Node, matrix: Any, vector: Any) -> Any:
        # A GPU would otherwise multiply float32 with ten-bit mantissas.
        return jnp.matmul(matrix.reshape(node.size, -1), vector, precision=lax.Precision.HIGHEST)

    def sparse_matvec(self, node: Node, entries: Any, vector: Any) -> Any:
        terms = entries * jnp.atleast_1d(vector)[node.sparsity.columns]
        return ops.segment_sum(terms, node.sparsity.rows, node.size, indices_are_sorted=True)

    def lu_factor(self, node: Node, entries: Any, *bounds: Any) -> Any:
        if self.unrolls_lu:
            return _function(routines(node.plan)[0], self.dtype)(entries, *bounds)
        size = node.plan.size
        return linalg.lu_factor(
            jnp.pad(jnp.atleast_1d(entries), (0, 1))[np.array(node.plan.dense_order)].reshape(size, size)
        )

    def lu_solve(self, node: Node, factors: Any, right_side: Any) -> Any:
        if self.unrolls_lu:
            elements = _function(routines(node.plan)[1], self.dtype)(factors, right_side)
            return lax.optimization_barrier(jnp.stack(elements))
        return linalg.lu_solve(factors, jnp.atleast_1d(right_side))

    def lu_sound(self, _: Node, factors: Any) -> Any:
        if self.unrolls_lu:
            return factors[-1] > 0
        return (jnp.diagonal(factors[0]) != 0).all()


@functools.lru_cache(maxsize=32)
def _function(routine: Routine, dtype: str) -> Any:
    """It gives a list of elements. Barriers keep its kernels the same at every call, so XLA compiles them once."""

    def function(*vectors: Any) -> Any:
        known = dict(zip(routine.arguments, lax.optimization_barrier(vectors), strict=True))
        return lax.optimization_barrier(fold(routine.results, JaxInterpreter(dtype), known))

    return jax.jit(function)
