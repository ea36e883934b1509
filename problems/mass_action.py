"""Mass-action kinetics as array operations: gathers, products and one constant matrix."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np


class MassAction:
    """`reactions` are (reactants, products) as indices of species, repeated by multiplicity.

    The `fixed` species take part in reactions but never change.
    """

    def __init__(
        self, species: int, reactions: Sequence[tuple[Sequence[int], Sequence[int]]], fixed: Collection[int] = ()
    ) -> None:
        order = max(len(reactants) for reactants, _ in reactions)
        # Reactions with fewer reactants gather the 1 that `derivative` appends to the state.
        self.reactants = np.full((order, len(reactions)), species)
        self.stoichiometry = np.zeros((species, len(reactions)))
        for column, (reactants, products) in enumerate(reactions):
            self.reactants[: len(reactants), column] = reactants
            for index in reactants:
                self.stoichiometry[index, column] -= 1
            for index in products:
                self.stoichiometry[index, column] += 1
        self.stoichiometry[list(fixed)] = 0

    def derivative(self, u: Any, rate_constants: Any) -> Any:
        amounts = np.concatenate([u, np.ones(1)])
        rates = rate_constants
        for reactant in self.reactants:
            rates = rates * amounts[reactant]
        return self.stoichiometry @ rates
