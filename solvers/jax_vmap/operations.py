"""The graph's operations in JAX."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax, ops
from jax.scipy import linalg

from solvers.tracing.graph import Node
from solvers.tracing.interpreter import Interpreter
from solvers.tracing.operations import NUMPY_NAMES, OPERATORS, Op

_ELEMENTWISE = {
    **OPERATORS,
    **{op: getattr(jnp, name) for op, name in NUMPY_NAMES.items()},
    Op.ERF: lax.erf,
    Op.ERFC: lax.erfc,
    Op.MULHI: lambda a, b: (a.astype(jnp.uint64) * b.astype(jnp.uint64)) >> 32,
    Op.MULLO: jnp.multiply,
    Op.CAST: lambda x: x,
}


class JaxInterpreter(Interpreter):
    def __init__(self, types: Mapping[str, Any], values: Any, tables: Any, columns: Any, row: Any) -> None:
        super().__init__(jnp, types, _ELEMENTWISE)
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

    def lu_factor(self, node: Node, entries: Any, *_: Any) -> Any:
        size = node.plan.size
        return linalg.lu_factor(
            jnp.pad(jnp.atleast_1d(entries), (0, 1))[np.array(node.plan.dense_order)].reshape(size, size)
        )

    def lu_solve(self, _: Node, factors: Any, right_side: Any) -> Any:
        return linalg.lu_solve(factors, jnp.atleast_1d(right_side))

    def lu_sound(self, _: Node, factors: Any) -> Any:
        return (jnp.diagonal(factors[0]) != 0).all()
