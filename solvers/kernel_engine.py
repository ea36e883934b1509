"""What the two GPU kernels share: their memory, their launch, and the way back of their results."""

from __future__ import annotations

import abc
import functools
import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from solvers.columns import start_finding_nonzero
from solvers.compiling import ONE_AT_A_TIME
from solvers.cuda_driver import Gpu, StoppableKernel
from solvers.device_arrays import address_of
from solvers.device_memory import SCRATCH_BYTES, Arena, Memory, Output, Scratch
from solvers.engine import Engine, Outputs, Run
from solvers.lowering.lower import Batch
from solvers.lowering.teams.board import whole_warps
from solvers.lowering.warps import SIGNALS
from solvers.memo import Memo
from solvers.validation import Array

Allocate = Callable[[int], Memory]
_NO_SIGNALS = np.zeros(SIGNALS, np.uint32)
_PART_BYTES, _PART_ROWS = 2**24, 2**18  # the least results that repay a launch, and the rows that fill a GPU
_MOST_PARTS = 8
_BRIEF_SECONDS = 0.02  # for which Ctrl-C can wait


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
    frees_in_stream_order = False  # so that memory may be let go while a kernel uses it
    _was_brief = False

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

    def set_up_memory(self) -> None:
        """The last step in making an engine."""
        indices = self.source.indices
        with self.gpu.current():
            self._small_launches = Memo[_SmallLaunch]()
            self.indices = Arena(self.gpu, self.allocate, [indices.nbytes])
            self.gpu.synchronize(self.stream())  # earlier work in it may still use that memory
        self.gpu.write(self.indices.addresses[0], indices)

    @functools.cached_property
    def _scratch(self) -> Scratch:
        with ONE_AT_A_TIME.held, self.gpu.current():
            return Scratch(self.gpu)

    def compile(self, batch: Batch) -> None:
        self.kernel_for(batch)

    def upload(self, batch: Batch) -> Run:
        gpu = self.gpu
        with gpu.current():
            filling = self.stream()
            launch = _Launch(self, batch, self.allocate, self.allocate)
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

    def run_once(self, batch: Batch, follow: Callable[[Outputs], None], brief_in: int | None = None) -> int | None:
        with self.gpu.current():
            stream, launch = self.stream(), _Launch(self, batch, self.allocate, self.allocate)
            if launch.fill(stream):
                self.gpu.wait(stream)
            if brief_in == stream and self.frees_in_stream_order:
                launch.kernel.start(stream)
                follow(launch.outputs)
                return None
            # A library that has yet to load one of its own kernels would wait for this one, deaf to Ctrl-C.
            overlaps, start = self._was_brief, time.perf_counter()
            launch.kernel(stream, functools.partial(follow, launch.outputs) if overlaps else None)
            self._was_brief = is_brief = time.perf_counter() - start < _BRIEF_SECONDS
            if not overlaps:
                follow(launch.outputs)
            return stream if is_brief else None

    def parts_worth_overlapping(self, n: int, bytes_each: int) -> int:
        return max(1, min(n * bytes_each // _PART_BYTES, n // _PART_ROWS, _MOST_PARTS))

    def solve_small(self, batch: Batch) -> dict[str, Array] | None:
        """The outputs on the host, with one wait for the device; None if the scratch memory is too small or in use."""
        arrays, scratch = [*batch.tables, *batch.columns], self._scratch
        if any(type(x) is not np.ndarray for x in batch.columns) or not scratch.lock.acquire(blocking=False):
            return None
        try:
            with self.gpu.current():
                key = (batch.n, batch.slots, batch.steps, *[array.shape for array in arrays])
                if (launch := self._small_launches.get(key)) is None:
                    launch = self._small_launches.keep(key, _SmallLaunch(self, batch, scratch))
                return launch.solve(batch, arrays) if launch.fits else None
        finally:
            scratch.lock.release()

    def solve_in_parts(
        self, batches: Iterable[Batch], n: int, unwanted: Collection[str]
    ) -> tuple[dict[str, Array], bool]:
        """The outputs of `n` trajectories on the host, and whether all statuses are zero.

        One part runs while the next is made and the last returns.
        """
        gpu, arrays, failures = self.gpu, dict[str, Array](), list[Callable[[], bool]]()
        started: list[tuple[_Launch, int]] = []

        def bring_back(position: int) -> None:
            launch, stream = started[position]
            if not arrays:
                wanted = {name: output for name, output in launch.outputs.items() if name not in unwanted}
                arrays.update({name: self.host_buffer((*x.shape[:-1], n), x.dtype) for name, x in wanted.items()})
            gpu.wait(stream)  # a copy to memory that could not be pinned would wait too, but deaf to Ctrl-C
            start = sum(earlier.n for earlier, _ in started[:position])
            _start_reading(gpu, launch.outputs["status"], arrays["status"], start, stream)
            gpu.synchronize(stream)
            for name in arrays.keys() - {"status"}:
                _start_reading(gpu, launch.outputs[name], arrays[name], start, stream)
            failures.append(start_finding_nonzero(arrays["status"][0, start : start + launch.n]))

        with gpu.current():
            try:
                for position, batch in enumerate(batches):
                    launch, stream = _Launch(self, batch, self.allocate, self.allocate), gpu.side_stream(position)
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
        return arrays, not any(has_failed() for has_failed in failures)

    def to_host(self, output: Output) -> Array:
        return output.arena.read(output.offset, output.shape, output.dtype)


class _Launch:
    """A batch's memory on the device, and the kernel with its arguments."""

    def __init__(self, engine: KernelEngine, batch: Batch, for_inputs: Allocate, for_results: Allocate) -> None:
        gpu, kernel, layouts = engine.gpu, engine.kernel_for(batch), engine.lowered.output_shapes(batch)
        blocks = min(-(-batch.n // min(kernel.rows, kernel.threads)), kernel.most_blocks)
        workspace = engine.source.workspace_bytes * whole_warps(blocks * kernel.threads)
        # The columns that are not NumPy's are CuPy's, and on the device already.
        self._columns = {i: x for i, x in enumerate(batch.columns) if not isinstance(x, np.ndarray)}
        self.n, self.host_arrays = batch.n, [_NO_SIGNALS, *batch.tables]
        self.host_arrays += [x for x in batch.columns if isinstance(x, np.ndarray)]
        self.inputs = Arena(gpu, for_inputs, [*[array.nbytes for array in self.host_arrays], workspace])
        sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layouts.values()]
        self.results = Arena(gpu, for_results, sizes)
        places = zip(layouts.items(), self.results.offsets, strict=True)
        self.outputs = {name: Output(self.results, offset, *layout) for (name, layout), offset in places}

        signals, *inputs, workspace = self.inputs.addresses
        for i, column in self._columns.items():
            inputs.insert(len(batch.tables) + i, address_of(column))
        self.addresses = [signals, workspace, *engine.indices.addresses, *inputs, *self.results.addresses]
        self.arguments = engine.pack(batch, self.addresses)
        self._pointers = engine.argument_offsets + self.arguments.ctypes.data
        start = gpu.launcher(kernel.function, blocks, kernel.threads, engine.source.shared_bytes, self._pointers)
        self.kernel = StoppableKernel(gpu, signals, start)

    def fill(self, stream: int) -> bool:
        return self.inputs.fill(self.host_arrays, stream)


class _SmallLaunch:
    """A launch in the scratch memory, which serves again for any batch of the same shapes."""

    def __init__(self, engine: KernelEngine, batch: Batch, scratch: Scratch) -> None:
        launch = _Launch(engine, batch, lambda _: scratch.inputs, lambda _: scratch.results)
        self.fits = scratch.is_usable and max(launch.inputs.size, launch.results.size) <= SCRATCH_BYTES
        if not self.fits:
            return
        launch.host_arrays.clear()
        self._engine, self._launch, self._scratch, self._values = engine, launch, scratch, batch.values
        inputs, results = scratch.inputs.on_host, scratch.results.on_host
        # The signals come first in every launch, and so stay zero on the host.
        places = zip([*batch.tables, *batch.columns], launch.inputs.offsets[1:], strict=False)
        self._inputs = [np.ndarray(x.shape, x.dtype, inputs, offset) for x, offset in places]
        self._outputs = {name: np.ndarray(x.shape, x.dtype, results, x.offset) for name, x in launch.outputs.items()}
        self._there = scratch.inputs.ptr, inputs.ctypes.data, launch.inputs.offsets[-1], scratch.stream
        self._back = results.ctypes.data, scratch.results.ptr, launch.results.size, scratch.stream
        self._kernel = StoppableKernel(engine.gpu, launch.inputs.addresses[0], self._start)

    def solve(self, batch: Batch, arrays: Sequence[Array]) -> dict[str, Array]:
        if batch.values is not self._values:
            self._launch.arguments[:] = self._engine.pack(batch, self._launch.addresses)
            self._values = batch.values
        for staged, array in zip(self._inputs, arrays, strict=True):
            staged[...] = array
        self._kernel(self._scratch.stream)
        return {name: array.copy() for name, array in self._outputs.items()}

    def _start(self, stream: int) -> None:
        self._engine.gpu.start_write(*self._there)
        self._launch.kernel.start(stream)
        self._engine.gpu.start_read(*self._back)


def _start_reading(gpu: Gpu, output: Output, whole: Array, start: int, stream: int) -> None:
    """Copies each row of a part's output into that row of the whole, from trajectory `start`."""
    size, stride = output.shape[-1] * whole.itemsize, whole.shape[-1] * whole.itemsize
    source, target = output.address, whole.ctypes.data + start * whole.itemsize
    for row in range(math.prod(output.shape[:-1])):
        gpu.start_read(target + row * stride, source + row * size, size, stream)
