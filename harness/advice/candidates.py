"""The ways to solve a model that are worth a trial, and what a trial finds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.advice.reference import MILDLY_STIFF, STIFF, Reference
from harness.advice.weak import WeakReference
from harness.crosscheck.entrants import Entrant
from solvers import METHODS
from solvers.validation import Array

AnyReference = Reference | WeakReference

FLOAT32_REACH = 1e-6  # the smallest error, and rtol, worth trying in float32
FLOAT64_REACH = 1e-14
TIGHT = 1e-6  # errors below this favour high orders
MOST_STEPS = 2e6


@dataclass(frozen=True)
class Recipe:
    method: str
    dtype: str
    fixed: bool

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


def recipes(reference: AnyReference, wanted: float, methods: Sequence[str], dtypes: Sequence[str]) -> list[Recipe]:
    """The likeliest first, in case time runs out."""
    if methods:
        suited = [name for name in methods if (METHODS[name].family == "stochastic") == reference.study.stochastic]
        if not suited:
            raise ValueError(f"--method: none of these solves an {type(reference.study.benchmark.problem).__name__}")
        steps = [(name, False) for name in suited if METHODS[name].adaptive]
        steps += [(name, True) for name in suited if METHODS[name].family != "stiff"]
    elif isinstance(reference, WeakReference):
        steps = [("em", True), ("siea", True)]
    else:
        explicit = [("tsit5", False), ("vern7", False)]
        explicit += [("vern9", False), ("vern7", True)] if wanted < TIGHT else [("rk4", True), ("bs3", False)]
        implicit = [("rodas5p", False), ("rodas4", False), *([] if wanted < TIGHT else [("rosenbrock23", False)])]
        if reference.stiffness >= STIFF:
            steps = [*implicit, explicit[0]]  # the stiff methods refuse a very large model
        else:
            steps = explicit if reference.stiffness < MILDLY_STIFF else [*explicit[:2], *implicit, *explicit[2:]]
    dtypes = dtypes or (("float64",) if wanted < FLOAT32_REACH else ("float64", "float32"))
    return [Recipe(method, dtype, fixed) for method, fixed in dict.fromkeys(steps) for dtype in dict.fromkeys(dtypes)]


def settings(reference: AnyReference, entrant: Entrant, recipe: Recipe, step: float) -> dict[str, Any]:
    """The arguments of `solve` that say how."""
    steps: dict[str, Any] = {"dt": step}
    if not recipe.fixed:
        assert isinstance(reference, Reference)
        steps = {"rtol": step, "atol": reference.atol(step)}
    how = {"backend": entrant.backend, "device": entrant.device, "method": recipe.method, "dtype": recipe.dtype}
    return {**how, **steps, **({"backend_options": entrant.options} if entrant.options else {})}
