"""A solve as three primitives of JAX: the values, their tangents, and the transpose of that.

Each takes the call's arrays first. `vmap` folds its axis into the ensemble, so that it costs one larger solve.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from solvers.autodiff.call import Call
from solvers.autodiff.function import DifferentiableSolution
from solvers.autodiff.jax_running import right_now, when_compiled
from solvers.autodiff.jax_task import Task
from solvers.autodiff.layout import Layout
from solvers.gradients import NO_TICKET, Key

_VALUES, _TANGENTS, _GRADIENTS = (Primitive(f"odefleet_{name}") for name in ("values", "tangents", "gradients"))


def solve(call: Call, arrays: Sequence[Any]) -> dict[Key, Any]:
    arrays = [jnp.asarray(array, call.dtype) for array in arrays]
    layout = Layout(call, [array.shape for array in arrays], _default_gpu())
    results = _VALUES.bind(*arrays, task=Task("values", layout))
    return dict(zip([*layout.results, "status"], results, strict=True))


def _default_gpu() -> int | None:
    """Traced arrays do not say where they will be."""
    device = jax.config.jax_default_device
    device = jax.local_devices(backend=device)[0] if device is None or isinstance(device, str) else device
    return device.local_hardware_id if device.platform == "gpu" else None


def _shapes(*_: Any, task: Task) -> list[Any]:
    return [jax.core.ShapedArray(shape, dtype) for shape, dtype in task.results]


def _values_and_tangents(arrays: Sequence[Any], tangents: Sequence[Any], *, task: Task) -> tuple[list[Any], list[Any]]:
    if task.kind != "values":
        _no_second_derivatives()
    layout, count = task.layout, len(task.layout.results)
    given = {name: x for name, x in zip(layout.call.names, tangents, strict=True) if type(x) is not ad.Zero}
    by = tuple(given)
    is_forward = layout.mode(by) == "forward"
    results = _VALUES.bind(*arrays, task=Task("jacobians" if is_forward else "taped", layout, by))
    stored = results[count:] if is_forward else results[-1:]
    changes = _TANGENTS.bind(*arrays, *stored, *given.values(), task=Task("tangents", layout, by, (), len(stored)))
    return results[: count + 1], [*changes, ad.Zero(jax.typeof(results[count]).to_tangent_aval())]


def _transposed(cotangents: Sequence[Any], *operands: Any, task: Task) -> list[Any]:
    count = len(task.layout.shapes) + task.stored
    given = {key: x for key, x in zip(task.layout.results, cotangents, strict=True) if type(x) is not ad.Zero}
    if not given:
        return [None] * len(operands)
    transpose = Task("gradients", task.layout, task.by, tuple(given), task.stored)
    gradients = _GRADIENTS.bind(*operands[:count], *given.values(), task=transpose)
    pairs = zip(gradients, operands[count:], strict=True)
    return [None] * count + [gradient if ad.is_undefined_primal(tangent) else None for gradient, tangent in pairs]


def _no_second_derivatives(*_: Any, **__: Any) -> None:
    raise NotImplementedError("a solve has no second derivatives; for Gauss-Newton, use jax.jacfwd of the residuals")


def _batched(primitive: Primitive, operands: Sequence[Any], axes: Sequence[int | None], *, task: Task) -> Any:
    mapped = {
        i: jnp.moveaxis(x, axis, 0) for i, (x, axis) in enumerate(zip(operands, axes, strict=True)) if axis is not None
    }
    if task.layout.can_fold and len(next(iter(mapped.values()))):
        results = _folded_without_tape(primitive, operands, mapped, task)
    else:
        results = jax.lax.map(
            lambda own: primitive.bind(*(own.get(i, x) for i, x in enumerate(operands)), task=task), mapped
        )
    return results, [0] * len(results)


def _folded_without_tape(
    primitive: Primitive, operands: Sequence[Any], mapped: dict[int, Any], task: Task
) -> list[Any]:
    """The solve and its pull-back may be folded in different ways, so one's tape is of no use to the other."""
    if task.kind == "taped":
        results = _folded(primitive, operands, mapped, dataclasses.replace(task, kind="values", by=()))
        return [*results, jnp.full(len(results[0]), NO_TICKET, jnp.int32)]
    if task.has_ticket:
        at, task = len(task.layout.shapes), dataclasses.replace(task, stored=0)
        operands, mapped = (
            [*operands[:at], *operands[at + 1 :]],
            {i - (i > at): x for i, x in mapped.items() if i != at},
        )
    return _folded(primitive, operands, mapped, task)


def _folded(primitive: Primitive, operands: Sequence[Any], mapped: dict[int, Any], task: Task) -> list[Any]:
    """One solve of `size` times the trajectories."""
    layout, size = task.layout, len(next(iter(mapped.values())))
    names, n = layout.call.names, layout.n
    # The input that each operand is, or is the tangent of. The others have a row for each trajectory.
    owners = [*names, *[None] * task.stored, *(task.by if task.kind == "tangents" else [None] * len(task.keys))]
    swept = {name for i, name in enumerate(owners) if i in mapped} | layout.swept
    if task.kind == "gradients":
        swept |= set(task.by)  # each member of the batch needs a gradient of its own

    def fold(i: int) -> Any:
        if owners[i] is not None and owners[i] not in swept:
            return operands[i]
        array = mapped[i] if i in mapped else operands[i][None]
        if owners[i] is not None and owners[i] not in layout.swept:
            array = array[:, None]
        return jnp.broadcast_to(array, (size, n, *array.shape[2:])).reshape(size * n, *array.shape[2:])

    folded = [fold(i) for i in range(len(operands))]
    larger = layout.changed([array.shape for array in folded[: len(names)]], n=size * n)
    results = primitive.bind(*folded, task=dataclasses.replace(task, layout=larger))
    results = [array.reshape(size, n, *array.shape[1:]) for array in results]
    if task.kind == "gradients":
        return [x if name in layout.swept else x.sum(1) for name, x in zip(task.by, results, strict=True)]
    return results


def _register(primitive: Primitive) -> None:
    primitive.multiple_results = True
    primitive.def_impl(right_now)
    primitive.def_abstract_eval(_shapes)
    for platform in ("cpu", "cuda"):
        lowered = functools.partial(when_compiled, on_gpu=platform == "cuda")
        mlir.register_lowering(primitive, mlir.lower_fun(lowered, multiple_results=True), platform)
    batching.primitive_batchers[primitive] = functools.partial(_batched, primitive)
    ad.primitive_jvps[primitive] = _values_and_tangents if primitive is _VALUES else _no_second_derivatives


jax.tree_util.register_dataclass(DifferentiableSolution, ["u", "status", "summaries", "outputs"], ["states"])
for _primitive in (_VALUES, _TANGENTS, _GRADIENTS):
    _register(_primitive)
ad.primitive_transposes[_TANGENTS] = _transposed
