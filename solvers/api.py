"""`prepare` and `solve`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from solvers.events import Event
from solvers.prepared import Prepared
from solvers.problem import ODE, SDE
from solvers.request import Request
from solvers.solution import Solution
from solvers.summaries import Summary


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
    """Check the arguments, translate the model and compile it.

    `params`, `u0`, `tspan` and `saveat` take one value for all trajectories, or one each on a leading axis; `n` is the
    ensemble's size when none of them does. `dt` selects fixed steps. Otherwise steps adapt to `rtol` (1e-6) and `atol`
    (1e-9), up to `max_steps` (100,000) attempts. docs/solver.md describes every argument.
    """
    return Prepared(Request(problem, locals()), backend, device, chunk_size, backend_options)


def solve(problem: ODE | SDE, *, on_device: bool = False, **arguments: Any) -> Solution:
    """Solve an ensemble: `prepare` with the same arguments, then upload, run and download.

    With `on_device` the solution's arrays stay on the device, where DLPack can share them.
    """
    prepared = prepare(problem, **arguments)
    prepared.upload()
    prepared.run()
    return prepared.download(on_device)
