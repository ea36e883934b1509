"""The matrices that a stiff step and a DAE's Newton iteration factor."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from solvers.tracing import sparse_lu
from solvers.tracing.graph import Node, const
from solvers.tracing.sparse_jacobian import key_of, sparse_jacobian
from solvers.tracing.trace import TIME, state
from solvers.validation import Array


@dataclass(frozen=True, eq=False)
class Linearisation:
    """The entries are the diagonal, and then the other places where the Jacobian or the mass matrix has one."""

    plan: sparse_lu.Plan
    rows: Array
    mass: Array
    by_state: Node
    by_time: Node | None  # None if it is zero


@functools.lru_cache(maxsize=16)
def linearised(rhs: Node, mass: Node | None) -> Linearisation:
    size, diagonal = rhs.size, np.arange(rhs.size)
    square = None if mass is None else mass.values.reshape(size, size)
    entries = sparse_jacobian(rhs, [state(size), TIME])
    places = [np.empty((0, 2), int)]
    if entries:
        places.append(np.column_stack([entries.rows, entries.columns])[entries.columns < size])
    if square is not None:
        places.append(np.argwhere(square))
    others = np.unique(np.concatenate(places), axis=0)
    rows, columns = (np.r_[diagonal, numbers] for numbers in others[others[:, 0] != others[:, 1]].T)

    weights = (rows == columns).astype(float) if square is None else square[rows, columns]
    algebraic = frozenset(np.flatnonzero(weights[:size] == 0).tolist())
    by_state = entries.at(key_of(rows, columns)) if entries else const(np.zeros(len(rows)))
    by_time = entries.at(key_of(diagonal, np.full(size, size))) if entries and size in entries.columns else None
    return Linearisation(sparse_lu.plan(size, rows, columns, algebraic), rows, weights, by_state, by_time)
