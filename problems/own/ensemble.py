"""A named problem with its ensemble, in a form that can be sent to another process."""

from __future__ import annotations

import copy
import dataclasses
import functools
import hashlib
import io
import json
import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from problems import own
from problems.benchmark import Benchmark
from problems.catalogue import get
from problems.own.fingerprint import fingerprint
from problems.own.rows import Rows, Trajectory
from problems.own.source import explain
from solvers import SDE
from solvers.inspection import REQUIRED, Inspection, reads_time_as_state
from solvers.validation import Array

__all__ = ["Ensemble", "Sweep"]

SURVEYED = 2**17  # rows that samples are taken from; one more than a prime, so as not to fall in step with a grid
_LOADED = ("loaded", "sweep", "survey")  # what each process makes for itself


class Sweep(Protocol):
    """Inputs that replace a model's own."""

    def spread(self, n: int) -> dict[str, Any]:
        """The arguments of `solve` for `n` rows that span the sweep."""

    def describe(self) -> dict[str, Any]:
        """All that decides the values, fit for JSON."""


class Ensemble:
    """`n` trajectories of `problems.get(model)`: those of `sweep`, or else of the model's own sweep.

    Row numbers refer to the survey, which is the ensemble itself or, if that is large, rows spread over it.
    """

    def __init__(self, model: str, n: int, sweep: Sweep | None = None) -> None:
        self.model, self.n = model, n
        self._packed_sweep = _pack(sweep, self._objects_of_the_model())
        self._rows: Array | None = None
        self._each = 1
        self._fields: dict[str, Any] = {}
        self._arguments: dict[str, Any] = {}
        self._fingerprint = self._fingerprint_here()

    @classmethod
    def of(cls, model: str) -> Self:
        """A model file's own ensemble."""
        return cls(model, next(iter(get(model).sizes), 1))

    @property
    def name(self) -> str:
        """The model's, without its folder."""
        return Path(self.model).name

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("benchmark", *_LOADED)}

    def only(self, rows: Array, each: int = 1) -> Self:
        """These rows of the survey, `each` times over, with their paths kept so that each can be judged."""
        part = self.setting(keep_paths=True).changed(sample_size=len(rows))
        part._rows, part._each = rows, each
        return part

    def changed(self, **fields: Any) -> Self:
        """With other values for some fields of its `Benchmark`."""
        other = self._copy()
        other._fields = self._fields | fields
        return other

    def setting(self, **arguments: Any) -> Self:
        """With other arguments of `solve` than the model's. None removes one."""
        other = self._copy()
        other._arguments = self._arguments | arguments
        return other

    def states_only(self) -> Self:
        """Without what only our own back ends compute, so that all contenders do the same work."""
        return self.setting(summaries=None, sensitivities=None, keep_paths=None)

    def _copy(self) -> Self:
        other = copy.copy(self)
        vars(other).update({name: vars(self)[name] for name in _LOADED if name in vars(self)})
        return other

    @functools.cached_property
    def loaded(self) -> Benchmark:
        return get(self.model)

    @functools.cached_property
    def sweep(self) -> Sweep | None:
        sweep: Sweep | None = _unpack(self._packed_sweep, self._objects_of_the_model())
        return sweep

    def _objects_of_the_model(self) -> list[Any]:
        """Those that a sweep may hold and that pickle cannot carry, such as lambdas."""
        events = self.loaded.extras.get("events", {}).values()
        shared = [x for x in self.loaded.sweep(2).get("params", {}).values() if not isinstance(x, np.ndarray | float)]
        return [*shared, *(function for event in events for function in (event.condition, event.action) if function)]

    @functools.cached_property
    def benchmark(self) -> Benchmark:
        """The model with this ensemble as its sweep. In another process, the model's file has been run again."""
        if self._fingerprint_here() != self._fingerprint:
            raise ValueError(
                f"{self.model} differs each time that it is loaded; seed its random numbers, "
                "as in np.random.default_rng(0), and do not edit it during a run"
            )
        extras = {**self.loaded.extras, **self._arguments}
        extras = {name: value for name, value in extras.items() if value is not None and name != "tspan"}
        return dataclasses.replace(self.loaded, vary=self._inputs, sizes=(self.n,), extras=extras, **self._fields)

    def _inputs(self, n: int) -> dict[str, Any]:
        rows = None if self._rows is None else np.resize(np.repeat(self._rows, self._each), n)
        inputs = self._spread(n) if rows is None else self.survey.take(rows)
        return inputs | {name: value for name, value in self._arguments.items() if name in (*inputs, "tspan")}

    def _spread(self, n: int) -> dict[str, Any]:
        return self.sweep.spread(n) if self.sweep else self.loaded.sweep(n)

    @property
    def stochastic(self) -> bool:
        return isinstance(self.loaded.problem, SDE)

    @functools.cached_property
    def survey(self) -> Rows:
        return Rows(self.loaded.problem, self._spread(min(self.n, SURVEYED)), self.loaded.extras)

    @property
    def digest(self) -> str:
        """Of the model's file, the sweep and any other span. It is the same on every machine."""
        parts = own.split(self.model)
        described = json.dumps(self.sweep.describe(), default=str) if self.sweep else ""
        described += str(self._arguments.get("tspan", ""))
        return hashlib.sha256((parts[0].read_bytes() if parts else b"") + described.encode()).hexdigest()[:12]

    def sample(self, count: int) -> Array:
        """At most `count` rows with finite inputs: first where an input is smallest or largest, then at random."""
        survey = self.survey
        if not survey.varies:
            return np.array([0])
        columns = [column.reshape(len(column), -1) for column in survey.columns]
        finite = np.ones(survey.n or 1, bool)
        for column in columns:
            finite &= np.isfinite(column).all(axis=1)
        if not finite.any():
            raise ValueError(f"{self.model}: every trajectory has NaN or infinity among its inputs")
        rows = np.random.default_rng(0).permutation(np.flatnonzero(finite))
        ends = [rows[find(column[rows, 0].real)] for column in columns for find in (np.argmax, np.argmin)]
        return np.array(list(dict.fromkeys([*ends[: max(count // 2, 2)], *rows[:count]]))[:count])

    def trajectories(self, rows: Iterable[int]) -> list[Trajectory]:
        """With the arguments that `setting` gave."""
        extras = {name: value for name, value in self._arguments.items() if name != "tspan"}
        trajectories = []
        for one in map(self.survey.one, rows):
            kept = {name: value for name, value in {**one.extras, **extras}.items() if value is not None}
            trajectories.append(dataclasses.replace(one, tspan=self._arguments.get("tspan", one.tspan), extras=kept))
        return trajectories

    def confirm_traceable(self) -> None:
        """Raise at once, and once, what every worker would."""
        problem, survey = self.loaded.problem, self.survey
        for name, value in (survey.defaults | dict(survey.one(0).params)).items():
            if value is REQUIRED:
                raise ValueError(f"{self.model}: {name!r} has no value; give it a default, or use --set {name}=VALUE")
        try:
            inspection = Inspection(problem, **survey.extras | survey.take(self.sample(2)), **self.loaded.settings)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.model}: {error}") from error
        except Exception as error:
            raise ValueError(explain_in(self.model, error)) from error
        if reads_time_as_state(problem, inspection):
            raise ValueError(
                f"{self.model}: the model reads its first argument, which is taken for the time, and never the state. "
                "If it is written for odeint, add tfirst=False; otherwise call the first argument t"
            )

    def _fingerprint_here(self) -> str | None:
        return fingerprint(self.loaded, [self.survey.one(row) for row in (0, (self.survey.n or 1) - 1)])


def _pack(value: object, known: list[Any]) -> bytes:
    """Pickled, with each of the `known` objects replaced by its position."""
    positions, file = {id(x): position for position, x in enumerate(known)}, io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, x: Any) -> int | None:
            return positions.get(id(x))

    Pickler(file).dump(value)
    return file.getvalue()


def _unpack(packed: bytes, known: list[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return known[position]

    return Unpickler(io.BytesIO(packed)).load()


def explain_in(model: str, error: Exception) -> str:
    """An exception in the functions of the model called `model`, with its file and line."""
    parts = own.split(model)
    return explain(error, parts[0].resolve()) if parts else f"{model}: {type(error).__name__}: {error}"
