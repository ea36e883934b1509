"""One of our back ends as a contender."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, cast

import solvers
from harness.workload import Outcome, Solve, Unsupported, Workload


@dataclass(frozen=True)
class Backend:
    """Ours take part through the public `prepare`, like any user's code. It may be an older commit's."""

    FRAMEWORK: str

    def why_unavailable(self, device: str) -> str | None:
        return solvers.why_unavailable(self.FRAMEWORK, device)

    def build(self, workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
        if workload.gradient:
            return _gradient(workload, self.FRAMEWORK, device, options)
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


def _gradient(workload: Workload, backend: str, device: str, options: Mapping[str, Any]) -> Solve:
    """Through `differentiable`. The option `caller` names the framework that takes the gradient."""
    from harness.peers.common import Arrays
    from harness.peers.differentiating import TorchGradient, jax_gradient

    options, arrays = dict(options), Arrays(workload)
    caller = options.pop("caller", "torch" if backend == "torch" or not find_spec("jax") else "jax")
    if not find_spec(caller):
        raise Unsupported("a gradient is taken with JAX or torch, and needs it installed")
    settings, params = workload.inputs() | workload.settings(), arrays.swept | arrays.learned
    settings["params"] = {name: x for name, x in settings.get("params", {}).items() if name not in params}
    function = solvers.differentiable(arrays.problem, **settings, backend=backend, backend_options=options)
    saves = slice(None) if workload.keeps_saves else -1

    def solve(values: Mapping[str, Any]) -> tuple[Any, Any, None]:
        solution = function.solution(values)
        return solution.u[:, saves].T if caller == "jax" else solution.u[:, saves], solution.ok, None

    gradient: Any
    if caller == "jax":
        gradient = jax_gradient(workload.method, solve, (params,), workload, device)
    else:
        gradient = TorchGradient(workload.method, lambda _, values: solve(values), arrays, device, workload)
    gradient.caller = caller
    return cast(Solve, gradient)
