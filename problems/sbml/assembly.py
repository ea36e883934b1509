"""Joins a file's equations, events and outputs into an `ODE`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from problems.sbml.algebraic import solve_algebraic_rules
from problems.sbml.document import read_document
from problems.sbml.equations import CONVENTIONAL, Equations
from problems.sbml.events import Events
from problems.sbml.formula import Formula
from problems.sbml.reader import Description, Quantity
from problems.sbml.symbols import concentration, symbol
from solvers import ODE, Event
from solvers.errors import warn
from solvers.loaded import LoadedODE
from solvers.tracing.graph import Node, const
from solvers.validation import Array, real_array, unknown_name

NO_STATE = "(no state)"  # a model may be all assignment rules, but a solver needs something to step


def assemble(path: Path, tspan: ArrayLike, params: Mapping[str, float], max_pending: int) -> ODE:
    span = real_array(tspan, "tspan")
    if span.shape != (2,) or not np.isfinite(span).all():
        raise ValueError(f"tspan must be two finite times (start, end), not {tspan!r}")
    document = read_document(path)
    description = Description(document.getModel())
    solve_algebraic_rules(description)
    _set_values(description.quantities, params)
    if description.events and span[1] < span[0]:
        raise ValueError(f"tspan runs backwards, but the event {description.events[0].name!r} has no meaning then")
    if description.has_constraints:
        warn(f"{path}: the model's constraints are not checked")

    equations = Equations(description.quantities, float(span[0]))
    events = Events(description.events, equations, max_pending)
    states = list(equations.states) or [NO_STATE]
    held = events.hidden if equations.states else {NO_STATE: 0.0} | events.hidden
    places = {name: place for place, name in enumerate([*equations.states, *held])}

    def formula(result: Node | Sequence[Node]) -> Formula:
        return Formula(result, places, equations.defaults)

    rhs = formula([*map(equations.derivative, equations.states), *(const(0) for _ in held)])
    start = formula([*(equations.at_start(symbol(name)) for name in equations.states), *map(const, held.values())])
    functions = {
        name: (formula(rule.test), formula([rule.changes.get(state, state) for state in map(symbol, places)]))
        for name, rule in events.rules.items()
    }
    values = {name: equations.now(symbol(name)) for name in equations.quantities}
    for x in description.quantities.values():
        if x.kind == "species":  # in a compartment that has no size, its amount stands for its concentration
            values.setdefault(concentration(x.id), values[x.id])

    read = {name for f in (rhs, start, *(f for pair in functions.values() for f in pair)) for name in f.defaults}
    _check_missing_values([x for x in description.quantities.values() if x.name in read], path)
    u0 = dict(zip(states, start(span[0], np.zeros(len(places))).tolist(), strict=False))
    for name, value in u0.items():
        if not math.isfinite(value):
            raise ValueError(f"the initial value of {equations.states[name]} is {value}")
    return LoadedODE(
        rhs,
        u0,
        span,
        events={name: Event.whenever(test, action) for name, (test, action) in functions.items()},
        outputs=_Outputs(values, formula),
        constants=equations.defaults,
        initial=lambda _: start,
        hidden=list(events.hidden.values()),
        scales=_scales(equations, formula, np.array(list(u0.values()))) if equations.states else None,
    )


class _Outputs(Mapping[str, Formula]):
    """A model has thousands, and a user asks for a few."""

    def __init__(self, nodes: Mapping[str, Node], formula: Callable[[Node], Formula]) -> None:
        self._nodes, self._formula = nodes, formula
        self._made: dict[str, Formula] = {}

    def __getitem__(self, name: str) -> Formula:
        if name not in self._made:
            self._made[name] = self._formula(self._nodes[name])
        return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)


def _set_values(quantities: Mapping[str, Quantity], params: Mapping[str, float]) -> None:
    """As if the file gave these values."""
    named = dict(quantities) | {concentration(x.id): x for x in quantities.values() if x.compartment}
    for name, value in params.items():
        if name not in named:
            raise ValueError(unknown_name("params", name, (name for name, x in named.items() if x.assignment is None)))
        if not isinstance(value, numbers.Real) or math.isnan(value):
            raise ValueError(f"params: {name} must be one number; sweeps go to solve(params=...)")
        if named[name].assignment is not None:
            raise ValueError(f"params: a formula determines {named[name]} at all times; set what it depends on")
        if concentration(name) in params:
            raise ValueError(f"params: give the amount {name!r} or the concentration {concentration(name)!r}, not both")
        named[name].declared, named[name].initial_assignment = (name, float(value)), None


def _check_missing_values(needed: Sequence[Quantity], path: Path) -> None:
    missing = [x for x in needed if x.declared is None and x.initial_assignment is None]
    for quantity in missing:
        if quantity.kind not in CONVENTIONAL:
            raise ValueError(f"{quantity} has no value; give it one with params={{{quantity.id!r}: ...}}")
    if missing:
        taken = ", ".join(f"{CONVENTIONAL[x.kind]:g} for {x}" for x in missing[:5]) + ", ..." * (len(missing) > 5)
        warn(f"{path} leaves out values; taking {taken}")


def _scales(equations: Equations, formula: Callable[[Sequence[Node]], Formula], u0: Array) -> Array:
    """Factors on `atol`, which would swamp a model in nanomoles per litre, or amounts in a femtolitre."""
    volumes = [
        equations.at_start(symbol(x.compartment)) if x.compartment and name != x.name else const(1)
        for name, x in equations.states.items()
    ]
    sizes = formula(volumes)(0.0, np.zeros(1))
    sizes = np.where((sizes > 0) & (sizes < 1), sizes, 1)
    present = abs(u0 / sizes)[u0 != 0]
    return sizes * (min(1, np.median(present)) if present.size else 1)
