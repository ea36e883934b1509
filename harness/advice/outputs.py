"""What a solve returns for each trajectory, by name, so that all of it can be compared with an outside answer."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from solvers import Solution
from solvers.validation import Array

ABSENT = -1e30  # stands for NaN, as in the time of an event that did not happen


def outputs_of(solution: Solution) -> dict[str, Array]:
    """Each has the trajectories on its first axis."""
    found = {"states": solution.u}
    for name, log in solution.events.items():
        found[f"count of {name}"] = log.count[:, None]
        if log.t.size:
            found[f"times of {name}"] = log.t
    for name, summary in solution.summaries.items():
        if isinstance(summary, np.ndarray):
            found[f"summary {name}"] = summary.reshape(len(summary), -1)
    return found | {f"sensitivities to {name}": values for name, values in solution.sensitivities.items()}


def side_by_side(outputs: Mapping[str, Array]) -> Array:
    """One float64 row per trajectory, with NaN replaced so that it equals itself and nothing else."""
    table = np.column_stack([values.reshape(len(values), -1) for values in outputs.values()]).astype(float)
    return np.where(np.isnan(table), ABSENT, table)
