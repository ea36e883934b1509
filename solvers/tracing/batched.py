"""Evaluates a model's graph at many points at once, with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from solvers.tracing.graph import Node, fold
from solvers.tracing.interpreter import REDUCTIONS
from solvers.tracing.operations import HOST_TYPES, MEANING, REAL, Op
from solvers.validation import Array


def evaluate_batch(
    outputs: Sequence[Node], leaves: Mapping[Node, Array], adjust: Callable[[Array], Array] | None = None
) -> list[Array]:
    """The outputs in float64. Every array has its node's elements on the last axis, and the other axes broadcast.

    `adjust` changes each real value before it is used.
    """

    def rule(node: Node, args: list[Array]) -> Array:
        value = np.asarray(leaves[node] if node in leaves else _value(node, args), HOST_TYPES[node.dtype])
        is_computed = node.op not in (Op.GATHER, Op.CONCAT, Op.TAKE)
        return adjust(value) if adjust and is_computed and node.dtype == REAL else value

    with np.errstate(all="ignore"):
        return fold(outputs, rule)


def _value(node: Node, args: list[Array]) -> Array:
    if node.op in MEANING:
        result: Array = MEANING[node.op](*args)
        return result
    match node.op:
        case Op.CONST:
            return node.values
        case Op.GATHER:
            return args[0][..., list(node.picks)]
        case Op.CONCAT:
            return np.concatenate(_at_the_same_points(args), axis=-1)
        case Op.TAKE:
            source, index = _at_the_same_points(args)
            return np.take_along_axis(source, index.clip(0, source.shape[-1] - 1), axis=-1)
        case Op.REDUCE:
            return np.asarray(getattr(np, REDUCTIONS[node.attr])(_as_rows(args[0], node.size), axis=-1))
        case Op.MATVEC:
            matrix, vector = _as_rows(args[0], node.size), args[1]
            if matrix.size == node.args[0].size:  # one matrix for all points is one large product
                return vector @ matrix.reshape(node.size, -1).T
            return np.asarray((matrix @ vector[..., None])[..., 0])
        case Op.SPARSE_MATVEC:
            starts, terms = node.sparsity.starts, args[0] * args[1][..., node.sparsity.columns]
            filled = np.flatnonzero(np.diff(starts))
            result = np.zeros((*terms.shape[:-1], node.size))
            result[..., filled] = np.add.reduceat(terms, starts[filled], axis=-1)
            return result
    raise NotImplementedError(f"a model has no operation {node.op}")


def _as_rows(x: Array, rows: int) -> Array:
    return x.reshape(*x.shape[:-1], rows, -1)


def _at_the_same_points(arrays: Sequence[Array]) -> list[Array]:
    points = np.broadcast_shapes(*{x.shape[:-1] for x in arrays})
    return [np.broadcast_to(x, (*points, x.shape[-1])) for x in arrays]
