"""Traces a user's function into a graph, and checks the graph against the function."""

from __future__ import annotations

import dataclasses
import dis
import math
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from solvers.errors import TraceError
from solvers.memo import Memo
from solvers.signatures import Binding, Declared, ModelFunction
from solvers.tracing import branches, checking
from solvers.tracing.graph import Node, cast, gather, variable
from solvers.tracing.operations import REAL
from solvers.tracing.parameter import Parameter, arguments, copied, nested
from solvers.tracing.rebinding import rebind
from solvers.tracing.values import from_node, shape_of, to_node
from solvers.validation import Array

TIME = variable("model_time")
_OURS_OR_NUMPYS = (str(Path(__file__).parents[1]), str(Path(np.__file__).parent))
_CHECKED = Memo[tuple[checking.Checked, ModelFunction]]()  # the function keeps its address in the key alive


def state(size: int) -> Node:
    return variable("model_state", REAL, size)


class Trace(NamedTuple):
    role: str
    function: ModelFunction
    binding: Binding
    own: Mapping[str, Parameter]
    node: Node


@dataclass(frozen=True)
class Tracer:
    """Traces functions of `(t, u, **parameters)` for one solve, whose inputs give the points to check them at."""

    u0: Array  # states, or states x trajectories
    tspan: tuple[Any, Any]  # numbers, or one for each trajectory
    parameters: Mapping[str, Parameter]
    hidden: int = 0  # states after those of `u0`
    own: Mapping[str, Parameter] = field(default_factory=dict)
    traces: list[Trace] = field(default_factory=list)  # all that were checked

    def __call__(
        self, role: str, function: ModelFunction, takes: Sequence[str] | Binding, size: int | None = None
    ) -> tuple[Node, tuple[int, ...]]:
        """The function's result in terms of `TIME`, `state` and the parameters' nodes, and its shape.

        `size` is how many values it must return.
        """
        binding = takes if isinstance(takes, Binding) else Binding({name: name for name in takes})
        parameters = self._used(binding, self.own)
        error: Exception | None = None
        for reading in _readings(parameters):
            try:
                node, shape = self._trace(function, binding, reading)
            except Exception as failure:
                error = TraceError(f"cannot translate {role}{_users_line(failure)}: {failure}")
                error.__cause__ = failure
                if isinstance(failure, (TypeError, LookupError, ValueError, AttributeError)):
                    continue
                break
            if size in (None, math.prod(shape)):
                if not isinstance(function, Declared):
                    self.traces.append(Trace(role, function, binding, self.own, node))
                    self._check_if_new(self.traces[-1], parameters)
                return node, shape
            error = ValueError(f"{role} returned {math.prod(shape)} values, but must return {size}")
        assert error is not None
        raise error

    def with_parameters(self, own: Mapping[str, Parameter]) -> Tracer:
        """For a function that gets these arguments from elsewhere than the solve's parameters."""
        return dataclasses.replace(self, own=own)

    def detached(self) -> Tracer:
        """For tracing later, whatever becomes of the caller's arrays and dictionaries meanwhile."""
        parameters = {
            name: Parameter(copied(p.example), p.form, None if p.rows is None else p.rows.copy(), p.fields)
            for name, p in self.parameters.items()
        }
        return dataclasses.replace(self, u0=self._starts()[0][:, :1].copy(), parameters=parameters)

    def seen_by(self, function: ModelFunction) -> int:
        """How many of the solver's states a function takes, and returns if it is an action."""
        return len(self.u0) + (self.hidden if isinstance(function, Declared) else 0)

    def check(self, trace: Trace) -> None:
        """Refuse the trace if it differs from its function."""
        parameters = self._used(trace.binding, trace.own)
        rows = {p.node: p.rows for p in parameters.values() if p.node is not None and p.rows is not None}
        points = checking.points_across(*self._starts(), rows.values())
        expected = np.array([self._expected(trace, parameters, point) for point in points])
        leaves = {
            leaf: np.array([checking.at_row(x, point.row) for point in points]) if x.shape[1] > 1 else x.T
            for leaf, x in rows.items()
        }
        leaves[TIME] = np.array([[point.t] for point in points])
        leaves[state(len(self.u0) + self.hidden)] = np.pad([point.u for point in points], ((0, 0), (0, self.hidden)))
        checking.compare(trace.role, trace.node, leaves, expected, points)

    def _used(self, binding: Binding, own: Mapping[str, Parameter]) -> dict[str, Parameter]:
        used = {name: own[name] if name in own else self.parameters[name] for name in binding.parameters}
        return used | {name: self.parameters[name] for p in used.values() for name in p.fields}

    def _starts(self) -> tuple[Array, Array, Array]:
        t0, t1 = (np.reshape(t, (1, -1)) for t in self.tspan)
        return self.u0.reshape(len(self.u0), -1), t0, t1

    def _trace(
        self, function: ModelFunction, binding: Binding, parameters: Mapping[str, Parameter]
    ) -> tuple[Node, tuple[int, ...]]:
        u = gather(state(len(self.u0) + self.hidden), range(self.seen_by(function)))
        shapes: set[tuple[int, ...]] = set()
        raised: list[Exception] = []

        def run() -> Node | None:
            try:
                callee, values = function, arguments(parameters, binding.parameters, _traced)
                if not isinstance(function, Declared):
                    callee, values = rebind(function), {name: rebind(value) for name, value in values.items()}
                result = binding.partial(callee, values)(from_node(TIME, ()), from_node(u, (u.size,)))
            except Exception as error:
                if not (branches.in_branch() and _raised_by_user(error)):
                    raise
                raised.append(error)
                return None  # a guard such as `if x < 0: raise` fails only the trajectories that meet it
            if result is None and branches.in_branch():
                raise TypeError(
                    "a branch returns nothing, so it returned None; give each `if` that returns an `else` that does"
                )
            if result is None:
                raise TypeError("it returned None; return the values instead of storing them")
            shapes.add(shape_of(result))
            if len(shapes) > 1:
                raise ValueError(f"its branches return different shapes: {sorted(shapes)}")
            if 0 in shape_of(result):
                raise ValueError("it returned no values")
            return cast(to_node(result), REAL)

        node = branches.explore(run)
        if node is None:
            raise raised[0]
        return node, shapes.pop()

    def _check_if_new(self, trace: Trace, parameters: Mapping[str, Parameter]) -> None:
        """A model that must be traced at every solve is checked again only for another graph or other values."""
        facts = [p.example if p.form is None else p.form for p in parameters.values()]
        if not all(isinstance(p.example, (str, bool, type(None))) for p in parameters.values() if p.form is None):
            self.check(trace)
            return
        key = (id(trace.function), trace.node, len(self.u0), *trace.binding[1:], *trace.binding.named.items(), *facts)
        checked, _ = _CHECKED.get(key) or _CHECKED.keep(key, (checking.Checked(), trace.function))
        inputs = [*self._starts(), *(p.rows for p in parameters.values() if p.rows is not None)]
        checked.ensure(inputs, lambda: self.check(trace))

    def _expected(self, trace: Trace, parameters: Mapping[str, Parameter], point: checking.Point) -> Array:
        """What the function itself gives; NaN outside its domain."""
        for as_array in (False, True):
            try:
                with np.errstate(all="ignore"):
                    values = arguments(parameters, trace.binding.parameters, lambda p: p.plain(point.row, as_array))  # noqa: B023
                    result = trace.binding.partial(trace.function, values)(np.float64(point.t), point.u.copy())
                    numbers = np.asarray(result).ravel()
                    if numbers.size == trace.node.size and numbers.dtype.kind != "c":
                        return numbers.astype(float)
            except Exception:
                continue
        return np.full(trace.node.size, np.nan)


def _readings(parameters: Mapping[str, Parameter]) -> Iterator[Mapping[str, Parameter]]:
    """The parameters as they are written, then in the forms to try if the function cannot take them so.

    A list may be meant as an array, as in `-k * u`. An integer that is a count must be compiled in.
    """
    yield parameters
    arrays = {name: p._replace(form=p.form.as_array()) for name, p in parameters.items() if p.form}
    fixed = {name: Parameter(p.example) for name, p in parameters.items() if p.form and p.may_be_compiled_in}
    has_lists = any(p.form.nesting for p in parameters.values() if p.form)
    if has_lists:
        yield {**parameters, **arrays}
    if fixed:
        yield {**parameters, **fixed}
    if fixed and has_lists:
        lists = {
            name: Parameter(np.array(p.example)) for name, p in fixed.items() if isinstance(p.example, (list, tuple))
        }
        yield {**parameters, **arrays, **fixed, **lists}


def _traced(parameter: Parameter) -> Any:
    form, node = parameter.form, parameter.node
    if form is None or node is None:
        return parameter.example
    return nested(from_node(node, form.shape, form.kind), form.nesting, lambda number: number)


def _raised_by_user(error: Exception) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or last.tb_frame.f_code.co_filename.startswith(_OURS_OR_NUMPYS):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _users_line(error: BaseException) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_OURS_OR_NUMPYS)]
    own = [frame for frame in frames if "-packages" not in frame.filename] or frames
    if not own:
        return ""
    cause = f" ({error.__cause__})" if isinstance(error.__cause__, TypeError) else ""
    return f" at {Path(own[-1].filename).name}, line {own[-1].lineno}, `{own[-1].line}`{cause}"
