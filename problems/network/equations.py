"""A network's rate equations, initial amounts and outputs, as functions of its constants."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from problems.mass_action import MassAction
from problems.network.expressions import TIME, Expression
from problems.network.reader import AMOUNTS, Formula, Group, Network, Reaction
from solvers.loaded import Declared


def parameter_values(network: Network, given: Mapping[str, float]) -> dict[str, float]:
    values: dict[str, float] = {}
    for name, formula in network.formulas.items():
        if name in network.parameters:
            values[name] = float(given[name]) if name in given else finite_value(formula, values)
    return values


def finite_value(formula: Formula, values: Mapping[str, float]) -> float:
    with np.errstate(all="ignore"):
        value = float(formula.expression.evaluate(values))
    if not math.isfinite(value):
        raise formula.line.error(f"the value is {value}")
    return value


class Equations:
    """`arguments` has the name under which a solve sets each constant; the other parameters follow from those."""

    def __init__(self, network: Network, values: Mapping[str, float], arguments: Mapping[str, str]) -> None:
        self._network, self._values, self._arguments = network, values, arguments
        self._order = {name: place for place, name in enumerate(network.formulas)}
        self.used: set[str] = set()  # the constants that the functions made so far read

    def rates(self) -> Declared:
        network, reactions = self._network, self._network.reactions
        sides, factors = [(r.reactants, r.products) for r in reactions], [r.factors for r in reactions]
        kinetics = MassAction(len(network.amounts), sides, network.fixed, factors=factors, sparse=True)
        as_written = parameter_values(network, {}) if any(r.conversion for r in reactions) else {}
        laws, law_of_reaction = _distinct(_following_volumes(reaction, as_written) for reaction in reactions)
        return self._function(laws, lambda u, results: kinetics.derivative(u, np.stack(results)[law_of_reaction]))

    def start(self) -> Declared | None:
        """None if every amount is a plain number."""
        amounts, amount_of_species = _distinct(formula.expression for formula in self._network.amounts.values())
        if not any(amount.names for amount in amounts):
            return None
        loaded = [amount.evaluate(self._values) for amount in amounts]

        def changed_amounts(u: Any, results: list[Any]) -> Any:
            stays = np.array([isinstance(x, numbers.Real) and x == old for x, old in zip(results, loaded, strict=True)])
            return np.where(stays[amount_of_species], u, np.stack(results)[amount_of_species])

        return self._function(amounts, changed_amounts)

    def outputs(self) -> dict[str, Declared]:
        """The groups, and the functions but for those that BioNetGen made up, whose names start with an underscore."""
        functions = {name: f for name, f in self._network.functions.items() if not name.startswith("_")}
        return {
            **{name: Declared(_total_of(group)) for name, group in self._network.groups.items()},
            **{name: self._function([f.expression], lambda u, results: results[0]) for name, f in functions.items()},
        }

    def _function(self, expressions: Sequence[Expression], finish: Callable[[Any, list[Any]], Any]) -> Declared:
        """The function that evaluates `expressions`, and hands the state and their values to `finish`."""
        network, needed = self._network, self._needed_by(expressions)
        in_order = sorted(needed & self._order.keys(), key=self._order.__getitem__)
        constants = {self._arguments[name]: name for name in in_order if name in self._arguments}
        derived = {name: network.formulas[name].expression for name in in_order if name not in self._arguments}
        totals = {name: _total_of(network.groups[name]) for name in needed - {*in_order, TIME, AMOUNTS}}
        self.used.update(constants.values())

        def evaluate(t: Any, u: Any, given: Mapping[str, Any]) -> Any:
            u = np.asarray(u) if isinstance(u, list | tuple) else u
            values = {TIME: t, AMOUNTS: u, **{constants[argument]: value for argument, value in given.items()}}
            for name, total in totals.items():
                values[name] = total(t, u, {})
            with np.errstate(all="ignore"):  # `if` computes both of its branches
                for name, expression in derived.items():
                    values[name] = expression.evaluate(values)
                return finish(u, [expression.evaluate(values) for expression in expressions])

        return Declared(evaluate, {argument: self._values[name] for argument, name in constants.items()})

    def _needed_by(self, expressions: Iterable[Expression]) -> set[str]:
        """The names that `expressions` use, directly or through others."""
        needed: set[str] = set()
        waiting = [name for expression in expressions for name in expression.names]
        while waiting:
            name = waiting.pop()
            if name not in needed and name in self._order and name not in self._arguments:
                waiting += self._network.formulas[name].expression.names
            needed.add(name)
        return needed


def _total_of(group: Group) -> Callable[..., Any]:
    species, weights = np.array(group.species), np.array(group.weights)
    return lambda t, u, values: weights @ u[species] if species.size else 0.0


def _following_volumes(reaction: Reaction, as_written: Mapping[str, float]) -> Expression:
    """The rate, in which BioNetGen wrote the volumes as numbers, scaled by how far they are from those numbers."""
    if reaction.conversion is None or not (written := finite_value(reaction.conversion, as_written)):
        return reaction.rate.expression
    scale = (*reaction.conversion.expression.program, written, (np.divide, 2))
    return Expression((*reaction.rate.expression.program, *scale, (np.multiply, 2)))


def _distinct(expressions: Iterable[Expression]) -> tuple[list[Expression], Any]:
    """Each expression once, and the place of every one among those: thousands of reactions share a few rate laws."""
    places: dict[Expression, int] = {}
    index = [places.setdefault(expression, len(places)) for expression in expressions]
    return list(places), np.array(index)
