"""What a recommendation must meet: the model's ensemble, the wanted error, and the outside answer that measures it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.accuracy.integrators import NoSolution
from harness.accuracy.outside import outside_for
from harness.accuracy.reference import Reference, calibrate, reference_for, uncertainty_of
from harness.accuracy.weak import WeakReference, weak_reference
from harness.workload import Workload
from problems import Benchmark
from problems.own.ensemble import Ensemble
from problems.own.rows import Trajectory
from solvers.validation import Array

SAMPLED_ROWS = 32
FEW_STATES = 8


@dataclass(frozen=True, eq=False)
class Goal:
    ensemble: Ensemble
    wanted: float
    reference: Reference | WeakReference
    uncertainty: float  # the reference's own error
    calibrated: Benchmark  # the model with the floors that errors are measured by
    stiffness: float = 0.0

    @property
    def state_floors(self) -> Array:
        return np.broadcast_to(self.calibrated.floor, len(self.calibrated.problem.states))

    def steps(self, fixed: bool, step: float) -> dict[str, Any]:
        """`atol` suits the smallest state; among many, where that one may be all but absent, the middle one."""
        if fixed:
            return {"dt": step}
        scales = self.calibrated.problem.scales
        floors = self.state_floors if scales is None else self.state_floors / scales
        floor = np.quantile(floors, 0.5 if floors.size > FEW_STATES else 0, method="lower")
        return {"rtol": step, "atol": float(f"{step * floor:.3g}")}

    def judged(self, workload: Workload, reference: Reference | WeakReference) -> Workload:
        """`workload` on the trajectories that `reference` answers."""
        assert workload.source is not None
        if isinstance(reference, Reference):
            return replace(workload, n=len(reference.rows), source=workload.source.only(reference.rows))
        paths = workload.source.only(reference.rows, each=reference.paths).setting(saveat=reference.saves)
        return replace(workload, n=len(reference.rows) * reference.paths, source=paths)

    def can_solve(self, trajectory: Trajectory) -> bool:
        """Whether a failure on this trajectory counts against a candidate."""
        inputs = [*trajectory.params.values(), *trajectory.u0.values()]
        if not all(np.isfinite(value).all() for value in inputs if isinstance(value, float | np.ndarray)):
            return False
        if self.ensemble.stochastic:
            return True
        with contextlib.suppress(NoSolution):
            return bool(outside_for(self.calibrated, trajectory).probe(trajectory, 1e-8))
        return False


def goal_for(
    ensemble: Ensemble, wanted: float, seconds: float, floor: float | None = None, rows: int = SAMPLED_ROWS
) -> Goal:
    """`seconds` is the time for the outside answer, and `floor` replaces the model's own."""
    benchmark = ensemble.benchmark
    if ensemble.stochastic:
        weak = weak_reference(ensemble, wanted, 2 * seconds, floor)
        return Goal(ensemble, wanted, weak, weak.uncertainty, benchmark)
    chosen = ensemble.sample(rows)
    sample = dict(zip(chosen, ensemble.trajectories(chosen), strict=True))
    calibration = calibrate(benchmark, list(sample.values()), seconds / 3)
    floors = floor or (benchmark.floor if benchmark.calibrated else calibration.floors)
    benchmark = replace(replace(benchmark, **calibration.fields), floor=floors)
    reference = reference_for(benchmark, sample, seconds / 3)
    return Goal(
        ensemble, wanted, reference, uncertainty_of(reference, benchmark, sample), benchmark, calibration.stiffness
    )
