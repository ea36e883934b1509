"""What is known of an ensemble without its rows. The tallies of chunks merge into that of the whole."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers import Solution, Status
from solvers.statistics import Histogram, Moments, Quantiles, Statistic
from solvers.validation import Array

Tally = dict[str, Any]  # "totals", "overview", perhaps "map", and "summary:NAME"; each has `merge`


@dataclass(frozen=True, eq=False)
class Totals:
    statuses: Array  # counts by code
    accepted: int
    rejected: int
    seconds: float  # in the solver

    def __post_init__(self) -> None:  # an earlier release knew fewer statuses
        object.__setattr__(self, "statuses", np.pad(self.statuses, (0, len(Status) - len(self.statuses))))

    def merge(self, other: Totals) -> Totals:
        return Totals(**{name: mine + getattr(other, name) for name, mine in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Spread(Moments):
    """Moments and extremes: of each quantity over the ensemble, or of each quantity in each cell of a map."""

    minimum: Array
    maximum: Array

    def merge(self, other: Any) -> Spread:
        extremes = {"minimum": np.fmin(self.minimum, other.minimum), "maximum": np.fmax(self.maximum, other.maximum)}
        return Spread(**vars(super().merge(other)), **extremes)


_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Totals, Spread, Moments, Histogram, Quantiles)}


def tally_of(solution: Solution, quantities: Sequence[Any], t: float, seconds: float) -> Tally:
    """`quantities` are those at the time `t`. The arrays may be NumPy's or CuPy's."""
    n, statuses = len(solution.status), np.zeros(len(Status), np.int64)
    statuses[Status.SUCCESS] = n
    if solution.status.any():
        statuses[:] = [int((solution.status == int(code)).sum()) for code in Status]
    accepted, rejected = (int(steps.sum(dtype=np.int64)) for steps in (solution.n_accepted, solution.n_rejected))
    ok = solution.ok if statuses[Status.SUCCESS] < n else None
    count, *rest = np.array([_spread(values, ok) for values in quantities]).T[:, None]
    return {
        "totals": Totals(statuses, accepted, rejected, seconds),
        "overview": Spread(np.array([t]), count.astype(np.int64), n - count.astype(np.int64), *rest),
        **{f"summary:{name}": x for name, x in solution.summaries.items() if isinstance(x, Statistic)},
    }


def statistics_of(tally: Tally) -> list[Array]:
    """The means and extremes, which unlike counts in bins move only a little with the rounding."""
    names = ("mean", "minimum", "maximum")
    return [getattr(item, name) for item in tally.values() for name in names if hasattr(item, name)]


def merged(whole: Tally, part: Tally) -> Tally:
    return {name: whole[name].merge(item) if whole else item for name, item in part.items()}


def to_arrays(tally: Tally) -> dict[str, Array]:
    arrays = {"names": np.array(list(tally)), "kinds": np.array([type(item).__name__ for item in tally.values()])}
    for i, item in enumerate(tally.values()):
        arrays |= {f"{field.name}{i}": np.asarray(getattr(item, field.name)) for field in dataclasses.fields(item)}
    return arrays


def from_arrays(arrays: Mapping[str, Array]) -> Tally:
    return {
        name: _KINDS[kind](**{field.name: arrays[f"{field.name}{i}"][()] for field in dataclasses.fields(_KINDS[kind])})
        for i, (name, kind) in enumerate(zip(arrays["names"].tolist(), arrays["kinds"].tolist(), strict=True))
    }


def _spread(values: Any, ok: Any) -> tuple[float, ...]:
    x = values.astype(np.float64)
    with np.errstate(all="ignore"):
        total = float(x.sum())
        if ok is not None or not math.isfinite(total):
            x = x[np.isfinite(x) if ok is None else np.isfinite(x) & ok]
            total = float(x.sum())
        if not x.size:
            return 0, math.nan, 0, math.nan, math.nan
        lowest, highest = float(x.min()), float(x.max())
        x -= total / x.size
        x *= x
        return x.size, total / x.size, float(x.sum()), lowest, highest
