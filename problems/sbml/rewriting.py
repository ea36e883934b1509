"""Changes to a model's graph that keep its meaning, but make it sturdier or simpler."""

from __future__ import annotations

from collections.abc import Container, Sequence

from solvers.tracing.graph import Node, apply, ordered, rebuild, where
from solvers.tracing.operations import BOOL, Op


def rebuild_simply(node: Node, args: Sequence[Node], species: Container[Node] = ()) -> Node:
    """As `rebuild`, once a node's symbols are expanded into `args`. `species` are the states that are such."""
    if node.op == Op.NE and args[0].op == Op.CAST and args[0].args[0].dtype == BOOL and args[1].equals(0):
        return args[0].args[0]  # a truth value that passed through a name as a number
    if node.op in (Op.POW, Op.SQRT) and _is_amount(args[0], species):
        # A step can leave an amount just below zero, where a Hill function would be NaN however short the next one is.
        base, *exponent = args
        clipped = apply(Op.MAXIMUM, base, 0)
        if exponent:
            clipped = where(apply(Op.EQ, exponent[0], apply(Op.FLOOR, exponent[0])), base, clipped)
        args = [clipped, *exponent]
    return rebuild(node, args)


def _is_amount(base: Node, species: Container[Node]) -> bool:
    """Whether it is made of species by sums, products and ratios, so that it is negative only if one of them is."""
    return not base.shared and all(
        node in species
        or node.op in (Op.MUL, Op.TRUEDIV)
        or (node.op == Op.ADD and not any(arg.shared for arg in node.args))
        for node in ordered([base], lambda node: node.shared)
        if not node.shared
    )
