"""What an SBML model says, in graphs of symbols, checked for contradictions.

A symbol is named as `sol[...]` names it: "S" is the amount of a species and "[S]" its concentration, whichever the
file's own mathematics means by its id. The local parameter k of reaction J is "J.k".
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from problems.sbml.mathml import Translator
from problems.sbml.operators import number
from problems.sbml.symbols import concentration, symbol
from solvers.tracing.elementwise import truth
from solvers.tracing.graph import Node, const


@dataclass
class Quantity:
    """A species, compartment, parameter, stoichiometry or reaction rate."""

    kind: str
    id: str
    name: str  # of the symbol that the id means in the mathematics
    constant: bool
    declared: tuple[str, float] | None = None  # a symbol's name, and the value that an attribute gives it
    compartment: str | None = None  # of a species that has a concentration
    boundary: bool = False
    conversion: Node | None = None
    initial_assignment: Node | None = None
    assignment: Node | None = None
    rate_rule: Node | None = None
    stoichiometries: dict[str, Node] = field(default_factory=dict)  # net, by reaction; empty for a boundary species
    set_by_events: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.id!r}"

    @property
    def has_rule(self) -> bool:
        return self.assignment is not None or self.rate_rule is not None

    @property
    def changes(self) -> bool:
        return self.has_rule or bool(self.stoichiometries) or self.set_by_events


@dataclass(frozen=True)
class EventDefinition:
    name: str
    trigger: Node
    delay: Node | None
    priority: Node | None
    assignments: Mapping[str, Node]  # by id
    initial_value: bool
    persistent: bool
    values_from_trigger_time: bool


class Description:
    def __init__(self, model: Any) -> None:
        self.quantities: dict[str, Quantity] = {}
        self.algebraic_rules: dict[str, Node] = {}  # by their place, for messages
        self.events: list[EventDefinition] = []
        self.has_constraints = any(constraint.isSetMath() for constraint in model.getListOfConstraints())
        self._scope: dict[str, Node] = {}
        self._translate = Translator(model)
        self._declare_all(model)
        for reaction in model.getListOfReactions():
            self._read_reaction(reaction)
        for rule in model.getListOfRules():
            self._read_rule(rule)
        for assignment in model.getListOfInitialAssignments():
            self._read_initial_assignment(assignment)
        for position, event in enumerate(model.getListOfEvents(), 1):
            self._read_event(event, event.getId() or f"event {position}")

    def _declare(self, quantity: Quantity, value: float | None = None) -> None:
        if quantity.id in self.quantities:
            raise ValueError(f"{quantity} has the same id as {self.quantities[quantity.id]}")
        if value is not None:
            quantity.declared = (quantity.name, value)
        self.quantities[quantity.id] = quantity
        self._scope[quantity.id] = symbol(quantity.name)

    def _declare_all(self, model: Any) -> None:
        for x in model.getListOfCompartments():
            size = x.getSize() if x.isSetSize() else None
            self._declare(Quantity("compartment", x.getId(), x.getId(), x.getConstant()), size)
        for x in model.getListOfParameters():
            self._declare(Quantity("parameter", x.getId(), x.getId(), x.getConstant()), _value(x))
        for species in model.getListOfSpecies():
            self._declare(self._species(species, model))
        for reaction in model.getListOfReactions():
            self._declare(Quantity("reaction", reaction.getId(), reaction.getId(), False, assignment=const(0)))
            for _, x in _participants(reaction):
                if x.isSetId():
                    constant = x.getLevel() > 2 and x.getConstant()
                    self._declare(Quantity("stoichiometry", x.getId(), x.getId(), constant), _stoichiometry(x))

    def _species(self, species: Any, model: Any) -> Quantity:
        id_ = species.getId()
        quantity = Quantity("species", id_, id_, species.getConstant(), boundary=species.getBoundaryCondition())
        compartment = model.getCompartment(species.getCompartment())
        if compartment is None:
            raise ValueError(f"{quantity}: the compartment {species.getCompartment()!r} is not defined")
        if compartment.getSpatialDimensionsAsDouble() != 0 or _has_size(compartment, model):
            quantity.compartment = compartment.getId()
            quantity.name = id_ if species.getHasOnlySubstanceUnits() else concentration(id_)
        if species.isSetInitialAmount():
            quantity.declared = (id_, species.getInitialAmount())
        elif species.isSetInitialConcentration():
            quantity.declared = (concentration(id_) if quantity.compartment else id_, species.getInitialConcentration())
        if factor := species.getConversionFactor() or model.getConversionFactor():
            quantity.conversion = symbol(self._find(factor, f"the conversion factor of {quantity}").name)
        return quantity

    def _find(self, id_: str, place: str) -> Quantity:
        if id_ not in self.quantities:
            raise ValueError(f"{place}: {id_!r} is not defined")
        return self.quantities[id_]

    def _math(self, element: Any, place: str, scope: Mapping[str, Node] | None = None) -> Node | None:
        """None if the element, or its mathematics, is absent: it then has no effect."""
        if element is None or not element.isSetMath():
            return None
        return number(self._translate(element.getMath(), scope or self._scope, place))

    def _read_reaction(self, reaction: Any) -> None:
        quantity, law = self.quantities[reaction.getId()], reaction.getKineticLaw()
        if reaction.isSetFast() and reaction.getFast():
            raise ValueError(f"fast reactions are not supported, and {quantity} is one")
        local = {}
        for parameter in () if law is None else map(law.getParameter, range(law.getNumParameters())):
            name = f"{quantity.id}.{parameter.getId()}"
            self._declare(Quantity("local parameter", name, name, True), _value(parameter))
            local[parameter.getId()] = symbol(name)
        rate = self._math(law, f"the kinetic law of {quantity}", ChainMap(local, self._scope))
        for sign, reference in _participants(reaction):
            species = self._find(reference.getSpecies(), str(quantity))
            if species.kind != "species":
                raise ValueError(f"{quantity}: {species} is not a species")
            count = self._count(reference, quantity.id)
            if rate is not None and not species.boundary:
                if species.constant:
                    raise ValueError(f"{quantity} changes {species}, which is constant but no boundary condition")
                species.stoichiometries[quantity.id] = species.stoichiometries.get(quantity.id, const(0)) + sign * count
        if rate is not None:
            quantity.assignment = rate

    def _count(self, reference: Any, reaction: str) -> Node:
        place = f"the stoichiometry of {reference.getSpecies()!r} in reaction {reaction!r}"
        formula = self._math(reference.getStoichiometryMath(), place)
        if reference.isSetId():
            self.quantities[reference.getId()].assignment = formula
            return symbol(reference.getId())
        if formula is not None:
            return formula
        count = _stoichiometry(reference)
        if count is not None:
            return const(count)
        name = f"{reference.getSpecies()} in {reaction}"
        self.quantities.setdefault(name, Quantity("stoichiometry", name, name, True))
        return symbol(name)

    def _changed(self, id_: str, place: str) -> Quantity:
        quantity = self._find(id_, place)
        if quantity.constant:
            raise ValueError(f"{place} changes {quantity}, which is constant")
        if quantity.assignment is not None:
            raise ValueError(f"{place} changes {quantity}, which a formula already determines")
        return quantity

    def _read_rule(self, rule: Any) -> None:
        if rule.isAlgebraic():
            place = f"the algebraic rule on line {rule.getLine()}"
            if (residual := self._math(rule, place)) is not None:
                self.algebraic_rules[f"{place} (number {len(self.algebraic_rules) + 1})"] = residual
            return
        place = f"the {'rate' if rule.isRate() else 'assignment'} rule for {rule.getVariable()!r}"
        formula = self._math(rule, place)
        if formula is None:
            return
        quantity = self._changed(rule.getVariable(), place)
        if quantity.changes:
            raise ValueError(f"{place} changes {quantity}, which a reaction or another rule also changes")
        if rule.isRate():
            quantity.rate_rule = formula
        else:
            quantity.assignment = formula

    def _read_initial_assignment(self, assignment: Any) -> None:
        place = f"the initial assignment to {assignment.getSymbol()!r}"
        formula = self._math(assignment, place)
        if formula is None:
            return
        quantity = self._find(assignment.getSymbol(), place)
        if quantity.initial_assignment is not None or quantity.assignment is not None:
            raise ValueError(f"{place} sets {quantity}, which a formula already determines")
        quantity.initial_assignment = formula

    def _read_event(self, event: Any, name: str) -> None:
        place, trigger = f"event {name!r}" if event.getId() else name, event.getTrigger()
        if trigger is None or not trigger.isSetMath():
            return
        if any(other.name == name for other in self.events):
            raise ValueError(f"two events have the id {name!r}")
        assignments = {}
        for assignment in event.getListOfEventAssignments():
            target = assignment.getVariable()
            if target in assignments:
                raise ValueError(f"{place} assigns to {target!r} twice")
            if (formula := self._math(assignment, f"the assignment to {target!r} in {place}")) is not None:
                self._changed(target, place).set_by_events = True
                assignments[target] = formula
        definition = EventDefinition(
            name,
            truth(self._translate(trigger.getMath(), self._scope, f"the trigger of {place}")),
            self._math(event.getDelay(), f"the delay of {place}"),
            self._math(event.getPriority(), f"the priority of {place}"),
            assignments,
            # Level 2 lacks the first two attributes, and before Version 4 the third; it behaves as if they were true.
            event.getLevel() < 3 or trigger.getInitialValue(),
            event.getLevel() < 3 or trigger.getPersistent(),
            event.getUseValuesFromTriggerTime(),
        )
        self.events.append(definition)


def _participants(reaction: Any) -> list[tuple[int, Any]]:
    reactants = [(-1, reference) for reference in reaction.getListOfReactants()]
    return reactants + [(1, reference) for reference in reaction.getListOfProducts()]


def _has_size(compartment: Any, model: Any) -> bool:
    """From Level 3, even a compartment without dimensions may have one."""
    formula = model.getRuleByVariable(compartment.getId()) or model.getInitialAssignment(compartment.getId())
    return compartment.getLevel() > 2 and (compartment.isSetSize() or formula is not None)


def _value(parameter: Any) -> float | None:
    return parameter.getValue() if parameter.isSetValue() else None


def _stoichiometry(reference: Any) -> float | None:
    count = reference.getStoichiometry() / reference.getDenominator()
    return None if math.isnan(count) else count
