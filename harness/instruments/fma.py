"""The arithmetic ceiling: how many multiply-adds a device retires in a second."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from harness.instruments.timing import seconds

SAMPLES = 7
# x -> SLOPE * x + OFFSET tends to 1, so no chain overflows or meets slow subnormal numbers.
SLOPE, OFFSET = 0.999, 0.001
CUDA_SOURCE = Path(__file__).with_name("fma.cu")
CUDA_THREADS, CUDA_BLOCK, CUDA_CHAINS, CUDA_UNROLL, CUDA_ROUNDS = 2**23, 256, 8, 32, 256


def fma_rate(device: str, dtype: str) -> float:
    """Instructions a second on `"cpu"` (all of Numba's threads), `"cuda"` or `"cuda:K"`.

    One multiply-add on one number is one instruction. A ceiling is the best that was seen, not the typical.
    """
    if dtype not in ("float32", "float64"):
        raise ValueError(f"dtype must be 'float32' or 'float64', not {dtype!r}")
    if device == "cpu":
        from harness.instruments.fma_cpu import cpu_load

        call, instructions = cpu_load(dtype, SLOPE, OFFSET)
    elif re.fullmatch(r"cuda(:\d+)?", device):
        call, instructions = cuda_load(int(device[5:] or 0), dtype, SLOPE, OFFSET)
    else:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:K', not {device!r}")
    call()
    return instructions / min(seconds(call) for _ in range(SAMPLES))


def cuda_options(dtype: str) -> tuple[str, ...]:
    real = "float" if dtype == "float32" else "double"
    return (f"-DREAL={real}", f"-DCHAINS={CUDA_CHAINS}", f"-DUNROLL={CUDA_UNROLL}")


def cuda_load(index: int, dtype: str, slope: float, offset: float) -> tuple[Callable[[], float], int]:
    """A call that keeps the GPU busy and returns one thread's sum, and the multiply-adds that it executes."""
    import cupy

    gpu, real = cupy.cuda.Device(index), np.dtype(dtype).type
    kernel = cupy.RawKernel(CUDA_SOURCE.read_text(), "multiply_add", options=cuda_options(dtype))
    with gpu:
        sums = cupy.empty(CUDA_THREADS, dtype)

    def call() -> float:
        with gpu:
            arguments = (sums, real(slope), real(offset), np.int32(CUDA_ROUNDS))
            kernel((CUDA_THREADS // CUDA_BLOCK,), (CUDA_BLOCK,), arguments)
            return float(sums[0])  # the copy waits for the kernel

    return call, CUDA_THREADS * CUDA_CHAINS * CUDA_UNROLL * CUDA_ROUNDS
