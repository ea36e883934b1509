"""Model files, such as those of BioModels, judged by libRoadRunner's answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.crosscheck.conformance.outcomes import Outcome, Verdict, attempt
from harness.crosscheck.conformance.reference import TIMES, error, known_gap, reference
from solvers import ODE, Solution

RTOLS = (1e-9, 1e-12)  # the second, as tight as the reference, is for models that magnify errors
ATOL_SHARE = 1e-3  # of rtol times each state's peak
AGREES = 1e-4


@dataclass(frozen=True)
class ModelCase:
    name: str
    path: Path
    features = ()

    def run(self, settings: Mapping[str, Any]) -> Outcome:
        values, reason = reference(self.path)
        if not values:
            return Outcome(Verdict.UNJUDGED, reason)
        outcome = self._compare(values, RTOLS[0], settings)
        if outcome.verdict == Verdict.WRONG:
            outcome = self._compare(values, RTOLS[1], settings)
        if outcome.verdict == Verdict.WRONG and (gap := known_gap(self.path)):
            return Outcome(Verdict.EXPLAINED, f"{gap} ({outcome.detail})")
        return outcome

    def _compare(self, values: Mapping[str, list[float]], rtol: float, settings: Mapping[str, Any]) -> Outcome:
        names, expected = list(values), np.array(list(values.values()))
        peaks = {name: peak for name, peak in zip(names, abs(expected).max(axis=1), strict=True) if peak}

        def arguments(problem: ODE) -> dict[str, Any]:
            least = min(peaks.values(), default=1.0)
            atol = ATOL_SHARE * rtol * np.array([peaks.get(name, least) for name in problem.states])
            return {"saveat": TIMES, "rtol": rtol, "atol": atol, **settings}

        def judge(solution: Solution) -> Outcome:
            found = np.array([solution[name][0] for name in names])
            errors = error(found, expected)
            row, save = np.unravel_index(errors.argmax(), errors.shape)
            detail = f"error {errors[row, save]:.1e} with {solution.method} at {rtol:g}"
            if errors[row, save] <= AGREES:
                return Outcome(Verdict.RIGHT, detail)
            place = f"{names[row]} is {found[row, save]:.7g} at t = {TIMES[save]:g}"
            return Outcome(Verdict.WRONG, f"{detail}: {place}, not {expected[row, save]:.7g}")

        return attempt(self.path, (TIMES[0], TIMES[-1]), arguments, judge)
