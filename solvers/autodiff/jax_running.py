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

from solvers.autodiff.call import handed_over, in_stream
from solvers.autodiff.jax_jacobians import contracted
from solvers.autodiff.jax_task import Task
from solvers.backends import why_unavailable
from solvers.cuda_driver import Gpu
from solvers.device_arrays import address_of, contiguous, gpu_of, to_numpy
from solvers.gradients import Gradient


def right_now(*operands: Any, task: Task) -> list[Any]:
    if task.stored:
        return contracted(*operands, task=task)
    arrays, count = [jnp.asarray(x) for x in operands], len(task.layout.shapes)
    gpu = next((gpu for gpu in map(gpu_of, arrays) if gpu is not None), None)
    device = next(min(x.devices(), key=lambda device: device.id) for x in arrays if gpu_of(x) == gpu)
    gradient = task.gradient(arrays[:count], gpu)
    results = zip(task.run(gradient, None, arrays[count:]), task.results, strict=True)
    return [
        jax.device_put(handed_over(gradient, x, jnp, dtype), device).reshape(shape) for x, (shape, dtype) in results
    ]


def when_compiled(*operands: Any, task: Task, on_gpu: bool) -> list[Any]:
    if task.stored:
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
    """The first run's inputs make the request, and later runs' swept ones take their place on the device.

    A shared one may be compiled into the model, so a new value of it makes a new request.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._known = task, dict[int | None, _Known]()

    def __call__(self, context: Any, targets: Sequence[Any], *buffers: Any) -> None:
        task, gpu = self._task, gpu_of(buffers[0])
        memory = _HostBuffers() if gpu is None else _GpuBuffers(Gpu(gpu), context.stream)
        inputs = dict(zip(task.layout.shapes, buffers, strict=False))
        gradient = self._gradient(memory, gpu, inputs)
        with in_stream(gradient, gpu, memory.stream):
            swept = {name: memory.lend(inputs[name], gradient) for name in task.layout.replaceable}
            results = task.run(gradient, swept, [memory.lend(x, gradient) for x in buffers[len(inputs) :]])
            with gradient.engine.context():
                results = [contiguous(x, dtype) for x, (_, dtype) in zip(results, task.results, strict=True)]
            memory.write(targets, results)

    def _gradient(self, memory: _HostBuffers | _GpuBuffers, gpu: int | None, inputs: Mapping[str, Any]) -> Gradient:
        known, replaceable = self._known.get(gpu), self._task.layout.replaceable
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

    def write(self, targets: Sequence[Any], arrays: Sequence[Any]) -> None:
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
        # torch refuses an interface that is read-only, as XLA's is.
        interface = {"shape": tuple(buffer.shape), "typestr": np.dtype(buffer.dtype).str, "version": 2}
        offered = SimpleNamespace(__cuda_array_interface__=interface | {"data": (address_of(buffer), False)})
        with gradient.engine.context():
            return xp.as_tensor(offered, device=gradient.device) if gradient.backend == "torch" else xp.asarray(offered)

    def write(self, targets: Sequence[Any], arrays: Sequence[Any]) -> None:
        gpu = self._gpu
        with gpu.current():
            for target, array in zip(targets, arrays, strict=True):
                if gpu_of(array) != gpu.index:
                    gpu.write(address_of(target), to_numpy(array))
                    continue
                ready = array.block_until_ready() if isinstance(array, jax.Array) else array
                gpu.start_copy(address_of(target), address_of(ready), ready.nbytes, self.stream)
            gpu.synchronize(self.stream)  # before the arrays are freed
