"""Points a caller who writes SciPy's arguments or methods to ours."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import ParamSpec, TypeVar

from solvers.validation import unknown_name

P = ParamSpec("P")
T = TypeVar("T")

_PROBLEM = "solve(ODE(f, u0, tspan, args=...), ...)"
_DERIVED = "leave it out: stiff methods derive the Jacobian and its sparsity from the model"
_ARGUMENTS = {
    "t_eval": "use saveat=",
    "t": "use saveat= for the times to save, and tspan= for the start and the end",
    "t_span": "use tspan=",
    "y0": "use u0=",
    "args": "give it to the problem, as in ODE(f, u0, tspan, args=...), or set and sweep values by name with params=",
    "dense_output": "list the times in saveat=, which evaluates the dense output and changes no step",
    "vectorized": "leave it out: the model is written for one trajectory, and traced",
    "full_output": "leave it out: the solution always has status, n_accepted and n_rejected",
    "tcrit": "use tstops=",
    "h0": "use first_step=",
    "hmax": "use max_step=",
    "mxstep": "use max_steps=",
    "on_device": "use download(on_device=True)",
    **dict.fromkeys(("min_step", "hmin"), "there is no smallest step, and max_steps= limits the work"),
    **dict.fromkeys(("fun", "func"), f"wrap the function in a problem: {_PROBLEM}"),
    **dict.fromkeys(("jac", "jac_sparsity", "lband", "uband", "Dfun"), _DERIVED),
    **{name: f"give it to the problem, as in ODE(f, u0, tspan, {name}=...)" for name in ("tfirst", "mass", "outputs")},
}
_METHODS = {
    "rk45": "'dp5', which is the same method, or the default 'tsit5'",
    "rk23": "'bs3', which is the same method",
    "dop853": "'vern7' or 'vern9'",
    "radau": "'rodas5p' for a stiff model",
    "bdf": "'rodas5p' for a stiff model",
    "lsoda": "'auto', which chooses between an explicit and a stiff method",
}


def with_scipy_hints(function: Callable[P, T]) -> Callable[P, T]:
    """For `solve` and `prepare`: an argument that they do not have gets an error that says what to write."""
    known = dict.fromkeys(inspect.signature(function).parameters).keys()

    @functools.wraps(function)
    def checked(*args: P.args, **options: P.kwargs) -> T:
        if len(args) > 1:
            raise TypeError(f"{function.__name__} takes a problem, and all else by name: {_PROBLEM}")
        if not options.keys() <= known:
            refuse_unknown_arguments(function.__name__, options, known)
        return function(*args, **options)

    return checked


def refuse_unknown_arguments(function: str, given: Iterable[str], known: Collection[str]) -> None:
    faults = [
        f"{function} has no argument {name!r}; {_ARGUMENTS[name]}"
        if name in _ARGUMENTS
        else unknown_name(function, name, known)
        for name in given
        if name not in known
    ]
    if faults:
        raise TypeError("\n".join(faults))


def refuse_scipy_method(method: object) -> None:
    name = getattr(method, "__name__", method)  # SciPy takes a class too
    if isinstance(name, str) and name.lower() in _METHODS:
        raise ValueError(f"method {name!r} is SciPy's; use {_METHODS[name.lower()]}")
