"""Compares a solution's statistics of the ensemble, and its misfits, with NumPy's, on the paths that it kept."""

from __future__ import annotations

from typing import Any

import numpy as np

from harness.accuracy.timeline import bound
from problems.own.rows import Rows
from solvers import ODE, SDE, Solution, Summary
from solvers.inspection import ALONG_PATH, events_of
from solvers.validation import Array

ROUNDINGS = 100  # between the compiled expression and the user's own


def confirm_statistics(problem: ODE | SDE, ensemble: Rows, solution: Solution) -> None:
    """Raises a `ValueError` that names the first one that differs."""
    events = events_of(problem, ensemble.extras)
    for name, summary in ensemble.extras.get("summaries", {}).items():
        if summary.kind in ALONG_PATH:
            continue
        functions = [bound(problem, summary.of, ensemble.one(row).params) for row in range(len(solution.u))]
        times = np.broadcast_to(solution.t, solution.u.shape[:2]).astype(float)
        if stops := [
            solution.events[key].t[:, [event.stops_at - 1]] for key, event in events.items() if event.terminal
        ]:
            end = np.fmin.reduce(stops)  # a stopped trajectory's later saves hold its last state
            times = np.where((times - end) * (times[:, -1:] - times[:, :1]) > 0, end, times)
        with np.errstate(all="ignore"):
            values = np.array(
                [
                    list(map(of, t, path.astype(np.result_type(path, float))))
                    for of, t, path in zip(functions, times, solution.u, strict=True)
                ]
            )
        slack = ROUNDINGS * np.finfo(solution.u.dtype).eps * np.abs(values).max(axis=(0, 1)) + 1e-30
        finite = np.isfinite(values).all(axis=0)  # elsewhere some trajectories are left out
        if summary.kind == "squares":
            agrees = _is_the_misfit(summary, solution.summaries[name], values, slack)
        else:
            agrees = bool(_agrees(summary, solution.summaries[name], values, slack)[..., finite].all())
        if not agrees:
            raise ValueError(f"the summary {name!r} differs from NumPy's {summary.kind} of the saved paths")


def _is_the_misfit(summary: Any, found: Array, values: Array, slack: Array) -> bool:
    observed, weights = np.broadcast_arrays(summary.observations.values, summary.observations.weights)
    observed, weights = (x.reshape(-1, *values.shape[1:]) for x in (observed, weights))
    low, high = (
        np.nansum(weights * np.maximum(abs(values - observed) + x, 0) ** 2, axis=(1, 2)) for x in (-slack, slack)
    )
    return bool(((low <= found) & (found <= high)).all())


def _agrees(summary: Summary, found: Any, values: Array, slack: Array) -> Array:
    """`values` is trajectories x saves x entries; the result ends in saves x entries."""
    shape = values.shape[1:]
    if summary.kind == "moments":
        ours = [found.mean.reshape(shape), np.sqrt(found.squared_deviations / found.count).reshape(shape)]
        return np.asarray(abs(np.array(ours) - [values.mean(axis=0), values.std(axis=0)]) <= slack)
    if summary.kind == "quantiles":
        exact = np.quantile(values, summary.levels, axis=0, method="inverted_cdf")
        return np.asarray(abs(found.values.reshape(exact.shape) - exact) <= summary.relative_error * abs(exact) + slack)
    counts = np.column_stack([found.below.ravel(), found.counts.reshape(-1, summary.bins)])
    below_edge = counts.cumsum(axis=1).T.reshape(-1, *shape)
    edges = np.linspace(*summary.range, summary.bins + 1)
    fewest, most = (np.array([(values < edge + side * slack).sum(axis=0) for edge in edges]) for side in (-1, 1))
    return np.asarray((fewest <= below_edge) & (below_edge <= most))
