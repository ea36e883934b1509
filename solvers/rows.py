"""Arguments that hold one value for all trajectories, or one each."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from solvers.device_arrays import (
    MOST_DOWNLOADED,
    DeviceRows,
    converted,
    dtype_name,
    gpu_of,
    is_foreign,
    library_of,
    usable,
)
from solvers.errors import warn
from solvers.validation import Array, real_array, refuse_tracked, whole_number

MOST_TRAJECTORIES = 2**32


class Rows:
    """Reads the arguments of one solve, and sees that those with a row for each trajectory belong together."""

    def __init__(self) -> None:
        self.lengths: dict[str, int] = {}
        self._labelled: tuple[str, Any] | None = None  # the first argument with a pandas index, and that index

    def read(self, value: Any, name: str, shape: tuple[int, ...], *, or_complex: bool = False) -> Array:
        """`value`, of `shape` or with a leading axis of trajectories, as elements x (1 or trajectories)."""
        if stays_on_device(value, name, shape):
            on_device = usable(value)
            self.lengths[name] = len(on_device)
            return cast(Array, DeviceRows(on_device.reshape(len(on_device), -1).T))
        array = real_array(value, name, or_complex=or_complex)
        if array.shape == shape:
            return array.reshape(-1, 1)
        if array.shape[1:] != shape or not array.size:
            raise ValueError(
                f"{name} has shape {array.shape}; give shape {shape}, or that after an axis of trajectories"
            )
        return self.add(array, name, value)

    def add(self, array: Array, name: str, source: Any) -> Array:
        """`array`, whose rows are those of `source` and belong to the trajectories, as elements x trajectories."""
        self.lengths[name] = len(array)
        if hasattr(source, "iloc"):
            array = array[self._order(source.index, name)]
        return array.reshape(len(array), array.size // max(len(array), 1)).T

    def _order(self, labels: Any, name: str) -> Any:
        """How to bring labelled rows into the order of the first labelled argument."""
        first, wanted = self._labelled = self._labelled or (name, labels)
        if len(labels) != len(wanted) or labels.equals(wanted):
            return slice(None)
        order = labels.get_indexer(wanted) if labels.is_unique and wanted.is_unique else np.array([-1])
        only_numbered = any(np.array_equal(index, np.arange(len(index))) for index in (labels, wanted))
        if order.min() >= 0 and only_numbered:
            raise ValueError(
                f"{first} and {name} have the same index in different orders; use sort_index() on both to pair the "
                "rows by label, or reset_index(drop=True) to pair them by position"
            )
        if order.min() >= 0:
            return order
        if not only_numbered:
            warn(f"{first} and {name} have different indexes, so their rows are paired by position")
        return slice(None)

    def count(self, n: Any = None) -> int:
        """The number of trajectories."""
        lengths = self.lengths if n is None else {**self.lengths, "n": whole_number(n, "n", 1, MOST_TRAJECTORIES)}
        if len(set(lengths.values())) > 1:
            listing = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise ValueError(f"the numbers of trajectories differ: {listing}")
        return next(iter(lengths.values()), 1)


def stays_on_device(value: Any, name: str, shape: tuple[int, ...]) -> bool:
    """Whether it is a large array of floats on a GPU, with a row of `shape` for each trajectory."""
    if isinstance(value, (np.ndarray, tuple)) or not is_foreign(value):
        return False
    refuse_tracked(value, name)
    if gpu_of(value) is None:
        return False
    array = usable(value)
    is_swept = array.ndim > len(shape) and tuple(array.shape[1:]) == shape
    return is_swept and math.prod(array.shape) > MOST_DOWNLOADED and dtype_name(array) in ("float32", "float64")


def with_rows(default: Array, rows: Mapping[int, Any]) -> Array:
    """`default` for every trajectory, with `rows` in place of some elements; on the GPU if one of them is CuPy's."""
    shape = len(default), max(map(len, rows.values()), default=1)
    on_gpu = [x.array for x in rows.values() if isinstance(x, DeviceRows) and library_of(x.array) == "cupy"]
    xp = sys.modules["cupy"] if on_gpu else np
    with on_gpu[0].device if on_gpu else contextlib.nullcontext():
        table = xp.empty(shape, default.dtype)
        table[:] = xp.asarray(default[:, None])
        for i, row in rows.items():
            table[i] = converted(row.array if isinstance(row, DeviceRows) else row, xp)
    return cast(Array, DeviceRows(table) if on_gpu else table)


def as_pairs(rows: Array) -> Array:
    """Complex elements x trajectories as the solver keeps them: all real parts, then all imaginary parts."""
    return np.concatenate([rows.real, rows.imag])


def from_pairs(pairs: Any, axis: int = -1) -> Any:
    """The reverse, along one axis of any back end's array."""
    half, before = pairs.shape[axis] // 2, (slice(None),) * (axis % pairs.ndim)
    with np.errstate(invalid="ignore"):
        return pairs[(*before, slice(half))] + 1j * pairs[(*before, slice(half, None))]
