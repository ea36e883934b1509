"""A job: a model, a sweep and settings, checked once and then solved a chunk at a time."""

from __future__ import annotations

import inspect
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.jobs import fields, identity
from harness.jobs.maps import ParameterMap
from harness.jobs.sweep import Sweep
from harness.jobs.tally import Tally, tally_of
from solvers import BACKENDS, ODE, SDE, Prepared, SolverWarning, prepare, why_unavailable
from solvers.model import trace_model
from solvers.request import Request
from solvers.solution import on_host
from solvers.validation import Array

_PLACEMENT = ("backend", "device", "backend_options")
_DEFAULTS = {name: argument.default for name, argument in inspect.signature(prepare).parameters.items()}


@dataclass(frozen=True)
class Chunk:
    tally: Tally
    arrays: Sequence[Array]  # one per field, or none if the job keeps only summaries


class Job:
    """`settings` are arguments of `solve`. `elements` names the parts of those summaries that are vectors."""

    def __init__(
        self,
        name: str,
        problem: ODE | SDE,
        sweep: Sweep,
        settings: Mapping[str, Any],
        elements: Mapping[str, Sequence[str]],
        keeps_rows: bool,
    ) -> None:
        self.name, self.problem, self.sweep, self.keeps_rows = name, problem, sweep, keeps_rows
        self.settings = dict(settings)
        self.map: ParameterMap | None = None
        self.request = request = Request(problem, _DEFAULTS | self._arguments(range(min(sweep.n, 2))))
        model = trace_model(request)
        self.saves: Array = request.t1 if request.saveat is None else request.saveat[:, 0]
        self.times: Array = self.saves if request.keep_paths else request.t1  # of the states that are kept
        self.elements = fields.elements_of(request, model, elements)
        self.fields = fields.fields_of(request, self.elements, sweep.varied)
        self.quantities = [label for field in self.fields for label in field.labels[: field.described]]
        self._digest = identity.digest(request, model)

    def may_use_gpu(self) -> bool:
        backend, device = (self.settings.get(name, "auto") for name in ("backend", "device"))
        # CuPy is tried first, to spare the import of a framework that will not be used.
        backends = sorted(BACKENDS, key=lambda name: name != "cupy") if backend == "auto" else [backend]
        return device != "cpu" and any(why_unavailable(b, device.replace("auto", "cuda")) is None for b in backends)

    def compile(self, rows: range) -> None:
        """Settle the back end and the device, for all chunks."""
        prepared = self._prepare(rows)
        self.settings |= {"backend": prepared.backend, "device": prepared.device}

    def solve(self, rows: range) -> Chunk:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SolverWarning)  # they were given once, and failures are counted
            prepared = self._prepare(rows)
            prepared.upload()
            start = time.perf_counter()
            prepared.run()
            seconds = time.perf_counter() - start
            # CuPy's arrays answer to NumPy's functions, so they can be tallied where they are.
            stays = (prepared.backend, prepared.device, prepared.chunk_size) == ("cupy", "cuda", len(rows))
            solution = prepared.download(on_device=stays and not self.keeps_rows and self.map is None)
        quantities = [column for field in self.fields for column in field.quantities(solution)]
        tally = tally_of(solution, quantities, seconds)
        if self.map:
            tally["map"] = self.map.cells(self.sweep.values(rows), quantities, solution.ok)
        return Chunk(tally, [on_host(field.read(solution)) for field in self.fields if self.keeps_rows])

    def describe(self) -> dict[str, Any]:
        """All that decides the results, fit for JSON."""
        return {
            "model": {"name": self.name, "sha256": self._digest, **identity.shared_values(self.request, self.sweep)},
            "sweep": {"trajectories": self.sweep.n, **self.sweep.describe()},
            "settings": identity.settings(self.request) | {name: self.settings.get(name) for name in _PLACEMENT},
        }

    def _prepare(self, rows: range) -> Prepared:
        return prepare(self.problem, **self._arguments(rows))

    def _arguments(self, rows: range) -> dict[str, Any]:
        inputs = self.sweep.arguments(rows, self.settings["dtype"])
        return inputs | self.settings | {"seed": self.sweep.seed, "first_trajectory": rows.start}
