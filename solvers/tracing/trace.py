"""Traces a user's function into a graph, and checks the graph against the function."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import functools
import math
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from solvers.errors import TraceError
from solvers.memo import Memo
from solvers.rows import as_pairs, from_pairs
from solvers.signatures import Binding, Declared, ModelFunction
from solvers.tracing import branches, checking, libraries
from solvers.tracing.adopting import adopt, as_kind, is_complex, shape_of
from solvers.tracing.conversion import from_parts, from_value, to_node, to_parts
from solvers.tracing.graph import Node, cast, concat, const, gather, variable
from solvers.tracing.operations import REAL
from solvers.tracing.parameter import Form, Parameter, arguments, copied, nested, readings
from solvers.tracing.rebinding import rebind
from solvers.validation import Array

TIME = variable("model_time")
_OURS_OR_NUMPYS = (str(Path(__file__).parents[1]), str(Path(np.__file__).parent))
_COMPLEX_RESULT = "complex result"
_CHECKED = Memo[tuple[checking.Checked, ModelFunction]]()  # the function keeps its address in the key alive


def state(size: int) -> Node:
    return variable("model_state", REAL, size)


class Trace(NamedTuple):
    role: str
    function: ModelFunction
    binding: Binding
    own: Mapping[str, Parameter]
    node: Node
    is_complex: bool
    reads_values: bool  # of parameters that are otherwise inputs, so that it holds for these values alone
    compiled_in: frozenset[str]  # all parameters whose values are in the graph


@dataclass(frozen=True)
class Tracer:
    """Traces functions of `(t, u, **parameters)` for one solve, whose inputs give the points to check them at.

    Complex values are pairs: a node has all the real parts, then all the imaginary parts.
    """

    u0: Array  # states, or states x trajectories
    tspan: tuple[Any, Any]  # numbers, or one for each trajectory
    parameters: Mapping[str, Parameter]
    hidden: int = 0  # states after those of `u0`
    is_complex: bool = False
    own: Mapping[str, Parameter] = field(default_factory=dict)
    traces: list[Trace] = field(default_factory=list)  # all that were checked

    def __call__(
        self,
        role: str,
        function: ModelFunction,
        takes: Sequence[str] | Binding,
        size: int | None = None,
        *,
        or_complex: bool = False,
    ) -> tuple[Node, tuple[int, ...]]:
        """The function's result in terms of `TIME`, `state` and the parameters' nodes, and its shape.

        `size` is how many values it must return.
        """
        binding = takes if isinstance(takes, Binding) else Binding({name: name for name in takes})
        parameters = self._used(binding, self.own)
        error: Exception | None = None
        for reading in readings(parameters):
            try:
                node, shape = self._trace(function, binding, reading)
            except Exception as failure:
                error = TraceError(f"cannot translate {role}{_users_line(failure)}: {failure}")
                error.__cause__ = failure
                if isinstance(failure, (TypeError, LookupError, ValueError, AttributeError)):
                    continue
                break
            if size not in (None, math.prod(shape)):
                error = ValueError(f"{role} returned {math.prod(shape)} values, but must return {size}")
                continue
            is_complex = node.size > math.prod(shape)
            if is_complex and not or_complex:
                remedy = "" if self.is_complex else ", or make the problem's u0 complex: np.array(u0, complex)"
                raise TraceError(f"{role} returned complex numbers, but must be real; take .real or abs(){remedy}")
            if not isinstance(function, Declared):
                fixed = frozenset(name for name in parameters if reading[name].form is None)
                reads_values = any(not parameters[name].may_be_compiled_in for name in fixed)
                self.traces.append(Trace(role, function, binding, self.own, node, is_complex, reads_values, fixed))
                self._check_if_new(self.traces[-1], parameters)
            return node, shape
        assert error is not None
        raise error

    def of_states(self, role: str, function: ModelFunction, binding: Binding) -> Node:
        """A result with a value for each state, as the solver keeps states. An action leaves hidden ones alone."""
        seen, whole = self._seen_by(function), self._state
        node, _ = self(role, function, binding, seen // 2 if self.is_complex else seen, or_complex=self.is_complex)
        if node.size < seen:
            node = concat([node, const(np.zeros(node.size))])
        return node if seen == whole.size else concat([node, gather(whole, range(seen, whole.size))])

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
        leaves[self._state] = np.pad([point.u for point in points], ((0, 0), (0, self.hidden)))
        checking.compare(trace.role, trace.node, leaves, expected, points)

    @property
    def _state(self) -> Node:
        return state(len(self.u0) + self.hidden)

    def _seen_by(self, function: ModelFunction) -> int:
        return len(self.u0) + (self.hidden if isinstance(function, Declared) else 0)

    def _used(self, binding: Binding, own: Mapping[str, Parameter]) -> dict[str, Parameter]:
        used = {name: own[name] if name in own else self.parameters[name] for name in binding.parameters}
        return used | {name: self.parameters[name] for p in used.values() for name in p.fields}

    def _starts(self) -> tuple[Array, Array, Array]:
        t0, t1 = (np.reshape(t, (1, -1)) for t in self.tspan)
        return self.u0.reshape(len(self.u0), -1), t0, t1

    def _trace(
        self, function: ModelFunction, binding: Binding, parameters: Mapping[str, Parameter]
    ) -> tuple[Node, tuple[int, ...]]:
        u = gather(self._state, range(self._seen_by(function)))
        count, kind = (u.size // 2, np.complex128) if self.is_complex else (u.size, np.float64)
        u_form = Form("u", (count,), False, kind)
        shapes: set[tuple[int, ...]] = set()
        raised: list[Exception] = []

        def run() -> Node | None:
            try:
                callee, values = function, arguments(parameters, binding.parameters, _traced)
                if not isinstance(function, Declared):
                    callee, values = rebind(function), {name: rebind(value) for name, value in values.items()}
                result = binding.partial(callee, values)(from_value(TIME, ()), _as_value(u, u_form))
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
            if len(shapes) > 1 and any(math.prod(shape) != 1 for shape in shapes):  # a number may stand for [number]
                raise ValueError(f"its branches return different shapes: {sorted(shapes)}")
            if 0 in shape_of(result):
                raise ValueError("it returned no values")
            if is_complex(result):
                branches.learn(_COMPLEX_RESULT)  # so that all paths return pairs
            if _COMPLEX_RESULT in branches.current().lessons:
                return concat(to_parts(result))
            return cast(to_node(result), REAL)

        node = branches.explore(run)
        if node is None:
            raise raised[0]
        return node, max(shapes, key=len)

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
        u = from_pairs(point.u) if self.is_complex else point.u
        for as_array in (False, True):
            plain = functools.partial(Parameter.plain, row=point.row, as_array=as_array)
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                call = trace.binding.partial(trace.function, arguments(parameters, trace.binding.parameters, plain))
                numbers = np.asarray(call(np.float64(point.t), u.copy())).ravel()
                numbers = as_pairs(numbers.astype(complex)) if trace.is_complex else numbers
                if numbers.size == trace.node.size and numbers.dtype.kind != "c":
                    return numbers.astype(float)
        return np.full(trace.node.size, np.nan)


def _traced(parameter: Parameter) -> Any:
    form, node = parameter.form, parameter.node
    return parameter.example if form is None or node is None else _as_value(node, form)


def _as_value(node: Node, form: Form) -> Any:
    if form.is_complex:
        real, imag = (gather(node, half) for half in np.arange(node.size).reshape(2, -1))
        array = from_parts(real, imag, form.shape, form.kind)
    else:
        array = from_value(node, form.shape, form.kind)
    if form.nesting == (np.matrix,):
        matrix = adopt(np.zeros(form.shape, form.kind).view(np.matrix))
        matrix[...] = array
        return matrix
    return nested(array, form.nesting, lambda number: as_kind(number, form.kind))


def _raised_by_user(error: Exception) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or last.tb_frame.f_code.co_filename.startswith(_OURS_OR_NUMPYS):
        return False
    if libraries.is_library(type("Probe", (), {"__module__": last.tb_frame.f_globals.get("__name__", "")})):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _users_line(error: BaseException) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_OURS_OR_NUMPYS)]
    own = [frame for frame in frames if "-packages" not in frame.filename] or frames
    if not own:
        return ""
    cause = f" ({error.__cause__})" if isinstance(error.__cause__, TypeError) else ""
    return f" at {Path(own[-1].filename).name}, line {own[-1].lineno}, `{own[-1].line}`{cause}"
