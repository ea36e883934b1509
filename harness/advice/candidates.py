"""The ways to solve a model that are worth a trial, and what a trial finds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.accuracy.outside import MILDLY_STIFF, STIFF
from harness.advice.goal import Goal
from harness.workers.entrants import Entrant
from harness.workload import Workload
from problems.own.ensemble import Ensemble
from solvers import BACKENDS, METHODS
from solvers.validation import Array

FLOAT32_REACH = 1e-6  # the smallest error, and rtol, worth trying in float32
FLOAT64_REACH = 1e-14
TIGHT = 1e-6  # errors below this favour high orders
MOST_STEPS = 2e6


@dataclass(frozen=True)
class Recipe:
    """A workload but for its step and size, which a trial finds."""

    method: str
    dtype: str
    fixed: bool

    def workload(self, goal: Goal, step: float, ensemble: Ensemble, n: int) -> Workload:
        return Workload(ensemble.name, self.method, self.dtype, n, **goal.steps(self.fixed, step), source=ensemble)

    def ladder(self, span: float, coarse: bool) -> list[float]:
        """Round values of `dt` or `rtol`, from the loosest down."""
        digits: tuple[float, ...]
        if not self.fixed:
            digits, largest = (3.0, 1.0), 1e-2
            smallest = FLOAT32_REACH if self.dtype == "float32" else FLOAT64_REACH
        else:
            digits, largest, smallest = (5, 2, 1) if coarse else (7, 5, 3, 2, 1.5, 1), span / 4, span / MOST_STEPS
        powers = range(math.ceil(math.log10(largest)), math.floor(math.log10(smallest)) - 1, -1)
        return [step for power in powers for d in digits if smallest <= (step := float(f"{d}e{power}")) <= largest]


@dataclass(frozen=True)
class Timing:
    """Seconds for `size` trajectories. `transfer` also has the preparation that every `solve` repeats."""

    size: int
    run: float
    transfer: float

    @property
    def total(self) -> float:
        return self.run + self.transfer


@dataclass
class Result:
    entrant: Entrant
    recipe: Recipe
    step: float = math.nan  # dt or rtol
    error: float = math.inf
    meets: bool = False
    cut_short: bool = False  # time ran out before the tighter steps were tried
    compile_seconds: float = math.nan
    timings: list[Timing] = field(default_factory=list)  # by rising size
    witness: Array | None = None  # a few paths of an SDE, which every back end must repeat
    failure: str = ""

    @property
    def is_ours(self) -> bool:
        return self.entrant.contender in BACKENDS

    def at(self, n: int) -> Timing:
        """As measured, or along the line through the two largest sizes."""
        before, last = [Timing(0, 0, 0), *self.timings][-2:]
        if last.size == n:
            return last
        old, new = np.array([before.run, before.transfer]), np.array([last.run, last.transfer])
        # Noise can tilt the line: it neither rises faster than in proportion, nor much more slowly than the last time.
        slope = np.clip((new - old) / (last.size - before.size), np.array([0.5, 0]) * new / last.size, new / last.size)
        return Timing(n, *(new + slope * (n - last.size)).tolist())

    def once(self, n: int) -> float:
        return self.compile_seconds + self.again(n)

    def again(self, n: int) -> float:
        return self.at(n).total


def recipes(goal: Goal, methods: Sequence[str], dtypes: Sequence[str]) -> list[Recipe]:
    """The likeliest first, in case time runs out."""
    wanted, problem = goal.wanted, goal.calibrated.problem
    if methods:
        suited = [name for name in methods if (METHODS[name].family == "stochastic") == goal.ensemble.stochastic]
        if not suited:
            raise ValueError(f"--method: none of these solves an {type(problem).__name__}")
        steps = [(name, False) for name in suited if METHODS[name].adaptive]
        steps += [(name, True) for name in suited if METHODS[name].family != "stiff"]
    elif goal.ensemble.stochastic:
        steps = [("em", True), ("siea", True)]
    else:
        explicit = [("tsit5", False), ("vern7", False)]
        explicit += [("vern9", False), ("vern7", True)] if wanted < TIGHT else [("rk4", True), ("bs3", False)]
        implicit = [("rodas5p", False), ("rodas4", False), *([] if wanted < TIGHT else [("rosenbrock23", False)])]
        if getattr(problem, "compact_mass", None) is not None:
            steps = implicit
        elif goal.stiffness >= STIFF:
            steps = [*implicit, explicit[0]]  # the stiff methods refuse a very large model
        else:
            steps = explicit if goal.stiffness < MILDLY_STIFF else [*explicit[:2], *implicit, *explicit[2:]]
    dtypes = dtypes or (("float64",) if wanted < FLOAT32_REACH else ("float64", "float32"))
    return [Recipe(method, dtype, fixed) for method, fixed in dict.fromkeys(steps) for dtype in dict.fromkeys(dtypes)]


def settings(goal: Goal, result: Result) -> dict[str, Any]:
    """The arguments of `solve` that say how."""
    entrant, recipe = result.entrant, result.recipe
    how = {"backend": entrant.contender, "device": entrant.device, "method": recipe.method, "dtype": recipe.dtype}
    return (
        how | goal.steps(recipe.fixed, result.step) | ({"backend_options": entrant.options} if entrant.options else {})
    )
