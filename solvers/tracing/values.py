"""The stand-ins for numbers and arrays that a model is called with.

NumPy itself decides every shape, type and view. A `Traced` array holds `data`, a real array with 1 in place of each
traced number, and beside it `marks`, which say what those numbers are. Arithmetic packs an array's elements into one
vector node, and so stays an array operation.
"""

from __future__ import annotations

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

from solvers.tracing import branches, frames
from solvers.tracing.branches import refuse
from solvers.tracing.casting import convert
from solvers.tracing.complexes import Value
from solvers.tracing.elementwise import RULES
from solvers.validation import Array

NUMBERS = (float, int, np.bool_, numbers.Number)  # the first two only since they are quicker to test
PLAIN_BOOLEANS = "plain booleans"  # a lesson: the model tests `is True`, so Python's Booleans must be real ones
TRACED_SUBSCRIPTS = "traced subscripts"  # a lesson: the model indexes something of its own with a traced value


@functools.cache
def _late(name: str) -> Any:
    """A module that is built on this one."""
    return importlib.import_module(f"{__package__}.{name}")


def _adopting() -> Any:
    return _late("adopting")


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
        return branches.decide(_adopting().as_kind(self, np.bool_).value)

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
            return _adopting().whole("rint", self.value)
        return _adopting().as_kind(np.round(self, digits), type(round(self.kind(1), digits)))

    def __floor__(self) -> Any:
        return _adopting().whole("floor", self.value)

    def __ceil__(self) -> Any:
        return _adopting().whole("ceil", self.value)

    def __trunc__(self) -> Any:
        return _adopting().as_kind(self, int)

    def __getitem__(self, key: Any) -> Any:
        self.kind(1)[key]  # for the error that such a number gives
        return _adopting().as_traced(self)[key]

    __iter__ = None

    def is_integer(self) -> Any:
        return _adopting().as_kind(self == np.floor(self), bool)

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
            return lambda dtype: _adopting().as_traced(self).astype(dtype)[()]
        return getattr(_adopting().as_traced(self), name)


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
        return "<traced>" if _adopting().is_traced(self) else format(self.data, specification)

    __repr__ = __format__

    def __deepcopy__(self, _: Any = None) -> Traced:
        copied: Traced = _adopting().adopt(self.data)
        copied.marks[...] = 0 if self.marks is None else self.marks  # type: ignore[index]
        return copied

    __copy__ = __deepcopy__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """For code that knows nothing of tracing. What it wrote there would be lost, so it cannot write."""
        if not _adopting().is_traced(self):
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
        return _adopting().as_kind(Scalar(mark, self.dtype.type), type(example)) if mark else example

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
        result = _adopting().adopt(self.data.astype(dtype))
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
