"""The part that runs in a worker process."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import solvers
from harness.crosscheck.cases import Case
from harness.crosscheck.entrants import Entrant
from solvers.validation import Array


@dataclass(frozen=True, eq=False)
class Answer:
    u: Array
    ok: Array


def solve_case(entrant: Entrant, case: Case) -> Answer:
    with warnings.catch_warnings(action="ignore", category=solvers.SolverWarning):  # `ok` carries the failures
        solution = solvers.solve(
            case.benchmark.problem,
            **case.inputs(),
            **case.settings(),
            backend=entrant.backend,
            device=entrant.device,
            backend_options=entrant.options,
        )
    return Answer(case.observe(solution), solution.ok)
