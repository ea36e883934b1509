"""What is measured (`Workload`), and the steps that every contender, ours or a peer, takes to solve it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from problems import Benchmark

__all__ = ["ENSEMBLES", "Contender", "Outcome", "Solve", "Unsupported", "Workload"]

ENSEMBLES = ("sweep", "uniform", "sorted", "shuffled")


@dataclass(frozen=True)
class Workload:
    """One ensemble to solve. `dt` selects fixed steps; otherwise `rtol` and `atol` are set.

    The `"sweep"` ensemble is the problem's own. The others replace it by `n` log-spaced values of
    `spread = (parameter, low, high)`: in rising order, in a seeded random order, or all equal to their mean.
    """

    problem: str
    method: str
    dtype: str
    n: int
    dt: float | None = None
    rtol: float | None = None
    atol: float | None = None
    first_step: float | None = None
    max_steps: int | None = None
    seed: int = 0
    ensemble: str = "sweep"
    spread: tuple[str, float, float] | None = None
    saves: int | None = None  # evenly spaced, the last at the end; None keeps the end state alone
    digest: str | None = None  # of a model's file and sweep; None for the catalogue
    source: Any = field(default=None, compare=False, repr=False)  # how to load such a model; never stored

    def __post_init__(self) -> None:
        if self.n < 1:
            raise ValueError(f"n must be at least 1, not {self.n}")
        if (self.dt is None) == (self.rtol is None) or (self.rtol is None) != (self.atol is None):
            raise ValueError("a workload takes either dt, or rtol and atol")
        if self.ensemble not in ENSEMBLES or (self.ensemble == "sweep") != (self.spread is None):
            raise ValueError(f"ensemble must be one of {ENSEMBLES}, with a spread unless it is 'sweep'")

    @property
    def benchmark(self) -> Benchmark:
        import problems

        return problems.get(self.problem)

    def inputs(self) -> dict[str, Any]:
        """The arguments of `solve` that describe the ensemble: `params`, `u0` or `n`."""
        if self.spread is None:
            return dict(self.benchmark.sweep(self.n))
        parameter, low, high = self.spread
        values = np.geomspace(low, high, self.n)
        if self.ensemble == "uniform":
            values = np.full(self.n, values.mean())
        elif self.ensemble == "shuffled":
            values = np.random.default_rng(self.seed).permutation(values)
        return {"params": {parameter: values}}

    def settings(self) -> dict[str, Any]:
        """The arguments of `solve` that describe the method and the saves."""
        names = ("method", "dtype", "dt", "rtol", "atol", "first_step", "max_steps", "seed")
        settings = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        if self.saves:
            settings["saveat"] = np.linspace(*self.benchmark.problem.tspan, self.saves + 1)[1:]
        return settings

    @property
    def label(self) -> str:
        """A short description without the size, such as `lorenz tsit5 float32 dt=0.001`."""
        steps = f"dt={self.dt:g}" if self.dt is not None else f"rtol={self.rtol:g} atol={self.atol:g}"
        ensemble = "" if self.spread is None else f" {self.ensemble}"
        saves = f" saves={self.saves}" if self.saves else ""
        return f"{self.problem} {self.method} {self.dtype} {steps}{ensemble}{saves}"


class Unsupported(Exception):
    """A contender cannot solve this workload here. The message is stored as the reason for the skip."""


@dataclass(frozen=True)
class Outcome:
    """An ensemble's end, in NumPy arrays. A field that a contender cannot report is None."""

    end: NDArray[Any]  # trajectories x states, with the workload's saves between them; a transposed view is fine
    ok: NDArray[np.bool_] | None = None  # per trajectory: reached the end of the span
    steps: NDArray[Any] | None = None  # per trajectory: steps attempted, accepted or not


class Solve(Protocol):
    """A compiled workload. Each call returns only once the device has finished, and may be repeated.

    Optional: `operations_per_step`, the arithmetic instructions of one step; and `solve()`, the whole public
    call from NumPy to NumPy.
    """

    @property
    def method(self) -> str:
        """The method that runs: the workload's, or the contender's own name for its nearest one."""

    def upload(self) -> None:
        """Copy the inputs from NumPy to the device."""

    def run(self) -> None:
        """Solve from inputs on the device to end states on the device. This is the time that is compared."""

    def download(self) -> Outcome:
        """Copy the last run's results to NumPy."""


class Contender(Protocol):
    """A back end or a peer. A peer is a module with these names; `harness.peers.PEERS` maps its name to its path.

    `device` is `"cpu"` or `"cuda"`. One process builds many workloads of one problem, method and dtype, differing
    in size and tolerance, so keep compiled code between calls. Import frameworks inside the functions.
    """

    @property
    def FRAMEWORK(self) -> str:
        """Whose allocator and profiler see the work: `"jax"`, `"torch"`, `"cupy"`, `"numba"` or `"numpy"`."""

    def why_unavailable(self, device: str) -> str | None:
        """What is missing, or None."""

    def build(self, workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
        """Compile, or raise `Unsupported`. Whatever the first `run` still compiles is counted as compile time too."""
