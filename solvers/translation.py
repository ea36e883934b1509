"""A solve as a program and the numbers that it reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from solvers import ensemble
from solvers.errors import warn
from solvers.problem import SDE
from solvers.request import Request
from solvers.stepping.build import build_program
from solvers.stepping.program import Program
from solvers.stepping.timetable import Timetable, timetable_of
from solvers.tolerances import tolerance_inputs
from solvers.traced_model import Model
from solvers.tracing.batched import evaluate_batch
from solvers.tracing.checking import at_row, telling_rows
from solvers.tracing.graph import Node, ordered, stack
from solvers.tracing.operations import Op
from solvers.validation import Array


class Translation(NamedTuple):
    program: Program
    timetable: Timetable
    inputs: dict[str, Array]  # elements x (1 or trajectories)


def translate(request: Request, model: Model) -> Translation:
    timetable = timetable_of(request)
    timetable.check_resolution(model)
    program = build_program(model, request.method, timetable.timing, request.u0_leaf, request.keep_paths)
    inputs = timetable.inputs | _inputs(request, model)
    if request.dtype == "float32" and len(program.switch_times) > 1:
        _check_switches(program.switch_times, inputs)
    return Translation(program, timetable, inputs)


def _check_switches(times: Sequence[Node], inputs: Mapping[str, Array]) -> None:
    """Warn of a pulse whose length float32 would change by a hundredth or more."""
    leaves = {node: inputs[node.name] for node in ordered(times) if node.op == Op.INPUT}
    rows = telling_rows([inputs["t0"], *leaves.values()])
    points = {leaf: np.array([at_row(array, row) for row in rows]) for leaf, array in leaves.items()}
    edges = np.sort(evaluate_batch([stack(times)], points)[0], axis=-1)
    with np.errstate(invalid="ignore"):
        later, gaps = edges[..., 1:], np.diff(edges, axis=-1)
        in_span = (later - inputs["t0"].min()) * (later - inputs["t1"].max()) <= 0
        blurred = in_span & (gaps > 1e-12 * abs(later)) & (gaps < 100 * np.spacing(np.float32(abs(later))))
    if blurred.any():
        warn(
            f"the model switches twice within {gaps[blurred][0]:.3g} at t = {later[blurred][0]:g}, which float32 holds "
            "too coarsely; use dtype='float64'"
        )


def _inputs(request: Request, model: Model) -> dict[str, Array]:
    """All inputs but the times."""
    inputs = {f"param:{name}": values for name, values in request.values.items()}
    inputs["u0"], inputs["hidden"] = request.u0, request.problem.hidden[:, None]
    inputs |= tolerance_inputs(request.tolerances, model.system.size // model.copies, model.copies, model.system.size)
    if isinstance(request.problem, SDE):
        inputs["seed_high"], inputs["seed_low"] = np.array(divmod(request.seed, 2**32)).reshape(2, 1, 1)
    for index, (name, summary) in enumerate(request.summaries.items()):
        if observed := request.observed.get(name):
            inputs[f"observed{index}"], inputs[f"weights{index}"] = observed.values, observed.weights
            inputs["saves"] = np.array(len(observed.values) // observed.width, ndmin=2)
        inputs |= {key: np.array(number, ndmin=2) for key, number in ensemble.inputs_of(index, summary).items()}
    return inputs
