"""One of our back ends as a contender."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import solvers
from harness.workload import Outcome, Solve, Workload


@dataclass(frozen=True)
class Backend:
    """Ours take part through the public `prepare`, like any user's code. It may be an older commit's."""

    FRAMEWORK: str

    def why_unavailable(self, device: str) -> str | None:
        return solvers.why_unavailable(self.FRAMEWORK, device)

    def build(self, workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
        where = {"backend": self.FRAMEWORK, "device": device, "backend_options": options}
        return _Prepared(workload, {**workload.inputs(), **workload.settings(), **where})


class _Prepared:
    def __init__(self, workload: Workload, arguments: Mapping[str, Any]) -> None:
        self.prepare = functools.partial(solvers.prepare, workload.benchmark.problem, **arguments)
        self.solve = functools.partial(solvers.solve, workload.benchmark.problem, **arguments)
        self._prepared = prepared = self.prepare()
        self._saves = slice(None) if workload.keeps_saves else -1
        self.method = prepared.method
        self.upload, self.run = prepared.upload, prepared.run

    @property
    def operations_per_step(self) -> int | None:
        """Counted when asked for, since building is timed as compilation."""
        return self._prepared.operations_per_step

    def download(self) -> Outcome:
        with warnings.catch_warnings(action="ignore", category=solvers.SolverWarning):  # `ok` carries the failures
            self.solution = solution = self._prepared.download()
        self.method = solution.method
        return Outcome(solution.u[:, self._saves], solution.ok, solution.n_accepted + solution.n_rejected)
