"""Reaction networks from BioNetGen's `.net` files."""

from __future__ import annotations

import inspect
import keyword
import math
import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from problems.mass_action import MassAction
from problems.network.reader import TIME, Formula, Network
from solvers import ODE
from solvers.validation import unknown_name

__all__ = ["load_network"]


def load_network(path: str | os.PathLike[str], tspan: ArrayLike, params: Mapping[str, float] | None = None) -> ODE:
    """The network's rate equations, with a state named after each species.

    The constants that the rates use become parameters that `solve` can sweep, and derived ones follow them.
    One that sets an initial amount does not, since `u0` could not follow it: change it here, through `params`.
    Anything in the file that cannot be read raises a `ValueError` that names its line.
    """
    network, given = Network(Path(path)), dict(params or {})
    for name, value in given.items():
        if name not in network.parameters:
            raise ValueError(unknown_name("params", name, network.parameters))
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise ValueError(f"params: {name} must be one finite number; sweeps go to solve(params=...)")
    values: dict[str, float] = {}
    for name, formula in network.formulas.items():
        if name in network.parameters:
            values[name] = float(given[name]) if name in given else _number(formula, values)
    for reaction in network.reactions:
        if all(name in values for name in reaction.rate.expression.names):
            _number(reaction.rate, values)
    leaves = {name: values[name] for name, f in network.parameters.items() if name in given or not f.expression.names}
    u0 = {name: _number(amount, values) for name, amount in network.amounts.items()}
    return ODE(_right_hand_side(network, leaves), u0, tspan)


def _number(formula: Formula, values: Mapping[str, float]) -> float:
    with np.errstate(all="ignore"):
        value = float(formula.expression.evaluate(values))
    if not math.isfinite(value):
        raise formula.line.error(f"the value is {value}")
    return value


def _right_hand_side(network: Network, leaves: Mapping[str, float]) -> Callable[..., Any]:
    kinetics = MassAction(len(network.amounts), [(r.reactants, r.products) for r in network.reactions], network.fixed)
    # Thousands of reactions share a few dozen rate laws: evaluate each once, then gather.
    laws = {law: i for i, law in enumerate(dict.fromkeys(r.rate.expression for r in network.reactions))}
    law_of_reaction = np.array([laws[r.rate.expression] for r in network.reactions])

    needed = network.needed_by(r.rate for r in network.reactions)
    initial = network.needed_by(network.amounts.values())
    arguments = {_argument(name, network): name for name in leaves if name in needed and name not in initial}
    derived = {name: f.expression for name, f in network.formulas.items() if name in needed and name not in leaves}
    weights = {name: np.zeros(len(network.amounts)) for name in network.groups if name in needed}
    for name, row in weights.items():
        for weight, species in network.groups[name]:
            row[species] += weight

    def network_rhs(t: Any, u: Any, **given: Any) -> Any:
        values = {**leaves, **{arguments[argument]: value for argument, value in given.items()}, TIME: t}
        for name, row in weights.items():
            values[name] = row @ u
        for name, expression in derived.items():
            values[name] = expression.evaluate(values)
        return kinetics.derivative(u, np.stack([law.evaluate(values) for law in laws])[law_of_reaction])

    kind = inspect.Parameter
    network_rhs.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [kind(name, kind.POSITIONAL_OR_KEYWORD) for name in ("t", "u")]
        + [kind(argument, kind.KEYWORD_ONLY, default=leaves[name]) for argument, name in arguments.items()]
    )
    return network_rhs


def _argument(name: str, network: Network) -> str:
    """`name`, with underscores added if it cannot be an argument after `t, u`, as `lambda` cannot."""
    argument = name
    while keyword.iskeyword(argument) or argument in ("t", "u") or (argument != name and argument in network.formulas):
        argument += "_"
    return argument
