"""`solve` and `prepare`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from solvers.events import Event
from solvers.prepared import Prepared
from solvers.problem import ODE, SDE
from solvers.request import Request
from solvers.scipy_names import with_scipy_hints
from solvers.solution import Solution
from solvers.summaries import Summary


@with_scipy_hints
def solve(
    problem: ODE | SDE,
    *,
    params: Any = None,
    u0: Any = None,
    tspan: ArrayLike | None = None,
    n: int | None = None,
    backend: str = "auto",
    device: str = "auto",
    method: str | None = None,
    dt: float | None = None,
    rtol: ArrayLike | None = None,
    atol: ArrayLike | None = None,
    first_step: float | None = None,
    max_step: float | None = None,
    max_steps: int | None = None,
    dtype: DTypeLike = "float64",
    saveat: ArrayLike | None = None,
    tstops: ArrayLike | None = None,
    events: Mapping[str, Event] | None = None,
    summaries: Mapping[str, Summary] | None = None,
    keep_paths: bool = True,
    sensitivities: Sequence[str] | None = None,
    seed: int = 0,
    first_trajectory: int = 0,
    chunk_size: int | None = None,
    backend_options: Mapping[str, Any] | None = None,
    on_device: bool = False,
) -> Solution:
    """Solve an ensemble of trajectories of `problem`.

    `params`, `u0`, `tspan`, `saveat` and `tstops` take one value for all trajectories, or one each on a leading axis.

    Args:
        problem: An `ODE` or an `SDE`.
        params: Values by name, as a mapping, a Series or a DataFrame. `"p.k"` names a field of the parameter `p`.
        u0: Initial states in place of the problem's: all of them by position, or some by name.
        tspan: The start and the end, in place of the problem's.
        n: The number of trajectories, if no other argument shows it.
        backend: `"cupy"`, `"numba"`, `"jax"` or `"torch"`. `"auto"` takes the one that should be fastest.
        device: `"cpu"`, `"cuda"` or `"cuda:1"`. `"auto"` takes a GPU if there is one.
        method: A name in `METHODS`, or `"auto"`. The default is `"tsit5"`, and `"em"` for an SDE. For a stiff model,
            use `"rodas5p"`.
        dt: Selects fixed steps of this length. Without it, steps adapt.
        rtol: The relative tolerance (1e-6): one number, or one for each state.
        atol: The absolute tolerance (1e-9): one number, or one for each state.
        first_step: The length of the first adaptive step, which is otherwise estimated.
        max_step: The longest adaptive step.
        max_steps: The most steps that a trajectory may attempt (100,000, or what `dt` needs).
        dtype: `"float64"` or `"float32"`.
        saveat: The times to save, in order; by default the end. Rows may differ in length, or hold NaN for no save.
        tstops: Times that no step crosses.
        events: `Event`s by name, beside the problem's own.
        summaries: `Summary` objects by name, which are computed on the device.
        keep_paths: False keeps only the summaries and the last state.
        sensitivities: The names of parameters to differentiate the solution by.
        seed: Selects an SDE's noise.
        first_trajectory: The number of the first row, so that the parts of an ensemble get the noise of the whole.
        chunk_size: The most trajectories on the device at once; by default what its memory allows.
        backend_options: Tuning for a named back end; see docs/backends.md.
        on_device: Leave the solution's arrays on the device, where DLPack can share them.
    """
    return _prepared(locals()).solve_once(on_device)


@with_scipy_hints
def prepare(
    problem: ODE | SDE,
    *,
    params: Any = None,
    u0: Any = None,
    tspan: ArrayLike | None = None,
    n: int | None = None,
    backend: str = "auto",
    device: str = "auto",
    method: str | None = None,
    dt: float | None = None,
    rtol: ArrayLike | None = None,
    atol: ArrayLike | None = None,
    first_step: float | None = None,
    max_step: float | None = None,
    max_steps: int | None = None,
    dtype: DTypeLike = "float64",
    saveat: ArrayLike | None = None,
    tstops: ArrayLike | None = None,
    events: Mapping[str, Event] | None = None,
    summaries: Mapping[str, Summary] | None = None,
    keep_paths: bool = True,
    sensitivities: Sequence[str] | None = None,
    seed: int = 0,
    first_trajectory: int = 0,
    chunk_size: int | None = None,
    backend_options: Mapping[str, Any] | None = None,
) -> Prepared:
    """Check the arguments, translate the model and compile it. The arguments are those of `solve`.

    Changing one of them afterwards has no effect on the result.
    """
    prepared = _prepared(locals())
    prepared.copy_inputs()
    return prepared


def _prepared(arguments: Mapping[str, Any]) -> Prepared:
    request = Request(arguments["problem"], arguments)
    backend, device, options = arguments["backend"], arguments["device"], arguments["backend_options"]
    straight_to_host = not arguments.get("on_device", True)  # which only `solve` has
    return Prepared(request, backend, device, arguments["chunk_size"], options, straight_to_host)
