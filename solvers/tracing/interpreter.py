"""Evaluates a graph for one trajectory with NumPy, or with a library that mirrors it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from solvers.tracing.graph import Node, fold, ordered, runs
from solvers.tracing.operations import HOST_TYPES, MEANING, Op
from solvers.validation import Array

REDUCTIONS = {Op.ADD: "sum", Op.MUL: "prod", Op.MAXIMUM: "amax", Op.MINIMUM: "amin", Op.AND: "all", Op.OR: "any"}
MOST_SLICES = 4  # a gather of up to this many runs is done with slices, which compilers fuse better


class Interpreter:
    """A rule for `fold`. Scalars are 0-d arrays and vectors 1-d."""

    def __init__(
        self,
        xp: ModuleType = np,
        types: Mapping[str, Any] = HOST_TYPES,
        elementwise: Mapping[Op, Callable[..., Any]] = MEANING,
    ) -> None:
        self.xp, self.types, self.elementwise = xp, types, elementwise

    def __call__(self, node: Node, args: list[Any]) -> Any:
        function = self.elementwise.get(node.op)
        result = function(*args) if function else getattr(self, node.op)(node, *args)
        if node.op == Op.LU_FACTOR or type(result) is self.types[node.dtype]:  # the second is a NumPy scalar
            return result
        result = self.xp.asarray(result).astype(self.types[node.dtype])
        return result.reshape(()) if node.size == 1 else result

    def const(self, node: Node) -> Any:
        return node.values[0] if node.size == 1 else node.values

    def gather(self, node: Node, source: Any) -> Any:
        if node.args[0].size == 1:
            return self.xp.broadcast_to(source, (node.size,))
        if node.size == 1:
            return source[node.picks[0]]
        picks = _as_index(node)
        return self.xp.concatenate([source[part] for part in picks]) if isinstance(picks, list) else source[picks]

    def concat(self, _: Node, *parts: Any) -> Any:
        return self.xp.concatenate([self.xp.atleast_1d(part) for part in parts])

    def take(self, node: Node, source: Any, index: Any) -> Any:
        return source[index if node.size == 1 else index + np.arange(node.size, dtype=np.int32)]

    def reduce(self, node: Node, x: Any) -> Any:
        return getattr(self.xp, REDUCTIONS[node.attr])(x.reshape(node.size, -1), axis=1)

    def matvec(self, node: Node, matrix: Any, vector: Any) -> Any:
        return matrix.reshape(node.size, -1) @ vector

    def sparse_matvec(self, node: Node, entries: Any, vector: Any) -> Any:
        terms = entries * self.xp.atleast_1d(vector)[node.sparsity.columns]
        return np.bincount(node.sparsity.rows, terms, node.size)


@functools.lru_cache(maxsize=256)
def _as_index(gather: Node) -> list[slice] | Array:
    slices = runs(gather.picks)
    return slices if len(slices) <= MOST_SLICES else np.array(gather.picks, np.int32)


def evaluate(outputs: Sequence[Node], leaves: Mapping[Node, Any]) -> list[Any]:
    """The outputs in float64, given the values of the inputs and variables."""
    with np.errstate(all="ignore"):
        return fold(outputs, Interpreter(), {leaf: _as_value(leaf, value) for leaf, value in leaves.items()})


def _as_value(leaf: Node, value: Any) -> Any:
    array = np.asarray(value, HOST_TYPES[leaf.dtype]).ravel()
    return array[0] if leaf.size == 1 else array


class Schedule:
    """`evaluate` for outputs that are needed again and again: the graph is put in order once."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        nodes = ordered(outputs)
        self.outputs, self.interpreter = outputs, Interpreter()
        self.inputs = [node for node in nodes if node.op == Op.INPUT]
        self.constants = {node: self.interpreter(node, []) for node in nodes if node.op == Op.CONST}
        self.steps = [node for node in nodes if node.args]

    def __call__(self, values: Sequence[Array]) -> list[Any]:
        """The outputs, given an array for each of `inputs`. The caller decides what NumPy warns of."""
        known = self.constants.copy()
        for leaf, array in zip(self.inputs, values, strict=True):
            known[leaf] = HOST_TYPES[leaf.dtype](array.item()) if leaf.size == 1 else _as_value(leaf, array)
        for node in self.steps:
            known[node] = self.interpreter(node, [known[arg] for arg in node.args])
        return [known[node] for node in self.outputs]
