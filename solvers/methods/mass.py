"""Brings a constant mass matrix to a form whose pivots can stay on the diagonal."""

from __future__ import annotations

import numpy as np

from solvers.methods.system import jacobian
from solvers.tracing.graph import Node, const, matvec
from solvers.validation import Array

MOST_STATES = 512  # of a DAE, whose mass matrix is handled as a dense one
_NEGLIGIBLE = 1e-13  # of a row's largest entry


def reduced(mass: Array, rhs: Node) -> tuple[Node | None, Node]:
    """An equivalent `(mass, rhs)`: no mass if it is regular, else a one on the diagonal of each nonzero row.

    `mass` is a matrix or its diagonal.
    """
    size = len(mass)
    if mass.ndim == 2 and np.count_nonzero(mass) == np.count_nonzero(mass.diagonal()):
        mass = mass.diagonal()
    if mass.ndim == 1 and mass.all():
        return None, rhs * const(1 / mass)
    if size > MOST_STATES:
        return _inverted(mass, rhs)
    mass = np.diag(mass) if mass.ndim == 1 else mass
    work = np.hstack([mass, np.eye(size)])
    largest = np.abs(mass).max(axis=1, keepdims=True)
    work /= np.where(largest > 0, largest, 1)
    place: dict[int, int] = {}  # column -> the row that is solved for it
    while len(place) < size:
        free = np.abs(work[:, :size])
        free[list(place.values())] = 0
        row, column = map(int, np.unravel_index(free.argmax(), free.shape))
        if free[row, column] <= _NEGLIGIBLE:
            break
        pivot_row = work[row] / work[row, column]
        work -= np.outer(work[:, column], pivot_row)
        work[row], place[column] = pivot_row, row

    constraints = [row for row in range(size) if row not in place.values()]
    work[constraints, :size] = 0
    if constraints:
        place |= _match(work, jacobian(matvec(const(work[:, size:]), rhs), size), constraints, place)
    work = work[[place[column] for column in range(size)]]
    return const(work[:, :size]) if constraints else None, matvec(const(work[:, size:]), rhs)


def _inverted(mass: Array, rhs: Node) -> tuple[None, Node]:
    if mass.ndim == 1 or np.linalg.matrix_rank(mass / np.abs(mass).max(axis=1, keepdims=True).clip(1e-300)) < len(mass):
        raise ValueError(
            f"mass: a singular matrix is limited to {MOST_STATES} states, and this model has {len(mass):,}"
        )
    return None, matvec(const(np.linalg.inv(mass)), rhs)


def _match(work: Array, slopes: list[dict[int, Node]], constraints: list[int], place: dict[int, int]) -> dict[int, int]:
    """Give each algebraic equation an unknown of its own, by augmenting paths."""
    unknowns = [column for column in range(len(work)) if column not in place]
    matched: dict[int, int] = {}

    def involves(row: int, column: int) -> bool:
        return column in slopes[row] or any(j in place and work[place[j], column] for j in slopes[row])

    def assign(row: int, tried: set[int]) -> bool:
        for column in sorted(unknowns, key=lambda column: column != row):
            if column not in tried and involves(row, column):
                tried.add(column)
                if column not in matched or assign(matched[column], tried):
                    matched[column] = row
                    return True
        return False

    if not all(assign(row, set()) for row in constraints):
        raise ValueError(
            "mass: the algebraic equations do not determine the algebraic states, so the index is above 1; "
            "differentiate the constraints"
        )
    return matched
