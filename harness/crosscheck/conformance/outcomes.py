"""What became of one case, and a journal of these that lets a run be taken up again."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from problems import load_sbml
from solvers import ODE, Solution, SolverWarning, Status, solve

FORMAT = 1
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


class Journal:
    """A line of JSON with the format and the settings, then one for each outcome. The last for a name stands."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self.path, heading = path, {"format": FORMAT, **settings}
        self.outcomes: dict[str, Outcome] = {}
        text = path.read_text() if path.exists() else ""
        if not text:
            self._append(heading)
            return
        first, *lines = text.split("\n")
        if first != json.dumps(heading):
            raise ValueError(f"{path} is not a journal of these settings: it begins {first[:200]!r}")
        for line in lines[:-1]:
            name, verdict, detail = json.loads(line)
            self.outcomes[name] = Outcome(Verdict(verdict), detail)
        if lines and lines[-1]:  # a write that was cut short
            path.write_text(text.removesuffix(lines[-1]))

    def add(self, name: str, outcome: Outcome) -> None:
        self.outcomes[name] = outcome
        self._append([name, *outcome])

    def _append(self, entry: object) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps(entry) + "\n")
