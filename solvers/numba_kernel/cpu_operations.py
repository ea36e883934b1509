"""The names that a generated CPU kernel imports."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, compiler, types
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from solvers.numba_kernel.intrinsics import COMMON, Emit, define
from solvers.numba_kernel.lanes import LANES
from solvers.numba_kernel.matrix_product import matrix_product as matrix_product
from solvers.numba_kernel.vector_calls import vectorisable
from solvers.tracing.operations import FUNCTIONS, SPECIAL_FUNCTIONS

# Fusing a product into a sum is the only liberty taken with the arithmetic.
ARITHMETIC: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}

_FLOAT, _WORD = ir.FloatType(), ir.IntType(32)


class _DistinctArguments(compiler.Compiler):
    """Tells LLVM that no two pointers overlap, without which it gives up on vectorising a loop over many arrays."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


helper = numba.njit(pipeline_class=_DistinctArguments, no_cpython_wrapper=True, no_cfunc_wrapper=True, **ARITHMETIC)


@intrinsic(prefer_literal=True)
def workspace(_: Any, size: Any, dtype: Any) -> Any:
    """An array on the stack, which LLVM knows to overlap nothing else."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        pointer = cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), size=size.literal_value)
        pointer.align = 64
        return pointer

    return types.CPointer(dtype.dtype)(size, dtype), emit


@intrinsic
def claim(_: Any, cursor: Any, count: Any) -> Any:
    """Adds `count` to `cursor[0]`, which threads share, and gives the value from before."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        place = context.make_array(cursor)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", place, arguments[1], "monotonic")

    return cursor.dtype(cursor, cursor.dtype), emit


@helper
def any_set(flags: Any) -> bool:
    total = 0
    for lane in range(LANES):
        total |= flags[lane]
    return total != 0


def _polynomial(function: Callable[..., Any], low: float, high: float, degree: int) -> Emit:
    coefficients = Chebyshev.interpolate(function, degree, (low, high)).convert(kind=Polynomial).coef.tolist()

    def emit(builder: Any, x: Any) -> Any:
        total = _FLOAT(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = builder.fadd(builder.fmul(total, x, flags=["contract"]), _FLOAT(coefficient), flags=["contract"])
        return total

    return emit


_LOG2 = _polynomial(lambda x: np.log1p(x) / (x * math.log(2)), math.sqrt(0.5) - 1, math.sqrt(2) - 1, 8)
_EXP2 = _polynomial(np.exp2, 0, 1, 5)
_SINC = _polynomial(lambda square: np.sinc(np.sqrt(square) / np.pi), 0, np.pi**2, 6)
_COS = _polynomial(lambda square: np.cos(np.sqrt(square)), 0, np.pi**2, 7)


def _log2(builder: Any, x: Any) -> Any:
    # x = 2^exponent * (1 + rest), with 1 + rest between the square roots of 1/2 and 2.
    bits = builder.bitcast(x, _WORD)
    exponent = builder.ashr(builder.sub(bits, _WORD(int(np.float32(math.sqrt(0.5)).view(np.int32)))), _WORD(23))
    rest = builder.fsub(builder.bitcast(builder.sub(bits, builder.shl(exponent, _WORD(23))), _FLOAT), _FLOAT(1))
    result = builder.fadd(builder.sitofp(exponent, _FLOAT), builder.fmul(rest, _LOG2(builder, rest)))
    return builder.select(builder.fcmp_ordered("<", x, _FLOAT(math.inf)), result, x)


def _exp2(builder: Any, x: Any) -> Any:
    bounded = COMMON["fmin"][0](builder, COMMON["fmax"][0](builder, x, _FLOAT(-127)), _FLOAT(127))
    biased = builder.fptosi(builder.fadd(bounded, _FLOAT(127)), _WORD)
    rest = builder.fsub(bounded, builder.sitofp(builder.sub(biased, _WORD(127)), _FLOAT))
    result = builder.fmul(builder.bitcast(builder.shl(biased, _WORD(23)), _FLOAT), _EXP2(builder, rest))
    return builder.select(builder.fcmp_ordered("==", x, x), result, x)


_INTRINSICS: dict[str, tuple[Emit, int]] = {
    **COMMON,
    **dict.fromkeys(("reciprocal", "fast_reciprocal"), (lambda builder, x: builder.fdiv(x.type(1), x), 1)),
    "fast_log2": (_log2, 1),
    "fast_exp2": (_exp2, 1),
    "fast_sin": (lambda builder, x: builder.fmul(x, _SINC(builder, builder.fmul(x, x))), 1),
    "fast_cos": (lambda builder, x: _COS(builder, builder.fmul(x, x)), 1),
}
globals().update({name: define(intrinsic, *definition) for name, definition in _INTRINSICS.items()})
globals().update({name: vectorisable(name) for name in (*FUNCTIONS, *SPECIAL_FUNCTIONS)})
carray = numba.carray
sqrt, fast_sqrt, floor, copysign = math.sqrt, math.sqrt, np.floor, math.copysign  # these are instructions
