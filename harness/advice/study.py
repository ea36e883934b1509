"""A model with its ensemble, in a form that can be sent to a worker."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import problems
from harness.accuracy.sample import Trajectory
from harness.jobs import Sweep
from problems import own
from problems.own.rows import Rows
from problems.own.source import explain
from solvers import SDE, prepare
from solvers.model import trace_model
from solvers.problem import REQUIRED, ModelFunction, parameter_defaults
from solvers.request import Request
from solvers.stepping.timetable import timetable_of
from solvers.validation import Array

SURVEYED = 2**17  # rows that samples are taken from; one more than a prime, so as not to fall in step with a grid


class Study:
    """`n` trajectories of `problems.get(model)`: those of `sweep`, or else of the model's own sweep.

    Row numbers refer to the survey, which is the ensemble itself or, if that is large, rows spread over it.
    """

    def __init__(self, model: str, n: int, sweep: Sweep | None = None) -> None:
        self.model, self.n, self.sweep = model, n, sweep
        self._fingerprint = self._fingerprint_here()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("benchmark", "_survey")}

    @functools.cached_property
    def benchmark(self) -> problems.Benchmark:
        return problems.get(self.model)

    @property
    def stochastic(self) -> bool:
        return isinstance(self.benchmark.problem, SDE)

    def ensemble(self, size: int) -> Rows:
        """`size` rows spread over the ensemble."""
        inputs = self.sweep.spread(size) if self.sweep else self.benchmark.sweep(size)
        return Rows(self.benchmark.problem, inputs, self.benchmark.extras)

    @functools.cached_property
    def _survey(self) -> Rows:
        return self.ensemble(min(self.n, SURVEYED))

    def with_model(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """All that `solve` needs to know of the model."""
        return {"problem": self.benchmark.problem, **inputs, **self.benchmark.extras}

    def arguments(self, rows: Array) -> dict[str, Any]:
        return self.with_model(self._survey.take(rows))

    def sample(self, count: int) -> Array:
        """At most `count` rows with finite inputs: first where an input is smallest or largest, then at random."""
        columns = [column.reshape(len(column), -1) for column in self._survey.columns]
        if not columns:
            return np.array([0])
        rows = np.flatnonzero(np.all([np.isfinite(column).all(axis=1) for column in columns], axis=0))
        if not rows.size:
            raise ValueError(f"{self.model}: every trajectory has NaN or infinity among its inputs")
        rows = np.random.default_rng(0).permutation(rows)
        ends = [rows[find(column[rows, 0])] for column in columns for find in (np.argmax, np.argmin)]
        return np.array(list(dict.fromkeys([*ends[: max(count // 2, 2)], *rows[:count]]))[:count])

    def whole(self, rows: Rows, row: int) -> Trajectory:
        one = rows.one(row)
        return Trajectory({**rows.defaults, **one.params}, one.start(self.benchmark.problem), one.tspan)

    def trajectories(self, rows: Array) -> list[Trajectory]:
        trajectories = [self.whole(self._survey, row) for row in rows]
        for name, value in trajectories[0].params.items():
            if value is REQUIRED:
                raise ValueError(f"{self.model}: {name!r} has no value; give it a default, or use --set {name}=VALUE")
        return trajectories

    def confirm_traceable(self) -> None:
        """Raise at once, and once, what every worker would."""
        arguments = inspect.signature(prepare).bind(**self.arguments(self.sample(2)), **self.benchmark.settings)
        arguments.apply_defaults()
        try:
            request = Request(self.benchmark.problem, arguments.arguments)
            timetable_of(request)
            trace_model(request)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.model}: {error}") from error
        except Exception as error:
            raise ValueError(self.explain(error)) from error

    def explain(self, error: Exception) -> str:
        """An exception in the user's functions, with its file and line."""
        parts = own.split(self.model)
        return explain(error, parts[0].resolve()) if parts else f"{self.model}: {type(error).__name__}: {error}"

    def confirm_same_model(self) -> None:
        """Call in a worker, which has run the model's file again."""
        if self._fingerprint_here() != self._fingerprint:
            raise ValueError(
                f"{self.model} differs each time that it is loaded; seed its random numbers, "
                "as in np.random.default_rng(0), and do not edit it during a run"
            )

    def _fingerprint_here(self) -> str:
        problem, digest = self.benchmark.problem, hashlib.sha256()
        for trajectory in self.trajectories(np.array([0, min(self.n, SURVEYED) - 1])):
            values = [trajectory.u0, *trajectory.params.values()]
            with contextlib.suppress(Exception), np.errstate(all="ignore"):  # the model's faults are reported later
                role, t = "drift" if self.stochastic else "rhs", sum(trajectory.tspan) / 2
                values.append(problem.call(role, t, trajectory.u0 + 0.1, trajectory.params))
            for value in values:
                with contextlib.suppress(TypeError, ValueError):  # not numbers
                    digest.update(np.asarray(value, np.float32).tobytes())
        return digest.hexdigest()


def bound(function: ModelFunction | None, params: Mapping[str, Any]) -> Callable[[float, Array], Array]:
    """The user's function, untraced, with the parameters that it names. None stands for the state itself."""
    if function is None:
        return lambda t, u: u
    named = {name: params[name] for name in parameter_defaults(function, "function")}
    return lambda t, u: np.asarray(function(t, u.copy(), **named), float).ravel()


def stops_of(extras: Mapping[str, Any], tspan: tuple[float, float], more: Any = ()) -> list[float]:
    """The span's ends and, in order between them, the tstops, the timed events, the windows' ends and `more`."""
    timed = [event.times for event in extras.get("events", {}).values() if event.times is not None]
    windows = [summary.window for summary in extras.get("summaries", {}).values() if summary.window]
    times = np.unique(np.concatenate([np.ravel(extras.get("tstops", ())), *timed, *windows, more]))
    stops, rounding = [min(tspan)], time_rounding(tspan)
    for time in times.tolist():
        if stops[-1] + rounding < time < max(tspan) - rounding:
            stops.append(time)
    return sorted([*stops, max(tspan)], reverse=tspan[1] < tspan[0])


def time_rounding(tspan: tuple[float, float]) -> float:
    """Times closer than this are one time."""
    return 4 * float(np.finfo(float).eps) * (abs(tspan[0]) + abs(tspan[1]))
