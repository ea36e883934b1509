"""The names that a generated CUDA kernel imports."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir

if not hasattr(np, "row_stack"):
    # numba-cuda 0.30 looks this name up at its first compile, and NumPy 2.5 removed it.
    np.row_stack = np.vstack  # type: ignore[attr-defined,unused-ignore]

from numba import cuda

from solvers.lowering.teams.writing import WIDE_LOAD
from solvers.numba_kernel.intrinsics import COMMON, Emit, define, halves
from solvers.tracing.operations import FUNCTIONS, MEANING, SPECIAL_FUNCTIONS

SIMULATED = cuda.jit.__module__.startswith("numba.cuda.simulator")
_APPROXIMATE = {"reciprocal": "rcp", "sqrt": "sqrt", "log2": "lg2", "exp2": "ex2", "sin": "sin", "cos": "cos"}
_WHOLE_WARP = 0xFFFFFFFF
_REGISTERS = {"float": ("f32", "f"), "double": ("f64", "d"), "i32": ("b32", "r")}


def _ptx(builder: Any, instruction: str, *args: Any) -> Any:
    kind = args[0].type
    suffix, register = _REGISTERS[str(kind)]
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


def _loader(wide: bool) -> Any:
    """Reads a table as memory that never changes, so that the compiler may keep the value across a wait."""

    def typed(_: Any, table: Any, index: Any) -> Any:
        count = WIDE_LOAD * 8 // table.dtype.bitwidth if wide else 1

        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            place = builder.gep(arguments[0], [arguments[1]])
            kind = context.get_value_type(table.dtype)
            suffix, register = _REGISTERS[str(kind)]
            targets = ", ".join(f"${i}" for i in range(count))
            text = f"ld.global.nc{f'.v{count}' * wide}.{suffix} {{{targets}}}, [${count}];"
            signature = ir.FunctionType(ir.LiteralStructType([kind] * count) if wide else kind, [ir.IntType(64)])
            address = builder.ptrtoint(place, ir.IntType(64))
            loaded = builder.asm(signature, text, f"={register}," * count + "l", [address], side_effect=False)
            loaded.attributes.add("readnone")
            if not wide:
                return loaded
            return context.make_tuple(builder, result, [builder.extract_value(loaded, i) for i in range(count)])

        result = types.UniTuple(table.dtype, count) if wide else table.dtype
        return result(table, index), emit

    return intrinsic(typed)


def next_row(taken: Any, n: int) -> Any:
    row = np.int64(cuda.atomic.add(taken, 0, np.uint32(1)))
    # Each thread asks once too often. The last to do so readies the counter for the next launch.
    if row + 1 == n + cuda.gridDim.x * cuda.blockDim.x:
        taken[0] = 0
    return row


if SIMULATED:  # Numba's simulator runs the kernel as plain Python, and has no warps
    any_in_warp, count_in_warp = bool, lambda flag: 32 * int(flag)
    next_row = cuda.jit(next_row, device=True)
    globals().update({name: lambda *args, f=f: np.asarray(f(*args), type(args[-1]))[()] for name, f in MEANING.items()})
    load, load_wide = (
        operator.getitem,
        lambda table, i: [table[i + k] for k in range(WIDE_LOAD // table.dtype.itemsize)],
    )
else:
    from numba.cuda import types
    from numba.cuda.extending import intrinsic, register_jitable

    any_in_warp = register_jitable(lambda flag: cuda.any_sync(_WHOLE_WARP, flag))
    count_in_warp = register_jitable(lambda flag: cuda.popc(cuda.ballot_sync(_WHOLE_WARP, flag)))
    register_jitable(next_row)
    load, load_wide = _loader(wide=False), _loader(wide=True)

    _INTRINSICS = {
        **COMMON,
        **halves(_wide_product),
        "reciprocal": (_refined_reciprocal, 1),
        **{f"fast_{name}": _approximation(instruction) for name, instruction in _APPROXIMATE.items()},
        **{name: _native_for_float32(name, name[1:]) for name in ("fmax", "fmin")},
    }
    globals().update({name: define(intrinsic, *definition) for name, definition in _INTRINSICS.items()})
    globals().update({name: getattr(math, name) for name in (*FUNCTIONS, *SPECIAL_FUNCTIONS)})
