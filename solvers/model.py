"""Traces a solve's functions into a `Model`, unless they are those of an earlier solve."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from solvers.errors import warn
from solvers.exponents import with_whole_exponents
from solvers.memo import Memo
from solvers.methods import mass
from solvers.methods.system import System
from solvers.observations import Observed
from solvers.problem import ODE, SDE
from solvers.request import Request
from solvers.sensitivities import with_sensitivities
from solvers.summaries import Summary
from solvers.traced_events import trace_event
from solvers.traced_model import Model, TracedSummary, assemble
from solvers.tracing.checking import Checked
from solvers.tracing.graph import Node, concat, const, gather, pack
from solvers.tracing.scalarize import scalarize
from solvers.tracing.snapshot import Snapshot, snapshot
from solvers.tracing.trace import Trace, Tracer, state
from solvers.validation import Array

_TRACED = Memo[tuple[Model, list[Trace], Checked, Snapshot]]()
_DRIFT = 0.1  # an optimiser leaves the checked range at every step, and a check takes longer than its solve


def trace_model(request: Request, for_these_values: bool = False) -> Model:
    """`for_these_values` allows a model that is quicker for the request's parameters, and wrong for others."""
    model = trace_without_sensitivities(request)
    model = with_whole_exponents(model, request.values) if for_these_values else model
    return with_sensitivities(model, request.independents) if request.independents else model


def trace_without_sensitivities(request: Request) -> Model:
    """The model is traced unless a snapshot proves that it is the same as in an earlier solve."""
    objects, facts = _read_by_tracing(request)
    before = snapshot(objects)
    if before and (known := _TRACED.get((before.key, facts))):
        model, traces, checked, _ = known
        if traces:
            checked.ensure(_numbers(request), lambda: _check(request, traces), _DRIFT if request.varied else 0)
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
    return assemble(system, tuple(events), summaries, initial, compiled_in, request.varied), tracer.traces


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
