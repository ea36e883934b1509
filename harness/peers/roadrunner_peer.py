"""libRoadRunner: CVODE on an SBML file that it compiles itself, in a process a core. Option `processes`: how many."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.accuracy.integrators import NoSolution
from harness.accuracy.simulator import simulator_for
from harness.accuracy.timeline import saves_of
from harness.peers.common import atol_of, refuse, why_not_on_cpu, with_defaults
from harness.peers.on_cores import OnCores
from harness.results.provenance import cores
from harness.workload import Solve, Unsupported, Workload
from problems import own
from solvers.validation import Array

FRAMEWORK, DEVICES = "numpy", ("cpu",)
SOLVES = {"explicit", "stiff", "adaptive steps", "float64", "saves", "state events", "logical events"}


def why_unavailable(device: str) -> str | None:
    return why_not_on_cpu(device, "roadrunner", "libroadrunner")


def why_unsupported(workload: Workload) -> str | None:
    return workload.beyond(SOLVES) if own.is_sbml(workload.benchmark.name) else "it reads SBML only"


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    refuse(why_unsupported(workload))
    ensemble = workload.rows()
    first = ensemble.one(0)
    try:
        simulator = simulator_for(workload.benchmark, first)
    except NoSolution as error:
        raise Unsupported(str(error)) from None
    simulator.tune(workload.rtol or 0.0, atol_of(workload))
    given = {name: x for part in (*ensemble.given("params"), *ensemble.given("u0")) for name, x in part.items()}
    columns = {name: np.broadcast_to(value, workload.n).tolist() for name, value in given.items()}
    times = saves_of(first).tolist()

    def solve_rows(rows: slice, saves: Array) -> None:
        for row, found in enumerate(saves, rows.start):
            try:
                found[:] = simulator.run({name: column[row] for name, column in columns.items()}, first.tspan[0], times)
            except NoSolution:
                found[:] = np.nan

    return OnCores("cvode", workload, solve_rows, with_defaults(options, processes=cores())["processes"])
