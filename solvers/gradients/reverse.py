"""Reverse mode: finds how long the tape must be, and turns the adjoint's sums into gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from solvers.device_arrays import to_numpy
from solvers.gradients import shelf
from solvers.gradients.adjoint import Adjoint, adjoint_of, cotangent_name
from solvers.gradients.lengths import Lengths
from solvers.gradients.running import Follow, Inputs, Runner, Solved, Statuses, numbers
from solvers.gradients.sweeps import Sums, Sweeps, Taped
from solvers.gradients.tape import UNFINISHED, tape_program
from solvers.gradients.values import Key, Value
from solvers.memo import Memo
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

_WITHOUT_LOG = ("jax", "torch")  # for which it would cost more than a solve


class _Form(NamedTuple):
    """What decides the programs, beside the values that have cotangents."""

    model: Model
    method: Method
    timing: Timing
    u0: Node
    keep_paths: bool
    outputs: tuple[str, ...]  # of the solve, which the tape gives too
    saves: int  # that its log has room for


@functools.lru_cache(maxsize=32)
class _Programs:
    def __init__(self, form: _Form, values: tuple[tuple[Key, Value], ...]) -> None:
        model, method, timing, u0, keep_paths, outputs, saves = form
        self._builder_of = functools.partial(Builder, method=method, timing=timing, u0=u0, keep_paths=keep_paths)
        self._model, builder = model, self._builder_of(model)
        solve = builder.with_all_variables()
        self.adjoint: Adjoint = adjoint_of(builder, solve, dict(values))
        self.tape = tape_program(builder, solve, self.adjoint.entry, outputs, saves)
        self.lengths = Memo[Lengths]()

        seeds = [
            (node, given(f"reached{i}", size=node.size)) for i, node in enumerate(self.adjoint.reached) if node.shared
        ]
        found, places = pull_back(seeds, model.varied).of, {seed: self.adjoint.reached.index(x) for x, seed in seeds}
        # Where each input's gradient is among the cotangents, unless the host has to work it out.
        self.places = {node: i for i, node in enumerate(self.adjoint.reached) if not node.shared}
        self.places |= {leaf: places[x] for leaf, x in found.items() if x in places}
        self.on_host = {leaf: x for leaf, x in found.items() if x not in places}
        self.schedule = Schedule(list(self.on_host.values()))

    @functools.cached_property
    def probing_tape(self) -> Program:
        """Its step control also watches a derivative, which moves where a state is at rest."""
        builder = self._builder_of(with_probe(self._model))
        return tape_program(builder, builder.with_all_variables(), self.adjoint.entry)


_LAST_USED = Memo[_Programs]()  # a solve cannot know which of its values will get cotangents, so it expects the same


class Reverse:
    """One solve or pull-back. `solved` is the plain solve, if that has been run with these inputs."""

    def __init__(
        self,
        request: Request,
        model: Model,
        runner: Runner,
        plain: Translation,
        values: Mapping[Key, Value],
        replaced: Inputs,
        solved: Solved | None = None,
    ) -> None:
        self.request, self.model, self.runner, self.plain, self._values = request, model, runner, plain, values
        timetable, self._solved = plain.timetable, solved
        self._inputs = plain.inputs | replaced | numbers(save_slots=timetable.slots, save_count=len(timetable.saves))
        outputs = tuple(dict.fromkeys(x.output for x in values.values())) if runner.backend not in _WITHOUT_LOG else ()
        saves = 1 << (timetable.slots - 1).bit_length() if "saved" in outputs else 0  # so that few are compiled
        self._form = _Form(model, request.method, timetable.timing, request.u0_leaf, request.keep_paths, outputs, saves)

    def solve(self, follow: Follow) -> tuple[Solved, int] | None:
        """The solve from the tape's program, and a ticket for the tape.

        None if no pull-back has shown yet what to tape, or if that does not fit.
        """
        runner, programs = self.runner, _LAST_USED.get(self._form)
        if not (programs and self._form.outputs and (length := self._lengths(programs, programs.tape).length)):
            return None
        shelf.clear(runner.device)
        sweeps = self._sweeps(programs, programs.tape, self.request.n)
        inputs = self._inputs | {"skipped": self._skipped()}
        taped = sweeps.whole_tape(inputs, length, lambda outputs: follow(self._as_solve(outputs)))
        if taped is None or taped.length == UNFINISHED:
            return None
        with runner.engine.context():
            statuses = Statuses.of(taped.outputs["status"][0], taped.all_solved)
        return Solved(self._as_solve(taped.outputs), statuses), shelf.keep(runner.device, taped)

    def _as_solve(self, taped: Inputs) -> Inputs:
        return {name: taped["logged" if name == "saved" else name] for name in (*self._form.outputs, "status")}

    def gradients(self, cotangents: Mapping[Key, Any], ticket: int) -> tuple[dict[str, Any], Statuses]:
        """Each as elements x (1 or trajectories), without the failed trajectories."""
        request, runner = self.request, self.runner
        used = tuple((key, value) for key, value in self._values.items() if key in cotangents)
        programs = _Programs(self._form, used)
        with runner.engine.context():
            rows = {cotangent_name(value): cotangents[key].reshape(-1, request.n) for key, value in used}
        inputs = self._inputs | rows
        sums = self._from_shelf(programs, inputs, shelf.take(runner.device, ticket))
        sums = sums or self._sums(programs, programs.tape, inputs, request.n, self._skipped)
        _LAST_USED.keep(self._form, programs)
        with runner.engine.context():
            has_rested = not sums.all_solved and bool((sums.solved < 0).any())
        if has_rested:
            sums = self._with_rested(programs, inputs, sums)
        with runner.engine.context():
            if (failed := self._known_failures()) is not None:
                statuses = Statuses(runner.xp.where(succeeded(failed), sums.status, failed), True)
            else:
                statuses = Statuses.of(sums.status, sums.all_solved)
            return self._by_name(programs, sums.cotangents, inputs), statuses

    def _sweeps(self, programs: _Programs, tape: Program, n: int) -> Sweeps:
        return Sweeps(self.runner, tape, programs.adjoint, n, self.request.first_trajectory)

    def _lengths(self, programs: _Programs, tape: Program) -> Lengths:
        key = tape, self.request.n, self.request.dt, float(np.min(self.request.rtol))
        return programs.lengths.get(key) or programs.lengths.keep(key, Lengths())

    def _from_shelf(self, programs: _Programs, inputs: Inputs, taped: Taped | None) -> Sums | None:
        if taped is None or taped.program is not programs.tape:
            return None
        self._lengths(programs, programs.tape).note(taped.length)
        return self._sweeps(programs, programs.tape, self.request.n).undo(inputs, taped)

    def _sums(self, programs: _Programs, tape: Program, inputs: Inputs, n: int, skipped: Callable[[], Any]) -> Sums:
        """The last length is tried first, which may spare the plain solve."""
        shelf.clear(self.runner.device)
        sweeps, lengths = self._sweeps(programs, tape, n), self._lengths(programs, tape)
        if not lengths.length:
            lengths.note(self._estimated_length())
        while (sums := sweeps.run(inputs | {"skipped": skipped()}, lengths.length)).length == UNFINISHED:
            lengths.note(max(lengths.length + lengths.length // 4 + 1, self._estimated_length()))
        lengths.note(sums.length)
        return sums

    def _with_rested(self, programs: _Programs, inputs: Inputs, sums: Sums) -> Sums:
        """Adds those trajectories from a probing tape. Their number is rounded up, as JAX compiles for each."""
        runner, xp, size, n = self.runner, self.runner.xp, self.model.system.size, self.request.n
        with runner.engine.context():
            rested = sums.solved < 0
            rows, place = to_numpy(xp.argwhere(rested))[:, 0], (xp.cumsum(rested, 0) - 1) * rested
        padded = np.resize(rows, min(1 << (len(rows) - 1).bit_length(), n))
        skipped = (np.arange(len(padded)) >= len(rows))[None].astype(np.int32)
        with runner.engine.context():
            inputs = {name: x[:, padded] if x.shape[1] > 1 else x for name, x in inputs.items()}
        inputs |= tolerance_inputs(self.request.tolerances, size, 2, 2 * size)
        more = self._sums(programs, programs.probing_tape, inputs, len(padded), lambda: skipped)

        with runner.engine.context():
            pairs = zip(programs.adjoint.reached, sums.cotangents, more.cotangents, strict=True)
            cotangents = [a + b if node.shared else xp.where(rested, b[:, place], a) for node, a, b in pairs]
            return Sums(sums.length, cotangents, xp.where(rested, more.status[place], sums.status))

    def _known_failures(self) -> Any:
        """The plain solve's statuses, if it has run and some failed."""
        return self._solved.statuses.codes if self._solved and self._solved.statuses.any_failed else None

    def _skipped(self) -> Any:
        """Trajectories that have failed once are not run again, which might take them long."""
        with self.runner.engine.context():
            if (statuses := self._known_failures()) is None:
                return self.runner.zeros(1, self.request.n, "int32")
            return self.runner.on_device(~succeeded(statuses)[None], "int32")

    def _estimated_length(self) -> int:
        program, timetable, _ = self.plain
        self._solved = self._solved or self.runner.solve(program, self._inputs, self.request.n, timetable.slots)
        outputs = self._solved.outputs
        with self.runner.engine.context():
            counts = [outputs["counts"].sum(0)] if self.model.events else []
            entries = sum(counts, outputs["n_accepted"] + outputs["n_rejected"]) * succeeded(outputs["status"])
            return int(entries.max()) + 1 + bool(program.detours)

    def _by_name(self, programs: _Programs, cotangents: list[Any], inputs: Inputs) -> dict[str, Any]:
        runner, schedule, gradients = self.runner, programs.schedule, {}
        of_leaf = {leaf: cotangents[place] for leaf, place in programs.places.items()}
        if programs.on_host:
            inputs = inputs | {f"reached{i}": cotangent for i, cotangent in enumerate(cotangents)}
            with np.errstate(all="ignore"):
                shared = schedule([to_numpy(inputs[leaf.name]) for leaf in schedule.inputs])
            for leaf, gradient in zip(programs.on_host, shared, strict=True):
                of_leaf[leaf] = runner.on_device(np.reshape(gradient, (-1, 1)))
        for each in self.request.independents:
            if each.leaf not in of_leaf:
                of_leaf[each.leaf] = runner.zeros(each.leaf.size, 1 if each.leaf.shared else self.request.n)
            rows = of_leaf[each.leaf][each.elements.start : each.elements.stop]
            gradients[each.name] = rows.sum(1)[:, None] if each.shared and not each.leaf.shared else rows
        return gradients
