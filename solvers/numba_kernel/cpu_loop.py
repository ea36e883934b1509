"""Writes the CPU kernel: the loop of `stepping/program.py`, for a group of packs at a time.

The packs of a group take turns, so that the CPU overlaps their steps, and one that has nothing to do is passed over.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from solvers.lowering.lower import size_of
from solvers.numba_kernel.cpu_blocks import CURSOR, ROWS, SLOTS, STOP, Blocks, Pack
from solvers.numba_kernel.llvm.builder import Function
from solvers.numba_kernel.llvm.memory import Array, local_variable
from solvers.numba_kernel.llvm.values import Value, select
from solvers.stepping.program import BEHIND, PLAIN, STALE
from solvers.tracing.graph import Node

_BETWEEN_POLLS = 2**24  # operations


class Loop:
    """`solve(words, workspace, reals, size, turns, in_python)` takes `size` rows from the cursor up to `turns` times.

    It returns how many it took. Python calls it with its lock held. It lets go of that, and takes it back now and
    then to let Ctrl-C in. A helper from `cpu_crew.py` has no such lock.
    """

    def __init__(self, blocks: Blocks, most_packs: int) -> None:
        self.blocks, self.program, self.most_packs = blocks, blocks.lowered.program, most_packs
        self.function = function = Function(blocks.module)
        self.words, self.workspace = Array(function, function.parameter("i64*"), "int64"), function.parameter("i8*")
        self.reals = blocks.reals_parameter(function)
        self.size, self.turns, self.in_python = (function.value_parameter("int64") for _ in range(3))
        self.n, self.slot = self.words.load(ROWS), function.integer(0)
        self.thread = local_variable(function.integer(0))
        self.patience = function.integer(max(1, _BETWEEN_POLLS // size_of(self.program)))
        self.countdown = local_variable(self.patience)

    def write(self) -> None:
        function = self.function
        with function.only_if(self.in_python > 0):
            self._release_lock()
        with function.loop(0, self.turns) as turn:
            first = function.value("int64", 1, f"atomicrmw add i64* {self._word(CURSOR)}, {self.size.typed} monotonic")
            with function.only_if(first >= self.n):
                self._return(turn * self.size)
            self._solve_rows(first, _least(first + self.size, self.n))
        self._return(self.turns * self.size)
        self.blocks.module.define(function, "i64", "solve")

    def _word(self, position: int) -> str:
        return self.words.shifted(position).pointer

    def _solve_rows(self, first: Value, last: Value) -> None:
        row, width = local_variable(first), self.blocks.width
        shift = width.bit_length() - 1
        with self.function.as_long_as(lambda: row.load() < last):
            wanted = (last - row.load() + (width - 1)) >> shift
            self.packs = _least(_least(wanted, self.n >> shift), self.most_packs)
            # The last group of all is moved back to be full, so a few trajectories are solved twice.
            self.first_row = _least(row.load(), self.n - self.packs * width)
            self._solve_group()
            row.store(0, self.first_row + self.packs * width)

    def _solve_group(self) -> None:
        function, run = self.function, self.blocks.call
        with self._each_pack() as pack:
            run("start", pack)
        with function.loop(0, self.words.load(SLOTS)) as self.slot:
            with self._each_pack() as pack:
                run("aim", pack)
            self._catch_up()
            with self._each_pack() as pack:
                if "dense" in self.program.blocks:
                    with function.only_if(self._is_set(STALE, pack)):
                        run("dense", pack)
                run("sample", pack)
                run("store_saved", pack)
            self._poll(self.packs)
        self.slot = function.integer(0)
        with self._each_pack() as pack:
            run("finish", pack)
            run("store_results", pack)

    def _catch_up(self) -> None:
        function = self.function
        steps = local_variable(function.integer(1))  # in the last round
        with function.as_long_as(lambda: steps.load() > 0):
            steps.store(0, function.integer(0))
            if "cruise" in self.program.blocks:
                self._cruise()
            with self._each_pack() as pack, function.only_if(self._is_set(BEHIND, pack)):
                self._step_and_detours(pack)
                steps.store(0, steps.load() + 1)
            self._poll(steps.load())

    def _cruise(self) -> None:
        first = self._pack(self.function.integer(0))  # all keep in step with it
        with (
            self.function.only_if(self._is_set(BEHIND, first)),
            self.function.loop(0, self._read(PLAIN, first).lane(0)),
        ):
            with self._each_pack() as pack:
                self.blocks.call("cruise", pack)
            self._poll(self.packs)

    def _step_and_detours(self, pack: Pack) -> None:
        with self.function.only_if(self._is_set(self.program.flags["advance"], pack)):
            self.blocks.call("advance", pack)
        for flag, name in self.program.detours:
            with self.function.as_long_as(functools.partial(self._is_set, flag, pack)):
                self.blocks.call(name, pack)
                self._poll(1)

    @contextlib.contextmanager
    def _each_pack(self) -> Iterator[Pack]:
        with self.function.loop(0, self.packs) as number:
            yield self._pack(number)

    def _pack(self, number: Value) -> Pack:
        workspace = Array(self.function, self.workspace, "int8").shifted(number * self.blocks.pack_bytes)
        return Pack(self.words, self.reals, workspace.pointer, self.first_row + number * self.blocks.width, self.slot)

    def _read(self, variable: Node, pack: Pack) -> Value:
        return self.blocks.in_workspace(pack, self.blocks.statements.variable(variable)).load()

    def _is_set(self, flag: Node, pack: Pack) -> Value:
        return self._read(flag, pack).in_any_lane()

    def _poll(self, blocks_run: Value | int) -> None:
        function = self.function
        left = self.countdown.load() - blocks_run
        self.countdown.store(0, left)
        with function.only_if(left <= 0):
            self.countdown.store(0, self.patience)
            with function.only_if(self.in_python > 0):
                self._take_lock()
                with function.only_if(function.call_external("PyErr_CheckSignals", [], "int32") < 0):
                    function.leave(function.integer(0))
                self._release_lock()
            with function.only_if(self.words.load(STOP) > 0):
                self._return(function.integer(0))

    def _release_lock(self) -> None:
        self.thread.store(0, self.function.call_external("PyEval_SaveThread", [], "int64"))

    def _take_lock(self) -> None:
        self.function.call_procedure("PyEval_RestoreThread", self.thread.load())

    def _return(self, rows: Value) -> None:
        with self.function.only_if(self.in_python > 0):
            self._take_lock()
        self.function.leave(rows)


def _least(a: Value, b: Value | int) -> Value:
    return select(a < b, a, b)
