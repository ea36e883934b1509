"""Writes the formulas of `lowering/gpu_functions.py` as CUDA C++."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence

from solvers.lowering.gpu_functions import FORMULAS, TABLES

_TYPES = {"float64": "double", "float32": "float", "int32": "int", "uint32": "unsigned", "bool": "bool"}


def name_of(operation: str) -> str:
    return f"own_{operation}"


def definitions(operations: Collection[str], dtype: str) -> list[str]:
    functions = [_function(operation, dtype) for operation in sorted(operations)]
    tables = sorted({table for function in functions for table in function.tables})
    lines = [f"alignas(16) __device__ const double {x}[] = {{{', '.join(map(repr, TABLES[x]()))}}};" for x in tables]
    lines += [f"CALLED({name})" for function in functions for name in function.calls]
    return lines + [line for function in functions for line in function.lines]


@functools.cache
def _function(operation: str, dtype: str) -> _Function:
    formula, count = FORMULAS[dtype][operation]
    function = _Function()
    arguments = [_Number(function, f"x{i}", dtype) for i in range(count)]
    result = formula(function, *arguments)
    real = _TYPES[dtype]
    header = f"INLINE {real} {name_of(operation)}({', '.join(f'{real} {x.text}' for x in arguments)}) {{"
    function.lines = [header, *function.lines, f"    return {result.text};", "}"]
    return function


class _Function:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.tables: set[str] = set()
        self.calls: list[str] = []

    def let(self, dtype: str, expression: str) -> _Number:
        name = f"y{len(self.lines)}"
        self.lines.append(f"    const {_TYPES.get(dtype, dtype)} {name} = {expression};")
        return _Number(self, name, dtype)

    def words(self, x: _Number) -> tuple[_Number, _Number]:
        return self.let("int32", f"__double2hiint({x.text})"), self.let("int32", f"__double2loint({x.text})")

    def joined(self, high: _Number, low: _Number) -> _Number:
        return self.let("float64", f"__hiloint2double({high.text}, {low.text})")

    def guess_reciprocal(self, x: _Number) -> _Number:
        return self.let("float64", f"fast_reciprocal({x.text})")

    def guess_reciprocal_root(self, x: _Number) -> _Number:
        return self.let("float64", f"fast_reciprocal_sqrt({x.text})")

    def smaller_word(self, word: _Number, bound: int) -> _Number:
        return self.let("int32", f"__float_as_int(fminf(__int_as_float({word.text}), __int_as_float({bound})))")

    def entry(self, table: str, index: _Number, count: int) -> Sequence[_Number]:
        self.tables.add(table)
        place = f"(const double2*){table} + {index.text}"
        if count == 1:
            return [self.let("float64", f"__ldg((const double*)({place}))")]
        pair = self.let("double2", f"__ldg({place})")
        return [self.let("float64", f"{pair.text}.{part}") for part in "xy"]

    def unless_rare(self, holds: _Number, result: _Number, name: str, *arguments: _Number) -> _Number:
        self.calls.append(name)
        call = f"called_{name}({', '.join(x.text for x in arguments)})"
        return self.let(result.dtype, f"__builtin_expect({holds.text}, 1) ? {result.text} : {call}")


def _infix(sign: str, gives: str | None = None) -> Callable[[_Number, _Number | float], _Number]:
    def method(self: _Number, other: _Number | float) -> _Number:
        wraps = self.dtype == "int32" and sign in ("+", "-", "*")  # C leaves a signed overflow undefined
        return self.function.let(
            gives or self.dtype, f"{'(unsigned)' * wraps}{self.text} {sign} {self.like(other).text}"
        )

    return method


class _Number:
    def __init__(self, function: _Function, text: str, dtype: str) -> None:
        self.function, self.text, self.dtype = function, text, dtype

    __add__, __sub__, __mul__ = _infix("+"), _infix("-"), _infix("*")
    __and__, __or__, __rshift__ = _infix("&"), _infix("|"), _infix(">>")
    __lt__, __gt__, equals = _infix("<", "bool"), _infix(">", "bool"), _infix("==", "bool")

    def __neg__(self) -> _Number:
        return self.function.let(self.dtype, f"-{self.text}")

    def like(self, other: _Number | float) -> _Number:
        if isinstance(other, _Number):
            return other
        return _Number(self.function, f"({_TYPES[self.dtype]})({other!r})", self.dtype)

    def cast(self, dtype: str) -> _Number:
        return self.function.let(dtype, self.text)

    def fma(self, factor: _Number | float, addend: _Number | float) -> _Number:
        return self.function.let(self.dtype, f"fma({self.text}, {self.like(factor).text}, {self.like(addend).text})")

    def replaced(self, condition: _Number, other: _Number | float) -> _Number:
        return self.function.let(self.dtype, f"{condition.text} ? {self.like(other).text} : {self.text}")
