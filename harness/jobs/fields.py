"""The results that a job has for each trajectory, and their names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.jobs.inputs import Input, unique
from solvers import Solution
from solvers.model import Model
from solvers.request import Request
from solvers.summaries import ALONG_PATH


@dataclass(frozen=True)
class Field:
    """An array of trajectories [x saves] [x elements], with a label for each column that it takes in a table."""

    name: str
    read: Callable[[Solution], Any]
    labels: Sequence[str]
    elements: Sequence[str]  # none for a single number
    is_path: bool
    described: int  # how many of its columns the overview describes

    def quantities(self, solution: Solution) -> Iterator[Any]:
        """The described columns, at the last save."""
        values = self.read(solution)[:, -1] if self.is_path else self.read(solution)
        return (values.reshape(len(values), -1)[:, i] for i in range(self.described))


def elements_of(request: Request, model: Model, known: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """By summary, the names of its expression's parts."""
    elements: dict[str, Sequence[str]] = {}
    for (name, summary), traced in zip(request.summaries.items(), model.summaries, strict=True):
        numbered = [str(i) for i in range(math.prod(traced.shape))] if traced.shape else []
        elements[name] = request.problem.states if summary.of is None else known.get(name, numbered)
    return elements


def fields_of(request: Request, elements: Mapping[str, Sequence[str]], varied: Sequence[Input]) -> list[Field]:
    """A label that is taken already gets underscores. States and inputs come first, so they keep their names."""
    states, fields = request.problem.states, list[Field]()
    taken = {target.label for target in varied}

    def add(
        name: str,
        read: Callable[[Solution], Any],
        parts: Sequence[str] = (),
        paths: Sequence[str] = (),
        described: int | None = None,
    ) -> None:
        labels = []
        for label in paths or [f"{name}_{part}" for part in parts] or [name]:
            labels.append(unique(label, taken))
            taken.add(labels[-1])
        fields.append(Field(name, read, labels, parts, bool(paths), len(labels) if described is None else described))

    def reader(group: str, name: str, part: str | None = None) -> Callable[[Solution], Any]:
        return lambda solution: (
            getattr(getattr(solution, group)[name], part) if part else getattr(solution, group)[name]
        )

    add("u", lambda solution: solution.u, states, paths=states)
    for name in request.sensitivities:
        add(f"sensitivity_{name}", reader("sensitivities", name), states, paths=[f"d{x}/d{name}" for x in states])
    for name, summary in request.summaries.items():
        if summary.kind in ALONG_PATH:
            add(name, reader("summaries", name), elements[name])
    for name, event in request.events.items():
        add(f"{name}_count", reader("events", name, "count"))
        if event.record:
            add(f"{name}_time", reader("events", name, "t"), [str(i + 1) for i in range(event.record)], described=1)
    add("status", lambda solution: solution.status, described=0)
    add("n_accepted", lambda solution: solution.n_accepted, described=0)
    add("n_rejected", lambda solution: solution.n_rejected, described=0)
    return fields


def is_status(field: Field) -> bool:
    return field.name == "status" and not field.described
