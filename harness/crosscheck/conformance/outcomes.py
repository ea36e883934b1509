"""What became of one case."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from problems import load_sbml
from solvers import ODE, Solution, SolverWarning, Status, solve

MAX_STEPS = 2_000_000


class Verdict(StrEnum):
    RIGHT = "right"
    REFUSED = "refused"  # a ValueError before any step
    FLAGGED = "flagged"  # a status other than success
    BROKEN = "broken"  # any other exception, a crash, or the time limit
    WRONG = "wrong"
    EXPLAINED = "explained"  # it differs where libRoadRunner is known to depart from the model
    UNJUDGED = "unjudged"  # there is no reliable answer to compare with


class Outcome(NamedTuple):
    verdict: Verdict
    detail: str = ""


Judge = Callable[[Solution], Outcome]


def attempt(
    path: Path, span: tuple[float, float], settings: Callable[[ODE], Mapping[str, Any]], judge: Judge
) -> Outcome:
    """Load and solve as a user would, and judge only a solution that claims success."""
    with warnings.catch_warnings(action="ignore", category=SolverWarning):
        try:
            problem = load_sbml(path, span)
            solution = solve(problem, max_steps=MAX_STEPS, **settings(problem))
        except ValueError as error:
            return Outcome(Verdict.REFUSED, str(error).removeprefix(f"{path}: "))
        if not solution.ok.all():
            return Outcome(Verdict.FLAGGED, Status(solution.status[0]).name)
        return judge(solution)
