"""Gathers the constant factors of each product in a model, so that a step multiplies by them once.

A rate law such as `V * k * (a / V) * (b / V)` becomes `(k / V) * (a * b)`, and a sum then takes in the coefficient as
part of a multiply-add. It moves a product by a few roundings. It is for float64, whose range no model's terms fill.
"""

from __future__ import annotations

from typing import NamedTuple

from solvers.tracing.graph import Node, apply, const, ordered, rebuild
from solvers.tracing.operations import MEANING, REAL, Op
from solvers.tracing.quotients import kept_exact

_ONE = const(1)


class _Product(NamedTuple):
    coefficient: Node  # it reads neither time nor state
    rest: Node = _ONE
    sign: int = 1

    @property
    def value(self) -> Node:
        size = self.coefficient * self.rest
        return size if self.sign > 0 else -size


def with_gathered_factors(expression: Node) -> Node:
    """It is unchanged unless that saves operations."""
    nodes = ordered([expression], _is_shared)
    exact, varying = kept_exact(nodes), _varying(nodes)
    products: dict[Node, _Product] = {}
    for node in nodes:
        if node not in varying:
            products[node] = _Product(node)
        elif node in exact or not node.args:
            products[node] = _Product(_ONE, node)
        else:
            products[node] = _as_product(node, [products[arg] for arg in node.args])
    gathered = products[expression].value
    return gathered if _instructions(gathered) < _instructions(expression) else expression


def _as_product(node: Node, args: list[_Product]) -> _Product:
    a, b = args[0], args[-1]
    match node.op if node.size == 1 and node.dtype == REAL else None:
        case Op.NEG:
            return a._replace(sign=-a.sign)
        case Op.MUL:
            return _Product(a.coefficient * b.coefficient, a.rest * b.rest, a.sign * b.sign)
        case Op.QUOTIENT if b.rest is _ONE:
            return a._replace(coefficient=apply(Op.QUOTIENT, a.coefficient, b.value))
        case Op.QUOTIENT | Op.TRUEDIV if a.rest is not _ONE or node.op == Op.QUOTIENT:
            return a._replace(rest=apply(node.op, a.rest, _value(node.args[1], b)))
        case Op.ADD | Op.SUB if a.coefficient is b.coefficient and _ONE not in (a.rest, b.rest):
            adds = (node.op == Op.ADD) == (a.sign == b.sign)
            return a._replace(rest=a.rest + b.rest if adds else a.rest - b.rest)
    return _Product(_ONE, rebuild(node, list(map(_value, node.args, args))))


def _value(node: Node, product: _Product) -> Node:
    """Only single reals have coefficients."""
    if node.size == 1 and node.dtype == REAL:
        return product.value
    return product.coefficient if product.rest is _ONE else product.rest


def _is_shared(node: Node) -> bool:
    return node.shared


def _varying(nodes: list[Node]) -> set[Node]:
    varying: set[Node] = set()
    for node in nodes:
        if node.op == Op.VARIABLE or not varying.isdisjoint(node.args):
            varying.add(node)
    return varying


def _instructions(expression: Node) -> int:
    """Of an evaluation, in which signs are free and so is a product that only sums read."""
    nodes = ordered([expression], _is_shared)
    varying, needs_value = _varying(nodes), {expression}
    for node in reversed(nodes):
        if node.op not in (Op.ADD, Op.SUB, Op.NEG) or (node.op == Op.NEG and node in needs_value):
            needs_value.update(node.args)
    return sum(
        node.size
        for node in varying
        if node.op in MEANING and node.op != Op.NEG and (node.op != Op.MUL or node in needs_value)
    )
