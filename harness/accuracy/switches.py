"""The times at which a model jumps or has a narrow peak, so that the outside solver steps over none.

They are found by search on a grid, which shares nothing with the way that our solver finds them.
"""

from __future__ import annotations

import warnings

import numpy as np

from problems.own.rows import Trajectory
from solvers import ODE
from solvers.inspection import Inspection, Scalars
from solvers.validation import Array

GRID = 2**14  # intervals
ROUNDS = 8  # of searching beside the edges that were found
MOST_EDGES = 20_000
NARROW = 0.1  # of the span: an adaptive step may pass over a narrower pulse unawares


def switches_of(problem: ODE, trajectory: Trajectory) -> Array | None:
    """None if the model does not depend on time."""
    arguments = trajectory.arguments() | {"summaries": None, "sensitivities": None, "method": "rodas5p"}
    try:
        with warnings.catch_warnings(action="ignore"):
            inspection = Inspection(problem, **arguments)
    except (TypeError, ValueError):  # a peer may solve what we cannot trace
        return np.empty(0)
    if not inspection.reads_time:
        return None
    levels, terms = inspection.forcing()
    grid = np.linspace(min(trajectory.tspan), max(trajectory.tspan), GRID + 1)
    return np.union1d(_edges(levels, grid), _narrow_peaks(terms, grid))


def _table(scalars: Scalars, times: Array) -> Array:
    """Expressions x times."""
    values = [np.broadcast_to(value, times.shape) for value in scalars.evaluate(times, None, {})]
    return np.nan_to_num(np.array(values, float).reshape(len(values), times.size))


def _edges(levels: Scalars, grid: Array) -> Array:
    """Each level is watched alone, so both edges of a pulse are found, however narrow it is."""
    edges = np.empty(0)
    for _ in range(ROUNDS):
        table = _table(levels, grid)
        changes = (table[:, 1:] != table[:, :-1]).any(axis=0) & (np.nextafter(grid[:-1], np.inf) < grid[1:])
        if not changes.any() or edges.size > MOST_EDGES:
            break
        low, high, at_low = grid[:-1][changes], grid[1:][changes], table[:, :-1][:, changes]
        for _ in range(64):
            middle = (low + high) / 2
            same = (_table(levels, middle) == at_low).all(axis=0)
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        edges, grid = np.union1d(edges, high), np.unique(np.concatenate([grid, low, high]))
    return edges


def _narrow_peaks(terms: Scalars, grid: Array) -> Array:
    """Of smooth pulses. A term that oscillates all along is hard to miss, and has none."""
    peaks = [np.empty(0)]
    for values in _table(terms, grid):
        height = np.abs(values - np.median(values))
        raised = height > 1e-3 * height.max()
        if raised.mean() > 0.5:
            continue
        starts, ends = np.flatnonzero(np.diff(raised, prepend=False, append=False)).reshape(-1, 2).T
        narrow = [(a, b) for a, b in zip(starts, ends, strict=True) if b - a < NARROW * GRID]
        peaks.append(grid[[a + int(height[a:b].argmax()) for a, b in narrow]])
    return np.concatenate(peaks)
