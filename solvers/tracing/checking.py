"""Compares a trace with the function that it came from, at points from across a solve."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from solvers.errors import TraceError
from solvers.tracing.batched import evaluate_batch
from solvers.tracing.graph import Node
from solvers.validation import Array

_FEWEST_POINTS, _MOST_ROWS = 12, 32
_SPREADS = (0.0, 0.1, 0.9, 3.0)  # how far a point's states are from u0, relative to their size
_RTOL = 1e-6  # a model may hold some of its numbers in float32
_TRIALS = 8


class Point(NamedTuple):
    row: int
    t: float
    u: Array


def points_across(u0: Array, t0: Array, t1: Array, parameters: Iterable[Array]) -> list[Point]:
    """The first trajectory's start, then times across the span in the rows that hold each input's extremes.

    The arrays are elements x (1 or trajectories).
    """
    chance = random.Random(0)  # np.random is slow to import
    rows = telling_rows([*parameters, t0, t1, u0])
    count = max(_FEWEST_POINTS, 2 * len(rows))
    points = []
    for i in range(count):
        row = rows[i % len(rows)]
        start, end, u = at_row(t0, row)[0], at_row(t1, row)[0], at_row(u0, row)
        share, spread = ((i + chance.random()) / count, chance.choice(_SPREADS)) if i else (0.0, 0.0)
        with np.errstate(invalid="ignore"):
            u = u + spread * (np.abs(u) + 0.1) * np.array([chance.uniform(-0.5, 1) for _ in u])
        points.append(Point(row, start + (end - start) * share, u))
    return points


def at_row(array: Array, row: int) -> Array:
    return array[:, min(row, array.shape[1] - 1)].astype(float)


def telling_rows(arrays: Sequence[Array]) -> list[int]:
    n = max(array.shape[1] for array in arrays)
    rows = [0, n - 1, n // 2]
    for array in arrays:
        for values in array[:: len(array) // _MOST_ROWS + 1] if array.shape[1] > 1 else ():
            low, high = values.argmin(), values.argmax()
            if not np.isfinite(values[[low, high]]).all():
                finite = np.isfinite(values)
                low, high = np.where(finite, values, np.inf).argmin(), np.where(finite, values, -np.inf).argmax()
            rows += [int(low), int(high)]
    return list(dict.fromkeys(rows))[: 4 * _MOST_ROWS]


def compare(role: str, node: Node, leaves: Mapping[Node, Array], expected: Array, points: Sequence[Point]) -> None:
    """Refuse a graph that does not give `expected`. The arrays have a row for each point."""
    found = np.broadcast_to(evaluate_batch([node], leaves)[0], expected.shape)
    with np.errstate(all="ignore"):
        # A NaN fails its trajectory, and so is no wrong answer.
        excess = np.where(np.isfinite(expected), abs(found - expected) - _RTOL * abs(expected), 0)
        wrong = excess > 0
        if wrong.any():
            wrong &= ~(excess <= _effect_of_rounding(node, leaves, found))
    if wrong.any():
        i, value = np.argwhere(wrong)[0]
        raise TraceError(
            f"the translation of {role} gives {found[i, value]:.9g} for value {value} at t = {points[i].t:.6g} in "
            f"trajectory {points[i].row}, but the function gives {expected[i, value]:.9g}. It must depend on its "
            "arguments alone (no random numbers, no state kept between calls) and not test their types"
        )


def _effect_of_rounding(node: Node, leaves: Mapping[Node, Array], found: Array) -> Array:
    """How far each value moves when all that it is made from is a little off, which shows any cancellation in it."""
    draw = np.random.default_rng(0).uniform

    def blurred(x: Array) -> Array:
        is_exact = (x == np.round(x)) & (abs(x) < 2**24)  # it may be an index, or be tested for equality
        return np.where(is_exact, x, x * draw(1 - _RTOL / 4, 1 + _RTOL / 4, x.shape))

    gaps = [abs(evaluate_batch([node], leaves, blurred)[0] - found) for _ in range(_TRIALS)]
    largest: Array = np.fmax.reduce(gaps)
    return 4 * np.where(np.isfinite(found), largest, 0)


class Checked:
    """The range of inputs that a trace was checked for, as far as a sample of them shows."""

    def __init__(self) -> None:
        self._range: tuple[Array, Array] | None = None
        self._last: list[bytes] = []

    def ensure(self, inputs: Sequence[Array], check: Callable[[], None], slack: float = 0) -> None:
        """Call `check` unless the range covers `inputs`, which are elements x (1 or trajectories).

        The range may be exceeded by `slack` times each input's largest magnitude.
        """
        samples = [x if x.size < 64 else x[:: len(x) // 64 + 1, :: x.shape[1] // 64 + 1] for x in inputs]
        contents = [x.tobytes() for x in samples]
        if contents == self._last:
            return
        low = np.concatenate([np.fmin.reduce(x, axis=1) if x.shape[1] > 1 else x[:, 0] for x in samples])
        high = np.concatenate([np.fmax.reduce(x, axis=1) if x.shape[1] > 1 else x[:, 0] for x in samples])
        known, margin = self._range, np.zeros(1)
        if slack:
            sizes = [len(x) for x in samples]
            largest = np.fmax.reduceat(np.fmax(abs(low), abs(high)), np.cumsum([0, *sizes[:-1]]))
            margin = slack * np.repeat(np.nan_to_num(largest, posinf=0), sizes)
        if known is None:
            check()
            self._range = low, high
        elif not ((low >= known[0] - margin) & (high <= known[1] + margin) | np.isnan(low)).all():
            check()
            self._range = np.fmin(low, known[0]), np.fmax(high, known[1])
        self._last = contents
