"""Writes the Python module for a program, as the solve of one trajectory."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from solvers.lowering.lower import MOST_REAL_VALUES, VALUE_TYPES, Batch, Lowered, size_of
from solvers.lowering.statements import Writer, lower_for_kernel
from solvers.numba_kernel import loops
from solvers.stepping.program import BEHIND, PLAIN, POSITION, STALE, STEPPING, Program
from solvers.tracing.graph import Node
from solvers.tracing.operations import BITS, BOOL, INFIX, INT, REAL, Op

# Scalar operations in a block. Numba's compile time grows faster than a function's length.
FLAT_BUDGET, CRUISE_BUDGET = 6400, 1200
MOST_STACK_BYTES = 2**22


@functools.lru_cache(maxsize=128)
def lowered_for_numba(program: Program) -> Lowered:
    if size_of(program) > CRUISE_BUDGET:
        program = program.without_cruise()
    lowered = lower_for_kernel(program, FLAT_BUDGET)
    # LLVM takes minutes to find registers for hundreds of weights.
    return lowered if len(lowered.values[REAL]) < MOST_REAL_VALUES else lower_for_kernel(program, 0)


class PythonSource(Writer):
    """For the CPU. The subclasses change the loop around the blocks, and where the variables live."""

    template, operations = loops.CPU, "cpu_operations"
    imports: tuple[str, ...] = ("any_set", "carray", "claim", "helper", "workspace")
    lanes = 1

    def __init__(self, lowered: Lowered) -> None:
        super().__init__(lowered)
        program = lowered.program
        self.types = {dtype: f"numpy.{kind.__name__}" for dtype, kind in lowered.types.items()}
        self.constants: dict[str, str] = {}  # these two map a definition to its name
        self.helpers: dict[str, str] = {}
        self.functions = set[str](self.imports)

        parts = {name: self.block_lines(name) for name in program.blocks}
        if program.logs_after("fire"):
            position = self.variable(POSITION)
            parts["fire"] += self.store_lines("logged", f"({position} * {program.rows('logged')} + {{}})")
        if program.detours:
            parts["advance"] = [f"if {self.test(STEPPING)}:", *indented(parts["advance"])]
        parts["detours"] = [
            line for flag, name in program.detours for line in (f"while {self.test(flag)}:", *indented(parts[name]))
        ]
        parts["store_saved"] = self.store_lines("saved", f"(slot * {program.rows('saved')} + {{}})")
        parts["store_results"] = [line for name in program.results for line in self.store_lines(name, "{}")]
        parts["setup"] = self.setup_lines()
        for dtype, values in lowered.values.items():
            numbered = "".join(f"{dtype}{i}, " for i in range(len(values)))
            parts["setup"].append(f"{numbered}zero_{dtype}, = {dtype}_values")

        inputs = [f"table{i}" for i in range(len(lowered.tables))] + [f"column{i}" for i in range(len(lowered.columns))]
        fields = {
            "arguments": ", ".join(
                [*(f"{dtype}_values" for dtype in VALUE_TYPES), "indices", *inputs, *program.outputs]
            ),
            "lanes": self.lanes,
            "plain": self.variable(PLAIN) + "[0]" * (self.lanes > 1) if "cruise" in program.blocks else 0,
            "behind": self.test(BEHIND),
            "stale": self.test(STALE) if "dense" in program.blocks else False,
            **self.more_fields(),
        }
        parts["trajectory"] = _fill(loops.ONE_TRAJECTORY.format(**fields), parts)
        self.text = "\n".join(
            [
                "import numpy",
                f"from {__package__}.{self.operations} import {', '.join(sorted(self.functions))}",
                *(f"{name} = {value}" for value, name in self.constants.items()),
                *(f"@helper\ndef {name}{definition}" for definition, name in self.helpers.items()),
                *_fill(self.template.format(**fields), parts),
                "",
            ]
        )

    def arguments(self, batch: Batch, arrays: Sequence[Any]) -> list[Any]:
        """All arguments from `n` on, given the indices, the tables, the columns and the outputs, each flattened."""
        return [batch.n, batch.slots, *(tuple(batch.values[dtype]) for dtype in VALUE_TYPES), *arrays]

    @property
    def fits_on_stack(self) -> bool:
        sizes = (size * np.dtype(self.lowered.types[dtype]).itemsize for dtype, size in self.arrays.values())
        return bool(sum(sizes) * self.lanes <= MOST_STACK_BYTES)

    def more_fields(self) -> dict[str, Any]:
        return {}

    def setup_lines(self) -> list[str]:
        return [f"{name} = {self.allocation(*array)}" for name, array in self.arrays.items()]

    def allocation(self, dtype: str, size: int) -> str:
        size, kind = size * self.lanes, self.types[dtype]
        if not self.fits_on_stack:
            return f"numpy.empty({size}, {kind})"
        # A bare pointer compiles quicker than an array, but Numba cannot store a boolean through one.
        return f"carray(workspace({size}, {kind}), {size})" if dtype == BOOL else f"workspace({size}, {kind})"

    def test(self, flag: Node) -> str:
        return self.variable(flag)

    def block_lines(self, name: str) -> list[str]:
        return self.block(self.lowered.program.blocks[name])

    def store_lines(self, output: str, row: str) -> list[str]:
        return self.store(output, self.element(output, f"{row} * n + row"))

    def literal(self, value: Any, dtype: str) -> str:
        with np.errstate(over="ignore"):
            number = self.lowered.types[dtype](value).item()
        text = f"{self.types[dtype]}({number!r})" if np.isfinite(number) else f"{self.types[dtype]}('{number}')"
        return self.constants.setdefault(text, f"c{len(self.constants)}")

    def operation(self, op: Op, dtype: str, args: Sequence[str]) -> str:
        if op in INFIX:
            text = f"({args[0]} {INFIX[op]} {args[1]})"
            return f"{self.types[dtype]}{text}" if dtype in (INT, BITS) else text  # Numba widens integers
        special = {"neg": "(-{})", "not": "(not {})", "abs": "abs({})", "cast": f"{self.types[dtype]}({{}})"}
        if op in special:
            return special[op].format(*args)
        self.functions.add(op)
        return f"{op}({', '.join(args)})"

    def element(self, array: str, index: int | str) -> str:
        # An unsigned index cannot count from the end, so Numba need not test it.
        return f"{array}[{index}]" if str(index).isdigit() else f"{array}[numpy.uint64({index})]"

    def read(self, leaf: Node, index: str) -> str:
        if leaf.op == Op.VALUE:
            return f"{leaf.dtype}{leaf.attr}"
        if leaf.op == Op.ROW:
            return "numpy.uint32(row)"
        if leaf.op == Op.TABLE:
            return self.element(f"table{leaf.attr}", index)
        return self.element(f"column{leaf.attr}", "row" if index == "0" else f"({index}) * n + row")

    def index_table(self, position: str) -> str:
        return self.element("indices", position)

    def declaration(self, name: str, dtype: str, value: str) -> str:
        return self.assignment(name, value)

    def assignment(self, target: str, value: str) -> str:
        return f"{target} = {value}"

    def loop_lines(self, index: str, start: int | str, stop: int | str, unroll: int) -> tuple[str, str | None]:
        # LLVM unrolls every loop whose length it can see, and takes a minute over it.
        return f"for {index} in range({start}, {stop} + zero_int):", None


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _fill(template: str, parts: Mapping[str, list[str]]) -> list[str]:
    lines = []
    for line in template.strip("\n").splitlines():
        indent, marker, name = line.partition("@")
        lines += [indent + statement for statement in parts.get(name) or ["pass"]] if marker else [line]
    return lines
