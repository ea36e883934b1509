"""A solve as a function of some of its inputs, with the pull-back of cotangents."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from solvers.device_arrays import to_numpy
from solvers.errors import warn
from solvers.gradients.contraction import weighted_sum
from solvers.gradients.inputs import replacements
from solvers.gradients.modes import choose_mode
from solvers.gradients.reverse import Reverse
from solvers.gradients.running import Follow, Inputs, Runner, Solved, Statuses, numbers
from solvers.gradients.shelf import NO_TICKET
from solvers.gradients.values import Key, Value, values_of, with_outputs
from solvers.model import trace_without_sensitivities
from solvers.reporting import warn_of_failures
from solvers.request import Request
from solvers.sensitivities import with_sensitivities
from solvers.solution import succeeded
from solvers.stiffness import choose_method
from solvers.translation import Translation, translate
from solvers.validation import unknown_name

_ON_FAILURE = ("nan", "skip")
_PullBack = Callable[[Mapping[Key, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Linearisation:
    """The arrays are the back end's, with a leading axis of trajectories."""

    values: dict[Key, Any]
    status: Any
    pull_back: _PullBack  # from cotangents of any of `values`
    ticket: int  # for the tape, if one was kept


class _Solve(NamedTuple):
    translation: Translation
    values: dict[Key, Value]
    copies: int


class _Run(NamedTuple):
    solve: _Solve
    outputs: dict[str, Any]
    statuses: Statuses
    ticket: int = NO_TICKET


class Gradient:
    """Differentiates by `request.sensitivities`. The gradient by a shared input is summed over the trajectories.

    A failed trajectory adds nothing if its cotangents are all zero. Otherwise there is a warning, and its gradients
    and the shared ones are NaN; or, with `on_failure="skip"`, it is left out.

    The methods take `inputs` to replace the request's: by name, in the same shapes, as arrays of any library.
    """

    def __init__(
        self,
        request: Request,
        backend: str = "auto",
        device: str = "auto",
        options: Mapping[str, Any] | None = None,
        mode: str = "auto",
        outputs: Sequence[str] = (),
        on_failure: str = "nan",
    ) -> None:
        if on_failure not in _ON_FAILURE:
            raise ValueError(unknown_name("on_failure", on_failure, _ON_FAILURE))
        self._request = request = with_outputs(request, outputs)
        self._model, self._on_failure = trace_without_sensitivities(request), on_failure
        if request.chooses_method:
            request.method = choose_method(request, self._model, backend, device, options)
        self.mode = choose_mode(request, self._model, mode)
        self._first = self._with_tangents if self.mode == "forward" else self._plain
        self._runner = runner = Runner(self._first.translation.program, backend, device, options)
        self.backend, self.device, self.engine = runner.backend, runner.device, runner.engine
        self.shapes = {key: (request.n, *value.shape) for key, value in self._first.values.items()}

    @functools.cached_property
    def _plain(self) -> _Solve:
        return _Solve(translate(self._request, self._model), values_of(self._request, self._model), 1)

    @functools.cached_property
    def _with_tangents(self) -> _Solve:
        if not self._request.independents:
            return self._plain
        model = with_sensitivities(self._model, self._request.independents)
        return _Solve(translate(self._request, model), values_of(self._request, model), model.copies)

    def solve(self, inputs: Mapping[str, Any] | None = None) -> Linearisation:
        """The values, with all work on derivatives left to `pull_back`."""
        replaced = self._replaced(inputs)
        return self._linearisation(self._run(self._plain, replaced), functools.partial(self._pull_back, replaced, None))

    def forward(
        self, inputs: Mapping[str, Any] | None = None, take: Callable[[dict[Key, Any], Any], None] | None = None
    ) -> Linearisation:
        """The values, ready for `pull_back`.

        `take` may queue copies of them and of the statuses while the kernel runs. It is called again if that run's tape
        proves too short.
        """
        replaced, values = self._replaced(inputs), dict[Key, Any]()

        def read(outputs: Inputs) -> None:
            values.update(self._values(self._first, outputs))
            if take:
                take(values, outputs["status"][0])

        if self.mode == "reverse" and (taped := self._reverse(replaced).solve(read)):
            run, known = _Run(self._plain, *taped[0], taped[1]), None
        else:
            run = known = self._run(self._first, replaced, read)
        return self._linearisation(run, functools.partial(self._pull_back, replaced, known, ticket=run.ticket), values)

    def pull_back(
        self, inputs: Mapping[str, Any] | None, cotangents: Mapping[Key, Any], ticket: int = NO_TICKET
    ) -> dict[str, Any]:
        """The gradients. `ticket` is that of `forward` with the same inputs, and may spare a solve."""
        return self._pull_back(self._replaced(inputs), None, cotangents, ticket)

    def push_forward(self, inputs: Mapping[str, Any] | None, tangents: Mapping[str, Any]) -> dict[Key, Any]:
        """How the values change as some inputs change by `tangents`. It always uses forward mode."""
        run, runner, changes = self._run(self._with_tangents, self._replaced(inputs)), self._runner, {}
        n = self._request.n
        with self.engine.context():
            parts = [runner.zeros(0, n)]
            for each in self._request.independents:
                size = len(each.elements)
                rows = runner.on_device(tangents[each.name]) if each.name in tangents else runner.zeros(size, 1)
                parts.append(runner.xp.broadcast_to(rows.reshape(-1, size).T, (size, n)))
            rates = runner.xp.concatenate(parts)[:, None]
            for key, value in run.solve.values.items():
                derivatives = value.read(run.outputs, run.solve.copies)[:, 1:]
                changes[key] = self._as_value(key, weighted_sum(runner.xp, derivatives, rates, (1,)), 0.0)
        return changes

    def jacobians(self, inputs: Mapping[str, Any] | None) -> tuple[Linearisation, dict[Key, Any]]:
        """The values, and their derivatives as trajectories x numbers x directions. It always uses forward mode."""
        replaced = self._replaced(inputs)
        run, n, jacobians = self._run(self._with_tangents, replaced), self._request.n, {}
        with self.engine.context():
            for key, value in run.solve.values.items():
                rows = value.read(run.outputs, run.solve.copies)[:, 1:].swapaxes(1, 2)
                rows = self._with_gaps(key, rows.reshape(len(rows), -1, n), 0.0)
                jacobians[key] = self._runner.xp.moveaxis(rows, -1, 0).reshape(n, -1, run.solve.copies - 1)
        return self._linearisation(run, functools.partial(self._pull_back, replaced, None)), jacobians

    def _replaced(self, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
        first = numbers(first_trajectory=self._request.first_trajectory)
        return first | replacements(inputs or {}, self._request, self._model, self._runner)

    def _run(self, solve: _Solve, replaced: Mapping[str, Any], follow: Follow | None = None) -> _Run:
        (program, timetable, inputs), n = solve.translation, self._request.n
        return _Run(solve, *self._runner.solve(program, {**inputs, **replaced}, n, timetable.slots, follow))

    def _reverse(self, replaced: dict[str, Any], run: _Run | None = None) -> Reverse:
        plain, known = self._plain, None if run is None else Solved(run.outputs, run.statuses)
        return Reverse(self._request, self._model, self._runner, plain.translation, plain.values, replaced, known)

    def _values(self, solve: _Solve, outputs: Inputs) -> dict[Key, Any]:
        with self.engine.context():
            return {
                key: self._as_value(key, value.read(outputs, solve.copies)[:, 0], np.nan)
                for key, value in solve.values.items()
            }

    def _linearisation(self, run: _Run, pull_back: _PullBack, values: dict[Key, Any] | None = None) -> Linearisation:
        values = values or self._values(run.solve, run.outputs)
        if run.statuses.any_failed:
            warn_of_failures(self._request, to_numpy(run.statuses.codes))
        return Linearisation(values, run.statuses.codes, pull_back, run.ticket)

    def _as_value(self, key: Key, rows: Any, in_gaps: float) -> Any:
        return self._runner.xp.moveaxis(self._with_gaps(key, rows, in_gaps), -1, 0).reshape(self.shapes[key])

    def _as_rows(self, key: Key, cotangent: Any) -> Any:
        """Saves (or 1) x elements x trajectories."""
        if key not in self.shapes:
            raise ValueError(f"there is no value {key!r} to pull back; they are {', '.join(map(repr, self.shapes))}")
        cotangent = self._runner.on_device(cotangent)
        if tuple(cotangent.shape) != self.shapes[key]:
            raise ValueError(f"the cotangent of {key!r} has shape {tuple(cotangent.shape)}, not {self.shapes[key]}")
        rows = self._runner.xp.moveaxis(cotangent.reshape(self._request.n, -1, self._first.values[key].size), 0, -1)
        return self._with_gaps(key, rows, 0.0)

    def _with_gaps(self, key: Key, rows: Any, filling: float) -> Any:
        if self._request.gaps is None or not self._first.values[key].saves:
            return rows
        return self._runner.xp.where(self._runner.on_device(self._request.gaps[:, None], "bool"), filling, rows)

    def _pull_back(
        self, replaced: dict[str, Any], run: _Run | None, cotangents: Mapping[Key, Any], ticket: int = NO_TICKET
    ) -> dict[str, Any]:
        with self.engine.context():
            rows = {key: self._as_rows(key, cotangent) for key, cotangent in cotangents.items()}
        if self.mode == "forward":
            run = run or self._run(self._with_tangents, replaced)
            gradients, statuses = self._contract(run, rows), run.statuses
        else:
            gradients, statuses = self._reverse(replaced, run).gradients(rows, ticket)
        with self.engine.context():
            if statuses.any_failed:
                gradients = self._after_failures(gradients, rows, statuses.codes)
            return {
                each.name: gradients[each.name].T.reshape(each.shape if each.shared else (-1, *each.shape))
                for each in self._request.independents
            }

    def _contract(self, run: _Run, cotangents: Mapping[Key, Any]) -> dict[str, Any]:
        """Each gradient as elements x (1 or trajectories), without the failed trajectories."""
        xp, parts, gradients, row = self._runner.xp, [], {}, 0
        with self.engine.context(), np.errstate(invalid="ignore"):
            for key, rows in cotangents.items():
                derivatives = run.solve.values[key].read(run.outputs, run.solve.copies)[:, 1:]
                parts.append(weighted_sum(xp, derivatives, rows[:, None], (0, 2)))
            total = sum(parts[1:], parts[0]) if parts else self._runner.zeros(run.solve.copies - 1, self._request.n)
            if run.statuses.any_failed:
                total = xp.where(succeeded(run.statuses.codes), total, 0.0)
            for each in self._request.independents:
                own, row = total[row : row + len(each.elements)], row + len(each.elements)
                gradients[each.name] = own.sum(1)[:, None] if each.shared else own
        return gradients

    def _after_failures(self, gradients: dict[str, Any], cotangents: dict[Key, Any], status: Any) -> dict[str, Any]:
        xp, is_used = self._runner.xp, status < 0
        for rows in cotangents.values():
            is_used = is_used | (rows != 0).reshape(-1, len(status)).any(0)
        spoilt = is_used & ~succeeded(status)
        if not (count := int(spoilt.sum())):
            return gradients
        failed = f"{count:,} of {len(status):,} trajectories failed"
        if self._on_failure == "skip":
            warn(f"{failed}, and are left out of the gradient")
            return gradients
        warn(
            f"{failed}, so their gradients are NaN, as are those of shared inputs; give them no weight in the loss, "
            "or use on_failure='skip'"
        )
        return {
            each.name: gradients[each.name] * np.nan if each.shared else xp.where(spoilt, np.nan, gradients[each.name])
            for each in self._request.independents
        }
