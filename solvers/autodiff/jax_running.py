"""Runs the work of a JAX primitive: at once on its arrays, or from within a compiled program on XLA's buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from solvers.autodiff.call import handed_over, in_stream
from solvers.autodiff.layout import Layout
from solvers.cuda_driver import Gpu
from solvers.device_arrays import address_of, contiguous, gpu_of, to_numpy
from solvers.gradients import Gradient, Key


@dataclass(frozen=True, eq=False)
class Task:
    """After the call's arrays come the tangents of `by`, or for gradients the cotangents of `keys`."""

    kind: str  # "values", "tangents" or "gradients"
    layout: Layout
    by: tuple[str, ...] = ()
    keys: tuple[Key, ...] = ()

    def __repr__(self) -> str:
        return f"{self.layout.n} trajectories"

    @property
    def results(self) -> list[tuple[tuple[int, ...], str]]:
        layout, dtype = self.layout, self.layout.call.dtype
        if self.kind == "gradients":
            return [(layout.shapes[name], dtype) for name in self.by]
        values = [(shape, dtype) for shape in layout.results.values()]
        return [*values, ((layout.n,), "int32")] if self.kind == "values" else values

    def gradient(self, arrays: Sequence[Any], gpu: int | None) -> Gradient:
        call, options = self.layout.call, {"mode": "forward"} if self.kind == "tangents" else {}
        gradient = call.gradient(call.request(arrays, self.by), gpu, **options)
        if gradient.shapes != self.layout.results:
            raise ValueError("the model's results have changed their shapes since JAX traced it")
        return gradient

    def run(self, gradient: Gradient, inputs: Mapping[str, Any] | None, others: Sequence[Any]) -> list[Any]:
        if self.kind == "gradients":
            gradients = gradient.pull_back(inputs, dict(zip(self.keys, others, strict=True)))
            return [gradients[name] for name in self.by]
        if self.kind == "tangents":
            tangents = gradient.push_forward(inputs, dict(zip(self.by, others, strict=True)))
            return [tangents[key] for key in gradient.shapes]
        result = gradient.forward(inputs)
        return [*(result.values[key] for key in gradient.shapes), result.status]


def right_now(*operands: Any, task: Task) -> list[Any]:
    arrays, count = [jnp.asarray(x) for x in operands], len(task.layout.shapes)
    gpu = next((gpu for gpu in map(gpu_of, arrays) if gpu is not None), None)
    device = next(min(x.devices(), key=lambda device: device.id) for x in arrays if gpu_of(x) == gpu)
    gradient = task.gradient(arrays[:count], gpu)
    results = zip(task.run(gradient, None, arrays[count:]), task.results, strict=True)
    return [
        jax.device_put(handed_over(gradient, x, jnp, dtype), device).reshape(shape) for x, (shape, dtype) in results
    ]


def in_a_callback(*operands: Any, task: Task) -> list[Any]:
    shapes = [jax.ShapeDtypeStruct(*result) for result in task.results]
    results: list[Any] = buffer_callback(_Callback(task), shapes)(*operands)
    return results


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
        # torch refuses an interface that is read-only, as XLA's is.
        interface = {"shape": tuple(buffer.shape), "typestr": np.dtype(buffer.dtype).str, "version": 2}
        offered = SimpleNamespace(__cuda_array_interface__=interface | {"data": (address_of(buffer), False)})
        with gradient.engine.context():
            xp = gradient.engine.xp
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
