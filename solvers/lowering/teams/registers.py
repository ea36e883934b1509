"""Estimates how many registers a thread needs for a step."""

from __future__ import annotations

import functools

import numpy as np

from solvers.stepping.program import Program
from solvers.tracing.graph import Node, ordered
from solvers.tracing.operations import REAL, Op


@functools.lru_cache(maxsize=128)
def demand(program: Program) -> int:
    """The registers of one thread, in which the compiler would also keep the entries of shared matrices."""
    nodes = ordered(program.blocks["advance"].values(), lambda node: node.shared)
    matrices = {node.args[0] for node in nodes if node.op == Op.MATVEC and not node.shared}
    return for_vectors(program) + sum(matrix.size for matrix in matrices if matrix.shared and matrix.op != Op.CONST)


def for_vectors(program: Program) -> int:
    """About how many 32-bit registers one thread needs for a step's vectors."""
    block = program.blocks["advance"]
    nodes = [node for node in ordered(block.values(), lambda node: node.shared) if not node.shared]
    holders: dict[Node, set[Node]] = {}  # a rearrangement takes no room, but keeps its sources alive
    last_use: dict[Node, int] = {}
    for time, node in enumerate(nodes):
        sources = set().union(*(holders.get(arg, ()) for arg in node.args))
        holders[node] = sources if node.op in (Op.GATHER, Op.CONCAT) else {node}
        last_use |= dict.fromkeys(sources, time)
    last_use |= {node: len(nodes) for value in block.values() for node in holders.get(value, ())}
    changes = np.zeros(len(nodes) + 1, int)
    for time, node in enumerate(nodes):
        if node in last_use:
            changes[0 if node.op == Op.VARIABLE else time] += words(node, program)
            changes[last_use[node]] -= words(node, program)
    return int(changes.cumsum().max())


def words(node: Node, program: Program) -> int:
    """The registers for a vector; scalars are not counted."""
    return (node.size > 1) * node.size * (np.dtype(program.dtype).itemsize // 4 if node.dtype == REAL else 1)
