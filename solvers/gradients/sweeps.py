"""Runs a tape's program and its adjoint in bounded memory, on chunks of trajectories.

If a chunk's tape is too long, the forward sweep keeps a checkpoint for each segment of it, and each segment is taped
again when its turn comes.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from solvers.device_arrays import to_numpy
from solvers.gradients.adjoint import Adjoint
from solvers.gradients.outer_products import summed_products
from solvers.gradients.running import Inputs, Runner, numbers
from solvers.gradients.tape import UNFINISHED, resumable
from solvers.host_memory import usable_cores
from solvers.stepping.program import Program

MOST_BYTES = {"cpu": 2**23 * max(usable_cores(), 2), "cuda": 2**33}  # of tape and factors at one time
FEWEST_ROWS = {"cpu": 64, "cuda": 2**13}  # below which checkpoints cost less than an idle device
_SURELY_FITS = 2**28  # bytes
_FITTED: dict[tuple[str, str], int] = {}  # bytes that were free before; asking a GPU can take milliseconds
_LONGEST_IN_FLOAT32 = 2**24  # entries, which the tape counts in its own precision


class Plan(NamedTuple):
    rows: int  # trajectories in a chunk
    entries: int  # in a segment
    segments: int


class Sums(NamedTuple):
    length: int  # of the longest tape; if that is `UNFINISHED`, there is nothing else
    cotangents: list[Any]  # of what the adjoint has `reached`: elements x (1 or trajectories)
    status: Any


class Sweeps:
    def __init__(self, runner: Runner, tape: Program, adjoint: Adjoint, n: int, first_trajectory: int) -> None:
        self.runner, self.tape, self.adjoint, self.n, self.first = runner, tape, adjoint, n, first_trajectory

    def plan(self, length: int) -> Plan:
        runner, n, program = self.runner, self.n, self.adjoint.program
        if runner.dtype == "float32" and length > _LONGEST_IN_FLOAT32:
            raise ValueError(f"reverse mode in float32 is limited to {_LONGEST_IN_FLOAT32:,} steps; use float64")
        kind, itemsize = runner.device.partition(":")[0], np.dtype(runner.dtype).itemsize
        copies = 2 if runner.backend in ("jax", "torch") else 1  # of the factors, to multiply them
        entry = itemsize * (self.tape.rows("saved") + copies * self.adjoint.passes * program.rows("saved"))
        fixed = itemsize * 2 * program.rows("totals") + runner.engine_of(program).working_bytes
        room = min(MOST_BYTES[kind], n * (length * entry + fixed))
        if room > _FITTED.get(key := (runner.backend, runner.device), _SURELY_FITS):
            room = _FITTED[key] = min(room, runner.engine.free_memory() // 2)
        rows = room // (length * entry + fixed)
        if rows >= min(n, FEWEST_ROWS[kind]):
            return Plan(_even(n, rows), length, 1)
        checkpoint = itemsize * sum(resumable(self.tape).rows(name) for name in ("reals", "wholes"))
        least = 2 * math.isqrt(length * entry * checkpoint) + entry + fixed  # with the best length of a segment
        rows = _even(n, max(1, min(FEWEST_ROWS[kind], room // least)))
        entries = max((room // rows - fixed) // (2 * entry), math.isqrt(length * checkpoint // entry), 1)
        return Plan(rows, entries, -(-length // entries))

    def run(self, inputs: Inputs, length: int) -> Sums:
        plan, n, xp, parts = self.plan(length), self.n, self.runner.xp, []
        for start in range(0, n, plan.rows):
            rows = min(plan.rows, n - start)
            with self.runner.engine.context():
                own = {name: x[:, start : start + rows] for name, x in inputs.items() if rows < n == x.shape[1]}
            own |= numbers(first_trajectory=self.first + start)
            parts.append(self._chunk(inputs | own, plan._replace(rows=rows)))
            if parts[-1].length == UNFINISHED or rows == n:
                return parts[-1]
        with self.runner.engine.context():
            pieces = zip(self.adjoint.reached, zip(*(part.cotangents for part in parts), strict=True), strict=True)
            cotangents = [sum(each) if node.shared else xp.concatenate(each, 1) for node, each in pieces]
            return Sums(max(part.length for part in parts), cotangents, xp.concatenate([part.status for part in parts]))

    def _chunk(self, inputs: Inputs, plan: Plan) -> Sums:
        runner, (rows, entries, segments), tape, adjoint = self.runner, plan, self.tape, self.adjoint.program
        if segments > 1:
            tape, adjoint = resumable(tape), resumable(adjoint)
        checkpoints, taped = [], None
        for _ in range(segments):
            checkpoints.append(self._checkpoint(tape, rows, taped))
            taped = None  # before the next needs the room
            taped = runner.run(tape, inputs | checkpoints[-1], rows, entries)
            with runner.engine.context():
                if (length := int(taped["entries"].max())) != UNFINISHED:
                    break
        if taped is None or length == UNFINISHED:
            return Sums(length, [], None)

        with runner.engine.context():
            results = {name: runner.engine.copy_of(taped[name]) for name in ("status", "solved")}
        inputs, undone, products = inputs | results, None, [0] * len(self.adjoint.factored)
        for number in reversed(range(len(checkpoints))):
            taped = taped or runner.run(tape, inputs | checkpoints[number], rows, entries)
            used = entries if runner.backend == "jax" else min(entries, max(length - number * entries, 1))
            segment = self._checkpoint(adjoint, rows, undone) | numbers(tape_entries=used)
            with runner.engine.context():
                segment["tape"], taped, undone = taped["saved"].reshape(-1, rows), None, None
            undone = runner.run(adjoint, inputs | segment, rows, used * self.adjoint.passes)
            del segment
            with runner.engine.context():
                products = [old + new for old, new in zip(products, self._products(undone["saved"]), strict=True)]
        assert undone
        with runner.engine.context():
            return Sums(length, [*self._totals(undone["totals"]), *products], results["status"][0])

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
        """Like all that is kept, they are copies, since a run's outputs may share one allocation."""
        summed, totals, first = self.adjoint.summed, [], 0
        over_all = to_numpy(rows.sum(1))[:, None] if any(node.shared for node in summed) else rows
        for node in summed:
            own, first = slice(first, first + node.size), first + node.size
            totals.append(over_all[own] if node.shared else self.runner.engine.copy_of(rows[own]))
        return totals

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
