"""NumPy's and SciPy's ufuncs, and their methods, on traced values."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from solvers.tracing import branches, graph
from solvers.tracing.adopting import adopt, as_traced, plain, shape_of
from solvers.tracing.branches import refuse
from solvers.tracing.casting import wrapped_around
from solvers.tracing.complexes import COMPLEX_RULES, Complex, Value, by_parts, pair
from solvers.tracing.conversion import from_value, to_value
from solvers.tracing.elementwise import BOOLEAN_RULES, RULES
from solvers.tracing.graph import Node
from solvers.tracing.operations import REAL, Op
from solvers.tracing.special import SPECIAL_RULES
from solvers.tracing.values import NUMBERS, Scalar, Traced

_REDUCTIONS = {"add": Op.ADD, "multiply": Op.MUL, "maximum": Op.MAXIMUM, "minimum": Op.MINIMUM}
_BOOLEAN_REDUCTIONS = {
    **dict.fromkeys(("add", "maximum", "logical_or", "bitwise_or"), Op.OR),
    **dict.fromkeys(("multiply", "minimum", "logical_and", "bitwise_and"), Op.AND),
}
_INTEGER_RULES: dict[str, Callable[..., Node]] = {
    "invert": lambda x: -1 - x,
    "reciprocal": lambda x: RULES["trunc"](1 / x),
    "left_shift": lambda x, count: x * RULES["exp2"](count),
    "right_shift": lambda x, count: RULES["floor"](x / RULES["exp2"](count)),
}
_OVERFLOWING = ("add", "subtract", "multiply", "negative", "power", "square", "invert", "left_shift")


_SINGLE = (Scalar, *NUMBERS)


def are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, _SINGLE) for value in values)


def result_kind(function: Callable[..., Any], numbers: Sequence[Any]) -> type:
    """The type that an operator or a ufunc gives for numbers of these types."""
    return _result_kind(function, *(x.kind if type(x) is Scalar else type(x) for x in numbers))


@functools.cache
def _result_kind(function: Callable[..., Any], *kinds: type) -> type:
    with np.errstate(all="ignore"):
        return type(function(*(kind(1) for kind in kinds)))


def call_on_numbers(ufunc: np.ufunc, numbers: Sequence[Any]) -> Any:
    """A short cut for the commonest call."""
    kind = result_kind(ufunc, numbers)
    return from_value(apply_rule(ufunc.__name__, list(map(to_value, numbers)), np.dtype(kind)), (), kind)


def apply_rule(name: str, values: Sequence[Any], dtype: np.dtype[Any]) -> Value:
    """The ufunc of that name, for a result of type `dtype`."""
    if "raise" in np.geterr().values() and branches.in_try():
        refuse("NumPy's floating-point errors cannot be caught; test the operands with `if` or np.where")
    if dtype.kind == "c" or any(isinstance(value, Complex) for value in values):
        if name not in COMPLEX_RULES:
            refuse(f"{name} of complex numbers is not supported; write it with `.real`, `.imag`, exp and log")
        result: Value = COMPLEX_RULES[name](*map(Complex.of, values))
        return result
    rule = RULES.get(name) or SPECIAL_RULES.get(name)
    if dtype.kind == "b":
        rule = BOOLEAN_RULES.get(name, rule)
    elif dtype.kind in "iu":
        rule = _INTEGER_RULES.get(name, rule)
    if rule is None:
        refuse(f"the function {name} is not supported; write it with arithmetic, or tabulate it for np.interp")
    node = rule(*(values if dtype.kind == "b" else (graph.cast(value, REAL) for value in values)))
    return wrapped_around(node, dtype) if dtype.kind in "iu" and name in _OVERFLOWING else node


def elementwise(rule: Callable[..., Value], *args: Any, dtype: Any = None) -> Any:
    """A function of nodes, applied to the broadcast arguments."""
    shapes = [shape_of(arg) for arg in args]
    shape = np.broadcast_shapes(*shapes) if any(shapes) else ()
    if 0 in shape:
        return adopt(np.empty(shape, dtype))
    values = []
    for arg, own in zip(args, shapes, strict=True):
        value = to_value(arg)
        if value.size > 1 and own != shape:
            picks = np.broadcast_to(np.arange(value.size).reshape(own), shape).ravel().tolist()
            value = by_parts(functools.partial(graph.gather, indices=picks), value)
        values.append(value)
    return from_value(rule(*values), shape, dtype)


def choose(condition: Any, yes: Any, no: Any) -> Any:
    """`np.where`."""
    examples = (x if type(x) in (int, float, complex) else np.asarray(x) for x in plain((yes, no)))
    dtype = np.result_type(*examples)

    def rule(test: Node, a: Any, b: Any) -> Value:
        if dtype.kind == "c":
            return pair(graph.where(test, a.real, b.real), graph.where(test, a.imag, b.imag))
        if dtype.kind == "b" and a.equals(False) and b.equals(True):
            return ~test
        if dtype.kind == "b" and (a.equals(True) or b.equals(False)):
            return test | b if a.equals(True) else test & a
        return graph.where(test, a, b)

    operands = (as_traced(x).converted(dtype) for x in (yes, no))
    return elementwise(rule, as_traced(condition).converted(bool), *operands, dtype=dtype)


def _call(ufunc: np.ufunc, dtype: np.dtype[Any], /, *args: Any) -> Any:
    if ufunc is np.divmod:
        return np.floor_divide(*args), np.remainder(*args)
    if ufunc is np.modf:
        return args[0] - np.trunc(args[0]), np.trunc(args[0])
    if ufunc.nout > 1:
        refuse(f"the function {ufunc.__name__} is not supported; tabulate it for np.interp")
    return elementwise(lambda *values: apply_rule(ufunc.__name__, values, dtype), *args, dtype=dtype)


def _outer(ufunc: np.ufunc, dtype: np.dtype[Any], left: Any, right: Any) -> Any:
    left, right = as_traced(left), as_traced(right)
    return _call(ufunc, dtype, left.reshape(left.shape + (1,) * right.ndim), right)


def _reduce(
    ufunc: np.ufunc,
    dtype: np.dtype[Any],
    array: Any,
    axis: Any = 0,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    array = as_traced(array).converted(dtype)
    if where is not True:
        array = choose(where, array, dtype.type(ufunc.identity) if ufunc.identity is not None else initial)
    axes = tuple(range(array.ndim)) if axis is None or not array.ndim else normalize_axis_tuple(axis, array.ndim)
    shape = tuple(1 if i in axes else n for i, n in enumerate(array.shape) if keepdims or i not in axes)
    if not array.size:
        return np.broadcast_to(ufunc.identity if initial is None else initial, shape)
    rows = np.moveaxis(array, axes, range(-len(axes), 0))
    op = (_BOOLEAN_REDUCTIONS if dtype.kind == "b" else _REDUCTIONS).get(ufunc.__name__)
    if op is None or (dtype.kind == "c" and op != Op.ADD) or (dtype.kind in "iu" and dtype.itemsize < 4):
        terms = list(rows.reshape(math.prod(shape), -1).T)
        return functools.reduce(ufunc, terms if initial is None else [initial, *terms]).reshape(shape)
    result = from_value(by_parts(lambda x: graph.reduce(op, x, math.prod(shape)), to_value(rows)), shape, dtype)
    return result if initial is None else ufunc(result, as_traced(initial).converted(dtype))


def _accumulate(ufunc: np.ufunc, dtype: np.dtype[Any], array: Any, axis: int = 0) -> Any:
    terms = np.moveaxis(as_traced(array).converted(dtype), axis, 0)
    return np.moveaxis(as_traced(list(itertools.accumulate(terms, ufunc))), 0, axis)


# Each takes the ufunc and the type of the result, then the method's own arguments.
METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _call,
    "outer": _outer,
    "reduce": _reduce,
    "accumulate": _accumulate,
}


def scatter(places: Any, terms: Any, size: int) -> Traced:
    """For each of `size` places, the sum of its terms."""
    terms = as_traced(terms)
    count = terms.size

    def sums(node: Node) -> Node:
        return graph.sparse_matvec(np.ravel(places), np.arange(count), np.ones(count), size, graph.cast(node, REAL))

    result: Traced = from_value(by_parts(sums, to_value(terms)), (size,), np.promote_types(terms.dtype, int))
    return result
