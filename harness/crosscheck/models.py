"""The workloads that check a model file or a sweep. Every row of one has an outside answer."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import problems
from harness.accuracy.reference import calibrate, reference_for
from harness.crosscheck.cases import Case, select_cases
from harness.workload import Workload
from problems import own
from problems.own.ensemble import Ensemble

ODE_ROWS, SDE_PATHS, FEATURE_ROWS = 16, 128, 5
REFERENCE_SECONDS = 20.0
LOADED_SAVES = (0.0013, 0.0314, 0.2718, 0.5772, 1.0)  # shares of the span
RTOL = {"float64": 1e-8, "float32": 1e-5}
FEATURES_FILE = Path(__file__).with_name("features.py")
FEATURES = {"bounce": "tsit5", "doses": "rodas4", "tables": "tsit5", "sensitivities": "dp5", "passage": "em"}


def cases_of(names: Sequence[str] | None, quick: bool) -> list[Case | Workload]:
    """For these problems, from the catalogue or from files, or else for the catalogue."""
    cases: list[Case | Workload] = [] if names else [*select_cases(None, quick)]
    for name in [names] if isinstance(names, str) else names or ():
        cases += model_cases(Ensemble.of(name), ["float64"]) if own.is_file(name) else select_cases([name], quick)
    return cases


def model_cases(ensemble: Ensemble, dtypes: Sequence[str], dt: float | None = None) -> list[Workload]:
    """The method that suits the model, at each precision."""
    ensemble.confirm_traceable()
    if ensemble.stochastic:
        return [_sde_case(ensemble, dt or ensemble.loaded.settings["dt"], dtype) for dtype in dtypes]
    if dt:
        raise ValueError("--dt is the step of an SDE; an ODE is checked with adaptive steps")
    if ensemble.loaded.problem.constants:  # a loaded file names no saves, and its end may be at rest
        ensemble = ensemble.setting(saveat=np.interp(LOADED_SAVES, (0, 1), ensemble.loaded.problem.tspan))
    solvable = _solvable_sample(ensemble, ODE_ROWS)
    method = "rodas5p" if solvable.benchmark.family == "stiff" else "tsit5"
    return [_ode_case(solvable, method, dtype) for dtype in dtypes]


def feature_cases() -> list[Workload]:
    """The models of `harness.crosscheck.features`, loaded as a user's would be."""
    cases = []
    for name, method in FEATURES.items():
        ensemble = _Feature(f"{FEATURES_FILE}:{name}", FEATURE_ROWS)
        if ensemble.stochastic:
            case = _sde_case(ensemble, 2**-7, "float64")
        else:
            case = _ode_case(_solvable_sample(ensemble, FEATURE_ROWS), method, "float64")
        cases.append(dataclasses.replace(case, problem=name))
    return cases


def gradient_cases() -> list[Workload]:
    """Two with closed forms, a non-stiff and a stiff one, and one with enough parameters for reverse mode."""
    cases = []
    for name in ("absorption", "rebound"):
        sample = _solvable_sample(_Feature(f"{FEATURES_FILE}:{name}", FEATURE_ROWS), FEATURE_ROWS)
        cases.append(dataclasses.replace(_ode_case(sample, "tsit5", "float64"), problem=name))
    for name, method, rtol in (("lorenz", "tsit5", 1e-8), ("robertson", "rodas5p", 1e-6), ("neural:6", "tsit5", 1e-8)):
        cases.append(Workload.on(Ensemble(name, FEATURE_ROWS), method, "float64", FEATURE_ROWS, rtol))
    return [case.differentiated() for case in cases]


class _Feature(Ensemble):
    @functools.cached_property
    def loaded(self) -> problems.Benchmark:
        from harness.crosscheck.features import CLOSED_FORMS, EQUIVALENTS

        name = self.model.rpartition(":")[2]
        outside: dict[str, Any] = {"equivalent": EQUIVALENTS.get(name), "closed_form": CLOSED_FORMS.get(name)}
        return dataclasses.replace(problems.get(self.model), **outside)


def _solvable_sample(ensemble: Ensemble, count: int) -> Ensemble:
    """Those of `count` rows that the outside solver gets through in time."""
    rows = ensemble.sample(count)
    trajectories = ensemble.trajectories(rows)
    if not ensemble.benchmark.calibrated:
        ensemble = ensemble.changed(**calibrate(ensemble.benchmark, trajectories, REFERENCE_SECONDS / 2).fields)
    sample = dict(zip(rows, trajectories, strict=True))
    return ensemble.only(reference_for(ensemble.benchmark, sample, REFERENCE_SECONDS).rows)


def _ode_case(sample: Ensemble, method: str, dtype: str) -> Workload:
    return Workload.on(sample, method, dtype, sample.benchmark.sample_size, RTOL[dtype])


def _sde_case(ensemble: Ensemble, dt: float, dtype: str) -> Workload:
    paths = ensemble.only(np.resize(ensemble.sample(SDE_PATHS), SDE_PATHS))
    return Workload.on(paths, "em", dtype, SDE_PATHS, dt, fixed=True)
