"""Reverse mode: finds how long the tape must be, and turns the adjoint's sums into gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from solvers.device_arrays import to_numpy
from solvers.gradients.adjoint import Adjoint, adjoint_of, cotangent_name
from solvers.gradients.running import Inputs, Runner, Solved, Statuses, numbers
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
    """One pull-back. `solved` is the plain solve, if that has been run with these inputs."""

    def __init__(
        self,
        request: Request,
        model: Model,
        runner: Runner,
        plain: Translation,
        replaced: Inputs,
        solved: Solved | None,
    ) -> None:
        self.request, self.model, self.runner, self.plain = request, model, runner, plain
        self._inputs, self._solved = plain.inputs | replaced, solved

    def gradients(self, values: Mapping[Key, Value], cotangents: Mapping[Key, Any]) -> tuple[dict[str, Any], Statuses]:
        """Each as elements x (1 or trajectories), without the failed trajectories."""
        request, runner, timetable = self.request, self.runner, self.plain.timetable
        used = tuple((key, value) for key, value in values.items() if key in cotangents)
        programs = _Programs(self.model, request.method, timetable.timing, request.u0_leaf, used)
        inputs = self._inputs | numbers(save_slots=timetable.slots, save_count=len(timetable.saves))
        with runner.engine.context():
            inputs |= {cotangent_name(value): cotangents[key].reshape(-1, request.n) for key, value in used}
        sums = self._sums(programs, programs.tape, inputs, request.n, self._wanted)
        with runner.engine.context():
            statuses = Statuses.of(sums.status)
            has_rested = statuses.any_failed and bool((sums.status == RESTED).any())
        if has_rested:
            sums = self._with_rested(programs, inputs, sums)
        with runner.engine.context():
            if (failed := self._known_failures()) is not None:
                statuses = Statuses(runner.xp.where(succeeded(failed), sums.status, failed), True)
            elif has_rested:
                statuses = Statuses.of(sums.status)
            return self._by_name(programs, sums.cotangents, inputs), statuses

    def _sums(self, programs: _Programs, tape: Program, inputs: Inputs, n: int, wanted: Callable[[], Any]) -> Sums:
        """The last length is tried first, which may spare the plain solve."""
        sweeps = Sweeps(self.runner, tape, programs.adjoint, n, self.request.first_trajectory)
        length = programs.lengths.get(tape) or self._estimated_length()
        while (sums := sweeps.run(inputs | {"wanted": wanted()}, length)).length == UNFINISHED:
            length = max(length + length // 2, self._estimated_length())
        programs.lengths[tape] = _allowing_for(sums.length, length)
        return sums

    def _with_rested(self, programs: _Programs, inputs: Inputs, sums: Sums) -> Sums:
        """Adds those trajectories from a probing tape. Their number is rounded up, as JAX compiles for each."""
        runner, xp, size, n = self.runner, self.runner.xp, self.model.system.size, self.request.n
        with runner.engine.context():
            rested = sums.status == RESTED
            rows, place = to_numpy(xp.argwhere(rested))[:, 0], (xp.cumsum(rested, 0) - 1) * rested
        padded = np.resize(rows, min(1 << (len(rows) - 1).bit_length(), n))
        wanted = (np.arange(len(padded)) < len(rows))[None].astype(np.int32)
        with runner.engine.context():
            inputs = {name: x[:, padded] if x.shape[1] > 1 else x for name, x in inputs.items()}
        inputs |= tolerance_inputs(self.request.tolerances, size, 2, 2 * size)
        more = self._sums(programs, programs.probing_tape, inputs, len(padded), lambda: wanted)

        with runner.engine.context():
            pairs = zip(programs.adjoint.reached, sums.cotangents, more.cotangents, strict=True)
            cotangents = [a + b if node.shared else xp.where(rested, b[:, place], a) for node, a, b in pairs]
            return Sums(sums.length, cotangents, xp.where(rested, more.status[place], sums.status))

    def _known_failures(self) -> Any:
        """The plain solve's statuses, if it has run and some failed."""
        return self._solved.statuses.codes if self._solved and self._solved.statuses.any_failed else None

    def _wanted(self) -> Any:
        """Trajectories that have failed once are not run again, which might take them long."""
        with self.runner.engine.context():
            if (statuses := self._known_failures()) is None:
                return self.runner.zeros(1, self.request.n, "int32") + 1
            return self.runner.on_device(succeeded(statuses)[None], "int32")

    def _estimated_length(self) -> int:
        program, timetable, _ = self.plain
        self._solved = self._solved or self.runner.solve(program, self._inputs, self.request.n, timetable.slots)
        outputs = self._solved.outputs
        with self.runner.engine.context():
            counts = [outputs["counts"].sum(0)] if self.model.events else []
            entries = sum(counts, outputs["n_accepted"] + outputs["n_rejected"]) * succeeded(outputs["status"])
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
