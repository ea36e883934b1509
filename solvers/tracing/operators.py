"""Python's operators on traced values. Between two of Python's own numbers they follow Python, not NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing import branches
from solvers.tracing.adopting import plain, shape_of
from solvers.tracing.complexes import Complex
from solvers.tracing.conversion import from_value, to_node, to_value
from solvers.tracing.dispatch import call_numpy
from solvers.tracing.ufuncs import apply_rule, are_numbers, result_kind
from solvers.tracing.values import NUMBERS, Scalar, Traced

_UFUNCS: dict[Callable[..., Any], np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.matmul: np.matmul,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.abs: np.absolute,
    operator.invert: np.invert,
}
_PYTHON_NUMBERS = (bool, int, float, complex)


def operate(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    if are_numbers(args):
        return _operate_on_numbers(function, args)
    if function in (operator.eq, operator.ne) and any(arg is None for arg in args):
        return function(*plain(args))
    if not all(isinstance(arg, (Scalar, *NUMBERS, list, tuple, range)) or hasattr(arg, "__array__") for arg in args):
        return NotImplemented
    if function is operator.mul and any(isinstance(arg, (list, tuple)) for arg in args):
        for arg in args:
            if isinstance(arg, Scalar) and np.dtype(arg.kind).kind in "biu":
                operator.index(arg)  # it repeats the list
    if _is_matrix_product(function, args):
        return call_numpy(np.dot, args, {})
    if function is operator.pow and _is_matrix(args[0]):
        return call_numpy(np.linalg.matrix_power, args, {})
    if function is operator.pow and type(args[1]) is int and args[1] == 2:  # as NumPy, which matters for the type
        return call_numpy(np.square, args[:1], {})
    return call_numpy(_UFUNCS[function], args, {})


def operate_in_place(function: Callable[..., Any], array: Traced, other: Any) -> Any:
    if _is_matrix_product(function, (array, other)):
        array[...] = array * other
        return array
    return call_numpy(_UFUNCS[function], (array, other), {"out": array})


def _is_matrix(value: Any) -> bool:
    return isinstance(value.data if type(value) is Traced else value, np.matrix)


def _is_matrix_product(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    return function is operator.mul and any(map(_is_matrix, args)) and all(map(shape_of, args))


def _operate_on_numbers(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    kind = result_kind(function, args)
    if function is operator.pow and kind is int and (isinstance(args[1], Scalar) or args[1] < 0):
        kind = float
    result = from_value(apply_rule(_UFUNCS[function].__name__, list(map(to_value, args)), np.dtype(kind)), (), kind)
    if kind in _PYTHON_NUMBERS and function in _FAILING and branches.in_try():
        for condition, error in _FAILING[function](result, *args):
            branches.may_raise(to_node(condition), error)
    return result


def _division_errors(_: Any, __: Any, divisor: Any) -> list[tuple[Any, Exception]]:
    return [(np.equal(divisor, 0), ZeroDivisionError("division by zero"))]


def _power_errors(result: Any, base: Any, exponent: Any) -> list[tuple[Any, Exception]]:
    finite = np.isfinite(base) & np.isfinite(exponent)
    return [
        (np.equal(base, 0) & np.less(exponent.real, 0), ZeroDivisionError("zero to a negative power")),
        (finite & np.isinf(abs(result)), OverflowError("result too large")),
    ]


_FAILING: dict[Callable[..., Any], Callable[..., list[tuple[Any, Exception]]]] = {
    operator.truediv: _division_errors,
    operator.floordiv: _division_errors,
    operator.mod: _division_errors,
    operator.pow: _power_errors,
}


def part_of(number: Scalar, part: str) -> Any:
    """The real or the imaginary part."""
    example, value = getattr(plain(number), part), number.value
    if isinstance(value, Complex):
        return from_value(getattr(value, part), (), type(example))
    return from_value(value, (), type(example)) if part == "real" else example
