"""What the two GPU kernels share: their memory, their launch, and the way back of their results."""

from __future__ import annotations

import abc
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from solvers.cuda_driver import Gpu, StoppableKernel
from solvers.device_arrays import address_of
from solvers.device_memory import Arena, Memory, Output
from solvers.engine import Engine, Outputs, Run
from solvers.lowering.lower import Batch
from solvers.lowering.warps import SIGNALS, whole_warps
from solvers.validation import Array

_NO_SIGNALS = np.zeros(SIGNALS, np.uint32)
_PART_BYTES, _PART_ROWS = 2**24, 2**18  # the least results that repay a launch, and the rows that fill a GPU
_MOST_PARTS = 4


class Kernel(NamedTuple):
    function: int  # the driver's handle
    owner: Any  # which keeps it loaded
    threads: int  # in a block
    rows: int  # the trajectories that a block takes at once
    most_blocks: int = 2**31


class KernelEngine(Engine):
    """A library compiles the kernel and lends the memory. The driver launches it, in a tenth of a library's time."""

    gpu: Gpu
    source: Any
    argument_offsets: Array  # where each of the kernel's parameters starts in the result of `pack`

    @abc.abstractmethod
    def kernel_for(self, batch: Batch) -> Kernel: ...

    @abc.abstractmethod
    def allocate(self, size: int) -> Memory: ...

    @abc.abstractmethod
    def pack(self, batch: Batch, addresses: Sequence[int]) -> Array:
        """The arguments, given the addresses of the signals, workspace, indices, tables, columns and outputs."""

    @abc.abstractmethod
    def stream(self) -> int:
        """The caller's."""

    @property
    def shared_bytes(self) -> int:
        """A block's dynamic shared memory."""
        return int(self.source.shared_bytes)

    def upload_indices(self) -> None:
        indices = self.source.indices
        with self.gpu.current():
            self.indices = Arena(self.gpu, self.allocate, [indices.nbytes])
            self.gpu.synchronize(self.stream())  # earlier work in it may still use that memory
        self.gpu.write(self.indices.addresses[0], indices)

    def compile(self, batch: Batch) -> None:
        self.kernel_for(batch)

    def upload(self, batch: Batch) -> Run:
        gpu = self.gpu
        with gpu.current():
            filling = self.stream()
            launch = _Launch(self, batch)
            if launch.fill(filling):
                gpu.synchronize(filling)

        def run() -> Outputs:
            with gpu.current():
                stream, launch.results.mirror = self.stream(), None
                if stream != filling:
                    gpu.synchronize(filling)
                launch.kernel(stream)
            return launch.outputs

        return run

    def parts_worth_overlapping(self, n: int, bytes_each: int) -> int:
        return max(1, min(n * bytes_each // _PART_BYTES, n // _PART_ROWS, _MOST_PARTS))

    def solve_in_parts(self, batches: Iterable[Batch], n: int, unwanted: Collection[str]) -> dict[str, Array]:
        """The outputs of `n` trajectories, on the host. One part runs while the next is made and the last returns."""
        gpu, arrays = self.gpu, dict[str, Array]()
        started: list[tuple[_Launch, int]] = []

        def bring_back(position: int) -> None:
            launch, stream = started[position]
            gpu.wait(stream)  # a copy to memory that could not be pinned would wait too, but deaf to Ctrl-C
            start = sum(earlier.batch.n for earlier, _ in started[:position])
            for name, output in launch.outputs.items():
                if name not in unwanted:
                    if name not in arrays:
                        arrays[name] = self.host_buffer((*output.shape[:-1], n), output.dtype)
                    _start_reading(gpu, output, arrays[name], start, stream)

        with gpu.current():
            try:
                for position, batch in enumerate(batches):
                    launch, stream = _Launch(self, batch), gpu.side_stream(position)
                    gpu.synchronize(self.stream())  # earlier work in it may still use the memory just lent
                    started.append((launch, stream))
                    launch.fill(stream)
                    launch.kernel.start(stream)
                    if position:
                        bring_back(position - 1)
                bring_back(len(started) - 1)
            except BaseException:
                for launch, _ in started:
                    launch.kernel.stop()
                raise
            finally:
                for _, stream in started:
                    gpu.synchronize(stream)
        return arrays

    def to_host(self, output: Output) -> Array:
        return output.arena.read(output.offset, output.shape, output.dtype)


class _Launch:
    """A batch's memory on the device, and the kernel with its arguments."""

    def __init__(self, engine: KernelEngine, batch: Batch) -> None:
        gpu, kernel, layouts = engine.gpu, engine.kernel_for(batch), engine.lowered.output_shapes(batch)
        blocks = min(-(-batch.n // min(kernel.rows, kernel.threads)), kernel.most_blocks)
        workspace = engine.source.workspace_bytes * whole_warps(blocks * kernel.threads)
        # The columns that are not NumPy's are CuPy's, and on the device already.
        self._columns = {i: x for i, x in enumerate(batch.columns) if not isinstance(x, np.ndarray)}
        self.batch, self._arrays = batch, [_NO_SIGNALS, *batch.tables]
        self._arrays += [x for x in batch.columns if isinstance(x, np.ndarray)]
        self._inputs = Arena(gpu, engine.allocate, [*[array.nbytes for array in self._arrays], workspace])
        sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layouts.values()]
        self.results = Arena(gpu, engine.allocate, sizes)
        places = zip(layouts.items(), self.results.offsets, strict=True)
        self.outputs = {name: Output(self.results, offset, *layout) for (name, layout), offset in places}

        signals, *inputs, workspace = self._inputs.addresses
        for i, column in self._columns.items():
            inputs.insert(len(batch.tables) + i, address_of(column))
        self._arguments = engine.pack(
            batch, [signals, workspace, *engine.indices.addresses, *inputs, *self.results.addresses]
        )
        self._pointers = engine.argument_offsets + self._arguments.ctypes.data
        start = gpu.launcher(kernel.function, blocks, kernel.threads, engine.shared_bytes, self._pointers)
        self.kernel = StoppableKernel(gpu, signals, start)

    def fill(self, stream: int) -> bool:
        return self._inputs.fill(self._arrays, stream)


def _start_reading(gpu: Gpu, output: Output, whole: Array, start: int, stream: int) -> None:
    """Copies each row of a part's output into that row of the whole, from trajectory `start`."""
    size, stride = output.shape[-1] * whole.itemsize, whole.shape[-1] * whole.itemsize
    source, target = output.address, whole.ctypes.data + start * whole.itemsize
    for row in range(math.prod(output.shape[:-1])):
        gpu.start_read(target + row * stride, source + row * size, size, stream)
