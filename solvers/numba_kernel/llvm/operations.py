"""The graph's operations that Python writes as calls, on LLVM's values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from solvers.numba_kernel.llvm.builder import Function
from solvers.numba_kernel.llvm.elementary import FORMULAS
from solvers.numba_kernel.llvm.translation import Operations
from solvers.numba_kernel.llvm.values import Value, from_lanes, select
from solvers.tracing.operations import FUNCTIONS, SPECIAL_FUNCTIONS

# These have no branches, on any device.
COMMON: Operations = {
    "abs": abs,
    "where": select,
    "fmax": lambda a, b: select(a > b, a, b),
    "fmin": lambda a, b: select(a < b, a, b),
    "maximum": lambda a, b: select((a > b) | a.differs(a), a, b),
    "minimum": lambda a, b: select((a < b) | a.differs(a), a, b),
}


def on_cpu(has_fma: bool) -> Operations:
    """Without fused multiply-adds the formulas would be inexact, so the C library does all."""
    formulas = FORMULAS if has_fma else {}
    return {
        **COMMON,
        **{name: functools.partial(_call, name, formulas.get(name)) for name in (*FUNCTIONS, *SPECIAL_FUNCTIONS)},
        **dict.fromkeys(("reciprocal", "fast_reciprocal"), lambda x: 1 / x),
        **dict.fromkeys(("sqrt", "fast_sqrt"), lambda x: x.intrinsic("sqrt")),
        "magnitude": lambda a, b: COMMON["fmax"](abs(a), abs(b)),
        "floor": lambda x: x.intrinsic("floor"),
        "copysign": Value.with_sign_of,
        "mulhi": lambda a, b: ((a.cast("uint64") * b.cast("uint64")) >> 32).cast("uint32"),
        "mullo": Value.__mul__,
        "fast_log2": _log2,
        "fast_exp2": _exp2,
        "fast_sin": lambda x: x * _SINC(x * x),
        "fast_cos": lambda x: _COS(x * x),
    }


def _call(name: str, formula: Any, *arguments: Value) -> Value:
    """One of the C library's functions. Its vector form is a call too, so that it compiles once."""
    caller, dtype, width = arguments[0].function, arguments[0].dtype, max(argument.width for argument in arguments)
    in_c = f"{name}f" if dtype == "float32" else name
    if width == 1:
        return caller.call_external(in_c, arguments, dtype)
    helpers = caller.module.helpers
    if (in_c, width) not in helpers:
        callee = Function(caller.module, fuses=False)
        _write_vector_form(callee, formula, in_c, [callee.value_parameter(dtype, width) for _ in arguments])
        helpers[in_c, width] = caller.module.define(callee, arguments[0].widened(width).type)
    return caller.call(helpers[in_c, width], [argument.widened(width) for argument in arguments], dtype, width)


def _write_vector_form(function: Function, formula: Any, in_c: str, arguments: list[Value]) -> None:
    def lane_by_lane() -> Value:
        lanes = ([argument.lane(lane) for argument in arguments] for lane in range(arguments[0].width))
        return from_lanes([function.call_external(in_c, numbers, arguments[0].dtype) for numbers in lanes])

    result, holds = formula(*arguments) if formula else (lane_by_lane(), None)
    if holds is not None:
        with function.only_if((~holds).in_any_lane()):
            # The other lanes keep their results, so that no trajectory depends on its neighbours.
            function.leave(select(holds, result, lane_by_lane()))
    function.leave(result)


def _polynomial(function: Callable[..., Any], low: float, high: float, degree: int) -> Callable[[Value], Value]:
    fitted: Any = Chebyshev.interpolate(function, degree, (low, high)).convert(kind=Polynomial)
    *others, last = fitted.coef.tolist()
    return lambda x: functools.reduce(lambda total, coefficient: total * x + coefficient, others[::-1], x.like(last))


_LOG2 = _polynomial(lambda x: np.log1p(x) / (x * math.log(2)), math.sqrt(0.5) - 1, math.sqrt(2) - 1, 8)
_EXP2 = _polynomial(np.exp2, 0, 1, 5)
_SINC = _polynomial(lambda square: np.sinc(np.sqrt(square) / np.pi), 0, np.pi**2, 6)
_COS = _polynomial(lambda square: np.cos(np.sqrt(square)), 0, np.pi**2, 7)


def _log2(x: Value) -> Value:
    # x = 2^exponent * (1 + rest), with 1 + rest between the square roots of 1/2 and 2.
    exponent = (x.bits - x.like(math.sqrt(0.5)).bits) >> 23
    rest = x.from_bits(x.bits - (exponent << 23)) - 1
    return select(x < math.inf, exponent.cast("float32") + rest * _LOG2(rest), x)


def _exp2(x: Value) -> Value:
    bounded = COMMON["fmin"](COMMON["fmax"](x, x.like(-127)), x.like(127))
    biased = (bounded + 127).cast("int32")
    rest = bounded - (biased - 127).cast("float32")
    return select(x.equals(x), x.from_bits(biased << 23) * _EXP2(rest), x)
