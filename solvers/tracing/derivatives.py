"""Sparse forward differentiation of a scalar graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from solvers.tracing.graph import Node, apply, const, fold, is_finite, where
from solvers.tracing.operations import REAL

Tangent = dict[int, Node]  # direction -> derivative; a direction left out has derivative zero
MOST_TERMS = 150_000

# Each rule takes the result and the arguments, and gives the partial derivative by each argument.
_PARTIALS: dict[str, Callable[..., Sequence[Node | float]]] = {
    "add": lambda y, a, b: (1, 1),
    "sub": lambda y, a, b: (1, -1),
    "neg": lambda y, x: (-1,),
    "mul": lambda y, a, b: (b, a),
    "abs": lambda y, x: (where(x < 0, -1, 1),),
    "truediv": lambda y, a, b: (1 / b, -y * (1 / b)),
    "sqrt": lambda y, x: (0.5 / y,),
    "exp": lambda y, x: (y,),
    "expm1": lambda y, x: (y + 1,),
    "log": lambda y, x: (1 / x,),
    "log2": lambda y, x: (1 / math.log(2) / x,),
    "log10": lambda y, x: (1 / math.log(10) / x,),
    "log1p": lambda y, x: (1 / (1 + x),),
    "pow": lambda y, a, b: (b * apply("pow", a, b - 1), y * apply("log", a)),
    "floor": lambda y, x: (0,),
    "fmod": lambda y, a, b: (1, (y - a) / b),
    "hypot": lambda y, a, b: (a / y, b / y),
    "copysign": lambda y, a, b: (apply("copysign", 1, a) * apply("copysign", 1, b), 0),
    "sin": lambda y, x: (apply("cos", x),),
    "cos": lambda y, x: (-apply("sin", x),),
    "tan": lambda y, x: (1 + y * y,),
    "asin": lambda y, x: (1 / apply("sqrt", 1 - x * x),),
    "acos": lambda y, x: (-1 / apply("sqrt", 1 - x * x),),
    "atan": lambda y, x: (1 / (1 + x * x),),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda y, x: (apply("cosh", x),),
    "cosh": lambda y, x: (apply("sinh", x),),
    "tanh": lambda y, x: (1 - y * y,),
    "asinh": lambda y, x: (1 / apply("sqrt", x * x + 1),),
    "acosh": lambda y, x: (1 / apply("sqrt", x * x - 1),),
    "atanh": lambda y, x: (1 / (1 - x * x),),
    "erf": lambda y, x: (2 / math.sqrt(math.pi) * apply("exp", -x * x),),
    "erfc": lambda y, x: (-2 / math.sqrt(math.pi) * apply("exp", -x * x),),
}
_POLYNOMIAL = ("add", "sub", "neg", "mul", "abs")

# Operations that return one of their last two arguments, with the test for the first of them.
_CHOICES: dict[str, Callable[..., Node]] = {
    "where": lambda condition, a, b: condition,
    "maximum": lambda a, b: a >= b,
    "minimum": lambda a, b: a <= b,
    "fmax": lambda a, b: (a >= b) | apply("ne", b, b),
    "fmin": lambda a, b: (a <= b) | apply("ne", b, b),
}


def differentiate(outputs: Sequence[Node], seeds: Mapping[Node, Tangent]) -> list[Tangent]:
    """The outputs' derivatives along the directions in which `seeds` move."""
    terms = 0

    def rule(node: Node, tangents: list[Tangent]) -> Tangent:
        nonlocal terms
        if node.dtype != REAL or node.op in ("gather", "take", "cast") or not any(tangents):
            return {}
        terms += sum(map(len, tangents))
        if terms > MOST_TERMS:
            raise ValueError(f"the model's derivatives need more than the limit of {MOST_TERMS:,} terms")
        if node.op in _CHOICES:
            # Selecting, unlike multiplying by zero, leaves an unused branch's NaN behind.
            first, (yes, no) = _CHOICES[node.op](*node.args), tangents[-2:]
            return {key: where(first, yes.get(key, 0), no.get(key, 0)) for key in {**yes, **no}}
        return _chain(node, tangents)

    return fold(outputs, rule, seeds)


def _chain(node: Node, tangents: list[Tangent]) -> Tangent:
    total: Tangent = {}
    for partial, tangent in zip(_PARTIALS[node.op](node, *node.args), tangents, strict=True):
        if not isinstance(partial, Node) and partial == 0:
            continue
        scales = node.op in _POLYNOMIAL or (node.op == "truediv" and not tangents[1])
        for key, derivative in tangent.items():
            term = derivative * partial
            if not scales:
                # The model can be finite where its slope is not, as sqrt(max(x, 0)) is at zero.
                term = where(is_finite(term), term, 0)
            total[key] = total.get(key, const(0)) + term
    return total
