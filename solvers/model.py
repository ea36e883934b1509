"""A problem with its events and summaries, traced: everything about it that decides the compiled code.

The model's state is the user's and then the running integrals. With sensitivities, a copy of that follows for each
direction.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers.errors import warn
from solvers.memo import Memo
from solvers.methods import mass
from solvers.methods.system import System
from solvers.observations import Observed
from solvers.problem import ODE, SDE
from solvers.request import Request
from solvers.sensitivities import Directions, with_sensitivities
from solvers.stepping.discontinuities import Discontinuities, in_time_and_state
from solvers.summaries import AT_SAVES, Summary
from solvers.traced_events import TracedEvent, trace_event
from solvers.tracing.checking import Checked
from solvers.tracing.graph import Node, concat, const, gather, given, pack, substitute, where
from solvers.tracing.nans import swallows_nan
from solvers.tracing.scalarize import scalarize
from solvers.tracing.snapshot import Snapshot, snapshot
from solvers.tracing.trace import TIME, Trace, Tracer, state
from solvers.tracing.vectorize import vectorize
from solvers.validation import Array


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


_TRACED = Memo[tuple[Model, list[Trace], Checked, Snapshot]]()


def in_window(index: int, t: Node) -> Node:
    return (t >= given(f"window{index}_start")) & (t <= given(f"window{index}_end"))


def trace_model(request: Request) -> Model:
    model = trace_without_sensitivities(request)
    return with_sensitivities(model, request.independents) if request.independents else model


def trace_without_sensitivities(request: Request) -> Model:
    """The model is traced unless a snapshot proves that it is the same as in an earlier solve."""
    objects, facts = _read_by_tracing(request)
    before = snapshot(objects)
    if before and (known := _TRACED.get((before.key, facts))):
        model, traces, checked, _ = known
        if traces:
            checked.ensure(_numbers(request), lambda: _check(request, traces))
    else:
        model, traces = _trace(request)
        is_reusable = not any(trace.reads_values for trace in traces)
        # A function that changes what it reads has another snapshot afterwards.
        if before and is_reusable and (after := snapshot(objects)) and after.key == before.key:
            checked = Checked()
            checked.ensure(_numbers(request), lambda: None)
            _TRACED.keep((before.key, facts), (model, traces, checked, before))
    if request.independents and model.has_unresolved_jumps:
        warn(
            "the model switches on a state, and is an SDE or a DAE or has very many such switches; its derivatives are "
            "right only if it is continuous there"
        )
    return model


def _numbers(request: Request) -> list[Array]:
    return [request.u0, request.t0[None], request.t1[None], *request.values.values()]


def _check(request: Request, traces: Sequence[Trace]) -> None:
    tracer = tracer_of(request)
    for trace in traces:
        tracer.check(trace)


def _read_by_tracing(request: Request) -> tuple[list[Any], tuple[Any, ...]]:
    """All that the result of `_trace` depends on: the user's own objects, and plain values."""
    problem = request.problem
    objects: list[Any] = (
        [problem.rhs, problem.compact_mass] if isinstance(problem, ODE) else [problem.drift, problem.diffusion]
    )
    objects.append(request.initial)
    facts: list[Any] = [
        problem.size,
        problem.is_complex,
        problem.hidden.size,
        problem.args,
        problem.tfirst,
        request.dtype,
        request.varied,
    ]
    if request.initial is not None:
        facts.append(request.overridden)
    for name, parameter in request.parameters.items():
        facts.append(parameter.form or (name, parameter.fields))
        objects.append(parameter.example if parameter.may_be_compiled_in else None)
    for name, event in request.events.items():
        facts += [name] if request.amounts else []
        facts.append((event.direction, event.stops_at, event.record, event.is_test, *event.values))
        objects += [event.condition if event.times is None else None, event.action]
    for summary in request.summaries.values():
        facts.append((summary.kind, summary.window is None))
        objects.append(summary.of)
    facts += [(observed.width, _shares(observed)) for observed in request.observed.values()]
    return objects, tuple(facts)


def tracer_of(request: Request) -> Tracer:
    return Tracer(
        request.u0,
        (request.t0, request.t1),
        request.parameters,
        request.problem.hidden.size,
        request.problem.is_complex,
    )


def _trace(request: Request) -> tuple[Model, list[Trace]]:
    """The model, and what to check again."""
    problem, size = request.problem, request.problem.size
    tracer = tracer_of(request)
    matrix, noise, noises = None, None, None
    if isinstance(problem, SDE):
        rhs = tracer.of_states("drift", problem.drift, request.binding(problem.drift))
        noise, noises = _trace_noise(problem, request, tracer)
    else:
        assert isinstance(problem, ODE)
        rhs = tracer.of_states("rhs", problem.rhs, request.binding(problem.rhs))
        if (weights := problem.compact_mass) is not None:
            if problem.is_complex:
                weights = np.tile(weights, 2) if weights.ndim == 1 else np.kron(np.eye(2), weights)
            matrix, rhs = mass.reduced(weights, rhs)
    events = [trace_event(name, event, request, tracer) for name, event in request.events.items()]
    summaries = tuple(_trace_summary(name, summary, request, tracer) for name, summary in request.summaries.items())
    initial = None
    if request.initial is not None:
        computed = tracer.of_states("the initial values", request.initial, request.binding(request.initial))
        is_given = [name in request.overridden for name in problem.states] + [False] * problem.hidden.size
        initial = pack([(state(size) if is_given[i] else computed, i) for i in range(size)])
    system = System(rhs, request.dtype, noise, noises, matrix)
    compiled_in = tuple(sorted({name for trace in tracer.traces for name in trace.compiled_in}))
    return _assemble(system, tuple(events), summaries, initial, compiled_in, request.varied), tracer.traces


def _trace_noise(problem: SDE, request: Request, tracer: Tracer) -> tuple[Node, int | None]:
    """The diffusion, and its number of columns unless it is a diagonal."""
    size, binding = problem.u0.size, request.binding(problem.diffusion)
    node, shape = tracer("diffusion", problem.diffusion, binding, or_complex=problem.is_complex)
    is_vector = shape == (size,) or size == math.prod(shape) == 1
    if not is_vector and (len(shape) != 2 or shape[0] != size):
        raise ValueError(f"diffusion must return {size} values or a matrix of {size} rows, not shape {shape}")
    if problem.is_complex:
        node = concat([node, const(np.zeros(node.size))]) if node.size == math.prod(shape) else node
        if not is_vector:
            return node, shape[1]
        zero = (const(0), 0)  # the two parts of a state share its noise
        return pack([(node, i) if i % size == j else zero for i in range(2 * size) for j in range(size)]), size
    if is_vector:
        return node, None
    if shape[1] == size and all(x.equals(0) for i, x in enumerate(scalarize([node])[0]) if i % (size + 1)):
        return gather(node, range(0, node.size, size + 1)), None
    return node, shape[1]


def _trace_summary(name: str, summary: Summary, request: Request, tracer: Tracer) -> TracedSummary:
    if summary.of is None:
        node, shape = gather(state(request.problem.size), range(len(request.u0))), request.problem.u0.shape
    else:
        node, shape = tracer(f"the summary {name!r}", summary.of, request.binding(summary.of), or_complex=True)
    if node.size > math.prod(shape) and summary.kind not in ("mean", "integral", "moments"):
        raise TypeError(
            f"summaries[{name!r}]: complex numbers have no {summary.kind}; give an expression such as "
            "`lambda t, u: abs(u)`"
        )
    if (observed := request.observed.get(name)) is None:
        return TracedSummary(summary.kind, node, shape, summary.window is not None)
    if observed.width != node.size:
        raise ValueError(
            f"summaries[{name!r}]: the expression has {node.size} values at a save, but observed has {observed.width}; "
            "give saves x values, or trajectories x saves x values"
        )
    return TracedSummary(summary.kind, node, (), False, _shares(observed))


def _shares(observed: Observed) -> tuple[bool, bool]:
    return observed.values.shape[1] == 1, observed.weights.shape[1] == 1


@functools.lru_cache(maxsize=64)
def _assemble(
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

    def widened(expression: Node) -> Node:
        return vectorize(substitute([expression], {state(size): gather(whole, range(size))}))[0]

    noise, matrix = system.noise, system.mass
    if noise is not None:
        noise = concat([widened(noise), *[const(np.zeros(extra * (system.noises or 1)))][:extra]])
    if matrix is not None:
        square = np.eye(whole.size)
        square[:size, :size] = matrix.values.reshape(size, size)
        matrix = const(square)
    rhs = concat([widened(system.rhs), *map(widened, integrands.values())])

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
