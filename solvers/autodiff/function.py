"""What the user calls. A framework is imported only when its arrays arrive."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from solvers.api import prepare
from solvers.autodiff.call import Call
from solvers.autodiff.inputs import Inputs
from solvers.errors import UnknownNameError
from solvers.gradients import Key
from solvers.problem import ODE, SDE, Problem
from solvers.scipy_names import refuse_unknown_arguments
from solvers.solution import succeeded
from solvers.validation import unknown_name

_DEFAULTS = {name: x.default for name, x in inspect.signature(prepare).parameters.items()} | {
    "dtype": None,
    "device": None,
}
_NOT_SETTINGS = {
    "sensitivities": "the framework decides what to differentiate by",
    "on_device": "the results are on the device of the arguments",
    "chunk_size": "the whole ensemble is on the device at once, so call the function on parts of it",
}


@dataclass(frozen=True, eq=False)
class DifferentiableSolution:
    """The arrays are those of the caller's framework, and are shaped as in a `Solution`."""

    u: Any
    status: Any
    states: tuple[str, ...]
    summaries: Mapping[str, Any]
    outputs: Mapping[str, Any]

    __iter__ = None  # it has no items in order

    def __getitem__(self, name: str) -> Any:
        """A state, or one of the outputs that `differentiable` was given: trajectories x saves."""
        if name in self.outputs:
            return self.outputs[name]
        if name not in self.states:
            known = unknown_name("solution", name, [*self.states, *self.outputs])
            raise UnknownNameError(f"{known}. An output must be listed, as in differentiable(..., outputs=[{name!r}])")
        return self.u[..., self.states.index(name)]

    @property
    def ok(self) -> Any:
        """Which trajectories reached the end of their span or a terminal event."""
        return succeeded(self.status)


@dataclass(frozen=True, eq=False)
class Differentiable:
    """What `differentiable` returns."""

    problem: ODE | SDE
    _settings: Mapping[str, Any]
    _options: Mapping[str, Any]

    def __call__(self, params: Any = None, u0: Any = None) -> Any:
        """`sol.u`: trajectories x saves x states."""
        return self.solution(params, u0).u

    def solution(self, params: Any = None, u0: Any = None) -> DifferentiableSolution:
        """The same solve, with its summaries, outputs and statuses."""
        inputs = Inputs(self.problem, self._settings, params, u0)
        bridge = importlib.import_module(f"{__package__}.for_{inputs.framework}")
        dtype = self._settings["dtype"] or inputs.dtype
        settings = {**self._settings, "params": inputs.params, "u0": inputs.u0, "dtype": dtype}
        call = Call(self.problem, settings, self._options, tuple(inputs.arrays), inputs.dtype)
        results: dict[Key, Any] = bridge.solve(call, list(inputs.arrays.values()))
        summaries, outputs = (
            {key[1]: array for key, array in results.items() if key[0] == kind} for kind in ("summary", "output")
        )
        return DifferentiableSolution(results.get("u"), results["status"], self.problem.states, summaries, outputs)


def differentiable(
    problem: ODE | SDE,
    *,
    outputs: Sequence[str] = (),
    mode: str = "auto",
    on_failure: str = "nan",
    **settings: Any,
) -> Differentiable:
    """`f(params=None, u0=None)`, which gives `sol.u`; `f.solution` also gives summaries, outputs and statuses.

    With JAX's arrays, `f` works under `grad`, `jvp`, `jit` and `vmap`. With tensors, it works under torch's autograd.

    Args:
        problem: An `ODE` or an `SDE`.
        outputs: Those of the problem's outputs that `f.solution` should have.
        mode: `"forward"` or `"reverse"`. `"auto"` takes the one that should be cheaper.
        on_failure: What a failed trajectory adds to a gradient that needs it: `"nan"`, or with `"skip"` nothing.
        settings: Arguments of `solve`. `dtype` and `device` default to those of the arrays that `f` gets, and
            `backend` is independent of their framework. The arguments of `f` add to `params` and `u0`.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be an ODE or an SDE, not {type(problem).__name__}")
    for name in settings.keys() & _NOT_SETTINGS:
        raise TypeError(f"differentiable has no argument {name!r}: {_NOT_SETTINGS[name]}")
    refuse_unknown_arguments("differentiable", settings, [*_DEFAULTS, "outputs", "mode", "on_failure"])
    for name, value, choices in (
        ("mode", mode, ("auto", "forward", "reverse")),
        ("on_failure", on_failure, ("nan", "skip")),
    ):
        if value not in choices:
            raise ValueError(unknown_name(name, value, choices))
    names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    for name in names:
        if name not in problem.outputs and name not in problem.states:
            raise ValueError(unknown_name("outputs", name, problem.outputs))
    options = {"outputs": tuple(x for x in names if x in problem.outputs), "mode": mode, "on_failure": on_failure}
    return Differentiable(problem, _DEFAULTS | settings, options)
