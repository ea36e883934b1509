"""Reverse mode: finds how long the tape must be, and turns the adjoint's sums into gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from solvers.device_arrays import to_numpy
from solvers.gradients.adjoint import Adjoint, adjoint_of, cotangent_name
from solvers.gradients.running import Inputs, Runner, Statuses, numbers
from solvers.gradients.sweeps import Sums, Sweeps
from solvers.gradients.tape import RESTED, UNFINISHED, tape_program
from solvers.gradients.values import Key, Value
from solvers.methods import Method
from solvers.request import Request
from solvers.sensitivities import with_probe
from solvers.solution import succeeded
from solvers.stepping.build import Builder
from solvers.stepping.clock import Timing
from solvers.stepping.program import Program
from solvers.tolerances import tolerance_inputs
from solvers.traced_model import Model
from solvers.tracing.adjoints import pull_back
from solvers.tracing.graph import Node, given
from solvers.tracing.interpreter import Schedule
from solvers.translation import Translation
from solvers.validation import Array


@functools.lru_cache(maxsize=32)
class _Programs:
    def __init__(
        self, model: Model, method: Method, timing: Timing, u0: Node, values: tuple[tuple[Key, Value], ...]
    ) -> None:
        self._builder_of = functools.partial(Builder, method=method, timing=timing, u0=u0, keep_paths=False)
        self._model, builder = model, self._builder_of(model)
        solve = builder.with_all_variables()
        self.adjoint: Adjoint = adjoint_of(builder, solve, dict(values))
        self.tape = tape_program(builder, solve, self.adjoint.entry)
        self.lengths: dict[Program, int] = {}  # that served each tape last

        seeds = [
            (node, given(f"reached{i}", size=node.size)) for i, node in enumerate(self.adjoint.reached) if node.shared
        ]
        self.on_host = pull_back(seeds, model.varied).of
        self.schedule = Schedule(list(self.on_host.values()))

    @functools.cached_property
    def probing_tape(self) -> Program:
        """Its step control also watches a derivative, which moves where a state is at rest."""
        builder = self._builder_of(with_probe(self._model))
        return tape_program(builder, builder.with_all_variables(), self.adjoint.entry)


class Reverse:
    """One pull-back. `solve` gives the plain solve's outputs, and `solved` has them if they are known."""

    def __init__(
        self, request: Request, model: Model, runner: Runner, solved: Inputs | None, solve: Callable[[], Inputs]
    ) -> None:
        self.request, self.model, self.runner, self._solved, self._solve = request, model, runner, solved, solve

    def gradients(
        self, plain: Translation, replaced: Inputs, values: Mapping[Key, Value], cotangents: Mapping[Key, Any]
    ) -> tuple[dict[str, Any], Statuses]:
        """Each as elements x (1 or trajectories), without the failed trajectories."""
        request, runner, timetable = self.request, self.runner, plain.timetable
        used = tuple((key, value) for key, value in values.items() if key in cotangents)
        programs = _Programs(self.model, request.method, timetable.timing, request.u0_leaf, used)
        inputs = plain.inputs | replaced | numbers(save_slots=timetable.slots, save_count=len(timetable.saves))
        with runner.engine.context():
            inputs |= {cotangent_name(value): cotangents[key].reshape(-1, request.n) for key, value in used}
        sums = self._sums(programs, programs.tape, inputs, request.n, self._wanted)
        with runner.engine.context():
            if self._solved is not None:
                status = self._solved["status"][0]
                sums = sums._replace(status=runner.xp.where(succeeded(status), sums.status, status))
            statuses = Statuses.of(sums.status)
            rested = np.flatnonzero(to_numpy(sums.status) == RESTED) if statuses.any_failed else np.empty(0, int)
        if rested.size:
            sums = self._with_rested(programs, inputs, sums, rested)
        with runner.engine.context():
            return self._by_name(programs, sums.cotangents, inputs), Statuses.of(
                sums.status
            ) if rested.size else statuses

    def _sums(self, programs: _Programs, tape: Program, inputs: Inputs, n: int, wanted: Callable[[], Any]) -> Sums:
        """The last length is tried first, which may spare the plain solve."""
        sweeps = Sweeps(self.runner, tape, programs.adjoint, n, self.request.first_trajectory)
        length = programs.lengths.get(tape) or self._estimated_length()
        while (sums := sweeps.run(inputs | {"wanted": wanted()}, length)).length == UNFINISHED:
            length = max(length + length // 2, self._estimated_length())
        programs.lengths[tape] = _allowing_for(sums.length, length)
        return sums

    def _with_rested(self, programs: _Programs, inputs: Inputs, sums: Sums, rows: Array) -> Sums:
        """Adds the trajectories `rows` from a probing tape. Their number is rounded up, as JAX compiles for it."""
        runner, xp, size, n = self.runner, self.runner.xp, self.model.system.size, self.request.n
        padded = np.resize(rows, min(1 << (len(rows) - 1).bit_length(), n))
        wanted = (np.arange(len(padded)) < len(rows))[None].astype(np.int32)
        with runner.engine.context():
            inputs = {name: x[:, padded] if x.shape[1] > 1 else x for name, x in inputs.items()}
        inputs |= tolerance_inputs(self.request.tolerances, size, 2, 2 * size)
        more = self._sums(programs, programs.probing_tape, inputs, len(padded), lambda: wanted)

        source = np.arange(n)
        source[rows] = n + np.arange(len(rows))
        with runner.engine.context():
            pairs = zip(programs.adjoint.reached, sums.cotangents, more.cotangents, strict=True)
            cotangents = [a + b if node.shared else xp.concatenate([a, b], 1)[:, source] for node, a, b in pairs]
            return Sums(sums.length, cotangents, xp.concatenate([sums.status, more.status])[source])

    def _wanted(self) -> Any:
        """Trajectories that have failed once are not run again, which might take them long."""
        with self.runner.engine.context():
            if self._solved is None:
                return self.runner.zeros(1, self.request.n, "int32") + 1
            return self.runner.on_device(succeeded(self._solved["status"]), "int32")

    def _estimated_length(self) -> int:
        self._solved = solved = self._solved or self._solve()
        with self.runner.engine.context():
            counts = (solved[f"count{i}"] for i in range(len(self.model.events)))
            entries = sum(counts, solved["n_accepted"] + solved["n_rejected"]) * succeeded(solved["status"])
            return _allowing_for(int(entries.max()) + 2, 0)

    def _by_name(self, programs: _Programs, cotangents: list[Any], inputs: Inputs) -> dict[str, Any]:
        runner, schedule, gradients = self.runner, programs.schedule, {}
        inputs = inputs | {f"reached{i}": cotangent for i, cotangent in enumerate(cotangents)}
        with np.errstate(all="ignore"):
            shared = schedule([to_numpy(inputs[leaf.name]) for leaf in schedule.inputs])
        of_leaf = dict(zip(programs.adjoint.summed, cotangents, strict=False))
        for leaf, gradient in zip(programs.on_host, shared, strict=True):
            of_leaf[leaf] = runner.on_device(np.reshape(gradient, (-1, 1)))
        for each in self.request.independents:
            if each.leaf not in of_leaf:
                of_leaf[each.leaf] = runner.zeros(each.leaf.size, 1 if each.leaf.shared else self.request.n)
            rows = of_leaf[each.leaf][each.elements.start : each.elements.stop]
            gradients[each.name] = rows.sum(1)[:, None] if each.shared and not each.leaf.shared else rows
        return gradients


def _allowing_for(needed: int, last: int) -> int:
    """A tape's length. It seldom changes, since JAX compiles for each."""
    return last if needed <= last <= 1.3 * needed + 4 else needed + needed // 8 + 1
