"""What every method provides: one step, and a polynomial over it. Both are pure functions of graph nodes."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, NamedTuple

from solvers.methods.system import System
from solvers.tracing.graph import Node, const
from solvers.tracing.operations import BOOL


class Step(NamedTuple):
    u: Node
    error: Node | None = None
    stages: Sequence[Node] = ()  # what `Method.interpolant` needs
    slope: Node | None = None  # the right-hand side at the new state, if the step had to compute it
    sound: Node = const(True, BOOL)  # whether its linear algebra can be trusted


@dataclass(frozen=True, kw_only=True, eq=False)
class Method(abc.ABC):
    family: ClassVar[str]
    name: str
    order: int  # the weak order, for a stochastic method
    error_order: int = 0  # the error estimate shrinks as h ** (error_order + 1); 0 if there is none

    @property
    def adaptive(self) -> bool:
        return self.error_order > 0

    def check(self, system: System) -> None:
        """Raise `ValueError` if the method does not suit the system."""
        if system.algebraic:
            raise ValueError(f"method {self.name!r} cannot solve a singular mass matrix; use 'rodas5p' or 'rodas4'")

    @abc.abstractmethod
    def step(self, system: System, t: Node, u: Node, h: Node, slope: Node) -> Step:
        """One step of signed length `h` from `u`, where the right-hand side is `slope`."""

    def interpolant(self, system: System, t: Node, u: Node, h: Node, stages: Sequence[Node]) -> list[Node]:
        """The coefficients `q` of `interpolate`."""
        return []

    def inner_errors(self, system: System, t: Node, u: Node, h: Node, step: Step) -> list[Node]:
        """Estimates of the interpolant's error at some points, where `step.error` does not vouch for it."""
        return []

    def waypoints(self, system: System, t: Node, u: Node, h: Node, step: Step) -> list[Node]:
        """Values of the step in an order that keeps few alive at once, if nothing reads its stages afterwards."""
        return []


def interpolate(start: Node, end: Node, q: Sequence[Node], theta: Node) -> Node:
    """`start + θ (end - start) + θ (1 - θ) Σ q[m] (2θ - 1)^m`.

    It meets both ends exactly, and centring the powers avoids the cancellation of the published monomial forms.
    """
    change = end - start
    if q:
        bend = q[-1]
        for coefficient in q[-2::-1]:
            bend = bend * (2 * theta - 1) + coefficient
        change = change + (1 - theta) * bend
    return start + theta * change


def centred(powers: Sequence[Fraction]) -> list[Fraction]:
    """A polynomial in θ as one in 2θ - 1."""
    result: list[Fraction] = []
    for coefficient in reversed(powers):
        result = [(a + b) / 2 for a, b in zip([*result, Fraction()], [Fraction(), *result], strict=True)]
        result[0] += coefficient
    return result


def combine(
    weights: Iterable[Fraction | float], vectors: Iterable[Node], onto: Node | None = None, scale: Node | float = 1
) -> Node:
    """`onto + Σ (scale * weight) * vector`, as a chain of multiply-adds that skips zero weights."""
    total = const(0) if onto is None else onto
    for weight, vector in zip(weights, vectors, strict=False):
        if weight:
            total = total + (scale * const(float(weight))) * vector
    return total


def combine_to_scale(weights: Sequence[Fraction | float], vectors: Iterable[Node]) -> tuple[float, Node]:
    """`Σ weight * vector`, as its first weight and the sum in units of that.

    A caller who scales the sum anyway takes that weight into the scale, which spares a product for each state.
    """
    unit = next(filter(None, weights), 1)
    return float(unit), combine([weight / unit for weight in weights], vectors)
