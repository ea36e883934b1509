"""SciPy's functions that are not ufuncs: distributions, waves, and a few of `special` and `linalg`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing import linear_algebra, special
from solvers.tracing.adopting import as_traced, is_traced
from solvers.tracing.branches import refuse
from solvers.tracing.elementwise import seam
from solvers.tracing.indexing import make_complex
from solvers.tracing.ufuncs import choose, elementwise

# What each method gives below and above the distribution's support.
_OUTSIDE = {
    "pdf": (0, 0),
    "logpdf": (-np.inf, -np.inf),
    "cdf": (0, 1),
    "logcdf": (-np.inf, 0),
    "sf": (1, 0),
    "logsf": (0, -np.inf),
}


def _real(x: Any) -> Any:
    return as_traced(x).converted(float)[()]


def _standard(distribution: Any, method: str, z: Any, shapes: list[Any]) -> Any:
    """Most of SciPy's formulas, in the methods that its subclasses define, can be traced as they are."""
    from scipy import stats

    if distribution.name == "lognorm":
        (spread,) = shapes
        normal = _standard(stats.norm, method, np.log(z) / spread, [])
        if method == "pdf":
            return choose(z > 0, normal / (z * spread), 0.0)
        return choose(z > 0, normal - np.log(z * spread), -np.inf) if method == "logpdf" else normal
    if distribution.name == "t" and method == "pdf":
        (df,) = shapes
        return (1 + z * z / df) ** (-(df + 1) / 2) / (
            np.sqrt(df) * elementwise(special.SPECIAL_RULES["beta"], df / 2, 0.5)
        )
    if distribution.name == "beta" and method == "pdf":
        return np.exp(distribution._logpdf(z, *shapes))
    has_own_logarithm = distribution.name == "norm" or (method == "logpdf" and distribution.name not in ("cauchy", "t"))
    if method.startswith("log") and not has_own_logarithm:
        return np.log(_standard(distribution, method.removeprefix("log"), z, shapes))
    return getattr(distribution, f"_{method}")(z, *shapes)


def _distribution(method: str, distribution: Any, x: Any, *args: Any, **options: Any) -> Any:
    shapes, location, scale = distribution._parse_args(*args, **options)
    shapes, location, scale = list(map(_real, shapes)), _real(location), _real(scale)
    z = (_real(x) - location) / scale
    try:
        value = _standard(distribution, method, z, shapes)
    except (TypeError, ValueError, AttributeError):
        refuse(f"{distribution.name}.{method} is not supported; write out its formula, or tabulate it for np.interp")
    if method.endswith("pdf"):
        value = value / scale if method == "pdf" else value - np.log(scale)
    select = choose if method.endswith("pdf") else functools.partial(elementwise, seam)
    for end, beyond, outside in zip(
        distribution._get_support(*shapes), (np.less, np.greater), _OUTSIDE[method], strict=True
    ):
        if is_traced(end) or np.isfinite(end).any():
            value = select(beyond(z, end), float(outside), value)
    valid = (scale > 0) & as_traced(distribution._argcheck(*shapes)).converted(bool)
    return elementwise(seam, valid, value, np.nan)


def _frozen(method: str, frozen: Any, x: Any) -> Any:
    return _distribution(method, frozen.dist, x, *frozen.args, **frozen.kwds)


def _wave(shape: Callable[[Any, Any], Any], t: Any, share: Any) -> Any:
    """A function of the phase, from 0 to 2π, and of the phase at which it turns."""
    phase = _real(t) % (2 * np.pi)
    value = shape(phase, _real(share) * 2 * np.pi) + 0 * phase  # NaN passes
    return as_traced(elementwise(seam, (_real(share) >= 0) & (_real(share) <= 1), value, np.nan)).copy()


def _square(t: Any, duty: Any = 0.5) -> Any:
    return _wave(lambda phase, turn: choose(phase < turn, 1.0, -1.0), t, duty)


def _sawtooth(t: Any, width: Any = 1) -> Any:
    def shape(phase: Any, turn: Any) -> Any:
        with np.errstate(all="ignore"):
            return choose(phase < turn, 2 * phase / turn - 1, (2 * np.pi + turn - 2 * phase) / (2 * np.pi - turn))

    return _wave(shape, t, width)


def _logsumexp(a: Any, axis: Any = None, b: Any = 1.0, keepdims: bool = False) -> Any:
    a = as_traced(a)
    top = np.max(a, axis, keepdims=True)
    top = elementwise(seam, np.isfinite(top), top, 0.0)
    result = np.log(np.sum(b * np.exp(a - top), axis, keepdims=True)) + top
    return result if keepdims else np.squeeze(result, axis)[()]


def _softmax(x: Any, axis: Any = None) -> Any:
    powers = np.exp(as_traced(x) - np.max(as_traced(x), axis, keepdims=True))
    return powers / np.sum(powers, axis, keepdims=True)


def _factorial(n: Any) -> Any:
    return elementwise(lambda x: seam(x < 0, 0, special.gamma(x + 1)), _real(n))


def _comb(N: Any, k: Any) -> Any:
    binomial = elementwise(special.SPECIAL_RULES["binom"], _real(N), _real(k))
    return choose((_real(k) <= N) & (_real(k) >= 0), binomial, 0.0)


# Methods, by class and name. Each takes the object first.
METHODS: dict[str, Callable[..., Any]] = {
    **{f"rv_continuous.{method}": functools.partial(_distribution, method) for method in _OUTSIDE},
    **{f"rv_continuous_frozen.{method}": functools.partial(_frozen, method) for method in _OUTSIDE},
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "square": _square,
    "sawtooth": _sawtooth,
    "logsumexp": _logsumexp,
    "softmax": _softmax,
    "log_softmax": lambda x, axis=None: x - _logsumexp(x, axis, keepdims=True),
    "softplus": lambda x: np.logaddexp(0, as_traced(x)),
    "factorial": _factorial,
    "comb": _comb,
    "lambertw": lambda z: make_complex(elementwise(special.lambertw, _real(z)), 0),
    "solve": linear_algebra.solve,
    "inv": linear_algebra.inverse,
    "det": linear_algebra.determinant,
    "norm": lambda a, ord=None, axis=None: np.linalg.norm(as_traced(a), ord, axis),
}
