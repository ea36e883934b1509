"""`torch.compile`, and routines that it compiles once however often a step calls them."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from solvers.lowering.array_lu import Routine
from solvers.lowering.lower import VALUE_TYPES
from solvers.torch_batched.operations import record, torch_types
from solvers.tracing.graph import concat, ordered

# The compiler shapes its kernels for the first size that it sees. These give a GPU thread one and two trajectories.
ONE_EACH, TWO_EACH = 2**7 - 5, 2**14 + 8
_NUMBERS = itertools.count()
_CALLEES: weakref.WeakValueDictionary[int, Callee] = weakref.WeakValueDictionary()


def compiled(function: Callable[..., Any], flat: bool) -> Any:
    # With components, its choice among kernels would rest on one noisy timing, so its speed would be left to chance.
    options = {"max_fusion_size": 10_000, "triton.autotune_pointwise": not flat}
    return torch.compile(function, fullgraph=True, options=options)


def mark_dynamic(tensor: Any) -> None:
    """So that the code serves any number of trajectories."""
    torch._dynamo.maybe_mark_dynamic(tensor, tensor.ndim - 1)


class Callee:
    """A routine behind an operator that the compiler does not look into. Its callers must keep it alive."""

    def __init__(self, routine: Routine, dtype: str, device: Any, compiles: bool) -> None:
        result = concat(routine.results)
        batched = {node for node in ordered([result]) if not node.shared}
        forward = record({result: result}, routine.arguments, batched, torch_types(dtype), device).forward
        self._forward, self._needs_compiling = compiled(forward, flat=True) if compiles else forward, compiles
        self._size, self._number = result.size, next(_NUMBERS)
        _CALLEES[self._number] = self

    def record_call(self, vectors: list[Any]) -> Any:
        return torch.ops.odefleet.call(vectors, self._number, self._size)

    def run(self, vectors: Sequence[Any]) -> Any:
        arguments = [vectors[0].new_empty(vectors[0].shape[-1]), *(vector.contiguous() for vector in vectors)]
        if self._needs_compiling:
            examples = [tensor.new_ones(*tensor.shape[:-1], ONE_EACH) for tensor in arguments]
            for example in examples:
                mark_dynamic(example)
            self._call(*examples)
            self._needs_compiling = False
        return self._call(*arguments)

    def _call(self, rows: Any, *vectors: Any) -> Any:
        """Of `rows`, only the length is read."""
        return self._forward(rows, *[None] * len(VALUE_TYPES), *vectors)[0]


@torch.library.custom_op("odefleet::call", mutates_args=(), schema="(Tensor[] vectors, int number, int size) -> Tensor")
def _call(vectors: Sequence[Any], number: int, size: int) -> Any:
    return _CALLEES[number].run(vectors)


@_call.register_fake
def _shape_of_call(vectors: Sequence[Any], number: int, size: int) -> Any:
    return vectors[0].new_empty(*[size][: size != 1], vectors[0].shape[-1])
