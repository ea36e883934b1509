"""The forward equations for the derivatives of a solution."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from solvers.independents import Independent
from solvers.methods.tangent_system import joined, tangents, with_tangents
from solvers.tracing.graph import Node, concat, const, is_finite, substitute, where
from solvers.tracing.tangents import along, along_each
from solvers.tracing.trace import state

if TYPE_CHECKING:
    from solvers.traced_model import Model


@dataclass(frozen=True)
class Directions:
    """One for each number that a model with `size` states is differentiated by."""

    independents: tuple[Independent, ...]
    size: int

    @property
    def count(self) -> int:
        return sum(len(each.elements) for each in self.independents)

    @property
    def tangents(self) -> Node:
        return tangents(self.count * self.size)

    def of(self, expression: Node) -> Node:
        """Its derivative in each direction, in terms of the model's state and `tangents`."""
        elements = [(each.leaf, i) for each in self.independents for i in each.elements]
        return along_each(expression, state(self.size), self.tangents, elements)

    def with_first_tangents(self, start: Node) -> Node:
        """A first state, which reads no state, and then its derivatives."""
        return concat([start, self.of(start)])

    def joined(self, expression: Node) -> Node:
        """In terms of the state that includes the tangents."""
        return joined(expression, self.size, state(self.size * (1 + self.count)))

    def separated(self, expression: Node) -> Node:
        """The reverse of `joined`."""
        whole = concat([state(self.size), self.tangents])
        return substitute([expression], {state(whole.size): whole})[0]


@dataclass(frozen=True)
class _Probe(Directions):
    """One direction, in which all `varied` inputs move at once, each by about its own size."""

    varied: tuple[Node, ...]

    @property
    def count(self) -> int:
        return 1

    def of(self, expression: Node) -> Node:
        seeds, random = {state(self.size): self.tangents}, np.random.RandomState(0)
        for leaf in self.varied:
            seeds[leaf] = const(random.uniform(0.5, 1, leaf.size)) * where((abs(leaf) > 0) & is_finite(leaf), leaf, 1)
        return along(expression, seeds)


@functools.lru_cache(maxsize=64)
def with_sensitivities(model: Model, independents: tuple[Independent, ...]) -> Model:
    """The model whose state is followed by its derivative in each direction."""
    return _with_tangents(model, Directions(independents, model.system.size))


def with_probe(model: Model) -> Model:
    return _with_tangents(model, _Probe((), model.system.size, model.varied))


def _with_tangents(model: Model, directions: Directions) -> Model:
    system = model.system
    noise = None if system.noise is None else directions.of(system.noise)

    def widened(expression: Node | None) -> Node | None:
        return None if expression is None else directions.joined(expression)

    def differentiated(expression: Node) -> Node:
        return directions.joined(concat([expression, directions.of(expression)]))

    events = [
        dataclasses.replace(
            event,
            condition=widened(event.condition),
            test=widened(event.test),
            action=None if event.action is None else differentiated(event.action),
        )
        for event in model.events
    ]
    summaries = [
        dataclasses.replace(
            summary,
            expression=directions.joined(summary.expression),
            tangents=directions.joined(directions.of(summary.expression)) if summary.is_differentiable else None,
        )
        for summary in model.summaries
    ]
    return dataclasses.replace(
        model,
        system=with_tangents(system, directions.of(system.rhs), noise),
        events=tuple(events),
        summaries=tuple(summaries),
        original=model,
        directions=directions,
    )
