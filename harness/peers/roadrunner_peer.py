"""libRoadRunner: CVODE on an SBML file that it compiles itself, in a process a core. Option `processes`: how many."""

from __future__ import annotations

import multiprocessing
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.accuracy.integrators import NoSolution
from harness.accuracy.simulator import Simulator, simulator_for
from harness.accuracy.timeline import saves_of
from harness.peers.common import atol_of, refuse, why_missing, with_defaults
from harness.results.provenance import cores
from harness.workload import Outcome, Solve, Unsupported, Workload
from problems import own
from solvers.validation import Array

FRAMEWORK, DEVICES = "numpy", ("cpu",)
SOLVES = {"explicit", "stiff", "adaptive steps", "float64", "saves", "state events"}
CHUNKS = 8  # for each process, so that none waits long for the slowest

_running: list[_Loop] = []  # what a forked process works on


def why_unavailable(device: str) -> str | None:
    return why_missing("roadrunner", "libroadrunner") if device == "cpu" else "libRoadRunner runs on the CPU only"


def why_unsupported(workload: Workload) -> str | None:
    return workload.beyond(SOLVES) if own.is_sbml(workload.benchmark.name) else "it reads SBML only"


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    refuse(why_unsupported(workload))
    try:
        simulator = simulator_for(workload.benchmark, workload.rows().one(0))
    except NoSolution as error:
        raise Unsupported(str(error)) from None
    simulator.tune(workload.rtol or 0.0, atol_of(workload))
    return _Loop(workload, simulator, with_defaults(options, processes=cores())["processes"])


class _Loop:
    method = "cvode"

    def __init__(self, workload: Workload, simulator: Simulator, processes: int) -> None:
        rows = workload.rows()
        first = rows.one(0)
        self._simulator, self._start, self._saves = simulator, first.tspan[0], saves_of(first).tolist()
        self._shape = (len(self._saves), len(workload.benchmark.problem.states))
        self._kept = slice(None) if workload.keeps_saves else -1
        given = {name: value for part in (*rows.given("params"), *rows.given("u0")) for name, value in part.items()}
        self._columns = {name: np.broadcast_to(value, workload.n).tolist() for name, value in given.items()}
        self._chunks = np.array_split(np.arange(workload.n), min(workload.n, CHUNKS * processes))
        # Forked, so that each process has the compiled model at no cost.
        _running[:] = [weakref.proxy(self)]
        self._pool = multiprocessing.get_context("fork").Pool(min(processes, workload.n))
        weakref.finalize(self, self._pool.terminate)

    def solve_rows(self, rows: Array) -> Array:
        saves = np.empty((len(rows), *self._shape))
        for position, row in enumerate(rows.tolist()):
            values = {name: column[row] for name, column in self._columns.items()}
            try:
                saves[position] = self._simulator.run(values, self._start, self._saves)
            except NoSolution:
                saves[position] = np.nan
        return saves

    def upload(self) -> None:
        """The inputs are in host memory already."""

    def run(self) -> None:
        self._parts = self._pool.map(_solve_rows, self._chunks, chunksize=1)

    def download(self) -> Outcome:
        saves = np.concatenate(self._parts)
        return Outcome(saves[:, self._kept], np.isfinite(saves).all(axis=(1, 2)))


def _solve_rows(rows: Array) -> Array:
    return _running[0].solve_rows(rows)
