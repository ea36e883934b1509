"""Models from SBML files, Levels 2 and 3."""

from __future__ import annotations

import importlib.util
import inspect
import os
from collections.abc import Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from solvers import ODE
from solvers.validation import whole_number

__all__ = ["load_sbml"]


def load_sbml(
    path: str | os.PathLike[str], tspan: ArrayLike, params: Mapping[str, float] | None = None, *, max_pending: int = 8
) -> ODE:
    """The model's equations and events.

    `sol[id]` is a species' amount, or a parameter, compartment, stoichiometry or reaction rate, and `sol["[id]"]`
    is a concentration. The same names, and "reaction.id" for a local parameter, set a constant or an initial value
    in `params`, or sweep it in `solve`; whatever is computed from it follows.

    Args:
        max_pending: How many executions of one delayed event can wait at once. A trajectory that needs more fails.

    Raises:
        ValueError: For a malformed file or a feature that is not supported. It names the feature and the element.
    """
    max_pending = whole_number(max_pending, "max_pending", 1, 1000)
    if params is not None and not isinstance(params, Mapping):
        raise TypeError(f"params must map names to numbers, not be a {type(params).__name__}")
    if (library := importlib.util.find_spec("libsbml")) is None:
        raise ValueError(f"{path}: reading SBML needs python-libsbml; install it with `pip install 'odefleet[sbml]'`")
    # On import it asks `inspect` for its own module, and that search would load every lazy one, such as CuPy's tests.
    getattr(inspect, "modulesbyfile", {}).setdefault(library.origin, library.name)
    from problems.sbml.assembly import assemble  # which imports libSBML

    try:
        return assemble(Path(path), tspan, params or {}, max_pending)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
