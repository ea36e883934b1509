"""Functions that both GPU kernels take from here, since CUDA's own cost more or branch.

Each is written once, for any `Number`. `exp`, `log`, `pow` and `tanh` use tables of 32 entries, after Tang
(ACM TOMS 15, 1989, and 16, 1990), and are good to 2 units in the last place. Whole numbers have 32 bits, as a GPU's
instructions do.
"""

from __future__ import annotations

import decimal
import functools
import math
import struct
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Protocol, Self, TypeVar

from solvers.lowering.series import HALF_PI, LN2, cosine_term, economised, exp_term, log_term, sine_term

ENTRIES = 32
_PER_ENTRY = 15  # the bits of a high word below those that number an entry
_DIGITS = decimal.Context(prec=40)
_LN2_HIGH = round(LN2 * 2**21) / 2**21  # short, so that its multiples are exact
_LN2_LOW = float(LN2 - Fraction(_LN2_HIGH))
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low word
_SIGN, _EXPONENT = 2**31, 0x7FF00000
_LEAST_MANTISSA = 0x3FE6C000  # about 0.71, such that 1 is in the middle of an entry
_LARGEST_POWER = 16  # an exponent multiplies the logarithm's error
_FLAT_TANH = 20  # from where it rounds to 1


class Number(Protocol):
    """A real, a whole number or a truth value in a kernel's code."""

    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __and__(self, other: Self | int) -> Self: ...
    def __or__(self, other: Self | int) -> Self: ...
    def __rshift__(self, other: int) -> Self: ...
    def __lt__(self, other: Self | float) -> Self: ...
    def __gt__(self, other: Self | float) -> Self: ...
    def __neg__(self) -> Self: ...
    def equals(self, other: Self | float) -> Self: ...
    def like(self, other: Self | float) -> Self: ...
    def cast(self, dtype: str) -> Self: ...
    def fma(self, factor: Self | float, addend: Self | float) -> Self: ...
    def replaced(self, condition: Self, other: Self | float) -> Self: ...


N = TypeVar("N", bound=Number)


class Hardware(Protocol[N]):
    """What a formula needs besides arithmetic."""

    def words(self, x: N) -> tuple[N, N]:
        """A double's high word and its low word."""

    def joined(self, high: N, low: N) -> N: ...

    def guess_reciprocal(self, x: N) -> N:
        """To six digits. Subnormal numbers count as zero, on the way in and out."""

    def guess_reciprocal_root(self, x: N) -> N: ...

    def smaller_word(self, word: N, bound: int) -> N:
        """As float32 numbers, and `bound` for a word of NaN or infinity."""

    def entry(self, table: str, index: N, count: int) -> Sequence[N]:
        """The first `count` of the two numbers in an entry of one of `TABLES`."""

    def unless_rare(self, holds: N, result: N, name: str, *arguments: N) -> N:
        """`result` if it `holds`, and otherwise that of CUDA's own function."""


def reciprocal(gpu: Hardware[N], x: N) -> N:
    guess = gpu.guess_reciprocal(x)
    high, low = gpu.words((-x).fma(guess, 1))
    error = gpu.joined(gpu.smaller_word(high, _high_word(2.0**-10)), low)  # not NaN, where the guess is 0 or infinite
    return guess.fma(error.fma(error, error), guess)


def divide(gpu: Hardware[N], a: N, b: N) -> N:
    """Corrects a guess by its remainder (Markstein, IBM J. Res. Dev. 34, 1990)."""
    high = gpu.words(b)[0]
    # A power of two near 1 / sqrt(|b|), which leaves `a` between itself and the quotient.
    scale = gpu.joined(high.like(0x5FE00000) - (high >> 1 & 0x3FF00000), high.like(0))
    a, b = a * scale, b * scale
    guess = gpu.guess_reciprocal(b)
    error, rough = (-b).fma(guess, 1), a * guess
    first = rough.fma(error, rough)
    quotient = (-b).fma(first, a).fma(guess.fma(error, guess), first)
    return rough.replaced(quotient.equals(quotient), quotient)  # zeros and infinities


def root(gpu: Hardware[N], x: N) -> N:
    is_tiny = x < 2.0**-900
    scaled = x * x.like(1).replaced(is_tiny, 2.0**600)
    guess = gpu.guess_reciprocal_root(scaled)
    y, half_inverse = scaled * guess, guess * 0.5
    for _ in range(2):
        error = (-half_inverse).fma(y, 0.5)
        y, half_inverse = y.fma(error, y), half_inverse.fma(error, half_inverse)
    y = (-y).fma(y, scaled).fma(half_inverse, y) * x.like(1).replaced(is_tiny, 2.0**-300)
    return x.replaced(y.equals(y) | (x < 0), y)  # zero and infinity


def exp(gpu: Hardware[N], x: N) -> N:
    high, low = gpu.words(x)
    reach = _high_word(750.0)  # past overflow, and past underflow to zero
    clipped = high.replaced(high > reach, reach).cast("uint32")
    clipped = clipped.replaced(clipped > _SIGN + reach, _SIGN + reach).cast("int32")
    x = gpu.joined(high.replaced(x.equals(x), clipped), low)
    steps, count = _nearest_integer(gpu, x, x.like(_shortened(float(ENTRIES / LN2))))
    rest = steps.fma(-_LN2_LOW / ENTRIES, steps.fma(-_LN2_HIGH / ENTRIES, x))
    second = (count >> 6) * 2**20 + _high_word(1.0)  # two factors reach the subnormal numbers and infinity
    (entry,) = gpu.entry("powers", count & ENTRIES - 1, 1)
    first = _scaled(gpu, entry, count * 2**_PER_ENTRY - second + _high_word(1.0))
    return first.fma((rest * rest).fma(_exp_series(rest), rest), first) * gpu.joined(second, high.like(0))


def log(gpu: Hardware[N], x: N) -> N:
    exact, rest = _log_as_sum(gpu, x)
    # Under CuPy's flags, CUDA's own takes a negative subnormal number for zero.
    return gpu.unless_rare(_is_positive_and_normal(gpu, x), exact + rest, "log", x.replaced(x < 0, -1))


def power(gpu: Hardware[N], x: N, y: N) -> N:
    exact, small = _log_as_sum(gpu, x)
    steps, count = _nearest_integer(gpu, exact + small, y * float(ENTRIES / LN2))
    rest = steps.fma(-_LN2_LOW / ENTRIES, y.fma(small, y.fma(exact, steps * (-_LN2_HIGH / ENTRIES))))
    entry, lost = gpu.entry("powers", count & ENTRIES - 1, 2)  # with `lost`, a whole power of a whole number is exact
    scale = _scaled(gpu, entry, count * 2**_PER_ENTRY)
    result = scale.fma((rest * rest).fma(_exp_series(rest), rest + lost), scale)
    is_ordinary = _is_positive_and_normal(gpu, x) & _is_smaller(gpu, y, _LARGEST_POWER)
    is_ordinary &= _is_within(count, -960 * ENTRIES, 960 * ENTRIES)
    high, low = gpu.words(x)
    vanishes = (high | low).equals(0) & (y > 0)  # a concentration may stay at zero throughout
    return gpu.unless_rare(is_ordinary | vanishes, result.replaced(vanishes, 0), "pow", x, y)


def tanh(gpu: Hardware[N], x: N) -> N:
    """`g / (g + 2)`, where `g = exp(2 |x|) - 1`. CUDA's own has two branches, and a warp usually takes both."""
    high, low = gpu.words(x)
    size = gpu.joined(high & _SIGN - 1, low)
    size = size.replaced(size > _FLAT_TANH, _FLAT_TANH)
    steps, count = _nearest_integer(gpu, size, x.like(_shortened(float(2 * ENTRIES / LN2))))
    exact = steps.fma(-_LN2_HIGH / ENTRIES, size + size)
    rest = steps.fma(-_LN2_LOW / ENTRIES, exact)
    entry, lost = gpu.entry("powers", count & ENTRIES - 1, 2)
    scale = _scaled(gpu, entry, count * 2**_PER_ENTRY)
    small = (rest * rest).fma(_exp_series(rest, 2.0**-53), steps.fma(-_LN2_LOW / ENTRIES, lost))
    most = scale.fma(exact, scale - 1)
    growth = scale.fma(small, most)
    guess = gpu.guess_reciprocal(growth + 2)
    inverse = guess.fma((-(growth + 2)).fma(guess, 1), guess)
    first = growth * inverse
    remainder = (-first).fma(growth, scale.fma(small, first.fma(-2, most)))  # without the rounding of `growth`
    result = remainder.fma(inverse, first)
    return result.replaced(x < 0, -result).replaced(x.equals(0), x)


def _wave(name: str, gpu: Hardware[N], x: N) -> N:
    """The sine and the cosine of one angle share all but their last choice."""
    turns, count = _nearest_integer(gpu, x, x.like(float(1 / HALF_PI)))
    angle, left = x, HALF_PI
    for _ in range(3):
        angle, left = turns.fma(-float(left), angle), left - Fraction(float(left))
    sine, cosine = _near_zero(angle, 1.001 * math.pi / 4, 2.0**-55)
    count += int(name == "cos")
    high, low = gpu.words(cosine.replaced((count & 1).equals(0), sine))
    return gpu.unless_rare(_is_smaller(gpu, x, 2.0**30), gpu.joined(high + (count & 2) * 2**30, low), name, x)


def _float32_wave(name: str, gpu: Hardware[N], x: N) -> N:
    """CUDA's own has a loop for huge angles inside every use, which keeps a step's sines from overlapping."""
    turns = x.fma(float(1 / HALF_PI), 1.5 * 2**23) - 1.5 * 2**23
    angle, left = x, HALF_PI
    for _ in range(3):
        (part,) = struct.unpack("f", struct.pack("f", float(left)))
        angle, left = turns.fma(-part, angle), left - Fraction(part)
    sine, cosine = _near_zero(angle, 1.02 * math.pi / 4, 2.0**-25)
    count = turns.cast("int32") + int(name == "cos")
    size = cosine.replaced((count & 1).equals(0), sine)
    return gpu.unless_rare(x * x < 2.0**32, (-size).replaced((count & 2).equals(0), size), name, x)


FORMULAS: dict[str, dict[str, tuple[Callable[..., Any], int]]] = {  # by type and operation, with the arguments' number
    "float64": {
        "reciprocal": (reciprocal, 1),
        "truediv": (divide, 2),
        "sqrt": (root, 1),
        "exp": (exp, 1),
        "log": (log, 1),
        "pow": (power, 2),
        "tanh": (tanh, 1),
        **{name: (functools.partial(_wave, name), 1) for name in ("sin", "cos")},
    },
    "float32": {name: (functools.partial(_float32_wave, name), 1) for name in ("sin", "cos")},
}


def _near_zero(angle: N, reach: float, tolerance: float) -> tuple[N, N]:
    """The sine and the cosine."""
    square = angle * angle
    sine = (angle * square).fma(_series(sine_term, square, 0, reach**2, tolerance), angle)
    return sine, square.fma(square.fma(_series(cosine_term, square, 0, reach**2, tolerance), -0.5), 1)


def _log_as_sum(gpu: Hardware[N], x: N) -> tuple[N, N]:
    """A part without rounding error, and one under 1/64."""
    high, low = gpu.words(x)
    excess = high - _LEAST_MANTISSA
    inverse, logarithm = gpu.entry("logarithms", excess >> _PER_ENTRY & ENTRIES - 1, 2)
    rest = gpu.joined(high - (excess & -(2**20)), low).fma(inverse, -1)
    doublings = (excess >> 20).cast("float64")
    series = _series(log_term, rest, -1 / 64, 1 / 64, 2.0**-49)
    return doublings.fma(_LN2_HIGH, logarithm), (rest * rest).fma(series, doublings * _LN2_LOW) + rest


def _exp_series(rest: N, tolerance: float = 2.0**-48) -> N:
    reach = 1.04 * math.log(2) / (2 * ENTRIES)
    return _series(exp_term, rest, -reach, reach, tolerance)


def _series(term: Callable[[int], Fraction], x: N, low: float, high: float, tolerance: float) -> N:
    *others, last = (
        _shortened(c) if abs(_shortened(c) - c) * high**n < tolerance else c
        for n, c in enumerate(economised(term, low, high, tolerance))
    )
    return functools.reduce(lambda total, coefficient: total.fma(x, coefficient), others[::-1], x.like(last))


def _shortened(x: float) -> float:
    """To its high word, which an instruction can hold."""
    mantissa, exponent = math.frexp(x)
    return math.ldexp(round(mantissa * 2**21), exponent - 21)


def _nearest_integer(gpu: Hardware[N], x: N, factor: N) -> tuple[N, N]:
    """To `x * factor`, as a double and as a whole number."""
    shifted = x.fma(factor, _ROUNDER)
    return shifted - _ROUNDER, gpu.words(shifted)[1]


def _scaled(gpu: Hardware[N], x: N, added_to_high_word: N) -> N:
    high, low = gpu.words(x)
    return gpu.joined(high + added_to_high_word, low)


def _is_positive_and_normal(gpu: Hardware[N], x: N) -> N:
    return _is_within(gpu.words(x)[0], 2**20, _EXPONENT)


def _is_smaller(gpu: Hardware[N], x: N, size: float) -> N:
    return gpu.words(x)[0] & _SIGN - 1 < _high_word(size)


def _is_within(word: N, start: int, stop: int) -> N:
    return (word - start).cast("uint32") < stop - start


def _high_word(x: float) -> int:
    return int(struct.unpack(">ii", struct.pack(">d", x))[0])


def _from_bits(bits: int) -> float:
    return float(struct.unpack(">d", struct.pack(">q", bits))[0])


@functools.cache
def _powers() -> list[float]:
    """2^(i/32), less what `count` adds to its high word, and the share of it that rounding lost."""
    table = []
    for i in range(ENTRIES):
        exact = Fraction(_DIGITS.power(2, _DIGITS.divide(i, ENTRIES)))
        (bits,) = struct.unpack(">q", struct.pack(">d", float(exact)))
        table += [_from_bits(bits - (i << 32 + _PER_ENTRY)), float(exact / Fraction(float(exact)) - 1)]
    return table


@functools.cache
def _logarithms() -> list[float]:
    """A number near the reciprocal of each entry's middle, and minus its logarithm.

    The logarithm is a multiple of 2^-40. It is searched for such that the number is a double to 9 bits more than
    rounding would give (Gal, LNCS 235, 1986), so neither needs a second part.
    """
    table, spacing = [], Fraction(1, 2**40)
    growth = round(Fraction(_DIGITS.exp(_DIGITS.divide(-1, 2**40))) * 2**128)
    for i in range(ENTRIES):
        middle = _from_bits(_LEAST_MANTISSA + (2 * i + 1 << _PER_ENTRY - 1) << 32)
        count = round(math.log(middle) / spacing)
        inverse = round(Fraction(_DIGITS.exp(_DIGITS.divide(-count, 2**40))) * 2**128)
        while abs(int(float(inverse)) - inverse) > 2 ** (128 - 62):
            count, inverse = count + 1, inverse * growth >> 128
        table += [float(inverse) / 2**128, float(count * spacing)]
    return table


TABLES = {"powers": _powers, "logarithms": _logarithms}
