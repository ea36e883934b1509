"""The times of a solve, worked out on the host in float64, as the inputs that the clocks read.

Every array is rows x (1 or trajectories).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers.errors import warn
from solvers.memo import by_value
from solvers.request import DEFAULT_MAX_STEPS, MOST_STEPS, Request
from solvers.stepping.clock import Timing
from solvers.stepping.legs import NEVER, Legs
from solvers.traced_model import Model
from solvers.tracing.graph import ordered
from solvers.tracing.trace import TIME
from solvers.validation import Array

_EPS = float(np.finfo(float).eps)
_FEW_SAVES = 32  # each costs half a step more, where checking the interpolant adds a quarter to every step


class Settings(NamedTuple):
    """What a timetable needs of a request, beside its arrays of times."""

    dtype: str
    dt: float | None
    first_step: float | None
    max_step: float | None
    max_steps: int | None
    events: tuple[str, ...]
    windows: tuple[tuple[float, float], ...]
    is_stiff: bool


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
        request.method.family == "stiff",
    )
    # Trajectories x saves or stops is too much to keep.
    make = Timetable if request.t0.size > 1 or request.stops_vary else _shared_timetable
    timetable = make(settings, request.t0, request.t1, request.saveat, request.tstops, *request.schedules)
    if timetable.lost_stop is not None:
        _warn(f"{request.dtype} cannot tell the stop at t = {timetable.lost_stop:g} from its neighbour", request.dtype)
    return timetable


class Timetable:
    def __init__(
        self, settings: Settings, t0: Array, t1: Array, saveat: Array | None, tstops: Array, *schedules: Array | None
    ) -> None:
        """A timed event's schedule has its times, and then each of its values."""
        self.settings = settings
        self.lost_stop: float | None = None
        self.saves: Array = t1[None] if saveat is None else saveat
        timed = {i: schedule for i, schedule in enumerate(schedules) if schedule is not None}
        columns = max(x.shape[-1] for x in (t0, tstops, *timed.values()))
        t0, t1 = np.broadcast_to(t0, (1, columns)), np.broadcast_to(t1, (1, columns))
        self.direction = np.where(t1 < t0, -1.0, 1.0)
        self.duration = abs(t1 - t0)
        # Times closer than this are one time: the host's rounding, or what the clock cannot tell apart.
        self.rounding = 4 * _EPS * (abs(t0) + abs(t1))
        if settings.dt is None and (self.duration > np.finfo(settings.dtype).max).any():
            raise ValueError(f"tspan is too long for {settings.dtype}")
        self.inputs: dict[str, Array] = {"t0": t0, "t1": t1, "direction": self.direction}

        self.blurs_time = (
            (float(np.finfo(settings.dtype).eps) * abs(t0) > 1e-3 * self.duration) & (self.duration > 0)
        ).any()
        self.inputs["save_time"] = self.saves
        has_stops = self._plan_legs(tstops, timed)
        targets = self.duration if saveat is None else self._targets()
        self.slots = len(targets)
        if settings.dt is None:
            self.inputs["slots"] = np.array([[self.slots]])
            self.inputs |= {"target": targets, "max_steps": np.array([[settings.max_steps or DEFAULT_MAX_STEPS]])}
            self.inputs["max_step"] = np.array([[settings.max_step or np.inf]])
            self.inputs["first_step"] = np.array([[settings.first_step or 0.0]])
        else:
            self._count_steps(settings.dt, targets)
        self.inputs["limit_is_default"] = np.array([[int(settings.max_steps is None)]])
        saves_between_steps = settings.is_stiff and bool(((targets > 0) & (targets < self.duration)).any())
        self.timing = Timing(
            adaptive=settings.dt is None,
            chooses_first_step=settings.first_step is None,
            has_stops=has_stops,
            has_saves=saveat is not None,
            saves_between_steps=saves_between_steps,
            can_land_on_saves=saves_between_steps and settings.dt is None and self._can_land_on(targets),
            has_many_saves=settings.dt is None and len(targets) > _FEW_SAVES,
            spans_vary=t0.size > 1,
            saves_vary=targets.shape[1] > 1,
        )

    def _can_land_on(self, targets: Array) -> bool:
        """A stiff step divides by its length, so none may be next to zero."""
        too_early = (targets > 0) & (targets < np.sqrt(np.finfo(self.settings.dtype).tiny))
        return len(targets) <= _FEW_SAVES and not too_early.any()

    def check_resolution(self, model: Model) -> None:
        """Warn if the model reads a time that the precision rounds by more than a thousandth of the span."""
        if not self.blurs_time:
            return
        if TIME in ordered(model.continuous_expressions):
            dtype = self.settings.dtype
            _warn(f"the model depends on t, which {dtype} holds too coarsely over tspan", dtype)

    def _elapsed(self, times: Array) -> Array:
        elapsed: Array = self.direction * (times - self.inputs["t0"])
        return elapsed

    def _plan_legs(self, tstops: Array, timed: dict[int, Array]) -> bool:
        settings, t0, t1 = self.settings, self.inputs["t0"], self.inputs["t1"]
        groups = [*(schedule[0] for schedule in timed.values()), tstops, np.reshape(settings.windows, (-1, 1))]
        if not (timed or any(group.size for group in groups)):
            self.inputs |= {"leg_start": t0, "leg_end": self.duration}
            self.inputs |= {"earliest": np.minimum(t0, t1), "latest": np.maximum(t0, t1)}
            return False

        groups.append(np.full((1, 1), np.nan))  # so that there is at least one
        stops = np.concatenate([np.broadcast_to(group, (len(group), t0.size)) for group in groups])
        legs = Legs(stops, t0, t1, self.rounding, settings.dtype)
        self.inputs |= legs.inputs
        self.lost_stop = legs.lost_stop
        numbers = np.split(legs.number, np.cumsum([len(group) for group in groups]))
        if timed:
            self._plan_queue(timed, np.concatenate(numbers[: len(timed)]))
        return True

    def _plan_queue(self, timed: dict[int, Array], legs: Array) -> None:
        """The occurrences of all events in the order in which each trajectory meets them, then two that never come."""
        order = np.argsort(legs, axis=0, kind="stable")

        def in_order(rows: Array, afterwards: float = 0) -> Array:
            rows = np.take_along_axis(np.broadcast_to(rows, legs.shape), order, axis=0)
            return np.pad(rows, ((0, 2), (0, 0)), constant_values=afterwards)

        def field(k: int) -> Array:
            """Of the schedules, with zeros for those that have fewer."""
            parts = [np.broadcast_to(x[k] if k < len(x) else 0, (x.shape[1], legs.shape[1])) for x in timed.values()]
            return in_order(np.concatenate(parts))

        events = in_order(np.repeat(list(timed), [x.shape[1] for x in timed.values()])[:, None])
        due = self.inputs["queue_leg"] = in_order(legs, NEVER)
        self.inputs["queue_event"] = events.astype(float)
        self.inputs |= {f"queue_value{k}": field(1 + k) for k in range(max(map(len, timed.values())) - 1)}
        repeated = (due[1:] == due[:-1]) & (due[1:] != NEVER) & (events[1:] == events[:-1])
        # With values, they are two different things that happen together.
        repeated &= np.isin(events[1:], [i for i, schedule in timed.items() if len(schedule) == 1])
        if repeated.any():
            name, time = self.settings.events[events[1:][repeated][0]], field(0)[1:][repeated][0]
            raise ValueError(f"events[{name!r}] has the time {time:g} twice, as far as {self.settings.dtype} can tell")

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
