"""Has numba-cuda compile a kernel, and keeps the result on disk."""

from __future__ import annotations

import functools
import hashlib
import pickle
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numba import __version__, from_dtype, types
from numba.cuda import serialize

from solvers.cache import cached_bytes
from solvers.lowering.lower import VALUE_TYPES, Lowered
from solvers.numba_kernel.cuda_blocks import Blocks
from solvers.numba_kernel.cuda_operations import cuda
from solvers.numba_kernel.cuda_source import CudaPythonSource, defined


def signature(lowered: Lowered) -> Any:
    """Fixed types and bare addresses spare each launch most of Numba's work on the arguments."""
    kinds = {dtype: from_dtype(np.dtype(kind)) for dtype, kind in lowered.types.items()}
    values = [types.UniTuple(kinds[dtype], len(lowered.values[dtype]) + 1) for dtype in VALUE_TYPES]
    arrays = types.UniTuple(types.int64, 1 + len(lowered.tables) + len(lowered.columns) + len(lowered.program.outputs))
    return types.void(types.int64, types.int64, types.uint32[::1], types.int64, arrays, *values)


def python_kernel(source: CudaPythonSource) -> Any:
    return defined(source.calling_blocks(), {f"run_{name}": call for name, call in Blocks(source).intrinsics.items()})


def cached_kernel(source: CudaPythonSource, compute_capability: tuple[int, int]) -> Any:
    """Numba's own cache would fail for good after one damaged file, and fail the solve if it could not be written."""
    kinds = signature(source.lowered)
    kernel = cuda.jit(python_kernel(source), launch_bounds=source.bounds)
    texts = source.with_blocks(), source.calling_blocks()
    key = repr([_toolchain(), compute_capability, source.bounds, str(kinds), *texts])
    stored = cached_bytes("numba", key, lambda: serialize.dumps(kernel.compile(kinds.args)))
    if not kernel.overloads:
        kernel.add_overload(pickle.loads(stored), kinds.args)
    kernel._specialized = True  # as `cuda.jit` leaves it when given a signature
    kernel.disable_compile()
    return kernel


@functools.cache
def _toolchain() -> list[Any]:
    """All else that decides the machine code."""
    here = Path(__file__).parent
    sources = sorted([*here.rglob("*.py"), *(here.parent / "lowering").glob("*.py")])
    ours = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    versions = [sys.version, __version__, metadata.version("numba-cuda"), cuda.cudadrv.nvvm.NVVM().get_version()]
    return [ours.hexdigest(), *versions, cuda.runtime.get_version()]
