"""The names that the Python of a CUDA kernel imports."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np
from llvmlite import ir

if not hasattr(np, "row_stack"):
    # numba-cuda 0.30 looks this name up at its first compile, and NumPy 2.5 removed it.
    np.row_stack = np.vstack  # type: ignore[attr-defined,unused-ignore]

from numba import cuda

from solvers.lowering.teams.writing import WIDE_LOAD
from solvers.lowering.warps import STOP, TAKEN
from solvers.tracing.operations import MEANING

SIMULATED = cuda.jit.__module__.startswith("numba.cuda.simulator")
_WHOLE_WARP = 0xFFFFFFFF


def next_row(signals: Any, n: int) -> Any:
    row = np.int64(cuda.atomic.add(signals, TAKEN, np.uint32(1)))
    # Each thread asks once too often. The last to do so readies the counter for the next launch.
    if row + 1 == n + cuda.gridDim.x * cuda.blockDim.x:
        signals[TAKEN] = 0
    return row


def _asked_to_stop(_: Any, signals: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        word, address = ir.IntType(32), ir.IntType(64)
        first = builder.ptrtoint(context.make_array(signals)(context, builder, arguments[0]).data, address)
        text = f"ld.volatile.u32 $0, [$1+{4 * STOP}];"
        return builder.asm(ir.FunctionType(word, [address]), text, "=r,l", [first], side_effect=True)

    return types.int32(signals), emit


def _exit_thread(_: Any) -> Any:
    """A `return` could change where a warp's threads meet again."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "exit;", "", [], side_effect=True)
        return context.get_dummy_value()

    return types.none(), emit


if SIMULATED:  # Numba's simulator runs the kernel and its blocks as plain Python, and has no warps
    any_in_warp, count_in_warp = bool, lambda flag: 32 * int(flag)
    meet_anywhere, same_in_warp = cuda.jit(lambda _: cuda.syncthreads(), device=True), int
    asked_to_stop, exit_thread = lambda signals: signals[STOP], sys.exit
    next_row = cuda.jit(next_row, device=True)
    globals().update({name: lambda *args, f=f: np.asarray(f(*args), type(args[-1]))[()] for name, f in MEANING.items()})
    globals()["unrolled"] = lambda start, stop, step, _: range(start, stop, step)
    globals()["load_short"] = lambda words, i: np.int32(np.asarray(words).view(np.uint16)[i])
    load, load_wide = (
        operator.getitem,
        lambda table, i: [table[i + k] for k in range(WIDE_LOAD // table.dtype.itemsize)],
    )
else:
    from numba.cuda import types
    from numba.cuda.extending import intrinsic, register_jitable

    any_in_warp = register_jitable(lambda flag: cuda.any_sync(_WHOLE_WARP, flag))
    count_in_warp = register_jitable(lambda flag: cuda.popc(cuda.ballot_sync(_WHOLE_WARP, flag)))
    same_in_warp = register_jitable(lambda x: cuda.shfl_sync(_WHOLE_WARP, x, 0))
    asked_to_stop, exit_thread = intrinsic(_asked_to_stop), intrinsic(_exit_thread)
    register_jitable(next_row)
