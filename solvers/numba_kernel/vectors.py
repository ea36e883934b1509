"""LLVM's vector values with Python's operators, so that a formula reads as one. Nothing is fused or reordered."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils


def _binary(real: str, integer: str, swap: bool = False) -> Callable[[Vector, Any], Vector]:
    def method(self: Vector, other: Any) -> Vector:
        instruction = getattr(self.builder, integer if isinstance(self.element, ir.IntType) else real)
        operands = self.value, self.like(other).value
        return Vector(self.builder, instruction(*(operands[::-1] if swap else operands)))

    return method


def _comparison(symbol: str) -> Callable[[Vector, Any], Vector]:
    def method(self: Vector, other: Any) -> Vector:
        compare = self.builder.icmp_signed if isinstance(self.element, ir.IntType) else self.builder.fcmp_ordered
        return Vector(self.builder, compare(symbol, self.value, self.like(other).value))

    return method


@dataclass(frozen=True, eq=False)
class Vector:
    builder: Any
    value: Any

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _binary("fdiv", "sdiv"), _binary("fdiv", "sdiv", swap=True)
    __and__, __or__, __xor__ = _binary("", "and_"), _binary("", "or_"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "ashr")
    __lt__, __gt__, equals = _comparison("<"), _comparison(">"), _comparison("==")  # all false for NaN

    def __neg__(self) -> Vector:
        return Vector(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> Vector:
        return self._intrinsic("fabs")

    @property
    def element(self) -> Any:
        return self.value.type.element

    @property
    def format(self) -> np.finfo[Any]:
        return np.finfo(np.float32 if isinstance(self.element, ir.FloatType) else np.float64)

    @property
    def bits(self) -> Vector:
        integers = ir.VectorType(ir.IntType(self.format.bits), self.value.type.count)
        return Vector(self.builder, self.builder.bitcast(self.value, integers))

    def from_bits(self, bits: Vector) -> Vector:
        return Vector(self.builder, self.builder.bitcast(bits.value, self.value.type))

    def like(self, other: Vector | float) -> Vector:
        if isinstance(other, Vector):
            return other
        return Vector(self.builder, self.value.type([self.element(other)] * self.value.type.count))

    def fma(self, factor: Vector | float, addend: Vector | float) -> Vector:
        """`self * factor + addend`, rounded once."""
        return self._intrinsic("fma", factor, addend)

    def with_sign_of(self, other: Vector) -> Vector:
        return self._intrinsic("copysign", other)

    def replaced(self, condition: Vector, other: Vector | float) -> Vector:
        return Vector(self.builder, self.builder.select(condition.value, self.like(other).value, self.value))

    def clipped(self, low: float, high: float) -> Vector:
        """NaN stays NaN."""
        raised = self.replaced(self < low, low)
        return raised.replaced(raised > high, high)

    def _intrinsic(self, name: str, *others: Vector | float) -> Vector:
        kind, operands = self.value.type, [self.value, *(self.like(other).value for other in others)]
        signature = ir.FunctionType(kind, [kind] * len(operands))
        name = f"llvm.{name}.v{kind.count}f{self.format.bits}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Vector(self.builder, self.builder.call(function, operands))
