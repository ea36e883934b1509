"""Compiles the loop ahead of time for each size of batch, and runs it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from solvers.array_style import ARRAY_OPTIONS, Budgets, Style, array_working_bytes, choose_style
from solvers.compiling import compiling, interruptibly
from solvers.cuda_driver import Gpu
from solvers.engine import Device, Engine, Run, read_options
from solvers.errors import warn
from solvers.jax_vmap.barriers import barriers, with_barriers
from solvers.jax_vmap.loop import ROWS, Loop, room_for_saves
from solvers.jax_vmap.operations import JaxInterpreter
from solvers.lowering.lower import Batch, lower
from solvers.lowering.scattering import for_saves, scatters
from solvers.stepping.program import Program
from solvers.validation import Array

BUDGETS = {"cuda": Budgets(components=2500, stiff_components=8000, lu=4000), "cpu": Budgets(2500, 2500, 0, matrix=64)}
ORDERS = ("jit(vmap)", "vmap(jit)", "jit(vmap(jit))")
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_BRIEF_SECONDS = 0.5
# Whole loops become CUDA graphs, so that the host need not fetch each pass's condition.
_LOOPS_ON_DEVICE: dict[str, Any] = {
    "xla_gpu_enable_command_buffer": "FUSION,WHILE,CONDITIONAL,CUBLAS,CUSTOM_CALL",
    "xla_gpu_graph_min_graph_size": 1,
}
_QUICK_TO_COMPILE: dict[str, dict[str, Any]] = {
    "cuda": {"xla_backend_optimization_level": 0},
    # At level 0, a trajectory's rounding would depend on the size of its batch.
    "cpu": {"xla_backend_optimization_level": 1, "xla_cpu_use_fusion_emitters": False},
}


def why_unavailable(device: Device) -> str | None:
    with _without_preallocation():
        return None if device.index < len(jax.devices(device.kind)) else f"JAX does not see {device}"


@contextlib.contextmanager
def _without_preallocation() -> Iterator[None]:
    """When it starts, JAX takes 75% of each GPU's memory. That stays so only if the user has said anything about it."""
    if any(name in os.environ for name in (_PREALLOCATE, "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")):
        yield
        return
    os.environ[_PREALLOCATE] = "false"
    try:
        yield
    finally:
        del os.environ[_PREALLOCATE]


def create(program: Program, device: Device, options: Mapping[str, Any]) -> Engine:
    options = read_options(options, order=ORDERS, optimize=(True, False), cuda_graphs=(True, False), **ARRAY_OPTIONS)
    style = choose_style(program, device, options, "jax", BUDGETS[device.kind], fuses_steps=device.kind == "cuda")
    xla = _LOOPS_ON_DEVICE if device.kind == "cuda" and options.get("cuda_graphs", True) else {}
    xla = xla if options.get("optimize", True) else xla | _QUICK_TO_COMPILE[device.kind]
    return JaxEngine(program, device, style, options.get("order", ORDERS[0]), tuple(xla.items()))


@functools.lru_cache(maxsize=64)
class JaxEngine(Engine):
    xp = jnp

    def __init__(
        self, program: Program, device: Device, style: Style, order: str, xla: tuple[tuple[str, Any], ...]
    ) -> None:
        self.lowered, self.style, self.order = lower(program, style.flat), style, order
        self.device = jax.devices(device.kind)[device.index]
        self.xla_options = dict(xla)
        self.gpu = Gpu(self.device.local_hardware_id) if device.kind == "cuda" else None
        self.working_bytes = array_working_bytes(self.lowered)
        self._compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        with jax.enable_x64(True), jax.default_device(self.device):
            yield

    @contextlib.contextmanager
    def _standard_settings(self) -> Iterator[None]:
        """The caller's would refuse the program, or raise an error for a failed trajectory's NaN."""
        with (
            self.context(),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.disable_jit(False),
        ):
            yield

    def compile(self, batch: Batch) -> None:
        self._solver(batch)

    def _solver(self, batch: Batch) -> Callable[..., Any]:
        key = (batch.n, batch.slots, *(array.shape for array in (*batch.tables, *batch.columns)))
        if key not in self._compiled:
            with compiling("jax"):
                if key not in self._compiled:
                    self._compiled[key] = interruptibly(functools.partial(self._new_solver, batch))
        return self._compiled[key]

    def _mapped(self, n: int, slots: int) -> Callable[..., Any]:
        program = for_saves(self.lowered.program, slots, self.style.scatter)
        kept = barriers(program, self.style.stiff_states) if self.style.flat and not self.gpu else set()

        def one(room: Any, switch: Any, *inputs: Any) -> Any:
            rule = with_barriers(JaxInterpreter(program.dtype, self.style.unrolls_lu, inputs), kept, row=inputs[-1])
            return Loop(program, self.style.unroll, rule, switch).solve(slots, room)

        out_axes = dict.fromkeys(self.lowered.program.outputs, -1) | {"saved": None if scatters(program) else -1}
        in_axes = None, None, None, None, 1, 0
        mapped = jax.vmap(one if self.order == "jit(vmap)" else jax.jit(one), in_axes, out_axes, ROWS)
        return lambda *arguments: mapped(room_for_saves(program, n, slots), *arguments, jnp.arange(n, dtype=jnp.uint32))

    def _new_solver(self, batch: Batch) -> Callable[..., Any]:
        solve_all = self._mapped(batch.n, batch.slots)

        def mapped_at_every_call(*arguments: Any) -> Any:
            with self._standard_settings():
                return solve_all(*arguments)

        if self.order == "vmap(jit)":
            return mapped_at_every_call  # JAX compiles it at the first run
        with self._standard_settings():
            place = jax.device_put(np.int32(0), self.device).sharding
            shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), _arguments(batch))
            return _compiled(jax.jit(solve_all).lower(*shapes), self.xla_options)

    def upload(self, batch: Batch) -> Run:
        solver, is_brief, was_stopped = self._solver(batch), False, False
        with self.context():
            arguments = jax.block_until_ready(jax.device_put(_arguments(batch), self.device))
        address = arguments[0].unsafe_buffer_pointer()

        def solve() -> Any:
            with jax.enable_x64(True), jax.debug_nans(False), jax.debug_infs(False):
                return jax.block_until_ready(solver(*arguments))

        def stop() -> None:
            nonlocal was_stopped
            was_stopped = True
            self._write(address, np.zeros(2, np.int32))

        def run() -> Any:
            nonlocal is_brief, was_stopped
            if is_brief:  # the same work takes as long again, so Ctrl-C can wait for it
                return solve()
            if was_stopped:
                self._write(address, _switch())
                was_stopped = False
            start = time.perf_counter()
            outputs = interruptibly(solve, stop)
            is_brief = time.perf_counter() - start < _BRIEF_SECONDS
            return outputs

        return run

    def _write(self, address: int, array: Array) -> None:
        if self.gpu:
            self.gpu.write(address, array)
        else:
            ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def check_use_on_device(self) -> None:
        if self.lowered.program.dtype == "float64" and not jax.config.jax_enable_x64:
            warn(
                "the solution is in float64, but JAX rounds whatever is computed from it to float32; "
                "call jax.config.update('jax_enable_x64', True), or solve with dtype='float32'"
            )

    def to_host(self, output: Any) -> Any:
        if self.gpu:
            return self.gpu.read(output.unsafe_buffer_pointer(), output.shape, output.dtype)
        array = super().to_host(output)
        return array if array.flags.writeable else array.copy()

    def copy_of(self, array: Any) -> Any:
        return array  # JAX's arrays never change, and `to_host` has copied

    def free_memory(self) -> int:
        stats = self.device.memory_stats()
        return (
            int(stats["bytes_limit"] - stats["bytes_in_use"])
            if stats and "bytes_limit" in stats
            else super().free_memory()
        )


def _compiled(lowered: Any, options: Mapping[str, Any]) -> Callable[..., Any]:
    """XLA's options come and go, and no answer depends on them, so one that it does not know is left out."""
    try:
        solver: Callable[..., Any] = lowered.compile(dict(options))
    except jax.errors.JaxRuntimeError as error:
        known = {name: value for name, value in options.items() if name not in str(error)}
        if len(known) == len(options):
            raise
        return _compiled(lowered, known)
    return solver


def _arguments(batch: Batch) -> tuple[Any, ...]:
    return _switch(), batch.values, batch.tables, batch.columns


def _switch() -> Array:
    return np.array([0, 1], np.int32)
