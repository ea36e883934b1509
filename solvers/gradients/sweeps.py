"""Runs a tape's program and its adjoint in bounded memory, on chunks of trajectories.

If a chunk's tape is too long, the forward sweep keeps a checkpoint for each segment of it, and each segment is taped
again when its turn comes.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from solvers.gradients.adjoint import Adjoint
from solvers.gradients.outer_products import summed_products
from solvers.gradients.running import Follow, Inputs, Runner, numbers
from solvers.gradients.tape import UNFINISHED, resumable
from solvers.host_memory import usable_cores
from solvers.stepping.program import Program

MOST_BYTES = {"cpu": 2**23 * max(usable_cores(), 2), "cuda": 2**35}  # of tape and factors at one time
FEWEST_ROWS = {"cpu": 64, "cuda": 2**13}  # below which checkpoints cost less than an idle device
_SURELY_FITS = 2**28  # bytes
_FITTED: dict[tuple[str, str], int] = {}  # bytes that were free before; asking a GPU can take milliseconds
_SIDE_BY_SIDE = 32  # partial sums, since CuPy gives a sum with few results few multiprocessors
_VERDICTS = ("status", "solved")
_LONGEST_IN_FLOAT32 = 2**24  # entries, which the tape counts in its own precision


class Plan(NamedTuple):
    rows: int  # trajectories in a chunk
    entries: int  # in a segment
    segments: int


class Taped(NamedTuple):
    """One run of a tape's program."""

    program: Program
    outputs: Inputs
    length: int  # of the longest tape, or `UNFINISHED`
    all_solved: bool
    brief_in: int | None  # as in `Engine.run_once`; undoing it takes a few times as long at most


class Sums(NamedTuple):
    length: int  # of the longest tape; if that is `UNFINISHED`, there is nothing else
    cotangents: list[Any]  # of what the adjoint has `reached`: elements x (1 or trajectories)
    status: Any = None
    solved: Any = None  # as the tape gives it
    all_solved: bool = False


class Sweeps:
    def __init__(self, runner: Runner, tape: Program, adjoint: Adjoint, n: int, first_trajectory: int) -> None:
        self.runner, self.tape, self.adjoint, self.n, self.first = runner, tape, adjoint, n, first_trajectory

    def plan(self, length: int) -> Plan:
        runner, n, program = self.runner, self.n, self.adjoint.program
        if runner.dtype == "float32" and length > _LONGEST_IN_FLOAT32:
            raise ValueError(f"reverse mode in float32 is limited to {_LONGEST_IN_FLOAT32:,} steps; use float64")
        kind, itemsize = runner.device.partition(":")[0], np.dtype(runner.dtype).itemsize
        copies = 2 if runner.backend in ("jax", "torch") else 1  # of the factors, to multiply them
        engine = runner.engine_of(program)
        factors = 0 if engine.lowered.sums_products else copies * self.adjoint.passes * program.rows("saved")
        entry = itemsize * (self.tape.rows("saved") + factors)
        fixed = itemsize * 2 * (program.rows("totals") + engine.lowered.sums_for_each) + engine.working_bytes
        fixed += itemsize * self.tape.log_entries * self.tape.rows("logged") if self.tape.log_entries else 0
        room = min(MOST_BYTES[kind], n * (length * entry + fixed))
        if room > _FITTED.get(key := (runner.backend, runner.device), _SURELY_FITS):
            room = _FITTED[key] = min(room, runner.engine.free_memory() // 4)
        rows = room // (length * entry + fixed)
        if rows >= min(n, FEWEST_ROWS[kind]):
            return Plan(_even(n, rows), length, 1)
        checkpoint = itemsize * sum(resumable(self.tape).rows(name) for name in ("reals", "wholes"))
        least = 2 * math.isqrt(length * entry * checkpoint) + entry + fixed  # with the best length of a segment
        rows = _even(n, max(1, min(FEWEST_ROWS[kind], room // least)))
        entries = max((room // rows - fixed) // (2 * entry), math.isqrt(length * checkpoint // entry), 1)
        return Plan(rows, entries, -(-length // entries))

    def whole_tape(self, inputs: Inputs, length: int, follow: Follow) -> Taped | None:
        """None if it would not fit in memory."""
        fits = self.plan(length) == (self.n, length, 1)
        return self._taped(self.tape, inputs, self.n, length, follow) if fits else None

    def undo(self, inputs: Inputs, taped: Taped) -> Sums:
        """From a `whole_tape`."""
        return self._backwards(inputs, Plan(self.n, len(taped.outputs["saved"]), 1), [{}], [taped])

    def run(self, inputs: Inputs, length: int) -> Sums:
        plan, n, engine, parts = self.plan(length), self.n, self.runner.engine, []
        for start in range(0, n, plan.rows):
            rows = min(plan.rows, n - start)
            with engine.context():
                own = {name: x[:, start : start + rows] for name, x in inputs.items() if rows < n == x.shape[1]}
            own |= numbers(first_trajectory=self.first + start)
            part = self._chunk(inputs | own, plan._replace(rows=rows))
            if part.length == UNFINISHED or rows == n:
                return part
            with engine.context():  # a run's outputs may share one allocation, which a view would keep
                part = part._replace(cotangents=list(map(engine.copy_of, part.cotangents)))
                part = part._replace(status=engine.copy_of(part.status), solved=engine.copy_of(part.solved))
            parts.append(part)
        lengths, cotangents, statuses, solved, all_solved = zip(*parts, strict=True)
        with engine.context():
            join, pieces = self.runner.xp.concatenate, zip(self.adjoint.reached, *cotangents, strict=True)
            totals = [sum(each) if node.shared else join(each, 1) for node, *each in pieces]
            return Sums(max(lengths), totals, join(statuses), join(solved), all(all_solved))

    def _taped(self, tape: Program, inputs: Inputs, n: int, entries: int, follow: Follow | None = None) -> Taped:
        (outputs, brief_in), length = self.runner.run_for_maximum("report", tape, inputs, n, entries, follow)
        with self.runner.engine.context():
            all_solved = length != UNFINISHED
            return Taped(tape, outputs, length if all_solved else int(outputs["entries"].max()), all_solved, brief_in)

    def _chunk(self, inputs: Inputs, plan: Plan) -> Sums:
        tape = resumable(self.tape) if plan.segments > 1 else self.tape
        checkpoints, last = [], list[Taped]()
        for _ in range(plan.segments):
            checkpoints.append(self._checkpoint(tape, plan.rows, last.pop().outputs if last else None))
            last.append(self._taped(tape, inputs | checkpoints[-1], plan.rows, plan.entries))
            if last[0].length != UNFINISHED:
                return self._backwards(inputs, plan, checkpoints, last)
        return Sums(UNFINISHED, [])

    def _backwards(self, inputs: Inputs, plan: Plan, checkpoints: list[Inputs], last: list[Taped]) -> Sums:
        """The `last` segment is taken out of its list, so that its memory is free for the next."""
        runner, (rows, entries, segments), passes = self.runner, plan, self.adjoint.passes
        adjoint = resumable(self.adjoint.program) if segments > 1 else self.adjoint.program
        tape, taped, length, all_solved, brief_in = last.pop()
        with runner.engine.context():
            status, solved = (runner.engine.copy_of(taped[x]) if segments > 1 else taped[x] for x in _VERDICTS)
        inputs, undone, products = inputs | {"solved": solved}, Inputs(), list[Any]()
        for number in reversed(range(len(checkpoints))):
            taped = taped or runner.run(tape, inputs | checkpoints[number], rows, entries).outputs
            used = entries if runner.backend == "jax" else min(entries, max(length - number * entries, 1))
            slots = used * passes if undone else (used - 1) * passes + 1
            segment = self._checkpoint(adjoint, rows, undone or None) | numbers(tape_entries=used)
            with runner.engine.context():
                segment["tape"], taped, undone = taped["saved"].reshape(-1, rows), {}, {}
            undone = runner.run(
                adjoint, inputs | segment, rows, slots, None, brief_in if segments == 1 else None
            ).outputs
            del segment
            with runner.engine.context():
                is_summed = runner.engine_of(adjoint).lowered.sums_products
                more = (self._of_partial_sums if is_summed else self._products)(undone["saved"])
                products = [old + new for old, new in zip(products, more, strict=True)] if products else more
        with runner.engine.context():
            return Sums(length, [*self._totals(undone["totals"]), *products], status[0], solved[0], all_solved)

    def _checkpoint(self, program: Program, n: int, outputs: Inputs | None) -> Inputs:
        """The inputs with which a program goes on from its `outputs`, or begins."""
        if "reals" not in program.outputs:
            return {}
        runner, types = self.runner, {"reals": self.runner.dtype, "wholes": "int32"}
        with runner.engine.context():
            if outputs is None:
                return {name: runner.zeros(program.rows(name), n, types[name]) for name in types} | numbers(resumes=0)
            return {name: runner.engine.copy_of(outputs[name]) for name in types} | numbers(resumes=1)

    def _totals(self, rows: Any) -> list[Any]:
        summed, totals, first = self.adjoint.summed, [], 0
        over_all = rows.sum(1)[:, None] if any(node.shared for node in summed) else rows
        for node in summed:
            totals.append((over_all if node.shared else rows)[first : first + node.size])
            first += node.size
        return totals

    def _of_partial_sums(self, saved: Any) -> list[Any]:
        side_by_side = math.gcd(len(saved), _SIDE_BY_SIDE)
        sums = saved.reshape(len(saved) // side_by_side, -1).sum(0).reshape(side_by_side, -1, 1).sum(0)
        products, first = [], 0
        for matrix, _, terms in self.adjoint.factored:
            own, first = sums[first : first + terms * matrix.size], first + terms * matrix.size
            products.append(own.reshape(terms, -1, 1).sum(0) if terms > 1 else own)
        return products

    def _products(self, saved: Any) -> list[Any]:
        products, first, (slots, _, n) = [], 0, saved.shape
        for matrix, rows, terms in self.adjoint.factored:
            factors = []
            for size in (rows, matrix.size // rows):
                factors.append(saved[:, first : first + terms * size].reshape(slots, terms, size, n))
                first += terms * size
            products.append(summed_products(self.runner.xp, *factors).reshape(-1, 1))
        return products


def _even(n: int, most: int) -> int:
    """The size of the fewest equal chunks."""
    return math.ceil(n / math.ceil(n / most))
