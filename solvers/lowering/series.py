"""The polynomials of elementary functions, from their Taylor series."""

from __future__ import annotations

import decimal
import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from numpy.polynomial import Chebyshev, Polynomial

LN2, LN10 = (Fraction(decimal.Context(prec=60).ln(base)) for base in (2, 10))
HALF_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459") / 2
_SERIES_TERMS = 20


def exp_term(n: int) -> Fraction:  # of (exp(x) - 1 - x) / x^2
    return Fraction(1, math.factorial(n + 2))


def log_term(n: int) -> Fraction:  # of (log(1 + x) - x) / x^2
    return Fraction(-((-1) ** n), n + 2)


def sine_term(n: int) -> Fraction:  # of (sin(x) - x) / x^3; from here on they are series in x^2
    return Fraction(-((-1) ** n), math.factorial(2 * n + 3))


def cosine_term(n: int) -> Fraction:  # of (cos(x) - 1 + x^2 / 2) / x^4
    return Fraction((-1) ** n, math.factorial(2 * n + 4))


def atanh_term(n: int) -> Fraction:  # of (atanh(x) - x) / x^3
    return Fraction(1, 2 * n + 3)


@functools.cache
def tanh_term(n: int) -> Fraction:  # of (tanh(x) - x) / x^3, from tanh' = 1 - tanh^2
    if n < 0:
        return Fraction(1)
    return -sum((tanh_term(i - 1) * tanh_term(n - i - 1) for i in range(n + 1)), Fraction()) / (2 * n + 3)


@functools.cache
def economised(term: Callable[[int], Fraction], low: float, high: float, tolerance: float) -> list[float]:
    """The Taylor series without the Chebyshev terms that stay under `tolerance` between `low` and `high`."""

    def as_chebyshev(coefficients: list[float]) -> Any:
        return Polynomial(coefficients).convert(kind=Chebyshev, domain=(low, high))

    taylor = [float(term(n)) for n in range(_SERIES_TERMS)]
    kept = len(as_chebyshev(taylor).trim(tolerance))
    # Converting only the tail spares the leading coefficients the rounding errors of the conversion.
    tail = as_chebyshev([0.0] * kept + taylor[kept:]).truncate(kept).convert(kind=Polynomial)
    return [float(coefficient) for coefficient in (Polynomial(taylor[:kept]) + tail).coef]
