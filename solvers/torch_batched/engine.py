"""Records the blocks, compiles those that repeat, and puts the inputs on the device."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from solvers.compiling import Lock, compiling
from solvers.cuda_driver import Gpu
from solvers.engine import (
    Device,
    Engine,
    Outputs,
    Run,
    array_working_bytes,
    check_dense_factors,
    read_options,
    uses_components,
)
from solvers.lowering.lower import VALUE_TYPES, Batch, lower, size_of
from solvers.stepping.program import Block, Program, then
from solvers.torch_batched.loop import Function, GraphedLoop, Loop, State
from solvers.torch_batched.operations import record, torch_types
from solvers.tracing.graph import ROW, Node, make, ordered
from solvers.tracing.operations import Op

COMPONENT_BUDGET = {True: 900, False: 60}  # scalar operations in a block, compiled and eager
MOST_GRAPHED = 2**22  # trajectories; beyond this the kernels outlast their launches
_SURELY_FREE = 2**26  # bytes
_TYPICAL_BATCH = {"cuda": 2**16 + 8, "cpu": 4096 + 8}  # the compiler tunes its kernels for the first size that it sees
_IN_TURN = Lock()  # torch's precision, its compiler and the capture of a graph each concern the whole process
_PACKED = {dtype: make(Op.VALUES, (), None, dtype, 1) for dtype in VALUE_TYPES}


def why_unavailable(device: Device) -> str | None:
    return None if device.kind == "cpu" or torch.cuda.is_available() else "this build of torch cannot use CUDA"


def create(program: Program, device: Device, options: Mapping[str, Any]) -> Engine:
    switch = (True, False)
    options = read_options(
        options, compile=switch, cuda_graphs=switch, layout=("components", "array"), unroll=range(1, 65)
    )
    compiled = options.get("compile", True)
    check_dense_factors(program, "torch")
    flat = uses_components(program, options, COMPONENT_BUDGET[compiled])
    unroll = options.get("unroll", 4 if compiled and flat and size_of(program) < 400 else 1)
    graphs = device.kind == "cuda" and options.get("cuda_graphs", compiled)
    return TorchEngine(program, device, flat, compiled, unroll, graphs)


@contextlib.contextmanager
def _full_precision_products() -> Iterator[None]:
    """The caller may have let torch multiply float32 matrices in TF32 or bfloat16."""
    owners: list[Any] = [getattr(torch.backends.mkldnn, "matmul", None), torch.backends.cuda.matmul]
    settings = {owner: owner.fp32_precision for owner in owners if hasattr(owner, "fp32_precision")}
    try:
        overall = torch.get_float32_matmul_precision()
    except RuntimeError:  # the caller has used only `fp32_precision`, which came with torch 2.9
        overall = "highest"
    if overall == "highest" and set(settings.values()) <= {"none", "ieee"}:
        yield
        return
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for owner, setting in settings.items():
            owner.fp32_precision = setting


@functools.lru_cache(maxsize=64)
class TorchEngine(Engine):
    xp = torch

    def __init__(self, program: Program, device: Device, flat: bool, compiled: bool, unroll: int, graphs: bool) -> None:
        self.lowered, self.unroll, self.device = (
            lower(program, flat),
            unroll,
            torch.device(device.kind, device.index if device.kind == "cuda" else None),
        )
        self.gpu = Gpu(device.index) if device.kind == "cuda" else None
        self.working_bytes = array_working_bytes(self.lowered)
        self.batched, self.functions = _functions(self.lowered.program, self.device, compiled, unroll)
        self.needs_compiling = compiled
        # The library's LU waits for the device, which a graph cannot record.
        self.graphs = graphs and not any(
            node.op == Op.LU_FACTOR for node in ordered(self.lowered.program.expressions())
        )

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        with (
            _IN_TURN.held,
            _full_precision_products(),
            torch.autocast(self.device.type, enabled=False),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.cuda.device(self.device) if self.device.type == "cuda" else contextlib.nullcontext(),
        ):
            yield

    def compile(self, batch: Batch) -> None:
        if not self.needs_compiling:
            return
        n = max(2, min(_TYPICAL_BATCH[self.device.type], 2**28 // self.working_bytes))
        with compiling("torch"), self.context():
            state = self._inputs(batch.resized(n))
            for name in ("start", "aim"):
                state |= self.functions[name](state)
            for node, tensor in state.items():
                if node in self.batched:
                    torch._dynamo.maybe_mark_dynamic(tensor, tensor.ndim - 1)
            for function in self.functions.values():
                function(state)
        self.needs_compiling = False

    def _inputs(self, batch: Batch) -> State:
        def tensor(array: Any) -> Any:
            return torch.from_numpy(array.astype(np.int64) if array.dtype == np.uint32 else array).to(
                self.device, copy=True
            )

        inputs = {ROW: torch.arange(batch.n, device=self.device)}
        inputs |= {_PACKED[dtype]: tensor(array[:, None]) for dtype, array in batch.values.items()}
        for i, (node, array) in enumerate(zip(self.lowered.tables, batch.tables, strict=True)):
            inputs[make(Op.TABLE, (), i, node.dtype, node.size)] = tensor(array[:, None])
        for i, (node, array) in enumerate(zip(self.lowered.columns, batch.columns, strict=True)):
            inputs[make(Op.COLUMN, (), i, node.dtype, node.size)] = tensor(array[0] if node.size == 1 else array)
        return inputs

    def upload(self, batch: Batch) -> Run:
        batch = batch.padded(2)  # compiled code treats a size of 1 as a special case
        with self.context():
            shapes = self.lowered.output_shapes(batch)
            outputs = {
                name: torch.empty(shape, dtype=getattr(torch, np.dtype(dtype).name), device=self.device)
                for name, (shape, dtype) in shapes.items()
            }
            kind = GraphedLoop if self.graphs and self._graphs_pay(batch.n) else Loop
            loop = kind(self.lowered.program, self.functions, self.unroll, self._inputs(batch), outputs)
            self._wait()

        def run() -> Outputs:
            with self.context():
                loop()
                self._wait()
            return outputs

        return run

    def _graphs_pay(self, n: int) -> bool:
        needed = 2 * n * self.working_bytes  # a graph keeps buffers of its own
        return n <= MOST_GRAPHED and (needed < _SURELY_FREE or needed < self.free_memory())

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def to_host(self, output: Any) -> Any:
        if self.gpu:
            return self.gpu.read(output.data_ptr(), tuple(output.shape), str(output.dtype).removeprefix("torch."))
        return super().to_host(output)

    def copy_of(self, array: Any) -> Any:
        return array.clone() if isinstance(array, torch.Tensor) else array.copy()

    def free_memory(self) -> int:
        if self.device.type == "cpu":
            return super().free_memory()
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return int(torch.cuda.mem_get_info(self.device)[0] + cached)


@functools.lru_cache(maxsize=64)
def _functions(program: Program, device: Any, compiled: bool, unroll: int) -> tuple[set[Node], dict[str, Function]]:
    blocks = {name: program.masked(name) for name in program.blocks}
    repeated = {"cruise", *program.flags}
    if "cruise" in blocks:
        blocks["cruise"] = then(*[blocks["cruise"]] * unroll)
    if "dense" in blocks:
        blocks["sample"] = then(blocks.pop("dense"), blocks["sample"])
        repeated.add("sample")
    batched = _batched(list(blocks.values()))
    return batched, {
        name: _function(block, batched, program.dtype, device, compiled and name in repeated)
        for name, block in blocks.items()
    }


def _function(block: Block, batched: set[Node], dtype: str, device: Any, compiled: bool) -> Function:
    leaves = [node for node in ordered(block.values()) if node.op in (Op.VARIABLE, Op.TABLE, Op.COLUMN)]
    forward = record(block, leaves, batched, torch_types(dtype), device).forward
    if compiled:
        forward = torch.compile(forward, fullgraph=True, options={"max_fusion_size": 10_000})
    arguments = [ROW, *_PACKED.values(), *leaves]
    return lambda state: dict(zip(block, forward(*map(state.get, arguments)), strict=True))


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
