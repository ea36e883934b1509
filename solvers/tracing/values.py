"""The stand-ins for numbers and arrays that a model is called with.

NumPy itself decides every shape, type and view. A `Traced` array holds `data`, a real array with 1 in place of each
traced number, and beside it `marks`, which say what those numbers are. Arithmetic packs an array's elements into one
vector node, and so stays an array operation.
"""

from __future__ import annotations

import copy
import functools
import importlib
import numbers
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from solvers.tracing import branches, frames, graph
from solvers.tracing.branches import refuse
from solvers.tracing.complexes import Complex, Value
from solvers.tracing.elementwise import RULES, truth
from solvers.tracing.graph import Node
from solvers.tracing.operations import REAL
from solvers.validation import Array

NUMBERS = (float, int, np.bool_, numbers.Number)  # the first two only since they are quicker to test
PLAIN_BOOLEANS = "plain booleans"  # a lesson: the model tests `is True`, so Python's Booleans must be real ones
TRACED_SUBSCRIPTS = "traced subscripts"  # a lesson: the model indexes something of its own with a traced value


@functools.cache
def _late(name: str) -> Any:
    """A module that is built on this one."""
    return importlib.import_module(f"{__package__}.{name}")


def _numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: _late("dispatch").call_numpy(function, args, options)


def _operator(function: Callable[..., Any], swap: bool = False) -> Callable[..., Any]:
    return lambda *args: _late("operators").operate(function, args[::-1] if swap else args)


def _both(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(function), _operator(function, swap=True)


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: _late("operators").operate_in_place(function, self, other)


class Wrapper:
    """Stands for `_original`, which is neither a number nor an array."""

    __slots__ = ("_original",)


class Element:
    """Element `index` of a value. Unlike a `Scalar`, it is only an object to NumPy."""

    __slots__ = ("index", "value")

    def __init__(self, value: Value, index: int = 0) -> None:
        self.value, self.index = value, index


class _Operand:
    """What numbers and arrays have in common."""

    __slots__ = ()
    __add__, __radd__ = _both(operator.add)
    __sub__, __rsub__ = _both(operator.sub)
    __mul__, __rmul__ = _both(operator.mul)
    __truediv__, __rtruediv__ = _both(operator.truediv)
    __floordiv__, __rfloordiv__ = _both(operator.floordiv)
    __mod__, __rmod__ = _both(operator.mod)
    __pow__, __rpow__ = _both(operator.pow)
    __matmul__, __rmatmul__ = _both(operator.matmul)
    __and__, __rand__ = _both(operator.and_)
    __or__, __ror__ = _both(operator.or_)
    __xor__, __rxor__ = _both(operator.xor)
    __lshift__, __rlshift__ = _both(operator.lshift)
    __rshift__, __rrshift__ = _both(operator.rshift)
    __lt__, __le__, __eq__ = _operator(operator.lt), _operator(operator.le), _operator(operator.eq)
    __gt__, __ge__, __ne__ = _operator(operator.gt), _operator(operator.ge), _operator(operator.ne)
    __neg__, __pos__ = _operator(operator.neg), _operator(operator.pos)
    __abs__, __invert__ = _operator(operator.abs), _operator(operator.invert)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return _numpy(ufunc if method == "__call__" else getattr(ufunc, method))(*args, **options)

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        return _numpy(function)(*args, **options)


class Scalar(_Operand):
    """A traced number. `kind` is the type that it stands for, one of Python's or NumPy's."""

    __slots__ = ("element", "kind")
    shape, ndim, size = (), 0, 1

    def __init__(self, element: Element, kind: type) -> None:
        self.element, self.kind = element, kind

    @property
    def value(self) -> Value:
        return self.element.value[self.element.index]

    @property
    def real(self) -> Any:
        return _late("operators").part_of(self, "real")

    @property
    def imag(self) -> Any:
        return _late("operators").part_of(self, "imag")

    def __bool__(self) -> bool:
        return branches.decide(as_kind(self, np.bool_).value)

    def __float__(self) -> float:
        if frames.is_formatting():
            return 0.0
        refuse(
            "a traced value has no plain number; use NumPy's or math's functions on it, "
            "and create the arrays that hold it inside the function, with np.zeros or np.array"
        )

    def __index__(self) -> int:
        if frames.is_formatting():
            return 0
        if not _late("indexing").is_fixed(self):
            branches.learn(TRACED_SUBSCRIPTS)
        refuse(
            "a traced value cannot be a count or a slice's end, and can index only arrays and lists; "
            "write np.array(table)[int(x)], or use np.where for a choice"
        )

    def __hash__(self) -> int:
        branches.learn(TRACED_SUBSCRIPTS)
        refuse("a traced value cannot be a key; write np.array(table)[int(x)], or use np.where for a choice")

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return whole("rint", self.value)
        return as_kind(np.round(self, digits), type(round(self.kind(1), digits)))

    def __floor__(self) -> Any:
        return whole("floor", self.value)

    def __ceil__(self) -> Any:
        return whole("ceil", self.value)

    def __trunc__(self) -> Any:
        return as_kind(self, int)

    def __getitem__(self, key: Any) -> Any:
        self.kind(1)[key]  # for the error that such a number gives
        return as_traced(self)[key]

    __iter__ = None

    def is_integer(self) -> Any:
        return as_kind(self == np.floor(self), bool)

    def __format__(self, _: str = "") -> str:
        return "<traced>"

    __repr__ = __format__

    def __deepcopy__(self, _: Any = None) -> Scalar:
        return self

    __copy__ = copy = __deepcopy__

    def __getattr__(self, name: str) -> Any:
        if name in RULES and hasattr(np, name):  # how NumPy applies a ufunc to a plain array of objects
            return functools.partial(getattr(np, name), self)
        if name.startswith("_") or not hasattr(np.float64, name):
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        if name == "astype":
            return lambda dtype: as_traced(self).astype(dtype)[()]
        return getattr(as_traced(self), name)


class Traced(_Operand):
    """An array that can hold traced numbers. Each of its marks is an `Element`, or 0 where `data` is right.

    One without marks is constant, and cannot be written to.
    """

    __slots__ = ("__weakref__", "base", "data", "false_views", "marks")

    def __init__(self, data: Array, marks: Array | None = None, base: Traced | None = None) -> None:
        self.data, self.marks, self.base = data, marks, base
        self.false_views: tuple[weakref.ref[Traced], ...] = ()

    ndim, size, dtype = (property(operator.attrgetter(f"data.{name}")) for name in ("ndim", "size", "dtype"))
    T = property(_numpy(np.transpose))
    real = property(_numpy(np.real), lambda self, value: _late("indexing").store_part(self, "real", value))
    imag = property(_numpy(np.imag), lambda self, value: _late("indexing").store_part(self, "imag", value))
    flat = property(lambda self: _late("indexing").Flat(self), lambda self, value: self.put(range(self.size), value))

    __iadd__, __isub__, __imul__ = map(_in_place, (operator.add, operator.sub, operator.mul))
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, (operator.truediv, operator.floordiv, operator.mod))
    __ipow__, __imatmul__ = map(_in_place, (operator.pow, operator.matmul))
    __iand__, __ior__, __ixor__ = map(_in_place, (operator.and_, operator.or_, operator.xor))
    __ilshift__, __irshift__ = map(_in_place, (operator.lshift, operator.rshift))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        reshaped = self.view_like(self.data.reshape(shape, copy=False))
        self.data, self.marks, self.base = reshaped.data, reshaped.marks, reshaped.base

    @property
    def _owner(self) -> Traced:
        """The array whose memory this one shows."""
        return self if self.base is None else self.base

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __getitem__(self, key: Any) -> Any:
        return _late("indexing").fetch(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _late("indexing").store(self, key, value)

    def __bool__(self) -> bool:
        return bool(self.item()) if self.size == 1 else bool(self.data)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        return operator.index(self[()] if not self.ndim else self.data)

    def __format__(self, specification: str = "") -> str:
        return "<traced>" if is_traced(self) else format(self.data, specification)

    __repr__ = __format__

    def __deepcopy__(self, _: Any = None) -> Traced:
        copied: Traced = adopt(self.data)
        copied.marks[...] = 0 if self.marks is None else self.marks  # type: ignore[index]
        return copied

    __copy__ = __deepcopy__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """For code that knows nothing of tracing. What it wrote there would be lost, so it cannot write."""
        if not is_traced(self):
            return np.asarray(self.data, dtype, copy=copy)
        objects = np.asarray(self.objects(), dtype)
        objects.flags.writeable = bool(copy)
        return objects

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _late("dispatch").array_attribute(self, name)

    def item(self, *index: Any) -> Any:
        example = self.data.item(*index)
        mark: Any = 0 if self.marks is None else self.marks.item(*index)
        return as_kind(Scalar(mark, self.dtype.type), type(example)) if mark else example

    def objects(self) -> Array:
        """A plain array of `Scalar`s and numbers."""
        objects = np.asarray(self.data).astype(object)
        if self.marks is not None:
            marked, kind = self.marks.astype(bool), self.dtype.type
            objects[marked] = np.fromiter((Scalar(mark, kind) for mark in self.marks[marked]), object)
        return objects

    def reshaped(self, shape: tuple[int, ...]) -> Traced:
        """The same elements, to be read, and never as an `np.matrix`."""
        data = np.asarray(self.data).reshape(shape)
        if self.marks is None:
            return Traced(data)
        base = self._owner
        return Traced(data, self.marks.reshape(shape), base if np.may_share_memory(data, self.data) else None)

    def converted(self, dtype: Any) -> Traced:
        """Itself, or a copy with another type."""
        if self.dtype == dtype:
            return self
        result = adopt(self.data.astype(dtype))
        if self.marks is not None:
            cast = functools.cache(lambda value: convert(value, self.dtype, result.dtype))
            marked = self.marks.astype(bool)
            result.marks[marked] = [Element(cast(mark.value), mark.index) for mark in self.marks[marked]]
        return result

    def stand_for_view_of(self, source: Traced) -> Traced:
        """Make this copy serve where NumPy gives a view. Neither array may then change while it lives."""
        self.data.flags.writeable = False
        memory = source._owner
        memory.false_views += (weakref.ref(self),)
        return self

    def prepare_to_write(self) -> None:
        memory = self._owner
        if (
            self.marks is None
            or not self.data.flags.writeable
            or any(view() is not None for view in memory.false_views)
        ):
            refuse("it writes to an array that is read-only here, or that such a view shows; work on a `.copy()`")

    def view_like(self, view: Array, whole: Array | None = None) -> Traced:
        """The view that `view` is of this array's memory, or else of `whole`, of which this is a copy."""
        if view is self.data:
            return self
        if self.marks is None:
            return Traced(view)
        base = self._owner
        memory = base.data if whole is None else whole
        low, high = byte_bounds(memory)
        assert memory.size == (high - low) // view.itemsize and low == memory.ctypes.data, "a window could leave it"
        start = (view.ctypes.data - memory.ctypes.data) // view.itemsize

        def window(array: Any) -> Array:
            strides = [stride // view.itemsize * array.itemsize for stride in view.strides]
            return as_strided(np.asarray(array).ravel("K")[start:], view.shape, strides)

        return Traced(view if whole is None else window(base.data), window(base.marks), base)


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


def real_only(value: Value) -> Node:
    if isinstance(value, Complex):
        refuse("expected real numbers, but found complex ones; take `.real` or `abs`, or make u0 complex")
    return value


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
