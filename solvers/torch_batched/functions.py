"""A program's blocks as functions on tensors. Those that repeat are compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from solvers.array_style import Style
from solvers.lowering.array_lu import Routine
from solvers.lowering.lower import VALUE_TYPES
from solvers.lowering.scattering import scatters
from solvers.stepping.program import Block, Program, then
from solvers.torch_batched import compiler
from solvers.torch_batched.operations import record, torch_types
from solvers.tracing.graph import ROW, Node, make, ordered
from solvers.tracing.operations import Op

State = dict[Node, Any]
Function = Callable[[State], State]  # a block: the new values of the variables that it sets
PACKED = {dtype: make(Op.VALUES, (), None, dtype, 1) for dtype in VALUE_TYPES}


class Functions:
    """`start` includes the first `aim`."""

    def __init__(self, program: Program, device: Any, style: Style, compiled: bool) -> None:
        self.program, self.device, self.style, self.compiled = program, device, style, compiled
        self.scatters, self.need_compiling = scatters(program), compiled
        blocks = {name: program.masked(name) for name in program.blocks}
        repeated = {"cruise", "save", *program.flags}
        blocks["start"] = then(blocks["start"], blocks["aim"])
        if "cruise" in blocks:
            blocks["cruise"] = then(*[blocks["cruise"]] * style.unroll)
        if "dense" in blocks:
            blocks["sample"] = then(blocks.pop("dense"), blocks["sample"])
            repeated.add("sample")
        self._callees: dict[Routine, compiler.Callee] = {}
        self._batched = _batched(list(blocks.values()))
        self.blocks = {name: self._function(block, name in repeated) for name, block in blocks.items()}

    def compile(self, inputs: State) -> None:
        state = inputs | self.blocks["start"](inputs)
        for node, tensor in state.items():
            if node in self._batched:
                compiler.mark_dynamic(tensor)
        for function in self.blocks.values():
            function(state)
        self.need_compiling = False

    def _function(self, block: Block, repeats: bool) -> Function:
        leaves = [node for node in ordered(block.values()) if node.op in (Op.VARIABLE, Op.TABLE, Op.COLUMN)]
        call = self._call if self.style.unrolls_lu else None
        forward = record(block, leaves, self._batched, torch_types(self.program.dtype), self.device, call).forward
        if self.compiled and repeats:
            forward = compiler.compiled(forward, self.style.flat)
        arguments = [ROW, *PACKED.values(), *leaves]
        return lambda state: dict(zip(block, forward(*map(state.get, arguments)), strict=True))

    def _call(self, routine: Routine, vectors: list[Any]) -> Any:
        if routine not in self._callees:
            self._callees[routine] = compiler.Callee(routine, self.program.dtype, self.device, self.compiled)
        return self._callees[routine].record_call(vectors)


functions_of = functools.lru_cache(maxsize=64)(Functions)


def _batched(blocks: list[Block]) -> set[Node]:
    """The nodes that can differ between trajectories. The others, such as a count of fixed steps, are held once."""
    nodes = ordered(value for block in blocks for value in block.values())
    batched, count = {ROW}, 0
    while count != len(batched):
        count = len(batched)
        for node in nodes:
            if node.op in (Op.COLUMN, Op.LU_FACTOR) or not batched.isdisjoint(node.args):
                batched.add(node)
        batched.update(target for block in blocks for target, value in block.items() if value in batched)
    return batched
