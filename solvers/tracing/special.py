"""Special functions, composed of the graph's operations so that every back end has them, with their derivatives.

Formulas are from NIST's Digital Library of Mathematical Functions (DLMF).
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from solvers.tracing.elementwise import RULES, seam
from solvers.tracing.graph import Node, apply, const, is_finite, where
from solvers.tracing.operations import Op

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4 and so on
_SHIFT = 8  # from here on, their asymptotic series are good to rounding
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
MOST_SHAPE = 50  # the incomplete gamma function is NaN beyond, where its fixed number of terms would not do

exp, log, log1p, sqrt, sin, erfc = (
    functools.partial(apply, op) for op in (Op.EXP, Op.LOG, Op.LOG1P, Op.SQRT, Op.SIN, Op.ERFC)
)


def _equal(a: Node, b: Any) -> Node:
    return apply(Op.EQ, a, b)


def _polynomial(coefficients: Sequence[float], x: Node) -> Node:
    """Lowest power first."""
    return functools.reduce(lambda total, c: total * x + c, coefficients[-2::-1], const(coefficients[-1]))


def _shifted(x: Node) -> tuple[Node, list[Node]]:
    """An argument z of at least `_SHIFT`, and the factors by which Γ(z) exceeds Γ(x), or Γ(1 - x) if x is negative."""
    x = seam(x < 0, 1 - x, x)
    small = x < _SHIFT
    return seam(small, x + _SHIFT, x), [seam(small, x + k, 1) for k in range(_SHIFT)]


def _stirling(z: Node) -> Node:
    """The series in DLMF 5.11.1."""
    return _polynomial([b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)], 1 / (z * z)) / z


def _is_pole(x: Node) -> Node:
    return (x < 0) & _equal(apply(Op.FLOOR, seam(x < 0, x, 0)), x)  # so a positive x never switches


def gamma(x: Node) -> Node:
    z, factors = _shifted(x)
    z = seam(z > 200, 200, z)  # it has overflowed by then
    half = apply(Op.POW, z, z / 2 - 0.25)
    value = _ROOT_TWO_PI * exp(_stirling(z)) * (half * exp(-z / 2)) * (half * exp(-z / 2))
    value = value / functools.reduce(operator.mul, factors)
    return seam(x < 0, seam(_is_pole(x), math.nan, math.pi / (sin(math.pi * x) * value)), value)


def gammaln(x: Node) -> Node:
    z, factors = _shifted(x)
    value = (z - 0.5) * (log(z) - 1) + (math.log(_ROOT_TWO_PI) - 0.5) + _stirling(z)
    value = value - log(functools.reduce(operator.mul, factors))
    return seam(x < 0, seam(_is_pole(x), math.inf, log(math.pi / abs(sin(math.pi * x))) - value), value)


def _gammasgn(x: Node) -> Node:
    return seam((x < 0) & (sin(math.pi * x) < 0), -1, 1 + 0 * x)  # it changes only at poles


def _digamma(x: Node) -> Node:
    """DLMF 5.11.2 and 5.5.4."""
    z, factors = _shifted(x)
    series = _polynomial([0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))], 1 / (z * z))
    steps = functools.reduce(operator.add, (1 / factor for factor in factors))
    value = log(z) - 0.5 / z - series - seam(seam(x < 0, 1 - x, x) < _SHIFT, steps, 0)
    return seam(x < 0, seam(_is_pole(x), math.nan, value - math.pi / apply(Op.TAN, math.pi * x)), value)


def _gamma_ratio(above: Sequence[Node], below: Sequence[Node]) -> Node:
    """A product of gamma functions over another, which need not overflow when they do."""
    size = functools.reduce(operator.sub, map(gammaln, below), functools.reduce(operator.add, map(gammaln, above)))
    return functools.reduce(operator.mul, map(_gammasgn, [*above, *below]), exp(size))


def _incomplete_gamma(a: Node, x: Node) -> tuple[Node, Node]:
    """P and Q: the series DLMF 8.7.1 for small x, and Legendre's continued fraction for the rest."""
    small = x < a + 4
    low, high = seam(small, x, a + 4), seam(small, a + 4, x)
    series, fraction = const(1), const(0)
    for k in range(80, 0, -1):
        series = 1 + series * low / (a + k)
    for k in range(40, 0, -1):
        fraction = k * (k - a) / (high + (2 * k + 1) - a - fraction)
    scale = seam((a > 0) & (a <= MOST_SHAPE), exp(a * log(x) - x - gammaln(a)), math.nan)
    lower, upper = scale * series / a, scale / (high + 1 - a - fraction)
    return seam(small, lower, 1 - upper), seam(small, 1 - lower, upper)


def _erfcx(x: Node) -> Node:
    """Laplace's continued fraction, DLMF 7.9.1, where the product would lose digits or overflow."""
    far = fraction = seam(x < 4, 4, x)
    for k in range(24, 0, -1):
        fraction = far + (k / 2) / fraction
    return seam(x < 4, exp(x * x) * erfc(x), 1 / (math.sqrt(math.pi) * fraction))


def _ndtr(x: Node) -> Node:
    return 0.5 * erfc(x * -math.sqrt(0.5))


def _log_ndtr(x: Node) -> Node:
    return seam(x < 0, log(0.5 * _erfcx(x * -math.sqrt(0.5))) - x * x / 2, log1p(-_ndtr(-x)))


def _ndtri(p: Node) -> Node:
    """Halley's method, from the leading terms of the tail's expansion."""
    tail = seam(p < 0.5, p, 1 - p)
    square = -2 * log(2 * tail)
    x = -sqrt(square * square / (square + 2.5 + log1p(square)) + 1e-30)
    for _ in range(4):
        step = (_log_ndtr(x) - log(tail)) * (_ROOT_TWO_PI / 2) * _erfcx(x * -math.sqrt(0.5))
        slope = 2 / (_ROOT_TWO_PI * _erfcx(x * -math.sqrt(0.5)))
        x = x - step / (1 + step * (x + slope) / 2)
    x = seam(_equal(tail, 0), -math.inf, x)
    return seam(p < 0.5, x, -x)


def _erfinv(y: Node) -> Node:
    x = seam(y < 0, _ndtri((1 + y) / 2), -_ndtri((1 - y) / 2)) * math.sqrt(0.5)
    polished = x - (apply(Op.ERF, x) - y) * (math.sqrt(math.pi) / 2) * exp(x * x)  # 1 ± y drops a small y's digits
    return seam(abs(y) < 0.5, polished, x)


def lambertw(x: Node) -> Node:
    """The principal branch, for x from -1/e on, by Newton's method on w - x exp(-w)."""
    root = sqrt(2 * (math.e * x + 1))
    w = seam(x < -0.2, _polynomial([-1, 1, -1 / 3, 11 / 72], root), log1p(x) * (1 - log1p(log1p(x)) / (2 + log1p(x))))
    for _ in range(5):
        w = w - (w - x * exp(-w)) / (1 + w)
    return w


def _times_log(logarithm: Callable[[Node], Node]) -> Callable[[Node, Node], Node]:
    """x times a logarithm of y, and 0 for x = 0."""
    return lambda x, y: x * seam(_equal(x, 0) & _equal(y, y) & ~is_finite(logarithm(y)), 0, logarithm(y))


def _exprel(x: Node) -> Node:
    series = _polynomial([1 / math.factorial(k) for k in range(1, 12)], x)  # the quotient's slope cancels near 0
    return seam(abs(x) < 0.125, series, apply(Op.EXPM1, x) / x)


def _log_expit(x: Node) -> Node:
    return -RULES["logaddexp"](const(0), -x)


_xlogy = _times_log(log)

# By the names of SciPy's ufuncs.
SPECIAL_RULES: dict[str, Callable[..., Node]] = {
    "gamma": gamma,
    "gammaln": gammaln,
    "loggamma": lambda x: seam(x < 0, math.nan, gammaln(x)),
    "gammasgn": _gammasgn,
    "rgamma": lambda x: seam(_is_pole(x), 0, 1 / gamma(x)),
    "psi": _digamma,
    "beta": lambda a, b: _gamma_ratio([a, b], [a + b]),
    "betaln": lambda a, b: gammaln(a) + gammaln(b) - gammaln(a + b),
    "binom": lambda n, k: _gamma_ratio([n + 1], [k + 1, n - k + 1]),
    "poch": lambda z, m: _gamma_ratio([z + m], [z]),
    "gammainc": lambda a, x: _incomplete_gamma(a, x)[0],
    "gammaincc": lambda a, x: _incomplete_gamma(a, x)[1],
    "chdtr": lambda k, x: _incomplete_gamma(k / 2, x / 2)[0],
    "chdtrc": lambda k, x: _incomplete_gamma(k / 2, x / 2)[1],
    "erfcx": _erfcx,
    "erfinv": _erfinv,
    "erfcinv": lambda y: _ndtri(y / 2) * -math.sqrt(0.5),
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "ndtri": _ndtri,
    "expit": lambda x: 1 / (1 + exp(-x)),
    "log_expit": _log_expit,
    "logit": lambda p: seam(abs(p - 0.5) < 0.25, 2 * apply(Op.ATANH, 2 * p - 1), log(p / (1 - p))),
    "xlogy": _xlogy,
    "xlog1py": _times_log(log1p),
    "entr": lambda x: where(x < 0, -math.inf, -_xlogy(x, x)),
    "exprel": _exprel,
    "exp10": lambda x: apply(Op.POW, 10, x),
    "cosm1": lambda x: -2 * sin(x / 2) * sin(x / 2),
    "boxcox": lambda x, power: log(x) * _exprel(power * log(x)),
    "sindg": lambda x: sin(x * (math.pi / 180)),
    "cosdg": lambda x: apply(Op.COS, x * (math.pi / 180)),
}
