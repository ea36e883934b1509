"""A system with its forward sensitivity equations, whose linear algebra stays that of the system alone."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

from solvers.methods import philox
from solvers.methods.system import System
from solvers.tracing.graph import Node, concat, const, gather, substitute, variable, where
from solvers.tracing.operations import BOOL, REAL
from solvers.tracing.tangents import along, is_zero, zeros
from solvers.tracing.trace import TIME, state


def tangents(size: int) -> Node:
    """What stands for the state's derivatives in all directions, until they become part of the state."""
    return variable("model_tangents", REAL, size)


def joined(expression: Node, size: int, whole: Node) -> Node:
    """An expression of a state of `size` elements and its `tangents`, as one of the `whole` that has both."""
    parts = {
        state(size): gather(whole, range(size)),
        tangents(whole.size - size): gather(whole, range(size, whole.size)),
    }
    return substitute([expression], parts)[0]


@dataclass(frozen=True, kw_only=True)
class TangentSystem(System):
    """The state is that of `original`, and then its derivative in each direction. `mass` is that of each such copy.

    The Jacobian is block triangular, with the original's all along its diagonal, so one factorisation serves all.
    """

    original: System
    tangent_rhs: Node  # in terms of the original's state and `tangents`

    @property
    def without_tangents(self) -> System:
        return self.original.during(self.times, self.step_number, self.step_offset)

    @property
    def algebraic(self) -> frozenset[int]:
        return self.original.algebraic

    @property
    def steps_sharing_noise(self) -> int:
        return self.original.steps_sharing_noise

    def has_separate_noise(self) -> bool:
        return self.original.has_separate_noise()

    def normals(self, stream: int = philox.STEPS) -> Node:
        drawn = self.without_tangents.normals(stream)
        return drawn if self.noises else concat([drawn] * (self.size // drawn.size))

    def _copies(self, x: Node) -> list[Node]:
        size = self.original.size
        return [gather(x, range(start, start + size)) for start in range(0, self.size, size)]

    def times_mass(self, x: Node) -> Node:
        return x if self.mass is None else concat([self.original.times_mass(part) for part in self._copies(x)])

    def factor(self, t: Node, u: Node, shift: Node) -> tuple[Node, Node | None]:
        factors, _ = self.without_tangents.factor(t, self._copies(u)[0], shift)
        by_time = along(self.rhs, {TIME: const(1)})
        return factors, None if is_zero(by_time) else self.at(t, u, by_time)[0]

    def solve(self, t: Node, u: Node, factors: Node, right_side: Node) -> Node:
        def solved(part: Node) -> Node:
            return self.original.solve(t, u, factors, part)

        first = solved(self._copies(right_side)[0])
        leaves = {TIME: self.clamped(t), state(self.size): u, _change(first.size): first}
        (coupling,) = substitute([_coupling(self.tangent_rhs, first.size)], leaves)
        return self._after_first(first, gather(right_side, range(first.size, self.size)) + coupling, solved)

    def _after_first(self, first: Node, others: Node, solved: Callable[[Node], Node]) -> Node:
        parts = [gather(others, range(start, start + first.size)) for start in range(0, others.size, first.size)]
        return concat([first, *map(solved, parts)])

    def towards_constraints(self, t: Node, u: Node) -> Node:
        correction = self.without_tangents.towards_constraints(t, self._copies(u)[0])
        return concat([correction, zeros(self.size - correction.size)])

    def with_consistent_tangents(self, t: Node, u: Node) -> Node:
        """Their algebraic equations are linear, so one step of Newton's method solves them."""
        if not self.algebraic:
            return u
        original, size = self.without_tangents, self.original.size
        factors = original.constraint_factors(t, self._copies(u)[0])
        is_algebraic = const([i % size in self.algebraic for i in range(size, self.size)], BOOL)
        residuals = where(is_algebraic, gather(self.f(t, u), range(size, self.size)), 0)
        return u + self._after_first(zeros(size), residuals, lambda part: original.solve(t, u, factors, part))


def with_tangents(system: System, tangent_rhs: Node, tangent_noise: Node | None) -> TangentSystem:
    whole = state(system.size + tangent_rhs.size)
    fields = {field.name: getattr(system, field.name) for field in dataclasses.fields(system)}
    fields["rhs"] = joined(concat([system.rhs, tangent_rhs]), system.size, whole)
    if system.noise is not None and tangent_noise is not None:
        fields["noise"] = joined(concat([system.noise, tangent_noise]), system.size, whole)
    return TangentSystem(**fields, original=system, tangent_rhs=tangent_rhs)


def _change(size: int) -> Node:
    return variable("model_change", REAL, size)


@functools.lru_cache(maxsize=16)
def _coupling(tangent_rhs: Node, size: int) -> Node:
    """The blocks below the Jacobian's diagonal, times a `_change` of the original's state."""
    return joined(along(tangent_rhs, {state(size): _change(size)}), size, state(size + tangent_rhs.size))
