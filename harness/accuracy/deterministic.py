"""ODEs and DAEs: sampled trajectories against the reference, with a limit from what outside solvers achieve on them."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.accuracy.integrators import NoSolution
from harness.accuracy.outputs import Outputs, row_errors
from harness.accuracy.outside import ByScipy, outside_for
from harness.accuracy.reference import Reference, calibrate, reference_for, stacked, uncertainty_of
from harness.accuracy.standard import MARGIN, ONE_DIGIT, Accuracy, Standard, layout_of, rounding_error
from problems import Benchmark
from problems.benchmark import sample_rows
from problems.own.rows import Rows, Trajectory
from solvers.validation import Array

PROBE_TOLERANCES = (1e-4, 1e-6, 1e-8)


@dataclass(frozen=True, eq=False)
class ReferenceStandard(Standard):
    answer: Reference
    conditioning: float  # error per unit of tolerance
    limit: float

    @property
    def rows(self) -> Array:
        return self.answer.rows

    @property
    def reference(self) -> Array:
        """The states: rows x saves x states."""
        return self.answer.outputs["states"]

    def _compare(self, outputs: Outputs) -> Accuracy:
        by_output = self.answer.errors({name: values[self.rows] for name, values in outputs.items()})
        errors = np.max(list(by_output.values()), axis=0)
        median, worst, reason = float(np.median(errors)), float(errors.max()), ""
        if worst > self.limit:
            name = max(by_output, key=lambda name: by_output[name].max())
            reason = (
                f"trajectory {self.rows[errors.argmax()]} is off {self.source} by {worst:.1e} in the {name}, "
                f"above the limit of {self.limit:.1e}"
            )
        elif median > ONE_DIGIT:
            reason = (
                f"the median error of {median:.1e} leaves no correct digit; tighten the tolerance or the step, "
                "or shorten tspan if the model is chaotic"
            )
        return Accuracy(median, worst, self.limit, reason)


def ode_standard(benchmark: Benchmark, ensemble: Rows, settings: Mapping[str, Any], order: int) -> Standard:
    sample = {row: ensemble.one(row) for row in sample_rows(ensemble.n or 1, benchmark.sample_size)}
    dt, atol = settings.get("dt"), np.asarray(0.0 if settings.get("dt") else settings["atol"])
    if atol.ndim == 0 and benchmark.problem.scales is not None:
        atol = atol * benchmark.problem.scales
    if not benchmark.calibrated:
        fields = calibrate(benchmark, list(sample.values())).fields
        if not dt and np.all(settings["rtol"]):  # errors are not resolved below what the tolerances ask for
            fields["floor"] = np.maximum(fields["floor"], atol / settings["rtol"])
        benchmark = dataclasses.replace(benchmark, **fields)
    reference = reference_for(benchmark, sample)
    for row, reason in reference.failures.items():
        raise ValueError(f"{benchmark.name}: {reference.source} finds no solution for trajectory {row}: {reason}")

    conditioning, evaluations = _conditioning(benchmark, sample, reference)
    if dt:
        steps = max(abs(t.tspan[1] - t.tspan[0]) for t in sample.values()) / dt
        truncation = _fixed_step_error(benchmark, sample, reference, order, dt)
    else:
        steps = evaluations  # an upper bound
        tolerance = max(np.max(settings["rtol"]), np.max(atol / benchmark.floor))
        # A second-order pair advances with the solution whose error it controls, so the steps' errors add up.
        truncation = conditioning * tolerance ** (1 if order > 2 else order / (order + 1))
    if "sensitivities" in ensemble.extras:  # differences have an error of their own
        truncation += min(uncertainty_of(reference, benchmark, sample), ONE_DIGIT / MARGIN)
    noise = conditioning * (rounding_error(settings["dtype"], steps) + reference.tolerance)
    shape, padding = layout_of(ensemble, len(benchmark.problem.states))
    # One rounding can flip an adaptive step, after which two runs share only the tolerance.
    agreement, limit = float(MARGIN * (noise if dt else truncation + noise)), float(MARGIN * (truncation + noise))
    return ReferenceStandard(
        shape, reference.floors, reference.source, agreement, padding, reference, conditioning, limit
    )


def _conditioning(benchmark: Benchmark, sample: Mapping[int, Trajectory], reference: Reference) -> tuple[float, float]:
    """The largest error per unit of tolerance that the outside workhorse makes, and its most model evaluations."""
    outside, gain, evaluations = outside_for(benchmark, sample[0]), 1.0, 1.0
    for position, trajectory in enumerate(sample.values()):
        right = {name: values[[position]] for name, values in reference.outputs.items()}
        for tolerance in PROBE_TOLERANCES:
            with contextlib.suppress(NoSolution):
                found = stacked([outside.probe(trajectory, tolerance)])
                errors = {name: error[0] for name, error in row_errors(found, right, reference.floors).items()}
                worst, evaluations = max(errors.values()), max(evaluations, found["evaluations"][0])
                # A probe that misses an event says nothing about the growth of small errors.
                if np.isfinite(worst) and not any(errors[name] for name in errors if name.startswith("count of")):
                    gain = max(gain, worst / tolerance)
    return float(gain), float(evaluations)


def _fixed_step_error(
    benchmark: Benchmark, sample: Mapping[int, Trajectory], reference: Reference, order: int, dt: float
) -> float:
    """The textbook method's worst error, or `ONE_DIGIT / MARGIN` where it is unstable and so says nothing."""
    outside = ByScipy(benchmark, sample[0])
    with contextlib.suppress(NoSolution):
        error = reference.error(stacked([outside.textbook(trajectory, order, dt) for trajectory in sample.values()]))
        if error < 1:
            return error
    return ONE_DIGIT / MARGIN
