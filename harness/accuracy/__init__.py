"""The error that an ensemble achieved against answers from outside our solver, and the rule for pass or fail.

    standard = standard_for(benchmark, inputs, settings)   # the slow part: cached, small, and can be pickled
    accuracy = standard.judge(end_states, ok)              # quick at any ensemble size

The same rule judges our back ends and the peers, on the catalogue and on users' models. docs/checking.md derives it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import solvers
from harness.accuracy.deterministic import ReferenceStandard, ode_standard
from harness.accuracy.gradients import gradient_standard
from harness.accuracy.outputs import scaled_error
from harness.accuracy.standard import Accuracy, Standard
from harness.accuracy.stochastic import sde_standard
from harness.workload import Outcome, Workload
from problems import Benchmark
from problems.own.rows import EXTRAS, Rows
from solvers.validation import unknown_name

__all__ = ["Accuracy", "Standard", "scaled_error", "standard_for"]


def standard_for(benchmark: Benchmark, inputs: Mapping[str, Any], settings: Mapping[str, Any]) -> Standard:
    """What `solve(benchmark.problem, **benchmark.extras | inputs, **settings)` is held to.

    `inputs` has `params`, `u0`, `tspan` or `n`, as from `benchmark.sweep(n)`. `settings` has `method`, `dtype`, and
    either `dt` or both `rtol` and `atol`. Either may have `saveat`, `tstops`, `events`, `summaries` and
    `sensitivities`; other keys are ignored.
    """
    needed = ("method", "dtype", *(() if settings.get("dt") else ("rtol", "atol")))
    if missing := [name for name in needed if settings.get(name) is None]:
        raise ValueError(f"settings must give method, dtype, and dt or both rtol and atol; {missing[0]} is missing")
    method = "tsit5" if settings["method"] == "auto" else settings["method"]  # either choice is of order 5
    if method not in solvers.METHODS:
        raise ValueError(unknown_name("method", method, solvers.METHODS))
    extras = {name: settings[name] for name in EXTRAS if settings.get(name) is not None}
    ensemble = Rows(benchmark.problem, {**inputs, **extras}, benchmark.extras)
    build = sde_standard if isinstance(benchmark.problem, solvers.SDE) else ode_standard
    return build(benchmark, ensemble, settings, solvers.METHODS[method].order)


def standard_of(workload: Workload, method_used: str = "") -> Standard:
    """A peer's nearest method is held to its own order."""
    settings = workload.settings() | ({"method": method_used} if method_used in solvers.METHODS else {})
    standard = standard_for(workload.benchmark, workload.inputs(), settings)
    if not workload.gradient:
        return standard
    assert isinstance(standard, ReferenceStandard)
    return gradient_standard(workload, standard, standard.limit)


def verdict_on(workload: Workload, method_used: str, outcome: Outcome) -> dict[str, Any]:
    """A timed run's errors and its reason for failing, as fields of a `Record`."""
    accuracy = standard_of(workload, method_used).judge(outcome.end, outcome.ok, outcome.outputs)
    return {"reason": accuracy.reason, "error_median": float(accuracy.median), "error_worst": float(accuracy.worst)}
