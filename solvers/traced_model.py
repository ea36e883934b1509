"""A problem with its events and summaries, traced: everything about it that decides the compiled code.

The model's state is the user's and then the running integrals. With sensitivities, a copy of that follows for each
direction.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from dataclasses import dataclass

import numpy as np

from solvers.methods.system import System
from solvers.sensitivities import Directions
from solvers.stepping.discontinuities import Discontinuities, in_time_and_state
from solvers.summaries import AT_SAVES
from solvers.traced_events import TracedEvent
from solvers.tracing.factors import with_gathered_factors
from solvers.tracing.graph import Node, concat, const, gather, given, substitute, where
from solvers.tracing.layers import compacted
from solvers.tracing.nans import swallows_nan
from solvers.tracing.quotients import with_quotients
from solvers.tracing.trace import TIME, state
from solvers.tracing.vectorize import vectorize


@dataclass(frozen=True)
class TracedSummary:
    kind: str
    expression: Node  # for a mean or an integral, the states that accumulate it
    shape: tuple[int, ...]
    windowed: bool
    shares: tuple[bool, ...] = ()  # whether all trajectories have the same observations, and the same weights
    tangents: Node | None = None  # the expression's derivative in each direction

    @property
    def is_differentiable(self) -> bool:
        return self.kind in ("mean", "integral", "squares", AT_SAVES)

    @property
    def with_tangents(self) -> Node:
        return self.expression if self.tangents is None else concat([self.expression, self.tangents])


@dataclass(frozen=True)
class Model:
    system: System
    own: int  # how many leading states are the problem's
    events: tuple[TracedEvent, ...]
    summaries: tuple[TracedSummary, ...]
    initial: Node | None  # the start, in terms of the given one, if it depends on parameters
    meets_nan: Node  # whether a comparison swallows a parameter's NaN
    compiled_in: tuple[str, ...] = ()  # the parameters that it does not read as inputs
    varied: tuple[Node, ...] = ()  # the inputs that it is differentiated by, in either mode
    original: Model | None = None  # the model without its sensitivities
    directions: Directions | None = None

    @property
    def copies(self) -> int:
        """Of the state: itself, and its derivative in each direction."""
        return 1 + self.directions.count if self.directions else 1

    @property
    def kept(self) -> list[int]:
        """The states that are results: the problem's, from each copy."""
        size = self.system.size // self.copies
        return [copy * size + i for copy in range(self.copies) for i in range(self.own)]

    @property
    def continuous_expressions(self) -> list[Node]:
        """What is computed all along the way, less the derivatives, which switch where it does."""
        if self.original and self.directions:
            return [self.directions.joined(node) for node in self.original.continuous_expressions]
        watched = (node for event in self.events for node in (event.condition, event.test))
        return [node for node in (self.system.rhs, self.system.noise, *watched) if node is not None]

    @property
    def discontinuities(self) -> tuple[Discontinuities, Discontinuities]:
        """Those whose times move with the `varied` inputs: brought on by time, and by the state."""
        system = (self.original or self).system
        return in_time_and_state(
            system, (system.rhs,) if system.noise is None else (system.rhs, system.noise), self.varied
        )

    @property
    def has_unresolved_jumps(self) -> bool:
        """Whether the derivatives ignore the model's jumps with the state."""
        of_state, system = self.discontinuities[1], self.system
        return bool(of_state) and not (of_state.is_tractable and system.noise is None and system.mass is None)

    def start(self, u0: Node) -> Node:
        """The first state, in terms of `TIME` and the inputs. `u0` is the input that has the user's states."""
        if self.original and self.directions:
            return self.directions.with_first_tangents(self.original.start(u0))
        size, parts = self.system.size, [u0]
        if self.own > u0.size:
            parts.append(given("hidden", size=self.own - u0.size))
        if size > self.own:
            parts.append(const(np.zeros(size - self.own)))
        return concat(parts) if self.initial is None else substitute([self.initial], {state(size): concat(parts)})[0]


def in_window(index: int, t: Node) -> Node:
    return (t >= given(f"window{index}_start")) & (t <= given(f"window{index}_end"))


@functools.lru_cache(maxsize=64)
def assemble(
    system: System,
    events: tuple[TracedEvent, ...],
    summaries: tuple[TracedSummary, ...],
    initial: Node | None,
    compiled_in: tuple[str, ...],
    varied: tuple[Node, ...],
) -> Model:
    size = system.size
    # Where an event ends the trajectory, the length of a mean's window has derivatives too, so it is integrated.
    times_means = bool(varied) and any(event.stops_at for event in events)
    integrands = {}
    for i, summary in enumerate(summaries):
        if summary.kind in ("mean", "integral"):
            is_timed = times_means and summary.kind == "mean"
            integrand = concat([summary.expression, const(1)]) if is_timed else summary.expression
            integrands[i] = where(in_window(i, TIME), integrand, 0) if summary.windowed else integrand
    whole = state(size + sum(integrand.size for integrand in integrands.values()))
    extra = whole.size - size

    def of_whole(expression: Node) -> Node:
        return substitute([expression], {state(size): gather(whole, range(size))})[0]

    def widened(expression: Node) -> Node:
        return vectorize([of_whole(expression)])[0]

    def cheapened(slope: Node) -> Node:
        slope = with_quotients(slope)
        return with_gathered_factors(slope) if system.dtype == "float64" else slope

    noise, matrix = system.noise, system.mass
    if noise is not None:
        noise = concat([widened(noise), *[const(np.zeros(extra * (system.noises or 1)))][:extra]])
    if matrix is not None:
        square = np.eye(whole.size)
        square[:size, :size] = matrix.values.reshape(size, size)
        matrix = const(square)
    rhs = concat([compacted(of_whole(cheapened(slope))) for slope in (system.rhs, *integrands.values())])

    unchanged = [gather(whole, range(size, whole.size))] if extra else []
    read = [system.rhs, system.noise, *(summary.expression for summary in summaries)]
    read += [node for event in events if not event.values for node in (event.condition, event.test, event.action)]
    meets_nan = swallows_nan([node for node in read if node is not None])
    events = tuple(
        dataclasses.replace(
            event,
            condition=None if event.condition is None else widened(event.condition),
            test=None if event.test is None else widened(event.test),
            action=None if event.action is None else concat([widened(event.action), *unchanged]),
        )
        for event in events
    )
    slots = iter(range(size, whole.size))

    def accumulated(i: int, summary: TracedSummary) -> TracedSummary:
        if i not in integrands:
            return dataclasses.replace(summary, expression=widened(summary.expression))
        integral = gather(whole, itertools.islice(slots, summary.expression.size))
        if integrands[i].size > integral.size:
            return dataclasses.replace(summary, kind="integral", expression=integral / whole[next(slots)])
        return dataclasses.replace(summary, expression=integral)

    summaries = tuple(itertools.starmap(accumulated, enumerate(summaries)))
    if initial is not None:
        initial = concat([widened(initial), *unchanged])
    system = System(rhs, system.dtype, noise, system.noises, matrix, extra)
    return Model(system, size, events, summaries, initial, meets_nan, compiled_in, varied)
