"""What a benchmark problem is: a model, a sweep, default settings, and answers from outside this project."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from solvers import ODE, SDE
from solvers.validation import Array, whole_number

Family = Literal["explicit", "stiff", "stochastic"]

SAMPLE_SIZE = 8
PAPER = "Utkarsh et al., arXiv:2304.06835"
TEST_SET = "Mazzia and Magherini, Test Set for Initial Value Problem Solvers, release 2.4, University of Bari, 2008"


def sizes_up_to(log2_n: int) -> tuple[int, ...]:
    """Ensemble sizes from 8 in factors of 4, as in the paper."""
    return tuple(2**k for k in range(3, log2_n + 1, 2))


def sample_rows(n: int, count: int = SAMPLE_SIZE) -> Array:
    """`count` rows spread over an ensemble, the first and the last among them."""
    return np.linspace(0, n - 1, min(n, count)).round().astype(np.int64)


def positions(n: int, count: int = SAMPLE_SIZE) -> Array:
    """`n` points from 0 to 1, even but for the sampled rows, which move by under half a spacing.

    The sampled rows then hold the same values at every size, so one set of references serves all sizes.
    """
    points = np.linspace(0.0, 1.0, n)
    rows = sample_rows(n, count)
    points[rows] = np.linspace(0.0, 1.0, len(rows))
    return points


@dataclass(frozen=True)
class Published:
    """The state at time `t` for the problem's own parameters and initial state, as the citation gives it."""

    t: float
    values: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A problem with all that is needed to time it and to judge the answer.

    - `vary(n)` gives the arguments of `solve` that make the ensemble; call it through `sweep`.
    - `settings` are the default method, precision, and tolerances or step, as arguments of `solve`.
    - `dt` is a step that suits fixed-step runs, or None where the problem needs adaptive steps.
    - `floor` is the size below which a state counts as zero: errors are `|u - ref| / (floor + |ref|)`.
    - `tolerances` are the values of `rtol` for work-precision runs; `tolerance(rtol)` adds the matching `atol`.
    - `equivalent` is an ODE with the same solution and parameters, for a DAE, which SciPy cannot solve.
    - `moments(dt)` is an SDE's end mean and variance: exact at `dt = 0`, otherwise those of Euler-Maruyama.
    - `closed_form(**params)` is the saves x states. It must take complex parameters, which give its derivatives.
    - `extras` are further arguments of `solve` that belong to a user's model, such as its events. Where
      trajectories have their own times, `sweep` gives those too, and they replace these.
    - `calibrated` is False where `floor` and `family` are guesses, which the harness then measures. A measured
      `floor` has one number for each state.
    """

    name: str
    problem: ODE | SDE
    family: Family
    vary: Callable[[int], dict[str, Any]]
    settings: Mapping[str, Any]
    citation: str
    sizes: tuple[int, ...] = sizes_up_to(23)
    dt: float | None = None
    floor: float | Array = 1.0
    tolerances: tuple[float, ...] = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)
    sample_size: int = SAMPLE_SIZE
    published: Published | None = None
    equivalent: ODE | None = None
    moments: Callable[[float], tuple[Array, Array]] | None = field(default=None, repr=False)
    extras: Mapping[str, Any] = field(default_factory=dict)
    calibrated: bool = True
    closed_form: Callable[..., Any] | None = field(default=None, repr=False)

    def sweep(self, n: int) -> dict[str, Any]:
        """The arguments of `solve` for `n` trajectories: `params` and/or `u0` with one row each, or `n`."""
        return self.vary(whole_number(n, "n", 1, 2**40))

    def tolerance(self, rtol: float) -> dict[str, Any]:
        """`rtol` with the `atol` that matches this problem's scale."""
        return {"rtol": rtol, "atol": rtol * self.floor}
