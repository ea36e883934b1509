"""libRoadRunner's answer for a model file, where two tight tolerances give the same one. Answers are cached."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from solvers.cache import cache_folder
from solvers.validation import Array

TIMES = np.linspace(0, 100, 21)
# rtol, atol and the longest step. The limit makes the runs differ if one steps over a brief input.
TIGHT, LOOSER = (1e-12, 1e-18, 0.1), (1e-10, 1e-15, 0.0)
RELIABLE = 1e-5


class Reference(NamedTuple):
    values: dict[str, list[float]]  # at `TIMES`; empty if there is no reliable answer
    reason: str = ""


def error(found: Array, expected: Array) -> Array:
    """Relative to the value, but to no less than a thousandth of its peak. Time is the last axis."""
    size = abs(expected) + 1e-3 * abs(expected).max(axis=-1, keepdims=True)
    with np.errstate(all="ignore"):
        relative = abs(found - expected) / size
    return np.where(found == expected, 0, np.nan_to_num(relative, nan=np.inf, posinf=np.inf))


def reference(path: Path) -> Reference:
    import roadrunner

    recipe = repr((roadrunner.__version__, TIMES.tolist(), TIGHT, LOOSER, RELIABLE))
    file = cache_folder("roadrunner") / f"{hashlib.sha256(recipe.encode() + path.read_bytes()).hexdigest()}.json"
    try:
        return Reference(*json.loads(file.read_text()))
    except (OSError, ValueError):
        answer = _compute(roadrunner, path)
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(answer))
    draft.replace(file)
    return answer


def _compute(roadrunner: Any, path: Path) -> Reference:
    roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
    try:
        names = _variables(path)
        looser, tight = (_simulate(roadrunner.RoadRunner(str(path)), names, *each) for each in (LOOSER, TIGHT))
    except RuntimeError as failure:
        return Reference({}, f"libRoadRunner fails: {' '.join(str(failure).split())[:120]}")
    if not names or not np.isfinite(tight).all():
        return Reference({}, "libRoadRunner's answer is not finite" if names else "the model has no variables")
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


def _simulate(runner: Any, names: list[str], rtol: float, atol: float, max_step: float) -> Array:
    integrator = runner.getIntegrator()
    integrator.relative_tolerance, integrator.absolute_tolerance = rtol, atol
    integrator.maximum_time_step, integrator.maximum_num_steps = max_step, 500_000
    return np.array(runner.simulate(TIMES[0], TIMES[-1], len(TIMES), ["time", *names])).T[1:]
