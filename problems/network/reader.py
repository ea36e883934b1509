"""Reads the entries of a `.net` file and checks that they refer to each other properly."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from problems.network.blocks import Line, read_blocks
from problems.network.expressions import CONSTANTS, NAME, Expression, parse
from solvers.validation import unknown_name

TIME = "time"
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


@dataclass(frozen=True)
class Formula:
    expression: Expression
    line: Line


@dataclass(frozen=True)
class Reaction:
    reactants: list[int]
    products: list[int]
    rate: Formula


class Network:
    """A file's content. Species are numbered from 0; `formulas` come in an order in which they can be evaluated."""

    def __init__(self, path: Path) -> None:
        blocks = read_blocks(path)
        self._defined: dict[str, Line] = {}
        self._positions: dict[int, int] = {}
        self.amounts: dict[str, Formula] = {}
        self.fixed: list[int] = []
        for line in blocks["species"]:
            self._add_species(line)
        self.parameters = dict(self._parameter(line) for line in blocks["parameters"])
        self.groups = dict(self._group(line) for line in blocks["groups"])
        functions = dict(self._function(line) for line in blocks["functions"])
        self.reactions = [self._reaction(line) for line in blocks["reactions"]]
        _require_known([*self.parameters.values(), *self.amounts.values()], self.parameters, "parameter")
        _require_known([*functions.values(), *(r.rate for r in self.reactions)], {TIME, *self._defined}, "rate law")
        self.formulas = _in_dependency_order(self.parameters | functions)

    def needed_by(self, formulas: Iterable[Formula]) -> set[str]:
        """The names that `formulas` use, directly or through others."""
        needed = {name for formula in formulas for name in formula.expression.names}
        for name, formula in reversed(self.formulas.items()):
            if name in needed:
                needed.update(formula.expression.names)
        return needed

    def _add_species(self, line: Line) -> None:
        index, pattern, amount = line.fields(r"(\d{1,9}) (\S+) (.+)", "index species amount")
        name = pattern.replace("$", "")
        if int(index) == 0 or int(index) in self._positions or name in self.amounts:
            raise line.error("each species needs a name and an index from 1 up that no other has")
        if "$" in pattern:
            self.fixed.append(len(self.amounts))
        self._positions[int(index)] = len(self.amounts)
        self.amounts[name] = _formula(amount, line)

    def _parameter(self, line: Line) -> tuple[str, Formula]:
        name, value = line.fields(rf"(?:\d+ )?({NAME})(?: ?= ?| )(.+)", "index name value")
        return self._define(name, line), _formula(value, line)

    def _function(self, line: Line) -> tuple[str, Formula]:
        name, arguments, body = line.fields(
            rf"(?:\d+ )?({NAME})(?:\(([^)]*)\))?(?: ?= ?| )(.+)", "index name() formula"
        )
        if arguments.strip():
            raise line.error("functions with arguments are not supported")
        return self._define(name, line), _formula(body, line)

    def _group(self, line: Line) -> tuple[str, list[tuple[float, int]]]:
        name, members = line.fields(rf"\d+ ({NAME})(?: (\S+))?", "index name species,weight*species,...")
        terms = []
        for member in members.split(",") if members else ():
            if not (match := re.fullmatch(rf"(?:({NUMBER})\*)?(\d{{1,9}})", member, re.ASCII)):
                raise line.error(f"expected a species index or weight*index, not {member!r}")
            terms.append((float(match[1] or 1), self._position(match[2], line)))
        return self._define(name, line), terms

    def _reaction(self, line: Line) -> Reaction:
        side = r"(\d{1,9}(?:,\d{1,9})*)"
        *sides, rate = line.fields(rf"\d+ {side} {side} (.+)", "index reactants products rate")
        if law := re.match(r"(?:\S+\*)?(Sat|MM|Hill) \w", rate):
            raise line.error(f"the rate law {law[1]} is not supported; write it as a function")
        reactants, products = ([self._position(i, line) for i in s.split(",") if int(i) != 0] for s in sides)
        return Reaction(reactants, products, _formula(rate, line))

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


def _formula(text: str, line: Line) -> Formula:
    with line.blamed():
        return Formula(parse(text), line)


def _require_known(formulas: Iterable[Formula], known: Iterable[str], kind: str) -> None:
    known = set(known)
    for formula in formulas:
        for name in formula.expression.names:
            if name not in known:
                raise formula.line.error(unknown_name(kind, name, sorted(known)))


def _in_dependency_order(formulas: dict[str, Formula]) -> dict[str, Formula]:
    sorter = graphlib.TopologicalSorter({name: formula.expression.names for name, formula in formulas.items()})
    try:
        return {name: formulas[name] for name in sorter.static_order() if name in formulas}
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise formulas[cycle[0]].line.error(f"circular definition: {' -> '.join(reversed(cycle))}") from None
