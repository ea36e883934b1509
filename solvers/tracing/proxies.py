"""Stand-ins for modules, objects and libraries' functions, which rebind whatever is read from them."""

from __future__ import annotations

import functools
import inspect
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from solvers.tracing import kept_state, libraries
from solvers.tracing.adopting import plain
from solvers.tracing.values import Wrapper

if TYPE_CHECKING:
    from solvers.tracing.rebinding import Surroundings

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor"
_OTHERS = "lt le gt ge neg pos abs invert bool float int index len iter next reversed contains getitem setitem delitem"
_OTHERS += " enter exit array"
_FORWARDED = [f"__{side}{name}__" for name in _BINARY.split() for side in ("", "r", "i")]
_FORWARDED += [f"__{name}__" for name in _OTHERS.split()]
_own = object.__getattribute__


class Proxy(Wrapper):
    """Attributes that the model sets stay here, and never reach the original."""

    __slots__ = ("_attributes", "_before", "_name", "_surroundings")

    def __getattribute__(self, name: str) -> Any:
        attributes, original = _own(self, "_attributes"), _own(self, "_original")
        if name in attributes:
            return attributes[name]
        if name in ("__class__", "__array_interface__", "__array_struct__", "__array__"):
            return getattr(original, name)
        if name == "dtype" and isinstance(original, type) and issubclass(original, (np.generic, int, float, complex)):
            return np.dtype(original)  # so that NumPy takes the stand-in of a number's type for that type
        surroundings, owner = _own(self, "_surroundings"), _own(self, "_name")
        definition = getattr(type(original), name, None)
        if isinstance(definition, property) and is_users(definition.fget):
            return surroundings.rebind(definition.fget, name)(self)
        value = getattr(original, name)
        if isinstance(value, types.MethodType) and value.__self__ is original and is_users(value.__func__):
            return types.MethodType(surroundings.rebind(value.__func__, name), self)
        value = surroundings.rebind(value, owner and f"{owner}.{name}")
        attributes[name] = _own(self, "_before")[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        original, surroundings = _own(self, "_original"), _own(self, "_surroundings")
        definition = getattr(type(original), name, None)
        if isinstance(definition, property) and is_users(definition.fset):
            surroundings.rebind(definition.fset, name)(self, value)
        elif _own(self, "_name") is None:
            setattr(original, name, value)
            _own(self, "_attributes").pop(name, None)
        else:
            _own(self, "_attributes")[name] = value

    def __eq__(self, other: object) -> Any:
        return _own(self, "_original") == (plain(other) if isinstance(other, Proxy) else other)

    def __hash__(self) -> int:
        return hash(_own(self, "_original"))

    def __repr__(self) -> str:
        return repr(_own(self, "_original"))


def is_users(function: Any) -> bool:
    return inspect.isfunction(function) and not (libraries.is_library(function) or libraries.is_standard(function))


def _forward(name: str) -> Any:
    def method(self: Proxy, /, *args: Any, **options: Any) -> Any:
        original, surroundings = _own(self, "_original"), _own(self, "_surroundings")
        definition = getattr(type(original), name)
        if is_users(definition):
            return surroundings.rebind(definition, name)(self, *args, **options)
        if name == "__array__":
            return original.__array__(*args, **options)
        is_function = name == "__call__" and (isinstance(original, type) or hasattr(original, "__name__"))
        function = original if is_function else definition.__get__(original, type(original))
        return surroundings.call(function, args, options)

    return method


@functools.lru_cache(maxsize=256)
def _proxy_class(kind: type) -> type:
    """Python looks for special methods on the class, so each kind of original has one with just its own."""
    defined = {name for base in kind.__mro__[:-1] for name in vars(base)}
    methods = {name: _forward(name) for name in (*_FORWARDED, "__call__") if name in defined}
    if issubclass(kind, type):  # as in the annotation `np.dtype[float]`
        methods["__getitem__"] = lambda self, key: plain(self)[plain(key)]
    marks = {name: getattr(kind, name) for name in ("__dataclass_fields__",) if name in defined}
    return type(kind.__name__, (Proxy,), {"__slots__": (), **methods, **marks})


def proxy(original: Any, surroundings: Surroundings, name: str | None) -> Any:
    """A stand-in. One with a `name` outlasts the call, so changes to it are watched."""
    kind: Any = type(original)
    stand_in: Any = object.__new__(_proxy_class(kind))
    attributes = kept_state.unknowns(name) if name else {}
    before = dict(attributes)
    fields = {"_original": original, "_surroundings": surroundings, "_name": name}
    for field, value in {**fields, "_attributes": attributes, "_before": before}.items():
        object.__setattr__(stand_in, field, value)
    if name:
        kept_state.watch(name, lambda attribute: f"{name}.{attribute}", before, attributes.items)
    return stand_in
