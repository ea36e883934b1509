"""One candidate in one worker: compile it, find its loosest step, and time it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from harness.accuracy import scaled_error
from harness.accuracy.reference import Reference
from harness.accuracy.weak import WeakReference
from harness.advice.candidates import Result, Timing
from harness.advice.goal import Goal
from harness.workers.pool import Pool
from harness.workers.worker import Worker
from harness.workload import Workload

SAMPLING = 0.05  # seconds
SAFETY = 2.0  # an ODE's sample aims this far below the wanted error, for the trajectories outside it
STALLED = 4  # tighter steps without a smaller error, after which rounding has taken over
WITNESSES, SAME_PATHS = 64, 1e-3
FAILURES_RETRIED = 4
WIDE_ROWS, WIDE_SECONDS, WIDE_VALUES = (256, 1024, 4096, 16384), 0.25, 2**19  # the rows grow until either is passed
WIDE_TOLERANCE = 1e-6  # of the wanted error


class Trial:
    """Each method fills in part of `result`. The worker holds its entrant."""

    def __init__(self, goal: Goal, result: Result, pool: Pool, worker: Worker) -> None:
        self._goal, self.result, self._pool, self.worker = goal, result, pool, worker
        ensemble = goal.ensemble
        self._ensemble = ensemble if result.is_ours else ensemble.states_only()
        spans = [abs(t.tspan[1] - t.tspan[0]) for t in ensemble.trajectories(goal.reference.rows)]
        self._ladder = result.recipe.ladder(max(spans) or 1, coarse=ensemble.stochastic)

    def _workload(self, step: float, n: int = 1) -> Workload:
        return self.result.recipe.workload(self._goal, step, self._ensemble, n)

    def _solve(self, workload: Workload) -> float:
        """Returns the seconds that it took to compile and run."""
        first = self.worker.solve(workload)
        return first.building + first.running

    def _error(self, step: float, reference: Reference | WeakReference) -> float:
        self._solve(self._goal.judged(self._workload(step), reference))
        return float(self.worker.call("error", reference))

    def compile(self, size: int, loosest: float) -> float:
        """Ours take one step, so that what a back end leaves to its first run counts too. Returns the seconds."""
        workload = self._workload(next((step for step in self._ladder if step <= loosest), self._ladder[-1]), size)
        before = self.worker.call("processor_time")
        elapsed = self._solve(replace(workload, max_steps=1) if self.result.is_ours else workload)
        busy = self.worker.call("processor_time") - before
        # Beside other workers, time spent waiting for a core is not this candidate's.
        self.result.compile_seconds = min(elapsed, busy) if self._pool.options.jobs > 1 else elapsed
        return elapsed

    def widen(self) -> Reference | None:
        """A tight solve of many more rows, to catch the few sensitive ones. It must agree with the outside rows."""
        goal, reference = self._goal, self._goal.reference
        assert isinstance(reference, Reference)
        step = max(goal.wanted * WIDE_TOLERANCE, 1e-13)
        if not self._error(step, reference) <= goal.wanted / 10:
            return None
        for count in WIDE_ROWS:
            wide = replace(reference, rows=goal.ensemble.sample(count))
            seconds = self._solve(goal.judged(self._workload(step), wide))
            outputs, ok = self.worker.call("outputs"), self.worker.call("answer").ok
            if len(wide.rows) < count or seconds > WIDE_SECONDS or sum(x.size for x in outputs.values()) > WIDE_VALUES:
                break
        return replace(wide, rows=wide.rows[ok], outputs={name: outputs[name][ok] for name in reference.names})

    def tune(self, loosest: float, seconds: float, wide: Reference | None = None) -> None:
        """Find the loosest step that meets the error, or else the best one.

        From the top of the ladder, an ODE's next step must meet it too, since errors can cancel by luck.
        """
        goal, result, stochastic = self._goal, self.result, self._ensemble.stochastic
        aim = min(goal.wanted - goal.uncertainty, goal.wanted if stochastic else goal.wanted / SAFETY)
        needed = 1 if stochastic or loosest < math.inf else 2
        errors: dict[float, float] = {}
        widened, deadline = False, math.inf
        for step in (step for step in self._ladder if step <= loosest):
            error = self._error(step, goal.reference)
            out_of_steps = "MAX_STEPS" in self.worker.call("failures", 1)[1].values()
            deadline = min(deadline, self.worker.clock() + seconds)  # the first solve may have compiled
            if wide and not widened and error <= goal.wanted:  # errors of the two samples do not compare
                widened, errors = True, {}
            errors[step] = max(error, self._error(step, wide)) if wide and widened else error
            last = list(errors)[-needed:]
            if len(last) == needed and all(errors[tried] <= aim for tried in last):
                result.step, result.error = last[0], errors[last[0]]
                return
            best = min(errors, key=errors.__getitem__)
            result.step, result.error = best, errors[best]
            if out_of_steps or (errors[best] < 0.05 and sum(tried <= best for tried in errors) > STALLED):
                return
            if self.worker.clock() > deadline:
                result.cut_short = True
                return

    def witness(self, leader: Result | None) -> None:
        """Keep a few paths of an SDE, which must be the leader's."""
        result, rows = self.result, np.resize(self._goal.reference.rows, WITNESSES)
        self._solve(replace(self._workload(result.step, WITNESSES), source=self._ensemble.only(rows)))
        result.witness = self.worker.call("outputs")["states"][:, -1]
        if leader and leader.witness is not None:
            gaps = scaled_error(result.witness, leader.witness, np.abs(leader.witness).max(axis=0) + 1e-30)
            if not np.median(gaps.max(axis=1)) <= SAME_PATHS:
                result.meets, result.failure = False, f"its paths differ from those of {leader.entrant.label}"

    def time(self, size: int) -> None:
        """Unless trajectories fail that the outside solver gets through."""
        result, workload = self.result, self._workload(self.result.step, size)
        self._solve(workload)
        count, some = self.worker.call("failures", FAILURES_RETRIED)
        for row, status in some.items():
            if self._goal.can_solve(workload.rows().one(row)):
                result.meets, result.failure = False, f"{count:,} of {size:,} trajectories failed ({status})"
                return
        with self._pool.quiet(self.worker):
            result.timings.append(
                Timing(size, *self.worker.call("measure_calls", SAMPLING, timeout=4 * self.worker.timeout))
            )
