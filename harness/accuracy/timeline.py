"""A trajectory's times, and its functions, as the outside solvers need them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from problems.own.rows import Trajectory
from solvers import ODE, SDE, Event
from solvers.inspection import ALONG_PATH, events_of
from solvers.validation import Array

Function = Callable[[float, Array], Array]


def bound(problem: ODE | SDE, function: Any, params: Mapping[str, Any]) -> Function:
    """The user's function, untraced, with its values in one flat array. None stands for the state itself."""
    if function is None:
        return lambda t, u: u[: len(problem.states)]
    call = problem.bound(function, params)
    return lambda t, u: np.asarray(call(t, u.copy())).ravel() * 1.0


def summaries_along(trajectory: Trajectory) -> dict[str, Any]:
    return {name: s for name, s in trajectory.extras.get("summaries", {}).items() if s.kind in ALONG_PATH}


def saves_of(trajectory: Trajectory) -> Array:
    return np.ravel(trajectory.extras.get("saveat", trajectory.tspan[1])).astype(float)


def stops_of(problem: ODE | SDE, trajectory: Trajectory, more: Any = ()) -> list[float]:
    """The span's ends and, in order between them, the tstops, the timed events, the windows' ends and `more`."""
    tspan, extras = trajectory.tspan, trajectory.extras
    timed = [event.times for event in events_of(problem, extras).values() if event.times is not None]
    windows = [summary.window for summary in summaries_along(trajectory).values() if summary.window]
    times = np.unique(np.concatenate([np.ravel(extras.get("tstops", ())), *timed, *windows, more]))
    stops, rounding = [min(tspan)], time_rounding(tspan)
    for time in times.tolist():
        if stops[-1] + rounding < time < max(tspan) - rounding:
            stops.append(time)
    return sorted([*stops, max(tspan)], reverse=tspan[1] < tspan[0])


def legs_of(saves: Array, stops: Sequence[float]) -> Array:
    """The last stop before each save, or -1 for NaN. A save at a stop sees the actions there."""
    direction, rounding = np.sign(stops[-1] - stops[0]), time_rounding((stops[0], stops[-1]))
    return np.where(np.isnan(saves), -1, np.searchsorted(direction * np.array(stops), direction * saves + rounding) - 1)


def occurrences(event: Event, t: float, tspan: tuple[float, float]) -> Iterator[dict[str, Any]]:
    """The action's own arguments, for each time that a timed event is due at `t`."""
    if event.times is None:
        return
    due = np.flatnonzero(abs(event.times - t) <= time_rounding(tspan))
    for index in due:
        yield {name: column[index] for name, column in event.values.items()}


def time_rounding(tspan: tuple[float, float]) -> float:
    """Times closer than this are one time."""
    return 4 * float(np.finfo(float).eps) * (abs(tspan[0]) + abs(tspan[1]))
