"""The common elementary functions on vectors of either precision, without branches and to within 2 ulp.

Each gives its result and the lanes in which that holds, or None for all. The C library answers for the rest.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction

from solvers.lowering.series import (
    HALF_PI,
    LN2,
    LN10,
    atanh_term,
    cosine_term,
    economised,
    exp_term,
    sine_term,
    tanh_term,
)
from solvers.numba_kernel.llvm.values import Value

Partial = tuple[Value, Value | None]

_SMALL_TANH = 0.55  # from here on tanh is over 1/2, so taking its complement from 1 magnifies no error
_LARGEST_POWER = 32  # an exponent multiplies the logarithm's error


def exp(x: Value) -> Partial:
    return _exp_of_sum(x, -0.0), None


def expm1(x: Value) -> Partial:
    count, high, low = _reduced_expm1(x.clipped(-x.format.nmant, math.inf), -0.0)
    scale = _power_of_two(x, count)
    return scale.fma(low, scale.fma(high, scale - 1)).with_sign_of(x), x < math.log(x.format.max) - 1


def tanh(x: Value) -> Partial:
    size, square = abs(x), x * x
    small = (size * square).fma(_series(tanh_term, square, 0, _SMALL_TANH**2), size)
    count, high, low = _reduced_expm1((size + size).clipped(-math.inf, x.format.nmant), -0.0)
    scale = _power_of_two(x, count)
    large = 1 - 2 / scale.fma(high + low, scale + 1)
    return large.replaced(size < _SMALL_TANH, small).with_sign_of(x), None


def log(x: Value) -> Partial:
    high, low = _log_as_sum(x)
    return high + low, _is_positive_and_normal(x)


def log1p(x: Value) -> Partial:
    rounded = 1 + x
    high, low = _log_as_sum(rounded)
    return (high + (low + (x - (rounded - 1)) / rounded)).with_sign_of(x), _is_positive_and_normal(rounded)


def _log_to_base(log_of_base: Fraction, x: Value) -> Partial:
    (high, low), (factor, factor_low) = _log_as_sum(x), _split(1 / log_of_base, x, 2)
    return high.fma(factor, low.fma(factor, high * factor_low)), _is_positive_and_normal(x)


def power(x: Value, y: Value) -> Partial:
    high, low = _ordered_sum(*_log_as_sum(x))
    product = y * high
    result = _exp_of_sum(product, y.fma(low, y.fma(high, -product)))
    vanishes = x.bits.equals(0) & (y > 0)  # a concentration may stay at zero throughout
    return result.replaced(vanishes, 0), vanishes | (_is_positive_and_normal(x) & (abs(y) < _LARGEST_POWER))


def _shifted_sine(quarter_turns: int, x: Value) -> Partial:
    first, second, third = _split(HALF_PI, x, 3)
    turns, count = _nearest_integer(x, float(1 / HALF_PI))
    product = turns * -second
    angle, low = _ordered_sum(turns.fma(-first, x), product)
    low = turns.fma(-third, low + turns.fma(-second, -product))
    square, reach = angle * angle, (1.02 * math.pi / 4) ** 2  # the count may be off by one near a boundary
    sine = angle + square.fma(angle.fma(_series(sine_term, square, 0, reach), low * -0.5), low)
    cosine = 1 + square.fma(square.fma(_series(cosine_term, square, 0, reach), -0.5), -(angle * low))
    count += quarter_turns
    result = sine.replaced(x.equals(0), x).replaced((count & 1).equals(1), cosine)
    # Beyond this, three parts of pi are too few for the arguments nearest to its multiples.
    return result.replaced((count & 2).equals(2), -result), abs(x) < 2.0 ** (x.format.nmant * 3 // 4)


FORMULAS: dict[str, Callable[..., Partial]] = {
    **{formula.__name__: formula for formula in (exp, expm1, tanh, log, log1p)},
    "log2": functools.partial(_log_to_base, LN2),
    "log10": functools.partial(_log_to_base, LN10),
    "pow": power,
    "sin": functools.partial(_shifted_sine, 0),
    "cos": functools.partial(_shifted_sine, 1),
}


def _exp_of_sum(x: Value, correction: Value | float) -> Value:
    reach = 1.25 * math.log(x.format.max)  # past overflow, and past underflow to zero
    count, high, low = _reduced_expm1(x.clipped(-reach, reach), correction)
    half = count >> 1  # two factors reach the subnormal numbers and infinity
    return (1 + (high + low)) * _power_of_two(x, half) * _power_of_two(x, count - half)


def _reduced_expm1(x: Value, correction: Value | float) -> tuple[Value, Value, Value]:
    """`count`, `high` and `low` such that exp(x + correction) = 2^count (1 + high + low)."""
    first, second = _split(LN2, x, 2)
    doublings, count = _nearest_integer(x, float(1 / LN2))
    high, low = doublings.fma(-first, x), doublings.fma(-second, correction)
    rest, reach = high + low, 1.01 * math.log(2) / 2
    return count, high, (rest * rest).fma(_series(exp_term, rest, -reach, reach), low)


def _log_as_sum(x: Value) -> tuple[Value, Value]:
    # x = 2^count (1 + rest), with 1 + rest between the roots of 1/2 and 2, and log(1 + rest) = 2 atanh(ratio).
    count = (x.bits - x.like(math.sqrt(0.5)).bits) >> x.format.nmant
    rest = x.from_bits(x.bits - (count << x.format.nmant)) - 1
    inverse = 1 / (rest + 2)
    ratio = rest * inverse
    ratio_low = ratio.fma(-rest, ratio.fma(-2, rest)) * inverse
    square = ratio * ratio
    tail = square.fma(ratio.fma(_series(atanh_term, square, 0, (3 - math.sqrt(8)) ** 2), ratio_low), ratio_low)
    doublings = x.from_bits(count + x.like(_rounder(x)).bits) - _rounder(x)
    scale = 2 ** (x.format.nmant - x.format.nexp)
    first = round(LN2 * scale) / scale  # short enough for its product with any exponent to be exact
    high, low = _ordered_sum(doublings * first, ratio + ratio)
    return high, tail.fma(2, doublings.fma(float(LN2 - Fraction(first)), low))


def _is_positive_and_normal(x: Value) -> Value:
    return (x > float(x.format.tiny)) & (x < math.inf)


def _ordered_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """The sum and its rounding error, which is exact if `large` is a multiple of the last place of `small`."""
    total = large + small
    return total, (large - total) + small


def _rounder(x: Value) -> float:
    """Adding this leaves the nearest integer in the low bits. AVX2 cannot convert 64-bit integers."""
    return 1.5 * 2.0**x.format.nmant


def _nearest_integer(x: Value, factor: float) -> tuple[Value, Value]:
    """To `x * factor`, as a real and as an integer."""
    shifted = x.fma(factor, _rounder(x))
    return shifted - _rounder(x), shifted.bits - x.like(_rounder(x)).bits


def _power_of_two(like: Value, count: Value) -> Value:
    return like.from_bits((count << like.format.nmant) + like.like(1).bits)


def _split(number: Fraction, like: Value, count: int) -> list[float]:
    """Numbers of the vector's precision that add up to `number`."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(like.format.dtype.type(float(number - sum(map(Fraction, parts))))))
    return parts


def _series(term: Callable[[int], Fraction], x: Value, low: float, high: float) -> Value:
    *others, last = economised(term, low, high, float(x.format.eps) / 4)
    return functools.reduce(lambda total, coefficient: total.fma(x, coefficient), others[::-1], x.like(last))
