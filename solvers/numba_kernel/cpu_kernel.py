"""Writes the CPU kernel: the loop of `stepping/program.py`, for a group of trajectories at a time.

A group is one or more packs, and a pack has a trajectory in each SIMD lane. Each block is a function that acts on one
pack, whose variables are in the thread's workspace. The packs of a group take turns, so that the CPU overlaps their
steps, and a pack that has nothing to do is passed over.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from solvers.lowering.lower import VALUE_TYPES, Batch, Lowered, size_of
from solvers.numba_kernel.llvm import machine
from solvers.numba_kernel.llvm.builder import Function, Module
from solvers.numba_kernel.llvm.memory import Array, Variable, local_variable
from solvers.numba_kernel.llvm.operations import on_cpu
from solvers.numba_kernel.llvm.translation import Meaning, Translator
from solvers.numba_kernel.llvm.values import Value, constant, from_lanes, select
from solvers.numba_kernel.source import PythonWriter
from solvers.stepping.program import BEHIND, PLAIN, POSITION, STALE
from solvers.tracing.graph import Node
from solvers.tracing.operations import INT
from solvers.validation import Array as HostArray

# The kernel reads 64-bit words that all threads share: these, and then the addresses of `CpuKernel.arrays`.
CURSOR, STOP, ROWS, SLOTS = range(4)
_ADDRESSES = 4
_GROUP = 64  # trajectories, at most
_MOST_WORKSPACE = 2**28  # bytes for a thread, beyond which it does without lanes
_BETWEEN_POLLS = 2**24  # operations


class _Statements(PythonWriter):
    rows_at_once = 6  # twelve of AVX2's sixteen registers

    def __init__(self, lowered: Lowered) -> None:
        super().__init__(lowered)
        program = lowered.program
        self.parts = {name: self.block(program.masked(name)) for name in program.blocks}
        for name in filter(program.logs_after, program.blocks):
            entry = f"{self.variable(POSITION)} * {program.rows('logged')}"
            self.parts[name] += self.store("logged", self.element("logged", f"{entry} + {{}}"))
        self.parts["store_saved"] = self.store("saved", self.element("saved", f"slot * {program.rows('saved')} + {{}}"))
        self.parts["store_results"] = [
            line for name in program.results for line in self.store(name, self.element(name, "{}"))
        ]

    def column(self, number: int, index: str) -> str:
        return self.element(f"column{number}", index)


class CpuKernel:
    """`solve(words, workspace, size, turns)` takes `size` rows from the cursor up to `turns` times, and says how many.

    Python calls it with its lock held. It lets go of that, and takes it back now and then to let Ctrl-C in.
    """

    def __init__(self, lowered: Lowered, lanes: bool) -> None:
        self.lowered, self.statements, self.module = lowered, _Statements(lowered), Module()
        self.indices = self.statements.indices
        self.dtypes = {dtype: np.dtype(kind).name for dtype, kind in lowered.types.items()}
        self.itemsize = np.dtype(lowered.program.dtype).itemsize
        self.arrays = {
            **{f"{dtype}_values": dtype for dtype in VALUE_TYPES},
            "indices": INT,
            **{f"table{i}": node.dtype for i, node in enumerate(lowered.tables)},
            **{f"column{i}": node.dtype for i, node in enumerate(lowered.columns)},
            **{name: parts[0].dtype for name, parts in lowered.program.outputs.items()},
        }
        self.values = {f"{dtype}{i}": (dtype, i) for dtype in VALUE_TYPES for i in range(len(lowered.values[dtype]))}
        self.scalars = {self.statements.variable(v): v.dtype for v in lowered.program.variables if v.size == 1}
        self.places: dict[str, tuple[str, int]] = {}  # the type, and the numbers of one lane that come before
        numbers = 0
        for name, (dtype, size) in (
            {name: (d, 1) for name, d in self.scalars.items()} | self.statements.arrays
        ).items():
            self.places[name] = dtype, numbers
            numbers += size

        # Loops spend less on their indices with two registers an element.
        wide = machine.register_bytes() * (1 if lowered.flat else 2)
        self.width = wide // self.itemsize if lanes and numbers * wide <= _MOST_WORKSPACE else 1
        self.packs = _GROUP // self.width if lowered.flat and self.width > 1 else 1
        self.pack_bytes = numbers * self.width * self.itemsize
        self.functions = {name: self._block_function(lines) for name, lines in self.statements.parts.items()}
        _Loop(self).write()
        self._library = machine.Library(self.module)
        self.solve = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 5)(self._library.address("solve"))

    def words(self, batch: Batch, arrays: Sequence[HostArray]) -> HostArray:
        return np.array([0, 0, batch.n, batch.slots, *(array.ctypes.data for array in arrays)], np.int64)

    def in_workspace(self, name: str, function: Function, pack: str) -> Array:
        dtype, before = self.places[name]
        kind = Variable if name in self.scalars else Array
        # Flags are as wide as the numbers that they choose between.
        array = kind(function, "", self.dtypes[dtype], self.width, self.width, f"int{8 * self.itemsize}")
        start = Array(function, pack, "int8").shifted(before * self.width * self.itemsize).pointer
        return replace(array, pointer=function.named(f"bitcast i8* {start} to {array.pointer_type}"))

    def _block_function(self, lines: Sequence[str]) -> str:
        function = Function(self.module)
        words, pack = Array(function, function.parameter("i64* noalias"), "int64"), function.parameter("i8* noalias")
        first_row, slot = function.value_parameter("int64"), function.value_parameter("int64")

        def argument(name: str) -> Array:
            address = words.load(_ADDRESSES + list(self.arrays).index(name))
            array = Array(function, "", self.dtypes[self.arrays[name]])
            return replace(array, pointer=function.named(f"inttoptr {address.typed} to {array.pointer_type}"))

        def explain(name: str) -> Meaning:
            if name in self.places:
                return self.in_workspace(name, function, pack)
            if name in self.statements.constants:
                number, dtype = self.statements.constants[name]
                return constant(function, number, self.dtypes[dtype])
            if name in self.values:
                dtype, position = self.values[name]
                return Variable(function, argument(f"{dtype}_values").shifted(position).pointer, self.dtypes[dtype])
            if name == "slot":
                return slot
            if name == "row":
                return from_lanes([first_row + lane for lane in range(self.width)]) if self.width > 1 else first_row
            if name == "indices" or name.startswith("table"):
                return argument(name)
            return replace(argument(name).shifted(first_row), width=self.width, stride=words.load(ROWS))

        Translator(function, self.width, on_cpu(machine.has_fma()), explain, self.scalars.__contains__).block(lines)
        function.leave()
        return self.module.define(function)


class _Loop:
    """The function `solve`."""

    def __init__(self, kernel: CpuKernel) -> None:
        self.kernel, self.program = kernel, kernel.lowered.program
        self.function = function = Function(kernel.module)
        self.words, self.workspace = Array(function, function.parameter("i64*"), "int64"), function.parameter("i8*")
        self.size, self.turns = function.value_parameter("int64"), function.value_parameter("int64")
        self.n, self.slot = self.words.load(ROWS), function.integer(0)
        self.thread = local_variable(function.call_external("PyEval_SaveThread", [], "int64"))
        self.patience = max(1, _BETWEEN_POLLS // size_of(self.program))
        self.countdown = local_variable(function.integer(self.patience))

    def write(self) -> None:
        function, width = self.function, self.kernel.width
        with function.loop(0, self.turns) as turn:
            cursor = self.words.shifted(CURSOR).pointer
            first = function.value("int64", 1, f"atomicrmw add i64* {cursor}, {self.size.typed} monotonic")
            with function.only_if(first >= self.n):
                self._return(turn * self.size)
            row, last = local_variable(first), _least(first + self.size, self.n)
            with function.as_long_as(lambda: row.load() < last):
                self.first_row = row.load()
                self.packs = _least(
                    (last - self.first_row + (width - 1)) >> (width.bit_length() - 1), self.kernel.packs
                )
                self._group()
                row.store(0, self.first_row + self.packs * width)
        self._return(self.turns * self.size)
        self.kernel.module.define(function, "i64", "solve")

    def _group(self) -> None:
        function, blocks = self.function, self.program.blocks
        with self._each_pack():
            self._run("start")
        with function.loop(0, self.words.load(SLOTS)) as self.slot:
            with self._each_pack():
                self._run("aim")
            self._catch_up()
            with self._each_pack():
                if "dense" in blocks:
                    with function.only_if(self._is_set(STALE)):
                        self._run("dense")
                self._run("sample")
                self._run("store_saved")
            self._poll(self.packs)
        self.slot = function.integer(0)
        with self._each_pack():
            self._run("finish")
            self._run("store_results")

    def _catch_up(self) -> None:
        function = self.function
        steps = local_variable(function.integer(1))  # in the last round
        with function.as_long_as(lambda: steps.load() > 0):
            steps.store(0, function.integer(0))
            if "cruise" in self.program.blocks:
                self.pack = self.workspace  # all keep in step with the first
                with function.only_if(self._is_set(BEHIND)), function.loop(0, self._read(PLAIN).lane(0)):
                    with self._each_pack():
                        self._run("cruise")
                    self._poll(self.packs)
            with self._each_pack(), function.only_if(self._is_set(BEHIND)):
                with function.only_if(self._is_set(self.program.flags["advance"])):
                    self._run("advance")
                self._take_detours()
                steps.store(0, steps.load() + 1)
            self._poll(steps.load())

    def _take_detours(self) -> None:
        for flag, name in self.program.detours:
            with self.function.as_long_as(functools.partial(self._is_set, flag)):
                self._run(name)
                self._poll(1)

    @contextlib.contextmanager
    def _each_pack(self) -> Iterator[None]:
        with self.function.loop(0, self.packs) as number:
            self.pack = Array(self.function, self.workspace, "int8").shifted(number * self.kernel.pack_bytes).pointer
            # The last pack of all is moved back to be full, so a few trajectories are solved twice.
            self.row = _least(self.first_row + number * self.kernel.width, self.n - self.kernel.width)
            yield

    def _run(self, block: str) -> None:
        arguments = f"i64* {self.words.pointer}, i8* {self.pack}, {self.row.typed}, {self.slot.typed}"
        self.function.do(f"call fastcc void @{self.kernel.functions[block]}({arguments})")

    def _read(self, variable: Node) -> Value:
        return self.kernel.in_workspace(self.kernel.statements.variable(variable), self.function, self.pack).load()

    def _is_set(self, flag: Node) -> Value:
        return self._read(flag).in_any_lane()

    def _poll(self, blocks_run: Value | int) -> None:
        function = self.function
        left = self.countdown.load() - blocks_run
        self.countdown.store(0, left)
        with function.only_if(left <= 0):
            self.countdown.store(0, function.integer(self.patience))
            self._take_lock()
            interrupted = function.call_external("PyErr_CheckSignals", [], "int32") < 0
            with function.only_if(interrupted | (self.words.load(STOP) > 0)):
                function.leave(function.integer(0))
            self.thread.store(0, function.call_external("PyEval_SaveThread", [], "int64"))

    def _take_lock(self) -> None:
        self.function.call_procedure("PyEval_RestoreThread", self.thread.load())

    def _return(self, rows: Value) -> None:
        self._take_lock()
        self.function.leave(rows)


def _least(a: Value, b: Value | int) -> Value:
    return select(a < b, a, b)
