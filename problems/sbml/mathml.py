"""Turns libSBML's trees into graphs, with function definitions written out. No text is ever run as Python."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import libsbml

from problems.sbml.operators import OPERATORS, number
from problems.sbml.recursion import Recursive, run
from problems.sbml.symbols import TIME, name_of, rate_of, symbol
from solvers.tracing.graph import Node, const

MOST_CALLS = 10_000  # in one formula; a few nested definitions can ask for exponentially many

# COPASI and others mark functions whose body is only a stand-in for what Level 2 cannot say.
DERIVATIVE = "en.wikipedia.org/wiki/Derivative"
_DISTRIBUTION = "sbml.org/annotations/distribution"


class _Function(NamedTuple):
    arguments: list[str]
    body: Any
    annotation: str


class Translator:
    def __init__(self, model: Any) -> None:
        self._functions = {
            definition.getId(): _Function(
                [definition.getArgument(i).getName() for i in range(definition.getNumArguments())],
                definition.getBody(),
                definition.getAnnotationString(),
            )
            for definition in model.getListOfFunctionDefinitions()
        }
        self._results: dict[tuple[object, ...], Node] = {}
        self._most_results = 0
        self._calling: set[str] = set()

    def __call__(self, tree: Any, scope: Mapping[str, Node], place: str) -> Node:
        """`scope` says what each id stands for, and `place` is for messages."""
        self._most_results = len(self._results) + MOST_CALLS
        try:
            return run(self._translate(tree, scope))
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None

    def _translate(self, tree: Any, scope: Mapping[str, Node]) -> Recursive[Node]:
        kind = tree.getType()
        if kind == libsbml.AST_NAME:
            if tree.getName() not in scope:
                raise ValueError(f"{tree.getName()!r} is not defined")
            return scope[tree.getName()]
        if kind == libsbml.AST_NAME_TIME:
            return TIME
        if kind == libsbml.AST_REAL_E:  # libSBML's own product can be a rounding off
            return const(float(f"{Decimal(repr(tree.getMantissa())):f}e{tree.getExponent()}"))
        if tree.isNumber():
            return const(tree.getValue())
        if kind == libsbml.AST_FUNCTION_DELAY:
            raise ValueError("delay equations (the csymbol delay) are not supported")
        operands = []
        for i in range(tree.getNumChildren()):
            operands.append((yield self._translate(tree.getChild(i), scope)))
        if kind == libsbml.AST_FUNCTION:
            return (yield self._call(tree.getName(), operands))
        if kind == libsbml.AST_FUNCTION_RATE_OF:
            return _rate(operands)
        name = tree.getName() or tree.getOperatorName() or "(none)"
        if kind not in OPERATORS:
            raise ValueError(f"the operator {name!r} is not supported")
        operator = OPERATORS[kind]
        if not operator.fewest <= len(operands) <= operator.most:
            raise ValueError(f"{name!r} cannot take {len(operands)} operand(s)")
        return operator.rule(*operands)

    def _call(self, name: str, operands: list[Node]) -> Recursive[Node]:
        key = (name, *operands)
        if key in self._results:
            return self._results[key]
        function = self._functions.get(name)
        if function is None or function.body is None:
            raise ValueError(f"the function {name!r} is not defined")
        if len(operands) != len(function.arguments):
            raise ValueError(f"the function {name!r} takes {len(function.arguments)} argument(s), not {len(operands)}")
        if DERIVATIVE in function.annotation:
            return _rate(operands)
        if _DISTRIBUTION in function.annotation:
            raise ValueError(f"random distributions are not supported, and the function {name!r} draws from one")
        if name in self._calling:
            raise ValueError(f"the function {name!r} calls itself")
        if len(self._results) > self._most_results:
            raise ValueError(f"writing out the function {name!r} takes more than {MOST_CALLS:,} different calls")
        self._calling.add(name)
        self._results[key] = yield self._translate(function.body, dict(zip(function.arguments, operands, strict=True)))
        self._calling.remove(name)
        return self._results[key]


def _rate(operands: list[Node]) -> Node:
    name = name_of(number(operands[0])) if len(operands) == 1 else ""
    if not name:
        raise ValueError("rateOf takes one id")
    return symbol(rate_of(name))
