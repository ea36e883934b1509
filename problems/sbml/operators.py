"""MathML's operators as graph operations. Numbers and truth values stand for each other, as in Level 3 Version 2."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import libsbml

from solvers.tracing.elementwise import RULES, truth
from solvers.tracing.graph import Node, cast, const, take, where
from solvers.tracing.operations import BOOL, INT, REAL

Rule = Callable[..., Node]
ANY = 2**31
AVOGADRO = 6.02214179e23  # Level 3 fixes this value
_FACTORIALS = [float(math.factorial(n)) for n in range(171)]  # all that float64 holds


class Operator(NamedTuple):
    rule: Rule
    fewest: int = 1  # operands
    most: int = 1


def number(x: Node) -> Node:
    return cast(x, REAL)


def _folded(name: str, empty: Node, convert: Rule = number) -> Operator:
    return Operator(lambda *xs: functools.reduce(RULES[name], map(convert, xs)) if xs else empty, 0, ANY)


def _chained(name: str) -> Operator:
    def rule(*xs: Node) -> Node:
        return functools.reduce(RULES["logical_and"], itertools.starmap(RULES[name], itertools.pairwise(xs)))

    return Operator(rule, 2, ANY)


def _reciprocal_of(name: str) -> Operator:
    return Operator(lambda x: 1 / RULES[name](x))


def _of_reciprocal(name: str) -> Operator:
    return Operator(lambda x: RULES[name](1 / number(x)))


def _minus(*xs: Node) -> Node:
    return RULES["subtract" if len(xs) == 2 else "negative"](*xs)


def _root(degree: Node, x: Node) -> Node:
    degree, x = number(degree), number(x)
    odd = RULES["equal"](RULES["remainder"](degree, const(2)), const(1))
    return where(odd, RULES["copysign"](RULES["power"](abs(x), 1 / degree), x), RULES["power"](x, 1 / degree))


def _log(base: Node, x: Node) -> Node:
    return RULES["log10"](x) if base.equals(10) else RULES["log"](x) / RULES["log"](base)


def _factorial(x: Node) -> Node:
    """Looked up, so that it is exact. MathML defines it for whole numbers alone."""
    x = number(x)
    known = (x >= 0) & (x < len(_FACTORIALS)) & RULES["equal"](x, RULES["floor"](x))
    return where(known, take(const(_FACTORIALS), cast(where(known, x, 0), INT)), math.nan)


def _piecewise(*xs: Node) -> Node:
    """Values and their conditions by turns, and perhaps a last value. Where nothing applies, it is undefined."""
    values = list(xs[::2]) + [const(math.nan)] * (len(xs) % 2 == 0)
    dtype = BOOL if all(value.dtype == BOOL for value in values) else REAL
    result = cast(values.pop(), dtype)
    for value, condition in zip(reversed(values), reversed(xs[1::2]), strict=True):
        result = where(truth(condition), cast(value, dtype), result)
    return result


def _constant(value: Node) -> Operator:
    return Operator(lambda: value, 0, 0)


_AS_IN_NUMPY = "abs exp floor sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"
_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh", "coth": "tanh"}
_FUNCTIONS = {
    **{name: Operator(RULES["absolute" if name == "abs" else name]) for name in _AS_IN_NUMPY.split()},
    **{name: _reciprocal_of(other) for name, other in _RECIPROCALS.items()},
    **{f"arc{name}": _of_reciprocal(f"arc{other}") for name, other in _RECIPROCALS.items()},
    "ceiling": Operator(RULES["ceil"]),
    "factorial": Operator(_factorial),
    "ln": Operator(RULES["log"]),
    "log": Operator(_log, 2, 2),  # libSBML supplies the base, and the degree of a root
    "root": Operator(_root, 2, 2),
    "power": Operator(RULES["power"], 2, 2),
    "piecewise": Operator(_piecewise, 0, ANY),
    "max": _folded("maximum", const(math.nan)),
    "min": _folded("minimum", const(math.nan)),
    "quotient": Operator(lambda a, b: RULES["rint"]((number(a) - RULES["fmod"](a, b)) / number(b)), 2, 2),
    "rem": Operator(RULES["fmod"], 2, 2),
}
OPERATORS: dict[int, Operator] = {
    **{getattr(libsbml, f"AST_FUNCTION_{name.upper()}"): operator for name, operator in _FUNCTIONS.items()},
    libsbml.AST_PLUS: _folded("add", const(0)),
    libsbml.AST_TIMES: _folded("multiply", const(1)),
    libsbml.AST_MINUS: Operator(_minus, 1, 2),
    libsbml.AST_DIVIDE: Operator(RULES["divide"], 2, 2),
    libsbml.AST_POWER: _FUNCTIONS["power"],
    libsbml.AST_LOGICAL_AND: _folded("logical_and", const(True, BOOL), truth),
    libsbml.AST_LOGICAL_OR: _folded("logical_or", const(False, BOOL), truth),
    libsbml.AST_LOGICAL_XOR: _folded("logical_xor", const(False, BOOL), truth),
    libsbml.AST_LOGICAL_NOT: Operator(RULES["logical_not"]),
    libsbml.AST_LOGICAL_IMPLIES: Operator(lambda a, b: ~truth(a) | truth(b), 2, 2),
    libsbml.AST_RELATIONAL_EQ: _chained("equal"),
    libsbml.AST_RELATIONAL_NEQ: Operator(RULES["not_equal"], 2, 2),
    libsbml.AST_RELATIONAL_LT: _chained("less"),
    libsbml.AST_RELATIONAL_LEQ: _chained("less_equal"),
    libsbml.AST_RELATIONAL_GT: _chained("greater"),
    libsbml.AST_RELATIONAL_GEQ: _chained("greater_equal"),
    libsbml.AST_CONSTANT_TRUE: _constant(const(True, BOOL)),
    libsbml.AST_CONSTANT_FALSE: _constant(const(False, BOOL)),
    libsbml.AST_CONSTANT_PI: _constant(const(math.pi)),
    libsbml.AST_CONSTANT_E: _constant(const(math.e)),
    libsbml.AST_NAME_AVOGADRO: _constant(const(AVOGADRO)),
}
