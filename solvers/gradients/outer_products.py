"""Sums the outer products of two factors, which are slots x terms x elements x trajectories."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np

from solvers.device_arrays import library_of

_SIDE, _GROUPS, _MOST_EACH = (
    8,
    4,
    6,
)  # as in the kernel: threads along a tile, tiles in a block; elements along a thread's
_BLOCKS, _CHUNK_BYTES = 1024, 256


def summed_products(xp: Any, left: Any, right: Any) -> Any:
    slots, terms, rows, n = left.shape
    library, columns = library_of(left), right.shape[2]
    if library == "cupy" and all(x[0].flags.c_contiguous for x in (left, right)):
        kernel, tiles = _kernel(xp, left.dtype.name, rows, columns)
        blocks = max(1, min(_BLOCKS // (tiles[0] * tiles[1]), slots * terms * n * left.itemsize // _CHUNK_BYTES))
        sums = xp.empty((blocks * _GROUPS, rows, columns), left.dtype)
        sizes = np.uint32(slots), np.uint32(terms), np.int64(left.strides[0] // left.itemsize), np.int64(n)
        kernel((blocks, *tiles), (_SIDE * _SIDE * _GROUPS,), (left, right, sums, *sizes))
        return sums.sum(0)
    exactly = {"precision": "highest"} if library == "jax" else {}
    if n < rows + columns:  # the products of so few would outgrow their factors
        return xp.tensordot(left, right, ([0, 1, 3], [0, 1, 3]), **exactly)
    return xp.matmul(left, right.swapaxes(2, 3), **exactly).sum((0, 1))


@functools.lru_cache(maxsize=32)
def _kernel(cupy: Any, dtype: str, rows: int, columns: int) -> tuple[Any, list[int]]:
    tiles = [-(-size // (_SIDE * _MOST_EACH)) for size in (rows, columns)]
    down, across = (-(-size // (_SIDE * count)) for size, count in zip((rows, columns), tiles, strict=True))
    chunk = _CHUNK_BYTES // np.dtype(dtype).itemsize
    header = (
        f"using real = {'float' if dtype == 'float32' else 'double'};\n"
        f"constexpr int ROWS = {rows}, COLUMNS = {columns}, DOWN = {down}, ACROSS = {across}, CHUNK = {chunk};\n"
    )
    return cupy.RawKernel(header + Path(__file__).with_suffix(".cu").read_text(), "summed_products"), tiles
