"""An interpreter of `assembly.py`'s instructions in machine code, with a trajectory in each SIMD lane."""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from solvers.bytecode.assembly import OPCODES, Own
from solvers.compiling import compiling
from solvers.numba_kernel.llvm.builder import Function, Module
from solvers.numba_kernel.llvm.machine import Library, has_fma
from solvers.numba_kernel.llvm.memory import Array, local_variable
from solvers.numba_kernel.llvm.operations import on_cpu
from solvers.numba_kernel.llvm.values import Value, select, type_name
from solvers.tracing.operations import APPROXIMATIONS, CHOICES, INFIX, OPERATORS, Op

LANES = 8
_WITH_THREE_OPERANDS: dict[str, Callable[[Value, Value, Value], Value]] = {
    Op.WHERE: lambda a, b, c: select(a.cast("bool"), b, c),
    Own.ADD_PRODUCT: lambda a, b, c: a + b * c,
    Own.SUBTRACT_PRODUCT: lambda a, b, c: a - b * c,
}
_WITH_TWO_OPERANDS = {*INFIX, *CHOICES, Op.QUOTIENT, Op.POW, Op.FMOD, Op.HYPOT, Op.COPYSIGN, Op.ATAN2, Op.MAGNITUDE}
_ON_REALS: dict[str, Callable[..., Value]] = {
    Own.COPY: lambda a: a,
    Own.TRUNCATE: lambda a: a.intrinsic("trunc"),
    Op.QUOTIENT: operator.truediv,
    Op.AND: operator.mul,
    Op.OR: lambda a, b: a + b > 0,
    Op.XOR: Value.differs,
    Op.NOT: lambda a: a.equals(0),
    Op.EQ: Value.equals,
    Op.NE: Value.differs,
}
# Every machine has these, so that both methods of a model can usually share one.
BASIC = frozenset(
    {*Own, *OPERATORS, *CHOICES, Op.ABS, Op.NOT, Op.TAKE, Op.QUOTIENT, Op.RECIPROCAL}
    | {Op.FLOOR, Op.MAGNITUDE, Op.FAST_RECIPROCAL, Op.FAST_LOG2, Op.FAST_EXP2}
)


@functools.lru_cache(maxsize=16)
class Machine:
    """`run(code, rows, registers)` takes two addresses and the number of the code's rows."""

    def __init__(self, opcodes: frozenset[str], dtype: str) -> None:
        function = self._function = Function(Module())
        self._code, rows = Array(function, function.parameter("i32*"), "int32"), function.value_parameter("int64")
        self._registers = Array(function, function.parameter(f"{type_name(dtype)}*"), dtype, LANES, LANES)
        position = local_variable(function.integer(0))
        with function.as_long_as(lambda: position.load() < rows):
            first = position.load() + 1
            opcode, count = (self._code.load(4 * first + (i - 4)).cast("int64") for i in range(2))
            position.store(0, first + count)
            self._dispatch(sorted(map(OPCODES.index, opcodes)), opcode, first, first + count)
        function.leave()
        function.module.define(function, name="run")
        with compiling("numba"):
            self._library = Library(function.module)
        self.run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(self._library.address("run"))

    def _dispatch(self, numbers: Sequence[int], opcode: Value, first: Value, last: Value) -> None:
        if half := len(numbers) // 2:
            parts = numbers[:half], numbers[half:]
            lower, upper = (functools.partial(self._dispatch, part, opcode, first, last) for part in parts)
            self._function.either(opcode < numbers[half], lower, upper)
            return
        with self._function.loop(4 * first, 4 * last, 4) as row:
            result, *operands = (self._code.load(row + i).cast("int64") for i in range(4))
            self._registers.store(result, self._computed(OPCODES[numbers[0]], operands))

    def _computed(self, opcode: str, operands: Sequence[Value]) -> Value:
        load = self._registers.load
        if opcode == Op.TAKE:
            start, index, most = operands[0], load(operands[1]), operands[2].cast(self._registers.dtype)
            index = select(index > 0, select(index < most, index, most), 0)  # and NaN reads the first
            return load(index.cast("int32").cast("int64") + start)
        if opcode in _WITH_THREE_OPERANDS:
            return _WITH_THREE_OPERANDS[opcode](*map(load, operands))
        values = [load(operand) for operand in operands[: 1 + (opcode in _WITH_TWO_OPERANDS)]]
        if opcode in APPROXIMATIONS and opcode != Op.FAST_RECIPROCAL:
            values = [value.cast("float32") for value in values]
        operations: dict[Any, Callable[..., Value]] = {**on_cpu(has_fma()), **OPERATORS, **_ON_REALS}
        return operations[opcode](*values)
