"""Writes the Python module of a CUDA kernel."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from solvers.lowering import warps
from solvers.lowering.lower import VALUE_TYPES, Batch, Lowered
from solvers.lowering.teams.writing import TeamWriter
from solvers.numba_kernel.cuda_loops import ALONE, ONE_TRAJECTORY, REFILLING, RING, TEAMS
from solvers.numba_kernel.source import PythonWriter
from solvers.stepping.program import BEHIND, PLAIN, POSITION, STALE, STEPPING
from solvers.tracing.graph import Node
from solvers.tracing.operations import BOOL, REAL, Op

BLOCK_SIZE = 128


class CudaPythonSource(PythonWriter, TeamWriter):
    def __init__(self, lowered: Lowered, refill: bool | None = None) -> None:
        super().__init__(lowered)
        program, board = lowered.program, lowered.board
        self.refills, self.ring = warps.refills(lowered, refill), warps.ring_slots(lowered, BLOCK_SIZE)
        self.saved_rows = program.rows("saved")
        self.rows, self.threads = (board.lanes, board.threads) if board else (BLOCK_SIZE, BLOCK_SIZE)
        blocks = warps.fewest_blocks(lowered)
        self.bounds = (self.threads, blocks) if blocks else self.threads
        self.functions |= {"any_in_warp", "count_in_warp", "cuda", "next_row"}

        parts, fields = self._parts(), self._fields()
        parts["trajectory"] = _fill(ONE_TRAJECTORY.format(**fields), parts)
        template = TEAMS if board else REFILLING if self.refills else RING if self.ring else ALONE
        self.text = "\n".join(
            [
                "import numpy",
                f"from {__package__}.cuda_operations import {', '.join(sorted(self.functions))}",
                *(f"{name} = {self._spelt(*constant)}" for name, constant in self.constants.items()),
                *_fill(template.format(**fields), parts),
                "",
            ]
        )

    def arguments(self, batch: Batch, arrays: Sequence[Any]) -> list[Any]:
        """All arguments from `n` on, given the indices, the tables, the columns and the outputs, each flattened."""
        return [batch.n, batch.slots, *(tuple(batch.values[dtype]) for dtype in VALUE_TYPES), *arrays]

    def _spelt(self, number: float, dtype: str) -> str:
        return f"{self.types[dtype]}({number!r})" if math.isfinite(number) else f"{self.types[dtype]}('{number}')"

    def _parts(self) -> dict[str, list[str]]:
        program = self.lowered.program
        parts = {name: self.block(self.block_of(name)) for name in program.blocks}
        for name in filter(program.logs_after, program.blocks):
            entry = f"{self.variable(POSITION)} * {program.rows('logged')}"
            parts[name] += self.store("logged", self.element("logged", f"({entry} + {{}}) * n + row"))
        if program.detours:
            parts["advance"] = [f"if {self._test(STEPPING)}:", *_indented(parts["advance"])]
        parts["detours"] = [
            line for flag, name in program.detours for line in (f"while {self._test(flag)}:", *_indented(parts[name]))
        ]
        if self.ring:
            place = self.element("ring", f"((slot & {self.ring - 1}) * {self.saved_rows} + {{}}) * {BLOCK_SIZE} + lane")
        else:
            place = self.element("saved", f"(slot * {self.saved_rows} + {{}}) * n + row")
        parts["store_saved"] = self.store("saved", place)
        parts["store_results"] = [
            line for name in program.results for line in self.store(name, self.element(name, "{} * n + row"))
        ]
        return parts | {"setup": self._setup()}

    def _fields(self) -> dict[str, Any]:
        lowered, program = self.lowered, self.lowered.program
        inputs = [f"table{i}" for i in range(len(lowered.tables))] + [f"column{i}" for i in range(len(lowered.columns))]
        return {
            "arguments": ", ".join([*(f"{d}_values" for d in VALUE_TYPES), "indices", *inputs, *program.outputs]),
            "plain": self.variable(PLAIN) if "cruise" in program.blocks else 0,
            "behind": self._test(BEHIND),
            "stale": self._test(STALE) if "dense" in program.blocks else False,
            "rows": self.rows,
            "ring": self.ring,
            "saved_rows": self.saved_rows,
            "burst": warps.BURST,
            "patience": warps.PATIENCE,
        }

    def _setup(self) -> list[str]:
        lines = [f"{name} = cuda.local.array({size}, {self.types[d]})" for name, (d, size) in self.arrays.items()]
        if board := self.lowered.board:
            lines.append(f"board = cuda.shared.array({board.places * board.lanes}, {self.types[REAL]})")
        if self.ring:
            lines.append(f"ring = cuda.shared.array({self.ring * self.saved_rows * BLOCK_SIZE}, {self.types[REAL]})")
        if self.refills:  # Numba wants a value on every path
            scalars = (v for v in self.lowered.program.variables if v.size == 1)
            lines += [self.assignment(self.variable(v), self.literal(0, v.dtype)) for v in scalars]
        for dtype, values in self.lowered.values.items():
            numbered = "".join(f"{dtype}{i}, " for i in range(len(values)))
            lines.append(f"{numbered}zero_{dtype}, = {dtype}_values")
        return lines

    def _test(self, flag: Node) -> str:
        name = self.variable(flag)
        return f"cuda.syncthreads_or(numpy.int32({name}))" if self.lowered.board else name

    def element(self, array: str, index: int | str) -> str:
        # An unsigned index cannot count from the end, so Numba need not test it.
        return f"{array}[{index}]" if str(index).isdigit() else f"{array}[numpy.uint64({index})]"

    def column(self, number: int, index: str) -> str:
        return self.element(f"column{number}", "row" if index == "0" else f"({index}) * n + row")

    def loop_lines(self, index: str, start: int | str, stop: int | str, unroll: int) -> tuple[str, str | None]:
        # LLVM unrolls every loop whose length it can see, and takes a minute over it.
        return super().loop_lines(index, start, f"{stop} + zero_int", unroll)

    def read(self, leaf: Node, index: str) -> str:
        if leaf.op != Op.TABLE or leaf.dtype == BOOL:
            return super().read(leaf, index)
        self.functions.add("load")
        return f"load(table{leaf.attr}, {index})"

    def read_wide(self, table: Node, index: str, count: int) -> list[str]:
        self.functions.add("load_wide")
        names = [self.fresh_name() for _ in range(count)]
        self.set(", ".join(names), f"load_wide(table{table.attr}, {index})")
        return names

    def wait(self) -> str:
        return "cuda.syncthreads()"

    def only_if(self, condition: str, statement: str) -> str:
        return f"if {condition}: {statement}"


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _fill(template: str, parts: Mapping[str, list[str]]) -> list[str]:
    lines = []
    for line in template.strip("\n").splitlines():
        indent, marker, name = line.partition("@")
        lines += [indent + statement for statement in parts.get(name) or ["pass"]] if marker else [line]
    return lines
