"""Products with a solve's Jacobians, which XLA fuses with its own work. Failures count as in `Gradient`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from solvers.autodiff.jax_task import Task
from solvers.solution import succeeded


def contracted(*operands: Any, task: Task) -> list[Any]:
    layout = task.layout
    status, *rest = operands[len(layout.shapes) :]
    jacobians, vectors = dict(zip(layout.results, rest, strict=False)), rest[len(layout.results) :]
    if task.kind == "tangents":
        return _tangents(task, jacobians, vectors)
    return _gradients(task, jacobians, vectors, status)


def _times(jacobian: Any, factor: Any) -> Any:
    return jnp.where(factor == 0, 0, jacobian * factor)  # so that a NaN which has no weight does no harm


def _tangents(task: Task, jacobians: dict[Any, Any], tangents: Sequence[Any]) -> list[Any]:
    layout, sizes = task.layout, task.directions
    rates = [jnp.broadcast_to(x.reshape(-1, size), (layout.n, size)) for x, size in zip(tangents, sizes, strict=True)]
    factor = jnp.concatenate(rates, axis=1)[:, None]
    return [_times(jacobians[key], factor).sum(2).reshape(shape) for key, shape in layout.results.items()]


def _gradients(task: Task, jacobians: dict[Any, Any], cotangents: Sequence[Any], status: Any) -> list[Any]:
    layout = task.layout
    rows = {key: x.reshape(layout.n, math.prod(x.shape[1:]), 1) for key, x in zip(task.keys, cotangents, strict=True)}
    total = sum(_times(jacobians[key], factor).sum(1) for key, factor in rows.items())
    is_used = jnp.stack([(factor != 0).any(1) for factor in rows.values()]).any(0)
    spoils = is_used & (layout.call.options["on_failure"] == "nan")
    total = jnp.where(succeeded(status)[:, None], total, jnp.where(spoils, jnp.nan, 0))
    parts = dict(zip(task.by, jnp.split(total, list(itertools.accumulate(task.directions))[:-1], axis=1), strict=True))
    return [(x if name in layout.swept else x.sum(0)).reshape(layout.shapes[name]) for name, x in parts.items()]
