"""An SDE ensemble by Euler-Maruyama in NumPy, on the untraced functions, with the model's events and summaries."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.accuracy.timeline import Function, occurrences, stops_of, summaries_along, time_rounding
from problems.own.rows import Trajectory
from solvers import SDE
from solvers.inspection import events_of, kind_of
from solvers.validation import Array


class Batch:
    """`count` paths of each trajectory, on the last axis, whose states are kept at the times `saves`.

    The trajectories must share their times.
    """

    def __init__(self, problem: SDE, trajectories: Sequence[Trajectory], count: int, saves: Array) -> None:
        first = trajectories[0]
        self._problem, self._trajectories, self._count = problem, trajectories, count
        self.tspan, self.saves, self.stops = first.tspan, saves, stops_of(problem, first, saves)
        self.u0 = np.repeat([trajectory.start(problem) for trajectory in trajectories], count, axis=0).T
        self.events, self.summaries, self.is_vectorised = events_of(problem, first.extras), summaries_along(first), True
        if any(kind_of(event) == "whenever" for event in self.events.values()):
            raise ValueError("there is no outside answer for an SDE with Event.whenever")
        with np.errstate(all="ignore"):
            self.drift, self.diffusion = self.over(problem.drift), self.over(problem.diffusion)
            self.conditions = {k: self.over(e.condition) for k, e in self.events.items() if e.times is None}
            self.actions = {k: self.over(e.action) for k, e in self.events.items() if e.action and e.times is None}
            self.of = {name: self.over(summary.of) for name, summary in self.summaries.items()}
            self.timed_action = functools.cache(lambda name, values: self.over(self.events[name].action, dict(values)))
            self._noise_shape = self.diffusion(self.tspan[0], self.u0).shape[-2:]

    def over(self, function: Any, values: Mapping[str, Any] | None = None) -> Function:
        """The function over all paths: in one call if the model gives the same that way. None is the state itself."""
        if function is None:
            return lambda t, u: u
        each = [{**trajectory.params, **(values or {})} for trajectory in self._trajectories]
        calls = [call for params in each for call in [self._problem.bound(function, params)] * self._count]

        def one_by_one(t: float, u: Array) -> Array:
            results = [np.atleast_1d(call(t, state.copy())) for call, state in zip(calls, u.T, strict=True)]
            return np.stack(results, axis=-1).astype(float)

        t, probe = self.tspan[0], self.u0 + np.random.default_rng(0).random(self.u0.shape) / 100
        expected = one_by_one(t, probe)
        with contextlib.suppress(TypeError, ValueError, IndexError):  # `if`, `math` and the like need single numbers
            columns = {name: self._column([params[name] for params in each]) for name in each[0]}
            call = self._problem.bound(function, columns)

            def at_once(t: float, u: Array) -> Array:
                return _fill(np.empty_like(expected), call(t, u))

            if np.allclose(at_once(t, probe.copy()), expected, rtol=1e-12, atol=0):
                return at_once
        self.is_vectorised = False
        return one_by_one

    def _column(self, values: Sequence[Any]) -> Any:
        shared = all(value is values[0] for value in values)
        return values[0] if shared else np.repeat(values, self._count, axis=0).T

    def run(self, dt: float, random: np.random.Generator, halved: bool = False) -> list[dict[str, Array]]:
        """The outputs at steps of `dt`; with `halved`, also those of the same Brownian paths at half the step."""
        with np.errstate(all="ignore"):
            walks = [_Walk(self) for _ in range(1 + halved)]
            for start, end in itertools.pairwise(self.stops):
                count = max(math.ceil((end - start) / dt - 1e-9), 1)
                times = [math.nextafter(start, end), *(start + dt * np.arange(1, count)).tolist(), end]
                for t, after in itertools.pairwise(times):
                    parts = math.sqrt((after - t) / len(walks)) * random.standard_normal(
                        (len(walks), *self._noise_shape)
                    )
                    walks[0].step(t, after, parts.sum(axis=0))
                    if halved:
                        walks[1].step(t, (t + after) / 2, parts[0])
                        walks[1].step((t + after) / 2, after, parts[1])
                for walk in walks:
                    walk.arrive(end)
            return [walk.outputs() for walk in walks]


def share_times(trajectories: Sequence[Trajectory]) -> bool:
    """Rows that are cut from shared times keep the same objects."""
    first = trajectories[0]
    return all(
        other.tspan == first.tspan and all(other.extras[name] is first.extras[name] for name in first.extras)
        for other in trajectories
    )


def _fill(out: Array, value: Any) -> Array:
    """Nested lists may mix constants with arrays over the paths."""
    if isinstance(value, list | tuple):
        for part, entry in zip(out, value, strict=True):
            _fill(part, entry)
    else:
        out[...] = value
    return out


class _Walk:
    """An event is timed on the chord of its step, and acts at the step's end."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self._u = batch, batch.u0.copy()
        size, start = self._u.shape[1], batch.tspan[0]
        self._running, self._end = np.ones(size, bool), np.full(size, batch.tspan[1])
        self._counts = {name: np.zeros(size, int) for name in batch.events}
        self._times = {name: np.full((event.record, size), np.nan) for name, event in batch.events.items()}
        self._totals = {
            name: np.full_like(batch.of[name](start, self._u), 0 if summary.kind in ("mean", "integral") else np.nan)
            for name, summary in batch.summaries.items()
        }
        self._saved: list[Array] = []
        self.arrive(start)

    def step(self, t: float, after: float, dW: Array) -> None:
        batch, u, h = self._batch, self._u, after - t
        noise = batch.diffusion(t, u)
        moved = u + h * batch.drift(t, u) + (noise * dW if noise.ndim == 2 else np.einsum("ijp,jp->ip", noise, dW))
        self._u = np.where(self._running, moved, u) if batch.conditions else moved
        for name, summary in batch.summaries.items():
            if summary.window is None or summary.window[0] <= t + h / 2 <= summary.window[1]:
                total, of = self._totals[name], batch.of[name]
                if summary.kind in ("mean", "integral"):
                    new = total + h * of(t, u)
                else:
                    new = functools.reduce(_EXTREME[summary.kind], [total, of(t, u), of(after, self._u)])
                np.copyto(total, new, where=self._running)
        crossings = []
        for name, condition in batch.conditions.items():
            old, new, direction = condition(t, u)[0], condition(after, self._u)[0], batch.events[name].direction
            crossed = self._running & (old * new <= 0) & (old != 0) & (old * direction <= 0)
            crossings += [(name, crossed, t + h * old / (old - new))] if crossed.any() else []
        for name, crossed, when in crossings:
            self._happen(name, crossed, after, when, batch.actions.get(name))

    def arrive(self, t: float) -> None:
        rounding = time_rounding(self._batch.tspan)
        for name, event in self._batch.events.items():
            for values in occurrences(event, t, self._batch.tspan):
                action = self._batch.timed_action(name, tuple(values.items()))
                self._happen(name, self._running, t, np.full(self._running.size, t), action)
        self._saved += [self._u] * np.count_nonzero(abs(self._batch.saves - t) <= rounding)

    def _happen(self, name: str, where: Array, t: float, when: Array, action: Function | None) -> None:
        event, count = self._batch.events[name], self._counts[name]
        recorded = np.flatnonzero(where & (count < event.record))
        self._times[name][count[recorded], recorded] = when[recorded]
        count += where
        if action:
            self._u = np.where(where, action(t, self._u.copy()), self._u)
        stops = where & (count == event.stops_at)
        self._running, self._end = self._running & ~stops, np.where(stops, t, self._end)

    def outputs(self) -> dict[str, Array]:
        """Keyed and shaped as by `outputs_of`."""
        batch, found = self._batch, {"states": np.moveaxis(np.array(self._saved), -1, 0)}
        for name, event in batch.events.items():
            found[f"count of {name}"] = self._counts[name][:, None]
            if event.record:
                found[f"times of {name}"] = self._times[name].T
        for name, summary in batch.summaries.items():
            total, window = self._totals[name], summary.window or batch.tspan
            if summary.kind == "mean":
                total = total / (np.clip(self._end, *window) - window[0])
            elif summary.kind in _EXTREME and summary.window is None:
                last = batch.of[name](batch.tspan[1], self._u)
                total = np.where(self._running, _EXTREME[summary.kind](total, last), total)
            found[f"summary {name}"] = total.T
        return found


_EXTREME: dict[str, Any] = {"minimum": np.fmin, "maximum": np.fmax}
