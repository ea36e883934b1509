"""What to compute from the trajectories on the device, so that their paths need not be kept."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from solvers.observations import Observations
from solvers.problem import ModelFunction, parameter_defaults
from solvers.validation import positive_number, real_array, whole_number

ALONG_PATH = ("minimum", "maximum", "mean", "integral")
PER_TRAJECTORY = (*ALONG_PATH, "squares")
OF_ENSEMBLE = ("moments", "histogram", "quantiles")
AT_SAVES = "values"  # an expression at each save, which is how a gradient gets its outputs


@dataclass(frozen=True)
class Summary:
    """Make one with a class method, and pass it as `summaries={"name": ...}`.

    `of(t, u, ...)` has the model's signature and returns a number or a vector; by default it is the state.
    `minimum`, `maximum`, `mean` and `integral` give a value per trajectory, over `window` or the whole span.
    `squares` gives one too, from the saves.
    `moments`, `histogram` and `quantiles` describe the ensemble at each save.
    """

    kind: str
    of: ModelFunction | None = None
    window: tuple[float, float] | None = None
    bins: int = 0
    range: tuple[float, float] = (0.0, 1.0)
    levels: tuple[float, ...] = ()
    relative_error: float = 0.0
    observations: Observations | None = None

    def __post_init__(self) -> None:
        if self.of is not None:
            parameter_defaults(self.of, f"the {self.kind}'s expression")

    @classmethod
    def minimum(cls, of: ModelFunction | None = None, window: ArrayLike | None = None) -> Summary:
        return cls("minimum", of, _window(window))

    @classmethod
    def maximum(cls, of: ModelFunction | None = None, window: ArrayLike | None = None) -> Summary:
        return cls("maximum", of, _window(window))

    @classmethod
    def mean(cls, of: ModelFunction | None = None, window: ArrayLike | None = None) -> Summary:
        """The average over time."""
        return cls("mean", of, _window(window))

    @classmethod
    def integral(cls, of: ModelFunction | None = None, window: ArrayLike | None = None) -> Summary:
        return cls("integral", of, _window(window))

    @classmethod
    def squares(cls, observed: ArrayLike, of: ModelFunction | None = None, weights: ArrayLike | None = None) -> Summary:
        """The sum of `weights * (of - observed)**2` over the saves and the expression's elements.

        `observed` is saves x the expression's shape, or that after an axis of trajectories, with NaN for a gap.
        `weights` broadcasts against it.
        """
        return cls("squares", of, observations=Observations.read(observed, weights))

    @classmethod
    def moments(cls, of: ModelFunction | None = None) -> Summary:
        """The ensemble's mean and variance."""
        return cls("moments", of)

    @classmethod
    def histogram(cls, of: ModelFunction | None = None, *, range: ArrayLike, bins: int = 100) -> Summary:
        """Counts in `bins` equal parts of `range`, each with its left edge, and the counts below and above."""
        return cls("histogram", of, bins=whole_number(bins, "bins", 1, 2**20), range=_interval(range, "range"))

    @classmethod
    def quantiles(
        cls, of: ModelFunction | None = None, *, levels: ArrayLike = (0.05, 0.5, 0.95), relative_error: float = 1e-3
    ) -> Summary:
        """Quantiles, each within `relative_error` of the ensemble's own."""
        shares = np.atleast_1d(real_array(levels, "levels"))
        if shares.ndim != 1 or not shares.size or not ((shares >= 0) & (shares <= 1)).all():
            raise ValueError(f"levels must be numbers from 0 to 1, not {levels!r}")
        if not 1e-4 <= positive_number(relative_error, "relative_error") <= 0.1:
            raise ValueError(f"relative_error must be from 1e-4 to 0.1, not {relative_error!r}")
        return cls("quantiles", of, levels=tuple(shares.tolist()), relative_error=float(relative_error))


def _window(window: ArrayLike | None) -> tuple[float, float] | None:
    return None if window is None else _interval(window, "window")


def _interval(value: ArrayLike, name: str) -> tuple[float, float]:
    ends = real_array(value, name)
    if ends.shape != (2,) or not np.isfinite(ends).all() or not ends[0] < ends[1]:
        raise ValueError(f"{name} must be two finite numbers, the smaller first, not {value!r}")
    return float(ends[0]), float(ends[1])
