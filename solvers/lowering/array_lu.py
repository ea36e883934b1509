"""The sparse LU as functions on vectors, which an array back end compiles once and calls at every stage."""

from __future__ import annotations

import functools
from typing import NamedTuple

from solvers.tracing import sparse_lu
from solvers.tracing.graph import Node, cast, variable
from solvers.tracing.operations import REAL
from solvers.tracing.unrolled_lu import UnrolledLu


class Routine(NamedTuple):
    arguments: tuple[Node, ...]  # vectors
    results: tuple[Node, ...]  # the elements of one


@functools.lru_cache(maxsize=16)
def routines(plan: sparse_lu.Plan) -> tuple[Routine, Routine]:
    """To factor, and to solve. The last of the factors is 1 if the pivots were sound, and otherwise 0."""
    sizes = {"entries": len(plan.rows), "floor": plan.size, "ceiling": plan.size}
    given = tuple(variable(name, REAL, size) for name, size in sizes.items())
    *factors, sound = UnrolledLu().factor(plan, *map(_elements, given))
    filled = [slot for slot, factor in enumerate(factors) if not factor.equals(0)]
    factoring = Routine(given, (*(factors[slot] for slot in filled), cast(sound, REAL)))

    stored, right_side = variable("factors", REAL, len(filled) + 1), variable("right_side", REAL, plan.size)
    for position, slot in enumerate(filled):
        factors[slot] = stored[position]
    solution = UnrolledLu().solve(plan, factors, _elements(right_side))
    return factoring, Routine((stored, right_side), tuple(solution))


def _elements(vector: Node) -> list[Node]:
    return [vector[i] for i in range(vector.size)]
