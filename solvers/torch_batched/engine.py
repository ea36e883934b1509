"""Records the blocks, compiles those that repeat, and puts the inputs on the device."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from solvers.array_style import ARRAY_OPTIONS, Budgets, Style, array_working_bytes, choose_style
from solvers.compiling import Lock, compiling
from solvers.cuda_driver import Gpu
from solvers.engine import Device, Engine, Outputs, Run, read_options
from solvers.lowering.lower import Batch, lower
from solvers.lowering.scattering import SLOTS, for_saves
from solvers.stepping.program import Program
from solvers.torch_batched.compiler import TWO_EACH
from solvers.torch_batched.functions import PACKED, Functions, State, functions_of
from solvers.torch_batched.loop import GraphedLoop, Loop
from solvers.tracing.graph import ROW, make, ordered
from solvers.tracing.operations import Op

BUDGETS = {"cuda": Budgets(components=900, stiff_components=2500, lu=1000), "cpu": Budgets(900, 900, 0)}
EAGER_BUDGETS = Budgets(60, 60, 0)
MOST_GRAPHED = 2**22  # trajectories; beyond this the kernels outlast their launches
_SURELY_FREE = 2**26  # bytes
_TYPICAL_BATCH = {"cuda": 2**16 + 8, "cpu": 4096 + 8}  # the compiler tunes its kernels for the first size that it sees
_IN_TURN = Lock()  # torch's precision, its compiler and the capture of a graph each concern the whole process


def why_unavailable(device: Device) -> str | None:
    return None if device.kind == "cpu" or torch.cuda.is_available() else "this build of torch cannot use CUDA"


def create(program: Program, device: Device, options: Mapping[str, Any]) -> Engine:
    options = read_options(options, compile=(True, False), cuda_graphs=(True, False), **ARRAY_OPTIONS)
    compiled = options.get("compile", True)
    budgets = BUDGETS[device.kind] if compiled else EAGER_BUDGETS
    style = choose_style(program, device, options, "torch", budgets, fuses_steps=compiled)
    graphs = device.kind == "cuda" and options.get("cuda_graphs", compiled)
    return TorchEngine(program, device, style, compiled, graphs)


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

    def __init__(self, program: Program, device: Device, style: Style, compiled: bool, graphs: bool) -> None:
        self.lowered, self.style, self.compiled = lower(program, style.flat), style, compiled
        self.device = torch.device(device.kind, device.index if device.kind == "cuda" else None)
        self.gpu = Gpu(device.index) if device.kind == "cuda" else None
        self.working_bytes = array_working_bytes(self.lowered)
        # The library's LU waits for the device, which a graph cannot record.
        factors = any(node.op == Op.LU_FACTOR for node in ordered(self.lowered.program.expressions()))
        self.graphs = graphs and (style.unrolls_lu or not factors)

    def _functions(self, batch: Batch) -> Functions:
        program = for_saves(self.lowered.program, batch.slots, self.style.scatter)
        return functions_of(program, self.device, self.style, self.compiled)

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
        functions = self._functions(batch)
        if not functions.need_compiling:
            return
        n = max(2, min(_TYPICAL_BATCH[self.device.type], 2**28 // self.working_bytes))
        if self.gpu and self.style.flat:
            n = TWO_EACH
        with compiling("torch"), self.context():
            functions.compile(self._inputs(batch.resized(n)))

    def _inputs(self, batch: Batch) -> State:
        def tensor(array: Any) -> Any:
            if isinstance(array, torch.Tensor):
                return array
            return torch.from_numpy(array.astype(np.int64) if array.dtype == np.uint32 else array).to(
                self.device, copy=True
            )

        inputs = {ROW: torch.arange(batch.n, device=self.device)}
        if self._functions(batch).scatters:
            inputs[SLOTS] = tensor(np.array([batch.slots], np.int32))
        inputs |= {PACKED[dtype]: tensor(array[:, None]) for dtype, array in batch.values.items()}
        for i, (node, array) in enumerate(zip(self.lowered.tables, batch.tables, strict=True)):
            inputs[make(Op.TABLE, (), i, node.dtype, node.size)] = tensor(array[:, None])
        for i, (node, array) in enumerate(zip(self.lowered.columns, batch.columns, strict=True)):
            inputs[make(Op.COLUMN, (), i, node.dtype, node.size)] = tensor(array[0] if node.size == 1 else array)
        return inputs

    def upload(self, batch: Batch) -> Run:
        batch = batch.padded(2)  # compiled code treats a size of 1 as a special case
        with self.context():
            functions = self._functions(batch)
            spare = int(functions.scatters)  # a slot for what is not to be stored
            shapes = self.lowered.output_shapes(dataclasses.replace(batch, slots=batch.slots + spare))
            outputs = {
                name: torch.empty(shape, dtype=getattr(torch, np.dtype(dtype).name), device=self.device)
                for name, (shape, dtype) in shapes.items()
            }
            kind = GraphedLoop if self.graphs and self._graphs_pay(batch.n) else Loop
            loop = kind(functions, self._inputs(batch), dict(outputs))
            outputs["saved"] = outputs["saved"][: batch.slots]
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
