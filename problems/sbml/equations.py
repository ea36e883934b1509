"""A model's states, and every quantity as a graph of time, the states and the parameters that a solve can set."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

from problems.sbml.formula import is_set, parameter
from problems.sbml.reader import Quantity
from problems.sbml.symbols import TIME, Expansion, concentration, name_of, names_in, rate_of, symbol, whose_rate
from solvers.tracing.derivatives import differentiate
from solvers.tracing.graph import Node, const, substitute, where
from solvers.tracing.operations import Op

# What simulators take by convention for a value that the file leaves out.
CONVENTIONAL = {"compartment": 1.0, "species": 0.0, "stoichiometry": 1.0}


class Equations:
    """`now(node)` and `at_start(node)` expand a graph of symbols. The first leaves time and the states in it.

    A state is a species' amount or the variable of a rate rule or an event. It is a concentration only where a rate
    rule governs one in a compartment that changes.
    """

    def __init__(self, quantities: Mapping[str, Quantity], start_time: float) -> None:
        self.quantities = dict(quantities)  # by the names of their symbols
        self.quantities |= {concentration(x.id): x for x in quantities.values() if x.compartment}
        self.states = {self._state_name(x): x for x in quantities.values() if x.changes and x.assignment is None}
        self.defaults: dict[str, float | None] = {}  # None for what is derived, or is a state's initial value
        self._initial: dict[str, Node] = {}
        self._start_time = const(start_time)
        for quantity in quantities.values():
            if quantity.assignment is None:
                self._define_start(quantity)
        species = {symbol(name) for name, x in self.states.items() if x.kind == "species" and x.rate_rule is None}
        self.now, self.at_start = Expansion(self._now, species), Expansion(self._at_start)

    def derivative(self, state: str) -> Node:
        return self.now(symbol(rate_of(state)))

    def after(self, assignments: Mapping[str, Node]) -> dict[Node, Node]:
        """The states that an event changes, given the values for its ids. Amounts outlast a change of volume."""
        changes = {}
        for id_, value in assignments.items():
            quantity = self.quantities[id_]
            state = self._state_name(quantity)
            changes[symbol(state)] = self._converted(value, quantity.name, state, self.now)
        rescaled = {}
        for state, quantity in self.states.items():
            if state != quantity.id:
                old = self.now(symbol(str(quantity.compartment)))
                new = substitute([old], changes)[0]
                if new is not old:
                    rescaled[symbol(state)] = changes.get(symbol(state), symbol(state)) * (old / new)
        return changes | rescaled

    def _volume_changes(self, quantity: Quantity) -> bool:
        return quantity.compartment is not None and self.quantities[quantity.compartment].changes

    def _state_name(self, quantity: Quantity) -> str:
        return quantity.name if quantity.rate_rule is not None and self._volume_changes(quantity) else quantity.id

    def _converted(self, value: Node, source: str, target: str, expand: Expansion | None = None) -> Node:
        """An amount as a concentration or the reverse, or the value itself if the two names are the same."""
        if source == target:
            return value
        quantity = self.quantities[source]
        volume = symbol(str(quantity.compartment))
        volume = expand(volume) if expand else volume
        return value / volume if source == quantity.id else value * volume

    def _define_start(self, quantity: Quantity) -> None:
        if quantity.initial_assignment is not None:
            name, formula = quantity.name, quantity.initial_assignment
        else:
            name, value = quantity.declared or (quantity.name, CONVENTIONAL.get(quantity.kind, math.nan))
            formula = const(value)
        if quantity.initial_assignment is None and not quantity.changes:
            self.defaults[name], start = value, parameter(name)
        else:
            self.defaults[name], start = None, where(is_set(name), parameter(name), formula)
        self._initial[name] = start
        if quantity.compartment is None:
            return
        other = concentration(quantity.id) if name == quantity.id else quantity.id
        self._initial[other] = self._converted(start, name, other)
        compartment = self.quantities[quantity.compartment]
        # A volume that has a formula may depend on this species, and then not the species on it.
        if compartment.assignment is None and compartment.initial_assignment is None:
            self.defaults[other] = None
            self._initial[other] = where(is_set(other), parameter(other), self._initial[other])
            self._initial[name] = where(is_set(other), self._converted(parameter(other), other, name), start)

    def _at_start(self, name: str) -> Node | None:
        if name == name_of(TIME):
            return self._start_time
        return self._initial[name] if name in self._initial else self._now(name)

    def _now(self, name: str) -> Node | None:
        if name == name_of(TIME) or name in self.states:
            return None
        if (subject := whose_rate(name)) is not None:
            return self._rate(subject)
        quantity = self.quantities[name]
        if self._is_fixed(name):
            return self.at_start(symbol(name))
        if quantity.assignment is not None:
            return self._converted(quantity.assignment, quantity.name, name)
        state = self._state_name(quantity)
        return self._converted(symbol(state), state, name)

    def _is_fixed(self, name: str) -> bool:
        quantity = self.quantities[name]
        return not quantity.changes and (name == quantity.id or not self._volume_changes(quantity))

    def _rate(self, name: str) -> Node:
        if name == name_of(TIME):
            return const(1)
        if name not in self.quantities:
            raise ValueError(f"second derivatives are not supported, and {rate_of(name)} is one")
        quantity = self.quantities[name]
        if name in self.states:
            if quantity.rate_rule is not None:
                return self._converted(quantity.rate_rule, quantity.name, name)
            terms = [count * symbol(id_) for id_, count in quantity.stoichiometries.items() if not count.equals(0)]
            flow = _sum(terms)
            return flow * quantity.conversion if terms and quantity.conversion is not None else flow
        if self._is_fixed(name):
            return const(0)
        definition = self._now(name)
        assert definition is not None
        moving = [
            other for other in names_in([definition]) if other not in self.quantities or not self._is_fixed(other)
        ]
        seeds = {symbol(other): {0: symbol(rate_of(other))} for other in moving}
        return differentiate([definition], seeds)[0].get(0, const(0))


def _sum(terms: list[Node]) -> Node:
    """In pairs, so that a species with hundreds of reactions is not one long chain of additions."""
    if len(terms) <= 4:
        return functools.reduce(_plus, terms, const(0))
    half = len(terms) // 2
    return _sum(terms[:half]) + _sum(terms[half:])


def _plus(total: Node, term: Node) -> Node:
    return total - term.args[0] if term.op == Op.NEG and not total.equals(0) else total + term
