"""What a solve returns for each trajectory, by name, and how far two such answers are apart."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from solvers import ODE, SDE, Event, Solution
from solvers.inspection import events_of, kind_of
from solvers.validation import Array

Outputs = dict[str, Array]

MOST_NAMED = 64  # outputs of a model; a loaded one has thousands, which its loader's own tests cover


def outputs_of(solution: Solution, problem: ODE | SDE) -> Outputs:
    """Each has the trajectories on its first axis."""
    found = {"states": solution.u}
    for name, log in solution.events.items():
        found[f"count of {name}"] = log.count[:, None]
        if log.t.size:
            found[f"times of {name}"] = log.t
            found[f"states at {name}"] = log.u
    for name, summary in solution.summaries.items():
        if isinstance(summary, np.ndarray):
            found[f"summary {name}"] = summary.reshape(len(summary), -1)
    found |= {f"output {name}": solution[name].reshape(*solution.u.shape[:2], -1) for name in named_outputs(problem)}
    return found | {f"sensitivities to {name}": values for name, values in solution.sensitivities.items()}


def named_outputs(problem: ODE | SDE) -> list[str]:
    return list(problem.outputs) if isinstance(problem, ODE) and len(problem.outputs) <= MOST_NAMED else []


def logged_events(problem: ODE | SDE, extras: Mapping[str, object]) -> dict[str, Event]:
    """Those whose counts and times are compared: all but a loader's bookkeeping."""
    events = events_of(problem, extras).items()
    return {name: event for name, event in events if not (problem.constants and kind_of(event) == "whenever")}


def scaled_error(values: ArrayLike, reference: ArrayLike, floor: float | Array) -> Array:
    """`|values - reference| / (floor + |reference|)`, elementwise and in double precision."""
    reference = np.asarray(reference)
    reference = reference.astype(np.result_type(reference, float), copy=False)
    error: Array = np.abs(np.asarray(values) - reference) / (floor + np.abs(reference))
    return error


def row_errors(found: Mapping[str, Array], reference: Mapping[str, Array], floors: Mapping[str, Array]) -> Outputs:
    """Each row's worst error, for each output that both have.

    NaN, as in the time of an event that did not happen, equals itself and nothing else.
    """
    errors = {}
    for name in (name for name in reference if name in found):
        with np.errstate(invalid="ignore"):
            error = np.nan_to_num(scaled_error(found[name], reference[name], floors[name]), nan=np.inf, posinf=np.inf)
        error[np.isnan(found[name]) & np.isnan(reference[name])] = 0
        errors[name] = error.reshape(len(error), -1).max(axis=1)
    return errors


def floors_of(outputs: Mapping[str, Array], state_floors: float | Array) -> Outputs:
    """The states have their own, and every other column gets a tenth of its largest value."""
    floors = {}
    for name, values in outputs.items():
        largest = np.nan_to_num(np.abs(values)).reshape(-1, values.shape[-1]).max(axis=0)
        floors[name] = np.asarray(state_floors) if name.startswith("states") else tenth_of(largest)
    return floors


def tenth_of(sizes: Array, unit: Array | None = None) -> Array:
    """As powers of ten. What is next to nothing beside `unit`, or else the largest, is taken for rounding."""
    sizes = np.nan_to_num(sizes)
    sizes = np.maximum(sizes, 1e-12 * (sizes.max() if unit is None else unit)) if sizes.any() else sizes + 1
    return np.asarray(10 ** np.round(np.log10(sizes) - 1))
