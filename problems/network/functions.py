"""The operators and built-in functions of BioNetGen's expressions, written in NumPy. A truth value is 1 or 0."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Operation = Callable[..., Any]

_TRACED_TERMS = 128  # of a continued fraction whose length cannot follow its arguments
_MOST_TERMS = 2**17


def _choose(test: Any, yes: Any, no: Any) -> Any:
    """A number stays a number, where `np.where` would make an array of it."""
    if isinstance(test, bool | np.bool_):
        return yes if test else no
    return np.where(test, yes, no)


def _truth(test: Operation) -> Operation:
    return lambda *operands: _choose(test(*operands), 1.0, 0.0)


def _fold(operation: Operation) -> Operation:
    return lambda *operands: functools.reduce(operation, operands)


def mratio(a: Any, b: Any, z: Any) -> Any:
    """M(a + 1, b + 1, z) / M(a, b, z) for Kummer's M, which itself would overflow. NaN where it has not converged."""
    plain = all(isinstance(x, numbers.Real) for x in (a, b, z))
    terms = _TRACED_TERMS
    while True:
        shorter, longer = _gauss_fraction(a, b, z, terms), _gauss_fraction(a, b, z, terms + 1)
        converged = np.abs(longer - shorter) <= 1e-12 * np.abs(longer)
        if not plain:
            return np.where(converged, longer, np.nan)
        if converged or terms >= _MOST_TERMS:
            return longer if converged else math.nan
        terms *= 4


def _gauss_fraction(a: Any, b: Any, z: Any, terms: int) -> Any:
    """Gauss's continued fraction for that ratio, summed from its tail."""
    tail = 1.0
    for j in range(terms, 0, -1):
        numerator = a - b - j // 2 if j % 2 else a + j // 2
        tail = 1 + np.divide(z * numerator, (b + j - 1) * (b + j) * tail)
    return 1 / tail


def table_function(points: Sequence[float], values: Sequence[float], method: str) -> Operation:
    """`tfun`, which holds its first and last values outside the table."""
    x, y = np.array(points), np.array(values)
    if len(x) != len(y) or len(x) < 2 or not (np.diff(x) > 0).all():
        raise ValueError("tfun needs two or more points in increasing order, and a value for each")
    if method == "linear":
        return lambda at: np.interp(at, x, y)
    if method != "step":
        raise ValueError(f"the method of tfun is 'linear' or 'step', not {method!r}")
    return lambda at: functools.reduce(
        lambda before, step: _choose(at >= step[0], step[1], before), zip(x[1:], y[1:], strict=True), y[0]
    )


POWER = 6
# Each with how strongly it binds.
BINARY: dict[str, tuple[int, Operation]] = {
    "||": (1, _truth(lambda a, b: (a != 0) | (b != 0))),
    "&&": (2, _truth(lambda a, b: (a != 0) & (b != 0))),
    "<": (3, _truth(np.less)),
    "<=": (3, _truth(np.less_equal)),
    ">": (3, _truth(np.greater)),
    ">=": (3, _truth(np.greater_equal)),
    "==": (3, _truth(np.equal)),
    "!=": (3, _truth(np.not_equal)),
    "~=": (3, _truth(np.not_equal)),
    "+": (4, np.add),
    "-": (4, np.subtract),
    "*": (5, np.multiply),
    "/": (5, np.divide),
    "^": (POWER, np.power),
    "**": (POWER, np.power),
}
UNARY: dict[str, Operation] = {
    "+": lambda a: a,
    "-": np.negative,
    "!": _truth(lambda a: a == 0),
    "~": _truth(lambda a: a == 0),
}
_TRIGONOMETRIC = [f"{inverse}{name}{h}" for inverse in ("", "a") for h in ("", "h") for name in ("sin", "cos", "tan")]
_AS_IN_NUMPY = ("exp", "log10", "log2", "sqrt", "abs", "sign", "floor", "ceil", *_TRIGONOMETRIC)
# Each with its number of arguments; None for any number.
FUNCTIONS: dict[str, tuple[Operation, int | None]] = {
    **{name: (getattr(np, name), 1) for name in _AS_IN_NUMPY},
    "ln": (np.log, 1),
    "rint": (lambda a: np.floor(a + 0.5), 1),  # halves go up, where NumPy's go to the even neighbour
    "if": (lambda test, yes, no: _choose(test != 0, yes, no), 3),
    "min": (_fold(np.minimum), None),
    "max": (_fold(np.maximum), None),
    "sum": (_fold(np.add), None),
    "avg": (lambda *operands: _fold(np.add)(*operands) / len(operands), None),
    "mratio": (mratio, 3),
}
CONSTANTS = {"_pi": math.pi, "_e": math.e}
