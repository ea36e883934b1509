"""Sums derivatives with weights. One whose weight is zero adds nothing, even if it is NaN."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from solvers.device_arrays import library_of


def weighted_sum(xp: Any, derivatives: Any, weights: Any, axes: tuple[int, ...]) -> Any:
    if library_of(derivatives) == "cupy":  # where each operation costs the host more than the device
        return _kernel(xp)(derivatives, weights, axis=axes)
    with np.errstate(invalid="ignore"):
        return xp.where(weights == 0, 0.0, derivatives * weights).sum(axes)


@functools.cache
def _kernel(cupy: Any) -> Any:
    return cupy.ReductionKernel("T x, T w", "T y", "w == 0 ? T(0) : x * w", "a + b", "y = a", "0", "weighted_sum")
