"""A solve as a program and the numbers that it reads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers import ensemble
from solvers.model import Model
from solvers.problem import SDE
from solvers.request import Request
from solvers.stepping.build import build_program
from solvers.stepping.program import Program
from solvers.stepping.timetable import Timetable, timetable_of
from solvers.tolerances import tolerance_inputs
from solvers.validation import Array


class Translation(NamedTuple):
    program: Program
    timetable: Timetable
    inputs: dict[str, Array]  # elements x (1 or trajectories)


def translate(request: Request, model: Model) -> Translation:
    timetable = timetable_of(request)
    timetable.check_resolution(model)
    program = build_program(model, request.method, timetable.timing, request.u0.shape[1] > 1, request.keep_paths)
    return Translation(program, timetable, timetable.inputs | _inputs(request, model.system.size))


def _inputs(request: Request, size: int) -> dict[str, Array]:
    """All inputs but the times. States added to the user's start at zero, and take on their tolerances."""
    inputs = {f"param:{name}": values for name, values in request.values.items()}
    inputs["u0"] = request.u0
    if size > len(request.u0):
        inputs["u0"] = np.pad(request.u0, ((0, size - len(request.u0)), (0, 0)))
        inputs["u0"][len(request.u0) : request.problem.size] = request.problem.hidden[:, None]
    inputs |= tolerance_inputs(request.tolerances, request.problem.size, 1 + len(request.sensitivities), size)
    if isinstance(request.problem, SDE):
        inputs["seed_high"], inputs["seed_low"] = np.array(divmod(request.seed, 2**32)).reshape(2, 1, 1)
    for index, summary in enumerate(request.summaries.values()):
        inputs |= {name: np.array(number, ndmin=2) for name, number in ensemble.inputs_of(index, summary).items()}
    return inputs
