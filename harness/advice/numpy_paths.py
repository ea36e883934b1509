"""An SDE ensemble by Euler-Maruyama in NumPy, on the untraced functions, with the model's events and summaries."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from harness.accuracy.euler_maruyama import over_paths
from harness.accuracy.sample import Trajectory
from harness.advice.study import stops_of, time_rounding
from solvers import SDE
from solvers.problem import ModelFunction
from solvers.summaries import ALONG_PATH
from solvers.validation import Array


class Batch:
    """`count` paths of each trajectory, on the last axis, whose states are kept at the times `saves`."""

    def __init__(
        self, problem: SDE, extras: Mapping[str, Any], trajectories: Sequence[Trajectory], count: int, saves: Array
    ) -> None:
        paths = [trajectory for trajectory in trajectories for _ in range(count)]
        self.tspan, self.saves = paths[0].tspan, saves
        if any(trajectory.tspan != self.tspan for trajectory in trajectories):
            raise ValueError("an SDE is judged over one shared tspan")
        self.u0 = np.array([path.u0 for path in paths]).T
        self.stops, self.is_vectorised = stops_of(extras, self.tspan, saves), True

        def over(function: ModelFunction | None) -> Callable[[float, Array], Array]:
            if function is None:
                return lambda t, u: u
            call = over_paths(SDE(function, function, problem.u0, self.tspan), "drift", paths, self.u0)
            self.is_vectorised &= call.__name__ == "at_once"
            return call

        with np.errstate(all="ignore"):
            self.drift, self.diffusion = over(problem.drift), over(problem.diffusion)
            self.events = extras.get("events", {})
            self.conditions = {k: over(event.condition) for k, event in self.events.items() if event.times is None}
            self.actions = {k: over(event.action) for k, event in self.events.items() if event.action}
            self.summaries = {k: s for k, s in extras.get("summaries", {}).items() if s.kind in ALONG_PATH}
            self.of = {name: over(summary.of) for name, summary in self.summaries.items()}
            self._noise_shape = self.diffusion(self.tspan[0], self.u0).shape[-2:]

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
            self._happen(name, crossed, after, when)

    def arrive(self, t: float) -> None:
        rounding = time_rounding(self._batch.tspan)
        for name, event in self._batch.events.items():
            if event.times is not None and (abs(event.times - t) <= rounding).any():
                self._happen(name, self._running, t, np.full(self._running.size, t))
        self._saved += [self._u] * np.count_nonzero(abs(self._batch.saves - t) <= rounding)

    def _happen(self, name: str, where: Array, t: float, when: Array) -> None:
        event, count = self._batch.events[name], self._counts[name]
        recorded = np.flatnonzero(where & (count < event.record))
        self._times[name][count[recorded], recorded] = when[recorded]
        count += where
        if event.action:
            self._u = np.where(where, self._batch.actions[name](t, self._u.copy()), self._u)
        if event.terminal:
            self._running, self._end = self._running & ~where, np.where(where, t, self._end)

    def outputs(self) -> dict[str, Array]:
        """Keyed and shaped as by `harness.advice.outputs.outputs_of`."""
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
