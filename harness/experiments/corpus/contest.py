"""One contender on one model: its first answer, its loosest tolerance for the wanted error, and its time there."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from harness.experiments.corpus.answers import JUDGED, Question
from harness.experiments.corpus.scatter import DISTINCT
from harness.results.provenance import cores
from harness.workers.entrants import Entrant
from harness.workers.pool import Pool
from harness.workers.worker import Worker, WorkerError, WorkerHung

__all__ = ["Contest", "Failure", "loosest_tolerance"]

RTOLS = tuple(float(f"{digit}e-{power}") for power in range(3, 12) for digit in (3, 1))
FIRST_RTOL, MOST_TRIES = 1e-6, 5
MIDDLE, FULL = 2**12, 2**15  # trajectories
SMALL_MODEL = 16  # states, up to which a GPU goes straight to the full size
LONG_ENOUGH = 0.2  # seconds: a CPU is busy, and one sample will do
SAMPLING = 0.05
BRIEF = 0.005  # seconds on a GPU, of which a peer's launch may be a tenth
MOST_TRAJECTORIES, MOST_SAVED = 2**20, 2**26  # the second counts numbers
COMPILED_IN_BUILD = ("cupy", "numba", "diffrax")  # any other's first run may compile too
COMPILED_FOR_EACH_SIZE = ("jax", "diffrax")
COMPILED_FOR_EACH_TOLERANCE = ("cubie", "heyoka")  # so their search starts where ours ended
READS_THE_FILE = ("roadrunner",)  # so the time that our loader takes is not its own


class Failure(Exception):
    """A result in its own right."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def loosest_tolerance(
    error_at: Callable[[float], float], wanted: float, first: float = FIRST_RTOL
) -> tuple[float | None, float]:
    """The loosest of `RTOLS` that a few tries find to meet `wanted`, and its error; or None, and the least error."""
    errors: dict[int, float] = {}
    position = RTOLS.index(first)
    while position not in errors and len(errors) < MOST_TRIES:
        error = errors[position] = error_at(RTOLS[position])
        passed = min((tried for tried in errors if errors[tried] <= wanted), default=len(RTOLS))
        missed = max((tried for tried in errors if tried < passed), default=-1)
        # The error is about proportional to the tolerance, and there are two rungs to a decade.
        rungs = math.ceil(2 * math.log10(max(error, 1e-300) / wanted)) if math.isfinite(error) else 4
        if rungs == 0 or missed + 1 == passed:
            break
        position = min(max(position + rungs, missed + 1), passed - 1)
    if passed == len(RTOLS):
        return None, min(errors.values())
    return RTOLS[passed], errors[passed]


def _larger_on_gpu(n: int, seconds: float, saved_each: int) -> int:
    """The size at which a brief solve would outlast its launch, as far as its saves allow; 0 if that is no larger."""
    wanted = n * 2 ** math.ceil(math.log2(2 * BRIEF / seconds)) if seconds < BRIEF else n
    fitting = 2 ** math.floor(math.log2(MOST_SAVED / saved_each))
    size: int = min(wanted, fitting, MOST_TRAJECTORIES)
    return size if size > n else 0


class Contest:
    """`found` gathers the fields of an `Entry`, so that a failure keeps what came before it."""

    def __init__(
        self, pool: Pool, worker: Worker, entrant: Entrant, question: Question, method: str, budget: float
    ) -> None:
        self._pool, self._worker, self._entrant, self._question = pool, worker, entrant, question
        self._method, self._budget = method, budget
        self._on_gpu = entrant.device == "cuda"
        self.found: dict[str, Any] = {}

    def run(self, wanted: float, sizes: Sequence[int] = (), our_rtol: float | None = None) -> None:
        """Raises `Failure`, or whatever the worker does."""
        guess = our_rtol if our_rtol and self._entrant.contender in COMPILED_FOR_EACH_TOLERANCE else FIRST_RTOL
        first = max(4 * JUDGED, cores())
        if self._on_gpu:
            first = MIDDLE if self._entrant.contender in COMPILED_FOR_EACH_SIZE else DISTINCT
        rtol, error = loosest_tolerance(lambda rtol: self._error(rtol, first), wanted, guess)
        if rtol is None:
            raise Failure(
                "failed", f"its least error is {error:.1e}" if math.isfinite(error) else self._failures(first)
            )
        self.found["rtol"] = rtol
        n = max(sizes, default=first if first == MIDDLE else self._next_size(first, self._seconds) or first)
        while n:
            try:
                error = self._error(rtol, n)
            except (Failure, WorkerError):  # out of time or of memory
                if "samples" in self.found:  # the smaller size stands
                    return
                raise
            if not error <= 2 * wanted:  # another size may round differently
                raise Failure("failed", f"its error is {error:.1e}" if math.isfinite(error) else self._failures(n))
            self.found |= {"n": n, "error": error, "samples": self._samples()}
            n = 0 if sizes else self._next_size(n, min(self.found["samples"]))

    def _next_size(self, n: int, seconds: float) -> int:
        """0 once the device is full, or a larger ensemble would take too long."""
        if n >= FULL:
            return _larger_on_gpu(n, seconds, self._question.saves * self._question.states) if self._on_gpu else 0
        if not self._on_gpu:
            return min(FULL, n * 2 ** math.ceil(math.log2(LONG_ENOUGH / seconds) + 0.5)) if seconds < LONG_ENOUGH else 0
        if n < MIDDLE:
            return FULL if self._question.states <= SMALL_MODEL and seconds < self._budget / 8 else MIDDLE
        return FULL if seconds < self._budget / 4 else 0

    def _error(self, rtol: float, n: int) -> float:
        # On a GPU everyone waits for a run, so the worker is killed at the budget. On the CPU it shares the cores.
        limit = self._budget * (1 if self._on_gpu and self._entrant.contender in COMPILED_IN_BUILD else 5)
        try:
            first = self._worker.solve(self._question.workload(self._method, rtol, n), limit)
        except WorkerHung as error:
            if error.step == "first_run":
                raise Failure("slow", f"{n:,} trajectories take over {limit:g} s") from None
            raise Failure("slow", f"compiling takes over {self._worker.timeout:g} s") from None
        self._seconds = first.running
        if "method" not in self.found:
            seconds = first.seconds - (first.loading if self._entrant.contender in READS_THE_FILE else 0)
            self.found |= {"first_answer_seconds": round(seconds, 3), "method": first.method}
            self._method = first.method if self._method == "auto" else self._method
        return float(self._worker.call("error", self._question.reference, slice(JUDGED)))

    def _samples(self) -> tuple[float, ...]:
        with self._pool.quiet(self._worker):
            if self._seconds < LONG_ENOUGH:
                samples = self._worker.call("samples", SAMPLING)
            else:
                samples = [self._worker.call("sample", 1)]
        return tuple(float(f"{seconds:.5g}") for seconds in samples)

    def _failures(self, n: int) -> str:
        count, some = self._worker.call("failures", 1)
        if not count:
            return "its answer is not finite"
        return f"{count:,} of {n:,} trajectories failed" + "".join(
            f" ({why})" for why in some.values() if why.isupper()
        )
