"""Reverse mode in bounded memory: runs the tape's program and its adjoint, in chunks of trajectories.

If a chunk's tape is too long, the forward sweep keeps a checkpoint for each segment of it, and each segment is taped
again when its turn comes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from solvers.device_arrays import to_numpy
from solvers.gradients.adjoint import adjoint_of, cotangent_name
from solvers.gradients.running import Runner, Statuses
from solvers.gradients.tape import resumable, tape_program
from solvers.gradients.values import Key, Value
from solvers.methods import Method
from solvers.model import Model
from solvers.request import Request
from solvers.solution import succeeded
from solvers.stepping.build import Builder
from solvers.stepping.clock import Timing
from solvers.stepping.program import Program
from solvers.tracing.adjoints import pull_back
from solvers.tracing.graph import Node, given
from solvers.tracing.interpreter import Schedule
from solvers.translation import Translation

MOST_BYTES = {"cpu": 2**27, "cuda": 2**32}  # of tape and factors at one time
_FEWEST_ROWS = {"cpu": 64, "cuda": 2**14}  # below which checkpoints cost less than an idle device
_SURELY_FITS = 2**28  # bytes
_LONGEST_IN_FLOAT32 = 2**24  # entries, which the tape counts in its own precision

Inputs = dict[str, Any]


class Plan(NamedTuple):
    rows: int  # trajectories in a chunk
    slots: int  # entries in a segment
    segments: int


@functools.lru_cache(maxsize=32)
class _Programs:
    def __init__(
        self, model: Model, method: Method, timing: Timing, u0: Node, values: tuple[tuple[Key, Value], ...]
    ) -> None:
        builder = Builder(model, method, timing, u0, keep_paths=False)
        solve = builder.with_all_variables()
        self.adjoint = adjoint = adjoint_of(builder, solve, dict(values))
        self.tape = tape_program(solve, adjoint.entry)
        self.length = 0  # that served the last tape

        reached = [*adjoint.summed, *(each.matrix for each in adjoint.factored)]
        seeds = [(node, given(f"reached{i}", size=node.size)) for i, node in enumerate(reached) if node.shared]
        self.on_host = pull_back(seeds, model.varied).of
        self.schedule = Schedule(list(self.on_host.values()))

    @functools.cached_property
    def resumable(self) -> tuple[Program, Program]:
        return resumable(self.tape), resumable(self.adjoint.program)


class _Sums(NamedTuple):
    """Of some trajectories."""

    cotangents: list[Any]  # of the adjoint's `summed` and then its `factored`: elements x (1 or trajectories)
    status: Any
    length: int


class Reverse:
    def __init__(
        self, request: Request, model: Model, plain: Translation, values: Mapping[Key, Value], runner: Runner
    ) -> None:
        self.request, self.plain, self.values, self.runner = request, plain, values, runner
        self.model = model

    def gradients(
        self, replaced: Inputs, cotangents: Mapping[Key, Any], solved: Inputs | None, solve: Callable[[], Inputs]
    ) -> tuple[dict[str, Any], Statuses]:
        """Each as elements x (1 or trajectories), without the failed trajectories.

        The plain solve's outputs tell how long the tape will be. Without them, the last length is tried first.
        """
        request, runner, timetable = self.request, self.runner, self.plain.timetable
        values = tuple((key, value) for key, value in self.values.items() if key in cotangents)
        self.programs = programs = _Programs(self.model, request.method, timetable.timing, request.u0_leaf, values)
        inputs = self.plain.inputs | replaced | _numbers(save_slots=timetable.slots, save_count=len(timetable.saves))
        with runner.engine.context():
            inputs |= {cotangent_name(value): cotangents[key].reshape(-1, request.n) for key, value in values}
        sums = None
        if solved is None and programs.length:
            with runner.engine.context():
                wanted = runner.zeros(1, request.n, "int32") + 1
            sums = self._sweep(inputs | {"wanted": wanted}, programs.length)
        if sums is None:
            sums = self._sweep_solved(inputs, solved or solve())
        programs.length = _allowing_for(sums.length, programs.length)
        with runner.engine.context():
            return self._by_name(sums.cotangents, inputs), Statuses.of(sums.status)

    def _sweep_solved(self, inputs: Inputs, solved: Inputs) -> _Sums:
        """Trajectories that have failed once are not run again, which might take them long."""
        runner, xp = self.runner, self.runner.xp
        with runner.engine.context():
            status = solved["status"][0]
            wanted = runner.on_device(succeeded(solved["status"]), "int32")
            entries = sum((solved[f"count{i}"] for i in range(len(self.model.events))), solved["n_accepted"])
            length = self.programs.length = _allowing_for(int((entries * wanted).max()) + 3, self.programs.length)
        while (sums := self._sweep(inputs | {"wanted": wanted}, length)) is None:
            length *= 2
        with runner.engine.context():
            return sums._replace(status=xp.where(wanted[0] > 0, sums.status, status))

    def _plan(self, length: int) -> Plan:
        runner, n, programs = self.runner, self.request.n, self.programs
        if runner.dtype == "float32" and length > _LONGEST_IN_FLOAT32:
            raise ValueError(f"reverse mode in float32 is limited to {_LONGEST_IN_FLOAT32:,} steps; use float64")
        kind, itemsize = runner.device.partition(":")[0], np.dtype(runner.dtype).itemsize
        # A library may copy the factors to multiply them.
        entry = itemsize * (programs.tape.rows("saved") + 2 * programs.adjoint.program.rows("saved"))
        fixed = (
            itemsize * 2 * programs.adjoint.program.rows("totals")
            + runner.engine_of(programs.adjoint.program).working_bytes
        )
        room = MOST_BYTES[kind]
        if min(room, n * (length * entry + fixed)) > _SURELY_FITS:
            room = min(room, runner.engine.free_memory() // 2)
        rows = room // (length * entry + fixed)
        if rows >= min(n, _FEWEST_ROWS[kind]):
            return Plan(_even(n, rows), length, 1)
        checkpoint = itemsize * sum(programs.resumable[0].rows(name) for name in ("reals", "wholes"))
        least = 2 * math.isqrt(length * entry * checkpoint) + entry + fixed  # with the best length of a segment
        rows = _even(n, max(1, min(_FEWEST_ROWS[kind], room // least)))
        slots = max((room // rows - fixed) // (2 * entry), math.isqrt(length * checkpoint // entry), 1)
        return Plan(rows, slots, -(-length // slots))

    def _sweep(self, inputs: Inputs, length: int) -> _Sums | None:
        """None if a tape of this length is too short."""
        plan, n, xp, parts = self._plan(length), self.request.n, self.runner.xp, []
        for start in range(0, n, plan.rows):
            rows = min(plan.rows, n - start)
            with self.runner.engine.context():
                own = {name: x[:, start : start + rows] for name, x in inputs.items() if rows < n == x.shape[1]}
            own |= _numbers(first_trajectory=self.request.first_trajectory + start, tape_slots=plan.slots)
            if (part := self._sweep_chunk(inputs | own, plan._replace(rows=rows))) is None:
                return None
            parts.append(part)
        if len(parts) == 1:
            return parts[0]
        summed, cotangents = self.programs.adjoint.summed, []
        with self.runner.engine.context():
            for i, pieces in enumerate(zip(*(part.cotangents for part in parts), strict=True)):
                is_swept = i < len(summed) and not summed[i].shared
                cotangents.append(xp.concatenate(pieces, 1) if is_swept else sum(pieces))
            return _Sums(
                cotangents, xp.concatenate([part.status for part in parts]), max(part.length for part in parts)
            )

    def _sweep_chunk(self, inputs: Inputs, plan: Plan) -> _Sums | None:
        runner, programs = self.runner, self.programs
        tape, adjoint = programs.resumable if plan.segments > 1 else (programs.tape, programs.adjoint.program)
        checkpoints = [self._checkpoint(tape, plan.rows)]
        while True:
            taped = runner.run(tape, inputs | checkpoints[-1], plan.rows, plan.slots)
            with runner.engine.context():
                if taped["entries"].min() > 0:
                    break
                if len(checkpoints) == plan.segments:
                    return None
            checkpoints.append(self._checkpoint(tape, plan.rows, taped))
            del taped
        with runner.engine.context():
            status, length = taped["status"][0], int(taped["entries"].max())
            inputs = inputs | {"solved": inputs["wanted"] * succeeded(taped["status"])}

        carried, products = self._checkpoint(adjoint, plan.rows), [0] * len(programs.adjoint.factored)
        checkpoints.pop()
        while True:
            with runner.engine.context():
                entries = {"tape": taped.pop("saved").reshape(-1, plan.rows)}
            undone = runner.run(adjoint, inputs | carried | entries, plan.rows, plan.slots)
            del entries
            with runner.engine.context():
                products = [old + new for old, new in zip(products, self._products(undone.pop("saved")), strict=True)]
            if not checkpoints:
                break
            carried = self._checkpoint(adjoint, plan.rows, undone)
            taped = runner.run(tape, inputs | checkpoints.pop(), plan.rows, plan.slots)
        with runner.engine.context():
            return _Sums([*self._totals(undone["totals"]), *products], status, length)

    def _checkpoint(self, program: Program, n: int, outputs: Inputs | None = None) -> Inputs:
        """The inputs with which a program goes on from its `outputs`, or begins."""
        if "reals" not in program.outputs:
            return {}
        runner, types = self.runner, {"reals": self.runner.dtype, "wholes": "int32"}
        with runner.engine.context():
            if outputs is None:
                return {name: runner.zeros(program.rows(name), n, types[name]) for name in types} | _numbers(resumes=0)
            # Copies, since the outputs may share their memory with the tape.
            return {name: runner.engine.copy_of(outputs[name]) for name in types} | _numbers(resumes=1)

    def _totals(self, rows: Any) -> list[Any]:
        summed, totals, first = self.programs.adjoint.summed, [], 0
        over_all = to_numpy(rows.sum(1))[:, None] if any(node.shared for node in summed) else None
        for node in summed:
            totals.append((over_all if node.shared else rows)[first : first + node.size])
            first += node.size
        return totals

    def _products(self, saved: Any) -> list[Any]:
        products, first, (slots, _, n) = [], 0, saved.shape
        for matrix, rows, terms in self.programs.adjoint.factored:
            factors = []
            for size in (rows, matrix.size // rows):
                factors.append(saved[:, first : first + terms * size].reshape(slots, terms, size, n))
                first += terms * size
            products.append(self.runner.summed_products(*factors).reshape(-1, 1))
        return products

    def _by_name(self, cotangents: list[Any], inputs: Inputs) -> dict[str, Any]:
        programs, runner, gradients = self.programs, self.runner, {}
        reached = {f"reached{i}": cotangent for i, cotangent in enumerate(cotangents)}
        with np.errstate(all="ignore"):
            shared = programs.schedule([to_numpy((inputs | reached)[leaf.name]) for leaf in programs.schedule.inputs])
        of_leaf = dict(zip(programs.adjoint.summed, cotangents, strict=False))
        of_leaf |= {
            leaf: runner.on_device(np.reshape(x, (-1, 1))) for leaf, x in zip(programs.on_host, shared, strict=True)
        }
        for each in self.request.independents:
            if each.leaf not in of_leaf:
                of_leaf[each.leaf] = runner.zeros(each.leaf.size, 1 if each.leaf.shared else self.request.n)
            rows = of_leaf[each.leaf][each.elements.start : each.elements.stop]
            gradients[each.name] = rows.sum(1)[:, None] if each.shared and not each.leaf.shared else rows
        return gradients


def _numbers(**numbers: int) -> Inputs:
    return {name: np.array(number, ndmin=2) for name, number in numbers.items()}


def _even(n: int, most: int) -> int:
    """The size of the fewest equal chunks."""
    return -(-n // -(-n // most))


def _allowing_for(needed: int, last: int) -> int:
    """A tape's length. It seldom changes, since some back ends compile for each."""
    return last if needed <= last <= 1.3 * needed + 4 else needed + needed // 8 + 1
