"""The names that a generated CUDA kernel imports."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir

if not hasattr(np, "row_stack"):
    # numba-cuda 0.30 looks this name up at its first compile, and NumPy 2.5 removed it.
    np.row_stack = np.vstack  # type: ignore[attr-defined,unused-ignore]

from numba import cuda

from solvers.numba_kernel.intrinsics import COMMON, Emit, define, halves
from solvers.tracing.operations import FUNCTIONS, MEANING, SPECIAL_FUNCTIONS

SIMULATED = cuda.jit.__module__.startswith("numba.cuda.simulator")
_APPROXIMATE = {"reciprocal": "rcp", "sqrt": "sqrt", "log2": "lg2", "exp2": "ex2", "sin": "sin", "cos": "cos"}


def _ptx(builder: Any, instruction: str, *args: Any) -> Any:
    kind = args[0].type
    suffix, register = ("f32", "f") if isinstance(kind, ir.FloatType) else ("f64", "d")
    text = f"{instruction}.{suffix} {', '.join(f'${i}' for i in range(len(args) + 1))};"
    constraints = ",".join([f"={register}", *[register] * len(args)])
    return builder.asm(ir.FunctionType(kind, [kind] * len(args)), text, constraints, args, side_effect=False)


def _wide_product(builder: Any, a: Any, b: Any) -> Any:
    # Spelt out, or the compiler multiplies once for each half.
    signature = ir.FunctionType(ir.IntType(64), [a.type, b.type])
    return builder.asm(signature, "mul.wide.u32 $0, $1, $2;", "=l,r,r", [a, b], side_effect=False)


def _approximation(instruction: str) -> tuple[Emit, int]:
    return lambda builder, x: _ptx(builder, f"{instruction}.approx.ftz", x), 1


def _refined_reciprocal(builder: Any, x: Any) -> Any:
    guess = _ptx(builder, "rcp.approx.ftz", x)
    error = builder.fsub(x.type(1), builder.fmul(x, guess))
    return builder.fadd(guess, builder.fmul(guess, builder.fadd(error, builder.fmul(error, error))))


def _native_for_float32(name: str, instruction: str) -> tuple[Emit, int]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return _ptx(builder, instruction, a, b) if isinstance(a.type, ir.FloatType) else COMMON[name][0](builder, a, b)

    return emit, 2


if SIMULATED:  # Numba's simulator runs the kernel as plain Python
    globals().update({name: lambda *args, f=f: np.asarray(f(*args), type(args[-1]))[()] for name, f in MEANING.items()})
else:
    from numba.cuda.extending import intrinsic

    _INTRINSICS = {
        **COMMON,
        **halves(_wide_product),
        "reciprocal": (_refined_reciprocal, 1),
        **{f"fast_{name}": _approximation(instruction) for name, instruction in _APPROXIMATE.items()},
        **{name: _native_for_float32(name, name[1:]) for name in ("fmax", "fmin")},
    }
    globals().update({name: define(intrinsic, *definition) for name, definition in _INTRINSICS.items()})
    globals().update({name: getattr(math, name) for name in (*FUNCTIONS, *SPECIAL_FUNCTIONS)})
