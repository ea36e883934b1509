"""The solvers that give outside answers: libRoadRunner for SBML if it is installed, and otherwise SciPy."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from harness.accuracy.cache import remembered
from harness.accuracy.integrators import TEXTBOOK, Integrator, NoSolution
from harness.accuracy.outputs import Outputs
from harness.accuracy.scipy_path import Path
from harness.accuracy.simulator import simulator_for
from harness.accuracy.switches import switches_of
from harness.accuracy.timeline import bound, saves_of
from problems import Benchmark, own
from problems.own.ensemble import explain_in
from problems.own.rows import Trajectory
from solvers import ODE
from solvers.inspection import defaults_of, events_of
from solvers.validation import Array

PILOT = 1e-5
MILDLY_STIFF, STIFF = 3.0, 50.0  # explicit steps for each implicit one


def outside_for(benchmark: Benchmark, example: Trajectory) -> ByScipy:
    if own.is_sbml(benchmark.name) and find_spec("roadrunner") and example.tspan[0] < example.tspan[1]:
        with contextlib.suppress(NoSolution):
            return ByRoadRunner(benchmark, example)
    return ByScipy(benchmark, example)


class ByScipy:
    """Each method solves one trajectory, remembers the answer, and raises `NoSolution` if there is none."""

    def __init__(self, benchmark: Benchmark, example: Trajectory) -> None:
        problem = benchmark.equivalent or benchmark.problem
        assert isinstance(problem, ODE)
        self.benchmark, self.problem = benchmark, problem
        watches = any(event.times is None for event in events_of(problem, example.extras).values())
        # LSODA is far quicker than Radau, but its interpolant can lose the sign change of an event.
        self._method = "DOP853" if benchmark.family == "explicit" else "Radau" if watches else "LSODA"
        self.source = f"SciPy {self._method}"
        # For a reference, the first of these at which a trajectory can be solved.
        self.tolerances: tuple[float, ...] = (1e-12, 1e-10) if self._method == "Radau" else (1e-13, 1e-12, 1e-10)
        self._switches: dict[Trajectory, Array | None] = {}

    def outputs(self, trajectory: Trajectory, rtol: float) -> Outputs:
        """What a solve returns for it, keyed as by `outputs_of`."""
        found = self._solve(trajectory, Integrator(self._method, rtol, rtol * self.benchmark.floor))
        names = trajectory.extras.get("sensitivities", ())
        for name in [names] if isinstance(names, str) else names:
            found[f"sensitivities to {name}"] = self._sensitivity(trajectory, name, rtol)
        return {name: values for name, values in found.items() if name != "evaluations"}

    def probe(self, trajectory: Trajectory, rtol: float) -> Outputs:
        """The same by an everyday method and without sensitivities, with a count of `"evaluations"` of the model."""
        method = "RK45" if self._method == "DOP853" else self._method
        return self._solve(trajectory, Integrator(method, rtol, rtol * self.benchmark.floor))

    def textbook(self, trajectory: Trajectory, order: int, dt: float) -> Outputs:
        return self._solve(trajectory, Integrator(min(order, max(TEXTBOOK)), most_evaluations=1e8, dt=dt))

    def survey(self, trajectory: Trajectory) -> Outputs:
        """Each state's largest magnitude, and the explicit steps for each implicit one, counted up to `STIFF`."""

        def compute() -> Outputs:
            start = trajectory.start(self.problem)
            atol = 1e-4 * PILOT * np.abs(start[start != 0]).min(initial=1.0)
            implicit = self._path(trajectory, Integrator("Radau", PILOT, atol, 3e5))
            steps, stiffness = max(implicit.steps, 20), STIFF
            with contextlib.suppress(NoSolution):
                stiffness = self._path(trajectory, Integrator("RK45", PILOT, atol, 6 * STIFF * steps)).steps / steps
            return {"peaks": implicit.peaks, "stiffness": np.array(stiffness)}

        return self._remembered(compute, trajectory, "survey", self._switches_of(trajectory))

    def _sensitivity(self, trajectory: Trajectory, name: str, rtol: float) -> Array:
        """Saves x states x the input's shape."""
        shape = np.shape(self._value_of(trajectory, name))
        units = np.eye(math.prod(shape)).reshape(-1, *shape)
        columns = np.stack([self.derivative(trajectory, name, unit, rtol) for unit in units], axis=-1)
        return columns.reshape(*columns.shape[:2], *shape)

    def _value_of(self, trajectory: Trajectory, name: str) -> Any:
        start = trajectory.start(self.problem)[: len(self.problem.states)]
        values = {"u0": start} | {f"u0.{state}": x for state, x in zip(self.problem.states, start, strict=True)}
        values |= defaults_of(self.problem, trajectory.extras) | dict(trajectory.params)
        if name not in values:
            raise ValueError(f"{self.benchmark.name}: there is no outside answer for sensitivities to {name!r}")
        return values[name]

    def derivative(self, trajectory: Trajectory, name: str, direction: float | Array, rtol: float) -> Array:
        """Of the saves, as a parameter or the initial state moves along `direction`."""
        value, integrator = (
            self._value_of(trajectory, name),
            Integrator(self._method, rtol, rtol * self.benchmark.floor),
        )
        shift = rtol**0.2 * (float(np.abs(value).max()) or 1) / 4
        shift *= 10 if self._method == "LSODA" else 1  # its errors are far above its tolerance, and less smooth

        def saves(by: float) -> Array:
            new = value + by * direction
            moved = dataclasses.replace(trajectory, params={**trajectory.params, name: new})
            if name.partition(".")[0] == "u0":
                starts = zip(self.problem.states, new, strict=True) if name == "u0" else [(name[3:], new)]
                moved = dataclasses.replace(trajectory, u0={**trajectory.u0, **dict(starts)})
            if self._switches_of(trajectory) is None:  # which saves tracing it again
                self._switches[moved] = None
            return self._solve(moved, integrator)["states"]

        near, far = (saves(by) - saves(-by) for by in (shift, 2 * shift))
        return np.asarray((8 * near - far) / (12 * shift))  # central differences of order 4

    def _solve(self, trajectory: Trajectory, integrator: Integrator) -> Outputs:
        def compute() -> Outputs:
            path = self._path(trajectory, integrator)
            return path.outputs() | {"evaluations": np.array(path.evaluations)}

        question = (*dataclasses.astuple(integrator), self._switches_of(trajectory))
        return self._remembered(compute, trajectory, *question)

    def _path(self, trajectory: Trajectory, integrator: Integrator) -> Path:
        return Path(self.problem, trajectory, integrator, self._switches_of(trajectory))

    def _switches_of(self, trajectory: Trajectory) -> Array | None:
        if trajectory not in self._switches:
            assert isinstance(self.benchmark.problem, ODE)
            self._switches[trajectory] = switches_of(self.benchmark.problem, trajectory)
        return self._switches[trajectory]

    def _remembered(self, compute: Callable[[], Outputs], trajectory: Trajectory, *question: object) -> Outputs:
        def attempt() -> Outputs:
            try:
                with blaming_the_model(self.benchmark.name):
                    return compute()
            except NoSolution as error:  # finding that out can take longest of all
                return {"failure": np.array(str(error))}

        found = remembered(attempt, self.benchmark, [trajectory], *question)
        if "failure" in found:
            raise NoSolution(str(found["failure"]))
        return dict(found)


class ByRoadRunner(ByScipy):
    """It reads the file itself, so it checks our reading of it too."""

    def __init__(self, benchmark: Benchmark, example: Trajectory) -> None:
        super().__init__(benchmark, example)
        self.source, self.tolerances = "libRoadRunner", (1e-12, 1e-11, 1e-10)
        self._simulator = simulator_for(benchmark, example)

    def survey(self, trajectory: Trajectory) -> Outputs:
        """The stiffness is the steps that stability would allow RK45, over a usual implicit method's 100."""
        times, start = np.linspace(*trajectory.tspan, 1001), trajectory.start(self.problem)
        smallest = np.abs(self.problem.u0[self.problem.u0 != 0]).min(initial=1.0)
        scales = 1.0 if self.problem.scales is None else self.problem.scales
        u = self._run(trajectory, times, 1e-7, 1e-12 * np.minimum(smallest, scales))
        peaks, rhs = np.abs(u).max(axis=0), bound(self.problem, self.problem.rhs, trajectory.params)
        rates = [_fastest_rate(rhs, times[i], np.append(u[i], start[peaks.size :]), peaks) for i in (10, 300, 900)]
        return {"peaks": peaks, "stiffness": np.array(np.mean(rates) * (times[-1] - times[0]) / 3.3 / 100)}

    def _solve(self, trajectory: Trajectory, integrator: Integrator) -> Outputs:
        states = self._run(trajectory, saves_of(trajectory), integrator.rtol, integrator.atol)
        return {"states": states, "evaluations": np.array(1e4)}  # it does not count them

    def _run(self, trajectory: Trajectory, saves: Array, rtol: float, atol: Array) -> Array:
        (start, end), switches = trajectory.tspan, self._switches_of(trajectory)
        # It has no stops, so its steps are kept shorter than the briefest pulse.
        gaps = np.diff(switches) if switches is not None else np.empty(0)
        max_step = max(gaps[gaps > 1e-9 * (end - start)].min(initial=(end - start) / 500), (end - start) / 1e5) / 2
        self._simulator.tune(rtol, atol, 0.0 if switches is None else max_step)
        times, order = np.unique([*saves, end], return_inverse=True)
        u = self._simulator.run({**trajectory.params, **trajectory.u0}, start, times.tolist())[order[:-1]]
        if not np.isfinite(u).all():
            raise NoSolution("its answer is not finite")
        return u


def _fastest_rate(rhs: Callable[[float, Array], Array], t: float, u: Array, peaks: Array) -> float:
    """The Jacobian's spectral radius, by power iteration on differences."""
    sizes = 1e-7 * np.pad(peaks, (0, u.size - peaks.size))
    slope, direction, growths = rhs(t, u), np.random.default_rng(0).random(u.size), []
    with np.errstate(all="ignore"):
        for _ in range(12):
            change = np.nan_to_num((rhs(t, u + sizes * direction) - slope) / sizes, nan=0, posinf=0, neginf=0)
            growths.append(np.abs(change).max())
            direction = change / (growths[-1] or 1)
    return float(np.prod(growths[-4:]) ** 0.25)


@contextlib.contextmanager
def blaming_the_model(model: str) -> Iterator[None]:
    """Turns an exception in the user's functions into a message with its file and line."""
    try:
        yield
    except NoSolution:
        raise
    except Exception as error:
        if isinstance(error, ValueError) and any(sign in str(error) for sign in ("math domain", "infs or NaNs")):
            raise NoSolution(str(error)) from error  # this trajectory's fault, not the model's
        raise ValueError(explain_in(model, error)) from error
