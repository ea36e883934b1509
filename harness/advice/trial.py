"""The part of a trial that runs in a worker. Every solve goes through the public `prepare`."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import statistics
import time
import warnings

import numpy as np

import solvers
from harness.advice.candidates import AnyReference, Recipe, Timing, settings
from harness.advice.outputs import outputs_of, side_by_side
from harness.advice.reference import Reference
from harness.crosscheck.entrants import Entrant
from harness.measuring import timing
from solvers.validation import Array

SAMPLING = 0.05  # seconds
SAFETY = 2.0  # an ODE's sample aims this far below the wanted error, for the trajectories outside it
STALLED = 4  # tighter steps without a smaller error, after which rounding has taken over
WITNESSES = 64
FAILURES_RETRIED = 4
WIDE_ROWS, WIDE_SECONDS, WIDE_VALUES = (256, 1024, 4096, 16384), 0.25, 2**19  # the rows grow until either is passed
WIDE_TOLERANCE = 1e-6  # of the wanted error


class Trial:
    """Each method is one step that the parent asks for, in this order."""

    def begin(self, reference: AnyReference, entrant: Entrant, recipe: Recipe, size: int) -> None:
        warnings.simplefilter("ignore", solvers.SolverWarning)  # `ok` carries the failures
        self._reference, self._study, self._recipe = reference, reference.study, recipe
        self._study.confirm_same_model()
        self._settings = functools.partial(settings, reference, entrant, recipe)
        spans = [abs(t.tspan[1] - t.tspan[0]) for t in self._study.trajectories(reference.rows)]
        self._ladder = recipe.ladder(max(spans) or 1, coarse=self._study.stochastic)
        self._choose(size)

    def _choose(self, size: int) -> None:
        self._size, self._rows = size, self._study.ensemble(size)
        self._arguments = self._study.with_model(self._rows.resized(size))

    def compile(self) -> float:
        """A solve of one step, so that what a back end leaves to its first run counts too. Returns its CPU time."""
        before = sum(os.times()[:4])
        solvers.solve(**self._arguments, **self._settings(self._ladder[0]), max_steps=1)
        return sum(os.times()[:4]) - before

    def widen(self, wanted: float) -> Reference | None:
        """A tight solve of many more rows, to catch the few sensitive ones. It must agree with SciPy's rows."""
        reference, how = self._reference, self._settings(max(wanted * WIDE_TOLERANCE, 1e-13))
        assert isinstance(reference, Reference)
        if not reference.error(solvers.solve(**reference.arguments(), **how)) <= wanted / 10:
            return None
        for count in WIDE_ROWS:
            wide = dataclasses.replace(reference, rows=self._study.sample(count))
            prepared = solvers.prepare(**wide.arguments(), **how)
            prepared.upload()
            seconds = timing.seconds(prepared.run)
            solution = prepared.download()
            values = side_by_side(outputs_of(solution))[solution.ok]
            if len(wide.rows) < count or seconds > WIDE_SECONDS or values.size > WIDE_VALUES:
                break
        return dataclasses.replace(wide, rows=wide.rows[solution.ok], values=values)

    def tune(
        self, wanted: float, loosest: float, seconds: float, wide: Reference | None = None
    ) -> tuple[float, float, bool]:
        """The loosest step that meets the error, or else the best one; its error; and whether time ran out.

        An ODE's next step must meet it too, since errors can cancel by luck.
        """
        reference, late, widened = self._reference, False, False
        arguments, stochastic = reference.arguments(), self._study.stochastic
        aim = min(wanted - reference.uncertainty, wanted if stochastic else wanted / SAFETY)
        needed = 1 if stochastic or loosest < math.inf else 2
        tried: list[tuple[float, float]] = []
        for step in (step for step in self._ladder if step <= loosest):
            solution = solvers.solve(**arguments, **self._settings(step))
            if not tried:  # the first solve may have compiled
                start = _clocks()
            error = reference.error(solution)
            if wide and not widened and error <= wanted:  # errors of the two samples do not compare
                widened, tried = True, []
            if wide and widened:
                error = max(error, wide.error(solvers.solve(**wide.arguments(), **self._settings(step))))
            tried.append((error, step))
            if len(tried) >= needed and max(tried[-needed:])[0] <= aim:
                return *tried[-needed][::-1], False
            best = min(tried)
            stalled = best[0] < 0.05 and len(tried) - tried.index(best) > STALLED
            stalled |= bool((solution.status == solvers.Status.MAX_STEPS).any())
            if stalled or (late := bool((_clocks() - start).min() > seconds)):
                break
        return *min(tried)[::-1], late

    def witness(self, step: float) -> Array:
        rows = np.resize(self._reference.rows, WITNESSES)
        return np.asarray(solvers.solve(**self._study.arguments(rows), **self._settings(step)).u[:, -1])

    def build(self, step: float, size: int) -> None:
        vars(self).pop("_prepared", None)
        self._choose(size)
        self._prepare = functools.partial(solvers.prepare, **self._arguments, **self._settings(step))
        self._prepared = self._prepare()

    def first_run(self) -> str:
        """Why this recipe will not do after all, or nothing."""
        self._prepared.upload()
        self._prepared.run()
        status = self._prepared.download().status
        failed = np.flatnonzero(~solvers.solution.succeeded(status))
        for row in np.random.default_rng(0).permutation(failed)[:FAILURES_RETRIED]:
            if self._reference.can_solve(self._study.whole(self._rows, row)):
                return f"{failed.size:,} of {self._size:,} trajectories failed ({solvers.Status(status[row]).name})"
        return ""

    def measure(self) -> Timing:
        prepared = self._prepared
        run = statistics.median(timing.sample(prepared.run, SAMPLING)[0])
        around = (prepared.download, prepared.upload, self._prepare)
        return Timing(self._size, run, sum(timing.median_of_few(call, SAMPLING) for call in around))


def _clocks() -> Array:
    """Wall time runs on while a worker is paused, and CPU time runs fast on many cores."""
    return np.array([time.monotonic(), time.process_time()])


TRIAL = Trial()
