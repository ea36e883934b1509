"""Records everything that a function can read, to prove that tracing it again would give the same graph.

Only what is listed here can be recorded. A function that reaches anything else has no snapshot, and is always traced.
"""

from __future__ import annotations

import builtins
import dis
import functools
import math
import re
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from solvers.signatures import Declared
from solvers.tracing.tables import lookup

MOST_OBJECTS, MOST_BYTES = 4096, 2**20

_IMMUTABLE = {type(None), type(...), bool, int, float, complex, str, bytes, range, types.CodeType}
_IMMUTABLE |= {np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}

_PURE_BUILTINS = "abs all any dict divmod enumerate filter isinstance len list map max min pow reversed round slice"
_PURE_BUILTINS += " sorted sum tuple zip ArithmeticError AssertionError Exception RuntimeError TypeError ValueError"
_PURE_NUMPY = "arange array asarray c_ empty eye full identity isscalar linspace ndarray ones r_ zeros"
_PURE = {
    id(function): function
    for function in (
        lookup,
        *(_IMMUTABLE - {types.CodeType}),
        *(getattr(builtins, name) for name in _PURE_BUILTINS.split()),
        *(getattr(np, name) for name in _PURE_NUMPY.split()),
        *(x for x in vars(math).values() if isinstance(x, types.BuiltinFunctionType)),
        # NumPy's functions of arrays, less those that write files or follow the print options.
        *(
            x
            for name, x in (vars(np) | vars(np.linalg)).items()
            if type(x) is type(np.sum) and not name.startswith(("save", "array2string", "array_repr", "array_str"))
        ),
    )
}
# Attributes that lead out of an object's own contents.
_WAY_OUT = re.compile(r"(__|gi_|cr_|ag_).*|base|ctypes|data|dump|flags|strides|tofile")
# Members of a class that a function cannot use on an instance unless it stores, or names a way out.
_NEVER_READ = {
    f"__{name}__"
    for name in (
        *("init", "new", "setattr", "delattr", "getstate", "setstate", "getnewargs", "replace", "match_args", "slots"),
        *("dict", "weakref", "module", "doc", "annotations", "orig_bases", "firstlineno", "static_attributes"),
    )
}
_GENERATED = {"__dataclass_fields__", "__dataclass_params__", "__repr__", "_make", "_replace", "_asdict"}


class Snapshot(NamedTuple):
    key: tuple[Any, ...]  # equal only if all that can be reached is the same
    objects: list[Any]  # the key holds their addresses, which mean something only while they live


def snapshot(roots: Iterable[Any]) -> Snapshot | None:
    """The identity of all that `roots` reach, and the contents of the arrays; None if that might not be everything."""
    objects = list(roots)
    contents: list[Any] = [len(objects)]
    opened, size = set(), 0
    for value in objects:  # which grows meanwhile
        kind = type(value)
        if kind in _IMMUTABLE or id(value) in opened or id(value) in _PURE:
            continue
        opened.add(id(value))
        if kind is np.ndarray and value.dtype.kind in "biuf" and (size := size + value.nbytes) <= MOST_BYTES:
            contents.append((value.dtype, value.shape, value.tobytes()))
            continue
        parts = _parts(value)
        if parts is None or len(objects) + len(parts) > MOST_OBJECTS:
            return None
        objects += parts
        contents.append(len(parts))
    return Snapshot((*map(id, objects), *contents), objects)


def _parts(value: Any) -> list[Any] | tuple[Any, ...] | None:
    """What `value` leads to, or None if that is unknown. Types must match exactly, since a subclass can do anything."""
    kind = type(value)
    if kind is types.FunctionType:
        return _parts_of_function(value)
    if kind is tuple or kind is list:
        return value
    if kind is dict:
        return [*value, *value.values()]
    if kind is slice:
        return value.start, value.stop, value.step
    if kind is functools.partial and not vars(value):
        return value.func, value.args, value.keywords
    if kind is np.ufunc and value.ntypes > 1:  # one from np.frompyfunc has a single loop, which calls Python
        return ()
    if kind is types.MethodType:
        return value.__func__, value.__self__
    if kind is property:
        return (value.fget,)
    if kind is staticmethod:
        return (value.__func__,)
    return () if isinstance(value, Declared) else _parts_of_instance(value)


def _parts_of_instance(value: Any) -> list[Any] | None:
    """Its attributes and its classes'. A class written in C has methods that cannot be recorded, which ends it."""
    kind = type(value)
    if type(kind) is not type or isinstance(value, type):
        return None
    parts = list(value) if isinstance(value, tuple) else []
    for base in kind.__mro__[:-1]:
        if base is tuple or base is types.SimpleNamespace:
            continue
        members = vars(base)
        is_generated = "_fields" in members or "__dataclass_fields__" in members
        for name, member in members.items():
            if type(member) is types.MemberDescriptorType:  # a slot
                parts += name, getattr(value, name, None)
            elif name not in _NEVER_READ and not (is_generated and _is_generated(name, member)):
                parts += name, member
    attributes = getattr(value, "__dict__", {})
    return [*parts, *attributes, *attributes.values()]


def _is_generated(name: str, member: Any) -> bool:
    """Whether it is one of the members that Python gives a named tuple or a dataclass, which read only its fields."""
    source = getattr(getattr(member, "__code__", None), "co_filename", None)
    return (
        name in _GENERATED
        or (name in ("__eq__", "__hash__") and source == "<string>")
        or type(member).__name__ == "_tuplegetter"
    )


def _parts_of_function(function: types.FunctionType) -> list[Any] | None:
    paths = _global_paths(function.__code__)
    if paths is None or vars(function):
        return None
    scope, parts = function.__globals__, [function.__code__, function.__defaults__, function.__kwdefaults__]
    try:
        for cell in function.__closure__ or ():
            parts.append(cell.cell_contents)
        for name, attributes in paths:
            value = scope[name] if name in scope else function.__builtins__[name]  # type: ignore[attr-defined]
            for attribute in attributes:
                if type(value) is not types.ModuleType:
                    break
                value = vars(value)[attribute]
            parts.append(value)
    except (KeyError, ValueError):  # a name or a cell that is not yet set
        return None
    return parts


@functools.lru_cache(maxsize=1024)
def _global_paths(code: types.CodeType) -> tuple[tuple[str, tuple[str, ...]], ...] | None:
    """Each global that the code loads, with the attributes that follow it, as in `np.linalg.norm`.

    None if the code imports, stores anywhere but in its own variables, or names an attribute that is a way out.
    """
    paths: list[list[str]] = []
    path: list[str] = []
    codes = [code]
    for inner in codes:
        codes += [constant for constant in inner.co_consts if isinstance(constant, types.CodeType)]
        for step in dis.get_instructions(inner):
            if step.opname == "LOAD_GLOBAL":
                paths.append(path := [step.argval])
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and not _WAY_OUT.fullmatch(step.argval):
                path.append(step.argval)
            elif _may_escape(step, code):
                return None
            elif step.opname != "EXTENDED_ARG":
                path = []
    return tuple(dict.fromkeys((name, tuple(attributes)) for name, *attributes in paths))


def _may_escape(step: dis.Instruction, outermost: types.CodeType) -> bool:
    if step.opname in ("STORE_DEREF", "DELETE_DEREF"):
        return step.argval in outermost.co_freevars
    return step.opcode in dis.hasname or step.opname == "MATCH_CLASS"  # a class pattern reads attributes
