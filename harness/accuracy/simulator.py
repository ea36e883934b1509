"""An SBML file in libRoadRunner, with some of its values open to change between runs."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.accuracy.integrators import NoSolution
from problems import Benchmark, own
from problems.own.rows import Trajectory
from solvers.validation import Array

MOST_STEPS = 500_000  # between two saves


def simulator_for(benchmark: Benchmark, example: Trajectory) -> Simulator:
    """For the trajectories of an SBML model that set what `example` sets."""
    path, _ = own.split(benchmark.name) or (Path(), "")
    names = (*example.params, *example.u0)
    return _simulator(path.resolve(), benchmark.problem.states, names, path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=2)
def _simulator(path: Path, states: tuple[str, ...], names: tuple[str, ...], _modified: int) -> Simulator:
    return Simulator(path, states, names)


class Simulator:
    """`states` and `names` are spelt as `load_sbml` spells them. Raises `NoSolution` for a model that it refuses.

    Without `names` to change, libRoadRunner gets the file as it is.
    """

    def __init__(self, path: Path, states: Sequence[str], names: Sequence[str] = ()) -> None:
        import roadrunner

        roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
        model, self._handles = _opened(path, names) if names else (str(path), {})
        self._states = list(states)
        try:
            self._runner = roadrunner.RoadRunner(model)
            self._runner.timeCourseSelections = self._states
        except RuntimeError as error:
            raise NoSolution(f"libRoadRunner cannot load it: {_one_line(error)}") from None
        self._model = self._runner.model
        self._integrated = len(self._runner.integrator.getAbsoluteToleranceVector())

    def tune(self, rtol: float, atol: float | Array, max_step: float = 0.0, scaled: bool = False) -> None:
        """`atol` holds for the states as they are. One number may instead be `scaled` by their initial values."""
        integrator, each = self._runner.integrator, np.broadcast_to(atol, len(self._states))
        by_id = {state.strip("[]"): float(value) for state, value in zip(self._states, each, strict=True)}
        ids = [self._model.getStateVectorId(index) for index in range(self._integrated)]
        integrator.relative_tolerance = rtol
        integrator.maximum_time_step, integrator.maximum_num_steps = max_step, MOST_STEPS
        if scaled:
            integrator.absolute_tolerance = atol
        elif ids:
            integrator.absolute_tolerance = [by_id.get(name, max(by_id.values())) for name in ids]

    def run(self, values: Mapping[str, Any], start: float, saves: Sequence[float]) -> Array:
        """Saves x states. The times must rise."""
        for name, value in values.items():
            self._model.setValue(self._handles[name], float(value))
        self._runner.resetAll()
        times = [start, *saves] if saves[0] > start else list(saves)
        try:
            return np.asarray(self._runner.simulate(times=times))[-len(saves) :]
        except RuntimeError as error:
            raise NoSolution(_one_line(error)) from None


def _opened(path: Path, names: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The model's text, and what libRoadRunner calls the value that sets each of `names`."""
    import libsbml

    from problems.sbml.document import read_document

    document = read_document(path)
    if (document.getLevel(), document.getVersion()) == (2, 1):  # which has no initial assignments
        document.setLevelAndVersion(2, 4, False)
    handles = {name: f"init({_open(document.getModel(), name, index)})" for index, name in enumerate(names)}
    return libsbml.writeSBMLToString(document), handles


def _open(model: Any, name: str, index: int) -> str:
    """Edit the model so that a global parameter's initial value sets `name`, and return that parameter's id."""
    import libsbml

    id_ = name.strip("[]")
    model.removeInitialAssignment(id_)
    parameter = model.getParameter(id_)
    if parameter is not None:
        parameter.setValue(1.0)
        return id_
    handle, parameter = f"odefleet_value_{index}", model.createParameter()
    parameter.setId(handle)
    parameter.setValue(1.0)
    parameter.setConstant(True)
    reaction, is_local, local = name.partition(".")
    if is_local:
        law = model.getReaction(reaction).getKineticLaw()
        (law.removeLocalParameter if model.getLevel() > 2 else law.removeParameter)(local)
        law.renameSIdRefs(local, handle)
        return handle
    formula, species = handle, model.getSpecies(id_)
    if species is not None and species.getHasOnlySubstanceUnits() != (name == id_):
        has_size = model.getCompartment(species.getCompartment()).getSpatialDimensionsAsDouble() != 0
        formula += has_size * f" {'/' if name == id_ else '*'} {species.getCompartment()}"
    assignment = model.createInitialAssignment()
    assignment.setSymbol(id_)
    assignment.setMath(libsbml.parseL3FormulaWithModel(formula, model))
    return handle


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:160]
