"""The forward equations for the derivatives of a solution by its parameters."""

from __future__ import annotations

from collections.abc import Sequence

from solvers.tracing.derivatives import differentiate
from solvers.tracing.graph import Node, const, fold, ordered, stack
from solvers.tracing.jumps import jumps_with
from solvers.tracing.operations import INT, Op
from solvers.tracing.scalarize import scalarize
from solvers.tracing.trace import state


def with_tangents(function: Node, parameters: Sequence[Node], whole: Node) -> Node:
    """`function`, then `∂function/∂u · s + ∂function/∂p` for each parameter, whose `s` follow the state in `whole`."""
    size, directions = function.size, range(len(parameters))
    seeds = {state(size)[i]: {k: whole[size * (k + 1) + i] for k in directions} for i in range(size)}
    seeds |= {parameter: {k: const(1)} for k, parameter in enumerate(parameters)}
    tangents = differentiate(scalarize([function])[0], seeds)
    return stack([*(function[i] for i in range(size)), *(row.get(k, const(0)) for k in directions for row in tangents)])


def has_jump(rhs: Node, parameters: Sequence[Node]) -> bool:
    """Whether `rhs` may jump at a time that moves with the parameters, which the forward equations would miss."""
    found = False

    def moves(node: Node, args: list[bool]) -> bool:
        nonlocal found
        found |= any(args[i] for i in jumps_with(node))
        return any(args) or node in parameters or node is state(rhs.size)

    # A choice among whole numbers picks the piece of a continuous function.
    fold([rhs], moves, {node: False for node in ordered([rhs]) if node.op == Op.WHERE and node.dtype == INT})
    return found
