"""What is measured (`Workload`), and the steps that every contender, ours or a peer, takes to solve it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from problems import Benchmark
    from problems.own.ensemble import Ensemble
    from problems.own.rows import Rows

__all__ = ["ENSEMBLES", "FEATURES", "Contender", "Outcome", "Solve", "Unsupported", "Workload"]

ENSEMBLES = ("sweep", "uniform", "sorted", "shuffled")
# What a workload can need of a contender, and what to say of one that lacks it.
FEATURES = {
    "explicit": "has no explicit method",
    "stiff": "has no stiff method",
    "stochastic": "has no SDE solver",
    "adaptive steps": "takes no adaptive steps",
    "fixed steps": "takes no fixed steps",
    "float32": "integrates in float64 only",
    "float64": "integrates in float32 only",
    "saves": "keeps the end state only",
    "mass matrix": "takes no mass matrix",
    "algebraic equations": "takes no singular mass matrix",
    "tstops": "takes no tstops",
    "timed events": "takes no timed events",
    "state events": "takes no events that depend on the state",
    "logical events": "takes no Event.whenever",
    "terminal events": "takes no events that end a trajectory",
    "event values": "takes no values for each occurrence of an event",
    "own times": "takes no times that differ between trajectories",
    "swept arrays": "takes no array parameter that differs between trajectories",
    "complex states": "takes no complex states",
    "gradients": "is not timed with gradients",
}


@dataclass(frozen=True)
class Workload:
    """One ensemble to solve. `dt` selects fixed steps; otherwise `rtol` and `atol` are set.

    The `"sweep"` ensemble is the problem's own. The others replace it by `n` log-spaced values of
    `spread = (parameter, low, high)`: in rising order, in a seeded random order, or all equal to their mean.
    Where a problem has a floor for each state, `atol` is for the largest and the others' are in proportion.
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
    saves: int | None = None  # the problem's own, or else evenly spaced up to the end; None keeps the end state alone
    digest: str | None = None  # of a model's file and sweep; None for the catalogue
    gradient: int | None = None  # the number of parameters that a loss is differentiated by; None for a plain solve
    source: Ensemble | None = field(default=None, compare=False, repr=False)  # replaces `problem`; never stored

    def __post_init__(self) -> None:
        if self.n < 1:
            raise ValueError(f"n must be at least 1, not {self.n}")
        if (self.dt is None) == (self.rtol is None) or (self.rtol is None) != (self.atol is None):
            raise ValueError("a workload takes either dt, or rtol and atol")
        if self.ensemble not in ENSEMBLES or (self.ensemble == "sweep") != (self.spread is None):
            raise ValueError(f"ensemble must be one of {ENSEMBLES}, with a spread unless it is 'sweep'")

    @classmethod
    def on(cls, source: Ensemble, method: str, dtype: str, n: int, step: float, fixed: bool = False) -> Workload:
        """`step` is `dt` if `fixed`. Otherwise it is `rtol`, and `atol` follows from the model's floor."""
        atol = float(f"{step * np.max(source.benchmark.floor):.3g}")
        steps: dict[str, Any] = {"dt": step} if fixed else {"rtol": step, "atol": atol}
        return cls(source.name, method, dtype, n, **steps, digest=source.digest, source=source)

    @property
    def benchmark(self) -> Benchmark:
        import problems

        return self.source.benchmark if self.source else problems.get(self.problem)

    def inputs(self) -> dict[str, Any]:
        """The arguments of `solve` that describe the ensemble, and the model's own events, saves and the like."""
        extras = self.benchmark.extras
        if self.spread is None:
            return {**extras, **self.benchmark.sweep(self.n)}
        parameter, low, high = self.spread
        values = np.geomspace(low, high, self.n)
        if self.ensemble == "uniform":
            values = np.full(self.n, values.mean())
        elif self.ensemble == "shuffled":
            values = np.random.default_rng(self.seed).permutation(values)
        return {**extras, "params": {parameter: values}}

    def settings(self) -> dict[str, Any]:
        """The arguments of `solve` that describe the method and the saves."""
        names = ("method", "dtype", "dt", "rtol", "atol", "first_step", "max_steps", "seed")
        settings = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        benchmark = self.benchmark
        if self.atol is not None and np.ndim(benchmark.floor):
            settings["atol"] = self.atol * benchmark.floor / np.max(benchmark.floor)
        if self.saves and "saveat" not in benchmark.extras:
            settings["saveat"] = np.linspace(*benchmark.problem.tspan, self.saves + 1)[1:]
        return settings

    def differentiated(self) -> Workload:
        """With the gradient of a loss by every parameter; see `harness.accuracy.gradients`."""
        numbers, arrays = replace(self, n=1).rows().continuous()
        if self.family == "stochastic" or not (numbers or arrays):
            raise ValueError(f"{self.problem}: a gradient has an outside answer only for an ODE with real parameters")
        return replace(self, gradient=len(numbers) + sum(array.size for array in arrays.values()))

    def rows(self) -> Rows:
        """The ensemble, from which any trajectory can be taken."""
        from problems.own.rows import Rows

        return Rows(self.benchmark.problem, self.inputs(), self.settings())

    @property
    def keeps_saves(self) -> bool:
        return bool(self.saves) or "saveat" in self.benchmark.extras

    @property
    def family(self) -> str:
        """The method's: explicit, stiff or stochastic."""
        from solvers import METHODS

        return METHODS[self.method].family if self.method in METHODS else self.benchmark.family

    def needs(self) -> set[str]:
        """The `FEATURES` that a contender must have."""
        from solvers.inspection import events_of, kind_of

        problem, rows = self.benchmark.problem, replace(self, n=2).rows()
        events, mass = events_of(problem, rows.extras).values(), getattr(problem, "compact_mass", None)
        kinds = set(map(kind_of, events))
        optional = {
            "saves": self.keeps_saves,
            "mass matrix": mass is not None,
            "algebraic equations": mass is not None and _is_singular(mass),
            "tstops": "tstops" in rows.extras,
            "timed events": "timed" in kinds,
            "state events": bool(kinds - {"timed"}),
            "logical events": "whenever" in kinds,
            "terminal events": any(event.terminal for event in events),
            "event values": any(event.values for event in events),
            "own times": rows.has_own_times,
            "swept arrays": any(values.ndim > 1 for values in rows.given("params")[1].values()),
            "complex states": np.iscomplexobj(problem.u0),
            "gradients": self.gradient,
        }
        steps = "adaptive steps" if self.dt is None else "fixed steps"
        return {self.family, steps, self.dtype, *(feature for feature, needed in optional.items() if needed)}

    def beyond(self, features: Collection[str]) -> str | None:
        """Why a contender with these `features` cannot solve it, or None."""
        lacking = self.needs() - set(features)
        return next((f"it {lack}" for feature, lack in FEATURES.items() if feature in lacking), None)

    @property
    def label(self) -> str:
        """A short description without the size, such as `lorenz tsit5 float32 dt=0.001`."""
        steps = f"dt={self.dt:g}" if self.dt is not None else f"rtol={self.rtol:g} atol={self.atol:g}"
        ensemble = "" if self.spread is None else f" {self.ensemble}"
        saves = f" saves={self.saves}" if self.saves else ""
        gradient = f" gradient={self.gradient}" if self.gradient else ""
        return f"{self.problem} {self.method} {self.dtype} {steps}{ensemble}{saves}{gradient}"


def _is_singular(mass: NDArray[Any]) -> bool:
    """`mass` is a matrix or its diagonal."""
    return not mass.all() if mass.ndim == 1 else bool(np.linalg.matrix_rank(mass) < len(mass))


class Unsupported(Exception):
    """A contender cannot solve this workload here. The message is stored as the reason for the skip."""


@dataclass(frozen=True)
class Outcome:
    """An ensemble's end, in NumPy arrays. A field that a contender cannot report is None."""

    end: NDArray[Any]  # trajectories x states, with the workload's saves between them; a transposed view is fine
    ok: NDArray[np.bool_] | None = None  # per trajectory: reached the end of the span
    steps: NDArray[Any] | None = None  # per trajectory: steps attempted, accepted or not
    outputs: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # events, summaries and the like, when asked for


class Solve(Protocol):
    """A compiled workload. Each call returns only once the device has finished, and may be repeated.

    Optional: `operations_per_step`, the arithmetic instructions of one step; `solve()`, the whole public call from
    NumPy to NumPy;
    `solution`, odefleet's `Solution` of the last download; `caller`, a second framework that holds memory; and
    `planned_bytes`, what XLA sets aside for a run.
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
    """A back end, a peer or anyone's solver: a module or an object with these names.

    `device` is `"cpu"` or `"cuda"`. One process builds many workloads of one problem, method and dtype, differing
    in size and tolerance, so keep compiled code between calls. Import frameworks inside the functions.

    Optional: `why_unsupported(workload)`, a reason or None, by which experiments choose their contenders.
    """

    @property
    def FRAMEWORK(self) -> str:
        """Whose allocator and profiler see the work: `"jax"`, `"torch"`, `"cupy"`, `"numba"` or `"numpy"`."""

    def why_unavailable(self, device: str) -> str | None:
        """What is missing, or None."""

    def build(self, workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
        """Compile, or raise `Unsupported`. Whatever the first `run` still compiles is counted as compile time too."""
