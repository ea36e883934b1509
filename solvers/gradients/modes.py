"""Chooses between forward and reverse differentiation."""

from __future__ import annotations

from solvers.request import Request
from solvers.traced_model import Model
from solvers.tracing.scalarize import scalar_cost
from solvers.validation import unknown_name

MODES = ("auto", "forward", "reverse")
_REVERSE_SOLVES = 5  # what the plain solve, the tape and the adjoint cost together; a direction costs one
_TAPED_NUMBER = 25  # the operations that could be done while one is written and read back
_TAPED_BESIDE_STATE = 4


def choose_mode(request: Request, model: Model, wanted: str = "auto") -> str:
    if wanted not in MODES:
        raise ValueError(unknown_name("mode", wanted, MODES))
    obstacle = _obstacle_to_reverse(model)
    if wanted == "reverse" and obstacle:
        raise ValueError(f"reverse mode does not support {obstacle}; use mode='forward'")
    if wanted != "auto":
        return wanted
    directions = sum(len(each.elements) for each in request.independents)
    if obstacle or directions < _REVERSE_SOLVES:
        return "forward"
    size, stages = model.system.size, max(len(getattr(request.method, "b", ())), request.method.order)
    step = stages * (scalar_cost(model.continuous_expressions) + stages * size)
    reverse = _REVERSE_SOLVES * step + _TAPED_NUMBER * (size + _TAPED_BESIDE_STATE)
    return "forward" if (1 + directions) * step <= reverse else "reverse"


def _obstacle_to_reverse(model: Model) -> str | None:
    if model.system.mass is not None:
        return "a DAE"
    if any(event.test is not None for event in model.events):
        return "events with a test, such as those of SBML"
    return None
