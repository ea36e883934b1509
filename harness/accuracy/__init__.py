"""The error that an ensemble achieved against answers from outside our solver, and the rule for pass or fail.

    standard = standard_for(benchmark, inputs, settings)   # the slow part: cached, small, and can be pickled
    accuracy = standard.judge(end_states, ok)              # quick at any ensemble size

The same rule judges our back ends and the peers. docs/checking.md derives it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import solvers
from harness.accuracy.deterministic import ode_standard
from harness.accuracy.sample import draw_sample
from harness.accuracy.standard import Accuracy, Standard, scaled_error
from harness.accuracy.stochastic import sde_standard
from problems import Benchmark
from solvers.validation import unknown_name

__all__ = ["Accuracy", "Standard", "scaled_error", "standard_for"]


def standard_for(benchmark: Benchmark, inputs: Mapping[str, Any], settings: Mapping[str, Any]) -> Standard:
    """What `solve(benchmark.problem, **inputs, **settings)` is held to.

    `inputs` has `params`, `u0`, `tspan` or `n`, as from `benchmark.sweep(n)`. `settings` has `method`, `dtype`,
    either `dt` or both `rtol` and `atol`, and optionally `saveat`; other keys are ignored.
    """
    needed = ("method", "dtype", *(() if settings.get("dt") else ("rtol", "atol")))
    if missing := [name for name in needed if settings.get(name) is None]:
        raise ValueError(f"settings must give method, dtype, and dt or both rtol and atol; {missing[0]} is missing")
    if settings["method"] not in solvers.METHODS:
        raise ValueError(unknown_name("method", settings["method"], solvers.METHODS))
    order = solvers.METHODS[settings["method"]].order
    build = sde_standard if isinstance(benchmark.problem, solvers.SDE) else ode_standard
    return build(benchmark, draw_sample(benchmark, inputs), settings, order)
