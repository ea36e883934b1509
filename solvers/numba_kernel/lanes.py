"""Writes a program for a group of trajectories at once, with an innermost loop over them that LLVM vectorises."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from solvers.lowering.lower import Lowered
from solvers.numba_kernel import loops
from solvers.numba_kernel.source import PythonSource, indented
from solvers.stepping.program import POSITION, reads
from solvers.tracing.graph import Node
from solvers.tracing.operations import BOOL, INT, Op

LANES = 64
_SCALAR_NAME = re.compile(r"\b(x\d+|v_\w+)\b(?!\[)")
_LOCAL_NAME = re.compile(r"\b([ik]\d+|lane_\d+)\b")
_OUTER_NAME = re.compile(
    r"(?<![.\w])(?!(for|in|not|numpy|[cj]\d+)\b)[a-z]\w*\b(?!\()"
)  # nor a function's, nor a constant's


def with_lanes(lowered: Lowered) -> PythonSource:
    source = ScalarLanes(lowered) if lowered.flat else ArrayLanes(lowered)
    return source if source.fits_on_stack else PythonSource(lowered)


class _Lanes(PythonSource):
    template, lanes = loops.CPU_LANES, LANES

    def __init__(self, lowered: Lowered) -> None:
        self._loops = itertools.count()
        super().__init__(lowered)

    def test(self, flag: Node) -> str:
        return f"any_set({self.variable(flag)})"

    def over_lanes(self, body: Sequence[str], count: str) -> list[str]:
        lines = [
            f"for lane in range({count}):",
            *indented([re.sub(r"\brow\b", "(base + lane)", line) for line in body]),
        ]
        # Names of its own spare Numba from tracking them through the whole function.
        suffix = next(self._loops)
        return [re.sub(r"\blane\w*", rf"\g<0>_{suffix}", line) for line in lines]


class ScalarLanes(_Lanes):
    """A whole block is one loop, which loads its variables, works in registers, and stores."""

    def block_lines(self, name: str) -> list[str]:
        block = self.lowered.program.masked(name)
        return self._in_one_loop(self.block(block), reads(block), list(block))

    def store_lines(self, output: str, row: str) -> list[str]:
        loaded = [*self.lowered.program.outputs[output], *([POSITION] if output == "logged" else [])]
        return self._in_one_loop(super().store_lines(output, row), loaded, [])

    def _in_one_loop(self, lines: list[str], loaded: Sequence[Node], stored: Sequence[Node]) -> list[str]:
        kinds = {v: INT if v.dtype == BOOL else v.dtype for v in stored}  # flags as wide as the numbers beside them
        self.arrays |= {self.variable(v): (dtype, 1) for v, dtype in kinds.items()}
        loads = [f"lane_{v.attr} = v_{v.attr}[lane]{' != 0' * (v.dtype == BOOL)}" for v in loaded]
        stores = [f"v_{v.attr}[lane] = {self.types[dtype]}(lane_{v.attr})" for v, dtype in kinds.items()]
        return self.over_lanes([*loads, *(re.sub(r"\bv_", "lane_", line) for line in lines), *stores], str(LANES))


class ArrayLanes(_Lanes):
    """Every number but the indices is a row of lanes in memory, and each run of statements is a loop over them.

    Numba's compile time is quadratic in a function's loops, so each nest is a function, shared with its twins.
    """

    def block_lines(self, name: str) -> list[str]:
        block = self.lowered.program.masked(name)
        self.arrays |= {self.variable(v): (v.dtype, v.size) for v in block}
        return self._in_loops(self.block(block))

    def store_lines(self, output: str, row: str) -> list[str]:
        return self._in_loops(super().store_lines(output, row))

    def element(self, array: str, index: int | str) -> str:
        return super().element(array, f"({index}) * {LANES} + lane" if array in self.arrays else index)

    def declaration(self, name: str, dtype: str, value: str) -> str:
        if name.startswith("x"):
            self.arrays[name] = (dtype, 1)
        return super().declaration(name, dtype, value)

    def compute(self, node: Node) -> str:
        if node.op == Op.MATVEC and node.args[0].op == Op.TABLE and node.size > 1:
            matrix, vector = node.args
            if (array := self.at(vector).partition("[")[0]) in self.arrays:
                name = self.scratch(node)
                self.functions.add("matrix_product")
                self.emit(f"matrix_product({name}, table{matrix.attr}, {array}, {node.size}, {vector.size}, {LANES})")
                return name
        return super().compute(node)

    def _in_loops(self, lines: list[str]) -> list[str]:
        lines = [
            line if line.startswith("matrix_product(") else _SCALAR_NAME.sub(r"\1[numpy.uint64(lane)]", line)
            for line in lines
        ]
        result = []
        for (depth, per_lane), run in itertools.groupby(lines, lambda x: (len(x) - len(x.lstrip()), "lane" in x)):
            statements = [line.lstrip() for line in run]
            # LLVM would unroll a short loop of known length into scalars, instead of vectorising it.
            statements = self.over_lanes(statements, f"{LANES} + zero_int") if per_lane else statements
            result += [" " * depth + line for line in statements]
        return [self._call(nest) for nest in re.split(r"\n(?=\S)", "\n".join(result)) if nest]

    def _call(self, nest: str) -> str:
        local: dict[str, str] = {}
        outer: dict[str, str] = {}
        nest = _LOCAL_NAME.sub(lambda name: local.setdefault(name[0], f"j{len(local)}"), nest)
        nest = _OUTER_NAME.sub(lambda name: outer.setdefault(name[0], f"a{len(outer)}"), nest)
        definition = "\n".join([f"({', '.join(outer.values())}):", *indented(nest.splitlines())])
        return f"{self.helpers.setdefault(definition, f'nest{len(self.helpers)}')}({', '.join(outer)})"
