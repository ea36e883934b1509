"""The graph's operations in torch, recorded as an `fx` graph.

The trajectories are the last axis: a scalar is (n,) and a vector (size, n), with n = 1 where all trajectories agree.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from solvers.lowering.array_lu import Routine, routines
from solvers.stepping.program import Block
from solvers.tracing.graph import Node, fold, runs
from solvers.tracing.interpreter import MOST_SLICES, REDUCTIONS
from solvers.tracing.operations import BITS, BOOL, INT, NUMPY_NAMES, OPERATORS, REAL, ROUGH, Op

Caller = Callable[[Routine, list[Any]], Any]
_WORD = 2**32 - 1
_ELEMENTWISE: dict[Op, Callable[..., Any]] = {
    **OPERATORS,
    **{op: getattr(torch, name) for op, name in NUMPY_NAMES.items()},
    Op.ERF: torch.erf,
    Op.ERFC: torch.erfc,
    Op.MAGNITUDE: lambda a, b: torch.maximum(torch.abs(a), torch.abs(b)),
    Op.MULHI: lambda a, b: (a * b) >> 32,
    Op.MULLO: OPERATORS[Op.MUL],
}


def torch_types(real: str) -> dict[str, Any]:
    # torch has little arithmetic on uint32, so random words live in int64.
    return {REAL: getattr(torch, real), ROUGH: torch.float32, INT: torch.int32, BITS: torch.int64, BOOL: torch.bool}


def record(
    block: Block,
    leaves: Sequence[Node],
    batched: set[Node],
    types: Mapping[str, Any],
    device: Any,
    call: Caller | None = None,
) -> Any:
    """A module from the row numbers, the packed values and `leaves` to the block's results, which share no memory.

    With `call`, the LU is the unrolled one, and otherwise the library's.
    """
    recorder = _Recorder(batched, types, device, call)
    known = {leaf: recorder.placeholder(f"{leaf.op}_{leaf.attr}") for leaf in leaves}
    seen, results = set(known.values()), []
    for (target, value), result in zip(block.items(), fold(list(block.values()), recorder, known), strict=True):
        if target in batched and value not in batched:
            result = recorder.widened(value, result)
        shares_memory = result in seen or value.op in (Op.VALUE, Op.GATHER, Op.TAKE) or value not in batched
        seen.add(result)
        results.append(result.clone(memory_format=torch.contiguous_format) if shares_memory else result.contiguous())
    recorder.graph.output([result.node for result in results])
    module = fx.GraphModule(recorder.constants, recorder.graph)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


class _Recorder:
    def __init__(self, batched: set[Node], types: Mapping[str, Any], device: Any, call: Caller | None) -> None:
        self.batched, self.types, self.device, self.call = batched, types, device, call
        self.graph, self.constants = fx.Graph(), torch.nn.Module()
        self.tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self.rows = self.placeholder("rows")
        self.values = {dtype: self.placeholder(f"{dtype}_values") for dtype in (REAL, ROUGH, INT, BITS)}

    def placeholder(self, name: str) -> Any:
        return fx.Proxy(self.graph.placeholder(name), self.tracer)

    def indices(self, numbers: Sequence[int]) -> Any:
        name = f"indices{len(list(self.constants.buffers()))}"
        self.constants.register_buffer(name, torch.tensor(numbers, device=self.device))
        return self.tracer.create_proxy("get_attr", name, (), {})

    def widened(self, node: Node, tensor: Any) -> Any:
        return tensor.expand(*[node.size][: node.size != 1], self.rows.size(0))

    def __call__(self, node: Node, args: list[Any]) -> Any:
        if node.op not in _ELEMENTWISE:
            return getattr(self, node.op)(node, *args)
        if node.op in OPERATORS and node.op != Op.TRUEDIV:
            args = [n.values[0].item() if n.op == Op.CONST else arg for n, arg in zip(node.args, args, strict=True)]
        result = _ELEMENTWISE[node.op](*args)
        return result & _WORD if node.dtype == BITS and node.op in (Op.ADD, Op.MULHI, Op.MULLO) else result

    def const(self, node: Node) -> Any:
        options = {"dtype": torch.float64 if node.dtype == REAL else self.types[node.dtype], "device": self.device}
        value = node.values[0].item()
        if node.dtype != REAL or abs(value) <= torch.finfo(self.types[REAL]).max:
            options["dtype"] = self.types[node.dtype]
        return self.tracer.create_proxy("call_function", torch.full, ((1,), value), options).to(self.types[node.dtype])

    def value(self, node: Node) -> Any:
        return self.values[node.dtype][node.attr]

    def row(self, _: Node) -> Any:
        return self.rows

    def cast(self, node: Node, x: Any) -> Any:
        return x.to(self.types[node.dtype], copy=True)

    def gather(self, node: Node, source: Any) -> Any:
        if node.args[0].size == 1:
            return source.expand(node.size, -1)
        if node.size == 1:
            return source[node.picks[0]]
        slices = runs(node.picks)
        if len(slices) > (1 if self.device.type == "cuda" else MOST_SLICES):  # on a GPU, joining slices costs more
            return source.index_select(0, self.indices(node.picks))
        return torch.cat([source[part] for part in slices]) if len(slices) > 1 else source[slices[0]]

    def concat(self, node: Node, *parts: Any) -> Any:
        rows = []
        for part, tensor in zip(node.args, parts, strict=True):
            tensor = self.widened(part, tensor) if node in self.batched and part not in self.batched else tensor
            rows.append(tensor[None] if part.size == 1 else tensor)
        return torch.cat(rows)

    def take(self, node: Node, source: Any, index: Any) -> Any:
        if node.args[0] not in self.batched:
            return source[:, 0].index_select(0, index)
        first = self.widened(node.args[1], index).long()[None]
        if node.size == 1:
            return source.gather(0, first)[0]
        return source.gather(0, first + self.indices(range(node.size))[:, None])

    def reduce(self, node: Node, x: Any) -> Any:
        rows = x if node.size == 1 else x.unflatten(0, (node.size, -1))
        return getattr(torch, REDUCTIONS[node.attr])(rows, -2)

    def matvec(self, node: Node, matrix: Any, vector: Any) -> Any:
        if node.size == 1 or node.args[0] in self.batched:
            return (matrix * vector if node.size == 1 else matrix.unflatten(0, (node.size, -1)) * vector).sum(-2)
        return matrix.reshape(node.size, -1) @ vector

    def sparse_matvec(self, node: Node, entries: Any, vector: Any) -> Any:
        rows, columns = (self.indices(part.tolist()) for part in (node.sparsity.rows, node.sparsity.columns))
        terms = entries * vector.reshape(node.args[1].size, -1).index_select(0, columns)
        sums = terms.new_zeros(node.size, terms.size(1)).index_add(0, rows, terms)
        return sums[0] if node.size == 1 else sums

    def lu_factor(self, node: Node, entries: Any, *bounds: Any) -> Any:
        if self.call:
            return self.call(routines(node.plan)[0], list(map(self.widened, node.args, (entries, *bounds))))
        size, count = node.plan.size, len(node.plan.rows)
        padded = torch.nn.functional.pad(self.widened(node.args[0], entries).reshape(count, -1), (0, 0, 0, 1))
        return torch.linalg.lu_factor_ex(
            padded.index_select(0, self.indices(node.plan.dense_order)).t().reshape(-1, size, size)
        )

    def lu_solve(self, node: Node, factors: Any, right_side: Any) -> Any:
        if self.call:
            return self.call(routines(node.plan)[1], [factors, self.widened(node, right_side)])
        columns = self.widened(node, right_side).reshape(node.size, -1).t()[..., None]
        solution = torch.linalg.lu_solve(factors[0], factors[1], columns)[..., 0].t()
        return solution[0] if node.size == 1 else solution

    def lu_sound(self, _: Node, factors: Any) -> Any:
        return factors[-1] > 0 if self.call else factors[2] == 0
