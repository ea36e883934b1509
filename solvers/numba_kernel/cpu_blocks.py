"""Writes each block as a function on one pack of trajectories, which has one in each SIMD lane."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from solvers.lowering.lower import VALUE_TYPES, Lowered, size_of
from solvers.numba_kernel.cpu_networks import is_worth_writing_out, rates_of, write_out
from solvers.numba_kernel.llvm import machine
from solvers.numba_kernel.llvm.builder import Function, Module
from solvers.numba_kernel.llvm.memory import Array, Variable
from solvers.numba_kernel.llvm.operations import on_cpu
from solvers.numba_kernel.llvm.translation import Meaning, Translator
from solvers.numba_kernel.llvm.values import Value, constant, from_lanes, type_name
from solvers.numba_kernel.source import PythonWriter
from solvers.stepping.program import POSITION, Block
from solvers.tracing.graph import Node, ordered
from solvers.tracing.operations import REAL, Op

# All threads share an array of 64-bit words: these four, and then the address of each of `Blocks.arguments`.
CURSOR, STOP, ROWS, SLOTS, ADDRESSES = range(5)
CACHE_LINE = 64  # bytes
_SHORT_STEP = 1000  # operations
_MOST_WORKSPACE = 2**28  # bytes for a thread, beyond which it does without lanes


class Pack(NamedTuple):
    """What a block's function is given."""

    words: Array
    reals: str  # a pointer to the shared reals, each repeated for every lane so that it can be an operand in memory
    workspace: str  # a pointer to the pack's variables
    first_row: Value
    slot: Value


class _Statements(PythonWriter):
    rows_at_once = 6  # twelve of AVX2's sixteen registers
    sparse_rows_at_once = 4
    gathers_again = True
    has_written_out_rates = False

    def __init__(self, lowered: Lowered, lanes: bool) -> None:
        super().__init__(lowered)
        program = lowered.program
        # A stiff step's time goes elsewhere, so it would only compile more slowly.
        self._writes_out = all(node.op != Op.LU_FACTOR for node in ordered(program.expressions()))
        self.parts = {
            name: self.block(program.masked(name) if lanes else block) for name, block in program.blocks.items()
        }
        for name in filter(program.logs_after, program.blocks):
            self.parts[name] += self._store_entry("logged", self.variable(POSITION))
        self.parts["store_saved"] = self._store_entry("saved", "slot")
        self.parts["store_results"] = [
            line for name in program.results for line in self.store(name, self.element(name, "{}"))
        ]

    def _stored(self, nodes: list[Node], block: Block) -> frozenset[Node]:
        self._products = set(filter(is_worth_writing_out, nodes)) if self._writes_out else set()
        self._rates = rates_of(self._products, block)
        self.has_written_out_rates |= bool(self._rates)
        return super()._stored(nodes, block) - self._rates

    def compute(self, node: Node) -> str:
        return write_out(self, node, self._rates) if node in self._products else super().compute(node)

    def _store_entry(self, output: str, entry: str) -> list[str]:
        return self.store(output, self.element(output, f"{entry} * {self.lowered.program.rows(output)} + {{}}"))

    def column(self, number: int, index: str) -> str:
        return self.element(f"column{number}", index)


class Blocks:
    def __init__(self, lowered: Lowered, lanes: bool) -> None:
        self.lowered, self.statements, self.module = lowered, _Statements(lowered, lanes), Module()
        program = lowered.program
        self.itemsize, self.real_pointer = np.dtype(program.dtype).itemsize, f"{type_name(program.dtype)}*"
        self.arguments = {f"{dtype}_values": dtype for dtype in VALUE_TYPES} | self.statements.arguments
        self._argument_words = {name: ADDRESSES + i for i, name in enumerate(self.arguments)}
        self._values, self._scalars = self.statements.values, self.statements.scalars
        self.dtypes = self.statements.dtypes
        self.literals = {name: number for name, (number, dtype) in self.statements.constants.items() if dtype == REAL}
        reals = [*self.literals, *(name for name, (dtype, _) in self._values.items() if dtype == REAL)]
        self._reals = {name: position for position, name in enumerate(reals)}

        self._places: dict[str, tuple[str, int]] = {}  # the type, and how many of a lane's numbers come before
        numbers = 0
        for name, (dtype, size) in (self._scalars | self.statements.arrays).items():
            self._places[name] = dtype, numbers
            numbers += size
        element_bytes = machine.register_bytes() * self._registers_per_element()
        self.width = element_bytes // self.itemsize if lanes and numbers * element_bytes <= _MOST_WORKSPACE else 1
        self.pack_bytes = numbers * self.width * self.itemsize
        self._functions = {name: self._define(name, lines) for name, lines in self.statements.parts.items()}

    def _registers_per_element(self) -> int:
        """With two, loops spend less on their indices, and a short step's control waits less for its own results."""
        program = self.lowered.program
        if self.statements.has_written_out_rates:  # which want every register
            return 1
        return 2 if not self.lowered.flat or (program.adaptive and size_of(program) <= _SHORT_STEP) else 1

    def reals_parameter(self, function: Function) -> str:
        size = (len(self._reals) + 1) * self.width * self.itemsize
        return function.parameter(f"{self.real_pointer} noalias readonly align {CACHE_LINE} dereferenceable({size})")

    def call(self, name: str, pack: Pack) -> None:
        pointers = f"i64* {pack.words.pointer}, {self.real_pointer} {pack.reals}, i8* {pack.workspace}"
        arguments = f"{pointers}, {pack.first_row.typed}, {pack.slot.typed}"
        pack.words.function.do(f"call void @{self._functions[name]}({arguments})")

    def meaning(self, pack: Pack, name: str) -> Meaning:
        """Of a name that the statements use and do not define."""
        function, width = pack.words.function, self.width
        if name in self._places:
            return self.in_workspace(pack, name)
        if name in self._reals:
            reals = Variable(function, pack.reals, self.dtypes[REAL], width, constant=True)
            return reals.shifted(self._reals[name] * width)
        if name in self.statements.constants:
            number, dtype = self.statements.constants[name]
            return constant(function, number, self.dtypes[dtype])
        if name in self._values:
            dtype, position = self._values[name]
            values = self._argument(pack, f"{dtype}_values")
            return Variable(function, values.pointer, values.dtype).shifted(position)
        if name == "slot":
            return pack.slot
        if name == "row":
            return from_lanes([pack.first_row + lane for lane in range(width)]) if width > 1 else pack.first_row
        if name == "indices" or name.startswith("table"):
            return self._argument(pack, name)
        return replace(self._argument(pack, name).shifted(pack.first_row), width=width, stride=pack.words.load(ROWS))

    def _argument(self, pack: Pack, name: str) -> Array:
        address = pack.words.load(self._argument_words[name])
        array = Array(address.function, "", self.dtypes[self.arguments[name]])
        return replace(array, pointer=address.function.named(f"inttoptr {address.typed} to {array.pointer_type}"))

    def in_workspace(self, pack: Pack, name: str) -> Array:
        function, (dtype, before) = pack.words.function, self._places[name]
        kind = Variable if name in self._scalars else Array
        # Flags are as wide as the numbers that they choose between.
        array = kind(function, "", self.dtypes[dtype], self.width, self.width, f"int{8 * self.itemsize}")
        start = Array(function, pack.workspace, "int8").shifted(before * self.width * self.itemsize).pointer
        return replace(array, pointer=function.named(f"bitcast i8* {start} to {array.pointer_type}"))

    def _define(self, name: str, lines: Sequence[str]) -> str:
        function = Function(self.module, inline=name == "cruise")
        pack = Pack(
            Array(function, function.parameter("i64* noalias"), "int64"),
            self.reals_parameter(function),
            function.parameter("i8* noalias"),
            function.value_parameter("int64"),
            function.value_parameter("int64"),
        )
        meaning = functools.partial(self.meaning, pack)
        Translator(function, self.width, on_cpu(machine.has_fma()), meaning, self._scalars.__contains__).statements(
            lines, share_loops=True
        )
        function.leave()
        return self.module.define(function)
