"""Private copies of a user's functions and of all that they reach, in which everything accepts traced values.

`math.sin`, `np.zeros`, a global array and a spline know nothing of tracing. The copy of a function sees stand-ins for
them through its own globals and closure, so no module is patched and the original is untouched.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import copy
import enum
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing import branches, frames, kept_state, libraries, python_functions, rewriting
from solvers.tracing.adopting import adopt, as_traced, is_traced, plain, shape_of
from solvers.tracing.branches import MERGED_CHOICES, TWIN, keeping, refuse
from solvers.tracing.indexing import List, Tuple
from solvers.tracing.proxies import Proxy, is_users, proxy
from solvers.tracing.values import NUMBERS, PLAIN_BOOLEANS, TRACED_SUBSCRIPTS, Scalar, Traced

MOST_COPIED = 2**20  # a larger array is only read
_REAL_CLASSES = "real classes"  # a lesson: the model has a `case Class()`, which takes no stand-in
_PLAIN = {type(None), bool, int, float, complex, str, bytes, range, slice, np.float64, Scalar, Traced}
_UNCHANGING = (*NUMBERS, str, bytes, enum.Enum, np.generic, np.dtype, BaseException)
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
_BUILTINS = (min, max, len, sum, float, int, complex, type, isinstance, issubclass, hasattr, __import__)


def rebind(value: Any) -> Any:
    """`value` as a traced function should see it, during this call."""
    run = branches.current()
    if run.surroundings is None:
        run.surroundings = Surroundings()
    name = value.__name__ if isinstance(value, types.FunctionType) else type(value).__name__.lower()
    return run.surroundings.rebind(value, name)


class Surroundings:
    """The copies made for one call. A `name` says how the model reaches a value that outlasts the call."""

    def __init__(self) -> None:
        self.copies: dict[int, tuple[Any, Any]] = {}  # with the originals, whose addresses must not be reused
        self.uses: collections.Counter[str] = collections.Counter()
        self.builtins = {**vars(builtins), **rewriting.HOOKS, "super": self._super}
        self.builtins |= {builtin.__name__: self.rebind(builtin) for builtin in _BUILTINS}

    def rebind(self, value: Any, name: str | None = None) -> Any:
        if type(value) in _PLAIN or isinstance(value, (Proxy, Traced, *_UNCHANGING)):
            return value
        if id(value) in self.copies:
            return self.copies[id(value)][1]
        if name is not None:
            self.uses[name] += 1
            name += TWIN * (self.uses[name] - 1)
        return self._keep(value, self._copy(value, name))

    def _keep(self, original: Any, stand_in: Any) -> Any:
        self.copies[id(original)] = original, stand_in
        return stand_in

    def _copy(self, value: Any, name: str | None) -> Any:
        kind = type(value)
        if kind in (np.ndarray, np.matrix, np.memmap) and value.dtype.kind in "biufc":
            return self._array(value, name)
        if kind is np.ndarray and is_traced(value):
            return as_traced(value)
        if kind in (list, collections.deque):
            return self._list(value, name)
        if kind in _MAPPINGS:
            return self._mapping(value, name)
        if kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_fields")):
            items = (self.rebind(item, name and f"{name}[{i}]") for i, item in enumerate(value))
            return Tuple(items) if kind is tuple else tuple.__new__(kind, items)
        if kind is functools.partial:
            parts = (self.rebind(part, name and f"{name}.args") for part in (value.args, value.keywords))
            return functools.partial(self.rebind(value.func, name), *next(parts), **next(parts))
        if kind is np.vectorize:
            return functools.partial(_vectorized, self.rebind(value.pyfunc, name), value)
        if isinstance(value, types.ModuleType):
            return proxy(value, self, name if _is_users_module(value) else None)
        if libraries.module_of(value).startswith("solvers."):
            return value
        if isinstance(value, type) and issubclass(value, (BaseException, enum.Enum, tuple)):
            return value
        if hasattr(kind, "py_func") or libraries.package_of(kind) == "numba" or kind is _CACHED_FUNCTION:
            inner = getattr(value, "py_func", None) or getattr(value, "__wrapped__", None)
            return value if inner is None else self.rebind(inner, name)
        if libraries.is_random(value) or libraries.is_library(value):
            return proxy(value, self, None)
        if libraries.is_standard(value):
            return self._standard(value, name)
        if kind is types.FunctionType:
            return self._function(value, name)
        if kind is types.MethodType:
            return types.MethodType(self.rebind(value.__func__, name), self.rebind(value.__self__, "self"))
        if isinstance(value, type) and _REAL_CLASSES in branches.current().lessons:
            return value
        return proxy(value, self, name)

    def _standard(self, value: Any, name: str | None) -> Any:
        if type(value) is types.SimpleNamespace:
            return proxy(value, self, name)
        if name and type(value) is set:
            return kept_state.watched_set(name, value)
        if name and hasattr(type(value), "__next__") and not hasattr(value, "write"):
            refuse(keeping(f"its place in the iterator `{name}`"))
        if isinstance(value, types.BuiltinFunctionType | type):
            owner = getattr(value, "__self__", None)
            if type(owner) in (list, dict):  # such as `log.append`
                return getattr(self.rebind(owner, name), value.__name__)
            if value in python_functions.REPLACEMENTS:
                return python_functions.REPLACEMENTS[value]
            if value in python_functions.TRANSLATIONS or value in (type, __import__):
                return proxy(value, self, None)
        return value

    def _array(self, array: Any, name: str | None) -> Traced:
        if name is None:
            return adopt(array)
        if array.size > MOST_COPIED:
            view = array.view(np.matrix if isinstance(array, np.matrix) else np.ndarray)
            view.flags.writeable = False
            return Traced(view)
        whole = array.base
        is_view = type(whole) is type(array) is np.ndarray and whole.dtype == array.dtype and array.size
        if is_view and whole.flags.forc and whole.size <= MOST_COPIED:
            return self.rebind(whole, name).view_like(array, whole)
        copied = adopt(array)
        kept_state.watch_array(name, copied)
        return copied

    def _list(self, items: Any, name: str | None) -> Any:
        if name and kept_state.is_log(name):
            return kept_state.Log(name)
        copied = self._keep(items, List())
        copied += (x if type(x) in _PLAIN else self.rebind(x, name and f"{name}[{i}]") for i, x in enumerate(items))
        if name:
            for index, unknown in kept_state.unknowns(name).items():
                copied[index] = unknown
            before = dict(enumerate(copied))
            kept_state.watch_length(name, copied)
            kept_state.watch(name, lambda i: f"{name}[{i}]", before, lambda: zip(before, copied, strict=False))
        return copied

    def _mapping(self, mapping: Any, name: str | None) -> Any:
        copied = self._keep(mapping, copy.copy(mapping))
        for key, value in mapping.items():
            if type(value) not in _PLAIN:
                copied[key] = self.rebind(value, name and f"{name}[{key!r}]")
        if name:
            dict.update(copied, kept_state.unknowns(name))
            kept_state.watch(name, lambda key: f"{name}[{key!r}]", dict(copied), copied.items)
        return copied

    def _function(self, function: types.FunctionType, name: str | None) -> types.FunctionType:
        if isinstance(function.__globals__, _Globals):  # the model made it during this call
            return function
        code = function.__code__
        if frames.tests_identity_of_booleans(code):
            branches.learn(PLAIN_BOOLEANS)
        if frames.matches_classes(code):
            branches.learn(_REAL_CLASSES)
        lessons = branches.current().lessons
        if TRACED_SUBSCRIPTS in lessons or lessons.get(MERGED_CHOICES):
            code = rewriting.rewritten_code(function, lessons.get(MERGED_CHOICES, False))
        source, closure = function.__globals__, function.__closure__ or ()
        if -id(source) not in self.copies:  # apart from the copy of the dictionary itself
            self.copies[-id(source)] = source, _Globals(source, self)
        new_cells = [
            (x, cell) for x, cell in zip(code.co_freevars, closure, strict=True) if id(cell) not in self.copies
        ]
        for _, cell in new_cells:
            self._keep(cell, types.CellType())
        cells = tuple(self.copies[id(cell)][1] for cell in closure)
        copied = types.FunctionType(code, self.copies[-id(source)][1], function.__name__, None, cells)
        self._keep(function, copied)
        copied.__defaults__ = function.__defaults__ and self.rebind(function.__defaults__, f"{name}'s defaults")
        copied.__kwdefaults__ = function.__kwdefaults__ and self.rebind(function.__kwdefaults__, f"{name}'s defaults")
        copied.__dict__ = self.rebind(vars(function), f"vars({name})")
        for variable, cell in new_cells:
            with contextlib.suppress(ValueError):  # a cell not yet filled
                self._fill(self.copies[id(cell)][1], cell.cell_contents, variable, f"{name}.{variable}")
        return copied

    def _fill(self, cell: types.CellType, value: Any, variable: str, owner: str) -> None:
        # `super()` needs the class itself.
        before = {variable: value if variable == "__class__" else self.rebind(value, variable)}
        before |= kept_state.unknowns(owner)
        cell.cell_contents = before[variable]
        kept_state.watch(owner, str, before, lambda: [(variable, cell.cell_contents)])

    def call(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Call a library's function, and rebind its result."""
        if libraries.is_seeding(function, args, options):
            return function(*args, **options)
        if function is type and len(args) == 1:
            return self.rebind(python_functions.seen_type(args[0]))
        if function is __import__:
            module = function(*args, **options)
            return self.rebind(module, module.__name__)
        if function is np.vectorize:
            return self.rebind(function(*args, **plain(options)))
        if isinstance(function, type) and is_users(function.__init__):  # type: ignore[misc]
            instance = (
                function.__new__(function, *args, **options) if is_users(function.__new__) else object.__new__(function)
            )
            self.rebind(function.__init__)(instance, *args, **options)  # type: ignore[misc]
            return self.rebind(instance)
        return self.rebind(libraries.call(function, args, options))

    def _super(self, *args: Any) -> Any:
        """`super`, whose methods are rebound too."""
        if not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        return proxy(super(plain(args[0]), args[1]), self, None)


_CACHED_FUNCTION = type(functools.cache(len))


class _Globals(dict[str, Any]):
    """A module's globals, each rebound when it is first read."""

    def __init__(self, source: dict[str, Any], surroundings: Surroundings) -> None:
        super().__init__({key: source.get(key) for key in ("__name__", "__package__", "__spec__")})
        owner = f"globals of {source.get('__name__')}"
        self.update(kept_state.unknowns(owner), __builtins__=surroundings.builtins)
        self.source, self.surroundings, self.before = source, surroundings, dict(self)
        kept_state.watch(owner, str, self.before, self.items)

    def __missing__(self, name: str) -> Any:
        value = self[name] = self.before[name] = self.surroundings.rebind(self.source[name], name)
        return value


def _is_users_module(module: types.ModuleType) -> bool:
    probe = type("Probe", (), {"__module__": module.__name__})
    return not (libraries.is_library(probe) or libraries.is_standard(probe))


def _vectorized(function: Callable[..., Any], settings: Any, *args: Any, **options: Any) -> Any:
    """`np.vectorize`."""
    if settings.signature or settings.excluded or options:
        refuse("np.vectorize is supported only for positional numbers and arrays; write a loop")
    arrays = [as_traced(arg) for arg in args]
    shape = np.broadcast_shapes(*map(shape_of, arrays))
    arrays = [np.broadcast_to(array, shape) for array in arrays]
    results = [function(*(array.item(index) for array in arrays)) for index in np.ndindex(shape)]
    dtype = settings.otypes[0] if settings.otypes else as_traced(results[0]).dtype
    return as_traced(results).reshaped(shape).astype(dtype)
