"""The forward equations for the derivatives of a solution."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from solvers.independents import Independent
from solvers.methods.tangent_system import joined, tangents, with_tangents
from solvers.tracing.graph import Node, concat, substitute
from solvers.tracing.tangents import along_each
from solvers.tracing.trace import state

if TYPE_CHECKING:
    from solvers.model import Model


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


@functools.lru_cache(maxsize=64)
def with_sensitivities(model: Model, independents: tuple[Independent, ...]) -> Model:
    """The model whose state is followed by its derivative in each direction."""
    system, directions = model.system, Directions(independents, model.system.size)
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
