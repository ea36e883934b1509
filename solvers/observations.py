"""What a sum of squares compares the saves with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from solvers.rows import Rows
from solvers.validation import Array, real_array


class Observed(NamedTuple):
    """Each array is (saves x width) x (1 or trajectories)."""

    values: Array
    weights: Array
    width: int  # the numbers in one save


@dataclass(frozen=True, eq=False)
class Observations:
    values: Array
    weights: Array
    source: Any  # a table whose index labels the trajectories

    @classmethod
    def read(cls, observed: Any, weights: Any) -> Observations:
        values = np.atleast_1d(real_array(observed, "observed")).astype(float)
        factors = real_array(1.0 if weights is None else weights, "weights").astype(float)
        if not values.size or np.isinf(values).any():
            raise ValueError("observed must hold finite numbers, with NaN for a gap")
        try:
            unusable = ~((factors >= 0) & (factors < np.inf)) & ~np.isnan(values)
        except ValueError:
            raise ValueError(f"weights has shape {factors.shape}, but observed has {values.shape}") from None
        if unusable.any():
            raise ValueError("weights must be finite and not negative wherever there is an observation")
        return cls(values, factors, observed if hasattr(observed, "iloc") else None)

    def at_saves(self, name: str, saves: int, gaps: Array | None, rows: Rows) -> Observed:
        """`gaps` are the saves that a trajectory does not have."""
        shape = self.values.shape
        is_square = shape == (saves, saves) and saves > 1
        is_own = (
            len(shape) > 2 or (shape[0] != saves and shape[1:] == (saves,)) or (is_square and rows.count() == saves)
        )
        each = shape[is_own:]
        if each[0] != saves:
            raise ValueError(
                f"{name}: observed has shape {shape}, but there are {saves} saves; give saves x the expression's "
                "shape, or that after an axis of trajectories"
            )

        def as_rows(array: Array, label: str) -> Array:
            if array.ndim <= len(each):
                return np.broadcast_to(array, each).reshape(-1, 1)
            whole = np.broadcast_to(array, (*np.broadcast_shapes(array.shape[:1], shape[:is_own]), *each))
            return rows.add(whole, f"{name}'s {label}", self.source if is_own else None)

        values = as_rows(self.values, "observed")
        width = len(values) // saves
        if gaps is not None:
            rows.count()
            values = np.where(np.repeat(gaps, width, axis=0), np.nan, values)
        return Observed(values, as_rows(self.weights, "weights"), width)
