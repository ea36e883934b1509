"""What every kind of check shares: the error's scale, the verdict, and the refusal of failed trajectories."""

from __future__ import annotations

import abc
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from solvers.validation import Array

# Correct solvers of one order differ in error norm, controller and error constant; we allow them one digit.
MARGIN = 10.0


def scaled_error(values: ArrayLike, reference: ArrayLike, floor: float | Array) -> Array:
    """`|values - reference| / (floor + |reference|)`, elementwise and in float64."""
    reference = np.asarray(reference, float)
    error: Array = np.abs(np.asarray(values, float) - reference) / (floor + np.abs(reference))
    return error


def rounding_error(dtype: str, steps: float) -> float:
    """The random walk of one rounding a step."""
    return float(np.finfo(dtype).eps) * math.sqrt(max(steps, 1))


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
    floor: float | Array
    source: str  # where the answer comes from, in a few words
    agreement: float  # how far apart two correct runs of the same method, with the same noise, may be

    def judge(self, u: ArrayLike, ok: ArrayLike | None = None) -> Accuracy:
        """Judge end states (trajectories x states) or saves (trajectories x saves x states).

        `ok` says which trajectories reached the end. One failed or non-finite trajectory fails the whole ensemble.
        """
        u = np.asarray(u)
        saves = u[:, None] if u.ndim == 2 else u
        if saves.shape != self.shape:
            return _refusal(f"the result has shape {u.shape}, not {self.shape}")
        if ok is not None and (failed := np.count_nonzero(np.logical_not(ok))):
            return _refusal(f"{failed} of {len(u)} trajectories failed")
        if not np.isfinite(saves).all():
            return _refusal(f"{(~np.isfinite(saves)).any(axis=(1, 2)).sum()} of {len(u)} trajectories are not finite")
        return self._compare(saves)

    @abc.abstractmethod
    def _compare(self, saves: Array) -> Accuracy: ...


def _refusal(reason: str) -> Accuracy:
    return Accuracy(math.inf, math.inf, None, reason)
