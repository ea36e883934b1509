"""Writes the Python of a CUDA kernel: the statements of its blocks, and the loop around them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from solvers.lowering import warps
from solvers.lowering.lower import VALUE_TYPES, Lowered
from solvers.lowering.teams import products
from solvers.lowering.teams.board import WARP
from solvers.lowering.teams.pooled import PooledWriter
from solvers.numba_kernel import cuda_loops
from solvers.numba_kernel.source import PythonWriter
from solvers.stepping.program import BEHIND, PLAIN, POSITION, PROBING, SAVING, SLOT, STALE, STEPPING
from solvers.tracing.graph import Node
from solvers.tracing.operations import BOOL, REAL, Op

BLOCK_SIZE = 128
_VALUES = [f"{dtype}_values" for dtype in VALUE_TYPES]
_IMPORTS = {"any_in_warp", "asked_to_stop", "count_in_warp", "cuda", "exit_thread", "next_row", "same_in_warp"}


class CudaPythonSource(PythonWriter, PooledWriter):
    def __init__(self, lowered: Lowered, refill: bool | None = None) -> None:
        super().__init__(lowered)
        program, board = lowered.program, lowered.board
        self.own_loop = warps.own_loop(lowered, BLOCK_SIZE, refill)
        self.ring = warps.ring_slots(lowered, BLOCK_SIZE) if self.own_loop == "ring" else 0
        self.takes_rows = self.own_loop in warps.TAKING_ROWS
        self.saved_rows = program.rows("saved")
        self.rows, self.threads = (board.lanes, board.threads) if board else (BLOCK_SIZE, BLOCK_SIZE)
        blocks = warps.fewest_blocks(lowered)
        self.bounds = (self.threads, blocks) if blocks else self.threads
        self.blocks = self.with_places(self._blocks())
        self.shared = {"board": 0 if self.shared_bytes else self.board_size} if board else {}
        self.shared |= {"ring": self.ring * self.saved_rows * BLOCK_SIZE} if self.ring else {}
        self.context = ["n", "row", "slot", "lane", "member", "workspace", "arrays", *_VALUES, *self.shared]
        steering = [BEHIND, *program.flags.values()]
        steering += [flag for name, flag in (("cruise", PLAIN), ("dense", STALE)) if name in program.blocks]
        steering += [SLOT, PROBING] if program.passes else []
        self.steering = {self.variable(node): node.dtype for node in steering}

    def calling_blocks(self) -> str:
        """The module, for a namespace that has each block as a function of `context`, which gives `steering`."""
        results, context = ", ".join(self.steering), ", ".join(self.context)
        setup = [f"{name} = {self.types[dtype]}(0)" for name, dtype in self.steering.items()]
        setup.append("zero_int = int_values[-1]")
        if self.is_pooled:
            setup.append(f"workspace += numpy.int64(cuda.blockIdx.x) * {self.threads * self.workspace_bytes}")
        elif self.workspace:
            itemsize, thread = self.workspace_bytes // self.workspace_size, "numpy.int64(cuda.grid(1))"
            setup.append(f"workspace += {thread} // {WARP} * {WARP * self.workspace_bytes}")
            setup.append(f"workspace += {thread} % {WARP} * {itemsize}")
        calls = {name: [f"{results}, = run_{name}(({context}))"] for name in self.blocks}
        return self._module(calls, setup, _IMPORTS, [])

    def with_blocks(self) -> str:
        """The module in plain Python, for Numba's simulator."""
        setup = [f"{', '.join(self.arguments)}, = arrays"]
        setup += [f"{name} = cuda.local.array({size}, {self.types[d]})" for name, (d, size) in self.arrays.items()]
        setup += [f"{self.variable(BEHIND)} = False"]
        for dtype, values in self.lowered.values.items():
            setup.append(f"{''.join(f'{dtype}{i}, ' for i in range(len(values)))}zero_{dtype}, = {dtype}_values")
        constants = [f"{name} = {self._spelt(*constant)}" for name, constant in self.constants.items()]
        return self._module(self.blocks, setup, _IMPORTS | self.functions, constants)

    def _spelt(self, number: float, dtype: str) -> str:
        return f"{self.types[dtype]}({number!r})" if math.isfinite(number) else f"{self.types[dtype]}('{number}')"

    def _blocks(self) -> dict[str, list[str]]:
        program = self.lowered.program
        blocks = self.named_blocks()
        for name in filter(program.logs_after, program.blocks):
            entry = f"{self.variable(POSITION)} * {program.rows('logged')}"
            blocks[name] += self.store("logged", self.element("logged", f"({entry} + {{}}) * n + row"))
        saved = held = self.element("saved", f"(slot * {self.saved_rows} + {{}}) * n + row")
        if self.ring:
            held = self.element("ring", f"((slot & {self.ring - 1}) * {self.saved_rows} + {{}}) * {BLOCK_SIZE} + lane")
            blocks["write_out"] = [self.assignment(saved.format(i), held.format(i)) for i in range(self.saved_rows)]
        blocks["store_saved"] = self.store("saved", held)
        blocks["store_results"] = [
            line for name in program.results for line in self.store(name, self.element(name, "{} * n + row"))
        ]
        if self.lowered.sums_products:
            blocks["store_saved"] = products.adding(self, "n")
            blocks["store_results"] += products.storing(self, "saved")
        return blocks

    def _module(self, blocks: Mapping[str, list[str]], setup: list[str], imports: set[str], top: list[str]) -> str:
        program, fields = self.lowered.program, self._fields()
        parts = {**blocks, **self._control(blocks)}
        shared = [f"{name} = cuda.shared.array({size}, {self.types[REAL]})" for name, size in self.shared.items()]
        parts["setup"] = [*shared, *setup, *["member = same_in_warp(member)"] * self.is_specialised]
        for name, template in cuda_loops.parts(program).items():
            parts[name] = _fill(template.format(**fields), parts)
        loop = self.own_loop or ("teams" if self.lowered.board else "alone")
        header = ["import numpy", f"from {__package__}.cuda_operations import {', '.join(sorted(imports))}", *top]
        return "\n".join([*header, *_fill(cuda_loops.KERNELS[loop].format(**fields), parts), ""])

    def _control(self, blocks: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """The parts that run the blocks of a step and its detours."""
        program, advance, detours = self.lowered.program, blocks["advance"], []
        for flag, name in program.detours:
            detours += [f"while {self._test(flag)}:", *_indented(blocks[name])]
        if program.passes:
            between = [*(blocks[name] for name in program.passes[:-1]), ["break"]]
            return {"between_stages": self.by_cases("stage", between), "detours": detours}
        return {"proceed": [f"if {self._test(STEPPING)}:", *_indented(advance), *detours] if detours else advance}

    def _fields(self) -> dict[str, Any]:
        return {
            "arguments": ", ".join(["n", "slots", "signals", "workspace", "arrays", *_VALUES]),
            "behind": self._test(BEHIND),
            "detouring": bool(self.lowered.program.detours) and self._for_the_team("v_behind & (not v_stepping)"),
            "saving": self._test(SAVING),
            "passes": len(self.lowered.program.passes),
            "first_poll": warps.steps_to_first_poll(self.lowered),
            "stale": self._test(STALE) if "dense" in self.blocks else False,
            "asked_to_stop": self._for_the_team("asked_to_stop(signals)"),
            "steps_per_poll": warps.steps_per_poll(self.lowered),
            "rows": self.rows,
            "ring": self.ring,
            "burst": warps.burst(self.lowered),
            "patience": warps.PATIENCE,
            "patience_together": warps.PATIENCE_TOGETHER,
            "patience_apart": warps.PATIENCE_APART,
            "scattered_save": self.own_loop == "parting" and warps.cost_of_scattered_save(self.lowered),
        }

    def _test(self, flag: Node) -> str:
        return self._for_the_team(self.variable(flag))

    def _for_the_team(self, condition: str) -> str:
        return f"cuda.syncthreads_or(numpy.int32({condition}))" if self.lowered.board else condition

    def operation(self, op: Op, dtype: str, args: Sequence[str]) -> str:
        if op != Op.TRUEDIV:
            return super().operation(op, dtype, args)
        self.functions.add(op)
        return f"{op}({', '.join(args)})"

    def column(self, number: int, index: str) -> str:
        return self.element(f"column{number}", "row" if index == "0" else f"({index}) * n + row")

    def loop_lines(
        self, index: str, start: int | str, stop: int | str, unroll: int, step: int
    ) -> tuple[str, str | None]:
        if isinstance(stop, int) and stop <= step:
            return super().loop_lines(index, start, stop, unroll, step)
        # LLVM unrolls every loop whose length it can see, and takes a minute over it.
        if not self.is_pooled:
            return super().loop_lines(index, start, f"{stop} + zero_int", unroll, step)
        self.functions.add("unrolled")
        return f"for {index} in unrolled({start}, {stop}, {step}, {unroll}):", None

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

    def short_index(self, position: str) -> str:
        self.functions.add("load_short")
        return f"load_short(indices, {position})"

    def wait(self) -> str:
        if not self.is_specialised:
            return "cuda.syncthreads()"
        self.functions.add("meet_anywhere")
        return f"meet_anywhere({self.threads})"

    def by_cases(self, number: str, cases: Sequence[list[str]], first: int = 0) -> list[str]:
        """By halves, as NVRTC does with a `switch`. NVVM would leave a chain of tests as it is."""
        if len(cases) == 1:
            return cases[0]
        half = len(cases) // 2
        lower, upper = self.by_cases(number, cases[:half], first), self.by_cases(number, cases[half:], first + half)
        return [f"if {number} < {first + half}:", *_indented(lower), "else:", *_indented(upper)]

    def only_if(self, condition: str, statement: str) -> str:
        return f"if {condition}: {statement}"


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]


def _fill(template: str, parts: Mapping[str, list[str]]) -> list[str]:
    lines = []
    for line in template.strip("\n").splitlines():
        indent, marker, name = line.partition("@")
        lines += [indent + statement for statement in parts.get(name) or ["pass"]] if marker else [line]
    return lines


def defined(text: str, names: dict[str, Any]) -> Any:
    """The function `solve` of a module's text."""
    namespace = {"__name__": __name__, **names}
    exec(compile(text, "<odefleet kernel>", "exec"), namespace)
    return namespace["solve"]
