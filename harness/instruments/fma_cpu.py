"""A load of nothing but multiply-adds for the CPU, at its full SIMD width on every thread."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

ROUNDS = 2**24  # about 40 ms, and the largest count that float32 holds exactly


def _registers() -> tuple[int, int]:
    """Bytes in a vector register, and how many chains fit in the registers beside the two constants."""
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        return 64, 16
    if features.get("sse2"):
        return (32 if features.get("avx") else 16), 12
    return 16, 24


REGISTER_BYTES, CHAINS = _registers()


@intrinsic
def _advance_chains(typing_context: Any, values: Any, slope: Any, offset: Any, rounds: Any) -> Any:
    """Explicit vectors: left to itself, LLVM uses half of a 512-bit register and too few chains."""
    bits = values.dtype.bitwidth
    lanes = 8 * REGISTER_BYTES // bits

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(arguments[1].type, lanes)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f{bits}"
        )
        constants = []
        for scalar in arguments[1:3]:
            filled = vector(ir.Undefined)
            for lane in range(lanes):
                filled = builder.insert_element(filled, scalar, ir.IntType(32)(lane))
            constants.append(filled)
        data = context.make_array(values)(context, builder, arguments[0]).data
        slots = [cgutils.pointer_add(builder, data, k * REGISTER_BYTES, vector.as_pointer()) for k in range(CHAINS)]
        chains = [cgutils.alloca_once_value(builder, builder.load(slot, align=1)) for slot in slots]
        with cgutils.for_range(builder, arguments[3]):
            for chain in chains:
                builder.store(builder.call(multiply_add, [builder.load(chain), *constants]), chain)
        for chain, slot in zip(chains, slots, strict=True):
            builder.store(builder.load(chain), slot, align=1)

    return numba.void(values, slope, offset, rounds), generate


@numba.njit(nogil=True)
def _advance(values: Any, slope: Any, offset: Any, rounds: int) -> None:
    _advance_chains(values, slope, offset, rounds)  # type: ignore[call-arg]


def cpu_load(dtype: str, slope: float, offset: float) -> tuple[Callable[[], float], int]:
    """A call that keeps every thread busy and returns the sum of all chains, and the multiply-adds that it executes."""
    real = np.dtype(dtype)
    shape = (numba.get_num_threads(), CHAINS * REGISTER_BYTES // real.itemsize)

    def call() -> float:
        values = np.zeros(shape, real)
        with ThreadPoolExecutor(len(values)) as pool:
            list(pool.map(lambda row: _advance(row, real.type(slope), real.type(offset), ROUNDS), values))
        return float(values.sum(dtype=np.float64))

    return call, shape[0] * shape[1] * ROUNDS
