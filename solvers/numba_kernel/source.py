"""Writes a program's blocks as Python statements, for either device."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from solvers.lowering.lower import MOST_REAL_VALUES, Lowered, size_of
from solvers.lowering.statements import Writer, lower_for_kernel
from solvers.numba_kernel.cpu_networks import with_net_rates
from solvers.stepping.program import Program
from solvers.tracing.graph import Node
from solvers.tracing.operations import INFIX, INT, REAL, Op

# Scalar operations in a block. LLVM's compile time grows faster than a function's length.
FLAT_BUDGET, CRUISE_BUDGET = 6400, 1200


@functools.lru_cache(maxsize=128)
def lowered_for_numba(program: Program) -> Lowered:
    if program.waypoints:  # a CPU spills in any order, and does so best in LLVM's
        program = dataclasses.replace(program, waypoints=())
    if size_of(program) > CRUISE_BUDGET:
        program = program.without_cruise()
    if size_of(program) > FLAT_BUDGET:
        return lower_for_kernel(with_net_rates(program), 0)
    lowered = lower_for_kernel(program, FLAT_BUDGET)
    # LLVM takes minutes to find registers for hundreds of weights.
    return lowered if len(lowered.values[REAL]) < MOST_REAL_VALUES else lower_for_kernel(program, 0)


class PythonWriter(Writer):
    """`constants` and `functions` are the names that the statements need, complete once all blocks are written."""

    def __init__(self, lowered: Lowered) -> None:
        super().__init__(lowered)
        self.types = {dtype: f"numpy.{kind.__name__}" for dtype, kind in lowered.types.items()}
        self.constants: dict[str, tuple[float, str]] = {}  # the number and its type
        self.arguments = {  # the kernel's arrays, with their types
            "indices": INT,
            **{f"table{i}": node.dtype for i, node in enumerate(lowered.tables)},
            **{f"column{i}": node.dtype for i, node in enumerate(lowered.columns)},
            **{name: parts[0].dtype for name, parts in lowered.program.outputs.items()},
        }
        self.values = {f"{dtype}{i}": (dtype, i) for dtype, nodes in lowered.values.items() for i in range(len(nodes))}
        self.scalars = {self.variable(v): (v.dtype, 1) for v in lowered.program.variables if v.size == 1}
        self.dtypes = {dtype: np.dtype(kind).name for dtype, kind in lowered.types.items()}
        self.functions: set[str] = set()
        self._constant_names: dict[tuple[str, str], str] = {}

    @abc.abstractmethod
    def column(self, number: int, index: str) -> str:
        """An element of a column, in the trajectory's row."""

    def literal(self, value: Any, dtype: str) -> str:
        with np.errstate(over="ignore"):
            number = self.lowered.types[dtype](value).item()
        name = self._constant_names.setdefault((repr(number), dtype), f"c{len(self.constants)}")
        self.constants[name] = number, dtype
        return name

    def operation(self, op: Op, dtype: str, args: Sequence[str]) -> str:
        if op in INFIX:
            return f"({args[0]} {INFIX[op]} {args[1]})"
        special = {Op.NEG: "(-{})", Op.NOT: "(not {})", Op.ABS: "abs({})", Op.CAST: f"{self.types[dtype]}({{}})"}
        if op in special:
            return special[op].format(*args)
        self.functions.add(op)
        return f"{op}({', '.join(args)})"

    def read(self, leaf: Node, index: str) -> str:
        if leaf.op == Op.VALUE:
            return f"{leaf.dtype}{leaf.attr}"
        if leaf.op == Op.ROW:
            return "numpy.uint32(row)"
        return self.element(f"table{leaf.attr}", index) if leaf.op == Op.TABLE else self.column(leaf.attr, index)

    def index_table(self, position: str) -> str:
        return self.element("indices", position)

    def declaration(self, name: str, dtype: str, value: str) -> str:
        return self.assignment(name, value)

    def assignment(self, target: str, value: str) -> str:
        return f"{target} = {value}"

    def loop_lines(
        self, index: str, start: int | str, stop: int | str, unroll: int, step: int
    ) -> tuple[str, str | None]:
        return f"for {index} in range({start}, {stop}, {step}):", None
