"""SciPy's answer for a sample of an ODE ensemble, with the model's scale and stiffness."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.accuracy import scaled_error
from harness.accuracy.sample import Trajectory
from harness.advice import scipy_path
from harness.advice.outputs import outputs_of, side_by_side
from harness.advice.scipy_path import Integrator, NoSolution, Path
from harness.advice.study import Study
from problems import own
from solvers import ODE, Solution
from solvers.validation import Array

TIGHT, LOOSER = 1e-12, 1e-11  # the gap between their answers stands for the reference's own error
PILOT, PILOT_ROWS = 1e-5, 6
MILDLY_STIFF, STIFF = 3.0, 50.0  # explicit steps for each implicit one
FEWEST_ROWS = 4
FEW_STATES = 8


@dataclass(frozen=True, eq=False)
class Reference:
    study: Study
    rows: Array
    values: Array  # rows x outputs, side by side
    floors: Array  # per output
    state_floors: Array
    columns: tuple[str, ...]  # the name of each output
    uncertainty: float
    stiffness: float  # explicit steps for each implicit one, counted up to `STIFF`
    integrator: Integrator
    unsolved: int  # sampled rows that SciPy could not solve, and that are left out

    @property
    def source(self) -> str:
        return f"SciPy {self.integrator.method}"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.columns))

    def arguments(self) -> dict[str, Any]:
        """The solve that `error` judges. Paths are kept, since statistics of the ensemble are only as good as they."""
        return self.study.arguments(self.rows) | {"keep_paths": True}

    def error(self, solution: Solution) -> float:
        """The worst over the rows and outputs."""
        if not solution.ok.all():
            return math.inf
        return float(scaled_error(side_by_side(outputs_of(solution)), self.values, self.floors).max())

    def atol(self, rtol: float) -> float:
        """To suit the smallest state; among many, where that one may be all but absent, the middle one."""
        level = 0.5 if self.state_floors.size > FEW_STATES else 0
        return float(f"{rtol * np.quantile(self.state_floors, level, method='lower'):.3g}")

    def conditioning(self, tolerances: Sequence[float]) -> float:
        """The largest error per unit of tolerance that SciPy's workhorse makes. Differences would inflate it."""
        extras = {key: value for key, value in self.study.benchmark.extras.items() if key != "sensitivities"}
        method, gain = "RK45" if self.integrator.method == "DOP853" else self.integrator.method, 1.0
        for trajectory, values in zip(self.study.trajectories(self.rows), self.values, strict=True):
            for rtol in tolerances:
                with contextlib.suppress(NoSolution), blaming_the_model(self.study):
                    integrator = Integrator(method, rtol, rtol * self.state_floors)
                    found = _flat(scipy_path.outputs(_problem(self.study), extras, trajectory, integrator))
                    gain = max(gain, scaled_error(found, values[: found.size], self.floors[: found.size]).max() / rtol)
        return gain

    def can_solve(self, trajectory: Trajectory) -> bool:
        integrator = Integrator(self.integrator.method, 1e-8, 1e-8 * self.state_floors)
        with contextlib.suppress(NoSolution):
            return bool(_path(self.study, trajectory, integrator))
        return False


def ode_reference(study: Study, count: int, seconds: float, floor: float | None = None) -> Reference:
    """Solves `count` rows, or as many as `seconds` allow."""
    deadline, benchmark = time.monotonic() + seconds, study.benchmark
    if (mass := _problem(study).mass) is not None and np.linalg.matrix_rank(mass) < len(mass):
        raise ValueError(
            f"{study.model} is a DAE, which SciPy cannot solve, so there is no outside answer to measure errors by; "
            "`odefleet solve` still solves it"
        )
    rows = study.sample(count)
    trajectories = study.trajectories(rows)
    state_floors, stiffness = _pilot(study, trajectories, deadline - seconds * 2 / 3)
    if floor or not own.is_file(study.model):
        state_floors = np.full(state_floors.size, floor or benchmark.floor)
    watches = any(event.times is None for event in benchmark.extras.get("events", {}).values())
    # LSODA is far quicker than Radau, but its interpolant can lose the sign change of an event.
    method = "DOP853" if stiffness < STIFF else "Radau" if watches else "LSODA"
    tight, looser = (Integrator(method, rtol, rtol * state_floors) for rtol in (TIGHT, LOOSER))

    solved, again, failures = {}, [], []
    for row, trajectory in zip(rows, trajectories, strict=True):
        try:
            found = _outputs(study, trajectory, tight)
            again.append(_flat(_outputs(study, trajectory, looser)))
            solved[row] = found
        except NoSolution as error:
            failures.append(f"trajectory {row}: {error}")
        if len(solved) >= FEWEST_ROWS and time.monotonic() > deadline:
            break
    if not solved:
        raise ValueError(f"{study.model}: SciPy solves none of the sampled trajectories ({failures[0]})")
    outputs = {name: np.array([found[name] for found in solved.values()]) for name in next(iter(solved.values()))}
    values = side_by_side(outputs)
    floors = _flat({name: _floors(name, found, state_floors) for name, found in outputs.items()})
    uncertainty = float(scaled_error(again, values, floors).max())
    return Reference(
        study,
        np.array(list(solved)),
        values,
        floors,
        state_floors,
        tuple(name for name, found in outputs.items() for _ in range(found[0].size)),
        uncertainty,
        stiffness,
        tight,
        len(failures),
    )


def _pilot(study: Study, trajectories: Sequence[Trajectory], deadline: float) -> tuple[Array, float]:
    """Each state's floor, a tenth of its usual peak, and the stiffness."""
    peaks, stiffness, failure = [], 0.0, None
    for trajectory in trajectories:
        scale = np.abs(trajectory.u0[trajectory.u0 != 0]).min(initial=1.0)
        try:
            implicit = _path(study, trajectory, Integrator("Radau", PILOT, 1e-4 * PILOT * scale, 3e5))
        except NoSolution as error:
            failure = error
            continue
        peaks.append(implicit.peaks)
        steps = max(implicit.steps, 20)
        try:
            explicit = Integrator("RK45", PILOT, 1e-4 * PILOT * scale, 6 * STIFF * steps)
            stiffness = (
                STIFF if stiffness >= STIFF else max(stiffness, _path(study, trajectory, explicit).steps / steps)
            )
        except NoSolution:
            stiffness = STIFF
        if len(peaks) == PILOT_ROWS or time.monotonic() > deadline:
            break
    if not peaks:
        raise ValueError(f"{study.model}: SciPy solves none of the sampled trajectories ({failure})")
    return tenth_of(np.quantile(peaks, 0.5, axis=0, method="higher")), stiffness


def tenth_of(sizes: Array) -> Array:
    """As powers of ten. What is next to nothing beside the largest is taken for rounding."""
    sizes = np.nan_to_num(sizes)
    return np.asarray(
        10 ** np.round(np.log10(np.maximum(sizes, 1e-12 * sizes.max()) if sizes.any() else sizes + 1) - 1)
    )


def _floors(name: str, values: Array, state_floors: Array) -> Array:
    if name == "states":
        return np.broadcast_to(state_floors, values.shape[1:])
    largest = np.nan_to_num(np.abs(values)).reshape(-1, values.shape[-1]).max(axis=0)
    return np.broadcast_to(tenth_of(largest), values.shape[1:])


def _flat(outputs: scipy_path.Outputs) -> Array:
    row: Array = side_by_side({name: values[None] for name, values in outputs.items()})[0]
    return row


def _problem(study: Study) -> ODE:
    problem = study.benchmark.equivalent or study.benchmark.problem
    assert isinstance(problem, ODE)
    return problem


def _path(study: Study, trajectory: Trajectory, integrator: Integrator) -> Path:
    with blaming_the_model(study):
        return Path(_problem(study), study.benchmark.extras, trajectory, integrator)


def _outputs(study: Study, trajectory: Trajectory, integrator: Integrator) -> scipy_path.Outputs:
    with blaming_the_model(study):
        return scipy_path.outputs(_problem(study), study.benchmark.extras, trajectory, integrator)


@contextlib.contextmanager
def blaming_the_model(study: Study) -> Iterator[None]:
    """Turns an exception in the user's functions into a message with its file and line."""
    try:
        yield
    except NoSolution:
        raise
    except Exception as error:
        if isinstance(error, ValueError) and any(sign in str(error) for sign in ("math domain", "infs or NaNs")):
            raise NoSolution(str(error)) from error  # this trajectory's fault, not the model's
        raise ValueError(study.explain(error)) from error
