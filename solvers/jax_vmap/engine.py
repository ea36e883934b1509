"""Compiles the loop ahead of time for each size of batch, and runs it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from solvers.engine import Device, Engine, Run, array_working_bytes, read_options, uses_components
from solvers.jax_vmap.loop import solve_one
from solvers.lowering.lower import Batch, lower, size_of
from solvers.stepping.program import Program

COMPONENT_BUDGET = 2500  # scalar operations in a block
ORDERS = ("jit(vmap)", "vmap(jit)", "jit(vmap(jit))")


def why_unavailable(device: Device) -> str | None:
    return None if device.index < len(jax.devices(device.kind)) else f"JAX does not see {device}"


def create(program: Program, device: Device, options: Mapping[str, Any]) -> Engine:
    options = read_options(options, order=ORDERS, layout=("components", "array"), unroll=range(1, 65))
    flat = uses_components(program, options, COMPONENT_BUDGET)
    unroll = options.get("unroll", 4 if flat and device.kind == "cuda" and size_of(program) < 400 else 1)
    return JaxEngine(program, device, flat, unroll, options.get("order", ORDERS[0]))


@functools.lru_cache(maxsize=64)
class JaxEngine(Engine):
    xp = jnp
    outputs_on_host = False

    def __init__(self, program: Program, device: Device, flat: bool, unroll: int, order: str) -> None:
        self.lowered, self.unroll, self.order = lower(program, flat), unroll, order
        self.device = jax.devices(device.kind)[device.index]
        self.working_bytes = array_working_bytes(self.lowered)
        self._compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        with jax.enable_x64(True), jax.default_device(self.device):
            yield

    def compile(self, batch: Batch) -> None:
        self._solver(batch)

    def _solver(self, batch: Batch) -> Callable[..., Any]:
        key = (batch.n, batch.slots, *(array.shape for array in (*batch.tables, *batch.columns)))
        if key in self._compiled:
            return self._compiled[key]
        n, one = batch.n, functools.partial(solve_one, self.lowered, self.unroll, batch.slots)
        mapped = jax.vmap(one if self.order == "jit(vmap)" else jax.jit(one), in_axes=(None, None, 1, 0), out_axes=-1)

        def solve_all(values: Any, tables: Any, columns: Any) -> Any:
            return mapped(values, tables, columns, jnp.arange(n, dtype=jnp.uint32))

        def mapped_at_every_call(*arguments: Any) -> Any:
            with self.context():
                return solve_all(*arguments)

        if self.order == "vmap(jit)":
            solver = mapped_at_every_call  # JAX compiles it at the first run
        else:
            place = jax.sharding.SingleDeviceSharding(self.device)
            with self.context():
                shapes = jax.tree.map(
                    lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), _arguments(batch)
                )
                solver = jax.jit(solve_all).lower(*shapes).compile()
        return self._compiled.setdefault(key, solver)

    def upload(self, batch: Batch) -> Run:
        solver = self._solver(batch)
        with self.context():
            arguments = jax.block_until_ready(jax.device_put(_arguments(batch), self.device))

        def run() -> Any:
            with jax.enable_x64(True):
                return jax.block_until_ready(solver(*arguments))

        return run

    def to_host(self, output: Any) -> Any:
        array = super().to_host(output)
        return array if array.flags.writeable else array.copy()

    def copy_of(self, array: Any) -> Any:
        return array  # JAX's arrays never change

    def free_memory(self) -> int:
        stats = self.device.memory_stats()
        return (
            int(stats["bytes_limit"] - stats["bytes_in_use"])
            if stats and "bytes_limit" in stats
            else super().free_memory()
        )


def _arguments(batch: Batch) -> tuple[Any, ...]:
    return batch.values, batch.tables, batch.columns
