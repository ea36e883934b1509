"""A model's ensemble and its reference, which is a file that another machine can use. This runs in a worker."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import problems
from harness.accuracy.cache import read_arrays, write_arrays
from harness.accuracy.integrators import NoSolution
from harness.accuracy.outputs import Outputs
from harness.accuracy.outside import outside_for
from harness.accuracy.reference import Reference, reference_for, uncertainty_of
from harness.experiments.corpus.files import ModelFile
from harness.experiments.corpus.scatter import DISTINCT, Scatter, scatter_for
from harness.workers import contenders
from harness.workload import Workload
from problems.own.ensemble import Ensemble
from solvers import ODE

__all__ = ["JUDGED", "Question", "question_for"]

FORMAT = 1
JUDGED = 4  # trajectories that the reference answers
SAVES = 21
FLOOR = 1e-3  # of each state's peak


@dataclass(frozen=True, eq=False)
class Question:
    """What every contender is asked for one model. `unjudged` says why there is no reference."""

    id: str
    states: int
    ensemble: Ensemble
    saves: int
    largest_floor: float = 1.0
    reference: Reference | None = None
    uncertainty: float = np.inf
    unjudged: str = ""
    unsupported: Mapping[str, str | None] | None = None  # by peer

    def workload(self, method: str, rtol: float, n: int) -> Workload:
        steps: dict[str, Any] = {"rtol": rtol, "atol": rtol * self.largest_floor}
        return Workload(self.id, method, "float64", n, **steps, saves=self.saves, source=self.ensemble)


def question_for(model: ModelFile, end: float, folder: Path, modules: Mapping[str, str]) -> Question:
    """Raises a `ValueError` if the model is refused. `modules` are the peers'."""
    warnings.simplefilter("ignore")
    name, path = model.name(end), folder / f"{model.digest}-{end:g}.npz"
    problem = problems.get(name).problem
    if not isinstance(problem, ODE):
        raise ValueError("the corpus benchmark takes no SDE")
    stored = read_arrays(path)
    if stored is not None and (stored["format"] != FORMAT or tuple(stored["states"]) != problem.states):
        stored = None
    scatter = Scatter(tuple(stored["varied"].tolist()), stored["table"]) if stored else None
    scatter = scatter or scatter_for(problem, model.digest)
    ensemble = Ensemble.of(name)
    ensemble = (ensemble if ensemble.survey.varies else Ensemble(name, DISTINCT, scatter)).states_only()
    if "saveat" not in ensemble.loaded.extras:
        ensemble = ensemble.setting(saveat=np.linspace(*problem.tspan, SAVES))
    ensemble.confirm_traceable()
    rows = np.arange(DISTINCT) if ensemble.sweep else np.resize(ensemble.sample(DISTINCT), DISTINCT)
    ensemble = ensemble.only(rows).changed(family="stiff", calibrated=True)
    if stored is None:
        asked: dict[str, Any] = {
            "format": FORMAT,
            "states": problem.states,
            "varied": scatter.names,
            "table": scatter.table,
        }
        stored = {key: np.asarray(value) for key, value in (asked | _answer(ensemble)).items()}
        write_arrays(path, stored)

    question = Question(model.id, len(problem.states), ensemble, np.shape(ensemble.benchmark.extras["saveat"])[-1])
    if "unjudged" in stored:
        return replace(question, unjudged=str(stored["unjudged"]))
    floors, source = stored["floors"], str(stored["source"])
    question = replace(
        question,
        ensemble=ensemble.changed(floor=floors),
        largest_floor=float(floors.max()),
        reference=Reference(np.arange(JUDGED), {"states": stored["saves"]}, {"states": floors}, source, 0.0, {}),
        uncertainty=float(stored["uncertainty"]),
    )
    # A peer with only one kind of method is asked again when it builds.
    workloads = [question.workload(method, 1e-6, 2) for method in ("rodas5p", "tsit5")]
    reasons = {
        peer: [contenders.why_unsupported(peer, workload, modules) for workload in workloads] for peer in modules
    }
    return replace(question, unsupported={peer: both[1] and both[0] for peer, both in reasons.items()})


def _answer(ensemble: Ensemble) -> Outputs:
    benchmark = ensemble.benchmark
    rows = Workload("", "rodas5p", "float64", JUDGED, rtol=1.0, atol=1.0, source=ensemble).rows()
    sample = {row: rows.one(row) for row in range(JUDGED)}
    try:
        outside = outside_for(benchmark, sample[0])
        peaks = np.max([outside.survey(trajectory)["peaks"] for trajectory in sample.values()], axis=0)
        floors = FLOOR * np.where(peaks > 0, peaks, peaks[peaks > 0].min(initial=1.0))
        benchmark = replace(benchmark, floor=floors)
        reference = reference_for(benchmark, sample)
        for reason in reference.failures.values():
            raise NoSolution(reason)
    except (NoSolution, ValueError) as error:
        return {"unjudged": np.array(f"the reference fails: {str(error).removeprefix(f'{benchmark.name}: ')}")}
    uncertainty = uncertainty_of(reference, benchmark, sample)
    facts = {"floors": floors, "source": np.array(reference.source), "uncertainty": np.array(uncertainty)}
    return {"saves": reference.outputs["states"], **facts}
