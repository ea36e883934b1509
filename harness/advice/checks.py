"""Cases for the cross-check that judge all a model's outputs: states, events, summaries and sensitivities."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import problems
from harness.accuracy import Accuracy, Standard, scaled_error
from harness.accuracy.deterministic import ONE_DIGIT, PROBE_TOLERANCES
from harness.accuracy.standard import MARGIN, rounding_error
from harness.accuracy.stochastic import REPLICA_PATHS, RankStandard
from harness.advice.numpy_paths import Batch
from harness.advice.outputs import outputs_of, side_by_side
from harness.advice.reference import STIFF, Reference, blaming_the_model, ode_reference, tenth_of
from harness.advice.statistics import confirm_statistics
from harness.advice.study import Study
from harness.crosscheck.cases import Case
from solvers import SDE, Solution
from solvers.validation import Array

ODE_ROWS, SDE_PATHS, FEATURE_ROWS = 16, 128, 5
REFERENCE_SECONDS = 30.0
RTOL = {"float64": 1e-8, "float32": 1e-5}
FEATURES = {"bounce": "tsit5", "doses": "rodas4", "tables": "tsit5", "sensitivities": "dp5", "passage": "em"}


@dataclass(frozen=True, eq=False)
class _Question:
    study: Study
    rows: Array
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ModelCase(Case):
    """Every row has an outside answer. `problem` is only a label."""

    question: _Question
    outside: Standard = field(compare=False)

    @property
    def benchmark(self) -> problems.Benchmark:
        return self.question.study.benchmark

    def inputs(self) -> dict[str, Any]:
        study = self.question.study
        study.confirm_same_model()
        arguments = study.arguments(self.question.rows) | {"keep_paths": True}
        return {name: value for name, value in arguments.items() if name != "problem"}

    def settings(self) -> dict[str, Any]:
        return self.question.settings

    def standard(self) -> Standard:
        return self.outside

    def observe(self, solution: Solution) -> Array:
        if solution.ok.all():
            confirm_statistics(self.question.study, self.question.rows, solution)
        outputs = outputs_of(solution)
        if self.question.study.stochastic:
            return _comparable(outputs | {"states": solution.u[:, -1:]})[:, None]
        return side_by_side(outputs)[:, None]


@dataclass(frozen=True, eq=False)
class _OutputStandard(Standard):
    values: Array
    names: tuple[str, ...]  # of each column's output
    limit: float

    def _compare(self, saves: Array) -> Accuracy:
        errors = scaled_error(saves[:, 0], self.values, self.floor)
        median, worst, reason = float(np.median(errors.max(axis=1))), float(errors.max()), ""
        if worst > self.limit:
            name = self.names[errors.max(axis=0).argmax()]
            reason = f"off {self.source} by {worst:.1e} in the {name}, above the limit of {self.limit:.1e}"
        elif median > ONE_DIGIT:
            reason = f"the median error of {median:.1e} leaves no correct digit; if the model is chaotic, shorten tspan"
        return Accuracy(median, worst, self.limit, reason)


class _JitteredRanks(RankStandard):
    """Counts, and the times of events that may not happen, are often tied. A little noise breaks the ties fairly."""

    def _compare(self, saves: Array) -> Accuracy:
        return super()._compare(_jittered(saves, self.floor, self.agreement))


def _jittered(values: Array, floor: float | Array, size: float) -> Array:
    noise = np.random.default_rng(values.shape).standard_normal(values.shape)
    return np.asarray(values + size * (floor + np.abs(values)) * noise)


def _comparable(outputs: Mapping[str, Array]) -> Array:
    return side_by_side({name: np.nan_to_num(values) for name, values in outputs.items()})


def model_cases(study: Study, dtypes: list[str], dt: float | None = None) -> list[Case]:
    """The method that suits the model, at each precision."""
    study.confirm_traceable()
    label = Path(study.model).name
    if study.stochastic:
        return [_sde_case(label, study, dt or study.benchmark.settings["dt"], dtype) for dtype in dtypes]
    if dt:
        raise ValueError("--dt is the step of an SDE; an ODE is checked with adaptive steps")
    reference = ode_reference(study, ODE_ROWS, REFERENCE_SECONDS)
    stiff = reference.stiffness >= STIFF or study.benchmark.equivalent is not None  # a DAE
    return [_ode_case(label, reference, "rodas5p" if stiff else "tsit5", dtype) for dtype in dtypes]


def feature_cases() -> list[Case]:
    """The models of `harness.advice.features`, loaded as a user's would be."""
    cases: list[Case] = []
    for name, method in FEATURES.items():
        study = _Feature(f"{Path(__file__).with_name('features.py')}:{name}", FEATURE_ROWS)
        if study.stochastic:
            cases.append(_sde_case(name, study, 2**-7, "float64"))
        else:
            cases.append(_ode_case(name, ode_reference(study, FEATURE_ROWS, math.inf), method, "float64"))
    return cases


class _Feature(Study):
    @functools.cached_property
    def benchmark(self) -> problems.Benchmark:
        from harness.advice.features import EQUIVALENTS

        return dataclasses.replace(problems.get(self.model), equivalent=EQUIVALENTS.get(self.model.rpartition(":")[2]))


def _ode_case(label: str, reference: Reference, method: str, dtype: str) -> ModelCase:
    """As for the built-in problems, the limit is a digit above what SciPy's workhorse loses per unit of tolerance."""
    rtol = RTOL[dtype]
    settings = {"method": method, "dtype": dtype, "rtol": rtol, "atol": rtol * reference.state_floors}
    gain = reference.conditioning(PROBE_TOLERANCES[1:])
    limit = MARGIN * (gain * (rtol + rounding_error(dtype, 1e3)) + reference.uncertainty)
    rows, outputs = reference.values.shape
    standard = _OutputStandard(
        (rows, 1, outputs), reference.floors, reference.source, limit, reference.values, reference.columns, limit
    )
    question = _Question(reference.study, reference.rows, settings)
    return ModelCase(label, method, rtol, dtype=dtype, n=rows, question=question, outside=standard)


def _sde_case(label: str, study: Study, dt: float, dtype: str) -> ModelCase:
    """Each of our paths is ranked among NumPy's for the same inputs and the same step."""
    problem, extras = study.benchmark.problem, study.benchmark.extras
    assert isinstance(problem, SDE)
    rows, count = np.resize(study.sample(SDE_PATHS), SDE_PATHS), REPLICA_PATHS // SDE_PATHS
    trajectories = study.trajectories(rows)
    last_save = np.ravel(extras.get("saveat", trajectories[0].tspan[1]))[-1:]
    with blaming_the_model(study):
        (outputs,) = Batch(problem, extras, trajectories, count, last_save).run(dt, np.random.default_rng(0))
    if not np.isfinite(outputs["states"]).all():
        raise ValueError(f"{study.model}: plain Euler-Maruyama does not stay finite at dt = {dt:g}; lower --dt")
    ends = _comparable(outputs).reshape(SDE_PATHS, count, -1)
    floors, agreement = tenth_of(np.abs(ends).max(axis=(0, 1))), math.sqrt(np.finfo(dtype).eps)
    shape, ends = (SDE_PATHS, 1, floors.size), _jittered(ends, floors, agreement)
    standard = _JitteredRanks(shape, floors, "NumPy Euler-Maruyama", agreement, np.arange(SDE_PATHS), ends, 0.0)
    question = _Question(study, rows, {"method": "em", "dtype": dtype, "dt": dt})
    return ModelCase(label, "em", dt, fixed=True, dtype=dtype, n=SDE_PATHS, question=question, outside=standard)
