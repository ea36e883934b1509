"""Runs the work of a JAX primitive: at once on its arrays, or from within a compiled program on XLA's buffers."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from solvers.autodiff.call import handed_over, in_stream, shares_stream
from solvers.autodiff.jax_jacobians import contracted
from solvers.autodiff.jax_task import Task
from solvers.backends import why_unavailable
from solvers.cuda_driver import Gpu
from solvers.device_arrays import address_of, contiguous, cupy_view, gpu_of, to_numpy
from solvers.gradients import NO_TICKET, Gradient


def right_now(*operands: Any, task: Task) -> list[Any]:
    if task.has_jacobians:
        return contracted(*operands, task=task)
    arrays, count = [jnp.asarray(x) for x in operands], len(task.layout.shapes)
    gpu = next((gpu for gpu in map(gpu_of, arrays) if gpu is not None), None)
    device = next(min(x.devices(), key=lambda device: device.id) for x in arrays if gpu_of(x) == gpu)
    gradient = task.gradient(arrays[:count], gpu)
    ticket = int(arrays[count]) if task.has_ticket else NO_TICKET
    results = zip(task.run(gradient, None, arrays[count + task.stored :], ticket), task.results, strict=True)
    return [
        jax.device_put(handed_over(gradient, x, jnp, dtype), device).reshape(shape) for x, (shape, dtype) in results
    ]


def when_compiled(*operands: Any, task: Task, on_gpu: bool) -> list[Any]:
    if task.has_jacobians:
        return contracted(*operands, task=task)
    if on_gpu:
        task = _without_jax_beneath(task)
    shapes = [jax.ShapeDtypeStruct(*result) for result in task.results]
    results: list[Any] = buffer_callback(_Callback(task), shapes)(*operands)
    return results


def _without_jax_beneath(task: Task) -> Task:
    """The back end may have to compile, and within a program that runs on the GPU, XLA's compiler hangs."""
    settings = task.layout.call.settings
    if settings["backend"] not in ("auto", "jax") or settings["device"] == "cpu":
        return task
    others = ("cupy", "numba", "torch") if settings["backend"] == "auto" else ()
    for backend in others:
        if why_unavailable(backend, "cuda") is None:
            return dataclasses.replace(task, layout=task.layout.changed(backend=backend))
    raise NotImplementedError(
        "on a GPU, the jax back end cannot run inside jit or scan, since XLA cannot compile there; "
        "use the cupy back end, which is also faster, or leave out jit"
    )


class _Callback:
    """The first run's inputs make the request, and those of later runs take their place.

    A shared one that is not differentiated by may be compiled into the model, so a new value of it makes a new request.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._replaceable, self._known = task, task.replaceable, dict[int | None, _Known]()

    def __call__(self, context: Any, targets: Sequence[Any], *buffers: Any) -> None:
        task, gpu = self._task, gpu_of(buffers[0])
        memory = _HostBuffers() if gpu is None else _GpuBuffers(Gpu(gpu), context.stream)
        inputs = dict(zip(task.layout.shapes, buffers, strict=False))
        gradient = self._gradient(memory, gpu, inputs)
        ticket = int(memory.copy(buffers[len(inputs)])) if task.has_ticket else NO_TICKET
        with in_stream(gradient, gpu, memory.stream):
            given = {
                name: memory.lend(inputs[name], gradient) if name in task.layout.swept else memory.copy(inputs[name])
                for name in self._replaceable
            }
            others = [memory.lend(x, gradient) for x in buffers[len(inputs) + task.stored :]]
            memory.write(targets, task.run(gradient, given, others, ticket), gradient)

    def _gradient(self, memory: _HostBuffers | _GpuBuffers, gpu: int | None, inputs: Mapping[str, Any]) -> Gradient:
        known, replaceable = self._known.get(gpu), self._replaceable
        fresh = {name: memory.copy(x) for name, x in inputs.items() if known is None or name not in replaceable}
        if known is None or any(x.tobytes() != known.inputs[name].tobytes() for name, x in fresh.items()):
            values = known.inputs | fresh if known else fresh
            known = self._known[gpu] = _Known(values, self._task.gradient(list(values.values()), gpu))
        return known.gradient


class _Known(NamedTuple):
    inputs: dict[str, Any]
    gradient: Gradient


class _HostBuffers:
    stream = 0

    def copy(self, buffer: Any) -> Any:
        return np.asarray(buffer).copy()

    def lend(self, buffer: Any, gradient: Gradient) -> Any:
        return np.asarray(buffer)

    def write(self, targets: Sequence[Any], arrays: Sequence[Any], gradient: Gradient) -> None:
        for target, array in zip(targets, arrays, strict=True):
            np.asarray(target)[...] = to_numpy(array).reshape(target.shape)


class _GpuBuffers:
    def __init__(self, gpu: Gpu, stream: int) -> None:
        self._gpu, self.stream = gpu, stream
        with gpu.current():
            gpu.synchronize(stream)  # the buffers are ready only once the work before them is done

    def copy(self, buffer: Any) -> Any:
        return self._gpu.read(address_of(buffer), tuple(buffer.shape), buffer.dtype)

    def lend(self, buffer: Any, gradient: Gradient) -> Any:
        """As one of the back end's arrays, in the same memory if it is on this GPU."""
        if gradient.engine.gpu is not self._gpu:
            return self.copy(buffer)
        xp = gradient.engine.xp
        if shares_stream(gradient, self._gpu.index):
            return cupy_view(xp, self._gpu.index, address_of(buffer), buffer.shape, buffer.dtype)
        # torch refuses an interface that is read-only, as XLA's is.
        interface = {"shape": tuple(buffer.shape), "typestr": np.dtype(buffer.dtype).str, "version": 2}
        offered = SimpleNamespace(__cuda_array_interface__=interface | {"data": (address_of(buffer), False)})
        with gradient.engine.context():
            return xp.as_tensor(offered, device=gradient.device) if gradient.backend == "torch" else xp.asarray(offered)

    def write(self, targets: Sequence[Any], arrays: Sequence[Any], gradient: Gradient) -> None:
        gpu = self._gpu
        if shares_stream(gradient, gpu.index):
            for target, array in zip(targets, arrays, strict=True):
                if isinstance(array, np.ndarray):  # the ticket
                    self.lend(target, gradient).fill(array.item())
                else:
                    self.lend(target, gradient).reshape(array.shape)[...] = array
            return
        with gradient.engine.context():
            arrays = [contiguous(array, target.dtype) for target, array in zip(targets, arrays, strict=True)]
        with gpu.current():
            for target, array in zip(targets, arrays, strict=True):
                if gpu_of(array) != gpu.index:
                    gpu.write(address_of(target), to_numpy(array))
                    continue
                ready = array.block_until_ready() if isinstance(array, jax.Array) else array
                gpu.start_copy(address_of(target), address_of(ready), ready.nbytes, self.stream)
            gpu.synchronize(self.stream)  # before the arrays are freed
