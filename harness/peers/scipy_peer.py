"""SciPy: a loop over its compiled integrators, shared between processes. Option `processes`: how many."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import multiprocessing
import pickle
import warnings
from collections.abc import Callable, Mapping
from multiprocessing.pool import Pool
from typing import Any

import numpy as np

from harness.accuracy.integrators import Integrator, NoSolution
from harness.accuracy.scipy_path import Path
from harness.accuracy.timeline import occurrences, saves_of, stops_of, time_rounding
from harness.peers.common import MAX_STEPS, atol_of, nearest, refuse, require_ode, why_missing, with_defaults
from harness.results.provenance import cores
from harness.workload import FEATURES, Outcome, Solve, Workload
from problems.own.rows import Trajectory
from solvers.inspection import events_of
from solvers.validation import Array

FRAMEWORK, DEVICES = "numpy", ("cpu",)
SOLVES = FEATURES.keys() - {"stochastic", "fixed steps", "float32", "mass matrix"}
ADAPTIVE = {
    **dict.fromkeys(("dp5", "tsit5"), "dp5"),
    **dict.fromkeys(("vern7", "vern9"), "dop853"),
    **dict.fromkeys(("rosenbrock23", "rodas4", "rodas5p"), "lsoda"),
}
# Only `solve_ivp` locates events. LSODA's interpolant can lose their sign change.
IN_PYTHON = {"dp5": "RK45", "dop853": "DOP853", "lsoda": "Radau"}
PROBABLY_STIFF = -4  # dopri5 and dop853 stop with this code, and go on when called again


def why_unavailable(device: str) -> str | None:
    return why_missing("scipy") if device == "cpu" else "SciPy runs on the CPU only"


def why_unsupported(workload: Workload) -> str | None:
    return workload.beyond(SOLVES) or nearest(workload, {}, ADAPTIVE).lack


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    refuse(why_unsupported(workload))
    return _Loop(workload, with_defaults(options, processes=cores())["processes"])


def _in_python(workload: Workload) -> bool:
    return bool(workload.needs() & {"state events", "complex states"})


class _Loop:
    def __init__(self, workload: Workload, processes: int) -> None:
        self.method = ADAPTIVE[workload.method]
        if self.method == "lsoda" and _in_python(workload):
            self.method = "radau"
        self._rows, self._saves = range(workload.n), slice(None) if workload.keeps_saves else -1
        self._integrate = functools.partial(_integrate, pickle.dumps(workload))
        self._pool = _pool(processes) if processes > 1 else None
        if self._pool:  # each process loads the model before any run is timed
            self._pool.map(_get_ready, [self._integrate] * processes, chunksize=1)

    def upload(self) -> None:
        """The inputs are in host memory already."""

    def run(self) -> None:
        self._results = list((self._pool.map if self._pool else map)(self._integrate, self._rows))

    def download(self) -> Outcome:
        saves = np.array(self._results)
        return Outcome(saves[:, self._saves], np.isfinite(saves[:, 0]).all(axis=1))


_everyone: list[Any] = []  # in a process of the pool, the barrier that they share


@functools.cache
def _pool(processes: int) -> Pool:
    """Started afresh, since a fork of a process with threads can hang."""
    context = multiprocessing.get_context("spawn")
    pool = context.Pool(processes, _join, (context.Barrier(processes),))
    atexit.register(pool.terminate)
    return pool


def _join(barrier: Any) -> None:
    _everyone.append(barrier)


def _get_ready(integrate: functools.partial[Array]) -> None:
    _solvers(*integrate.args)
    _everyone[0].wait(timeout=300)


def _integrate(pickled: bytes, row: int) -> Array:
    """Saves x states, all NaN after a failure."""
    solve, failed = _solvers(pickled)[row]
    with contextlib.suppress(NoSolution):
        return solve()
    return failed


@functools.lru_cache(maxsize=1)
def _solvers(pickled: bytes) -> list[tuple[Callable[[], Array], Array]]:
    workload: Workload = pickle.loads(pickled)
    rows, atol = workload.rows(), atol_of(workload)
    prepare = _stepped_in_python if _in_python(workload) else _stepped_in_compiled_code
    trajectories = [rows.one(row) for row in range(workload.n)]
    failed = np.full((saves_of(trajectories[0]).size, len(workload.benchmark.problem.states)), np.nan)
    return [(prepare(workload, trajectory, atol), failed) for trajectory in trajectories]


def _stepped_in_python(workload: Workload, trajectory: Trajectory, atol: Any) -> Callable[[], Array]:
    integrator = Integrator(IN_PYTHON[ADAPTIVE[workload.method]], workload.rtol or 0.0, atol, fewest_steps=1)
    return lambda: Path(require_ode(workload), trajectory, integrator).states()


def _stepped_in_compiled_code(workload: Workload, trajectory: Trajectory, atol: Any) -> Callable[[], Array]:
    """Through `scipy.integrate.ode`, which starts afresh at each stop."""
    from scipy.integrate import ode

    problem, method, params = require_ode(workload), ADAPTIVE[workload.method], trajectory.params
    rhs, u0, saves = problem.bound("rhs", params), trajectory.start(problem), saves_of(trajectory)
    stops, events = stops_of(problem, trajectory), events_of(problem, trajectory.extras).values()
    actions = [
        [
            problem.bound(e.action, {**params, **values})
            for e in events
            if e.action
            for values in occurrences(e, t, trajectory.tspan)
        ]
        for t in stops
    ]
    # How far along each save is, in stops; one at a stop sees the actions there.
    direction, rounding = np.sign(stops[-1] - stops[0]), time_rounding(trajectory.tspan)
    legs = np.where(np.isnan(saves), -1, np.searchsorted(direction * np.array(stops), direction * saves + rounding) - 1)
    saves_by_leg = [np.flatnonzero(legs == leg).tolist() for leg in range(len(stops))]
    limits = {"rtol": workload.rtol, "atol": np.max(atol), "first_step": workload.first_step or 0.0}
    limits["nsteps"] = workload.max_steps or MAX_STEPS
    units = atol / np.max(atol)  # dopri5 and dop853 take one atol, so each state is measured in its own unit
    field = (lambda t, u: rhs(t, u)) if np.all(units == 1) else (lambda t, u: np.divide(rhs(t, u * units), units))

    def reach(solver: Any, t: float) -> Array:
        if abs(t - solver.t) > rounding:
            solver.integrate(t)
            while method != "lsoda" and solver.get_return_code() == PROBABLY_STIFF:
                solver.integrate(t)
            if solver.get_return_code() < 0:
                raise NoSolution
        return np.asarray(solver.y * units)

    def solve() -> Array:
        solver = ode(field).set_integrator("dopri5" if method == "dp5" else method, **limits)
        found, u = np.full((saves.size, u0.size), np.nan), u0
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a failure is reported as NaN
            for leg, (start, end) in enumerate(itertools.pairwise([*stops, stops[-1]])):
                for action in actions[leg]:
                    u = np.ravel(action(start, u.copy()))
                solver.set_initial_value(u / units, start)
                for index in saves_by_leg[leg]:
                    found[index] = reach(solver, saves[index])
                u = reach(solver, end)
        return found

    return solve
