"""Sparse forward differentiation of a scalar graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from solvers.tracing.graph import Node, apply, const, fold, is_finite, ordered, stack, take, where
from solvers.tracing.operations import COMPARISONS, REAL, Op, complete, named
from solvers.tracing.quotients import is_anchored
from solvers.tracing.scalarize import scalarize

Tangent = dict[int, Node]  # direction -> derivative; a direction left out has derivative zero
MOST_TERMS = 150_000

# Each rule takes the result and the arguments, and gives the partial derivative by each argument.
_PARTIALS: dict[Op, Callable[..., Sequence[Node | float]]] = {
    Op.ADD: lambda y, a, b: (1, 1),
    Op.SUB: lambda y, a, b: (1, -1),
    Op.NEG: lambda y, x: (-1,),
    Op.MUL: lambda y, a, b: (b, a),
    Op.ABS: lambda y, x: (where(x < 0, -1, 1),),
    Op.TRUEDIV: lambda y, a, b: (1 / b, -y * (1 / b)),
    Op.QUOTIENT: lambda y, a, b: (apply(Op.QUOTIENT, 1, b), -y * apply(Op.QUOTIENT, 1, b)),
    Op.SQRT: lambda y, x: (0.5 / y,),
    Op.EXP: lambda y, x: (y,),
    Op.EXPM1: lambda y, x: (y + 1,),
    Op.LOG: lambda y, x: (1 / x,),
    Op.LOG2: lambda y, x: (1 / math.log(2) / x,),
    Op.LOG10: lambda y, x: (1 / math.log(10) / x,),
    Op.LOG1P: lambda y, x: (1 / (1 + x),),
    Op.POW: lambda y, a, b: (b * apply(Op.POW, a, b - 1), y * apply(Op.LOG, a)),
    Op.FLOOR: lambda y, x: (0,),
    Op.FMOD: lambda y, a, b: (1, (y - a) / b),
    Op.HYPOT: lambda y, a, b: (a / y, b / y),
    Op.COPYSIGN: lambda y, a, b: (apply(Op.COPYSIGN, 1, a) * apply(Op.COPYSIGN, 1, b), 0),
    Op.SIN: lambda y, x: (apply(Op.COS, x),),
    Op.COS: lambda y, x: (-apply(Op.SIN, x),),
    Op.TAN: lambda y, x: (1 + y * y,),
    Op.ASIN: lambda y, x: (1 / apply(Op.SQRT, 1 - x * x),),
    Op.ACOS: lambda y, x: (-1 / apply(Op.SQRT, 1 - x * x),),
    Op.ATAN: lambda y, x: (1 / (1 + x * x),),
    Op.ATAN2: lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    Op.SINH: lambda y, x: (apply(Op.COSH, x),),
    Op.COSH: lambda y, x: (apply(Op.SINH, x),),
    Op.TANH: lambda y, x: (1 - y * y,),
    Op.ASINH: lambda y, x: (1 / apply(Op.SQRT, x * x + 1),),
    Op.ACOSH: lambda y, x: (1 / apply(Op.SQRT, x * x - 1),),
    Op.ATANH: lambda y, x: (1 / (1 - x * x),),
    Op.ERF: lambda y, x: (2 / math.sqrt(math.pi) * apply(Op.EXP, -x * x),),
    Op.ERFC: lambda y, x: (-2 / math.sqrt(math.pi) * apply(Op.EXP, -x * x),),
}
POLYNOMIAL = (Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.ABS)
_IN_POLYNOMIALS = (*POLYNOMIAL, *named("gather concat matvec sparse_matvec"))
_SMOOTH = named("exp sin cos tanh")

# Operations that return one of their last two arguments, with the test for the first of them.
_CHOICES: dict[Op, Callable[..., Node]] = {
    Op.WHERE: lambda condition, a, b: condition,
    Op.MAXIMUM: lambda a, b: a >= b,
    Op.MINIMUM: lambda a, b: a <= b,
    Op.FMAX: lambda a, b: (a >= b) | apply(Op.NE, b, b),
    Op.FMIN: lambda a, b: (a <= b) | apply(Op.NE, b, b),
}


STEPWISE = (*COMPARISONS, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.CAST)  # constant between their jumps
complete({**_PARTIALS, **_CHOICES, **dict.fromkeys(STEPWISE)})


def differentiate(outputs: Sequence[Node], seeds: Mapping[Node, Tangent], finite: bool = True) -> list[Tangent]:
    """The scalar outputs' derivatives along the directions in which `seeds` move.

    With `finite`, an infinite slope counts as zero: a model can be finite there, as sqrt(max(x, 0)) is at zero.
    """
    terms = 0

    def rule(node: Node, tangents: list[Tangent]) -> Tangent:
        nonlocal terms
        if node.op == Op.TAKE and node.dtype == REAL:
            return {key: take(table, node.args[1]) for key, table in of_table(node.args[0]).items()}
        if node.dtype != REAL or node.op in STEPWISE or not any(tangents):
            return {}
        terms += sum(map(len, tangents))
        if terms > MOST_TERMS:
            raise ValueError(f"the model's derivatives need more than the limit of {MOST_TERMS:,} terms")
        if node.op in _CHOICES:
            # Selecting, unlike multiplying by zero, leaves an unused branch's NaN behind.
            first, (yes, no) = choice_of(node), tangents[-2:]
            return {key: where(first, yes.get(key, 0), no.get(key, 0)) for key in {**yes, **no}}
        return _chain(node, tangents, finite)

    @functools.cache
    def of_table(table: Node) -> Tangent:
        sources = {seed.args[0] if seed.op == Op.GATHER else seed for seed in seeds}
        if sources.isdisjoint(ordered([table])):
            return {}
        elements = differentiate(scalarize([table])[0], seeds, finite)
        keys = {key: None for element in elements for key in element}
        return {key: stack([element.get(key, const(0)) for element in elements]) for key in keys}

    tables: dict[Node, Tangent] = {node.args[0]: {} for node in ordered(outputs) if node.op == Op.TAKE}
    return fold(outputs, rule, {**tables, **seeds})


def _chain(node: Node, tangents: list[Tangent], finite: bool) -> Tangent:
    total: Tangent = {}
    for partial, tangent in zip(partials_of(node), tangents, strict=True):
        for key, derivative in () if partial.equals(0) else tangent.items():
            term = finite_product(node, derivative, partial, bool(tangents[-1])) if finite else derivative * partial
            total[key] = total.get(key, const(0)) + term
    return total


def partials_of(node: Node) -> list[Node]:
    """By each argument."""
    return [x if isinstance(x, Node) else const(x) for x in _PARTIALS[node.op](node, *node.args)]


def choice_of(node: Node) -> Node:
    """Whether an operation that returns one of its last two arguments returns the first of them."""
    return _CHOICES[node.op](*node.args)


def finite_product(node: Node, derivative: Node, partial: Node, last_moves: bool) -> Node:
    """A term of the chain rule, as zero where the operation's slope is infinite."""
    term = derivative * partial
    only_scales = node.op in POLYNOMIAL or (node.op in (Op.TRUEDIV, Op.QUOTIENT) and not last_moves)
    return term if only_scales or _is_never_steep(node) else where(is_finite(term), term, 0)


@functools.lru_cache(maxsize=16)
def _is_never_steep(node: Node) -> bool:
    """Whether its slope is finite wherever its value is, and its arguments have no infinity for it to take in."""
    if node.op not in _SMOOTH and not (node.op == Op.QUOTIENT and is_anchored(node.args[1])):
        return False
    return all(map(_keeps_polynomial, ordered(node.args[-1:], lambda x: x.shared)))


def _keeps_polynomial(node: Node) -> bool:
    by_parameter = node.op == Op.QUOTIENT and (node.args[1].shared or node.args[1].op == Op.INPUT)
    return node.shared or not node.args or node.op in _IN_POLYNOMIALS or by_parameter


def roundings(outputs: Sequence[Node], argument: Node) -> list[Node]:
    """A bound on how far rounding can move each scalar output as `argument` varies, in units of the precision."""
    zero = const(0)

    def rule(node: Node, bounds: list[Node | None]) -> Node | None:
        if node.dtype != REAL or node.op in (*STEPWISE, Op.TAKE, Op.FLOOR) or all(x is None for x in bounds):
            return None
        if node.op in _CHOICES:
            yes, no = (zero if x is None else x for x in bounds[-2:])
            return where(choice_of(node), yes, no)
        total = abs(node)
        for partial, bound in zip(partials_of(node), bounds, strict=True):
            if bound is not None and bound is not zero:
                total = total + abs(partial) * bound
        return total

    known: dict[Node, Node | None] = {argument: zero}
    return [zero if bound is None else bound for bound in fold(outputs, rule, known)]
