"""Cuts each trajectory's span into legs at its stops. Every array is rows x (1 or trajectories)."""

from __future__ import annotations

import numpy as np

from solvers.validation import Array

NEVER = 2**31 - 1  # the leg of a stop outside the span


class Legs:
    """Stops that differ only by rounding are one. A trajectory with fewer stops has empty legs at its end.

    `number` has the leg that begins at each of `stops`, and `inputs` what the clocks read about each leg.
    """

    def __init__(self, stops: Array, t0: Array, t1: Array, rounding: Array, dtype: str) -> None:
        self._dtype, clock_eps = dtype, 4 * float(np.finfo(dtype).eps)
        direction, duration = np.where(t1 < t0, -1.0, 1.0), abs(t1 - t0)
        unsorted = direction * (stops - t0)
        order = np.argsort(unsorted, axis=0, kind="stable")
        elapsed, times = (np.take_along_axis(x, order, axis=0) for x in np.broadcast_arrays(unsorted, stops))

        at_start = abs(elapsed) <= rounding
        at_end = ~at_start & (abs(elapsed - duration) <= rounding + clock_eps * duration)
        inside = (elapsed > 0) & (elapsed < duration) & ~at_start & ~at_end
        gaps = np.diff(np.where(inside, elapsed, np.nan), axis=0, prepend=np.nan)
        merged = gaps <= rounding + clock_eps * elapsed
        first = inside & ~merged
        last = inside & ~np.roll(merged, -1, axis=0)
        lost = (merged & (gaps > rounding)) | (at_end & (abs(elapsed - duration) > rounding))
        self.lost_stop = float(times[lost][0]) if lost.any() else None

        count = first.sum(axis=0, keepdims=True)
        number = np.select([at_start, inside, at_end], [0, np.cumsum(first, axis=0), count + 1], NEVER)
        self.number = np.empty_like(number)
        np.put_along_axis(self.number, order, number, axis=0)

        def per_leg(values: Array, which: Array, at_the_end: Array) -> Array:
            rows = np.repeat(at_the_end, count.max() + 2, axis=0)  # one more, read after the last arrival
            rows[number[which] - 1, np.nonzero(which)[1]] = values[which]
            return rows

        stop = per_leg(times, first, t1)
        ends = per_leg(self._beside(times, -direction), first, self._beside(t1, -direction, at_end.any(axis=0)))
        later_starts = per_leg(self._beside(times, direction), last, self._beside(t1, direction, at_end.any(axis=0)))
        starts = np.concatenate([self._beside(t0, direction, at_start.any(axis=0)), later_starts[:-1]])
        self.inputs = {
            "stop": stop,
            "leg_start": np.concatenate([t0, stop[:-1]]),
            "leg_end": per_leg(elapsed, first, duration),
            "earliest": np.minimum(starts, ends),
            "latest": np.maximum(starts, ends),
        }

    def _beside(self, times: Array, towards: Array, nudged: Array | np.bool_ | bool = True) -> Array:
        with np.errstate(over="ignore"):
            rounded = times.astype(self._dtype)
        return np.where(nudged, np.nextafter(rounded, (towards * np.inf).astype(self._dtype)), rounded)
