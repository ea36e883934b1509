"""Reduces each save across the trajectories, on the device, to the statistics that were asked for."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from solvers.solution import on_host
from solvers.statistics import Histogram, Moments, Quantiles, sketch_layout
from solvers.summaries import Summary
from solvers.validation import Array


def inputs_of(index: int, summary: Summary) -> dict[str, float]:
    """The numbers that a summary's part of the program reads."""
    inputs = {f"low{index}": summary.range[0], f"high{index}": summary.range[1], f"bins{index}": summary.bins}
    if summary.window:
        inputs |= {f"window{index}_start": summary.window[0], f"window{index}_end": summary.window[1]}
    if summary.kind == "quantiles":
        inputs |= zip((f"width{index}", f"half{index}"), sketch_layout(summary.relative_error), strict=True)
    return inputs


def describe(xp: Any, summary: Summary, t: Array, shape: tuple[int, ...], rows: Any, ok: Any) -> Any:
    """The statistic of `rows`: saves x the expression's elements x trajectories, holding values or bin numbers."""
    n, full = len(ok), (len(t), *shape)
    if summary.kind == "moments":
        table = on_host(xp.stack([_moments(xp, row, ok) for save in rows for row in save]))
        count, mean, squares = table.T.reshape(3, len(t), -1, *shape)  # a complex expression has two parts
        mean = mean[:, 0] if mean.shape[1] == 1 else mean[:, 0] + 1j * mean[:, 1]
        count = count.min(axis=1).astype(np.int64)
        return Moments(t, count, n - count, mean, squares.sum(axis=1))

    bins = summary.bins + 2 if summary.kind == "histogram" else 2 * sketch_layout(summary.relative_error)[1] + 1
    used, counts = zip(*(_tally(xp, row, ok, bins) for save in rows for row in save), strict=True)
    count = np.reshape([part.sum() for part in counts], full)
    keys = np.concatenate([entry * bins + part for entry, part in enumerate(used)])
    if summary.kind == "quantiles":
        return Quantiles(
            t, count, n - count, np.array(summary.levels), summary.relative_error, keys, np.concatenate(counts)
        )
    table = np.zeros(math.prod(full) * bins, np.int64)
    table[keys] = np.concatenate(counts)
    table = table.reshape(*full, bins)
    edges = np.linspace(*summary.range, summary.bins + 1)
    return Histogram(t, count, n - count, edges, table[..., 1:-1], table[..., 0], table[..., -1])


def _moments(xp: Any, values: Any, ok: Any) -> Any:
    usable = ok & xp.isfinite(values)
    x = xp.where(usable, xp.asarray(values, dtype=xp.float64), 0.0)
    count = xp.asarray(usable.sum(), dtype=xp.float64)
    with np.errstate(invalid="ignore"):
        mean = x.sum() / count
    return xp.stack([count, mean, (xp.where(usable, x - mean, 0.0) ** 2).sum()])


def _tally(xp: Any, numbers: Any, ok: Any, bins: int) -> tuple[Array, Array]:
    """The bins that are not empty, and their counts."""
    numbers = xp.asarray(xp.where(ok & xp.isfinite(numbers), numbers, bins), dtype=xp.int64)
    counts = on_host(xp.bincount(numbers, minlength=bins + 1))[:bins]
    used = np.flatnonzero(counts)
    return used, counts[used]
