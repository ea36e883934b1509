"""SciPy: a loop over its compiled integrators, shared between processes. Option `processes`: how many."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from harness.accuracy.integrators import Integrator, NoSolution
from harness.accuracy.scipy_path import Path
from harness.accuracy.timeline import legs_of, occurrences, saves_of, stops_of, time_rounding
from harness.peers.common import MAX_STEPS, atol_of, nearest, refuse, require_ode, why_not_on_cpu, with_defaults
from harness.peers.on_cores import OnCores
from harness.results.provenance import cores
from harness.workload import FEATURES, Solve, Workload
from problems.own.rows import Trajectory
from solvers.inspection import events_of
from solvers.validation import Array

FRAMEWORK, DEVICES = "numpy", ("cpu",)
SOLVES = FEATURES.keys() - {"stochastic", "fixed steps", "float32", "gradients"}
ADAPTIVE = {
    **dict.fromkeys(("dp5", "tsit5"), "dp5"),
    **dict.fromkeys(("vern7", "vern9"), "dop853"),
    **dict.fromkeys(("rosenbrock23", "rodas4", "rodas5p"), "lsoda"),
}
# Only `solve_ivp` locates events. LSODA's interpolant can lose their sign change.
IN_PYTHON = {"dp5": "RK45", "dop853": "DOP853", "lsoda": "Radau"}
PROBABLY_STIFF = -4  # dopri5 and dop853 stop with this code, and go on when called again


def why_unavailable(device: str) -> str | None:
    return why_not_on_cpu(device, "scipy")


def why_unsupported(workload: Workload) -> str | None:
    return workload.beyond(SOLVES) or nearest(workload, {}, ADAPTIVE).lack


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    refuse(why_unsupported(workload))
    in_python = bool(workload.needs() & {"state events", "terminal events", "complex states", "mass matrix"})
    ensemble, atol, method = workload.rows(), atol_of(workload), ADAPTIVE[workload.method]
    prepare = _stepped_in_python if in_python else _stepped_in_compiled_code
    solves = [prepare(workload, ensemble.one(row), atol) for row in range(workload.n)]

    def solve_rows(rows: slice, saves: Array) -> None:
        for solve, found in zip(solves[rows], saves, strict=True):
            try:
                found[:] = solve()
            except NoSolution:
                found[:] = np.nan

    processes = with_defaults(options, processes=cores())["processes"]
    return OnCores("radau" if in_python and method == "lsoda" else method, workload, solve_rows, processes)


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
    legs, rounding = legs_of(saves, stops), time_rounding(trajectory.tspan)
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
