"""Finds the divisions in a model that may be products with a reciprocal, which cost a GPU less than half as much.

Those become `QUOTIENT`, and are good to 2 units in the last place. Equal divisors then share their reciprocal, and one
that all trajectories share is inverted on the host.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from solvers.tracing.graph import Node, apply, fold, ordered, rebuild
from solvers.tracing.operations import COMPARISONS, REAL, Op, named

# A rounding could flip these, or push the argument out of their domain.
_TOUCHY = (*COMPARISONS, *named("floor fmod cast copysign atan2 asin acos acosh atanh log1p"))
_OF_POSITIVES = named("sqrt pow log log2 log10")  # likewise, but only after a subtraction
_EXPLOSIVE = named("exp expm1 pow sinh cosh")
_ARITHMETIC = named("add sub mul neg truediv gather concat")


class _Traits(NamedTuple):
    varies: bool  # with time or the state
    anchored: bool  # it has a constant term, so it does not decay through the subnormal numbers
    explosive: bool  # it may come near overflow
    subtracts: bool


def with_quotients(expression: Node) -> Node:
    nodes = ordered([expression], lambda node: node.shared)
    if not any(node.op == Op.TRUEDIV and not node.shared for node in nodes):
        return expression
    traits = _traits(nodes)

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op == Op.TRUEDIV and node.dtype == REAL and _has_safe_reciprocal(*map(traits.__getitem__, node.args)):
            return args[0] * (1 / args[1]) if args[1].op == Op.CONST else apply(Op.QUOTIENT, *args)
        return rebuild(node, args)

    return fold([expression], rule, kept_exact(nodes))[0]


def kept_exact(nodes: Sequence[Node]) -> dict[Node, Node]:
    """Those of a model's ordered nodes whose rounding could show, and those that are computed only once anyway."""
    traits = _traits(nodes)
    exact = ordered(_needing_exactness(nodes, traits), lambda node: node.shared)
    return {node: node for node in (*exact, *(node for node in nodes if not traits[node].varies))}


def is_anchored(divisor: Node) -> bool:
    return _traits(ordered([divisor], lambda node: node.shared))[divisor].anchored


def _traits(nodes: Sequence[Node]) -> dict[Node, _Traits]:
    traits: dict[Node, _Traits] = {}
    for node in nodes:
        traits[node] = _traits_of(node, [] if node.shared else [traits[arg] for arg in node.args])
    return traits


def _traits_of(node: Node, args: list[_Traits]) -> _Traits:
    varies = node.op == Op.VARIABLE or any(arg.varies for arg in args)
    is_negative = node.op == Op.CONST and bool((node.values < 0).any())
    anchors = [arg.anchored for arg in args]
    anchored = any(anchors) if node.op in (Op.ADD, Op.SUB) else node.op in _ARITHMETIC and all(anchors)
    return _Traits(
        varies,
        anchored or not varies,
        varies and (node.op in _EXPLOSIVE or (node.op in _ARITHMETIC and any(arg.explosive for arg in args))),
        is_negative or node.op in (Op.SUB, Op.NEG) or any(arg.subtracts for arg in args),
    )


def _has_safe_reciprocal(top: _Traits, bottom: _Traits) -> bool:
    """A ratio of two tiny or two huge numbers is ordinary, though the divisor's reciprocal is out of range."""
    return (bottom.anchored or not top.varies) and not (top.explosive and bottom.explosive)


def _needing_exactness(nodes: Sequence[Node], traits: dict[Node, _Traits]) -> Iterator[Node]:
    for node in nodes:
        if node.shared:
            continue
        if node.op in _TOUCHY:
            yield from node.args
        elif node.op in _OF_POSITIVES and traits[node.args[0]].subtracts:
            yield node.args[0]


def as_products(nodes: Sequence[Node]) -> list[Node]:
    """In the operations that back ends know."""

    def rule(node: Node, args: list[Node]) -> Node:
        return args[0] * apply(Op.RECIPROCAL, args[1]) if node.op == Op.QUOTIENT else rebuild(node, args)

    return fold(nodes, rule)


def as_divisions(nodes: Sequence[Node]) -> list[Node]:
    """In the operations that any library knows."""

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op != Op.QUOTIENT:
            return rebuild(node, args)
        return args[0] * (1 / args[1]) if args[1].shared else args[0] / args[1]

    return fold(nodes, rule)
