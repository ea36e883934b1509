"""A job: a model, a sweep and settings, checked once and then solved a chunk at a time."""

from __future__ import annotations

import importlib
import inspect
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.jobs import fields, identity
from harness.jobs.maps import ParameterMap
from harness.jobs.sweep import Sweep
from harness.jobs.tally import Tally, statistics_of, tally_of
from solvers import BACKENDS, ODE, SDE, Prepared, SolverWarning, prepare, why_unavailable
from solvers.model import trace_model
from solvers.request import Request
from solvers.solution import on_host
from solvers.validation import Array

_CHOSEN_FROM, _WORTH_MAKING_ON_GPU = 256, 2**18  # rows
_TOLERANCES = 100  # by which two solves of one model may differ
_PLACEMENT = ("backend", "device", "backend_options")
_DEFAULTS = {name: argument.default for name, argument in inspect.signature(prepare).parameters.items()}


@dataclass(frozen=True)
class Chunk:
    tally: Tally
    arrays: Sequence[Array]  # one per field, or none if the job keeps only summaries


class Job:
    """`settings` are arguments of `solve`."""

    def __init__(
        self, name: str, problem: ODE | SDE, sweep: Sweep, settings: Mapping[str, Any], wanted: fields.Wanted
    ) -> None:
        self.name, self.problem, self.sweep, self.keeps_rows = name, problem, sweep, wanted.rows
        self.settings = dict(settings)
        self.chooses_method = settings.get("method") == "auto"
        self.map: ParameterMap | None = None
        _refuse_own_observations(settings)
        self.request = request = self._request()
        model = trace_model(request)
        saves = request.t1[None] if request.saveat is None else request.saveat
        self.saves: Array = saves[:, 0]
        # Those of the states that are kept, in the first trajectory.
        self.times: Array = self.saves if request.keep_paths else request.t1[:1]
        self._times_from = "saveat" if request.keep_paths and request.saveat is not None else "tspan"
        self.has_own_times = self._times_from in sweep.times
        self.states = fields.states_of(request)
        self.elements = fields.elements_of(request, model, wanted.elements)
        self._outputs = fields.traced_outputs(request, wanted.outputs)
        self.fields = fields.fields_of(request, self.elements, sweep.varied, self._outputs, wanted.event_states)
        self.quantities = [label for field in self.fields for label in field.labels[: field.described]]
        self._digest = identity.digest(request, model, self._outputs, sweep.times)

    def times_of(self, rows: range) -> Array:
        """Trajectories x the saves that are kept, padded with NaN."""
        if not self.has_own_times:
            return np.broadcast_to(self.times, (len(rows), len(self.times)))
        times: Array = self.sweep.own_times(rows)[self._times_from]
        return times if self._times_from == "saveat" else times[:, 1:]

    @property
    def last_time(self) -> str:
        return "their last times" if self.has_own_times else f"t = {self.times[-1]:g}"

    def choose_method(self) -> str:
        """What "auto" takes for rows from across the whole sweep."""
        spread = self.sweep.spread(min(self.sweep.n, _CHOSEN_FROM))
        return prepare(self.problem, **self._with_settings(spread)).method

    def use_method(self, name: str) -> None:
        self.settings["method"] = name
        self.request = self._request()

    def may_use_gpu(self) -> bool:
        backend, device = (self.settings.get(name, "auto") for name in ("backend", "device"))
        # CuPy is tried first, to spare the import of a framework that will not be used.
        backends = sorted(BACKENDS, key=lambda name: name != "cupy") if backend == "auto" else [backend]
        return device != "cpu" and any(why_unavailable(b, device.replace("auto", "cuda")) is None for b in backends)

    def stays_on_gpu(self) -> bool:
        """Whether only tallies need reach the host, and CuPy can make them from the back end's arrays."""
        if self.keeps_rows or self.map or self._outputs or self.has_own_times:
            return False
        backend, device = (self.settings.get(name, "auto") for name in ("backend", "device"))
        is_kernel = backend in ("auto", "cupy", "numba") and device in ("auto", "cuda")
        return is_kernel and why_unavailable("cupy", "cuda") is None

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
            solution = prepared.download(on_device=self.stays_on_gpu() and prepared.chunk_size == len(rows))
            arrays = [field.read(solution) for field in self.fields]
        last = np.maximum(np.isfinite(self.times_of(rows)).sum(axis=1) - 1, 0) if self.has_own_times else None
        quantities: list[Any] = []
        for field, array in zip(self.fields, arrays, strict=True):
            quantities += field.quantities(array, last)
        tally = tally_of(solution, quantities, np.nan if self.has_own_times else self.times[-1], seconds)
        if self.map:
            tally["map"] = self.map.cells(self.sweep.values(rows), quantities, solution.ok)
        return Chunk(tally, [on_host(array) for array in arrays if self.keeps_rows])

    def agrees(self, stored: Chunk, fresh: Chunk) -> bool:
        """Whether they have the same columns, and the same means and extremes to within some tolerances."""
        request = self.request
        rtol, atol = (0.0, 0.0) if request.dt else (_TOLERANCES * request.rtol.max(), _TOLERANCES * request.atol.max())
        rtol = max(rtol, np.sqrt(np.finfo(request.dtype).eps))
        old, new = (statistics_of(chunk.tally) for chunk in (stored, fresh))
        shapes = [[array.shape for array in arrays] for arrays in ([*stored.arrays, *old], [*fresh.arrays, *new])]
        return shapes[0] == shapes[1] and all(
            np.allclose(a, b, rtol, atol, equal_nan=True) for a, b in zip(old, new, strict=True)
        )

    def describe(self) -> dict[str, Any]:
        """All that decides the results, fit for JSON."""
        return {
            "model": {"name": self.name, "sha256": self._digest, **identity.shared_values(self.request, self.sweep)},
            "sweep": {"trajectories": self.sweep.n, **self.sweep.describe()},
            "settings": identity.settings(self.request, self.sweep.times)
            | {name: self.settings.get(name) for name in _PLACEMENT}
            | {"results": [field.name for field in self.fields]},
        }

    def _prepare(self, rows: range) -> Prepared:
        return prepare(self.problem, **self._arguments(rows))

    def _request(self) -> Request:
        """For the first rows."""
        return Request(self.problem, _DEFAULTS | self._arguments(range(min(self.sweep.n, 2))))

    def _arguments(self, rows: range) -> dict[str, Any]:
        if len(rows) >= _WORTH_MAKING_ON_GPU and self.sweep.suits_a_gpu and self.stays_on_gpu():
            inputs = self.sweep.arguments_on_gpu(importlib.import_module("cupy"), rows, self.settings["dtype"])
        else:
            inputs = self.sweep.arguments(rows, self.settings["dtype"])
        return self._with_settings(inputs) | {"first_trajectory": rows.start}

    def _with_settings(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """The settings win, except that they hold the times of all rows."""
        own = {name: inputs[name] for name in self.sweep.times}
        return inputs | self.settings | own | {"seed": self.sweep.seed}


def _refuse_own_observations(settings: Mapping[str, Any]) -> None:
    saves = np.atleast_1d(settings.get("saveat", 0)).shape[-1]
    for name, summary in settings.get("summaries", {}).items():
        observed = summary.observations and summary.observations.values
        if observed is not None and (observed.ndim > 2 or len(observed) != saves):
            raise ValueError(
                f"the summary {name!r} needs one row of observations for each of the {saves} saves, which all of a "
                "job's trajectories share; for observations of their own, call solve from Python"
            )
