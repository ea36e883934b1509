"""Translates the Python that `PythonWriter` writes: assignments, counted loops and expressions.

There is nothing to infer, since every name has one type. Each statement acts on `width` trajectories at once.
"""

from __future__ import annotations

import ast
import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from solvers.numba_kernel.llvm.builder import Function
from solvers.numba_kernel.llvm.memory import Array, Variable, local_variable
from solvers.numba_kernel.llvm.values import Value

Meaning = Value | Array
Operations = Mapping[str, Callable[..., Any]]

_OPERATORS: dict[type, Callable[..., Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.Eq: Value.equals,
    ast.NotEq: Value.differs,
    ast.USub: operator.neg,
    ast.Not: operator.invert,
}


@dataclasses.dataclass
class Translator:
    function: Function
    width: int
    operations: Operations
    outer: Callable[[str], Meaning]  # explains the names that the statements do not define
    is_outer_variable: Callable[[str], bool]
    names: dict[str, Meaning] = dataclasses.field(default_factory=dict)
    outer_number: Callable[[int], Value] | None = None  # supplies the bounds and offsets that the statements spell out

    def statements(self, lines: Sequence[str], share_loops: bool = False) -> None:
        """`share_loops` makes each nest of loops a function. A step's stages then share code that compiles once."""
        for statement in ast.parse("\n".join(lines)).body:
            if share_loops and isinstance(statement, ast.For):
                self._call_nest(statement)
            else:
                self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], expression):
                value = self._value(expression)
                if name in self.names or self.is_outer_variable(name):
                    self._assign(name, value)
                else:
                    self.names[name] = value
            case ast.Pass():
                pass
            case ast.Assign([ast.Subscript(ast.Name(name), index)], expression):
                self._array(name).store(self._value(index), self._value(expression))
            case ast.For(ast.Name(counter), ast.Call(ast.Name("range" | "unrolled"), [start, stop, *numbers]), body):
                self._make_variables(statement)
                bounds = self._term(start), self._term(stop)
                with self.function.loop(*bounds, *map(ast.literal_eval, numbers)) as self.names[counter]:
                    for inner in body:
                        self._statement(inner)
            # The rest is only for teams of GPU threads.
            case ast.Assign([ast.Tuple(targets)], ast.Call(ast.Name(name), arguments)):
                values = self.operations[name](*map(self._value, arguments))
                self.names.update(zip(map(ast.unparse, targets), values, strict=True))
            case ast.If(condition, [ast.Assign([ast.Subscript()]) as store], []):
                with self.function.only_if(self._value(condition)):
                    self._statement(store)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name("cuda"), "syncthreads"), [])):
                self.function.call_procedure("llvm.nvvm.barrier0")
            case ast.Expr(ast.Call(ast.Name("meet_anywhere"), [ast.Constant(int(threads))])):
                self.function.do(f'call void asm sideeffect "bar.sync 1, {threads};", "~{{memory}}"() convergent')
            case ast.If(condition, first, others):
                self.function.either(self._value(condition), *(self._branch(body) for body in (first, others)))
            case _:
                raise NotImplementedError(ast.unparse(statement))

    def _branch(self, body: list[ast.stmt]) -> Callable[[], None]:
        """Writes statements that change no name but the outer variables."""

        def write() -> None:
            for statement in body:
                self._statement(statement)

        return write

    def _assign(self, name: str, value: Value) -> None:
        if isinstance(meaning := self._meaning(name), Variable):
            meaning.store(0, value)
        else:
            self.names[name] = value

    def _make_variables(self, loop: ast.For) -> None:
        """Of the values that the loop changes."""
        for name in _assigned(loop):
            if isinstance(value := self.names.get(name), Value):
                self.names[name] = local_variable(value, self.width)

    def _call_nest(self, nest: ast.For) -> None:
        self._make_variables(nest)
        changed, callee = set(_assigned(nest)), Function(self.function.module)
        arguments: list[str] = []

        def passed(value: Value) -> Value:
            arguments.append(value.typed)
            return callee.value_parameter(value.dtype, value.width)

        def as_parameter(name: str) -> Meaning:
            meaning = self._meaning(name) if name in changed else self._read(name)
            if isinstance(meaning, Value):
                return passed(meaning)
            arguments.append(f"{meaning.pointer_type} {meaning.pointer}")
            pointer = callee.parameter(f"{meaning.pointer_type} noalias")
            stride = passed(meaning.stride) if isinstance(meaning.stride, Value) else meaning.stride
            return dataclasses.replace(meaning, function=callee, pointer=pointer, stride=stride)

        inner = Translator(callee, self.width, self.operations, as_parameter, self.names.__contains__)
        if not callee.module.on_gpu:  # so loops that differ only in their bounds and offsets are one function too
            inner.outer_number = lambda number: passed(self.function.integer(number))
        inner._statement(nest)
        callee.leave()
        self.function.do(f"call void @{callee.module.define(callee)}({', '.join(arguments)})")

    def _meaning(self, name: str) -> Meaning:
        if name not in self.names:
            with self.function.at_entry():
                self.names[name] = self.outer(name)
        return self.names[name]

    def _read(self, name: str) -> Any:
        meaning = self._meaning(name)
        return meaning.load() if isinstance(meaning, Variable) else meaning

    def _array(self, name: str) -> Array:
        array = self._meaning(name)
        assert isinstance(array, Array), name
        return array

    def _term(self, expression: ast.expr) -> Value:
        match expression:
            case ast.Constant(int(number)) if self.outer_number and number > 0:
                return self.outer_number(number)
        return self._value(expression)

    def _value(self, expression: ast.expr) -> Value:
        match expression:
            case ast.Name(name):
                value: Value = self._read(name)
                return value
            case ast.BinOp(ast.Constant() as offset, ast.Add(), index):
                return self._term(offset) + self._value(index)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _OPERATORS[type(op)](self._value(left), self._value(right))
            case ast.Call(ast.Name(name), arguments):
                value = self.operations[name](*map(self._value, arguments))
                return value
            case ast.Call(ast.Attribute(ast.Name("numpy"), dtype), [argument]):
                return self._value(argument).cast(dtype.removesuffix("_"))
            case ast.Subscript(ast.Name(name), index):
                return self._array(name).load(self._value(index))
            case ast.Constant(int(number)):
                return self.function.integer(number)
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self._value(operand))
        raise NotImplementedError(ast.unparse(expression))


def _assigned(loop: ast.For) -> Iterator[str]:
    for statement in loop.body:
        match statement:
            case ast.Assign([ast.Name(name)]):
                yield name
            case ast.For():
                yield from _assigned(statement)
