"""The rate laws that a reaction can name, as BioNetGen's `run_network` defines them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from problems.network.functions import Operation

NAMES = ("Ele", "Sat", "Hill", "MM")


def rate_law(name: str, constants: int, reactants: Sequence[int]) -> tuple[Operation, Sequence[int]]:
    """A function of all amounts and the law's constants, and the species whose amounts multiply it to give the rate."""
    if name == "Ele" and constants == 1:
        return _constant, reactants
    if name == "Sat" and constants == 1:
        return _constant, []
    if name == "Sat" and constants <= len(reactants) + 1:
        return functools.partial(_saturating, reactants), reactants
    if name == "Hill" and constants == 3 and reactants:
        return functools.partial(_hill, reactants[0]), reactants[1:]
    if name == "MM" and constants == 2 and len(reactants) >= 2:
        return functools.partial(_michaelis_menten, reactants[0], reactants[1:]), []
    raise ValueError(
        f"{name} cannot have {constants} constant(s) and {len(reactants)} reactant(s); write 'Ele k', "
        "'Sat k K...' with at most one K a reactant, 'Hill k K n', or 'MM kcat Km' with a substrate and an enzyme"
    )


def _constant(u: Any, k: Any) -> Any:
    return k


def _saturating(reactants: Sequence[int], u: Any, k: Any, *halves: Any) -> Any:
    for species, half in zip(reactants, halves, strict=False):
        k = k / (half + u[species])
    return k


def _hill(species: int, u: Any, k: Any, half: Any, exponent: Any) -> Any:
    power = np.power(u[species], exponent)
    return k * power / (np.power(half, exponent) + power)


def _michaelis_menten(substrate: int, enzymes: Sequence[int], u: Any, kcat: Any, km: Any) -> Any:
    """The amounts are totals, so the complex is a quadratic's lower root, in the form that does not cancel."""
    s, e = u[substrate], sum(u[enzyme] for enzyme in enzymes)
    root = np.sqrt((s - e) ** 2 + km * (km + 2 * (s + e)))
    return kcat * 2 * s * e / (s + e + km + root)
