"""Runs programs one after another on one device, with their large arrays staying there."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from solvers import backends
from solvers.columns import Column
from solvers.device_arrays import DeviceRows, contiguous, converted, dtype_name, is_foreign
from solvers.engine import Engine, Outputs
from solvers.solution import succeeded
from solvers.stepping.program import Program

Inputs = dict[str, Any]  # or outputs
Follow = Callable[[Inputs], None]  # queues work on a run's outputs, which may be yet to come


def numbers(**shared: int) -> Inputs:
    return {name: np.array(number, ndmin=2) for name, number in shared.items()}


class Statuses(NamedTuple):
    codes: Any
    any_failed: bool

    @classmethod
    def of(cls, codes: Any, all_solved: bool) -> Statuses:
        """`all_solved` spares a look at them."""
        return cls(codes, not (all_solved or succeeded(codes).all()))


class Solved(NamedTuple):
    outputs: Inputs
    statuses: Statuses


class Ran(NamedTuple):
    outputs: Inputs
    brief_in: int | None  # as in `Engine.run_once`


class Runner:
    """The `first` program decides the back end and the device, if they are `"auto"`."""

    def __init__(self, first: Program, backend: str, device: str, options: Mapping[str, Any] | None) -> None:
        self.backend, chosen, self.engine = backends.choose(backend, device, first, options)
        self.device, self.xp, self.dtype = str(chosen), self.engine.xp, first.dtype
        self._options, self._engines = options, {first: self.engine}

    def engine_of(self, program: Program) -> Engine:
        if program not in self._engines:
            self._engines[program] = backends.choose(self.backend, self.device, program, self._options)[2]
        return self._engines[program]

    def run(
        self,
        program: Program,
        inputs: Mapping[str, Any],
        n: int,
        slots: int,
        follow: Follow | None = None,
        brief_in: int | None = None,
    ) -> Ran:
        """The outputs as arrays of `xp`, which the inputs that differ between trajectories may be too."""
        engine = self.engine_of(program)
        batch = engine.lowered.batch(inputs, slice(0, n), slots, functools.partial(self._column, engine))
        engine.compile(batch)
        arrays = Inputs()

        def take(outputs: Outputs) -> None:
            with engine.context():
                arrays.update({name: engine.as_array(output)[..., :n] for name, output in outputs.items()})
                if follow:
                    follow(arrays)

        return Ran(arrays, engine.run_once(batch, take, brief_in))

    def run_for_maximum(
        self, name: str, program: Program, inputs: Mapping[str, Any], n: int, slots: int, follow: Follow | None
    ) -> tuple[Ran, int]:
        """Also the largest of one output's whole numbers, which is looked for before the wait."""
        found = []

        def look(outputs: Inputs) -> None:
            found.append(outputs[name].max())
            if follow:
                follow(outputs)

        ran = self.run(program, inputs, n, slots, look)
        with self.engine.context():
            return ran, int(found[0])

    def solve(
        self, program: Program, inputs: Mapping[str, Any], n: int, slots: int, follow: Follow | None = None
    ) -> Solved:
        (outputs, _), worst = self.run_for_maximum("status", program, inputs, n, slots, follow)
        with self.engine.context():
            return Solved(outputs, Statuses.of(outputs["status"][0], not worst))

    def _column(self, engine: Engine, source: Any, n: int, dtype: Any) -> Column:
        """Whatever changes an input on the device comes after the run, so that needs no copy."""
        source = source.array if isinstance(source, DeviceRows) else source
        is_ready = isinstance(source, np.ndarray) and source.shape[1] == n and source.dtype == dtype
        if self.backend == "numba" and self.device == "cpu" and is_ready and source.flags.c_contiguous:
            return Column(source, True)
        return engine.column(source, n, dtype)

    def on_device(self, array: Any, dtype: str | None = None) -> Any:
        """Any library's array as one of `xp`, by default in the solve's precision. It needs the engine's context."""
        array = array.array if isinstance(array, DeviceRows) else array
        array = converted(array if is_foreign(array) else np.asarray(array), self.xp)
        if hasattr(array, "new_tensor"):
            array = array.to(self.device)
        return array if dtype_name(array) == (dtype or self.dtype) else contiguous(array, dtype or self.dtype)

    def zeros(self, rows: int, n: int, dtype: str | None = None) -> Any:
        place = {"device": self.device} if self.backend == "torch" else {}
        return self.xp.zeros((rows, n), dtype=getattr(self.xp, dtype or self.dtype), **place)
