"""Rewrites the sines and cosines of many differences of a few angles by the addition theorems.

Coupled oscillators, power grids and chains of links then need two functions for each angle, and not one for each pair.
The error is that of rounding the angles themselves.
"""

from __future__ import annotations

import functools

from solvers.tracing.graph import Node, apply, concat, fold, gather, ordered, rebuild
from solvers.tracing.operations import Op
from solvers.tracing.quotients import kept_exact

_DEEPEST = 2  # sums within sums, which is enough for a difference with a lag
_MOST_REMAINING = 0.75  # of the functions


@functools.lru_cache(maxsize=16)
def with_addition_theorems(expression: Node) -> Node:
    """It is unchanged unless that saves functions."""
    nodes = ordered([expression], lambda node: node.shared)
    if not (before := _waves(nodes)):
        return expression

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op not in (Op.SIN, Op.COS):
            return rebuild(node, args)
        sine, cosine = _sine_and_cosine(args[0], _DEEPEST)
        return sine if node.op == Op.SIN else cosine

    (rewritten,) = fold([expression], rule, kept_exact(nodes))
    after = _waves(ordered([rewritten], lambda node: node.shared))
    return rewritten if after <= _MOST_REMAINING * before else expression


def _waves(nodes: list[Node]) -> int:
    return sum(node.size for node in nodes if node.op in (Op.SIN, Op.COS) and not node.shared)


def _sine_and_cosine(angle: Node, depth: int) -> tuple[Node, Node]:
    match None if angle.shared else angle.op:
        case Op.ADD if depth:
            (sin_a, cos_a), (sin_b, cos_b) = (_sine_and_cosine(arg, depth - 1) for arg in angle.args)
            return sin_a * cos_b + cos_a * sin_b, cos_a * cos_b - sin_a * sin_b
        case Op.SUB if depth:
            (sin_a, cos_a), (sin_b, cos_b) = (_sine_and_cosine(arg, depth - 1) for arg in angle.args)
            return sin_a * cos_b - cos_a * sin_b, cos_a * cos_b + sin_a * sin_b
        case Op.GATHER if angle.size > 1 or angle.args[0].op != Op.VARIABLE:
            sine, cosine = _sine_and_cosine(angle.args[0], depth)
            return gather(sine, angle.picks), gather(cosine, angle.picks)
        case Op.CONCAT:
            sines, cosines = zip(*(_sine_and_cosine(part, depth) for part in angle.args), strict=True)
            return concat(sines), concat(cosines)
    return apply(Op.SIN, angle), apply(Op.COS, angle)
