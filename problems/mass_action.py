"""Mass-action kinetics as array operations: gathers, products and one constant matrix."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from solvers.tracing.linear_algebra import sparse_product
from solvers.tracing.values import Traced


class MassAction:
    """`reactions` are (reactants, products) as indices of species, repeated by multiplicity.

    The `fixed` species take part in reactions but never change. `factors` has, for each reaction, the species whose
    amounts multiply its rate constant, if they are not its reactants. `sparse` suits a large network, and a dense
    stoichiometry the libraries that have no sparse product.
    """

    def __init__(
        self,
        species: int,
        reactions: Sequence[tuple[Sequence[int], Sequence[int]]],
        fixed: Collection[int] = (),
        *,
        factors: Sequence[Sequence[int]] | None = None,
        sparse: bool = False,
    ) -> None:
        factors = [reactants for reactants, _ in reactions] if factors is None else factors
        # Reactions with fewer factors gather the 1 that `derivative` appends to the state.
        self.reactants = np.full((max(map(len, factors)), len(reactions)), species)
        for column, indices in enumerate(factors):
            self.reactants[: len(indices), column] = indices
        constant = set(fixed)
        changes = [
            (index, column, sign)
            for column, sides in enumerate(reactions)
            for sign, side in zip((-1, 1), sides, strict=True)
            for index in side
            if index not in constant
        ]
        rows, columns, signs = np.array(changes, int).reshape(-1, 3).T
        self.stoichiometry: Any
        if sparse:
            self.stoichiometry = _SparseMatrix(signs, rows, columns, (species, len(reactions)))
        else:
            self.stoichiometry = np.zeros((species, len(reactions)))
            np.add.at(self.stoichiometry, (rows, columns), signs)

    def derivative(self, u: Any, rate_constants: Any) -> Any:
        amounts = np.concatenate([u, np.ones(1)])
        rates = rate_constants
        for reactant in self.reactants:
            rates = rates * amounts[reactant]
        return self.stoichiometry @ rates


class _SparseMatrix:
    """It multiplies both numbers and traced values."""

    def __init__(self, entries: Any, rows: Any, columns: Any, shape: tuple[int, int]) -> None:
        from scipy.sparse import csr_array  # slow to import

        self._matrix = csr_array((entries.astype(float), (rows, columns)), shape=shape)
        self._matrix.eliminate_zeros()

    def __matmul__(self, vector: Any) -> Any:
        return sparse_product(self._matrix, vector) if isinstance(vector, Traced) else self._matrix @ vector
