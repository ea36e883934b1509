"""ODEs and DAEs: sampled trajectories against SciPy, with a limit from what outside solvers achieve on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.accuracy import integrators
from harness.accuracy.cache import remembered
from harness.accuracy.sample import Sample, Trajectory
from harness.accuracy.standard import MARGIN, Accuracy, Standard, rounding_error, scaled_error
from problems import Benchmark
from solvers import ODE
from solvers.validation import Array

REFERENCE_TOLERANCE = 1e-13
PROBE_TOLERANCES = (1e-4, 1e-6, 1e-8)
ONE_DIGIT = 0.1


@dataclass(frozen=True, eq=False)
class ReferenceStandard(Standard):
    rows: Array
    reference: Array  # rows x saves x states
    conditioning: float  # error per unit of tolerance
    limit: float

    def _compare(self, saves: Array) -> Accuracy:
        errors = scaled_error(saves[self.rows], self.reference, self.floor).max(axis=(1, 2))
        median, worst, reason = float(np.median(errors)), float(errors.max()), ""
        if worst > self.limit:
            row = self.rows[errors.argmax()]
            reason = f"trajectory {row} is off {self.source} by {worst:.1e}, above the limit of {self.limit:.1e}"
        elif median > ONE_DIGIT:
            reason = f"the median error of {median:.1e} leaves no correct digit; tighten the tolerance or the step"
        return Accuracy(median, worst, self.limit, reason)


def ode_standard(benchmark: Benchmark, sample: Sample, settings: Mapping[str, Any], order: int) -> Standard:
    outside = _Outside(benchmark, sample, settings.get("saveat"))
    conditioning, evaluations = outside.conditioning()
    if dt := settings.get("dt"):
        steps = max(abs(t.tspan[1] - t.tspan[0]) for t in sample.trajectories) / dt
        truncation = outside.fixed_step_error(min(order, max(integrators.TEXTBOOK)), dt)
    else:
        steps = evaluations  # an upper bound
        tolerance = max(np.max(settings["rtol"]), np.max(settings["atol"]) / benchmark.floor)
        # A second-order pair advances with the solution whose error it controls, so the steps' errors add up.
        truncation = conditioning * tolerance ** (1 if order > 2 else order / (order + 1))
    noise = conditioning * (rounding_error(settings["dtype"], steps) + REFERENCE_TOLERANCE)
    return ReferenceStandard(
        shape=(sample.n, outside.reference.shape[1], benchmark.problem.u0.size),
        floor=benchmark.floor,
        source="SciPy LSODA" if outside.stiff else "SciPy DOP853",
        # One rounding can flip an adaptive step, after which two runs share only the tolerance.
        agreement=float(MARGIN * (noise if dt else truncation + noise)),
        rows=sample.rows,
        reference=outside.reference,
        conditioning=conditioning,
        limit=float(MARGIN * (truncation + noise)),
    )


class _Outside:
    """Runs the outside integrators over a sample."""

    def __init__(self, benchmark: Benchmark, sample: Sample, saveat: Any) -> None:
        problem = benchmark.equivalent or benchmark.problem
        assert isinstance(problem, ODE)
        self.problem, self.floor, self.stiff = problem, benchmark.floor, benchmark.family == "stiff"
        self.trajectories, self.saveat = sample.trajectories, saveat
        self.reference, _ = self._adaptive("LSODA" if self.stiff else "DOP853", REFERENCE_TOLERANCE)
        if not (finite := np.isfinite(self.reference).all(axis=(1, 2))).all():
            raise ValueError(f"{benchmark.name}: SciPy finds no solution for trajectory {sample.rows[finite.argmin()]}")

    def conditioning(self) -> tuple[float, float]:
        """The largest error per unit of tolerance that SciPy's workhorse makes, and its most model evaluations."""
        gain, evaluations = 1.0, 1.0
        for tolerance in PROBE_TOLERANCES:
            u, count = self._adaptive("LSODA" if self.stiff else "RK45", tolerance)
            errors = scaled_error(u, self.reference, self.floor)
            gain = max(gain, errors.max(initial=0, where=np.isfinite(errors)) / tolerance)
            evaluations = max(evaluations, count)
        return float(gain), evaluations

    def fixed_step_error(self, order: int, dt: float) -> float:
        """The textbook method's worst error, or `ONE_DIGIT / MARGIN` where it is unstable and so says nothing."""
        u = [remembered(integrators.fixed, self.problem, t, self._times(t), order, dt) for t in self.trajectories]
        error = float(scaled_error(u, self.reference, self.floor).max())
        return error if error < 1 else ONE_DIGIT / MARGIN

    def _adaptive(self, method: str, rtol: float) -> tuple[Array, float]:
        question = (method, rtol, rtol * self.floor)
        table = np.array(
            [remembered(integrators.adaptive, self.problem, t, self._times(t), *question) for t in self.trajectories]
        )
        return table[..., :-1], float(table[..., -1].max())

    def _times(self, trajectory: Trajectory) -> tuple[float, ...]:
        return (trajectory.tspan[1],) if self.saveat is None else tuple(np.ravel(self.saveat).astype(float).tolist())
