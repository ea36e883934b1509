"""NumPy's conversions between types, on nodes."""

from __future__ import annotations

from typing import Any

import numpy as np

from solvers.tracing import graph
from solvers.tracing.branches import refuse
from solvers.tracing.complexes import Complex, Value
from solvers.tracing.elementwise import RULES, truth
from solvers.tracing.graph import Node
from solvers.tracing.operations import REAL


def convert(value: Value, source: np.dtype[Any], target: np.dtype[Any]) -> Value:
    if target.kind == "c":
        return Complex.of(value)
    if isinstance(value, Complex):
        if target.kind == "b":
            return truth(value.real) | truth(value.imag)
        value = value.real
    if target.kind == "b":
        return truth(value)
    value = graph.cast(value, REAL)
    if target.kind == "f" or source.kind == "b":
        return value
    return wrapped_around(RULES["trunc"](value) if source.kind in "fc" else value, target)


def wrapped_around(whole: Node, dtype: np.dtype[Any]) -> Node:
    """A whole number as a short or unsigned integer holds it. Longer integers are taken not to overflow."""
    if dtype.kind == "i" and dtype.itemsize >= 4:
        return whole
    limits = np.iinfo(dtype)
    return RULES["remainder"](whole - limits.min, graph.const(2.0**limits.bits)) + limits.min


def real_only(value: Value) -> Node:
    if isinstance(value, Complex):
        refuse("expected real numbers, but found complex ones; take `.real` or `abs`, or make u0 complex")
    return value
