"""From the numbers and arrays that a model holds to the graph's nodes, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from solvers.tracing import graph
from solvers.tracing.adopting import as_kind, as_traced, is_traced
from solvers.tracing.casting import convert, real_only
from solvers.tracing.complexes import Complex, Value, by_parts, pair
from solvers.tracing.graph import Node
from solvers.tracing.operations import BOOL, REAL
from solvers.tracing.values import Element, Scalar, Traced


def to_value(value: Any) -> Value:
    """All elements of `value`, in row-major order."""
    if isinstance(value, Scalar):
        return value.value
    if type(value) in (float, int):
        return graph.const(value)
    array = as_traced(value)
    marks = array.marks.ravel().tolist() if is_traced(array) else []  # type: ignore[union-attr]
    sources = {mark and mark.value for mark in marks}
    if len(sources) == 1 and 0 not in sources:
        return by_parts(lambda part: graph.gather(part, [mark.index for mark in marks]), sources.pop())
    constants: Value = graph.const(array.data.real, BOOL if array.dtype == bool else REAL)
    if array.dtype.kind == "c":
        constants = Complex(graph.const(array.data.real), graph.const(array.data.imag))
    if len(sources) <= 1:
        return constants
    elements: list[Any] = [(mark.value, mark.index) if mark else (constants, i) for i, mark in enumerate(marks)]
    if isinstance(constants, Complex):
        return Complex(*(graph.pack([(getattr(x, part), i) for x, i in elements]) for part in ("real", "imag")))
    return graph.pack(elements)


def to_node(value: Any) -> Node:
    return real_only(to_value(value))


def to_real(value: Any) -> Node:
    return graph.cast(to_node(value), REAL)


def to_parts(value: Any) -> tuple[Node, Node]:
    parts = Complex.of(to_value(value))
    return parts.real, parts.imag


def from_value(value: Value, shape: tuple[int, ...], kind: Any = None) -> Any:
    """A number or an array of `kind`, a type or a dtype. The value must be one that `kind` can hold."""
    if kind is None:
        kind = np.complex128 if isinstance(value, Complex) else np.bool_ if value.dtype == BOOL else np.float64
    dtype = np.dtype(kind)
    value = convert(value, np.dtype(bool), dtype)  # which never truncates
    if not shape:
        number = Scalar(Element(value), kind if isinstance(kind, type) else dtype.type)
        return as_kind(number, bool) if kind is bool else number
    data = np.ones(shape, dtype)
    indices = range(value.size) if value.size == data.size else [0] * data.size
    return Traced(data, np.fromiter((Element(value, i) for i in indices), object, data.size).reshape(shape))


def from_parts(real: Node, imag: Node, shape: tuple[int, ...], kind: Any = None) -> Any:
    return from_value(pair(real, imag), shape, kind)
