"""What every kind of check shares: the verdict, and the refusal of failed trajectories."""

from __future__ import annotations

import abc
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from harness.accuracy.outputs import Outputs
from problems.own.rows import Rows
from solvers.validation import Array

# Correct solvers of one order differ in error norm, controller and error constant; we allow them one digit.
MARGIN = 10.0
ONE_DIGIT = 0.1


def rounding_error(dtype: str, steps: float) -> float:
    """The random walk of one rounding a step."""
    return float(np.finfo(dtype).eps) * math.sqrt(max(steps, 1))


def layout_of(ensemble: Rows, states: int) -> tuple[tuple[int, int, int], Array | None]:
    """The shape of the saves, and where NaN pads the trajectories' own save times."""
    padding = np.isnan(np.atleast_1d(np.asarray(ensemble.extras.get("saveat", 0.0), float)))
    return (ensemble.n or 1, padding.shape[-1], states), padding if padding.any() else None


@dataclass(frozen=True)
class Accuracy:
    """The achieved error, the limit that applied to the worst one (None for a rank test), and why it failed."""

    median: float
    worst: float
    limit: float | None
    reason: str = ""

    @property
    def passed(self) -> bool:
        return not self.reason


@dataclass(frozen=True, eq=False)
class Standard(abc.ABC):
    """An outside answer for one ensemble, with the distance from it that is allowed."""

    shape: tuple[int, int, int]  # trajectories, saves, states
    floors: Outputs  # of each output's errors
    source: str  # where the answer comes from, in a few words
    agreement: float  # how far apart two correct runs of the same method, with the same noise, may be
    padding: Array | None  # the saves that were not asked for, if any

    @property
    def floor(self) -> Array:
        """That of the states."""
        return self.floors["states"]

    def judge(self, u: ArrayLike, ok: ArrayLike | None = None, outputs: Mapping[str, Array] | None = None) -> Accuracy:
        """Judge end states (trajectories x states) or saves (trajectories x saves x states).

        `ok` says which trajectories reached the end. One failed or non-finite trajectory fails the whole ensemble.
        Any other `outputs`, as from `outputs_of`, are judged with the states.
        """
        u = np.asarray(u)
        saves = u[:, None] if u.ndim == 2 else u
        if saves.shape != self.shape:
            return _refusal(f"the result has shape {u.shape}, not {self.shape}")
        if ok is not None and (failed := np.count_nonzero(np.logical_not(ok))):
            return _refusal(f"{failed} of {len(u)} trajectories failed")
        finite = np.isfinite(saves) if self.padding is None else np.isfinite(saves) | self.padding[..., None]
        if not finite.all():
            return _refusal(f"{(~finite).any(axis=(1, 2)).sum()} of {len(u)} trajectories are not finite")
        return self._compare({**(outputs or {}), "states": saves})

    @abc.abstractmethod
    def _compare(self, outputs: Outputs) -> Accuracy: ...


def _refusal(reason: str) -> Accuracy:
    return Accuracy(math.inf, math.inf, None, reason)
