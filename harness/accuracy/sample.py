"""The few trajectories of an ensemble that are compared with an outside answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from problems import Benchmark
from problems.benchmark import sample_rows
from solvers.validation import Array


@dataclass(frozen=True, eq=False)
class Trajectory:
    params: dict[str, Any]
    u0: Array
    tspan: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Sample:
    n: int
    rows: Array
    trajectories: list[Trajectory]
    is_default: bool  # every trajectory of the ensemble is the problem as it stands


def draw_sample(benchmark: Benchmark, inputs: Mapping[str, Any]) -> Sample:
    problem = benchmark.problem
    inputs = {name: value for name, value in inputs.items() if value is not None}
    params, u0 = {**problem.params, **inputs.get("params", {})}, inputs.get("u0", problem.u0)
    if hasattr(u0, "keys"):  # columns by state name
        columns = (u0.get(name, value) for name, value in zip(problem.states, problem.u0, strict=True))
        u0 = np.stack(np.broadcast_arrays(*columns), axis=-1)
    # A value is swept when it has one more axis than a single trajectory's.
    values = [(np.asarray(u0), 1), (np.asarray(inputs.get("tspan", problem.tspan)), 1)]
    values += [(np.asarray(value), np.ndim(problem.params.get(name, 0))) for name, value in params.items()]
    sizes = {len(value) for value, axes in values if value.ndim > axes} | ({inputs["n"]} if "n" in inputs else set())
    if len(sizes) > 1:
        raise ValueError(f"inputs disagree about the number of trajectories: {sorted(sizes)}")
    n = sizes.pop() if sizes else 1
    rows = sample_rows(n, benchmark.sample_size)

    def trajectory(row: int) -> Trajectory:
        u0, tspan, *rest = ((value[row] if value.ndim > axes else value).astype(float) for value, axes in values)
        numbers = [value if value.ndim else float(value) for value in rest]
        return Trajectory(dict(zip(params, numbers, strict=True)), u0, (float(tspan[0]), float(tspan[1])))

    return Sample(n, rows, [trajectory(row) for row in rows], is_default=inputs.keys() <= {"n"})
