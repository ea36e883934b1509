"""BioNetGen's arithmetic, parsed into a postfix program over NumPy functions. No text is ever run as Python."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers.validation import unknown_name

Operation = Callable[..., Any]
Instruction = float | str | tuple[Operation, int]  # push a number, push a name's value, or apply to some operands

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
TOKEN = re.compile(rf"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|{NAME}|\*\*|&&|\|\||[<>=!~]=|\S")


def _truth(test: Operation) -> Operation:
    return lambda a, b: np.where(test(a, b), 1.0, 0.0)


def _fold(operation: Operation) -> Operation:
    return lambda *operands: functools.reduce(operation, operands)


POWER = 6
BINARY: dict[str, tuple[int, Operation]] = {
    "||": (1, _truth(lambda a, b: (a != 0) | (b != 0))),
    "&&": (2, _truth(lambda a, b: (a != 0) & (b != 0))),
    "<": (3, _truth(np.less)),
    "<=": (3, _truth(np.less_equal)),
    ">": (3, _truth(np.greater)),
    ">=": (3, _truth(np.greater_equal)),
    "==": (3, _truth(np.equal)),
    "!=": (3, _truth(np.not_equal)),
    "~=": (3, _truth(np.not_equal)),
    "+": (4, np.add),
    "-": (4, np.subtract),
    "*": (5, np.multiply),
    "/": (5, np.divide),
    "^": (POWER, np.power),
    "**": (POWER, np.power),
}
_AS_IN_NUMPY = (
    "exp",
    "log10",
    "log2",
    "sqrt",
    "abs",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "asin",
    "acos",
    "atan",
)
# Each with its number of arguments; None for any number.
FUNCTIONS: dict[str, tuple[Operation, int | None]] = {
    **{name: (getattr(np, name), 1) for name in _AS_IN_NUMPY},
    "ln": (np.log, 1),
    "if": (lambda test, yes, no: np.where(test != 0, yes, no), 3),
    "min": (_fold(np.minimum), None),
    "max": (_fold(np.maximum), None),
    "sum": (_fold(np.add), None),
    "avg": (lambda *operands: _fold(np.add)(*operands) / len(operands), None),
}
CONSTANTS = {"_pi": math.pi, "_e": math.e}


@dataclass(frozen=True)
class Expression:
    program: tuple[Instruction, ...]

    @property
    def names(self) -> list[str]:
        return [instruction for instruction in self.program if isinstance(instruction, str)]

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        stack: list[Any] = []
        for instruction in self.program:
            if isinstance(instruction, tuple):
                operation, count = instruction
                stack[-count:] = [operation(*stack[-count:])]
            else:
                stack.append(values[instruction] if isinstance(instruction, str) else instruction)
        return stack[0]


def parse(text: str) -> Expression:
    """Raises `ValueError` for anything outside the grammar."""
    parser = _Parser(text)
    try:
        parser.expression()
    except RecursionError:
        raise ValueError("the expression is nested too deeply") from None
    parser.expect("")
    return Expression(tuple(parser.program))


class _Parser:
    """Precedence climbing. The empty token is the end."""

    def __init__(self, text: str) -> None:
        self.tokens = ["", *reversed(TOKEN.findall(text))]
        self.program: list[Instruction] = []

    def expression(self, weakest: int = 1) -> None:
        self._operand()
        while self.tokens[-1] in BINARY and BINARY[self.tokens[-1]][0] >= weakest:
            strength, operation = BINARY[self.tokens.pop()]
            self.expression(strength if strength == POWER else strength + 1)
            self.program.append((operation, 2))

    def expect(self, token: str) -> None:
        if not self._accept(token):
            raise ValueError(f"expected {_describe(token)} but found {_describe(self.tokens[-1])}")

    def _accept(self, token: str) -> bool:
        found = self.tokens[-1] == token
        if found:
            self.tokens.pop()
        return found

    def _operand(self) -> None:
        token = self.tokens.pop()
        if token in ("+", "-"):
            self.expression(POWER)
            self.program += [(np.negative, 1)] if token == "-" else []
        elif token == "(":
            self.expression()
            self.expect(")")
        elif re.match(r"\.?[0-9]", token):
            self.program.append(float(token))
        elif not re.fullmatch(NAME, token):
            raise ValueError(f"expected a number, a name or '(' but found {_describe(token)}")
        elif self._accept("(") and not self._accept(")"):  # f() is the same as f
            self._call(token)
        else:
            self.program.append(CONSTANTS.get(token, token))

    def _call(self, name: str) -> None:
        if name == "log":
            raise ValueError("the base of log is ambiguous; write ln or log10")
        if name not in FUNCTIONS:
            raise ValueError(unknown_name("function with arguments", name, FUNCTIONS))
        (operation, wanted), count = FUNCTIONS[name], 1
        self.expression()
        while self._accept(","):
            self.expression()
            count += 1
        self.expect(")")
        if wanted not in (None, count):
            raise ValueError(f"{name} takes {wanted} argument(s), not {count}")
        self.program.append((operation, count))


def _describe(token: str) -> str:
    return repr(token) if token else "the end of the expression"
