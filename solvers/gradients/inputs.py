"""Other values for some inputs of a request."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from solvers.device_arrays import is_foreign, to_numpy
from solvers.gradients.running import Runner
from solvers.request import Request
from solvers.traced_model import Model
from solvers.validation import unknown_name


def replacements(given: Mapping[str, Any], request: Request, model: Model, runner: Runner) -> dict[str, Any]:
    """As the programs read them: elements x (1 or trajectories), and on the host if they are shared."""
    replaced: dict[str, Any] = {}
    for name, value in given.items():
        is_start = name not in request.values and name.partition(".")[0] == "u0"
        if not is_start and name not in request.values:
            raise ValueError(unknown_name("inputs", name, [*request.values, "u0"]))
        key = "u0" if is_start else f"param:{name}"
        old = replaced.get(key, request.u0 if is_start else request.values[name])
        size, width = 1 if is_start and name != "u0" else len(old), old.shape[1]
        array = value if is_foreign(value) else np.asarray(value, float)
        if math.prod(array.shape) not in (size, size * width):
            raise ValueError(f"{name!r} has shape {tuple(array.shape)}, but had {size * width:,} numbers before")
        with runner.engine.context():
            xp, placed = (np, _on_host) if width == 1 else (runner.xp, runner.on_device)
            rows = xp.broadcast_to(placed(array).reshape(-1, size).T, (size, width))
            if size < len(old):
                at, old = request.problem.states.index(name.partition(".")[2]), placed(old)
                rows = xp.concatenate([old[:at], rows, old[at + 1 :]])
        if name in model.compiled_in and not np.array_equal(rows, old, equal_nan=True):
            raise ValueError(f"the model needs the value of {name!r} to be translated, so give it as a plain number")
        replaced[key] = rows
    return replaced


def _on_host(array: Any) -> Any:
    return to_numpy(array).astype(float)
