"""Reads the entries of a `.net` file and checks that they refer to each other properly."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from problems.network import rate_laws
from problems.network.blocks import Line, read_blocks
from problems.network.expressions import NAME, NUMBER, TIME, Expression, parse
from problems.network.functions import CONSTANTS
from solvers.validation import unknown_name

AMOUNTS = "all amounts"  # in the expression of a named rate law; no name in a file has a space
_SPECIES = r"(\d{1,9}(?:,\d{1,9})*)"
_NAMED_LAW = re.compile(rf"(?:(\S+)\*)?({'|'.join(rate_laws.NAMES)})((?: [\w.]\S*)+)")


@dataclass(frozen=True)
class Formula:
    expression: Expression
    line: Line


@dataclass(frozen=True)
class Reaction:
    """Its rate is `rate` times the amounts of `factors`.

    `conversion` is the expression in the volumes whose value BioNetGen wrote into `rate` as a number.
    """

    reactants: Sequence[int]
    products: Sequence[int]
    factors: Sequence[int]
    rate: Formula
    conversion: Formula | None


@dataclass(frozen=True)
class Group:
    species: Sequence[int]
    weights: Sequence[float]


class Network:
    """A file's content. Species are numbered from 0; `formulas` come in an order in which they can be evaluated.

    A group may share its name with a parameter or a function. Expressions then mean the latter, as in BioNetGen.
    """

    def __init__(self, path: Path) -> None:
        blocks = read_blocks(path)
        self._folder = path.parent
        self._parsed: dict[str, Expression] = {}
        self._defined: dict[str, Line] = {}
        self._local: dict[str, Line] = {}
        self._positions: dict[int, int] = {}
        self.amounts: dict[str, Formula] = {}
        self.fixed: list[int] = []
        self.groups: dict[str, Group] = {}
        self.functions: dict[str, Formula] = {}
        for line in blocks["species"]:
            self._add_species(line)
        self.parameters = dict(self._parameter(line) for line in blocks["parameters"])
        for line in blocks["groups"]:
            self._add_group(line)
        for line in blocks["functions"]:
            self._add_function(line)
        self.reactions = [self._reaction(line) for line in blocks["reactions"]]
        self._require_known([*self.parameters.values(), *self.amounts.values()], self.parameters, "parameter")
        rates = [*self.functions.values(), *(reaction.rate for reaction in self.reactions)]
        self._require_known(rates, [TIME, *self._defined, *self.groups], "rate law")
        self.formulas = _in_dependency_order(self.parameters | self.functions)

    def _add_species(self, line: Line) -> None:
        index, pattern, amount = line.fields(r"(?:(\d{1,9}) )?(\D\S*) (.+)", "index species amount")
        number, name = int(index or len(self.amounts) + 1), pattern.replace("$", "")
        if number == 0 or number in self._positions or name in self.amounts:
            raise line.error("each species needs a name and an index from 1 up that no other has")
        if "$" in pattern:
            self.fixed.append(len(self.amounts))
        self._positions[number] = len(self.amounts)
        self.amounts[name] = self._formula(amount, line)

    def _parameter(self, line: Line) -> tuple[str, Formula]:
        name, value = line.fields(rf"(?:\d+ )?({NAME})(?: ?= ?| )(.+)", "index name value")
        return self._define(name, line), self._formula(value, line)

    def _add_function(self, line: Line) -> None:
        name, arguments, body = line.fields(
            rf"(?:\d+ )?({NAME})(?:\(([^)]*)\))?(?: ?= ?| )(.+)", "index name() formula"
        )
        if arguments.strip():  # it served the rules, whose reactions have its values as constants
            self._local[name] = line
        else:
            self.functions[self._define(name, line)] = self._formula(body, line)

    def _add_group(self, line: Line) -> None:
        name, members = line.fields(rf"(?:\d+ )?({NAME})(?: (\S+))?", "index name species,weight*species,...")
        if name in self.groups:
            raise line.error(f"there is another group {name!r}")
        species, weights = [], []
        for member in members.split(",") if members else ():
            if not (match := re.fullmatch(rf"(?:({NUMBER})\*)?(\d{{1,9}})", member, re.ASCII)):
                raise line.error(f"expected a species index or weight*index, not {member!r}")
            species.append(self._position(match[2], line))
            weights.append(float(match[1] or 1))
        self.groups[name] = Group(species, weights)

    def _reaction(self, line: Line) -> Reaction:
        *sides, rate = line.fields(rf"\d+ {_SPECIES} {_SPECIES} (.+)", "index reactants products rate")
        reactants, products = ([self._position(i, line) for i in s.split(",") if int(i) != 0] for s in sides)
        if not (named := _NAMED_LAW.fullmatch(rate)):
            return Reaction(reactants, products, reactants, self._formula(rate, line), self._conversion(line))
        multiplier, *constants = (self._formula(text, line).expression for text in (named[1] or "1", *named[3].split()))
        with line.blamed():
            law, factors = rate_laws.rate_law(named[2], len(constants), reactants)
        operands = [instruction for constant in constants for instruction in constant.program]
        program = (*multiplier.program, AMOUNTS, *operands, (law, 1 + len(constants)), (np.multiply, 2))
        return Reaction(reactants, products, factors, Formula(Expression(program), line), self._conversion(line))

    def _conversion(self, line: Line) -> Formula | None:
        """From the comment, unless that is not in terms of parameters."""
        if not (found := re.search(r"unit_conversion=(\S+)", line.comment)):
            return None
        try:
            conversion = self._formula(found[1], line)
        except ValueError:
            return None
        names = conversion.expression.names
        return conversion if names and all(name in self.parameters for name in names) else None

    def _formula(self, text: str, line: Line) -> Formula:
        if text not in self._parsed:
            with line.blamed():
                self._parsed[text] = parse(text, self._folder)
        return Formula(self._parsed[text], line)

    def _position(self, index: str, line: Line) -> int:
        if int(index) not in self._positions:
            raise line.error(f"there is no species {index}")
        return self._positions[int(index)]

    def _define(self, name: str, line: Line) -> str:
        if name in (TIME, *CONSTANTS):
            raise line.error(f"{name!r} is built in and cannot be defined")
        if name in self._defined:
            raise line.error(f"{name!r} is also defined on line {self._defined[name].number}")
        self._defined[name] = line
        return name

    def _require_known(self, formulas: Iterable[Formula], names: Iterable[str], kind: str) -> None:
        known = set(names)
        for formula in formulas:
            for name in formula.expression.names:
                if name in known or name == AMOUNTS:
                    continue
                if name in self._local:
                    raise self._local[name].error("functions with arguments are not supported in rates")
                raise formula.line.error(unknown_name(kind, name, sorted(known)))


def _in_dependency_order(formulas: dict[str, Formula]) -> dict[str, Formula]:
    sorter = graphlib.TopologicalSorter({name: formula.expression.names for name, formula in formulas.items()})
    try:
        return {name: formulas[name] for name in sorter.static_order() if name in formulas}
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise formulas[cycle[0]].line.error(f"circular definition: {' -> '.join(reversed(cycle))}") from None
