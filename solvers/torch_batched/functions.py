"""A program's blocks as functions on tensors. Those that repeat are compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from solvers.array_style import Style
from solvers.lowering.array_lu import Routine
from solvers.lowering.lower import VALUE_TYPES
from solvers.lowering.scattering import scatters
from solvers.stepping.program import Block, Program, then
from solvers.torch_batched.operations import record, torch_types
from solvers.tracing.graph import ROW, Node, concat, make, ordered
from solvers.tracing.operations import Op

State = dict[Node, Any]
Function = Callable[[State], State]  # a block: the new values of the variables that it sets
PACKED = {dtype: make(Op.VALUES, (), None, dtype, 1) for dtype in VALUE_TYPES}
_ROUTINES: list[Callable[[Sequence[Any]], Any]] = []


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
        self._batched = _batched(list(blocks.values()))
        self.blocks = {name: self._function(block, name in repeated) for name, block in blocks.items()}

    def compile(self, inputs: State) -> None:
        state = inputs | self.blocks["start"](inputs)
        for node, tensor in state.items():
            if node in self._batched:
                _mark_dynamic(tensor)
        for function in self.blocks.values():
            function(state)
        self.need_compiling = False

    def _function(self, block: Block, repeats: bool) -> Function:
        leaves = [node for node in ordered(block.values()) if node.op in (Op.VARIABLE, Op.TABLE, Op.COLUMN)]
        call = self._call if self.style.unrolls_lu else None
        forward = record(block, leaves, self._batched, torch_types(self.program.dtype), self.device, call).forward
        if self.compiled and repeats:
            forward = _compiled(forward, self.style.flat)
        arguments = [ROW, *PACKED.values(), *leaves]
        return lambda state: dict(zip(block, forward(*map(state.get, arguments)), strict=True))

    def _call(self, routine: Routine, vectors: list[Any]) -> Any:
        number = _routine_number(routine, self.program.dtype, self.device, self.compiled)
        return torch.ops.odefleet.call_routine(vectors, number, len(routine.results))


functions_of = functools.lru_cache(maxsize=64)(Functions)


def _compiled(function: Callable[..., Any], flat: bool) -> Any:
    # Components are compiled for so small a batch that timing a choice of kernels would only measure noise.
    options = {"max_fusion_size": 10_000, "triton.autotune_pointwise": not flat}
    return torch.compile(function, fullgraph=True, options=options)


def _mark_dynamic(tensor: Any) -> None:
    torch._dynamo.maybe_mark_dynamic(tensor, tensor.ndim - 1)


@functools.cache
def _routine_number(routine: Routine, dtype: str, device: Any, compiled: bool) -> int:
    result = concat(routine.results)
    batched = {node for node in ordered([result]) if not node.shared}
    forward = record({result: result}, routine.arguments, batched, torch_types(dtype), device).forward
    if compiled:
        forward = _compiled(forward, flat=True)
        if device.type == "cuda":
            sizes = [(x.size,) * (x.size > 1) for x in routine.arguments]
            examples = [torch.ones(*size, 123, dtype=getattr(torch, dtype), device=device) for size in sizes]

    def call(vectors: Sequence[Any]) -> Any:
        nonlocal examples
        vectors = [vector.contiguous() for vector in vectors]
        if examples:
            first, examples = examples, None
            call(first)
        if compiled:
            for vector in vectors:
                _mark_dynamic(vector)
        return forward(vectors[0].view(-1, vectors[0].shape[-1])[0], *[None] * len(PACKED), *vectors)[0]

    if not (compiled and device.type == "cuda"):
        examples = None
    _ROUTINES.append(call)
    return len(_ROUTINES) - 1


@torch.library.custom_op(
    "odefleet::call_routine", mutates_args=(), schema="(Tensor[] vectors, int number, int size) -> Tensor"
)
def _call_routine(vectors: Sequence[Any], number: int, size: int) -> Any:
    """An operator of its own, so that the compiler does not work through the routine again at each call."""
    return _ROUTINES[number](vectors)


@_call_routine.register_fake
def _(vectors: Sequence[Any], number: int, size: int) -> Any:
    return vectors[0].new_empty(*[size][: size != 1], vectors[0].shape[-1])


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
