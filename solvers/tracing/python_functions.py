"""Python's own functions on traced values: the builtins, `math`, `cmath` and `bisect`."""

from __future__ import annotations

import bisect
import cmath
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing import branches, special
from solvers.tracing.adopting import as_kind, as_traced, is_traced, plain, whole
from solvers.tracing.complexes import COMPLEX_RULES
from solvers.tracing.conversion import to_node
from solvers.tracing.elementwise import RULES
from solvers.tracing.indexing import List, Tuple, common_kind, make_complex
from solvers.tracing.selections import is_open
from solvers.tracing.tables import searchsorted
from solvers.tracing.ufuncs import choose, elementwise
from solvers.tracing.values import Scalar, Traced

_OVERFLOWING = ("exp", "exp2", "expm1", "sinh", "cosh", "pow", "gamma")  # an infinity elsewhere is a domain error


def _rounding(rule: str) -> Callable[[Any], Scalar]:
    return lambda number: whole(rule, to_node(number))


def _number(x: Any, kind: type = float) -> Any:
    if np.dtype(kind).kind != "c" and type(plain(x)) is complex:
        raise TypeError("must be real number, not complex")
    return as_kind(x if isinstance(x, Scalar) else as_traced(x).item(), kind)


def _math(name: str, rule: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        numbers = [_number(arg) for arg in args]
        result = elementwise(rule, *numbers)
        if result.kind is np.bool_:
            return as_kind(result, bool)
        if branches.in_try():
            finite = np.all(np.isfinite(as_traced(numbers)))
            infinite = finite & np.isinf(result)
            overflows = infinite & (numbers[0] != 0) if name in _OVERFLOWING else np.False_
            undefined = (np.isnan(result) & ~np.any(np.isnan(as_traced(numbers)))) | infinite
            branches.may_raise(to_node(overflows), OverflowError("math range error"))
            branches.may_raise(to_node(undefined), ValueError("math domain error"))
        return as_kind(result, float)

    return function


_log = _math("log", RULES["log"])


def _cmath(name: str) -> Callable[..., Any]:
    return lambda z: as_kind(elementwise(COMPLEX_RULES[name], _number(z, complex)), complex)


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return as_kind(np.equal(a, b) | ((abs(a - b) <= allowed) & np.isfinite(a - b)), bool)


def _hypot(*sides: Any) -> Any:
    return _number(functools.reduce(np.hypot, sides) if sides[1:] else abs(sides[0]))


def _bisect(side: str) -> Callable[..., Any]:
    return lambda a, x: as_kind(searchsorted(as_traced(a), x, side), int)


_MATH_RULES = {name: RULES[name] for name in RULES if hasattr(math, name)}
_MATH_RULES |= {"gamma": special.gamma, "lgamma": special.gammaln, "factorial": lambda n: special.gamma(n + 1)}
_MATH_RULES["remainder"] = lambda a, b: a - RULES["rint"](a / b) * b
_NUMBER_TYPES = (float, int, np.float64, np.float32, np.longdouble, np.int64, np.int32, np.bool_, np.complex128)

# For calls with a traced argument.
TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): _math(name, rule) for name, rule in _MATH_RULES.items()},
    **{getattr(math, name): _rounding(name) for name in ("floor", "ceil", "trunc")},
    math.log: lambda x, base=None: _log(x) if base is None else _log(x) / (_log if is_traced(base) else math.log)(base),
    math.hypot: _hypot,
    math.dist: lambda p, q: _hypot(*(a - b for a, b in zip(p, q, strict=True))),
    math.isclose: _isclose,
    math.modf: lambda x: tuple(_number(part) for part in np.modf(x)),
    **{
        getattr(cmath, name): _cmath(name)
        for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    cmath.phase: lambda z: _number(np.angle(z)),
    cmath.rect: lambda r, phi: as_kind(make_complex(r * np.cos(phi), r * np.sin(phi)), complex),
    bisect.bisect_left: _bisect("left"),
    bisect.bisect_right: _bisect("right"),
    **{kind: functools.partial(_number, kind=kind) for kind in _NUMBER_TYPES[:2]},
    **{kind: functools.partial(lambda x, kind: as_traced(x).astype(kind)[()], kind=kind) for kind in _NUMBER_TYPES[2:]},
    complex: lambda real=0, imag=0: _number(real, complex) + _number(imag, complex) * 1j,
}


def _extreme(original: Callable[..., Any], beats: np.ufunc) -> Callable[..., Any]:
    def extreme(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and is_open(args[0]) and not options:
            return getattr(np, original.__name__)(args[0])
        items = list(args[0] if len(args) == 1 else args)
        numbers = [x[()] if isinstance(x, Traced) and not x.ndim else x for x in items]
        if "key" in options or not is_traced(items) or any(isinstance(x, (list, tuple)) for x in items):
            return original(items, **options)
        best = functools.reduce(lambda best, x: choose(beats(x, best), x, best), numbers)
        if isinstance(best, Scalar):
            return as_kind(best, common_kind(numbers))
        return best if best.size == 1 else original(items)

    return extreme


def seen_type(value: Any) -> type:
    """The type of what `value` stands for."""
    if isinstance(value, (List, Tuple)):
        return list if isinstance(value, list) else tuple
    return type(value) if isinstance(value, (list, tuple, dict)) else type(plain(value))


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(plain(value) if isinstance(value, (Scalar, Traced)) else value, plain(kinds))


def _hasattr(value: Any, name: str) -> bool:
    return hasattr(plain(value) if isinstance(value, (Scalar, Traced)) else value, name)


# For every call.
REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    min: _extreme(min, np.less),
    max: _extreme(max, np.greater),
    len: lambda sized: as_kind(sized.size, int) if is_open(sized) else len(sized),
    sum: lambda terms, start=0: start + np.sum(terms) if is_open(terms) else sum(terms, start),
    isinstance: _isinstance,
    issubclass: lambda kind, kinds: issubclass(plain(kind), plain(kinds)),
    hasattr: _hasattr,
    math.fsum: lambda terms: sum(items) if is_traced(items := list(terms)) else math.fsum(items),
}
