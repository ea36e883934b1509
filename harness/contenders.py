"""Finds a contender by name. Our back ends take part through the public `prepare`, like any user's code."""

from __future__ import annotations

import functools
import pkgutil
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import solvers
from harness.peers import PEERS
from harness.workload import Contender, Outcome, Solve, Workload

__all__ = ["load"]


def load(name: str, modules: Mapping[str, str] = PEERS) -> Contender:
    """The back end called `name`, or the peer whose module `modules` gives."""
    return cast(Contender, pkgutil.resolve_name(modules[name])) if name in modules else _Backend(name)


@dataclass(frozen=True)
class _Backend:
    FRAMEWORK: str

    def why_unavailable(self, device: str) -> str | None:
        return solvers.why_unavailable(self.FRAMEWORK, device)

    def build(self, workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
        where = {"backend": self.FRAMEWORK, "device": device, "backend_options": options}
        return _Prepared(workload, {**workload.inputs(), **workload.settings(), **where})


class _Prepared:
    def __init__(self, workload: Workload, arguments: Mapping[str, Any]) -> None:
        self._prepared = prepared = solvers.prepare(workload.benchmark.problem, **arguments)
        self._saves = slice(None) if workload.saves else -1
        self.method = prepared.method
        self.upload, self.run = prepared.upload, prepared.run
        self.solve = functools.partial(solvers.solve, workload.benchmark.problem, **arguments)

    @property
    def operations_per_step(self) -> int | None:
        """Counted when asked for, since building is timed as compilation."""
        return self._prepared.operations_per_step

    def download(self) -> Outcome:
        with warnings.catch_warnings(action="ignore", category=solvers.SolverWarning):  # `ok` carries the failures
            solution = self._prepared.download()
        return Outcome(solution.u[:, self._saves], solution.ok, solution.n_accepted + solution.n_rejected)
