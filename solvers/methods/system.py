"""The operations that a method may ask of a model: right-hand side, noise, mass matrix and linear algebra."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from solvers.methods import philox
from solvers.methods.linearisation import linearised
from solvers.tracing import sparse_lu
from solvers.tracing.angles import with_addition_theorems
from solvers.tracing.derivatives import Tangent, differentiate
from solvers.tracing.graph import Node, apply, concat, const, gather, known_zeros, matvec, substitute, where
from solvers.tracing.operations import BOOL, Op
from solvers.tracing.scalarize import scalar_cost, scalarize
from solvers.tracing.trace import TIME, state

_CHEAP_MODEL = 64  # operations, which is about what a block of random words costs


@dataclass(frozen=True)
class System:
    """`mass @ u' = rhs`, or `du = rhs dt + noise dW`, in terms of `TIME` and `state`."""

    rhs: Node
    dtype: str
    noise: Node | None = None
    noises: int | None = None  # the columns of `noise`; None if it is a diagonal
    mass: Node | None = None  # singular and in the form that `mass.reduced` gives; None is the identity
    quiet: int = 0  # states at the end that draw no noise, so that adding them changes no path
    times: tuple[Node, Node] | None = None  # the model sees no time outside these
    step_number: Node | None = None
    step_offset: int | None = None  # as in `philox.normals`

    @property
    def size(self) -> int:
        return self.rhs.size

    @property
    def without_tangents(self) -> System:
        """The part whose matrices are factored; see `TangentSystem`."""
        return self

    @property
    def eps(self) -> float:
        return float(np.finfo(self.dtype).eps)

    @property
    def algebraic(self) -> frozenset[int]:
        if self.mass is None:
            return frozenset()
        return frozenset(np.flatnonzero(self.mass.values[:: self.size + 1] == 0).tolist())

    @property
    def constant(self) -> frozenset[int]:
        """The states that only an event's action can change."""
        if self.noise is not None or self.mass is not None:
            return frozenset()
        return frozenset(np.flatnonzero(known_zeros(self.rhs)).tolist())

    def during(
        self, times: tuple[Node, Node] | None, step_number: Node | None = None, offset: int | None = None
    ) -> System:
        return dataclasses.replace(self, times=times, step_number=step_number, step_offset=offset)

    def clamped(self, t: Node) -> Node:
        return apply(Op.FMIN, apply(Op.FMAX, t, self.times[0]), self.times[1]) if self.times else t

    def at(self, t: Node, u: Node, *expressions: Node) -> list[Node]:
        return substitute(expressions, {TIME: self.clamped(t), state(self.size): u})

    def f(self, t: Node, u: Node) -> Node:
        return self.at(t, u, with_addition_theorems(self.rhs))[0]

    def g(self, t: Node, u: Node) -> Node:
        assert self.noise is not None
        return self.at(t, u, self.noise)[0]

    def normals(self, stream: int = philox.STEPS) -> Node:
        assert self.step_number is not None
        drawn = philox.normals(self._drawn, stream, self.step_number, self.dtype == "float32", self.step_offset)
        return concat([drawn, const(np.zeros(self.quiet))]) if self.quiet and self.noises is None else drawn

    @property
    def _drawn(self) -> int:
        return self.noises or self.size - self.quiet

    @property
    def steps_sharing_noise(self) -> int:
        """How many steps are worth taking at once, since one block of random words serves them all."""
        if self.noise is None or scalar_cost([self.rhs, self.noise]) > _CHEAP_MODEL:
            return 1
        return philox.positions_per_block(self._drawn)

    def times_noise(self, g: Node, increments: Node) -> Node:
        return g * increments if self.noises is None else matvec(g, increments)

    def has_separate_noise(self) -> bool:
        assert self.noise is not None
        return self.noises is None and all(
            set(row) <= {i, self.size} for i, row in enumerate(jacobian(self.noise, self.size))
        )

    def times_mass(self, x: Node) -> Node:
        return x if self.mass is None else matvec(self.mass, x)

    def factor(self, t: Node, u: Node, shift: Node) -> tuple[Node, Node | None]:
        """The factors of `shift * mass - ∂f/∂u`, and ∂f/∂t unless it is zero."""
        linear = linearised(self.rhs, self.mass)
        (slopes,), weights = self.at(t, u, linear.by_state), const(linear.mass)
        entries = where(apply(Op.EQ, weights, 0), -slopes, shift * weights - slopes)
        # A pivot that has cancelled, or one that has grown far past its entry, has lost the digits that a step needs.
        floor = self.eps ** (1 / 3) * where(const(linear.mass[: self.size] == 0, BOOL), 0, abs(shift))
        growth = self.eps**-0.75  # multiplied out, so that each pivot takes one multiply-add
        ceiling = growth * abs(gather(entries, range(self.size))) + growth * abs(shift)
        by_time = None if linear.by_time is None else self.at(t, u, linear.by_time)[0]
        return sparse_lu.lu_factor(linear.plan, entries, floor, ceiling), by_time

    def solve(self, t: Node, u: Node, factors: Node, right_side: Node) -> Node:
        """With the `factors` of a matrix that was formed at `t` and `u`."""
        return sparse_lu.lu_solve(factors, right_side, linearised(self.rhs, self.mass).plan)

    def towards_constraints(self, t: Node, u: Node) -> Node:
        """Newton's correction for the algebraic equations. It leaves `mass @ u` as it is."""
        is_algebraic = const([i in self.algebraic for i in range(self.size)], BOOL)
        return self.solve(t, u, self.constraint_factors(t, u), where(is_algebraic, self.f(t, u), 0))

    def with_consistent_tangents(self, t: Node, u: Node) -> Node:
        """`u`, with any derivatives in it made to satisfy the algebraic equations."""
        return u

    def constraint_factors(self, t: Node, u: Node) -> Node:
        linear = linearised(self.rhs, self.mass)
        in_constraint = const(np.isin(linear.rows, sorted(self.algebraic)), BOOL)
        entries = where(in_constraint, -self.at(t, u, linear.by_state)[0], const(linear.mass))
        floor, ceiling = const(np.zeros(self.size)), const(np.full(self.size, np.inf))
        return sparse_lu.lu_factor(linear.plan, entries, floor, ceiling)


@functools.lru_cache(maxsize=16)
def jacobian(vector: Node, size: int) -> list[Tangent]:
    """Each element's derivatives by the states, and under the key `size` by time."""
    arguments = [*scalarize([state(size)])[0], TIME]
    return differentiate(scalarize([vector])[0], {argument: {i: const(1)} for i, argument in enumerate(arguments)})
