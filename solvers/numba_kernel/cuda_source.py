"""Writes the Python module of a CUDA kernel."""

from __future__ import annotations

from typing import Any

from solvers.lowering import warps
from solvers.lowering.lower import Lowered
from solvers.lowering.teams.writing import TeamWriter
from solvers.numba_kernel.cuda_loops import ALONE, REFILLING, RING, TEAMS
from solvers.numba_kernel.source import PythonSource
from solvers.tracing.graph import Node
from solvers.tracing.operations import BOOL, REAL, Op

BLOCK_SIZE = 128


class CudaPythonSource(PythonSource, TeamWriter):
    operations, imports = "cuda_operations", ("any_in_warp", "count_in_warp", "cuda", "next_row")

    def __init__(self, lowered: Lowered, refill: bool | None = None) -> None:
        board, self.refills = lowered.board, warps.refills(lowered, refill)
        self.ring = warps.ring_slots(lowered, BLOCK_SIZE)
        self.template = TEAMS if board else REFILLING if self.refills else RING if self.ring else ALONE
        self.saved_rows = lowered.program.rows("saved")
        self.rows, self.threads = (board.lanes, board.threads) if board else (BLOCK_SIZE, BLOCK_SIZE)
        blocks = warps.fewest_blocks(lowered)
        self.bounds = (self.threads, blocks) if blocks else self.threads
        super().__init__(lowered)

    def more_fields(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "ring": self.ring,
            "saved_rows": self.saved_rows,
            "burst": warps.BURST,
            "patience": warps.PATIENCE,
        }

    def setup_lines(self) -> list[str]:
        lines = super().setup_lines()
        if board := self.lowered.board:
            lines.append(f"board = cuda.shared.array({board.places * board.lanes}, {self.types[REAL]})")
        if self.ring:
            lines.append(f"ring = cuda.shared.array({self.ring * self.saved_rows * BLOCK_SIZE}, {self.types[REAL]})")
        if self.refills:  # Numba wants a value on every path
            scalars = (v for v in self.lowered.program.variables if v.size == 1)
            lines += [self.assignment(self.variable(v), self.literal(0, v.dtype)) for v in scalars]
        return lines

    def allocation(self, dtype: str, size: int) -> str:
        return f"cuda.local.array({size}, {self.types[dtype]})"

    def test(self, flag: Node) -> str:
        name = self.variable(flag)
        return f"cuda.syncthreads_or(numpy.int32({name}))" if self.lowered.board else name

    def block_lines(self, name: str) -> list[str]:
        return self.block(self.block_of(name))

    def store_lines(self, output: str, row: str) -> list[str]:
        if output != "saved" or not self.ring:
            return super().store_lines(output, row)
        held = f"((slot & {self.ring - 1}) * {self.saved_rows} + {{}}) * {BLOCK_SIZE} + lane"
        return self.store(output, self.element("ring", held))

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
