"""The times of a solve, worked out on the host in float64, as the inputs that the clocks read.

Every array is rows x (1 or trajectories).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers.errors import warn
from solvers.memo import by_value
from solvers.model import Model
from solvers.request import DEFAULT_MAX_STEPS, MOST_STEPS, Request
from solvers.stepping.clock import Timing
from solvers.tracing.graph import ordered
from solvers.tracing.trace import TIME
from solvers.validation import Array

_EPS = float(np.finfo(float).eps)


class Settings(NamedTuple):
    """What a timetable needs of a request, beside its arrays of times."""

    dtype: str
    dt: float | None
    first_step: float | None
    max_step: float | None
    max_steps: int | None
    events: tuple[str, ...]
    windows: tuple[tuple[float, float], ...]


def timetable_of(request: Request) -> Timetable:
    """Solves with the same times share one timetable, and each gets its warnings."""
    windows = tuple([summary.window for summary in request.summaries.values() if summary.window])
    settings = Settings(
        request.dtype,
        request.dt,
        request.first_step,
        request.max_step,
        request.max_steps,
        tuple(request.events),
        windows,
    )
    event_times = [event.times for event in request.events.values()]
    make = _shared_timetable if request.t0.size == 1 else Timetable  # spans x saves or stops is too much to keep
    timetable = make(settings, request.t0, request.t1, request.saveat, request.tstops, *event_times)
    if timetable.lost_stop is not None:
        _warn(f"{request.dtype} cannot tell the stop at t = {timetable.lost_stop:g} from its neighbour", request.dtype)
    return timetable


class Timetable:
    def __init__(
        self, settings: Settings, t0: Array, t1: Array, saveat: Array | None, tstops: Array, *event_times: Array | None
    ) -> None:
        self.settings, self.lost_stop = settings, None
        t0, t1 = t0[None], t1[None]
        self.direction = np.where(t1 < t0, -1.0, 1.0)
        self.duration = abs(t1 - t0)
        # Times closer than this are one time: the host's rounding, or what the clock cannot tell apart.
        self.rounding = 4 * _EPS * (abs(t0) + abs(t1))
        self.clock_eps = 4 * float(np.finfo(settings.dtype).eps)
        if settings.dt is None and (self.duration > np.finfo(settings.dtype).max).any():
            raise ValueError(f"tspan is too long for {settings.dtype}")
        self.inputs: dict[str, Array] = {"t0": t0, "t1": t1, "direction": self.direction}

        self.blurs_time = ((self.clock_eps / 4 * abs(t0) > 1e-3 * self.duration) & (self.duration > 0)).any()
        self.saves: Array = t1 if saveat is None else saveat
        self.inputs["save_time"] = self.saves
        has_stops = self._plan_legs(tstops, {i: times for i, times in enumerate(event_times) if times is not None})
        targets = self.duration if saveat is None else self._targets()
        self.slots = len(targets)
        if settings.dt is None:
            self.inputs |= {"target": targets, "max_steps": np.array([[settings.max_steps or DEFAULT_MAX_STEPS]])}
            self.inputs["max_step"] = np.array([[settings.max_step or np.inf]])
            self.inputs["first_step"] = np.array([[settings.first_step or 0.0]])
        else:
            self._count_steps(settings.dt, targets)
        self.timing = Timing(
            adaptive=settings.dt is None,
            chooses_first_step=settings.first_step is None,
            has_stops=has_stops,
            has_saves=saveat is not None,
            spans_vary=t0.size > 1,
            saves_vary=targets.shape[1] > 1,
        )

    def check_resolution(self, model: Model) -> None:
        """Warn if the model reads a time that the precision rounds by more than a thousandth of the span."""
        if not self.blurs_time:
            return
        expressions = (model.system.rhs, model.system.noise, *(event.condition for event in model.events))
        if TIME in ordered(node for node in expressions if node is not None):
            dtype = self.settings.dtype
            _warn(f"the model depends on t, which {dtype} holds too coarsely over tspan", dtype)

    def _elapsed(self, times: Array) -> Array:
        elapsed: Array = self.direction * (times - self.inputs["t0"])
        return elapsed

    def _plan_legs(self, tstops: Array, timed: dict[int, Array]) -> bool:
        """Cut the span at the stops. Trajectories with fewer stops get empty legs at the end."""
        settings, t0, t1 = self.settings, self.inputs["t0"], self.inputs["t1"]
        stops = np.concatenate([tstops.ravel(), *timed.values(), *settings.windows])
        if not (stops.size or timed):
            self.inputs |= {"leg_start": t0, "leg_end": self.duration}
            self.inputs |= {"earliest": np.minimum(t0, t1), "latest": np.maximum(t0, t1)}
            return False

        first, last = self._merged(stops)
        elapsed = self._elapsed(first[:, None])
        margin = self.rounding + self.clock_eps * self.duration
        at_start = abs(elapsed) <= self.rounding
        at_end = ~at_start & (abs(elapsed - self.duration) <= margin)
        inside = (elapsed > 0) & (elapsed < self.duration) & ~at_start & ~at_end
        lost = np.maximum((last - first)[:, None], np.where(at_end, abs(elapsed - self.duration), 0)) > self.rounding
        if (lost := (lost & (inside | at_end)).any(axis=1)).any():
            self.lost_stop = first[lost][0]
        order = np.argsort(np.where(inside, elapsed, np.inf), axis=0)

        def per_leg(values: Array, at_the_end: Array) -> Array:
            rows = np.take_along_axis(np.where(inside, values, at_the_end), order, axis=0)
            return np.concatenate([rows, at_the_end, at_the_end])  # one more, read after the last arrival

        def beside(times: Array, towards: Array, nudged: Array | np.bool_ | bool = True) -> Array:
            rounded = times.astype(settings.dtype)
            return np.where(nudged, np.nextafter(rounded, (towards * np.inf).astype(settings.dtype)), rounded)

        forwards = self.direction > 0
        near, far = (np.where(forwards, a[:, None], b[:, None]) for a, b in ((first, last), (last, first)))
        ends = per_leg(beside(near, -self.direction), beside(t1, -self.direction, at_end.any(axis=0)))
        starts = np.concatenate(
            [beside(t0, self.direction, at_start.any(axis=0)), per_leg(beside(far, self.direction), t1)[:-1]]
        )
        stop = per_leg(first[:, None], t1)
        self.inputs |= {
            "stop": stop,
            "leg_start": np.concatenate([t0, stop[:-1]]),
            "leg_end": per_leg(elapsed, self.duration),
        }
        self.inputs |= {"earliest": np.minimum(starts, ends), "latest": np.maximum(starts, ends)}
        for i, times in timed.items():
            due = np.bincount(np.searchsorted(last, times), minlength=last.size)[:, None]
            if (due > 1).any():
                name = settings.events[i]
                raise ValueError(
                    f"events[{name!r}] has the time {first[due.argmax()]:g} twice, as far as {settings.dtype} can tell"
                )
            self.inputs[f"due_at_start{i}"] = (due * at_start).sum(axis=0, keepdims=True)
            self.inputs[f"due{i}"] = per_leg(due, (due * at_end).sum(axis=0, keepdims=True))
        return True

    def _merged(self, stops: Array) -> tuple[Array, Array]:
        """The first and last time of each group of stops that differ only by rounding."""
        stops = np.unique(stops)
        t0 = self.inputs["t0"]
        distance = np.maximum(abs(stops - t0.min()), abs(stops - t0.max()))
        apart = np.diff(stops) > self.rounding.max() + self.clock_eps * distance[1:]
        return stops[np.r_[True, apart][: stops.size]], stops[np.r_[apart, True][: stops.size]]

    def _leg_of(self, elapsed: Array) -> Array:
        """The first leg that ends at or after each time."""
        ends = self.inputs["leg_end"]
        if ends.shape[1] == 1:
            return np.searchsorted(ends[:, 0], elapsed)
        return sum((end < elapsed for end in ends), np.zeros(elapsed.shape, int))

    def _at_leg(self, values: Array, legs: Array) -> Array:
        return np.take_along_axis(values, legs, axis=0)

    def _targets(self) -> Array:
        """The saves as elapsed times, then the end of the span if it is not the last of them."""
        elapsed = self._elapsed(self.saves)
        if (elapsed < -self.rounding).any() or (elapsed > self.duration + self.rounding).any():
            raise ValueError("saveat must lie within tspan")
        if (np.diff(elapsed, axis=0) < 0).any():
            raise ValueError("saveat must be in order, from the start of tspan towards its end")
        elapsed = np.where(elapsed <= self.rounding, 0, elapsed)
        # A save meant for a stop must land on it, to see what happens there.
        end = self._at_leg(self.inputs["leg_end"], self._leg_of(np.minimum(elapsed - self.rounding, self.duration)))
        elapsed = np.where((elapsed > 0) & (end - elapsed <= self.rounding), end, elapsed)
        if (elapsed[-1] < self.duration).any():
            elapsed = np.concatenate([elapsed, np.broadcast_to(self.duration, elapsed[:1].shape)])
            self.inputs["save_time"] = np.concatenate([self.saves, self.saves[-1:]])
        return elapsed

    def _count_steps(self, dt: float, targets: Array) -> None:
        slack = 1e-9 + self.rounding / dt

        def steps_to_cover(length: Array) -> Array:
            return np.where(length > 0, np.maximum(np.ceil(length / dt - slack), 1), 0)

        ends = self.inputs["leg_end"]
        lengths = np.diff(ends, axis=0, prepend=0)
        counts = steps_to_cover(lengths)
        last = np.cumsum(counts, axis=0)
        if last.max() > MOST_STEPS - DEFAULT_MAX_STEPS:
            raise ValueError(f"dt={dt:g} needs {last.max():.3g} steps, more than the limit of about 2 billion")
        last_dt = lengths - (counts - 1) * dt

        leg = self._leg_of(targets)
        into = targets - self._at_leg(ends - lengths, leg)
        step = np.minimum(steps_to_cover(into), self._at_leg(counts, leg))
        length = np.where(step == self._at_leg(counts, leg), self._at_leg(last_dt, leg), dt)
        share = (into - (step - 1) * dt) / length
        on_a_step = (step == 0) | (share >= 1 - slack) | (targets == self._at_leg(ends, leg))
        self.inputs |= {
            "dt": self.direction * dt,
            "last_dt": self.direction * last_dt,
            "first_step_number": last - counts,
            "last_step": last,
            "target_step": self._at_leg(last - counts, leg) + step,
            "target_share": np.where(on_a_step, 1, share),
            "max_steps": np.array([[self.settings.max_steps or last.max() + DEFAULT_MAX_STEPS]]),
        }


_shared_timetable = by_value(Timetable)


def _warn(problem: str, dtype: str) -> None:
    remedy = "use dtype='float64' or count" if dtype == "float32" else "count"
    warn(f"{problem}; {remedy} time from nearer that point")
