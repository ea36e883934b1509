"""NumPy's ufuncs, by name, as graph operations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from solvers.tracing.graph import Node, apply, cast, is_finite, where
from solvers.tracing.operations import BOOL, FUNCTIONS, REAL, SPECIAL_FUNCTIONS, Op

Rule = Callable[..., Node]


def truth(x: Node) -> Node:
    return x if x.dtype == BOOL else apply(Op.NE, x, 0)


def _numeric(rule: Rule | str) -> Rule:
    function = functools.partial(apply, Op(rule)) if isinstance(rule, str) else rule
    return lambda *args: function(*(cast(arg, REAL) for arg in args))


def _logical(op: Op) -> Rule:
    return lambda *args: apply(op, *map(truth, args))


def _bitwise(op: Op) -> Rule:
    def rule(*args: Node) -> Node:
        if any(arg.dtype != BOOL for arg in args):
            raise TypeError("&, |, ^ and ~ need comparisons as operands, each in its own parentheses")
        return apply(op, *args)

    return rule


def _floor(x: Node) -> Node:
    return apply(Op.FLOOR, x)


def _remainder(a: Node, b: Node) -> Node:
    rest = apply(Op.FMOD, a, b)
    return where(apply(Op.NE, rest, 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _rint(x: Node) -> Node:
    low = _floor(x)
    odd = apply(Op.NE, apply(Op.FMOD, low, 2), 0)
    return where((x - low > 0.5) | (apply(Op.EQ, x - low, 0.5) & odd), low + 1, low)


def _logaddexp(a: Node, b: Node) -> Node:
    return apply(Op.MAXIMUM, a, b) + apply(Op.LOG1P, apply(Op.EXP, where(a >= b, b - a, a - b)))


def _dropping_nan(op: Op) -> Rule:
    return lambda a, b: where(apply(Op.NE, b, b), a, apply(op, a, b))


_NUMERIC: dict[str, Rule | str] = {
    **{name: name for name in (*FUNCTIONS, *SPECIAL_FUNCTIONS, "maximum", "minimum")},
    **{f"arc{name[1:]}": name for name in FUNCTIONS if name.startswith("a")},
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "negative": "neg",
    "power": "pow",
    "float_power": "pow",
    "absolute": "abs",
    "fabs": "abs",
    "less": "lt",
    "less_equal": "le",
    "equal": "eq",
    "not_equal": "ne",
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "fmax": _dropping_nan(Op.FMAX),
    "fmin": _dropping_nan(Op.FMIN),
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "real": lambda x: x,
    "imag": lambda x: x * 0,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: apply(Op.POW, 2, x),
    "cbrt": lambda x: apply(Op.COPYSIGN, apply(Op.POW, abs(x), 1 / 3), x),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, x * 0)),
    "heaviside": lambda x, middle: where(x > 0, 1, where(apply(Op.EQ, x, 0), middle, where(x < 0, 0, x))),
    "ceil": lambda x: -_floor(-x),
    "trunc": lambda x: apply(Op.COPYSIGN, _floor(abs(x)), x),
    "rint": _rint,
    "remainder": _remainder,
    "floor_divide": lambda a, b: _floor((a - _remainder(a, b)) / b + 0.5),
    "logaddexp": _logaddexp,
    "expit": lambda x: 1 / (1 + apply(Op.EXP, -x)),
    "clip": lambda x, low, high: apply(Op.MINIMUM, apply(Op.MAXIMUM, x, low), high),
    "isnan": lambda x: apply(Op.NE, x, x),
    "isinf": lambda x: apply(Op.EQ, abs(x), math.inf),
    "isfinite": is_finite,
    **dict.fromkeys(("radians", "deg2rad"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: x * (180 / math.pi)),
}


def _add(a: Node, b: Node) -> Node:
    # NumPy's sum of two booleans is their `or`, and a model sees NumPy's numbers.
    return a | b if a.dtype == b.dtype == BOOL else cast(a, REAL) + cast(b, REAL)


def _multiply(a: Node, b: Node) -> Node:
    return a & b if a.dtype == b.dtype == BOOL else cast(a, REAL) * cast(b, REAL)


def _where(condition: Node, yes: Node, no: Node) -> Node:
    dtype = BOOL if yes.dtype == no.dtype == BOOL else REAL
    return where(truth(condition), cast(yes, dtype), cast(no, dtype))


RULES: dict[str, Rule] = {
    **{name: _numeric(rule) for name, rule in _NUMERIC.items()},
    **{f"logical_{op}": _logical(op) for op in (Op.AND, Op.OR, Op.XOR, Op.NOT)},
    **{f"bitwise_{op}": _bitwise(op) for op in (Op.AND, Op.OR, Op.XOR)},
    "invert": _bitwise(Op.NOT),
    "add": _add,
    "multiply": _multiply,
    "where": _where,
}
