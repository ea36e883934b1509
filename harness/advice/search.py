"""Finds the fastest way to solve a model, by trials in fresh workers with empty compiler caches.

On each device one back end, the scout, tries every recipe. The others try its best ones. Trials grow their ensemble
until the time is clear, and the leaders are then timed at the full size. The peers come last, for comparison.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np

import solvers
from harness.accuracy.reference import Reference
from harness.advice.candidates import Recipe, Result, Timing
from harness.advice.goal import Goal
from harness.advice.trial import Trial
from harness.workers import contenders
from harness.workers.entrants import Entrant, quick_to_compile
from harness.workers.pool import Options, open_pool
from harness.workers.worker import Stopped, WorkerError
from harness.workload import Unsupported

SCOUTS = ("cupy", "numba", "jax", "torch")  # by how quickly they compile and run
FOLLOWED = 2  # recipes
FIRST_SIZE, PEERS_FIRST_SIZE = 512, 32
PEERS_START = 10  # times our step: their errors at one tolerance differ from ours
LONG_ENOUGH = 0.1  # seconds a solve, from which the time is extrapolated
TUNING = 0.1  # of the time limit, for each candidate
WORTH_COMPILING = 3.0  # eager torch is within this factor of the best
TIE = 1.15  # times within this factor can change places between runs


@dataclass(frozen=True)
class Limits:
    time_limit: float = 150.0  # seconds after which no further candidate is started
    budget: float = 10.0  # seconds a solve, up to which the leaders are timed at the full size
    full: bool = False  # try compiled torch, however far behind eager torch is


class Search:
    """Every contender in `options.modules` takes part as a peer."""

    def __init__(self, goal: Goal, limits: Limits, options: Options, show: Callable[[Result], None]) -> None:
        self.goal, self.limits, self.n = goal, limits, goal.ensemble.n
        self._options, self._peers = options, options.modules
        self.results: list[Result] = []
        self.untried: dict[str, str] = {}  # who or what, and why
        # More rows than the outside solver has time for, by a tight solve of our own.
        self.wide: Reference | None = None
        self._show, self._start = show, time.monotonic()

    def ranked(self, seconds: Callable[[Result, int], float], ours: bool = True) -> list[Result]:
        timed = (r for r in self.results if r.meets and r.timings and r.is_ours == ours)
        return sorted(timed, key=lambda r: seconds(r, self.n))

    def leaders(self) -> list[Result]:
        """The best for one solve, a tie going to the quicker to repeat, and the best for many; or nothing."""
        once, again = self.ranked(Result.once), self.ranked(Result.again)
        return [r for r in again if r.once(self.n) <= TIE * once[0].once(self.n)][:1] + again[:1]

    def run(self, recipes: Sequence[Recipe], backends: Sequence[str], devices: Sequence[str]) -> None:
        if self.goal.uncertainty >= self.goal.wanted:  # no answer could be confirmed
            return
        with open_pool(self._options) as self._pool:
            followers = [trial for device in devices for trial in self._scout(device, backends, recipes)]
            self._try_all(followers, self.limits.time_limit)
            self._try_all(self._fast_math(), self.limits.time_limit)
            self._try_all(self._compiled_torch(), math.inf if self.limits.full else self.limits.time_limit)
            self._time_leaders()
            self._try_all(self._peer_trials(devices), self.limits.time_limit)

    def _scout(self, device: str, backends: Sequence[str], recipes: Sequence[Recipe]) -> list[tuple[Result, Result]]:
        """Returns the trials that the other back ends should make."""
        entrants = []
        for backend in (name for name in SCOUTS if name in backends and (name != "cupy" or device != "cpu")):
            entrant = quick_to_compile(backend, device)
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
        goal, rows = self.goal, len(self.goal.reference.rows)
        if goal.ensemble.stochastic or len(goal.ensemble.sample(rows + 1)) <= rows:
            return None
        tight = Recipe("rodas5p" if goal.calibrated.family == "stiff" else "tsit5", "float64", fixed=False)
        with contextlib.suppress(Unsupported, WorkerError), self._trial(Result(scout, tight)) as trial:
            return trial.widen()
        return None

    def _peer_trials(self, devices: Sequence[str]) -> list[tuple[Result, Result]]:
        """Each peer takes the quickest of our recipes that it has a method for, an adaptive one if it can."""
        leaders, trials = sorted(self.ranked(Result.again), key=lambda leader: leader.recipe.fixed), []
        ensemble = self.goal.ensemble.states_only()
        for name in self._peers if leaders else ():
            usable = contenders.devices_of(name, self._peers)
            device = next((device for device in (*devices, "cpu") if device in usable), None)
            workloads = (r.recipe.workload(self.goal, r.step, ensemble, 2) for r in leaders)
            reasons = [
                contenders.why_unsupported(name, self.goal.judged(w, self.goal.reference), self._peers)
                for w in workloads
            ]
            if device and None in reasons:
                leader = leaders[reasons.index(None)]
                trials.append((Result(Entrant(name, only=device), leader.recipe), leader))
            elif device:
                self.untried[name] = str(min(reasons, key=lambda reason: "float" in str(reason)))
        return trials

    def _fast_math(self) -> list[tuple[Result, None]]:
        """The best float32 kernel on a GPU with approximate functions. It finds its own step and error."""
        for best in self.ranked(Result.again):
            entrant = replace(best.entrant, variant="fast_math")
            if entrant.device == "cuda" and entrant.contender in ("cupy", "numba") and best.recipe.dtype == "float32":
                return [(Result(entrant, best.recipe), None)]
        return []

    def _compiled_torch(self) -> list[tuple[Result, Result]]:
        ranked, trials = self.ranked(Result.again), []
        for eager in {r.entrant: r for r in reversed(ranked) if r.entrant.variant == "eager"}.values():
            entrant, behind = Entrant("torch", only=eager.entrant.device), eager.again(self.n) / ranked[0].again(self.n)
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
            with contextlib.suppress(WorkerError), self._trial(leader) as trial:
                trial.worker.timeout += 10 * self.limits.budget
                trial.time(self.n)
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
                with self._trial(result) as trial:
                    self._try(trial, leader)
            except Unsupported as error:
                self.untried[result.entrant.label] = str(error)
                return
            except WorkerError as error:
                if "differs each time" in str(error):
                    raise ValueError(str(error).removeprefix("ValueError: ")) from None
                result.meets, result.failure = False, str(error).removeprefix("ValueError: ")
            self.results.append(result)
            self._show(result)

        with contextlib.suppress(Stopped):
            list(self._pool.threads.map(attempt, range(len(trials))))

    @contextlib.contextmanager
    def _trial(self, result: Result) -> Iterator[Trial]:
        with self._pool.started(result.entrant) as worker:
            yield Trial(self.goal, result, self._pool, worker)

    def _try(self, trial: Trial, leader: Result | None) -> None:
        result = trial.result
        size = min(self.n, FIRST_SIZE if result.is_ours else PEERS_FIRST_SIZE)
        loosest = leader.step * (1 if result.is_ours else PEERS_START) if leader else math.inf
        elapsed = trial.compile(size, loosest)
        if leader:  # later steps may compile again; beyond that, a follower this slow has lost
            trial.worker.timeout = 2 * elapsed + 20 + 10 * leader.timings[-1].total
        self._tune(trial, leader, loosest)
        while result.meets and not (result.timings and self._is_clear(result.timings)):
            try:
                trial.time(size)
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

    def _tune(self, trial: Trial, leader: Result | None, loosest: float) -> None:
        result, stochastic = trial.result, self.goal.ensemble.stochastic
        if stochastic and leader and result.is_ours:  # the same noise gives the same paths, and so the same error
            result.step, result.error = leader.step, leader.error
        else:
            trial.tune(loosest, TUNING * self.limits.time_limit, None if leader else self.wide)
        if leader and result.is_ours:
            result.error = max(result.error, leader.error)  # the leader's covers the wide sample
        result.meets = result.error + self.goal.uncertainty <= self.goal.wanted
        if stochastic and result.meets and result.is_ours:
            trial.witness(leader)
