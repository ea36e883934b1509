"""SciPy: a loop over its compiled integrators, shared between processes. Option `processes`: how many."""

from __future__ import annotations

import atexit
import functools
import multiprocessing
import os
import warnings
from collections.abc import Mapping
from multiprocessing.pool import Pool
from typing import Any

import numpy as np

from harness.peers.common import MAX_STEPS, Ensemble, choose_method, require_ode, why_missing, with_defaults
from harness.workload import Outcome, Solve, Unsupported, Workload
from solvers.validation import Array

FRAMEWORK = "numpy"
ADAPTIVE = {
    **dict.fromkeys(("dp5", "tsit5"), "dp5"),
    **dict.fromkeys(("vern7", "vern9"), "dop853"),
    **dict.fromkeys(("rosenbrock23", "rodas4", "rodas5p"), "lsoda"),
}
PROBABLY_STIFF = -4  # dopri5 and dop853 stop with this code, and go on when called again


def why_unavailable(device: str) -> str | None:
    return why_missing("scipy") if device == "cpu" else "SciPy runs on the CPU only"


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    require_ode(workload)
    method = choose_method(workload, {}, ADAPTIVE)
    if workload.dtype != "float64":
        raise Unsupported("SciPy integrates in float64 only")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _Loop(workload, method, with_defaults(options, processes=cores)["processes"])


class _Loop:
    def __init__(self, workload: Workload, method: str, processes: int) -> None:
        self.method = method
        ensemble = Ensemble(workload)
        self._trajectories = [
            (u0, {name: float(values[row]) for name, values in ensemble.swept.items()})
            for row, u0 in enumerate(ensemble.every_u0().T)
        ]
        self._integrate = functools.partial(_integrate, workload, method)
        self._pool = _pool(processes) if processes > 1 else None

    def upload(self) -> None:
        """The inputs are in host memory already."""

    def run(self) -> None:
        self._ends = list((self._pool.map if self._pool else map)(self._integrate, self._trajectories))

    def download(self) -> Outcome:
        end = np.array(self._ends)
        return Outcome(end, np.isfinite(end).all(axis=1))


@functools.cache
def _pool(processes: int) -> Pool:
    """Started afresh, since a fork of a process with threads can hang, and ready before any run is timed."""
    context = multiprocessing.get_context("spawn")
    ready = context.Barrier(processes + 1)
    pool = context.Pool(processes, _start_worker, (ready,))
    atexit.register(pool.terminate)
    ready.wait(timeout=120)
    return pool


def _start_worker(ready: Any) -> None:
    import scipy.integrate  # noqa: F401

    import problems  # noqa: F401

    ready.wait()


def _integrate(workload: Workload, method: str, trajectory: tuple[Array, dict[str, float]]) -> Array:
    """Through `scipy.integrate.ode`, whose steps are compiled code; those of `solve_ivp` are Python."""
    from scipy.integrate import ode

    problem, (u0, swept) = require_ode(workload), trajectory
    rhs = functools.partial(problem.rhs, **{**problem.params, **swept})
    solver = ode(lambda t, u: rhs(t, u)).set_integrator(
        "dopri5" if method == "dp5" else method,
        rtol=workload.rtol,
        atol=workload.atol,
        first_step=workload.first_step or 0.0,
        nsteps=workload.max_steps or MAX_STEPS,
    )
    start, end = problem.tspan
    solver.set_initial_value(u0, start)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a failure is reported as NaN
        solver.integrate(end)
        while method != "lsoda" and solver.get_return_code() == PROBABLY_STIFF:
            solver.integrate(end)
    return np.array(solver.y) if solver.get_return_code() > 0 else np.full_like(u0, np.nan)
