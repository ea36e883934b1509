"""`method="auto"`: tries a few of the trajectories, and chooses the method that should finish the ensemble first.

It compares counts of steps and operations, never times, so the same solve always gets the same method.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from solvers import backends
from solvers.lowering.counting import step_cost
from solvers.lowering.gpu import is_too_long_for_registers
from solvers.memo import MOST_BYTES, Memo
from solvers.methods import METHODS, Method
from solvers.request import DEFAULT_MAX_STEPS, Request
from solvers.solution import Status, succeeded
from solvers.stepping.program import Program
from solvers.traced_model import Model
from solvers.tracing.checking import telling_rows
from solvers.translation import translate
from solvers.validation import Array

EXPLICIT, STIFF = METHODS["tsit5"], METHODS["rodas5p"]
_ROWS = 16
_FIRST_LIMIT = 2000  # steps
_LOOSER = 100  # which would spare a method that is held back by accuracy 60% of its steps
_IN_MEMORY = 8  # how much slower a GPU's operations are where a step's vectors are not in registers
_ON_CPU = "numba", "cpu", None
_CHOSEN = Memo[Method]()


class _Outcome(NamedTuple):
    steps: Array
    status: Array

    @property
    def cut_short(self) -> bool:
        return bool((self.status == Status.MAX_STEPS).any())


class _Trial:
    """One method on the chosen rows."""

    def __init__(self, request: Request, model: Model, method: Method, engine: tuple[str, str, Any]) -> None:
        request = copy.copy(request)
        request.method = method
        self.program, timetable, inputs = translate(request, model)
        swept = [array for array in inputs.values() if array.shape[1] > 1]
        rows = _rows_to_try(swept, request.n) if swept else [0]
        self.inputs = {name: array[:, rows] if array.shape[1] > 1 else array for name, array in inputs.items()}
        self._count, self._slots, self._engine = len(rows), timetable.slots, engine
        self._interprets = engine == _ON_CPU
        self.limit = request.max_steps or DEFAULT_MAX_STEPS

    def run(self, limit: float = np.inf, looser: float = 1) -> _Outcome:
        inputs = self.inputs | {name: self.inputs[name] * looser for name in ("rtol", "atol")}
        inputs["max_steps"] = np.array([[int(min(limit, self.limit))]])
        counts = self._interpreted(inputs) if self._interprets else None
        self._interprets = counts is not None
        accepted, rejected, status = counts or self._compiled(inputs)
        return _Outcome(accepted.astype(float) + rejected, status)

    def _interpreted(self, inputs: Mapping[str, Array]) -> list[Array] | None:
        from solvers.bytecode.running import count_steps  # which imports LLVM

        return count_steps(self.program, inputs, self._count)

    def _compiled(self, inputs: Mapping[str, Array]) -> list[Array]:
        backend, device, options = self._engine
        engine = backends.choose(backend, device, self.program, options)[2]
        batch = engine.lowered.batch(inputs, slice(0, self._count), self._slots)
        engine.compile(batch)
        outputs = engine.upload(batch)()
        with engine.context():
            return [engine.to_host(outputs[name])[0, : self._count] for name in ("n_accepted", "n_rejected", "status")]


def _rows_to_try(swept: list[Array], n: int) -> list[int]:
    """Those with the extremes of the inputs, where stiffness is likeliest, and some from all over."""
    scattered = (np.arange(_ROWS) * 0.618034 % 1 * n).astype(int).tolist()
    return list(dict.fromkeys([*telling_rows(swept)[: 3 * _ROWS], *scattered]))


def choose_method(
    request: Request, model: Model, backend: str, device: str, options: Mapping[str, Any] | None
) -> Method:
    if model.system.algebraic:
        return STIFF
    try:
        STIFF.check(model.system)
    except ValueError:
        return EXPLICIT
    on_gpu = device != "cpu" and any(
        backends.why_unavailable(name, "cuda" if device == "auto" else device) is None
        for name in (backends.BACKENDS if backend == "auto" else [backend])
    )
    engine = (backend, device, options) if backends.why_unavailable("numba", "cpu") else _ON_CPU
    explicit = _Trial(request, model, EXPLICIT, engine)
    if sum(array.nbytes for array in explicit.inputs.values()) > 8 * MOST_BYTES:
        return _quicker(explicit, request, model, engine, on_gpu)
    key = (explicit.program, on_gpu, *(array.tobytes() for array in explicit.inputs.values()))
    return _CHOSEN.get(key) or _CHOSEN.keep(key, _quicker(explicit, request, model, engine, on_gpu))


def _quicker(explicit: _Trial, request: Request, model: Model, engine: tuple[str, str, Any], on_gpu: bool) -> Method:
    first = explicit.run(_FIRST_LIMIT)
    if succeeded(first.status).all() and explicit.run(_FIRST_LIMIT, _LOOSER).steps.sum() < 0.6 * first.steps.sum():
        return EXPLICIT  # stability does not hold it back, so the stiff method need not be compiled
    try:
        stiff = _Trial(request, model, STIFF, engine)
        second = stiff.run()
    except ValueError:  # it is too large
        return EXPLICIT
    ratio = _cost(stiff.program, on_gpu) / _cost(explicit.program, on_gpu)
    if first.cut_short and 2 * ratio * second.steps.max() > _FIRST_LIMIT:
        first = explicit.run(2 * ratio * second.steps.max())
    solved, solved_stiffly = (succeeded(outcome.status).sum() for outcome in (first, second))
    if solved != solved_stiffly:
        return EXPLICIT if solved > solved_stiffly else STIFF
    return EXPLICIT if first.steps.sum() <= ratio * second.steps.sum() else STIFF


@functools.lru_cache(maxsize=128)
def _cost(program: Program, on_gpu: bool) -> float:
    """Of a step, in operations."""
    is_in_memory = on_gpu and program.rolled is not None and is_too_long_for_registers(program.rolled())
    return step_cost(program) * (_IN_MEMORY if is_in_memory else 1)
