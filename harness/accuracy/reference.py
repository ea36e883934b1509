"""The outside answer for some rows of an ODE ensemble, and the model's scale and stiffness."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.accuracy.integrators import NoSolution
from harness.accuracy.outputs import Outputs, floors_of, row_errors, tenth_of
from harness.accuracy.outside import STIFF, outside_for
from problems import Benchmark
from problems.own.rows import Trajectory
from solvers.validation import Array

PILOT_ROWS = 6
FEWEST_ROWS = 4


@dataclass(frozen=True, eq=False)
class Calibration:
    floors: Array  # a tenth of each state's usual peak
    stiffness: float  # explicit steps for each implicit one, counted up to `STIFF`
    needs_stiff_method: bool

    @property
    def fields(self) -> dict[str, Any]:
        """Those of a `Benchmark` that were guesses."""
        return {"floor": self.floors, "family": "stiff" if self.needs_stiff_method else "explicit", "calibrated": True}


def calibrate(benchmark: Benchmark, trajectories: Sequence[Trajectory], seconds: float = math.inf) -> Calibration:
    """From the first few trajectories that can be solved, or as many as `seconds` allow."""
    outside, deadline = outside_for(benchmark, trajectories[0]), time.monotonic() + seconds
    surveys, failure = [], None
    for trajectory in trajectories:
        try:
            surveys.append(outside.survey(trajectory))
        except NoSolution as error:
            failure = error
        if len(surveys) == PILOT_ROWS or (surveys and time.monotonic() > deadline):
            break
    if not surveys:
        solver = outside.source.split()[0]
        raise ValueError(f"{benchmark.name}: {solver} solves none of the sampled trajectories ({failure})")
    peaks = np.quantile([survey["peaks"] for survey in surveys], 0.5, axis=0, method="higher")
    stiffness = min(max(float(survey["stiffness"]) for survey in surveys), STIFF)
    has_mass = getattr(benchmark.problem, "compact_mass", None) is not None
    # States may be in unlike units, such as a rate constant of 1e8 beside amounts of 1e-22.
    problem = benchmark.problem
    scales = np.ones(peaks.size) if problem.scales is None else problem.scales
    starts = np.abs(trajectories[0].start(problem)[: peaks.size]) / scales
    unit = starts[starts > 0].min() * scales if starts.any() else None
    return Calibration(tenth_of(peaks, unit), stiffness, stiffness >= STIFF or has_mass)


@dataclass(frozen=True, eq=False)
class Reference:
    """`outputs` has a leading axis with an entry for each of `rows`."""

    rows: Array
    outputs: Outputs
    floors: Outputs
    source: str
    tolerance: float  # the loosest at which a row was solved
    failures: Mapping[int, str]  # rows that were left out, and why

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.outputs)

    def errors(self, found: Mapping[str, Array]) -> Outputs:
        """For each output, each row's worst error. `found` holds these rows alone."""
        return row_errors(found, self.outputs, self.floors)

    def error(self, found: Mapping[str, Array]) -> float:
        return max(float(errors.max()) for errors in self.errors(found).values())


def reference_for(benchmark: Benchmark, sample: Mapping[int, Trajectory], seconds: float = math.inf) -> Reference:
    """Solves the rows of `sample`, or as many as `seconds` allow."""
    outside, deadline = outside_for(benchmark, next(iter(sample.values()))), time.monotonic() + seconds
    solved, failures, loosest = {}, {}, 0.0
    for row, trajectory in sample.items():
        for rtol in outside.tolerances:
            try:
                solved[row], loosest = outside.outputs(trajectory, rtol), max(loosest, rtol)
                break
            except NoSolution as error:
                reason = str(error)
        else:
            failures[row] = reason
        if len(solved) >= FEWEST_ROWS and time.monotonic() > deadline:
            break
    if not solved:
        row, reason = next(iter(failures.items()))
        raise ValueError(f"{benchmark.name}: {outside.source} finds no solution for trajectory {row}: {reason}")
    outputs = stacked(list(solved.values()))
    floors = floors_of(outputs, benchmark.floor)
    return Reference(np.array(list(solved)), outputs, floors, outside.source, loosest, failures)


def uncertainty_of(reference: Reference, benchmark: Benchmark, sample: Mapping[int, Trajectory]) -> float:
    """The gap to answers at ten times the tolerance, which stands for the reference's own error."""
    outside = outside_for(benchmark, sample[reference.rows[0]])
    with contextlib.suppress(NoSolution):
        return reference.error(
            stacked([outside.outputs(sample[row], 10 * reference.tolerance) for row in reference.rows])
        )
    return math.inf


def stacked(rows: Sequence[Outputs]) -> Outputs:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
