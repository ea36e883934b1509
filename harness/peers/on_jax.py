"""What the peers built on JAX share."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from harness.peers.common import Arrays, why_missing
from harness.peers.equations import Model, function_named, model_for, translate
from harness.workload import Outcome


def why_no_jax(package: str, device: str) -> str | None:
    if missing := why_missing(package) or why_missing("jax"):
        return missing
    import jax

    try:
        jax.devices(device)
    except RuntimeError:
        return f"JAX finds no {device} device"
    return None


def jax_model(arrays: Arrays, role: str = "rhs") -> Model:
    """The model for one trajectory. Call this while tracing, where the precision is set."""
    import jax
    import jax.numpy as jnp

    def as_written() -> Model:
        return translate(getattr(arrays.problem, role), arrays.shared, jnp, functools.partial(_constant, arrays.dtype))

    def on_batch(model: Model, *inputs: Any) -> Any:
        with jax.ensure_compile_time_eval():
            return jax.jit(jax.vmap(lambda *one: jnp.asarray(model(*one)), -1, -1))(*inputs)

    return model_for(arrays, role, as_written, functools.partial(jax_operation, arrays.dtype), on_batch)


def jax_operation(dtype: str, name: str, *operands: Any) -> Any:
    import jax.numpy as jnp
    from jax.scipy import special

    if name == "const":
        return _constant(dtype, operands[0])
    if name == "cast":
        return jnp.asarray(operands[0]).astype(dtype if operands[1] is np.float64 else operands[1])
    if name == "take":
        return jnp.asarray(operands[0])[operands[1]]
    return function_named(name, jnp, special)(*operands)


def _constant(dtype: str, array: Any) -> Any:
    import jax.numpy as jnp

    return jnp.asarray(array, dtype) if array.dtype.kind == "f" else array


class JaxSolve:
    """A jitted `function(*inputs) -> (states x trajectories, ok, steps[, outputs])`; `ok` and `steps` may be None."""

    def __init__(self, method: str, function: Any, inputs: Any, dtype: str, device: str) -> None:
        import jax

        self.method = method
        self._jax, self._device, self._x64 = jax, jax.devices(device)[0], dtype == "float64"
        self._on_host, placed = inputs, jax.sharding.SingleDeviceSharding(self._device)
        with jax.enable_x64(self._x64):
            shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=placed), inputs)
            self._function = function.lower(*shapes).compile()
        plan = self._function.memory_analysis()
        self.planned_bytes = plan and plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes

    def upload(self) -> None:
        with self._jax.enable_x64(self._x64):
            self._inputs = self._jax.block_until_ready(self._jax.device_put(self._on_host, self._device))

    def run(self) -> None:
        with self._jax.enable_x64(self._x64):
            self._results = self._jax.block_until_ready(self._function(*self._inputs))

    def download(self) -> Outcome:
        # JAX keeps an array's host copy, so a repeated download would cost nothing without a fresh array.
        with self._jax.enable_x64(self._x64):
            end, *others = self._jax.tree.map(lambda array: np.asarray(array.copy()), self._results)
        return Outcome(end.T, *others)
