"""The graph's types and elementwise operations. NumPy defines what each means."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

# REAL is the solve's precision. ROUGH is always float32: step control needs only three digits.
REAL, ROUGH, INT, BITS, BOOL = "real", "rough", "int", "bits", "bool"


def numpy_types(real: Any, rough: Any = np.float32) -> dict[str, Any]:
    return {REAL: np.dtype(real).type, ROUGH: rough, INT: np.int32, BITS: np.uint32, BOOL: np.bool_}


HOST_TYPES = numpy_types(np.float64, np.float64)

COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
INFIX = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "and": "&", "or": "|", "xor": "^", **COMPARISONS}
OPERATORS: dict[str, Callable[..., Any]] = {name: getattr(operator, f"__{name}__") for name in (*INFIX, "neg")}

# NumPy, JAX, torch, C and `math` all use these names.
FUNCTIONS = (
    *("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "pow", "floor", "fmod", "hypot", "copysign"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
SPECIAL_FUNCTIONS = ("erf", "erfc")

# A back end may use hardware approximations, good to about six digits, for these. Models never contain them.
# The sine and cosine take angles in [-pi, pi].
APPROXIMATIONS = {f"fast_{name}": name for name in ("reciprocal", "sqrt", "log2", "exp2", "sin", "cos")}

# `maximum` and `minimum` pass NaN on. `fmax` and `fmin` drop it, at least from their first argument.
NUMPY_NAMES = {
    **{name: name for name in (*FUNCTIONS, "abs", "maximum", "minimum", "fmax", "fmin", "where")},
    **APPROXIMATIONS,
    "reciprocal": "reciprocal",  # to rounding, but it may be NaN for zero and infinity
    "not": "logical_not",
}

MEANING: dict[str, Callable[..., Any]] = {
    **OPERATORS,
    **{op: getattr(np, name) for op, name in NUMPY_NAMES.items()},
    **{name: np.vectorize(getattr(math, name), otypes=[float]) for name in SPECIAL_FUNCTIONS},
    # The two halves of a 32 x 32-bit product.
    "mulhi": lambda a, b: ((np.uint64(a) * np.uint64(b)) >> np.uint64(32)).astype(np.uint32),
    "mullo": lambda a, b: (np.uint64(a) * np.uint64(b)).astype(np.uint32),
    "cast": lambda x: x,  # every result is converted to its node's type
}
