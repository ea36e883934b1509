"""The results that a job has for each trajectory, and their names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.jobs.inputs import Input, unique
from solvers import Solution
from solvers.loaded import LoadedODE
from solvers.model import tracer_of
from solvers.request import Request
from solvers.summaries import PER_TRAJECTORY
from solvers.traced_model import Model
from solvers.tracing.graph import Node
from solvers.validation import Array

_COMPLEX_PARTS = ("real", "imag")


@dataclass(frozen=True)
class Wanted:
    """What a job keeps beside the states. `elements` names the parts of those summaries that are vectors."""

    rows: bool
    elements: Mapping[str, Sequence[str]]
    outputs: Sequence[str] = ()
    event_states: bool = False


@dataclass(frozen=True)
class Field:
    """An array of trajectories [x saves] [x elements], with a label for each column that it takes in a table."""

    name: str
    source: Callable[[Solution], Any]
    labels: Sequence[str]
    elements: Sequence[str]  # none for a single number
    is_path: bool
    described: int  # how many of its columns the overview describes

    def read(self, solution: Solution) -> Any:
        """A complex number becomes two elements."""
        values = self.source(solution)
        leading = values.shape[: 1 + self.is_path]
        if values.dtype.kind == "c":
            values = np.stack([values.real, values.imag], -1)
        return values.reshape(*leading, -1) if values.ndim > len(leading) else values

    def quantities(self, values: Any, last: Array | None) -> Iterator[Any]:
        """The described columns at the last save, which is `last` if that differs between trajectories."""
        if self.is_path:
            values = values[:, -1] if last is None else values[np.arange(len(values)), last]
        return (values.reshape(len(values), -1)[:, i] for i in range(self.described))


def real_names(names: Sequence[str], is_complex: bool) -> list[str]:
    """Of the real numbers that make up these quantities. The empty name is that of a single one."""
    if not is_complex:
        return list(names)
    return [f"{name}_{part}" if name else part for name in names or [""] for part in _COMPLEX_PARTS]


def real_columns(values: Mapping[Input, Array]) -> dict[str, Array]:
    """By label, the inputs that are one number for each trajectory."""
    columns: dict[str, Array] = {}
    for target, column in values.items():
        if column.ndim == 1:
            is_complex = column.dtype.kind == "c"
            parts = [column.real, column.imag] if is_complex else [column]
            columns |= dict(zip(real_names([target.label], is_complex), parts, strict=True))
    return columns


def states_of(request: Request) -> list[str]:
    return real_names(request.problem.states, request.problem.is_complex)


def elements_of(request: Request, model: Model, known: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """By summary, the names of its expression's parts."""
    elements: dict[str, Sequence[str]] = {}
    for (name, summary), traced in zip(request.summaries.items(), model.summaries, strict=True):
        elements[name] = states_of(request) if summary.of is None else known.get(name, _numbered(traced.shape))
        if summary.kind == "squares":
            elements[name] = []
    return elements


def traced_outputs(request: Request, names: Sequence[str]) -> dict[str, tuple[Node, tuple[int, ...]]]:
    """Each with its shape. The node of a complex one has twice as many numbers."""
    tracer, functions = tracer_of(request), {name: request.problem.outputs[name] for name in names}
    return {
        name: tracer(f"the output {name!r}", function, request.binding(function), or_complex=True)
        for name, function in functions.items()
    }


def fields_of(
    request: Request,
    elements: Mapping[str, Sequence[str]],
    varied: Sequence[Input],
    outputs: Mapping[str, tuple[Node, tuple[int, ...]]],
    event_states: bool,
) -> list[Field]:
    """A label that is taken already gets underscores. States and inputs come first, so they keep their names."""
    states, fields = states_of(request), list[Field]()
    taken = {target.label for target in varied}

    def add(
        name: str,
        source: Callable[[Solution], Any],
        parts: Sequence[str] = (),
        labels: Sequence[str] = (),
        is_path: bool = False,
        described: int | None = None,
    ) -> None:
        free = []
        for label in labels or [f"{name}_{part}" for part in parts] or [name]:
            free.append(unique(label, taken))
            taken.add(free[-1])
        fields.append(Field(name, source, free, parts, is_path, len(free) if described is None else described))

    def reader(group: str, name: str, part: str | None = None) -> Callable[[Solution], Any]:
        return lambda solution: (
            getattr(getattr(solution, group)[name], part) if part else getattr(solution, group)[name]
        )

    add("u", lambda solution: solution.u, states, states, is_path=True)
    for name, (node, shape) in outputs.items():
        add(name, reader("outputs", name), real_names(_numbered(shape), node.size > math.prod(shape)), is_path=True)
    for each in request.independents:
        inputs = [f"{each.name}_{i}" for i in _numbered(each.shape)] or [each.name]
        is_complex = request.problem.is_complex
        labels = [
            f"d{x}/d{y}" for state in request.problem.states for y in inputs for x in real_names([state], is_complex)
        ]
        add(
            f"sensitivity_{each.name}",
            reader("sensitivities", each.name),
            labels if each.shape else states,
            labels,
            is_path=True,
        )
    for name, summary in request.summaries.items():
        if summary.kind in PER_TRAJECTORY:
            add(name, reader("summaries", name), elements[name])
    for name, event in request.events.items():
        if isinstance(request.problem, LoadedODE) and name.startswith("("):  # the loader's own bookkeeping
            continue
        add(f"{name}_count", reader("events", name, "count"))
        records = [str(i + 1) for i in range(event.record)]
        if records:
            add(f"{name}_time", reader("events", name, "t"), records, described=1)
        if records and event_states:
            parts = [f"{state}_{record}" for record in records for state in states]
            add(f"{name}_state", reader("events", name, "u"), parts, described=len(states))
    add("status", lambda solution: solution.status, described=0)
    add("n_accepted", lambda solution: solution.n_accepted, described=0)
    add("n_rejected", lambda solution: solution.n_rejected, described=0)
    return fields


def is_status(field: Field) -> bool:
    return field.name == "status" and not field.described


def _numbered(shape: Sequence[int]) -> list[str]:
    return [str(i) for i in range(math.prod(shape))] if shape else []
