"""Writes the CUDA source for a program, and packs the kernel's one argument. Needs no GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from solvers.cupy_fused import functions
from solvers.lowering import warps
from solvers.lowering.gpu_functions import FORMULAS
from solvers.lowering.lower import VALUE_TYPES, Batch, Lowered, size_of
from solvers.lowering.teams import products
from solvers.lowering.teams.board import WARP
from solvers.lowering.teams.pooled import PooledWriter
from solvers.stepping.program import POSITION, PROBING, STEPPING
from solvers.tracing.graph import Node, ordered
from solvers.tracing.operations import BITS, BOOL, INFIX, INT, REAL, ROUGH, Op

_RENAMED = {"abs": "fabs", "fmax": "larger", "fmin": "smaller", "reciprocal": "fast_reciprocal"}
_LONG_FUNCTIONS, _MOST_INLINED = (Op.SIN, Op.COS, Op.TAN, Op.POW, Op.FMOD), 64  # more outgrow the instruction cache
_SHORT_STEP = 256  # operations, beside which the loop's own show
_SIGNATURE = "const Arguments& in, long long row"


class CudaSource(PooledWriter):
    def __init__(self, lowered: Lowered, block_size: int, refill: bool | None = None, polls: bool = True) -> None:
        super().__init__(lowered)
        program = lowered.program
        real = "float" if program.dtype == "float32" else "double"
        self.types = {REAL: real, ROUGH: "float", INT: "int", BITS: "unsigned", BOOL: "bool"}
        own_loop = warps.own_loop(lowered, block_size, refill)
        self.ring = warps.ring_slots(lowered, block_size) if own_loop == "ring" else 0
        self.takes_rows = own_loop in warps.TAKING_ROWS
        loop = f"{own_loop}_loop.cu" if own_loop else "staged_loop.cu" if program.passes else "loop.cu"
        self.pointers = {
            "signals": "unsigned",
            "workspace": real,
            "indices": "const int",
            **{f"table{i}": f"const {self.types[node.dtype]}" for i, node in enumerate(lowered.tables)},
            **{f"column{i}": f"const {self.types[node.dtype]}" for i, node in enumerate(lowered.columns)},
            **{name: self.types[parts[0].dtype] for name, parts in program.outputs.items()},
        }
        self.layout = np.dtype(
            [
                *((name, np.uint64) for name in (*self.pointers, "n", "slots")),
                *((dtype, lowered.types[dtype], len(lowered.values[dtype]) + 1) for dtype in VALUE_TYPES),
            ],
            align=True,
        )
        step = program.expressions() if program.passes else program.blocks["advance"].values()
        uses = [node for node in ordered(step) if node.op in _LONG_FUNCTIONS]
        # The sine and the cosine of one angle count once, as they share their code.
        self.called = {node.op for node in uses} if len({node.args for node in uses}) > _MOST_INLINED else set()
        self.formulas: set[str] = set()
        self.calls: set[str] = set()
        methods, board = self.with_places(self._methods()), lowered.board
        self.lanes, self.threads = (board.lanes, board.threads) if board else (block_size, block_size)
        settings = {
            "THREADS": self.threads,
            "LANES": self.lanes,
            # With 1, the plain loop keeps an adaptive step's constants in registers.
            "BLOCKS": warps.fewest_blocks(lowered) or int(program.adaptive and loop == "loop.cu"),
            "BURST": warps.burst(lowered),
            "PATIENCE": warps.PATIENCE,
            "PATIENCE_TOGETHER": warps.PATIENCE_TOGETHER,
            "PATIENCE_APART": warps.PATIENCE_APART,
            "SCATTERED_SAVE": warps.cost_of_scattered_save(lowered) if own_loop == "parting" else 0,
            "POLLS": int(polls),
            "BURSTS_PER_POLL": warps.steps_per_poll(lowered) // warps.burst(lowered),
            "FIRST_POLL": warps.steps_to_first_poll(lowered),
            "STEPS_PER_POLL": warps.steps_per_poll(lowered),
            "TAKEN": warps.TAKEN,
            "STOP": warps.STOP,
            "WARP": WARP,
            "RING": self.ring,
            "ROWS": program.rows("saved"),
            "CRUISES": int("cruise" in program.blocks),
            "DETOURS": len(program.detours),
            "INTERPOLATES": int("dense" in program.blocks),
        }
        unroll = 8 if lowered.flat and not board and size_of(program) <= _SHORT_STEP else 1
        self.text = "\n".join(
            [
                *(f"#define {name} {value}" for name, value in settings.items()),
                f"constexpr int UNROLL = {unroll};",
                Path(__file__).with_name("operations.cuh").read_text(),
                *functions.definitions(self.formulas, program.dtype),
                *(f"CALLED({name})" for name in sorted(self.calls - self.formulas)),
                f"{'LARGE_BOARD' if self.shared_bytes else 'BOARD'}({real}, {self.board_size})" if board else "",
                f"__shared__ {real} ring[RING][ROWS][THREADS];" if self.ring else "",
                *_braced("struct Arguments", self._arguments(), ";"),
                *_braced("struct Trajectory", self._members(methods), ";"),
                Path(__file__).with_name(loop).read_text(),
            ]
        )

    def pack(self, batch: Batch, addresses: Sequence[int]) -> np.ndarray:
        """The `Arguments`, given an address for each of `pointers`."""
        return np.array(
            [(*addresses, batch.n, batch.slots, *(batch.values[dtype] for dtype in VALUE_TYPES))], self.layout
        )

    def _arguments(self) -> list[str]:
        return [
            *(f"{kind}* __restrict__ {name};" for name, kind in self.pointers.items()),
            "long long n, slots;",
            *(f"{self.types[dtype]} {dtype}_values[{len(self.lowered.values[dtype]) + 1}];" for dtype in VALUE_TYPES),
        ]

    def _methods(self) -> dict[str, list[str]]:
        program = self.lowered.program
        place = "ring[slot][{}][threadIdx.x]" if self.ring else "in.saved[(slot * ROWS + {}) * in.n + row]"
        methods = {
            **self.named_blocks(),
            **self._control(),
            "store_saved": self.store("saved", place),
            "store_results": [
                line for name in program.results for line in self.store(name, f"in.{name}[{{}} * in.n + row]")
            ],
        }
        if self.lowered.sums_products:
            methods["store_saved"] = products.adding(self, "in.n")
            methods["store_results"] += products.storing(self, "in.saved")
        return methods

    def _control(self) -> dict[str, list[str]]:
        """The methods that run the blocks of a step and its detours."""
        program, advance = self.lowered.program, "advance(in, row);"
        if program.passes:
            *between, last = (f"{name}(in, row);" for name in program.passes)
            probing = self.variable(PROBING)
            body = ["stage(in, row);", f"if (pass == {len(between)}) break;"]
            body += self.by_cases("pass", [[call] for call in between])
            loop = _braced(f'_Pragma("unroll 1") for (int pass = {probing} ? {len(between)} : 0;; ++pass)', body)
            before, after = f"if ({probing}) probe(in, row);", f"if ({probing}) launch(in, row); else {last}"
            return {"step": [advance, before, *loop, after], "detours": self._detours()}
        first = f"if (due({self.variable(STEPPING)})) {advance}" if program.detours else advance
        return {"proceed": [first, *self._detours()]}

    def _detours(self) -> list[str]:
        program, lines = self.lowered.program, []
        for flag, name in program.detours:
            body = [f"{name}(in, row);"]
            if program.logs_after(name):
                entry = f"{self.variable(POSITION)} * {program.rows('logged')}"
                body += self.store("logged", f"in.logged[({entry} + {{}}) * in.n + row]")
            lines += _braced(f"while (due({self.variable(flag)}))", body)
        return lines

    def named_block(self, name: str) -> list[str]:
        # `?:` would branch. A save nearly always needs both sides, and a branch for each action is slow to compile.
        picks = name in ("sample", "fire") or self.lowered.program.passes
        self._choice = "pick({}, {}, {})" if picks else "({} ? {} : {})"
        return super().named_block(name)

    def _members(self, methods: dict[str, list[str]]) -> list[str]:
        member = "same_in_warp(threadIdx.x / LANES)" if self.is_specialised else "threadIdx.x / LANES"
        lines = [f"const int member = {member}, lane = threadIdx.x % LANES;"]
        types = {**self.types, BOOL: "int"}  # a `bool` would be packed into a byte at each pass of a loop
        lines += [f"{types[v.dtype]} {self.variable(v)};" for v in self.lowered.program.variables if v.size == 1]
        arrays = {name: array for name, array in self.arrays.items() if name not in self.workspace}
        lines += [f"{self.types[dtype]} {name}[{size}];" for name, (dtype, size) in arrays.items()]
        placed = [
            f"const Strided<{self.types[self.arrays[name][0]]}, {self.types[REAL]}> {name}"
            f"(in.workspace, {self.workspace_size}, {start});"
            for name, start in self.workspace.items()
        ]
        if self.is_pooled:
            placed = [f"auto* const pool = in.workspace + blockIdx.x * {self.workspace_size * self.threads}ll;"]
        for name, body in methods.items():
            header = f"INLINE void {name}({_SIGNATURE}{', long long slot' * (name == 'store_saved')})"
            lines += _braced(header, [*placed, *body])
        return lines

    def literal(self, value: Any, dtype: str) -> str:
        if dtype == BOOL:
            return "true" if value else "false"
        if dtype in (INT, BITS):
            return f"({int(value)}{'u' * (dtype == BITS)})"
        number = value
        if self.types[dtype] == "float":
            with np.errstate(over="ignore"):
                number = np.float32(value)
        if not math.isfinite(number):
            return f"({self.types[dtype]})__int_as_float({np.float32(number).view(np.int32)})"
        return f"({float(number)!r}{'f' * (self.types[dtype] == 'float')})"

    def operation(self, op: Op, dtype: str, args: Sequence[str]) -> str:
        name = _RENAMED.get(op, op)
        if dtype == REAL and op in FORMULAS[self.lowered.program.dtype]:
            self.formulas.add(op)
            name = functions.name_of(op)
        elif op in INFIX:
            return f"({args[0]} {INFIX[op]} {args[1]})"
        if op in self.called:
            self.calls.add(name)
            name = f"called_{name}"
        special = {"neg": "(-{})", "not": "(!{})", "where": self._choice, "cast": f"({self.types[dtype]})({{}})"}
        return special[op].format(*args) if op in special else f"{name}({', '.join(args)})"

    def read(self, leaf: Node, index: str) -> str:
        if leaf.op == Op.VALUE:
            return f"in.{leaf.dtype}_values[{leaf.attr}]"
        if leaf.op == Op.ROW:
            return "(unsigned)row"
        place = (
            f"in.table{leaf.attr}[{index}]" if leaf.op == Op.TABLE else f"in.column{leaf.attr}[({index}) * in.n + row]"
        )
        return place if leaf.dtype == BOOL else f"__ldg(&{place})"

    def read_wide(self, table: Node, index: str, count: int) -> list[str]:
        name = self.fresh_name()
        self.emit(f"const auto {name} = load_wide(in.table{table.attr} + {index});")
        return [f"{name}.{part}" for part in "xyzw"[:count]]

    def wait(self) -> str:
        return "meet_anywhere();" if self.is_specialised else "__syncthreads();"

    def by_cases(self, number: str, cases: Sequence[list[str]]) -> list[str]:
        labels = [*(f"case {i}:" for i in range(len(cases) - 1)), "default:"]
        bodies = (_braced(label, [*case, "break;"]) for label, case in zip(labels, cases, strict=True))
        return _braced(f"switch ({number})", [line for body in bodies for line in body])

    def only_if(self, condition: str, statement: str) -> str:
        return f"if ({condition}) {statement}"

    def index_table(self, position: str) -> str:
        return f"__ldg(&in.indices[{position}])"

    def short_index(self, position: str) -> str:
        return f"__ldg(&((const unsigned short*)in.indices)[{position}])"

    def declaration(self, name: str, dtype: str, value: str) -> str:
        return f"{self.types[dtype]} {name} = {value};"

    def assignment(self, target: str, value: str) -> str:
        return f"{target} = {value};"

    def loop_lines(
        self, index: str, start: int | str, stop: int | str, unroll: int, step: int
    ) -> tuple[str, str | None]:
        if isinstance(stop, int) and stop <= step:
            return f"if (const int {index} = {start}; {index} < {stop}) {{", "}"
        # Left alone, the compiler unrolls every loop of known length, and takes minutes.
        header = f"for (int {index} = {start}, {index}_end = {stop}; {index} < {index}_end; {index} += {step})"
        return f'_Pragma("unroll {unroll}") {header} {{', "}"


def _braced(header: str, body: Sequence[str], after: str = "") -> list[str]:
    return [f"{header} {{", *(f"    {line}" for line in body), f"}}{after}"]
