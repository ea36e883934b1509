"""Experiments for a problem that `harness.experiments` does not declare: a model file, or one of the catalogue."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import problems
from harness.accuracy.reference import PILOT_ROWS, calibrate
from harness.experiments import CVODE, HEYOKA, JAX, KERNELS, LORENZ_PEERS, OURS, SCIPY, Entrant, Experiment
from harness.workload import Workload
from problems.own.ensemble import Ensemble
from solvers import METHODS

__all__ = ["for_catalogue", "for_file"]

EVERY_PEER = (*LORENZ_PEERS, HEYOKA, CVODE, SCIPY, Entrant("roadrunner", only="cpu", beside_gpu=True, max_n=2**11))
# The first is timed at every size, and all at each tolerance.
METHODS_FOR = {"explicit": ("tsit5", "vern7", "bs3"), "stiff": ("rodas5p", "rodas4", "rosenbrock23")}
RTOL = {"float64": 1e-6, "float32": 1e-5}
TOLERANCES = {"float64": (1e-4, 1e-6, 1e-8), "float32": (1e-3, 1e-4, 1e-5)}
LOWEST_ORDERS_REACH = 1e-6  # a tighter tolerance takes methods below order 4 too many steps
MOST_SAVED = 2**28  # numbers


def for_catalogue(problem: str) -> Experiment:
    """A sweep with the problem's own settings and sizes."""
    benchmark = problems.get(problem)
    workload = Workload(problem, n=1, **benchmark.settings)
    return Experiment(problem, (workload,), (*OURS, *EVERY_PEER), benchmark.sizes, sweep=True)


def for_file(
    ensemble: Ensemble, sizes: Sequence[int], one_size: int, methods: Sequence[str], dtype: str
) -> list[Experiment]:
    """Time against size and, for an ODE, against error at `one_size` with `methods`, or those that suit it."""
    ensemble.confirm_traceable()
    source, name, loaded = ensemble.states_only(), ensemble.name, ensemble.loaded
    suited = ["em"] if ensemble.stochastic else [key for key, method in METHODS.items() if method.adaptive]
    for method in set(methods) - set(suited):
        raise ValueError(f"--method {method}: {name} can be recorded with {', '.join(suited)}")
    if not ensemble.stochastic:
        source = source.changed(**calibrate(source.benchmark, source.trajectories(source.sample(PILOT_ROWS))).fields)
    saves = np.atleast_1d(loaded.extras["saveat"]).shape[-1] if "saveat" in loaded.extras else None
    most = 2 ** max(MOST_SAVED // ((saves or 1) * len(loaded.problem.states)), 1).bit_length() // 2
    sizes = tuple(sorted({min(n, most) for n in sizes}))
    if ensemble.stochastic:
        workload = replace(Workload.on(source, "em", dtype, 1, loaded.settings["dt"], fixed=True), saves=saves)
        return [Experiment(name, (workload,), (*OURS, *EVERY_PEER), sizes, sweep=True)]

    def at(method: str, rtol: float) -> Workload:
        return replace(Workload.on(source, method, dtype, 1, rtol), saves=saves)

    first, *others = dict.fromkeys(methods) or METHODS_FOR[source.benchmark.family]
    experiments = [Experiment(name, (at(first, RTOL[dtype]),), (*OURS, *EVERY_PEER), sizes, sweep=True)]
    for method in (first, *others):
        # A peer has one stiff method, and torch takes a minute to compile each of ours.
        peers = (
            EVERY_PEER if method == first else (*LORENZ_PEERS, SCIPY) if METHODS[method].family == "explicit" else ()
        )
        entrants = (*(OURS if method == first else (*KERNELS, JAX)), *peers)
        reach = LOWEST_ORDERS_REACH if METHODS[method].order < 4 else 0
        workloads = tuple(at(method, rtol) for rtol in TOLERANCES[dtype] if rtol >= reach)
        precision = replace(
            experiments[0], name=f"precision_{name}", workloads=workloads, entrants=entrants, sweep=False
        )
        experiments.append(replace(precision, takes_guests=method == first, sizes=(min(one_size, most),)))
    return experiments
