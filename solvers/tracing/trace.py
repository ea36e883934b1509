"""Traces a user's function into a graph, and checks the graph against the function."""

from __future__ import annotations

import copy
import dataclasses
import dis
import math
import numbers
import random
import traceback
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from solvers.errors import TraceError
from solvers.signatures import Binding, Declared
from solvers.tracing import branches
from solvers.tracing.formula import Formula
from solvers.tracing.graph import Node, cast, gather, given, ordered, variable
from solvers.tracing.interpreter import evaluate
from solvers.tracing.operations import REAL
from solvers.tracing.rebinding import rebind
from solvers.tracing.values import from_node, shape_of, to_node
from solvers.validation import Array

TIME = variable("model_time")
_OURS_OR_NUMPYS = (str(Path(__file__).parents[1]), str(Path(np.__file__).parent))
_VERIFIED: weakref.WeakSet[Node] = weakref.WeakSet()


def state(size: int) -> Node:
    return variable("model_state", REAL, size)


class Parameter(NamedTuple):
    """A parameter as a model sees it. Anything but numbers has no node and is passed as it is."""

    example: Any  # the first trajectory's value
    form: tuple[str, tuple[int, ...], bool] | None = None  # of numbers: the name, the shape and whether they are shared

    @classmethod
    def numeric(cls, name: str, example: Any, shared: bool) -> Parameter:
        return cls(example, (name, np.shape(example), shared))

    @property
    def node(self) -> Node | None:
        if self.form is None:
            return None
        name, shape, shared = self.form
        return given(f"param:{name}", REAL, math.prod(shape), shared)

    @property
    def may_be_compiled_in(self) -> bool:
        """Whether tracing may read its value: it is not numbers, or it could be a count or an index."""
        if self.form is None:
            return True
        return self.form[2] and type(self.example) is not float and np.asarray(self.example).dtype.kind in "biu"


@dataclass(frozen=True)
class Tracer:
    """Traces functions of `(t, u, **parameters)` for one problem."""

    u0: Array  # with the hidden states
    tspan: tuple[float, float]
    parameters: Mapping[str, Parameter]
    hidden: int = 0

    def __call__(
        self, role: str, function: Callable[..., Any], takes: Sequence[str] | Binding
    ) -> tuple[Node, tuple[int, ...]]:
        """The function's result in terms of `TIME`, `state` and the parameters' nodes, and its shape."""
        binding = takes if isinstance(takes, Binding) else Binding({name: name for name in takes})
        parameters = {name: self.parameters[name] for name in binding.parameters}
        if isinstance(function, Formula):
            values = {name: p.example if p.node is None else p.node for name, p in parameters.items()}
            node = cast(function.bound(values), REAL)
            return node, () if node.size == 1 else (node.size,)
        try:
            node, shape = self._trace_with_fewest_constants(function, binding, parameters)
        except Exception as error:
            raise TraceError(f"cannot translate {role}{_users_line(error)}: {error}") from error
        if node not in _VERIFIED and not isinstance(function, Declared):
            self._verify(role, function, binding, parameters, node)
            _VERIFIED.add(node)
        return node, shape

    def detached(self) -> Tracer:
        """For tracing later, whatever becomes of the caller's arrays and dictionaries meanwhile."""
        parameters = {name: p._replace(example=_copied(p.example)) for name, p in self.parameters.items()}
        return dataclasses.replace(self, parameters=parameters)

    def seen_by(self, function: Callable[..., Any] | None) -> int:
        """How many states a function takes, and returns if it is an action."""
        return self.u0.size - (0 if isinstance(function, Declared) else self.hidden)

    def _trace_with_fewest_constants(
        self, function: Callable[..., Any], binding: Binding, parameters: Mapping[str, Parameter]
    ) -> tuple[Node, tuple[int, ...]]:
        try:
            return self._trace(function, binding, parameters)
        except (TypeError, IndexError, ValueError):
            fixed = {name: Parameter(p.example) for name, p in parameters.items() if p.form and p.may_be_compiled_in}
            if not fixed:
                raise
        return self._trace(function, binding, {**parameters, **fixed})

    def _trace(
        self, function: Callable[..., Any], binding: Binding, parameters: Mapping[str, Parameter]
    ) -> tuple[Node, tuple[int, ...]]:
        callee = function if isinstance(function, Declared) else rebind(function)
        u = gather(state(self.u0.size), range(self.seen_by(function)))
        shapes: set[tuple[int, ...]] = set()
        raised: list[Exception] = []

        def run() -> Node | None:
            arguments = {
                name: rebind(p.example) if (node := p.node) is None else from_node(node, np.shape(p.example))
                for name, p in parameters.items()
            }
            try:
                result = binding.call(callee, from_node(TIME, ()), from_node(u, (u.size,)), arguments)
            except Exception as error:
                if not (branches.in_branch() and _raised_by_user(error)):
                    raise
                raised.append(error)
                return None  # a guard such as `if x < 0: raise` fails only the trajectories that meet it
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

    def _verify(
        self, role: str, function: Callable[..., Any], binding: Binding, parameters: Mapping[str, Parameter], node: Node
    ) -> None:
        draw = random.Random(0).uniform  # np.random is slow to import
        start, end = self.tspan
        known = {p.node: p.example for p in parameters.values() if p.node is not None}
        for spread in (0.0, 0.1, 0.9):
            t = np.float64(start + (end - start) * spread * draw(0, 1))
            u = self.u0 + spread * (np.abs(self.u0) + 0.1) * np.array([draw(-0.5, 1) for _ in self.u0])
            try:
                with warnings.catch_warnings(action="ignore"):
                    arguments = {name: _as_called(p) for name, p in parameters.items()}
                    expected = np.asarray(
                        binding.call(function, t, u[: self.seen_by(function)].copy(), arguments), float
                    ).ravel()
            except (ArithmeticError, ValueError, AssertionError, RuntimeError, TypeError, IndexError):
                continue  # the point is outside the model's domain
            found, *parts = evaluate([node, *ordered([node])], {**known, TIME: t, state(u.size): u})
            # Sums may be taken in another order, so allow for rounding in the largest term.
            largest = max(np.max(np.abs(part), where=np.isfinite(part), initial=0.0) for part in map(np.float64, parts))
            agree = np.isclose(found, expected, rtol=1e-6, atol=1e-13 * largest) | ~np.isfinite(expected)
            if not agree.all():
                i = int(np.argmin(agree))
                raise TraceError(
                    f"the translation of {role} gives {np.ravel(found)[i]:.9g} for value {i} at t = {t:.6g}, but the "
                    f"function gives {expected[i]:.9g}. It must depend on its arguments alone (no random numbers, no "
                    "state kept between calls) and not test their types"
                )


def _copied(value: Any) -> Any:
    if type(value) is float:
        return value
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):  # it holds a module or an open file
        return value


def _as_called(parameter: Parameter) -> Any:
    example = parameter.example
    if parameter.form is None or isinstance(example, numbers.Integral):
        return example
    return np.array(example) if np.ndim(example) else np.float64(example)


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
