"""libRoadRunner's answer for a model file, where two tight tolerances give the same one. Answers are cached."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.accuracy.integrators import NoSolution
from harness.accuracy.outputs import scaled_error
from harness.accuracy.simulator import Simulator
from solvers.cache import cached_bytes
from solvers.validation import Array

TIMES = np.linspace(0, 100, 21)
RTOL = 1e-12
ATOLS = (1e-18, 1e-12)  # the second is for models in which a jump from zero defeats the first
LOOSER = 100  # the other run's factor on both
MAX_STEP = 0.1  # of the tighter run alone, so that the two differ if one steps over a brief input
FINE_TIMES = np.linspace(0, 100, 401)  # with events: libRoadRunner sees `time == 2` only at an output time
RELIABLE = 1e-4  # between the two; the tighter is then good to about a hundredth of that


class Reference(NamedTuple):
    values: dict[str, list[float]]  # at `TIMES`; empty if there is no reliable answer
    reason: str = ""


def error(found: Array, expected: Array) -> Array:
    """Relative to the value, but to no less than a thousandth of its peak. Time is the last axis."""
    floor = 1e-3 * abs(expected).max(axis=-1, keepdims=True) + np.finfo(float).tiny
    with np.errstate(all="ignore"):
        return np.nan_to_num(scaled_error(found, expected, floor), nan=np.inf, posinf=np.inf)


def reference(path: Path) -> Reference:
    import roadrunner

    content = path.read_bytes()
    times = FINE_TIMES if b"listOfEvents" in content else TIMES
    recipe = repr((roadrunner.__version__, times.tolist(), RTOL, ATOLS, LOOSER, MAX_STEP, RELIABLE))
    key = recipe + hashlib.sha256(content).hexdigest()
    stored = cached_bytes("roadrunner", key, lambda: json.dumps(_compute(path, times)).encode())
    return Reference(*json.loads(stored))


def known_gap(path: Path) -> str:
    """Why libRoadRunner's answer is not the one that this file describes, if there is such a reason."""
    import libsbml

    from problems.sbml.mathml import DERIVATIVE

    document = libsbml.readSBMLFromFile(str(path))
    if any(DERIVATIVE in each.getAnnotationString() for each in document.getModel().getListOfFunctionDefinitions()):
        return "libRoadRunner evaluates the stand-in body of a function that is marked as a derivative"
    triggers = (event.getTrigger() for event in document.getModel().getListOfEvents())
    for formula in (libsbml.formulaToL3String(each.getMath()) for each in triggers if each and each.isSetMath()):
        for time in map(float, re.findall(r"\btime == ([0-9.]+(?:e[+-]?[0-9]+)?)", formula)):
            if time < TIMES[-1] and time not in FINE_TIMES:
                return f"libRoadRunner steps over the trigger time == {time:g}"
    return ""


def _compute(path: Path, times: Array) -> Reference:
    names = _variables(path)
    if not names:
        return Reference({}, "it is no SBML model with variables")
    for atol in ATOLS:
        if (answer := _two_runs(path, names, times, atol)).values:
            break
    return answer


def _two_runs(path: Path, names: list[str], times: Array, atol: float) -> Reference:
    try:
        looser = _simulate(path, names, times, LOOSER * RTOL, LOOSER * atol, 0.0)
        tight = _simulate(path, names, times, RTOL, atol, MAX_STEP)
    except NoSolution as failure:
        return Reference({}, f"libRoadRunner fails: {failure}")
    if not np.isfinite(tight).all():
        return Reference({}, "libRoadRunner's answer is not finite")
    if not (spread := error(looser, tight).max()) <= RELIABLE:
        return Reference({}, f"libRoadRunner's two answers differ by {spread:.1e}")
    return Reference(dict(zip(names, tight.tolist(), strict=True)))


def _variables(path: Path) -> list[str]:
    """The species, and what rate rules and events change. If there are none, what assignment rules do."""
    import libsbml

    document = libsbml.readSBMLFromFile(str(path))
    model = document.getModel()
    if model is None:
        return []
    names = [species.getId() for species in model.getListOfSpecies()]
    names += [rule.getVariable() for rule in model.getListOfRules() if rule.isRate()]
    names += [each.getVariable() for event in model.getListOfEvents() for each in event.getListOfEventAssignments()]
    return list(dict.fromkeys(names or [rule.getVariable() for rule in model.getListOfRules() if rule.isAssignment()]))


def _simulate(path: Path, names: list[str], times: Array, rtol: float, atol: float, max_step: float) -> Array:
    simulator = Simulator(path, names)
    simulator.tune(rtol, atol, max_step, scaled=True)
    return simulator.run({}, times[0], times.tolist())[np.isin(times, TIMES)].T
