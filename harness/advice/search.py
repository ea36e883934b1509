"""Finds the fastest way to solve a model, by trials in fresh workers with empty compiler caches.

On each device one back end, the scout, tries every recipe. The others try its best ones. Trials grow their ensemble
until the time is clear, and the leaders are then timed at the full size.
"""

from __future__ import annotations

import contextlib
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import solvers
from harness.accuracy import scaled_error
from harness.advice.candidates import AnyReference, Recipe, Result, Timing
from harness.advice.reference import STIFF, Reference
from harness.crosscheck.entrants import Entrant
from harness.workers.pool import TIMEOUT, Pool, Stopped, Worker, WorkerError, WorkerLost
from harness.workload import Unsupported

SCOUTS = ("cupy", "numba", "jax", "torch")  # by how quickly they compile and run
FOLLOWED = 2  # recipes
FIRST_SIZE = 512
LONG_ENOUGH = 0.1  # seconds a solve, from which the time is extrapolated
TUNING = 0.1  # of the time limit, for each candidate
WORTH_COMPILING = 3.0  # eager torch is within this factor of the best
SAME_PATHS = 1e-3
TIE = 1.15  # times within this factor can change places between runs


@dataclass(frozen=True)
class Limits:
    jobs: int
    timeout: float = TIMEOUT
    time_limit: float = 150.0  # seconds after which no further candidate is started
    budget: float = 10.0  # seconds a solve, up to which the leaders are timed at the full size
    full: bool = False  # try compiled torch, however far behind eager torch is


class Search:
    def __init__(self, reference: AnyReference, wanted: float, limits: Limits, show: Callable[[Result], None]) -> None:
        self.reference, self.wanted, self.limits, self.n = reference, wanted, limits, reference.study.n
        self.results: list[Result] = []
        self.untried: dict[str, str] = {}  # who or what, and why
        self.wide: Reference | None = None  # more rows than SciPy has time for, by a tight solve of our own
        self._show, self._start = show, time.monotonic()

    def ranked(self, seconds: Callable[[Result, int], float]) -> list[Result]:
        return sorted((r for r in self.results if r.meets and r.timings), key=lambda r: seconds(r, self.n))

    def leaders(self) -> list[Result]:
        """The best for one solve, a tie going to the quicker to repeat, and the best for many; or nothing."""
        once, again = self.ranked(Result.once), self.ranked(Result.again)
        return [r for r in again if r.once(self.n) <= TIE * once[0].once(self.n)][:1] + again[:1]

    def run(self, recipes: Sequence[Recipe], backends: Sequence[str], devices: Sequence[str]) -> None:
        if self.reference.uncertainty >= self.wanted:  # no answer could be confirmed
            return
        with (
            tempfile.TemporaryDirectory(prefix="odefleet-", ignore_cleanup_errors=True) as folder,
            ThreadPoolExecutor(self.limits.jobs) as self._threads,
        ):
            self._pool = Pool(Path(folder), parallel=self.limits.jobs > 1)
            try:
                followers = [trial for device in devices for trial in self._scout(device, backends, recipes)]
                self._try_all(followers, self.limits.time_limit)
                self._try_all(self._compiled_torch(), math.inf if self.limits.full else self.limits.time_limit)
                self._time_leaders()
            finally:
                self._pool.stop.set()

    def _scout(self, device: str, backends: Sequence[str], recipes: Sequence[Recipe]) -> list[tuple[Result, Result]]:
        """Returns the trials that the other back ends should make."""
        entrants = []
        for backend in (name for name in SCOUTS if name in backends and (name != "cupy" or device != "cpu")):
            entrant = Entrant(backend, device, "eager" if backend == "torch" else "default")
            if find_spec(backend):
                entrants.append(entrant)
            else:
                self.untried[entrant.label] = str(solvers.why_unavailable(backend, device))
        while entrants:
            scout = entrants.pop(0)
            self.wide = self.wide or self._widen(scout)
            trials = [Result(scout, recipe) for recipe in recipes]
            self._try_all([(trial, None) for trial in trials], 0.7 * self.limits.time_limit, at_least=2)
            if not all(math.isnan(trial.step) for trial in trials):
                best = [result for result in self.ranked(Result.again) if result.entrant == scout][:FOLLOWED]
                return [(Result(entrant, leader.recipe), leader) for leader in best for entrant in entrants]
        return []

    def _widen(self, scout: Entrant) -> Reference | None:
        reference = self.reference
        if not isinstance(reference, Reference) or len(reference.study.sample(len(reference.rows) + 1)) <= len(
            reference.rows
        ):
            return None
        tight = Recipe("rodas5p" if reference.stiffness >= STIFF else "tsit5", "float64", fixed=False)
        with contextlib.suppress(Unsupported, WorkerError, WorkerLost), self._pool.worker(scout.device) as worker:
            self._begin(worker, Result(scout, tight))
            wide: Reference | None = _step(worker, "widen", self.wanted, timeout=self.limits.timeout)
            return wide
        return None

    def _compiled_torch(self) -> list[tuple[Result, Result]]:
        ranked, trials = self.ranked(Result.again), []
        for eager in {r.entrant: r for r in reversed(ranked) if r.entrant.variant == "eager"}.values():
            entrant, behind = Entrant("torch", eager.entrant.device), eager.again(self.n) / ranked[0].again(self.n)
            if self.limits.full or (behind <= WORTH_COMPILING and eager.again(self.n) > LONG_ENOUGH):
                trials.append((Result(entrant, eager.recipe), eager))
            else:
                self.untried[entrant.label] = "it compiles for about a minute; --full tries it"
        return trials

    def _time_leaders(self) -> None:
        tried: list[Result] = []
        while leaders := [
            leader
            for leader in self.leaders()
            if leader.timings[-1].size < self.n and leader.again(self.n) <= self.limits.budget
            if not any(leader is other for other in tried)
        ]:
            tried.append(leader := leaders[0])
            # Without memory for the full size, the estimate stands. Compiled code comes from a fresh start again.
            with contextlib.suppress(WorkerError, WorkerLost), self._pool.worker(leader.entrant.device) as worker:
                self._begin(worker, leader)
                self._time(worker, leader, self.n, self.limits.timeout + 10 * self.limits.budget)
            self._show(leader)

    def _try_all(self, trials: Sequence[tuple[Result, Result | None]], until: float, at_least: int = 0) -> None:
        def attempt(position: int) -> None:
            result, leader = trials[position]
            if result.entrant.label in self.untried:
                return
            if position >= at_least and time.monotonic() - self._start > until:
                self.untried[f"{result.entrant.label} {result.recipe.method} {result.recipe.dtype}"] = "out of time"
                return
            try:
                with self._pool.worker(result.entrant.device) as worker:
                    self._try(worker, result, leader)
            except Unsupported as error:
                self.untried[result.entrant.label] = str(error)
                return
            except (WorkerError, WorkerLost) as error:
                if "differs each time" in str(error):
                    raise ValueError(str(error).removeprefix("ValueError: ")) from None
                reason = str(error).removeprefix("ValueError: ").replace("hung: no answer to 'invoke'", "no answer")
                result.meets, result.failure = False, reason
            self.results.append(result)
            self._show(result)

        with contextlib.suppress(Stopped):
            list(self._threads.map(attempt, range(len(trials))))

    def _try(self, worker: Worker, result: Result, leader: Result | None) -> None:
        self._begin(worker, result)
        start = worker.clock()
        busy = _step(worker, "compile", timeout=self.limits.timeout)
        elapsed = worker.clock() - start
        # Beside other workers, time spent waiting for a core is not this candidate's.
        result.compile_seconds = min(elapsed, busy) if self._pool.parallel else elapsed
        # Later steps may compile again. Beyond that, a follower this slow has lost.
        patience = 2 * elapsed + 20 + 10 * leader.timings[-1].total if leader else self.limits.timeout
        with self._pool.turn_to_run(result.entrant.device):
            self._tune(worker, result, leader, patience)
        size = min(self.n, FIRST_SIZE)
        while result.meets and not (result.timings and self._is_clear(result.timings)):
            try:
                self._time(worker, result, size, patience)
            except WorkerError as error:
                if result.timings and "MemoryError" in str(error):  # `odefleet solve` would stream it
                    return
                raise
            growth = 4 * LONG_ENOUGH / result.timings[-1].total if result.timings else 1
            size = self.n if growth * size * 2 >= self.n else min(self.n, int(size * np.clip(growth, 4, 256)))

    def _is_clear(self, timings: Sequence[Timing]) -> bool:
        """At the full size, or long enough and growing with the size, as an idle device's time does not."""
        last = timings[-1]
        growing = len(timings) > 1 and last.total > 1.5 * timings[-2].total
        return last.size == self.n or (last.total >= LONG_ENOUGH and growing) or last.total > self.limits.budget / 4

    def _tune(self, worker: Worker, result: Result, leader: Result | None, timeout: float) -> None:
        stochastic = self.reference.study.stochastic
        if stochastic and leader:  # the same noise gives the same paths, and so the same error
            result.step, result.error = leader.step, leader.error
        else:
            loosest = leader.step if leader else math.inf
            question = (self.wanted, loosest, TUNING * self.limits.time_limit, None if leader else self.wide)
            result.step, result.error, result.cut_short = _step(worker, "tune", *question, timeout=timeout)
            result.error = max(result.error, leader.error if leader else 0)  # the leader's covers the wide sample
        result.meets = result.error + self.reference.uncertainty <= self.wanted
        if stochastic and result.meets:
            result.witness = _step(worker, "witness", result.step, timeout=timeout)
            if leader and leader.witness is not None:
                gaps = scaled_error(result.witness, leader.witness, np.abs(leader.witness).max(axis=0) + 1e-30)
                if not np.median(gaps.max(axis=1)) <= SAME_PATHS:
                    result.meets, result.failure = False, f"its paths differ from those of {leader.entrant.label}"

    def _begin(self, worker: Worker, result: Result) -> None:
        entrant, timeout = result.entrant, self.limits.timeout
        worker.call("start", entrant.backend, entrant.device, {}, timeout=timeout)
        _step(worker, "begin", self.reference, entrant, result.recipe, min(self.n, FIRST_SIZE), timeout=timeout)

    def _time(self, worker: Worker, result: Result, size: int, timeout: float) -> None:
        _step(worker, "build", result.step, size, timeout=timeout)
        with self._pool.turn_to_run(result.entrant.device):
            result.failure = _step(worker, "first_run", timeout=timeout)
        if result.failure:
            result.meets = False
            return
        with self._pool.quiet(worker):
            result.timings.append(_step(worker, "measure", timeout=4 * timeout))


def _step(worker: Worker, name: str, *arguments: Any, timeout: float) -> Any:
    return worker.call("invoke", f"harness.advice.trial:TRIAL.{name}", *arguments, timeout=timeout)
