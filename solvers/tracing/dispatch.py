"""Calls of NumPy's functions on values that may be traced.

Each is first made on the arrays' plain data. That raises NumPy's own errors, shows whether the result is a view, and
gives its type, shape and layout. The numbers then come from a translation, or else from NumPy on arrays of objects.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from solvers.tracing import array_functions, indexing, linear_algebra, tables, ufuncs
from solvers.tracing.adopting import adopt, as_traced, is_traced, plain
from solvers.tracing.branches import refuse
from solvers.tracing.selections import call_on_selections
from solvers.tracing.values import NUMBERS, Scalar, Traced

Function = Callable[..., Any]

_TRANSLATIONS = array_functions.TRANSLATIONS | linear_algebra.TRANSLATIONS | tables.TRANSLATIONS
# Those that write to an argument, call the model's functions, or need true numbers, are not tried on plain data.
_UNTRIED = array_functions.UNTRIED | linear_algebra.UNTRIED
_READ_ONLY_SHAPES = (np.shape, np.ndim, np.size, np.isscalar, np.iscomplexobj, np.isrealobj, np.result_type)
_READ_ONLY_SHAPES += (np.zeros_like, np.ones_like, np.empty_like, np.iterable)  # type: ignore[assignment]
_VIEWS_BY_CHANCE = (np.nan_to_num, np.real_if_close, np.trim_zeros)
_VIEWS_OF_SEVERAL = (np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays, np.einsum, np.meshgrid)
# These say only how the result is laid out or which casts are errors, and the trial on plain data has followed them.
_SETTLED_BY_TRIAL = ("casting", "device", "like", "subok")
# Older versions of NumPy give no signatures for these.
_ARGUMENTS: dict[Any, tuple[str, ...]] = {
    **dict.fromkeys((np.array, np.asarray, np.asanyarray, np.ndarray.astype), ("a", "dtype", "order")),
    **dict.fromkeys((np.ascontiguousarray, np.asfortranarray), ("a", "dtype")),
    np.dot: ("a", "b", "out"),
    np.concatenate: ("arrays", "axis", "out"),
}


def call_numpy(function: Function, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    is_simple = isinstance(function, np.ufunc) and function.nout == 1 and len(args) == function.nin and not options
    if is_simple and Scalar in map(type, args) and ufuncs.are_numbers(args):
        return ufuncs.call_on_numbers(function, args)  # type: ignore[arg-type]
    if (result := call_on_selections(function, args, options)) is not NotImplemented:
        return result
    ufunc = function if isinstance(function, np.ufunc) else getattr(function, "__self__", None)
    traced = is_traced(args) or is_traced(options)
    if function in _UNTRIED and (traced or function in array_functions.ALWAYS):
        return _translate(function, _UNTRIED[function], args, options)
    if not traced or function in _READ_ONLY_SHAPES:
        for array in _arrays_in(options.get("out")):
            array.prepare_to_write()
        result = function(*plain(args), **plain(options))
        if function in (np.empty, np.empty_like) and result.dtype.kind in "fc":
            result[...] = np.nan  # so that reading an element that was never set fails the trajectory
        return _adopt_views(result, (args, options))
    if isinstance(ufunc, np.ufunc) and function.__name__ == "at":
        return indexing.update_at(ufunc, *args)
    args, options = _with_keywords(function, args, options)
    out, mask = options.pop("out", None), options.pop("where", True) if function is ufunc else True
    trial = _try(function, args, options)
    if _is_view(function, trial, args, options):
        return _adopt_views(trial, args)
    result = _typed_like(trial, _compute(function, ufunc, args, dict(options), trial))
    if function in (np.real, np.imag, np.ndarray.view) and isinstance(result, Traced) and isinstance(args[0], Traced):
        result.stand_for_view_of(args[0])
    if out is None or out is Ellipsis:
        if mask is not True:
            refuse(f"np.{function.__name__} with where= needs out=; or use np.where")
        return result
    outs = out if isinstance(out, tuple) else (out,)
    if len(outs) > 1:
        refuse(f"np.{function.__name__} with out= is not supported; assign its results instead")
    _try(function, args, {**options, "out": np.array(plain(outs[0]))})
    return _store(outs[0], result, mask)


def _try(function: Function, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    with np.errstate(all="ignore"):
        return function(*plain(args), **plain(options))


def _store(out: Any, result: Any, mask: Any) -> Any:
    if mask is not True:
        result = ufuncs.choose(mask, result, out)
    if isinstance(out, np.ndarray) and out.dtype == object:
        result = as_traced(result).objects()
    elif not isinstance(out, Traced):
        refuse("it changes in place an array that cannot hold traced values; write `a = a + x` for `a += x`")
    out[...] = result
    return out


@functools.cache
def _argument_names(function: Function) -> tuple[str, ...]:
    if isinstance(function, np.ufunc):
        return ("x",) * function.nin + ("out",)
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return () if function.__name__ == "outer" else ("array", "axis", "dtype", "out", "keepdims", "initial", "where")
    if function not in _ARGUMENTS:
        with contextlib.suppress(ValueError):
            parameters = inspect.signature(function).parameters.values()
            return tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    return _ARGUMENTS.get(function, ())


def _with_keywords(
    function: Function, args: tuple[Any, ...], options: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same call, with `dtype`, `out` and whatever follows them given by name."""
    names = _argument_names(function)
    first = min((names.index(name) for name in ("dtype", "out") if name in names), default=len(args))
    if function is np.astype or len(args) > len(names):
        return args, dict(options)
    return args[:first], {**dict(zip(names[first:], args[first:], strict=False)), **options}


def _arrays_in(value: Any) -> Iterator[Traced]:
    if isinstance(value, Traced):
        yield value
    elif type(value) in (list, tuple, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _arrays_in(item)


def _source_of(result: Any, args: Any) -> Traced | None:
    """The argument whose memory `result` shares."""
    sharing = (x for x in _arrays_in(args) if result is x.data or np.may_share_memory(result, x.data))
    return next(sharing, None) if isinstance(result, np.ndarray) else None


def _is_view(function: Function, result: Any, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether the result only shows an argument's elements, and would for any numbers."""
    if function in _VIEWS_BY_CHANCE or (is_traced((args[1:], options)) and function not in _VIEWS_OF_SEVERAL):
        return False
    parts = result if type(result) in (list, tuple) else [result]
    sources = [(part, _source_of(part, args)) for part in parts if np.size(part)]
    return bool(sources) and all(source is not None and source.dtype == part.dtype for part, source in sources)


def _adopt_views(result: Any, args: Any) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_adopt_views(item, args) for item in result)
    source = _source_of(result, args)
    if source is None:
        return adopt(result)
    return source.view_like(result) if source.dtype == result.dtype else adopt(result).stand_for_view_of(source)


def _compute(function: Function, ufunc: Any, args: tuple[Any, ...], options: dict[str, Any], trial: Any) -> Any:
    for name in _SETTLED_BY_TRIAL:
        options.pop(name, None)
    dtype = plain(options.pop("dtype", None))
    if function in array_functions.COPIES:
        return args[0]
    if function in (np.full, np.full_like):
        return np.broadcast_to(as_traced(args[1] if args[1:] else options["fill_value"]), trial.shape)
    if dtype is not None and function not in array_functions.CONVERT_LAST and np.dtype(dtype) != object:
        count = function.nin if isinstance(function, np.ufunc) and function is ufunc and np.dtype(dtype) != bool else 0
        args = tuple(_converted(x, dtype) if i < count or is_traced(x) else x for i, x in enumerate(args))
    args = tuple(x.reshaped(x.shape) if isinstance(x, Traced) else x for x in args)
    if function in _TRANSLATIONS:
        if function not in (np.select, np.choose, np.linalg.multi_dot):  # whose lists are not arrays
            args = tuple(as_traced(x) if isinstance(x, (list, tuple, np.ndarray)) and is_traced(x) else x for x in args)
        result = _translate(function, _TRANSLATIONS[function], args, options)
        if result is not NotImplemented:
            return result
    elif isinstance(ufunc, np.ufunc):
        options.pop("order", None)
        method = ufuncs.METHODS.get("__call__" if function is ufunc else function.__name__)
        if method is None or ufunc.signature:
            refuse(f"np.{function.__name__} is not supported on traced values; write it with sums of slices")
        return _translate(function, functools.partial(method, ufunc, np.asarray(trial).dtype), args, options)
    return _on_objects(function, args, options, trial)


def _converted(value: Any, dtype: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_converted(item, dtype) for item in value]
    return as_traced(value).converted(dtype)


def _translate(function: Function, translation: Function, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A keyword that the translation does not name is refused, never ignored."""
    if options:
        try:
            inspect.signature(translation).bind(*args, **options)
        except TypeError as error:
            refuse(f"np.{function.__name__} is not supported in this form: {error}")
    return translation(*args, **options)


def _on_objects(function: Function, args: tuple[Any, ...], options: dict[str, Any], trial: Any) -> Any:
    counts = isinstance(trial, (np.ndarray, np.number)) and trial.dtype != bool

    def boxed(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple)(map(boxed, value))
        if not isinstance(value, (Scalar, Traced, np.ndarray)):
            return plain(value)
        array = as_traced(value)
        if not is_traced(array):
            return array.objects() if array.dtype.kind in "fc" else array.data
        return (array.converted(trial.dtype) if counts and array.dtype == bool else array).objects()

    if function in (np.pad, np.insert):  # which put traced values into a copy of their first argument
        args = (as_traced(args[0]) * 1.0, *args[1:])
    reason = ""
    if trial is not None and not str(getattr(function, "__module__", "")).startswith(("numpy.linalg", "numpy.fft")):
        try:
            return function(*boxed(args), **{name: boxed(value) for name, value in options.items()})
        except (TypeError, ValueError, AttributeError) as error:
            reason = f" ({error})"
    refuse(f"{function.__name__} is not supported on traced values{reason}; write it with arithmetic, slices and `@`")


def _typed_like(trial: Any, result: Any) -> Any:
    if isinstance(trial, (list, tuple)):
        return (list if isinstance(trial, list) else tuple)(map(_typed_like, trial, result))
    trial = trial.to_numpy() if hasattr(trial, "to_numpy") else trial
    if not isinstance(trial, (np.ndarray, *NUMBERS)):
        refuse(f"a {type(trial).__name__} cannot hold traced values; use plain arrays")
    source = as_traced(result)
    if not isinstance(trial, np.ndarray):
        return source.reshaped(()).converted(type(trial))[()]
    if trial.dtype == object:
        return source.objects()
    # How many elements a function such as np.nonzero gives depends on the numbers.
    typed = adopt(trial if source.size == trial.size else np.empty(source.shape, trial.dtype))
    typed[...] = source.reshaped(typed.shape)
    return typed


_AS_FUNCTIONS = "all any argmax argmin choose clip conj conjugate cumprod cumsum dot max mean min prod put"
_AS_FUNCTIONS += " round searchsorted std sum take trace var"
_OF_MATRICES: dict[str, Any] = {"A": np.asarray, "A1": np.ravel, "I": np.linalg.inv}


def array_attribute(array: Traced, name: str) -> Any:
    """A method or an attribute that `Traced` does not define itself."""
    if name in _OF_MATRICES and isinstance(array.data, np.matrix):
        return call_numpy(_OF_MATRICES[name], (array,), {})
    attribute = getattr(array.data, name)
    if name in ("conj", "conjugate") and array.dtype.kind != "c":
        return lambda: array
    if name == "mT":
        return np.swapaxes(array, -1, -2)
    if name == "tolist":
        return lambda: [row.tolist() for row in array] if array.ndim > 1 else _listed(array)
    if name == "resize" or (not callable(attribute) and name not in ("flags", "itemsize", "nbytes", "strides")):
        refuse(f"an array's `{name}` is not supported; work with its elements and slices")
    if not callable(attribute):
        return attribute
    function = getattr(np if name in _AS_FUNCTIONS.split() else type(array.data), name)
    return lambda *args, **options: call_numpy(function, (array, *args), options)


def _listed(array: Traced) -> Any:
    return indexing.List(map(array.item, range(array.size))) if array.ndim else array.item()
