"""Rewrites vector operations as one scalar operation per element."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from solvers.tracing.graph import OPEN, Node, apply, const, fold, ordered, sparse_rows, take, variable, where
from solvers.tracing.operations import MEANING, Op
from solvers.tracing.unrolled_lu import UnrolledLu

Rule = Callable[[Node, list[list[Node]]], list[Node] | None]


def components(vector: Node) -> list[Node]:
    """The scalar variables that stand for a variable."""
    return [vector] if vector.size == 1 else [variable(f"{vector.name}_{i}", vector.dtype) for i in range(vector.size)]


def scalarize(outputs: Sequence[Node], split_variables: bool = False, own: Rule | None = None) -> list[list[Node]]:
    """Each output's elements. Vectors remain only as leaves and as the tables that `take` reads.

    `own` may give a vector operation's elements in place of the usual ones.
    """

    def rule(node: Node, args: list[list[Node]]) -> list[Node]:
        if node.op == Op.VARIABLE and split_variables:
            return components(node)
        if not node.args:
            return [] if node.size == OPEN else [node[i] for i in range(node.size)]
        if node.op in MEANING:
            rows = zip(*(arg * node.size if len(arg) == 1 else arg for arg in args), strict=True)
            return [apply(node.op, *row, dtype=node.dtype) for row in rows]
        return (own and own(node, args)) or _structural(node, args)

    tables = [node.args[0] for node in ordered(outputs) if node.op == Op.TAKE and in_memory(node.args[0])]
    # A table may be huge: split it only if something else reads it element by element.
    read = {arg for node in ordered(outputs) for arg in node.args[node.op == Op.TAKE :]}.union(outputs)
    return fold(outputs, rule, {table: [] for table in tables if table not in read})


def in_memory(node: Node) -> bool:
    return node.shared or node.op == Op.INPUT


def _structural(node: Node, args: list[list[Node]]) -> list[Node]:
    match node.op:
        case Op.GATHER:
            return [args[0][i] for i in node.picks]
        case Op.CONCAT:
            return [element for part in args for element in part]
        case Op.TAKE:
            source, (index,) = args
            if in_memory(node.args[0]):
                return [take(node.args[0], index + i) for i in range(node.size)]
            chosen = source[0]
            for i, element in enumerate(source[1:], 1):
                chosen = where(apply(Op.EQ, index, i), element, chosen)
            return [chosen]
        case Op.REDUCE:
            return [functools.reduce(functools.partial(apply, node.attr), row) for row in _rows(args[0], node.size)]
        case Op.MATVEC:
            rows = _rows(args[0], node.size)
            return [
                sum((a * x for a, x in zip(row, args[1], strict=True) if not a.equals(0)), const(0)) for row in rows
            ]
        case Op.SPARSE_MATVEC:
            return [sum((entry * args[1][j] for j, entry in row), const(0)) for row in sparse_rows(node)]
        case Op.LU_FACTOR:
            return UnrolledLu().factor(node.plan, *args)
        case Op.LU_SOLVE:
            return UnrolledLu().solve(node.plan, *args)
        case Op.LU_SOUND:
            return args[0][-1:]
    raise NotImplementedError(node.op)


def _rows(elements: list[Node], count: int) -> list[list[Node]]:
    width = len(elements) // count
    return [elements[start : start + width] for start in range(0, len(elements), width)]


def scalar_cost(outputs: Iterable[Node]) -> int:
    """About how many operations `scalarize` would give, found without running it."""
    total = 0
    for node in ordered(outputs, lambda node: node.shared):
        if node.shared:
            continue
        if node.op in MEANING:
            total += node.size
        elif node.op == Op.MATVEC and node.args[0].op == Op.CONST:
            total += 2 * int(np.count_nonzero(node.args[0].values))
        elif node.op in (Op.REDUCE, Op.MATVEC, Op.SPARSE_MATVEC):
            total += node.args[0].size * (1 if node.op == Op.REDUCE else 2)
        elif node.op == Op.LU_SOLVE:
            total += 2 * node.plan.nonzeros
        elif node.op == Op.LU_FACTOR:
            total += 2 * node.plan.operations
    return total
