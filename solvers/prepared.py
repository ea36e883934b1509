"""A compiled solve, with its upload, run and download as separate steps."""

from __future__ import annotations

import collections
import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from solvers import backends
from solvers.columns import Column, start_copying
from solvers.engine import Outputs, Run
from solvers.exponents import with_fractional_exponents
from solvers.host_memory import available_bytes
from solvers.kernel_engine import KernelEngine
from solvers.lowering.counting import operations_per_step
from solvers.lowering.lower import Batch, Lowered
from solvers.model import trace_model
from solvers.precision import warn_of_lost_numbers
from solvers.reporting import Report, Results
from solvers.request import Request
from solvers.solution import Solution
from solvers.stiffness import choose_method
from solvers.summaries import OF_ENSEMBLE
from solvers.translation import translate
from solvers.validation import whole_number

_SURELY_FITS = 2**26  # bytes
_MOST_TRANSIENT = 2**30  # bytes of saves that are only summarised
_MOST_AT_ONCE = 2**30  # trajectories


class Prepared:
    """What `prepare` returns. Call `upload`, `run` and `download`, in that order; each waits for the device.

    An ensemble larger than `chunk_size` passes through the device piece by piece, all within `run`.
    """

    def __init__(
        self,
        request: Request,
        backend: str,
        device: str,
        chunk_size: int | None,
        options: Mapping[str, Any] | None,
        straight_to_host: bool = False,
    ) -> None:
        """`straight_to_host` promises that only `solve_once` follows, for a solution on the host."""
        model = trace_model(request, for_these_values=True)
        if request.chooses_method:
            request.method = choose_method(request, model, backend, device, options)
        self._program, timetable, self._inputs = translate(request, model)
        if isinstance(options, Mapping) and options.get("fast_math") is True:
            self._program = with_fractional_exponents(self._program, self._inputs)
        self.backend, chosen, self._engine = backends.choose(backend, device, self._program, options)
        self.device, self.method, self.n = str(chosen), request.method.name, request.n
        self._request, self._slots = request, timetable.slots
        self._steps = None if self._program.adaptive else int(self._inputs["target_step"].max())
        self._report = Report(request, model, timetable.saves, self._engine, self.backend, self.device)
        self.chunk_size = self._choose_chunk_size(chunk_size)
        self._has_warned = False
        parts = self._count_parts() if straight_to_host else 0
        self._is_small = parts == 1
        self._later_parts = self._parts(parts) if parts > 1 else None
        self._first = next(self._later_parts) if self._later_parts else self._batch(0, self.chunk_size)
        self._engine.compile(self._first)
        self._uploaded: Run | None = None
        self._outputs: Outputs | None = None
        self._gathered: Results | None = None

    @property
    def operations_per_step(self) -> int | None:
        """Arithmetic instructions in one attempted step, a multiply-add being one; None if they are not counted."""
        return operations_per_step(self._program)

    def upload(self) -> None:
        self._uploaded = self._outputs = None  # free the old buffers first
        if self.chunk_size == self.n:
            self._uploaded = self._engine.upload(self._first)

    def run(self) -> None:
        self._outputs = self._gathered = None
        if self.chunk_size < self.n:
            self._gathered = self._run_in_chunks()
        elif self._uploaded is None:
            raise RuntimeError("call upload() before run()")
        else:
            self._outputs = self._uploaded()

    def download(self, on_device: bool = False) -> Solution:
        """The last run's solution, with a warning if trajectories failed. `on_device` leaves it on the device."""
        return self._solution(on_device, final=False)

    def solve_once(self, on_device: bool) -> Solution:
        """The three steps, for a caller who then has no more use for this object, which spares a copy."""
        engine = cast(KernelEngine, self._engine)
        if self._later_parts:
            batches = itertools.chain([self._first], self._later_parts)
            unwanted = () if self._request.keep_paths else ("saved",)
            arrays, all_succeeded = engine.solve_in_parts(batches, self.n, unwanted)
            return self._report.solution(Results(arrays, {}, all_succeeded), on_device)
        if self._is_small and (outputs := engine.solve_small(self._first)):
            return self._report.solution(Results(outputs, {}), on_device)
        self.upload()
        self.run()
        return self._solution(on_device, final=True)

    def copy_inputs(self) -> None:
        """Let go of the caller's arrays. Only chunks after the first still read them."""
        if self.chunk_size < self.n:
            self._inputs = {name: array.copy() for name, array in self._inputs.items()}

    def _solution(self, on_device: bool, final: bool) -> Solution:
        if self._outputs is not None:
            if on_device:
                self._engine.check_use_on_device()
            return self._report.solution(self._report.results(self._outputs, self.n, on_device, final), on_device)
        if self._gathered is None:
            raise RuntimeError("call run() before download()")
        if on_device:
            raise ValueError(f"on_device needs the whole ensemble at once, but it ran in chunks of {self.chunk_size:,}")
        results, size = self._gathered, sum(array.nbytes for array in self._gathered.arrays.values())
        if final or (size > _SURELY_FITS and size > available_bytes() / 2):
            self._gathered = None  # there is no room for a copy, so another download needs another run
            return self._report.solution(results, on_device)
        return self._report.solution(copy.deepcopy(results), on_device)

    def _run_in_chunks(self) -> Results:
        whole = Results({}, {})
        for start in range(0, self.n, self.chunk_size):
            batch = self._batch(start, self.chunk_size) if start else self._first
            # Padding the last chunk spares a back end that compiles for one size.
            outputs = self._engine.upload(batch.padded(self.chunk_size))()
            whole.insert(self._report.results(outputs, batch.n, on_device=False, final=True), start, self.n)
            del outputs  # before the next chunk needs the room
        return whole

    def _count_parts(self) -> int:
        """For a GPU kernel whose results can go straight to the host, the parts to overlap; otherwise 0."""
        engine, request = self._engine, self._request
        if not isinstance(engine, KernelEngine) or self.chunk_size < self.n:
            return 0
        if request.summaries and any(summary.kind in OF_ENSEMBLE for summary in request.summaries.values()):
            return 0  # statistics of the ensemble need all of it on the device
        _, per_save, results = _bytes_of_outputs(engine.lowered)
        return engine.parts_worth_overlapping(self.n, results + self._slots * per_save * request.keep_paths)

    def _parts(self, count: int) -> Iterator[Batch]:
        """Other threads copy the columns of the later ones meanwhile."""
        engine, size = self._engine, -(-self.n // count)
        starts, copies = range(0, self.n, size), collections.deque[Callable[[], Column]]()
        for start, column in itertools.product(starts, engine.lowered.columns):
            array, n = self._inputs[column.name], min(size, self.n - start)
            source = array[:, start : start + n] if array.shape[1] > 1 else array
            dtype = engine.lowered.types[column.dtype]
            if isinstance(source, np.ndarray):
                copies.append(start_copying(source, n, dtype, engine.host_buffer))
            else:
                copies.append(functools.partial(engine.column, source, n, dtype))
        for start in starts:
            yield self._batch(start, size, lambda *_: copies.popleft()())

    def _batch(self, start: int, size: int, column: Callable[..., Column] | None = None) -> Batch:
        first = {"first_trajectory": np.array(self._request.first_trajectory + start, ndmin=2)}
        rows = slice(start, min(start + size, self.n))
        batch = self._engine.lowered.batch(
            self._inputs | first, rows, self._slots, column or self._engine.column, self._steps
        )
        if self._request.dtype == "float32" and not self._has_warned:
            self._has_warned = warn_of_lost_numbers(self._engine.lowered, self._inputs, batch)
        return batch

    def _choose_chunk_size(self, wanted: int | None) -> int:
        lowered, request = self._engine.lowered, self._request
        itemsize, per_save, results = _bytes_of_outputs(lowered)
        saved = self._slots * per_save
        inputs = sum([len(self._inputs[column.name]) for column in lowered.columns]) * itemsize
        each, kept = saved + results + inputs + self._engine.working_bytes, results + saved * request.keep_paths
        size = min(self.n, _MOST_AT_ONCE, self.n if wanted is None else whole_number(wanted, "chunk_size", 1, 2**32))
        if self.n * each <= _SURELY_FITS:
            return size
        host = available_bytes()
        if self.n * kept > host:
            raise MemoryError(
                f"the solution of {self.n:,} trajectories needs {_gb(self.n * kept)}, and {_gb(host)} are free; save "
                "fewer times, use summaries with keep_paths=False, or stream to a file with `odefleet solve -o`"
            )
        free = self._engine.free_memory()
        if wanted is not None:
            if size * each > free:
                raise MemoryError(
                    f"chunk_size={size:,} needs {_gb(size * each)}, and {self.device} has {_gb(free)} free; "
                    "lower it or leave it out"
                )
            return size
        room = 0.8 * free if self.device != "cpu" or self.n * each < 0.8 * free else (free - self.n * kept) / 4
        most = min(size, room // each, size if request.keep_paths else _MOST_TRANSIENT // saved)
        return math.ceil(self.n / math.ceil(self.n / max(most, 1)))


@functools.lru_cache(maxsize=128)
def _bytes_of_outputs(lowered: Lowered) -> tuple[int, int, int]:
    """Of one number, of one trajectory's save, and of its results."""
    program = lowered.program
    itemsize = np.dtype(program.dtype).itemsize
    logged = program.log_entries and program.log_entries * program.rows("logged")
    return itemsize, program.rows("saved") * itemsize, (sum(map(program.rows, program.results)) + logged) * itemsize


def _gb(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
