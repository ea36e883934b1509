"""The stand-ins for numbers and arrays that a model is called with.

A `Traced` is a real NumPy array of `Scalar`s, so indexing, assignment, `np.roll` and the like just move elements.
Arithmetic packs the elements into one vector node, and so stays an array operation.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing import graph
from solvers.tracing.branches import decide
from solvers.tracing.elementwise import RULES, truth
from solvers.tracing.graph import Node
from solvers.tracing.operations import BOOL, REAL, Op

# NumPy functions that need more than moving elements and applying ufuncs; `array_functions` fills this in.
OVERRIDES: dict[Callable[..., Any], Callable[..., Any]] = {}
_REDUCTIONS = {"add": "add", "multiply": "mul", "logical_and": "and", "logical_or": "or"}
_REDUCTIONS |= {"maximum": "maximum", "minimum": "minimum"}


def _operator(name: str, swap: bool = False) -> Callable[..., Any]:
    return lambda *args: elementwise(name, *(args[::-1] if swap else args))


def _refusal(message: str) -> Callable[..., Any]:
    def refuse(*_: Any) -> Any:
        raise TypeError(message)

    return refuse


class Scalar:
    """Element `index` of a node."""

    __slots__ = ("index", "node")
    shape, ndim, size = (), 0, 1

    def __init__(self, node: Node, index: int = 0) -> None:
        self.node, self.index = node, index

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", swap=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", swap=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", swap=True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lt__, __le__, __eq__ = _operator("less"), _operator("less_equal"), _operator("equal")
    __gt__, __ge__, __ne__ = _operator("greater"), _operator("greater_equal"), _operator("not_equal")
    __neg__, __pos__, __abs__ = _operator("negative"), _operator("positive"), _operator("absolute")
    __invert__, __floor__, __ceil__ = _operator("invert"), _operator("floor"), _operator("ceil")
    __float__ = _refusal(
        "a traced value has no plain number; use NumPy's or math's functions on it, "
        "and create the arrays that hold it inside the function, with np.zeros or np.array"
    )
    __index__ = __int__ = _refusal(
        "a traced value cannot be an index or a count; use np.interp or lookup for a table, and np.where for a choice"
    )

    def __bool__(self) -> bool:
        return decide(truth(self.node[self.index]))

    def __round__(self, digits: int = 0) -> Any:
        return elementwise("rint", self * 10.0**digits) / 10.0**digits

    def __format__(self, _: str) -> str:
        return "<traced>"

    def __getattr__(self, name: str) -> Any:
        if name in RULES:  # how NumPy applies a ufunc to a plain array of objects
            return lambda *args: elementwise(name, self, *args)
        if name in ("astype", "clip", "copy", "flatten", "item", "max", "min", "ravel", "reshape", "squeeze", "sum"):
            return getattr(as_traced(self), name)
        raise AttributeError(f"a traced number has no attribute {name!r}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return _call_ufunc(ufunc, method, args, options)

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        return call_numpy(function, args, options)


class Traced(np.ndarray):
    """An array of `Scalar`s and plain numbers."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return _call_ufunc(ufunc, method, args, options)

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        return call_numpy(function, args, options)

    def __getitem__(self, key: Any) -> Any:
        if _is_traced_mask(key):
            key = np.array([bool(x) for x in key.flat]).reshape(key.shape)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if _is_traced_mask(key) and key.shape == self.shape and np.ndim(value) == 0:
            key, value = ..., elementwise("where", key, value, self)
        elif _is_traced_mask(key):
            key = np.array([bool(x) for x in key.flat]).reshape(key.shape)
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value[()]
        super().__setitem__(key, value)

    def astype(self, dtype: Any, *_: Any, **__: Any) -> Any:
        if not is_traced(self):
            return adopt(np.asarray(self).astype(dtype))
        kind = np.dtype(dtype).kind
        return (
            elementwise("not_equal", self, 0)
            if kind == "b"
            else elementwise("trunc" if kind in "iu" else "positive", self)
        )

    def dot(self, other: Any, out: None = None) -> Any:  # type: ignore[override]
        return np.dot(self, other)


def _is_traced_mask(key: Any) -> bool:
    return isinstance(key, Traced) and any(isinstance(x, Scalar) and x.node.dtype == BOOL for x in key.flat)


def is_traced(value: Any) -> bool:
    """Whether there is a `Scalar` anywhere in `value`."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_traced, value.flat))
    return any(map(is_traced, value)) if isinstance(value, (list, tuple)) else isinstance(value, Scalar)


def as_traced(value: Any) -> Traced:
    if isinstance(value, Traced):
        return value
    array = np.array(value, dtype=object)
    for index, element in np.ndenumerate(array) if isinstance(value, (list, tuple)) else ():
        if isinstance(element, np.ndarray) and not element.ndim:
            array[index] = element[()]
    return array.view(Traced)


def adopt(result: Any) -> Any:
    """NumPy's result, made able to hold traced values if it is an array of floats."""
    if isinstance(result, np.ndarray) and result.dtype.kind in "fO":
        return np.asarray(result, dtype=object).view(Traced) if result.ndim else result[()]
    return type(result)(map(adopt, result)) if type(result) in (list, tuple) else result


def _plain(value: Any) -> Any:
    if isinstance(value, Traced):
        return np.array(value.tolist(), float)
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def shape_of(value: Any) -> tuple[int, ...]:
    return as_traced(value).shape if isinstance(value, (list, tuple)) else getattr(value, "shape", ())


def to_node(value: Any) -> Node:
    """All elements of `value`, in row-major order."""
    if isinstance(value, Scalar):
        return value.node[value.index]
    if isinstance(value, (bool, np.bool_, numbers.Real)):
        return graph.const(value, BOOL if isinstance(value, (bool, np.bool_)) else REAL)
    array = np.asarray(as_traced(value) if isinstance(value, (list, tuple)) else value)
    if array.dtype.kind in "biuf":
        return graph.const(array.ravel(), BOOL if array.dtype == bool else REAL)
    for x in array.flat:
        if not isinstance(x, (Scalar, numbers.Real, np.bool_)):
            raise TypeError(f"expected real numbers, but found {'an unset element' if x is None else type(x).__name__}")
    elements = [(x.node, x.index) if isinstance(x, Scalar) else (to_node(x), 0) for x in array.flat]
    if len({node.dtype for node, _ in elements}) > 1:
        elements = [(graph.cast(node, REAL), index) for node, index in elements]
    return graph.pack(elements)


def from_node(node: Node, shape: tuple[int, ...]) -> Any:
    if not shape:
        return Scalar(node)
    elements = (Scalar(node, i) for i in range(node.size))
    return np.fromiter(elements, object, node.size).reshape(shape).view(Traced)


def elementwise(name: str, *args: Any) -> Any:
    shapes = [shape_of(arg) for arg in args]
    shape = np.broadcast_shapes(*shapes) if any(shapes) else ()
    if 0 in shape:
        return as_traced(np.empty(shape))
    nodes = []
    for arg, own in zip(args, shapes, strict=True):
        node = to_node(arg)
        if node.size > 1 and own != shape:
            node = graph.gather(node, np.broadcast_to(np.arange(node.size).reshape(own), shape).ravel())
        nodes.append(node)
    return from_node(RULES[name](*nodes), shape)


def _reduce(op: Op, value: Any, axis: Any = 0, keepdims: bool = False, initial: Any = None) -> Any:
    array = np.asarray(as_traced(value))
    axes = tuple(range(array.ndim)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, array.ndim)
    shape = tuple(1 if i in axes else n for i, n in enumerate(array.shape) if keepdims or i not in axes)
    node = to_node(np.moveaxis(array, axes, range(-len(axes), 0)))
    node = graph.reduce(op, truth(node) if op in (Op.AND, Op.OR) else graph.cast(node, REAL), math.prod(shape))
    return from_node(node if initial is None else graph.apply(op, node, to_node(initial)), shape)


def scatter(places: Any, terms: Any, size: int) -> Any:
    """For each of `size` places, the sum of its terms."""
    node = graph.cast(to_node(terms), REAL)
    return from_node(graph.sparse_matvec(places, np.arange(node.size), np.ones(node.size), size, node), (size,))


def _call_ufunc(ufunc: np.ufunc, method: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name, (out, *_) = ufunc.__name__, options.pop("out", (None,))
    mask = options.pop("where", True)
    for ignored in ("dtype", "casting"):
        options.pop(ignored, None)
    if method == "at":
        target, indices, *rest = args
        picks = np.arange(target.size).reshape(target.shape)[indices]
        if name in ("add", "subtract") and np.size(picks) > 1:
            terms = np.broadcast_to(np.asarray(as_traced(rest[0])), picks.shape)
            target[...] = elementwise(name, target, scatter(picks.ravel(), terms, target.size).reshape(target.shape))
            return None
        for pick, *values in (
            np.broadcast(picks, *(np.asarray(as_traced(x)) for x in rest)) if rest else zip(picks.flat)
        ):
            target.flat[pick] = elementwise(name, target.flat[pick], *values)
        return None
    if mask is not True and (method != "__call__" or out is None):
        raise TypeError(f"np.{name} with where= needs out=; or use np.where")
    if not is_traced(args):
        result = adopt(getattr(ufunc, method)(*_plain(args), **options))
    elif method == "__call__" and ufunc in OVERRIDES:
        result = OVERRIDES[ufunc](*args)
    elif method == "__call__" and name in RULES:
        result = elementwise(name, *args)
    elif method == "reduce" and name in _REDUCTIONS:
        result = _reduce(Op(_REDUCTIONS[name]), *args, **options)
    elif method == "outer" and name in RULES:
        left, right = map(as_traced, args)
        result = elementwise(name, left.reshape(left.shape + (1,) * right.ndim), right)
    elif method in ("reduce", "accumulate") and name in RULES:
        pairwise = np.frompyfunc(_operator(name), 2, 1)
        result = adopt(getattr(pairwise, method)(np.asarray(as_traced(args[0])), **options))
    else:
        raise TypeError(f"the function {name} is not supported; write it with arithmetic, or tabulate it for np.interp")
    if mask is not True:
        result = elementwise("where", mask, result, out)
    if not isinstance(out, Traced):
        return result  # `plain_array *= traced` rebinds the name
    out[...] = result
    return out


def call_numpy(function: Any, args: Any, options: dict[str, Any]) -> Any:
    """Call a NumPy function on arguments that may be traced."""
    moves_elements = function in (np.copyto, np.put, np.fill_diagonal, np.reshape, np.ravel, np.transpose)
    if not moves_elements and not is_traced([*args, *options.values()]):
        return adopt(function(*_plain(args), **{key: _plain(value) for key, value in options.items()}))
    if function in OVERRIDES:
        return OVERRIDES[function](*args, **options)
    if not hasattr(function, "__wrapped__") or function.__module__.startswith(("numpy.linalg", "numpy.fft")):
        raise TypeError(f"{function.__name__} is not supported on traced values; write it with arithmetic and `@`")
    if (
        args
        and isinstance(args[0], (Scalar, list))
        and "stack" not in function.__name__
        and function is not np.concatenate
    ):
        args = (as_traced(args[0]), *args[1:])
    return adopt(function.__wrapped__(*args, **options))
