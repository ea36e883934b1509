"""Chooses between forward and reverse differentiation."""

from __future__ import annotations

import functools

from solvers.request import Request
from solvers.traced_model import Model
from solvers.tracing.scalarize import scalar_cost
from solvers.validation import unknown_name

MODES = ("auto", "forward", "reverse")
# Measured costs, in plain solves: of reverse mode's three passes, and of one direction forwards.
_REVERSE, _DIRECTION, _STIFF_DIRECTION = 6, 1, 2.3
_IN_REGISTERS, _SPILLING = 48, 2.5  # states with their tangents, beyond which a direction costs this much more
_TAPED_NUMBER, _TAPED_BESIDE_STATE = 120, 4  # the operations that writing and reading one is worth; and their count


def choose_mode(request: Request, model: Model, wanted: str = "auto") -> str:
    if wanted not in MODES:
        raise ValueError(unknown_name("mode", wanted, MODES))
    obstacle = _obstacle_to_reverse(model)
    if wanted == "reverse" and obstacle:
        raise ValueError(f"reverse mode does not support {obstacle}; use mode='forward'")
    if wanted != "auto":
        return wanted
    directions = sum(len(each.elements) for each in request.independents)
    if obstacle or directions <= 1:
        return "forward"
    size, method = model.system.size, request.method
    each = _STIFF_DIRECTION if method.family == "stiff" else _DIRECTION
    forward = 1 + directions * each * (_SPILLING if size * (1 + directions) > _IN_REGISTERS else 1)
    stages = max(len(getattr(method, "b", ())), method.order)
    step = stages * (_operations(model) + stages * size)
    return "forward" if forward <= _REVERSE + _TAPED_NUMBER * (size + _TAPED_BESIDE_STATE) / step else "reverse"


@functools.lru_cache(maxsize=64)
def _operations(model: Model) -> int:
    return scalar_cost(model.continuous_expressions)


def _obstacle_to_reverse(model: Model) -> str | None:
    if model.system.mass is not None:
        return "a DAE"
    if any(event.test is not None for event in model.events):
        return "events with a test, such as those of SBML"
    return None
