"""NumPy's ufuncs, by name, as graph operations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from solvers.tracing.branches import refuse
from solvers.tracing.graph import Node, apply, cast, is_finite, where
from solvers.tracing.operations import BOOL, FUNCTIONS, INT, REAL, SPECIAL_FUNCTIONS, Op

Rule = Callable[..., Node]


def truth(x: Node) -> Node:
    return x if x.dtype == BOOL else apply(Op.NE, x, 0)


def seam(condition: Node, yes: Any, no: Any) -> Node:
    """`where`, for two sides that meet. A choice that passes through an integer is not taken for a jump."""
    return where(apply(Op.EQ, where(condition, 1, 0, INT), 1), yes, no)


def _numeric(rule: Rule | Op) -> Rule:
    function = functools.partial(apply, rule) if isinstance(rule, Op) else rule
    return lambda *args: function(*(cast(arg, REAL) for arg in args))


def _logical(op: Op) -> Rule:
    return lambda *args: apply(op, *map(truth, args))


def _bitwise(op: Op) -> Rule:
    def rule(*args: Node) -> Node:
        if any(arg.dtype != BOOL for arg in args):
            refuse("&, |, ^ and ~ need comparisons as operands, each in its own parentheses")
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
    gap = seam(a > b, b - a, seam(apply(Op.EQ, a, b) & ~is_finite(a), 0, a - b))
    return seam(a > b, a, b) + apply(Op.LOG1P, apply(Op.EXP, gap))


def _dropping_nan(op: Op) -> Rule:
    return lambda a, b: where(apply(Op.NE, b, b), a, apply(op, a, b))


_NUMERIC: dict[str, Rule | Op] = {
    **{name: name for name in (*FUNCTIONS, *SPECIAL_FUNCTIONS, Op.MAXIMUM, Op.MINIMUM)},
    **{f"arc{name[1:]}": name for name in FUNCTIONS if name.startswith("a")},
    "add": Op.ADD,
    "subtract": Op.SUB,
    "multiply": Op.MUL,
    "divide": Op.TRUEDIV,
    "negative": Op.NEG,
    "power": Op.POW,
    "float_power": Op.POW,
    "absolute": Op.ABS,
    "fabs": Op.ABS,
    "less": Op.LT,
    "less_equal": Op.LE,
    "equal": Op.EQ,
    "not_equal": Op.NE,
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "fmax": _dropping_nan(Op.FMAX),
    "fmin": _dropping_nan(Op.FMIN),
    "positive": lambda x: x,
    "conjugate": lambda x: x,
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
    "clip": lambda x, low, high: apply(Op.MINIMUM, apply(Op.MAXIMUM, x, low), high),
    "isnan": lambda x: apply(Op.NE, x, x),
    "isinf": lambda x: apply(Op.EQ, abs(x), math.inf),
    "isfinite": is_finite,
    "signbit": lambda x: apply(Op.COPYSIGN, 1, x) < 0,
    **dict.fromkeys(("radians", "deg2rad"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: x * (180 / math.pi)),
}


# By the names of NumPy's ufuncs.
RULES: dict[str, Rule] = {
    **{name: _numeric(rule) for name, rule in _NUMERIC.items()},
    **{f"logical_{op}": _logical(op) for op in (Op.AND, Op.OR, Op.XOR, Op.NOT)},
    **{f"bitwise_{op}": _bitwise(op) for op in (Op.AND, Op.OR, Op.XOR)},
    "invert": _bitwise(Op.NOT),
}

# Where NumPy's operands and result are all Boolean, so that True + True is True.
BOOLEAN_RULES: dict[str, Rule] = {
    **dict.fromkeys(("add", "maximum", "fmax"), _logical(Op.OR)),
    **dict.fromkeys(("multiply", "minimum", "fmin"), _logical(Op.AND)),
    **dict.fromkeys(("absolute", "floor", "ceil", "trunc"), truth),
}
