"""Reaction networks from BioNetGen's `.net` files."""

from __future__ import annotations

import keyword
import math
import numbers
import os
from collections.abc import Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from problems.network.equations import Equations, finite_value, parameter_values
from problems.network.reader import Network
from solvers import ODE
from solvers.loaded import LoadedODE
from solvers.validation import unknown_name

__all__ = ["load_network"]


def load_network(path: str | os.PathLike[str], tspan: ArrayLike, params: Mapping[str, float] | None = None) -> ODE:
    """The network's rate equations, with a state named after each species and an output for each group and function.

    Its constants become parameters that `solve` can sweep, and derived ones and initial amounts follow them. `params`
    changes their values, and makes a constant of a derived one. Anything in the file that cannot be read raises a
    `ValueError` that names its line.
    """
    network, given = Network(Path(path)), dict(params or {})
    for name, value in given.items():
        if name not in network.parameters:
            raise ValueError(unknown_name("params", name, network.parameters))
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise ValueError(f"params: {name} must be one finite number; sweeps go to solve(params=...)")
    values = parameter_values(network, given)
    for rate in {reaction.rate.expression: reaction.rate for reaction in reversed(network.reactions)}.values():
        if all(name in values for name in rate.expression.names):
            finite_value(rate, values)
    u0 = {name: finite_value(amount, values) for name, amount in network.amounts.items()}
    free = [name for name, formula in network.parameters.items() if name in given or not formula.expression.names]
    arguments = {name: _argument(name, network) for name in free}
    equations = Equations(network, values, arguments)
    rates, start = equations.rates(), equations.start()
    outputs = {name + "_" * (name in u0): output for name, output in equations.outputs().items()}
    # A loader's constant that is named as a state would be its start, so such a one stays an ordinary parameter.
    constants = {arguments[name]: values[name] for name in free if name in equations.used and name not in u0}
    return LoadedODE(rates, u0, tspan, outputs=outputs, constants=constants, initial=lambda _: start)


def _argument(name: str, network: Network) -> str:
    """`name`, with underscores added if it cannot be an argument after `t, u`, as `lambda` cannot."""
    argument = name
    while keyword.iskeyword(argument) or argument in ("t", "u") or (argument != name and argument in network.formulas):
        argument += "_"
    return argument
