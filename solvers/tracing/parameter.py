"""A parameter as a model sees it: traced, or with one trajectory's plain values."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from solvers.fields import with_fields
from solvers.tracing.graph import Node, given
from solvers.tracing.operations import REAL
from solvers.validation import Array

_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "c": complex, "f": float}
_NUMPY_TYPES = {bool: np.bool_, int: np.int64, complex: np.complex128, float: np.float64}


class Form(NamedTuple):
    """All that a trace knows of a parameter's numbers."""

    name: str
    shape: tuple[int, ...]
    shared: bool
    kind: type = float  # of each number: one of Python's four types, or NumPy's for it
    nesting: tuple[type, ...] = ()  # the leading axes that are lists or tuples; or `np.matrix`, for both

    @property
    def is_complex(self) -> bool:
        return issubclass(self.kind, complex)

    def as_array(self) -> Form:
        return self._replace(kind=_NUMPY_TYPES.get(self.kind, self.kind), nesting=())


class Parameter(NamedTuple):
    """Anything but numbers has no form and no node, and is passed as it is."""

    example: Any  # as it was given; None for numbers that differ between trajectories
    form: Form | None = None
    rows: Array | None = None  # elements x (1 or trajectories); complex ones as real parts, then imaginary parts
    fields: tuple[str, ...] = ()  # the parameters that replace fields of `example`

    @classmethod
    def numeric(cls, name: str, example: Any, shared: bool) -> Parameter:
        form = Form(name, np.shape(example), shared, kind_of(example, np.ndim(example) > 0))
        return cls(example, form, np.array(example, float).reshape(-1, 1))

    @property
    def node(self) -> Node | None:
        if (form := self.form) is None:
            return None
        return given(f"param:{form.name}", REAL, math.prod(form.shape) * (2 if form.is_complex else 1), form.shared)

    @property
    def may_be_compiled_in(self) -> bool:
        """Whether tracing may read its value: it is not plain numbers, or it could be a count or an index."""
        if self.form is None:
            return True
        if not self.form.shared or type(self.example) is float:
            return False
        if isinstance(self.example, (list, tuple)):
            return any(isinstance(x, (int, np.integer)) for x in np.array(self.example, object).flat)
        return hasattr(self.example, "iloc") or np.asarray(self.example).dtype.kind in "biu"

    def plain(self, row: int, as_array: bool = False) -> Any:
        """A copy of one trajectory's value, of the types that the user wrote, or else as NumPy's."""
        if self.form is None or self.rows is None:
            return self.example
        form = self.form.as_array() if as_array else self.form
        is_list = form.nesting and isinstance(self.example, (list, tuple))
        if (is_list or hasattr(self.example, "iloc")) and not as_array:
            return copied(self.example)
        numbers = self.rows[:, min(row, self.rows.shape[1] - 1)].astype(float)
        if form.is_complex:
            numbers = numbers[: len(numbers) // 2] + 1j * numbers[len(numbers) // 2 :]
        return nested(numbers.astype(form.as_array().kind).reshape(form.shape), form.nesting, form.kind)


def kind_of(value: Any, numpy: bool) -> type:
    """The type of the numbers in `value`, as Python's or as NumPy's."""
    dtype = getattr(value, "dtype", None)
    kind = _PYTHON_TYPES.get(dtype.kind if hasattr(dtype, "kind") else np.asarray(value).dtype.kind, float)  # type: ignore[union-attr]
    return _NUMPY_TYPES[kind] if numpy else kind


def nested(array: Any, nesting: Sequence[type], number: Callable[[Any], Any]) -> Any:
    """`array`, with lists or tuples for its leading axes, and `number` applied to each element that stands alone."""
    if nesting == (np.matrix,):
        return array.view(np.matrix)
    if nesting:
        return nesting[0](nested(part, nesting[1:], number) for part in array)
    return array if np.ndim(array) else number(array)


def arguments(
    parameters: Mapping[str, Parameter], names: Sequence[str], value: Callable[[Parameter], Any]
) -> dict[str, Any]:
    """The `value` of each parameter in `names`, with its fields filled in."""
    values = {}
    for name in names:
        parameter = parameters[name]
        if parameter.fields:
            fields = {field: value(parameters[field]) for field in parameter.fields}
            values[name] = with_fields(name, parameter.example, fields)
        else:
            values[name] = value(parameter)
    return values


def readings(parameters: Mapping[str, Parameter]) -> Iterator[Mapping[str, Parameter]]:
    """The parameters as they are written, then in the forms to try if the function cannot take them so.

    A list may be meant as an array, as in `-k * u`. An integer that is a count must be compiled in, and so must what
    goes into a library's function, as the knots of a spline do.
    """
    numeric = {name: p for name, p in parameters.items() if p.form is not None}
    shared = {name: p for name, p in numeric.items() if p.example is not None}
    counts = {name for name, p in shared.items() if p.may_be_compiled_in}
    tables = counts | {name for name, p in shared.items() if p.form and p.form.shape}
    has_lists = any(p.form and p.form.nesting for p in numeric.values())
    for fixed in dict.fromkeys(map(frozenset, ((), counts, tables, shared))):
        yield {**parameters, **{name: Parameter(shared[name].example) for name in fixed}}
        if has_lists:
            arrays = {name: p._replace(form=p.form.as_array()) for name, p in numeric.items() if p.form}
            yield {**parameters, **arrays, **{name: Parameter(shared[name].plain(0, as_array=True)) for name in fixed}}


def copied(value: Any) -> Any:
    if type(value) is float:
        return value
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):  # it holds a module or an open file
        return value
