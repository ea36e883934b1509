"""Interval arithmetic on a scalar graph, for as long as it keeps to the branches that it is on."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from solvers.tracing.graph import Node, apply, fold, where
from solvers.tracing.operations import COMPARISONS, REAL, Op, complete, named

Interval = tuple[Node, Node]


def enclose(outputs: Sequence[Node], argument: Node, bounds: Interval) -> list[Interval]:
    """Bounds on each output while `argument` moves within `bounds` and no operation switches; NaN if there are none.

    They may still read `argument`, for the branches. An output that does not move is both of its own bounds.
    """

    def rule(node: Node, args: list[Interval]) -> Interval:
        if node.dtype != REAL or node.op == Op.TAKE or all(map(is_point, args)):
            return node, node
        return _RULES[node.op](node, *args)

    return fold(outputs, rule, {argument: bounds})


def is_point(interval: Interval) -> bool:
    return interval[0] is interval[1]


def _hull(values: Iterable[Node]) -> Interval:
    first, *others = dict.fromkeys(values)
    low, high = (functools.reduce(functools.partial(apply, op), others, first) for op in (Op.MINIMUM, Op.MAXIMUM))
    return low, high


def _nearest_zero(x: Interval) -> Node:
    return x[0] if is_point(x) else apply(Op.MINIMUM, apply(Op.MAXIMUM, x[0], 0), x[1])


def _monotone(y: Node, *args: Interval) -> Interval:
    return _hull(apply(y.op, *corner) for corner in itertools.product(*args))


def _turning_at_zero(y: Node, *args: Interval) -> Interval:
    return _hull(apply(y.op, *point) for point in itertools.product(*((*x, _nearest_zero(x)) for x in args)))


def _unless(unbounded: Node, bounds: Interval) -> Interval:
    return where(unbounded, -np.inf, bounds[0]), where(unbounded, np.inf, bounds[1])


def _quotient(y: Node, a: Interval, b: Interval) -> Interval:
    return _monotone(y, a, b) if is_point(b) else _unless((b[0] <= 0) & (b[1] >= 0), _monotone(y, a, b))


def _product(y: Node, a: Interval, b: Interval) -> Interval:
    return _hull(x * x for x in (*a, _nearest_zero(a))) if y.args[0] is y.args[1] else _monotone(y, a, b)


def _includes(x: Interval, phase: float, period: float) -> Node:
    return apply(Op.FLOOR, (x[0] - phase) / period) < apply(Op.FLOOR, (x[1] - phase) / period)


def _wave(crest: float) -> Callable[[Node, Interval], Interval]:
    def rule(y: Node, x: Interval) -> Interval:
        low, high = _monotone(y, x)
        return where(_includes(x, crest + math.pi, math.tau), -1, low), where(_includes(x, crest, math.tau), 1, high)

    return rule


def _remainder(y: Node, a: Interval, b: Interval) -> Interval:
    quotient = (y.args[0] - y) / y.args[1]
    low, high = _hull(quotient * end for end in b)
    return a[0] - high, a[1] - low


def _choice(y: Node, _: Interval, yes: Interval, no: Interval) -> Interval:
    return where(y.args[0], yes[0], no[0]), where(y.args[0], yes[1], no[1])


_MONOTONE = named("sqrt exp expm1 log log2 log10 log1p asin acos atan sinh tanh asinh acosh atanh erf erfc")
_STEPWISE = (*COMPARISONS, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.CAST, Op.FLOOR)
_RULES: dict[Op, Callable[..., Interval]] = {
    **dict.fromkeys((*_MONOTONE, Op.MAXIMUM, Op.MINIMUM, Op.FMAX, Op.FMIN), _monotone),
    **dict.fromkeys((Op.ABS, Op.COSH, Op.HYPOT, Op.COPYSIGN, Op.ATAN2, Op.POW), _turning_at_zero),
    **dict.fromkeys(_STEPWISE, lambda y, *_: (y, y)),
    Op.ADD: lambda y, a, b: (a[0] + b[0], a[1] + b[1]),
    Op.SUB: lambda y, a, b: (a[0] - b[1], a[1] - b[0]),
    Op.NEG: lambda y, x: (-x[1], -x[0]),
    Op.MUL: _product,
    Op.TRUEDIV: _quotient,
    Op.QUOTIENT: _quotient,
    Op.SIN: _wave(math.pi / 2),
    Op.COS: _wave(0),
    Op.TAN: lambda y, x: _unless(_includes(x, math.pi / 2, math.pi), _monotone(y, x)),
    Op.FMOD: _remainder,
    Op.WHERE: _choice,
}
complete(_RULES)
