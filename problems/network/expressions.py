"""BioNetGen's arithmetic, parsed into a postfix program over NumPy functions. No text is ever run as Python."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from problems.network.functions import BINARY, CONSTANTS, FUNCTIONS, POWER, UNARY, Operation, table_function
from solvers.validation import unknown_name

Instruction = float | str | tuple[Operation, int]  # push a number, push a name's value, or apply to some operands

TIME = "time"
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
QUOTED = r"'[^']*'|\"[^\"]*\""
TOKEN = re.compile(rf"{NUMBER}|{NAME}|{QUOTED}|\*\*|&&|\|\||=>|[<>=!~]=|\S")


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


def parse(text: str, folder: Path = Path()) -> Expression:
    """Raises `ValueError` for anything outside the grammar. The files that `tfun` names are in `folder`."""
    parser = _Parser(text, folder)
    try:
        parser.expression()
    except RecursionError:
        raise ValueError("the expression is nested too deeply") from None
    parser.expect("")
    return Expression(tuple(parser.program))


class _Parser:
    """Precedence climbing. The empty token is the end."""

    def __init__(self, text: str, folder: Path) -> None:
        self.folder = folder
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
        if token in UNARY:
            self.expression(POWER)
            self.program.append((UNARY[token], 1))
        elif token == "(":
            self.expression()
            self.expect(")")
        elif re.match(r"\.?[0-9]", token):
            self.program.append(float(token))
        elif not re.fullmatch(NAME, token):
            raise ValueError(f"expected a number, a name or '(' but found {_describe(token)}")
        elif token == "tfun" and self._accept("("):
            self._table()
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

    def _table(self) -> None:
        """`tfun([x...], [y...], index, method=>"step")`, or with a file's name for the two lists."""
        if self.tokens[-1] == "[":
            points = self._numbers()
            self.expect(",")
            values = self._numbers()
        else:
            points, values = _read_columns(self.folder / self._text())
        if self.tokens[-2:] == ["method", ","] or not self._accept(","):
            self.program.append(TIME)
        else:
            self.expression()
        method = "linear"
        if self._accept(","):
            self.expect("method")
            self.expect("=>")
            method = self._text()
        self.expect(")")
        self.program.append((table_function(points, values, method), 1))

    def _numbers(self) -> list[float]:
        self.expect("[")
        text = ""
        while self.tokens[-1] not in ("]", ""):
            text += self.tokens.pop() + " "
        self.expect("]")
        return [float(number.strip().replace("- ", "-").removeprefix("+")) for number in text.split(",")]

    def _text(self) -> str:
        if not re.fullmatch(QUOTED, self.tokens[-1]):
            raise ValueError(f"expected text in quotation marks but found {_describe(self.tokens[-1])}")
        return self.tokens.pop()[1:-1]


def _read_columns(path: Path) -> tuple[list[float], list[float]]:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    try:
        points, values = np.loadtxt(path, ndmin=2, encoding="utf-8-sig").T.tolist()
    except ValueError:
        raise ValueError(f"{path} must hold two columns of numbers") from None
    return points, values


def _describe(token: str) -> str:
    return repr(token) if token else "the end of the expression"
