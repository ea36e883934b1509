"""Copies of a user's functions in which the names that NumPy cannot dispatch accept traced values.

`math.sin`, `np.zeros`, `max` and `float` know nothing of tracing. The copy sees stand-ins for them through its own
globals and closure, so no module is patched and the original is untouched.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import math
import sysconfig
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing import array_functions
from solvers.tracing.elementwise import RULES
from solvers.tracing.values import Scalar, adopt, as_traced, call_numpy, elementwise, is_traced

_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen")


def _when_traced(original: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: traced(*args) if is_traced(args) else original(*args)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _extreme(original: Callable[..., Any], beats: str) -> Callable[..., Any]:
    def extreme(*args: Any, **options: Any) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        if options or not is_traced(items):
            return original(items, **options)
        return functools.reduce(lambda best, x: elementwise("where", elementwise(beats, x, best), x, best), items)

    return extreme


def _number_type(original: type, rule: str) -> type:
    """A stand-in for `float` or `int` that still serves as a dtype and in `isinstance`."""

    class Meta(type):
        def __call__(cls, *args: Any) -> Any:
            return elementwise(rule, as_traced(args[0]).item()) if is_traced(args) else original(*args)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, original) or (original is float and isinstance(value, Scalar))

    return Meta(original.__name__, (), {"dtype": np.dtype(original)})


_MATH: dict[str, Callable[..., Any]] = {
    # math's remainder differs from NumPy's.
    **{name: functools.partial(elementwise, name) for name in RULES if hasattr(math, name) and name != "remainder"},
    "log": _log,
    "hypot": lambda *sides: functools.reduce(np.hypot, sides) if sides[1:] else abs(sides[0]),
}
_STAND_INS: dict[int, Any] = {id(getattr(math, name)): _when_traced(getattr(math, name), _MATH[name]) for name in _MATH}
_STAND_INS |= {id(math.fsum): sum, id(np.isscalar): lambda x: isinstance(x, Scalar) or np.isscalar(x)}
_STAND_INS |= {id(kind): _number_type(kind, "positive") for kind in (np.float32, np.float64)}


def _import(*args: Any, **options: Any) -> Any:
    return rebind(builtins.__import__(*args, **options))


_BUILTINS = {
    **vars(builtins),
    "min": _extreme(min, "less"),
    "max": _extreme(max, "greater"),
    "float": _number_type(float, "positive"),
    "int": _number_type(int, "trunc"),
    "__import__": _import,
}


class _Rebound:
    """A module or an object whose attributes are rebound as they are read."""

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "_target", target)

    def __getattribute__(self, name: str) -> Any:
        return rebind(getattr(object.__getattribute__(self, "_target"), name))

    def __setattr__(self, name: str, value: Any) -> None:
        raise TypeError(f"it stores {name!r} between calls, but a model must depend on its arguments alone")


class _Concatenator:
    """`np.r_` or `np.c_`."""

    def __init__(self, join: Callable[..., Any]) -> None:
        self.join = join

    def __getitem__(self, parts: Any) -> Any:
        parts = parts if isinstance(parts, tuple) else (parts,)
        return adopt(
            self.join([np.r_[x] if isinstance(x, slice) else as_traced(x) if is_traced(x) else x for x in parts])
        )


_STAND_INS |= {id(np.r_): _Concatenator(np.hstack), id(np.c_): _Concatenator(np.column_stack)}


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _is_library(value: Any) -> bool:
    # By file, since a user's module may be named like a standard one.
    file = getattr(getattr(value, "__code__", None), "co_filename", "")
    standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    ours = str(getattr(value, "__module__", "")).startswith("solvers.tracing.")
    return standard or ours or _package(value) in ("scipy", "pandas")


def rebind(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """`value` as a traced function should see it."""
    copies = {} if copies is None else copies
    if id(value) in _STAND_INS:
        return _STAND_INS[id(value)]
    if isinstance(value, types.ModuleType):
        return _Rebound(value)
    if isinstance(value, functools.partial):
        return functools.partial(rebind(value.func, copies), *value.args, **value.keywords)
    if isinstance(value, np.ufunc):
        return _Ufunc(value)
    if hasattr(type(value), "tocoo") and not isinstance(value, type):
        return _Sparse(value)
    if not callable(value) or isinstance(value, type):
        return value
    if _package(value) == "numpy":
        return lambda *args, **options: call_numpy(value, args, options)
    if hasattr(value, "py_func"):  # compiled by Numba
        return rebind(value.py_func, copies)
    if _is_library(value):
        return value
    if isinstance(value, types.FunctionType):
        return copies.get(id(value)) or _copy(value, copies)
    method = value if isinstance(value, types.MethodType) else value.__call__
    if isinstance(method, types.MethodType):
        bound = types.MethodType(rebind(method.__func__, copies), _Rebound(method.__self__))
        return bound if method is value else _CallableObject(value, bound)
    return value


class _Sparse:
    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix

    def dot(self, vector: Any) -> Any:
        return array_functions.sparse_product(self._matrix, vector)

    __matmul__ = dot

    def __getattr__(self, name: str) -> Any:
        return rebind(getattr(self._matrix, name))


class _CallableObject:
    def __init__(self, target: Any, call: Callable[..., Any]) -> None:
        self._target, self._call = target, call

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._call(*args, **options)

    def __getattr__(self, name: str) -> Any:
        return rebind(getattr(self._target, name))


class _Ufunc:
    """A ufunc that also takes lists of traced values."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._function(
            *(as_traced(x) if isinstance(x, (list, tuple)) and is_traced(x) else x for x in args), **options
        )

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._function, name)
        return _Ufunc(attribute) if callable(attribute) else attribute


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> frozenset[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(code.co_names).union(*inner)


def _copy(function: types.FunctionType, copies: dict[int, Any]) -> types.FunctionType:
    source, closure = function.__globals__, function.__closure__ or ()
    scope = {"__builtins__": _BUILTINS, **{key: source.get(key) for key in ("__name__", "__package__", "__spec__")}}
    cells = tuple(types.CellType() for _ in closure)
    copy = copies[id(function)] = types.FunctionType(function.__code__, scope, function.__name__, None, cells)
    copy.__defaults__ = tuple(rebind(default, copies) for default in function.__defaults__ or ())
    copy.__kwdefaults__ = function.__kwdefaults__
    scope.update({name: rebind(source[name], copies) for name in _names(function.__code__) if name in source})
    for cell, original in zip(cells, closure, strict=True):
        with contextlib.suppress(ValueError):  # a cell not yet filled
            cell.cell_contents = rebind(original.cell_contents, copies)
    return copy
