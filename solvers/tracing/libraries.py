"""Calls from a model into code that is not traced itself: NumPy, SciPy, Python's own functions and other libraries."""

from __future__ import annotations

import functools
import inspect
import os
import random
import sys
import sysconfig
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing import branches, interpolants, python_functions, scipy_functions, sparse_matrices
from solvers.tracing.adopting import adopt, as_traced, is_traced, plain
from solvers.tracing.branches import refuse
from solvers.tracing.conversion import to_node
from solvers.tracing.dispatch import call_numpy
from solvers.tracing.values import Wrapper

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_FRAMEWORKS = {"jax", "jaxlib", "torch", "tensorflow", "keras", "flax", "equinox", "autograd", "cupy", "casadi"}
_LIBRARIES = {"numpy", "scipy", "pandas", "xarray", "sklearn", "matplotlib", "tqdm", "rich", *_FRAMEWORKS}
_METHODS = interpolants.METHODS | scipy_functions.METHODS | sparse_matrices.METHODS
_METHODS["poly1d.__call__"] = lambda polynomial, val: np.polyval(polynomial.coeffs, as_traced(val))
_METHODS["_iLocIndexer.__getitem__"] = lambda indexer, key: _by_position(indexer.obj, key)
_METHODS["_LocIndexer.__getitem__"] = lambda indexer, key: _by_label(indexer.obj, key)
_METHODS["Series.__getitem__"] = lambda series, key: _by_label(series, key)
_FUNCTIONS = interpolants.FUNCTIONS | scipy_functions.FUNCTIONS | sparse_matrices.FUNCTIONS
_RANDOM = (
    "it draws random numbers, but a model must depend on its arguments alone; write noise as an `SDE`, "
    "or draw the numbers outside and pass them in `params`"
)


def _by_position(table: Any, key: Any) -> Any:
    if table.ndim == 2 and not isinstance(key, tuple):
        refuse("a row of a DataFrame cannot be chosen by a traced value; take the column first: `frame['a'].iloc[i]`")
    return as_traced(table.to_numpy(float))[key]


def _by_label(table: Any, key: Any) -> Any:
    if table.ndim == 2 and isinstance(key, tuple) and isinstance(key[1], str):
        table, key = table[key[1]], key[0]
    if table.ndim == 2 or not np.array_equal(table.index, np.arange(len(table))):
        refuse("a traced label must be a row's number, from 0; write `column.to_numpy()[i]`, or use np.interp")
    branches.require(to_node(np.all((key >= 0) & (key < len(table)))), KeyError("no such label"))
    return _by_position(table, key)


def module_of(value: Any) -> str:
    """The module that defines a function or a class, or else the value's class."""
    if isinstance(value, types.MethodType) and isinstance(value.__func__, types.FunctionType):
        return module_of(value.__func__)
    if isinstance(value, types.BuiltinMethodType | types.MethodType | types.MethodWrapperType):
        owner = value.__self__
        if owner is not None and not isinstance(owner, types.ModuleType):
            return module_of(owner)
    name = getattr(value, "__module__", None) if callable(value) else None
    return name if isinstance(name, str) else str(type(value).__module__)


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0]


def is_library(value: Any) -> bool:
    return package_of(value) in _LIBRARIES or isinstance(value, np.ufunc)


def is_standard(value: Any) -> bool:
    """Whether it belongs to Python itself. By file, since a user's module may be named like a standard one."""
    if isinstance(value, types.FunctionType):
        file = value.__code__.co_filename
        return file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in file
    file = getattr(sys.modules.get(module_of(value)), "__file__", None) or _STANDARD_LIBRARY
    return package_of(value) in sys.stdlib_module_names and (file.startswith(_STANDARD_LIBRARY) or file.endswith(".so"))


def is_random(value: Any) -> bool:
    owner = value.__self__ if isinstance(value, types.BuiltinMethodType | types.MethodType) else value
    return isinstance(owner, random.Random) or value is os.urandom or module_of(value).startswith(_RANDOM_MODULES)


_RANDOM_MODULES = ("numpy.random", "secrets")


def is_seeding(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether the call makes a generator from a fixed seed, which then gives the same numbers every time."""
    seeds = [*args, *options.values()]
    name = getattr(function, "__name__", "")
    return name in ("default_rng", "RandomState") and [type(seed) for seed in seeds] == [int]


def call(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if isinstance(function, np.ufunc):
        return call_numpy(function, args, options)
    if type(function) in (types.BuiltinFunctionType, type) and function in python_functions.TRANSLATIONS:
        if is_traced(args) or is_traced(options):
            return python_functions.TRANSLATIONS[function](*args, **options)
        return function(*plain(args), **plain(options))
    name, owner, package = getattr(function, "__name__", ""), getattr(function, "__self__", None), package_of(function)
    if is_random(function) or (package == "scipy" and name == "rvs") or (package == "torch" and "rand" in name):
        refuse(_RANDOM)
    if _is_numpy_function(function):
        return call_numpy(function, args, options)
    if any(type(arg) is sparse_matrices.SparseMap for arg in args) and name.startswith("__"):
        return NotImplemented
    has_traced_owner = package == "scipy" and is_traced([getattr(owner, part, None) for part in ("args", "kwds")])
    if not (is_traced(args) or is_traced(options) or has_traced_owner):
        return _call_on_constants(function, args, options)
    if translation := _translation(function):
        try:
            inspect.signature(translation).bind(*args, **options)
        except TypeError as error:
            refuse(f"{_title(function)} is not supported in this form: {error}")
        return translation(*(plain(x) if isinstance(x, Wrapper) else x for x in args), **options)
    if hasattr(owner, "__array__") and name.strip("_").removeprefix("r") in _ARITHMETIC:
        return getattr(adopt(np.asarray(owner)), name)(*args)
    if package in _FRAMEWORKS:
        refuse(_framework_advice(function))
    try:
        return function(*args, **options)
    except Exception as error:
        if package == "builtins":
            raise
        hint = (
            "take `.to_numpy()` first"
            if package == "pandas"
            else "write it with arithmetic, or tabulate it for np.interp"
        )
        refuse(f"{_title(function)} is not supported on traced values ({_summary(error)}); {hint}")


def _call_on_constants(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A function that is passed to it may still give traced values."""
    try:
        return function(*plain(args), **plain(options))
    except Exception:
        for module, advice in _ITERATIONS.items():
            if branches.current().refusal and module_of(function).startswith(module):
                refuse(f"{_title(function)} iterates on plain numbers, so it cannot be traced; {advice}")
        raise


_ITERATIONS = {
    "scipy.optimize": "make the unknown a state with a zero in `mass`, or take a fixed number of Newton steps",
    "scipy.integrate": "use a fixed rule, as `weights @ f(nodes)`, or make the integral a state",
}
_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow", "matmul", "lt", "le", "gt", "ge", "dot")


def _summary(error: Exception) -> str:
    return str(error).partition(";")[0].partition("\n")[0]


def _is_numpy_function(function: Any) -> bool:
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return True
    if isinstance(function, type):
        return function is np.matrix
    owner = getattr(function, "__self__", None)
    is_method = owner is not None and not isinstance(owner, types.ModuleType)
    return package_of(function) == "numpy" and not is_method and not module_of(function).startswith("numpy.polynomial")


def _translation(function: Any) -> Callable[..., Any] | None:
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if owner is not None:
        for kind in type(owner).__mro__:
            if f"{kind.__name__}.{name}" in _METHODS:
                return functools.partial(_METHODS[f"{kind.__name__}.{name}"], owner)
    elif package_of(function) == "scipy":
        if name in interpolants.CONSTRUCTORS:
            return functools.partial(interpolants.CONSTRUCTORS[name], function)
        if name in sparse_matrices.AFFINE:
            return functools.partial(sparse_matrices.affine_function, function)
        return _FUNCTIONS.get(name)
    return None


def _title(function: Any) -> str:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", type(function).__name__)
    if owner is None or isinstance(owner, types.ModuleType):
        return f"{package_of(function)}'s {name}"
    return f"{package_of(function)}'s {type(owner).__name__}" + ("" if name.startswith("__") else f".{name}")


def _framework_advice(function: Any) -> str:
    owner = getattr(function, "__self__", function)
    if any(kind.__name__ in ("Module", "Layer") for kind in type(owner).__mro__):
        return (
            "a network's module cannot be traced; write its layers with NumPy, as `np.tanh(W @ u + b)`, and pass the "
            "weights in `params`, from torch as `layer.weight.detach().numpy()`"
        )
    return (
        f"{_title(function)} cannot take traced values; use NumPy's function of that name, as with "
        "`import numpy as jnp`, and write `x[i] = v` for `x.at[i].set(v)`. The model then runs on every back end"
    )
