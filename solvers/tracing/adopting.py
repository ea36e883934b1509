"""Turns a model's own numbers, lists and arrays into the stand-ins of `values.py`, and back."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from solvers.tracing import branches, graph
from solvers.tracing.branches import refuse
from solvers.tracing.casting import convert, real_only
from solvers.tracing.complexes import Value
from solvers.tracing.elementwise import RULES
from solvers.tracing.operations import REAL
from solvers.tracing.values import NUMBERS, PLAIN_BOOLEANS, Element, Scalar, Traced, Wrapper


def as_kind(number: Any, kind: type) -> Any:
    """`kind(number)`."""
    if not isinstance(number, Scalar):
        return kind(number)
    source, target = np.dtype(number.kind), np.dtype(kind)
    element = number.element
    if source != target:
        element = Element(convert(element.value, source, target), element.index)
    if kind is bool and PLAIN_BOOLEANS in branches.current().lessons:
        return bool(Scalar(element, kind))
    return Scalar(element, kind)


def whole(rule: str, value: Value) -> Scalar:
    """One of Python's integers, rounded by `rule`."""
    return Scalar(Element(graph.cast(RULES[rule](real_only(value)), REAL)), int)


def is_traced(value: Any) -> bool:
    """Whether there is a traced number anywhere in `value`."""
    kind = type(value)
    if issubclass(kind, Traced):
        return value.marks is not None and bool(np.count_nonzero(value.marks))
    if issubclass(kind, np.ndarray):
        return value.dtype == object and any(map(is_traced, value.flat))
    if issubclass(kind, (list, tuple, dict)):
        return any(map(is_traced, dict.values(value) if issubclass(kind, dict) else _items(value)))
    return is_traced((value.start, value.stop, value.step)) if kind is slice else kind is Scalar


def _items(sequence: Any) -> Iterator[Any]:
    return list.__iter__(sequence) if isinstance(sequence, list) else iter(sequence)


def plain(value: Any) -> Any:
    """What `value` stands for, with 1 for each traced number."""
    kind = type(value)
    if issubclass(kind, Traced):
        return value.data
    if kind is Scalar:
        return value.kind(1)
    if issubclass(kind, Wrapper):
        return object.__getattribute__(value, "_original")
    if kind is dict:
        return {key: plain(item) for key, item in value.items()}
    if issubclass(kind, (list, tuple)):
        return (list if issubclass(kind, list) else tuple)(map(plain, value))
    return as_traced(value).data if kind is np.ndarray and is_traced(value) else value


def adopt(result: Any) -> Any:
    """NumPy's result, with each array of numbers replaced by a copy that can hold traced ones."""
    if type(result) in (list, tuple):
        return type(result)(map(adopt, result))
    if type(result) not in (np.ndarray, np.matrix, np.memmap):
        return result
    if result.dtype.kind not in "biufc":
        holds_numbers = result.dtype == object and all(isinstance(x, (Scalar, *NUMBERS)) for x in result.flat)
        return (
            copy.copy(as_traced(result).converted(np.result_type(as_traced(result).dtype, float)))
            if holds_numbers
            else result
        )
    data = np.array(result, subok=type(result) is np.matrix)
    return Traced(data, np.zeros_like(data, object, subok=False))


def as_traced(value: Any) -> Any:
    """`value` as an array, to be read."""
    if isinstance(value, Traced):
        return value
    if isinstance(value, Scalar):
        return Traced(np.ones((), value.kind), np.array(value.element))
    if not is_traced(value) and (data := np.asarray(plain(value))).dtype.kind in "biufc":
        return Traced(data)
    objects = np.asarray(plain(value) if isinstance(value, Wrapper) else value, object)
    items = [x[()] if isinstance(x, (np.ndarray, Traced)) else x for x in objects.flat]
    for kind in set(map(type, items)):
        if not issubclass(kind, (Scalar, *NUMBERS)):
            refuse(f"expected numbers, but found {_NOT_NUMBERS.get(kind, kind.__name__)}")
    data = np.array([x.kind(1) if type(x) is Scalar else x for x in items])
    data = data.astype(float) if data.dtype == object else data
    kind = data.dtype.type
    marks = ((x if x.kind is kind else as_kind(x, kind)).element if type(x) is Scalar else 0 for x in items)
    return Traced(data.reshape(objects.shape), np.fromiter(marks, object).reshape(objects.shape))


_NOT_NUMBERS = {
    type(None): "None, as from a function or a branch without `return`",
    **dict.fromkeys((list, np.ndarray, Traced), "numbers and arrays side by side; join them with np.hstack"),
}


def shape_of(value: Any) -> tuple[int, ...]:
    return () if isinstance(value, (Scalar, *NUMBERS)) else as_traced(value).shape


def is_complex(value: Any) -> bool:
    return bool(as_traced(value).dtype.kind == "c")
