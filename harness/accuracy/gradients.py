"""A workload's loss, and its gradient from outside: by a closed form, or by differences of SciPy's solutions.

The loss is half the sum of the squared saves, with a weight for each trajectory. It is differentiated by every
real parameter. Each trajectory has its own copy of a single number, and all share an array.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from harness.accuracy.outputs import Outputs, row_errors, tenth_of
from harness.accuracy.outside import ByScipy
from harness.accuracy.standard import MARGIN, ONE_DIGIT, Accuracy, Standard
from harness.workload import Workload
from problems.benchmark import sample_rows
from problems.own.rows import Trajectory
from solvers.validation import Array

__all__ = ["gradient_standard", "output_name", "parameters_of", "weights_of"]

NEGLIGIBLE = 1e-18  # as a weight it costs the same work as 1, and leaves a sum that the sampled rows decide
DIRECTIONS = 3  # at random, along which an array's gradient is compared
MOST_NUMBERS = 24  # gradients of single trajectories that are compared, since each takes SciPy eight solves
IMAGINARY_STEP = 1e-30


def output_name(parameter: str) -> str:
    return f"gradient by {parameter}"


def parameters_of(workload: Workload) -> tuple[dict[str, Array], dict[str, Array]]:
    """Those with a value for each trajectory, and the arrays."""
    numbers, arrays = workload.rows().continuous()
    each = {name: np.full(workload.n, x, workload.dtype) for name, x in numbers.items()}
    return each, {name: x.astype(workload.dtype) for name, x in arrays.items()}


def weights_of(workload: Workload) -> Array:
    weights = np.full(workload.n, NEGLIGIBLE, workload.dtype)
    weights[sample_rows(workload.n, workload.benchmark.sample_size)] = 1
    return weights


@dataclass(frozen=True, eq=False)
class GradientStandard(Standard):
    """The states must pass too, but the error that is reported is the gradient's."""

    states: Standard
    rows: Array
    directions: Outputs  # of each array: directions x elements
    expected: Outputs  # for each of the rows or directions
    limit: float

    def _compare(self, outputs: Outputs) -> Accuracy:
        if not (of_states := self.states.judge(outputs["states"])).passed:
            return of_states
        found = {}
        for name in self.expected:
            if name not in outputs or not np.isfinite(outputs[name]).all():
                return Accuracy(np.inf, np.inf, None, f"the {name} is missing or not finite")
            values = outputs[name].ravel()
            found[name] = self.directions[name] @ values if name in self.directions else values[self.rows]
        errors = row_errors(found, self.expected, self.floors)
        name = max(errors, key=lambda name: errors[name].max())
        median, worst, reason = float(np.median(np.concatenate([*errors.values()]))), float(errors[name].max()), ""
        if worst > self.limit or median > ONE_DIGIT:
            reason = (
                f"the {name} is off {self.source} by {worst:.1e}, above the limit of {min(self.limit, ONE_DIGIT):.1e}"
            )
        return Accuracy(median, worst, self.limit, reason)


def gradient_standard(workload: Workload, states: Standard, limit: float) -> Standard:
    """`states` is the standard of the plain solve, and `limit` the error that it allows."""
    benchmark, ensemble, random = workload.benchmark, workload.rows(), np.random.default_rng(0)
    rows, (each, arrays) = sample_rows(workload.n, benchmark.sample_size), parameters_of(workload)
    sample = [ensemble.one(row) for row in rows]
    outside = ByScipy(benchmark, sample[0])
    compared = sample_rows(len(rows), max(MOST_NUMBERS // max(len(each), 1), 2))

    def slope(trajectory: Trajectory, name: str, direction: float | Array, looser: float) -> float:
        if benchmark.closed_form is None:
            rtol = looser * outside.tolerances[0]
            u, change = (
                outside.outputs(trajectory, rtol)["states"],
                outside.derivative(trajectory, name, direction, rtol),
            )
            return float(np.sum(u * change))
        params = ensemble.defaults | dict(trajectory.params)
        u = np.array(benchmark.closed_form(**params | {name: params[name] + 1j * IMAGINARY_STEP * direction}))
        return float(np.sum(u**2 / 2).imag / IMAGINARY_STEP)

    def gradients(looser: float) -> Mapping[str, list[float]]:
        by_row = {name: [slope(sample[i], name, 1.0, looser) for i in compared] for name in each}
        summed = {name: [sum(slope(one, name, x, looser) for one in sample) for x in along[name]] for name in arrays}
        return by_row | summed

    along = {name: random.uniform(-1, 1, (DIRECTIONS, *x.shape)) for name, x in arrays.items()}
    expected, rough = ({output_name(k): np.array(x) for k, x in gradients(looser).items()} for looser in (1, 10))
    floors = {name: tenth_of(np.abs(values).max(keepdims=True)) for name, values in expected.items()}
    uncertainty = max(errors.max() for errors in row_errors(rough, expected, floors).values())
    # No step control sees the derivatives, so they get a digit more than the states.
    limit = MARGIN * (limit + float(uncertainty))
    source = "the closed form" if benchmark.closed_form else f"differences of {outside.source}"
    directions = {output_name(name): x.reshape(DIRECTIONS, -1) for name, x in along.items()}
    common = (states.shape, states.floors | floors, source, limit, states.padding)
    return GradientStandard(*common, states, rows[compared], directions, expected, limit)
