"""Turns a back end's outputs into a `Solution`."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers import ensemble
from solvers.columns import any_nonzero
from solvers.engine import Engine, Outputs
from solvers.errors import warn
from solvers.events import EventLog
from solvers.independents import by_independent
from solvers.outputs import NamedOutputs
from solvers.request import Request
from solvers.rows import from_pairs
from solvers.solution import Solution, Status, on_host, succeeded
from solvers.summaries import OF_ENSEMBLE
from solvers.traced_events import log_starts
from solvers.traced_model import Model
from solvers.validation import Array


@dataclass
class Results:
    arrays: dict[str, Any]  # with the trajectories on the last axis
    statistics: dict[str, Any]
    all_succeeded: bool = False  # if that is already known

    def insert(self, part: Results, start: int, n: int) -> None:
        for name, array in part.arrays.items():
            if name not in self.arrays:
                self.arrays[name] = np.empty((*array.shape[:-1], n), array.dtype)
            self.arrays[name][..., start : start + array.shape[-1]] = array
        for name, statistic in part.statistics.items():
            self.statistics[name] = self.statistics[name].merge(statistic) if name in self.statistics else statistic


@dataclass
class Report:
    request: Request
    model: Model
    saves: Array  # saves x (1 or trajectories)
    engine: Engine
    backend: str
    device: str

    def __post_init__(self) -> None:
        self._outputs = NamedOutputs(self.request, self.model) if self.request.problem.outputs else None

    def results(self, outputs: Outputs, n: int, on_device: bool, final: bool) -> Results:
        """`final` says that nothing will run on these outputs or read them again."""
        engine, keep_paths = self.engine, self.request.keep_paths
        statistics, row = {}, len(self.model.kept) * keep_paths
        with engine.context():
            arrays = {
                name: engine.fetch(x, on_device, final)[..., :n]
                for name, x in outputs.items()
                if keep_paths or name != "saved"
            }
            for (name, summary), traced in zip(self.request.summaries.items(), self.model.summaries, strict=True):
                if summary.kind in OF_ENSEMBLE:
                    rows = engine.as_array(outputs["saved"])[: len(self.saves), row : row + traced.expression.size, :n]
                    ok = succeeded(engine.as_array(outputs["status"])[0, :n])
                    t = self.saves[:, 0].copy()
                    statistics[name] = ensemble.describe(engine.xp, summary, t, traced.shape, rows, ok)
                    row += traced.expression.size
        return Results(arrays, statistics)

    def solution(self, results: Results, on_device: bool) -> Solution:
        request, arrays = self.request, results.arrays
        with self.engine.context() if on_device else contextlib.nullcontext():
            if request.keep_paths:
                times, saved = self.saves, arrays["saved"][: len(self.saves), : len(self.model.kept)]
                paths = self.engine.xp.moveaxis(saved, -1, 0) if on_device else saved.transpose(2, 0, 1)
                if request.gaps is not None:
                    times, paths = np.where(request.gaps, np.nan, times), self._without_gaps(paths, on_device)
            else:
                times, paths = request.t1[None], arrays["last_save"].T[:, None]
            summaries, of_summaries = self._summaries(results)
            events = self._event_logs(arrays, paths, on_device) if request.events else {}
            solution = Solution(
                t=times[:, 0].copy() if times.shape[1] == 1 else times.T.copy(),
                u=self._states(paths),
                status=arrays["status"][0],
                n_accepted=arrays["n_accepted"][0],
                n_rejected=arrays["n_rejected"][0],
                states=request.problem.states,
                backend=self.backend,
                device=self.device,
                method=request.method.name,
                events=events,
                summaries=summaries,
                sensitivities=self._sensitivities(paths) if request.independents else {},
                outputs={} if self._outputs is None else self._outputs.at(times, paths),
                summary_sensitivities=of_summaries,
                output_sensitivities=self._outputs.sensitivities_at(times, paths) if self._outputs else {},
            )
            if not results.all_succeeded and (solution.status.max() if on_device else any_nonzero(solution.status)):
                warn_of_failures(request, on_host(solution.status))
        return solution

    def _sensitivities(self, paths: Any) -> dict[str, Any]:
        copies = paths.reshape(*paths.shape[:2], self.model.copies, self.model.own)
        return by_independent(self._states(copies[:, :, 1:]).swapaxes(2, 3), self.request.independents)

    def _summaries(self, results: Results) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """Their values, and their sensitivities."""
        values, sensitivities = {}, {}
        for i, (name, traced) in enumerate(zip(self.request.summaries, self.model.summaries, strict=True)):
            if traced.kind in OF_ENSEMBLE:
                values[name] = results.statistics[name]
                continue
            rows, count = results.arrays[f"summary{i}"].T, 1 if traced.tangents is None else self.model.copies
            copies = rows.reshape(len(rows), count, -1)
            copies = from_pairs(copies) if copies.shape[2] > math.prod(traced.shape) else copies
            values[name] = copies[:, 0].reshape(len(rows), *traced.shape)
            if count > 1:
                derivatives = copies[:, 1:].swapaxes(1, 2).reshape(len(rows), *traced.shape, count - 1)
                sensitivities[name] = by_independent(derivatives, self.request.independents)
        return values, sensitivities

    def _event_logs(self, arrays: dict[str, Any], paths: Any, on_device: bool) -> dict[str, EventLog]:
        events, logs = self.request.events, {}
        starts = log_starts(event.record for event in events.values())
        for i, (name, event) in enumerate(events.items()):
            count = arrays["counts"][i]
            if not event.record:
                logs[name] = EventLog(count, paths[:, 0, :0], self._states(paths[:, :0]))
                continue
            xp = self.engine.xp if on_device else np
            entries = xp.moveaxis(arrays["logged"][starts[i] : starts[i + 1]], -1, 0)
            numbers = xp.cumsum(xp.ones_like(entries[:1, :, :1]), 1)
            entries = xp.where(numbers <= count[:, None, None], entries, np.nan)
            logs[name] = EventLog(count, entries[..., 0], self._states(entries[..., 1:]))
        return logs

    def _states(self, array: Any) -> Any:
        """The user's states, from an array whose last axis starts with the solver's."""
        size = len(self.request.u0)
        states = array if array.shape[-1] == size else array[..., :size]
        return from_pairs(states) if self.request.problem.is_complex else states

    def _without_gaps(self, paths: Any, on_device: bool) -> Any:
        assert self.request.gaps is not None
        xp, gaps = self.engine.xp, self.request.gaps.T[..., None]
        if not on_device:
            return np.where(gaps, np.nan, paths)
        on_same_device = paths.new_tensor(gaps, dtype=xp.bool) if hasattr(paths, "new_tensor") else xp.asarray(gaps)
        return xp.where(on_same_device, xp.nan, paths)


def warn_of_failures(request: Request, statuses: Array) -> None:
    counts = np.bincount(statuses)
    failures = {Status(code): int(count) for code, count in enumerate(counts) if count and not succeeded(code)}
    lines = [f"{count:,} {status.message}" for status, count in failures.items()]
    if Status.MAX_STEPS in failures and request.method.family == "explicit" and request.dt is None:
        lines.append("if the model is stiff, use method='rodas5p'")
    if failures:
        warn(f"{sum(failures.values()):,} of {request.n:,} trajectories failed: {'; '.join(lines)}")
