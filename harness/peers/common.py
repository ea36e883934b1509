"""What every adapter needs: the workload's inputs, the choice of a method, and reasons for a skip."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from harness.accuracy.gradients import parameters_of
from harness.accuracy.timeline import legs_of, occurrences, saves_of, stops_of
from harness.workload import Unsupported, Workload
from problems import own
from solvers import ODE
from solvers.inspection import Inspection, events_of
from solvers.validation import Array, unknown_name

MAX_STEPS = 100_000  # where the workload sets no limit; several peers' own limits are too low for the stiff problems
PLAIN = frozenset({"explicit", "adaptive steps", "fixed steps", "float32", "float64", "mass matrix"})


class Timetable(NamedTuple):
    stops: Array  # the span's ends, the tstops and the times of events
    due: dict[str, Array]  # whether each timed event happens at each stop
    saves: Array
    leg_of_save: Array  # the last stop before each


class Arrays:
    """A workload's inputs at its precision, with trajectories on the last axis. They must share their times.

    `swept` holds the parameters with one value a trajectory, `params` the others that are set, and `shared` those
    with the defaults. `u0` is states x trajectories, or one column if all start alike.
    With a gradient, every parameter is in `swept` or, as an array, in `learned`.
    Two are equal if they can share compiled code, at any size and tolerance.
    """

    def __init__(self, workload: Workload) -> None:
        self._workload, self.problem, self.rows = workload, workload.benchmark.problem, workload.rows()
        self.n, self.states, self.dtype = workload.n, len(self.problem.states), workload.dtype
        self.from_file, self.atol = own.is_file(workload.benchmark.name), atol_of(workload)
        self.has_mass = getattr(self.problem, "compact_mass", None) is not None
        self.params, swept = self.rows.given("params")
        swept, self.learned = parameters_of(workload) if workload.gradient else (swept, {})
        self.swept = {name: np.ascontiguousarray(values.T, self.dtype) for name, values in swept.items()}
        self.shared = {
            name: x for name, x in (self.problem.params | self.params).items() if name not in swept | self.learned
        }
        self.tspan, extras = self.rows.one(0).tspan, self.rows.extras
        self.saveat = np.ravel(extras["saveat"]).astype(float) if "saveat" in extras else None
        self.tstops, self.events = np.ravel(extras.get("tstops", ())), events_of(self.problem, extras)
        self.u0: Array = np.ascontiguousarray(self._starts(), self.dtype)
        times = (self.tspan, self.saveat is None or self.saveat.tobytes(), self.tstops.tobytes())
        self._key = (self.problem, self.dtype, (*swept, *self.learned), repr(self.params), times, *self.events.values())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Arrays) and self._key == other._key

    def _starts(self) -> Array:
        first, last = (self.rows.one(row).start(self.problem) for row in (0, self.n - 1))
        _, swept = self.rows.given("u0")
        if self.problem.initial(frozenset()) is not None and (swept or (first != last).any()):
            return np.transpose([self.rows.one(row).start(self.problem) for row in range(self.n)])
        columns = [swept.get(name, value) for name, value in zip(self.problem.states, first, strict=True)]
        return np.reshape(np.broadcast_arrays(*columns), (self.states, -1))

    def every_u0(self) -> Array:
        return np.array(np.broadcast_to(self.u0, (self.states, self.n)), order="C")

    def swept_table(self) -> Array:
        """Parameters x trajectories."""
        return np.array(list(self.swept.values()), self.dtype).reshape(-1, self.n)

    @functools.cached_property
    def inspection(self) -> Inspection:
        how = {"dt": self._workload.dt, "method": self._workload.method}
        return Inspection(self.problem, **self.rows.extras | self.rows.resized(2), **how)

    @functools.cached_property
    def timetable(self) -> Timetable:
        first = self.rows.one(0)
        stops, saves = stops_of(self.problem, first), saves_of(first)
        timed = {name: event for name, event in self.events.items() if event.times is not None}
        due = {name: np.array([bool([*occurrences(e, t, self.tspan)]) for t in stops]) for name, e in timed.items()}
        return Timetable(np.array(stops), due, saves, legs_of(saves, stops))


def atol_of(workload: Workload) -> Any:
    """One number, or one for each state; None with fixed steps."""
    atol, scales = workload.settings().get("atol"), workload.benchmark.problem.scales
    return atol if atol is None or np.ndim(atol) or scales is None else atol * scales


class Nearest(NamedTuple):
    method: str
    lack: str | None  # why there is none


def nearest(workload: Workload, fixed: Mapping[str, str], adaptive: Mapping[str, str]) -> Nearest:
    """The method that a peer runs for the workload's, from its tables for the two kinds of step."""
    kind, table = ("adaptive", adaptive) if workload.dt is None else ("fixed-step", fixed)
    method = table.get(workload.method, "")
    return Nearest(method, None if method else f"it has no {kind} {workload.method}")


def why_no_gradient(workload: Workload) -> str | None:
    """A model file may reach a peer as its traced arithmetic, in which arrays are constants."""
    is_refused = workload.gradient and own.is_file(workload.benchmark.name)
    return "its adapter differentiates only the catalogue's problems" if is_refused else None


def refuse(reason: str | None) -> None:
    if reason:
        raise Unsupported(reason)


def require_ode(workload: Workload) -> ODE:
    problem = workload.benchmark.problem
    assert isinstance(problem, ODE)
    return problem


def whole_steps(workload: Workload) -> int:
    """The number of fixed steps, for a peer that cannot shorten the last."""
    assert workload.dt is not None
    start, end = workload.benchmark.problem.tspan
    steps = round((end - start) / workload.dt)
    if not math.isclose(steps * workload.dt, end - start, rel_tol=1e-12):
        raise Unsupported(f"dt={workload.dt:g} does not divide the span")
    return steps


def with_defaults(options: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    for name in options:
        if name not in defaults:
            raise ValueError(unknown_name("options", name, defaults))
    return {**defaults, **options}


def why_missing(package: str, requirement: str | None = None) -> str | None:
    return None if find_spec(package) else f"{package} is not installed: pip install {requirement or package}"


def why_not_on_cpu(device: str, package: str, requirement: str | None = None) -> str | None:
    return why_missing(package, requirement) if device == "cpu" else "it runs on the CPU only"
