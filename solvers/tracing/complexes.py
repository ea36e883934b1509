"""Complex arithmetic on pairs of real nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from solvers.tracing.elementwise import seam
from solvers.tracing.graph import Node, apply, cast, const, is_finite, spread
from solvers.tracing.operations import REAL, Op

MOST_PRODUCTS = 100  # Python and NumPy too find whole powers up to this by multiplying


@dataclass(frozen=True)
class Complex:
    real: Node
    imag: Node

    @classmethod
    def of(cls, value: Value) -> Complex:
        return value if isinstance(value, Complex) else pair(cast(value, REAL), const(0))

    @property
    def size(self) -> int:
        return self.real.size

    def __getitem__(self, index: int) -> Complex:
        return Complex(self.real[index], self.imag[index])


Value = Node | Complex


def pair(real: Node, imag: Node) -> Complex:
    size = max(real.size, imag.size)
    return Complex(spread(real, size), spread(imag, size))


def by_parts(function: Callable[[Node], Node], value: Value) -> Value:
    """For a function that is linear, or only moves elements."""
    return pair(function(value.real), function(value.imag)) if isinstance(value, Complex) else function(value)


def is_zero(x: Node) -> bool:
    return x.op == Op.CONST and not x.values.any()


def product(a: Complex, b: Complex, times: Callable[[Node, Node], Node] = Node.__mul__) -> Complex:
    """The complex form of a bilinear `times`. A part that is known to be zero costs nothing."""

    def term(x: Node, y: Node) -> Node:
        return const(0) if is_zero(x) or is_zero(y) else times(x, y)

    return pair(term(a.real, b.real) - term(a.imag, b.imag), term(a.real, b.imag) + term(a.imag, b.real))


def _divide(a: Complex, b: Complex) -> Complex:
    if is_zero(b.imag):
        return pair(a.real / b.real, a.imag / b.real)
    size = _modulus(b)  # dividing by it twice keeps its square from overflowing
    turned = product(a, pair(b.real / size, -b.imag / size))
    return pair(turned.real / size, turned.imag / size)


def _modulus(z: Complex) -> Node:
    return apply(Op.HYPOT, z.real, z.imag)


def _angle(z: Complex) -> Node:
    return apply(Op.ATAN2, z.imag, z.real)


def _exp(z: Complex) -> Complex:
    size = apply(Op.EXP, z.real)
    return pair(size * apply(Op.COS, z.imag), size * apply(Op.SIN, z.imag))


def _log(z: Complex) -> Complex:
    return pair(apply(Op.LOG, _modulus(z)), _angle(z))


def _sqrt(z: Complex) -> Complex:
    large = apply(Op.SQRT, (_modulus(z) + abs(z.real)) / 2)
    small = z.imag / (2 * apply(Op.MAXIMUM, large, 1e-37))
    return pair(seam(z.real < 0, abs(small), large), seam(z.real < 0, apply(Op.COPYSIGN, large, z.imag), small))


def _power(base: Complex, exponent: Complex) -> Complex:
    if exponent.size == 1 and exponent.real.op == Op.CONST and is_zero(exponent.imag):
        count = float(exponent.real.values[0])
        if count.is_integer() and abs(count) <= MOST_PRODUCTS:
            return _whole_power(base, int(count))
    result = _exp(product(exponent, _log(base)))
    vanishes = apply(Op.EQ, _modulus(base), 0) & (exponent.real > 0)
    return pair(seam(vanishes, 0, result.real), seam(vanishes, 0, result.imag))


def _whole_power(base: Complex, count: int) -> Complex:
    if count < 0:
        return _divide(_ONE, _whole_power(base, -count))
    if count <= 1:
        return base if count else _ONE
    return product(_whole_power(base, count // 2), _whole_power(base, count - count // 2))


def _sinh(z: Complex) -> Complex:
    x, y = z.real, z.imag
    return pair(apply(Op.SINH, x) * apply(Op.COS, y), apply(Op.COSH, x) * apply(Op.SIN, y))


def _cosh(z: Complex) -> Complex:
    x, y = z.real, z.imag
    return pair(apply(Op.COSH, x) * apply(Op.COS, y), apply(Op.SINH, x) * apply(Op.SIN, y))


def _tanh(z: Complex) -> Complex:
    hyperbolic, circular = apply(Op.TANH, z.real), apply(Op.TAN, z.imag)
    return _divide(pair(hyperbolic, circular), pair(const(1), hyperbolic * circular))


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _over_i(z: Complex) -> Complex:
    return Complex(z.imag, -z.real)


def _equal(a: Complex, b: Complex) -> Node:
    return apply(Op.EQ, a.real, b.real) & apply(Op.EQ, a.imag, b.imag)


_ONE = Complex(const(1), const(0))

# By the names of NumPy's ufuncs. Every argument is complex.
COMPLEX_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: pair(a.real + b.real, a.imag + b.imag),
    "subtract": lambda a, b: pair(a.real - b.real, a.imag - b.imag),
    "multiply": product,
    "divide": _divide,
    "power": _power,
    "negative": lambda z: Complex(-z.real, -z.imag),
    "positive": lambda z: z,
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "square": lambda z: product(z, z),
    "reciprocal": lambda z: _divide(_ONE, z),
    "absolute": _modulus,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "log10": lambda z: by_parts(lambda part: part / math.log(10), _log(z)),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _over_i(_sinh(_times_i(z))),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": lambda z: _over_i(_tanh(_times_i(z))),
    "equal": _equal,
    "not_equal": lambda a, b: ~_equal(a, b),
    "isfinite": lambda z: is_finite(z.real) & is_finite(z.imag),
    "isnan": lambda z: ~_equal(z, z),
}
