"""What a tool may ask about a problem without solving it. The harness looks into a traced model through this alone."""

from __future__ import annotations

import copy
import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from solvers.api import prepare
from solvers.events import Event
from solvers.fields import fields_of
from solvers.model import trace_model
from solvers.problem import ODE, SDE, event_functions
from solvers.request import Request
from solvers.signatures import REQUIRED, parameter_defaults, signature_of
from solvers.stepping.timetable import timetable_of
from solvers.summaries import ALONG_PATH
from solvers.traced_model import Model
from solvers.tracing.graph import Node, apply, const, fold, ordered, substitute
from solvers.tracing.operations import COMPARISONS, HOST_TYPES, MEANING, REAL, Op
from solvers.tracing.quotients import as_divisions
from solvers.tracing.scalarize import scalar_cost, scalarize
from solvers.tracing.sparse_jacobian import sparse_jacobian
from solvers.tracing.trace import TIME, state
from solvers.validation import Array

__all__ = [
    "ALONG_PATH",
    "REQUIRED",
    "Inspection",
    "Operation",
    "Scalars",
    "defaults_of",
    "digest_of",
    "digest_of_model",
    "event_rows",
    "events_of",
    "kind_of",
    "parameter_defaults",
    "reads_time_as_state",
]

Operation = Callable[..., Any]


def events_of(problem: ODE | SDE, extras: Mapping[str, Any]) -> dict[str, Event]:
    """The problem's own events, then those of the arguments `extras`."""
    return {**problem.events, **(extras.get("events") or {})}


def kind_of(event: Event) -> str:
    """`"timed"`, `"crossing"` or `"whenever"`."""
    if event.times is not None:
        return "timed"
    return "whenever" if event.is_test else "crossing"


def event_rows(event: Event, rows: Array | int) -> Event:
    """`event` for these trajectories, if each has its own times."""
    if event.times is None or event.times.ndim == 1:
        return event
    part = copy.copy(event)
    part.times, part.source = event.times[rows], None
    part.values = {name: values[rows] for name, values in event.values.items()}
    return part


def defaults_of(problem: ODE | SDE, extras: Mapping[str, Any]) -> dict[str, Any]:
    """Every name that `params` may set, with its default or `REQUIRED`."""
    defaults = dict.fromkeys(problem.parameter_names, REQUIRED) | problem.params
    functions = event_functions(events_of(problem, extras).values())
    functions += [(summary.of, ()) for summary in (extras.get("summaries") or {}).values() if summary.of]
    for function, filled in functions:
        for name, default in problem.arguments(signature_of(function, "function"), ()).items():
            if name not in filled and defaults.get(name, REQUIRED) is REQUIRED:
                defaults[name] = default
    return defaults | {path: x for name, value in defaults.items() for path, x in fields_of(name, value).items()}


def digest_of(value: Any) -> str:
    """Of graphs, arrays and plain values, in any nest of containers. It is the same in every process."""
    if isinstance(value, Node):
        (digest,) = fold([value], lambda x, args: digest_of(repr((x.op.value, x.attr, x.dtype, x.size, args))))
        return str(digest)
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        value = [digest_of(part) for part in value]
    return hashlib.sha256(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()).hexdigest()


def digest_of_model(request: Request, model: Model) -> str:
    """Of the traced equations and the arrays that they read. It follows imported helpers and data, but not comments."""
    arrays = {name: x for name, x in request.values.items() if request.is_shared(name) and x.size > 1}
    return digest_of((model, arrays, request.problem.hidden))


class Inspection:
    """A solve's model, traced and not compiled. Making one raises what `prepare` would for its arguments."""

    def __init__(self, problem: ODE | SDE, **arguments: Any) -> None:
        bound = inspect.signature(prepare).bind(problem, **arguments)
        bound.apply_defaults()
        self._request = Request(problem, bound.arguments)
        timetable_of(self._request)
        self._model = trace_model(self._request)
        self._state = state(self._model.system.size)

    @property
    def digest(self) -> str:
        """Of the model, with the values of its parameters and its initial state."""
        return digest_of((digest_of_model(self._request, self._model), self._request.values, self._request.u0))

    @property
    def reads_time(self) -> bool:
        return TIME in self._nodes

    @property
    def reads_state(self) -> bool:
        return self._state in ordered([self._model.system.rhs])

    @property
    def operations(self) -> int:
        """About how many the right-hand side has."""
        return scalar_cost([self._model.system.rhs])

    def rhs(self) -> Scalars:
        return self._scalars([self._model.system.rhs])

    def actions(self) -> dict[str, Scalars]:
        """The new state after each event that has an action."""
        traced = zip(self._request.events, self._model.events, strict=True)
        return {name: self._scalars([event.action]) for name, event in traced if event.action is not None}

    def conditions(self) -> dict[str, Scalars]:
        """What crosses zero at each event that has a condition."""
        traced = zip(self._request.events, self._model.events, strict=True)
        return {name: self._scalars([event.condition]) for name, event in traced if event.condition is not None}

    def jacobian(self) -> tuple[list[int], list[int], Scalars]:
        """The rows, columns and values of the nonzero derivatives of `rhs` by the state."""
        entries = sparse_jacobian(self._model.system.rhs, [self._state])
        if entries is None:
            return [], [], Scalars([])
        return entries.rows.tolist(), entries.columns.tolist(), self._scalars([entries.values])

    @property
    def mass(self) -> Array | None:
        """The singular matrix that goes with `rhs`. A regular one is already divided out of it."""
        system = self._model.system
        return None if system.mass is None else system.mass.values.reshape(system.size, system.size)

    def forcing(self) -> tuple[Scalars, Scalars]:
        """What depends on time alone: the levels that change at each jump or kink, and the terms that states meet."""
        of_time: set[Node] = {TIME}
        of_state: set[Node] = {self._state}
        levels, terms = [], []
        for node in self._nodes:
            if not of_state.isdisjoint(node.args):
                of_state.add(node)
                terms += [arg for arg in node.args if arg in of_time]
            elif not of_time.isdisjoint(node.args):
                of_time.add(node)
                levels += _levels(node)
        terms += [root for root in self._roots if root in of_time]
        return self._scalars(levels), self._scalars([term for term in dict.fromkeys(terms) if term.dtype == REAL])

    @property
    def _roots(self) -> list[Node]:
        conditions = [event.condition for event in self._model.events if event.condition is not None]
        return [self._model.system.rhs, *conditions]

    @functools.cached_property
    def _nodes(self) -> list[Node]:
        return ordered(self._roots)

    def _scalars(self, outputs: Sequence[Node]) -> Scalars:
        values = self._request.values
        shared = [node for node in ordered(outputs) if node.op == Op.INPUT and node.shared]
        # Any other input is an end of a summary's window, which is a stop in any case.
        constants = {node: const(values.get(node.name.removeprefix("param:"), 0.0)) for node in shared}
        plain = as_divisions(substitute(outputs, constants))
        return Scalars([scalar for output in scalarize(plain) for scalar in output])


def _levels(node: Node) -> list[Node]:
    """Piecewise constant values that change wherever `node` jumps or has a kink."""
    if node.op in COMPARISONS:
        return [node.args[0] < node.args[1]] if node.op in (Op.EQ, Op.NE) else [node]
    if node.op == Op.FLOOR:
        return [node]
    if node.op == Op.FMOD:
        return [apply(Op.FLOOR, node.args[0] / node.args[1])]
    if node.op in (Op.ABS, Op.COPYSIGN):
        return [node.args[-1] < 0]
    return [node.args[0] < node.args[1]] if node.op in (Op.MAXIMUM, Op.MINIMUM, Op.FMAX, Op.FMIN) else []


class Scalars:
    """Expressions of single numbers, to be evaluated with any library. Shared parameters are constants in them."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        self._outputs = outputs

    def __len__(self) -> int:
        return len(self._outputs)

    def evaluate(self, t: Any, u: Any, swept: Mapping[str, Any], operation: Operation | None = None) -> list[Any]:
        """The values, from `operation(name, *operands)`, or else from NumPy.

        The names are those of `solvers.tracing.operations.MEANING`. `const` gets a NumPy scalar or table, `cast` a
        value and a NumPy type, and `take` a table and an index.
        """
        operate = operation or _with_numpy

        def rule(node: Node, args: list[Any]) -> Any:
            if node.op == Op.VARIABLE:
                return t if node is TIME else u if node.size > 1 else u[0]
            if node.op == Op.INPUT:
                return swept[node.name.removeprefix("param:")]
            if node.op == Op.CONST:
                return operate("const", node.values if node.size > 1 else node.values[0])
            if node.op == Op.GATHER:
                return args[0][node.picks[0]]
            return operate("cast", args[0], HOST_TYPES[node.dtype]) if node.op == Op.CAST else operate(node.op, *args)

        with np.errstate(all="ignore"):
            return fold(self._outputs, rule)


def _with_numpy(name: str, *operands: Any) -> Any:
    if name == "const":
        return operands[0]
    if name == "cast":
        return np.asarray(operands[0]).astype(operands[1])
    return np.take(operands[0], operands[1], mode="clip") if name == "take" else MEANING[Op(name)](*operands)


def reads_time_as_state(problem: ODE | SDE, inspection: Inspection) -> bool:
    """Whether the model looks written for the other order of time and state, with names that do not show it."""
    function = problem.rhs if isinstance(problem, ODE) else problem.drift
    first, second = signature_of(function, "rhs").leading
    if not problem.tfirst or first in ("t", "time") or second in ("y", "u", "state", "_"):  # as in dy/dx = f(x)
        return False
    return inspection.reads_time and not inspection.reads_state
