"""LLVM's values with Python's operators, so that a formula reads as one.

A value has a NumPy type's name and a width: 1 if it is one number, and otherwise the number of SIMD lanes.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from solvers.numba_kernel.llvm.builder import Function

BIT_COUNTS = {"bool": 1, "int8": 8} | {f"{kind}{n}": n for kind in ("int", "uint", "float") for n in (32, 64)}
_REALS = {"float32": "float", "float64": "double"}


@functools.cache
def type_name(dtype: str, width: int = 1) -> str:
    element = _REALS.get(dtype) or f"i{BIT_COUNTS[dtype]}"
    return element if width == 1 else f"<{width} x {element}>"


def constant(function: Function, number: Any, dtype: str) -> Value:
    if dtype not in _REALS:
        return Value(function, str(int(number)), dtype, 1)
    with np.errstate(over="ignore"):
        rounded = float(np.dtype(dtype).type(number))
    return Value(function, f"0x{struct.pack('>d', rounded).hex()}", dtype, 1)  # a float is spelt as a double too


def from_lanes(lanes: Sequence[Value]) -> Value:
    function, dtype, width = lanes[0].function, lanes[0].dtype, len(lanes)
    vector = Value(function, "undef", dtype, width)
    for position, lane in enumerate(lanes):
        vector = function.value(dtype, width, f"insertelement {vector.typed}, {lane.typed}, i32 {position}")
    return vector


def select(condition: Value, yes: Value, no: Value | float) -> Value:
    yes, no = yes.beside(no)
    width = max(condition.width, yes.width)
    operands = ", ".join(value.widened(width).typed for value in (condition, yes, no))
    return condition.function.value(yes.dtype, width, f"select {operands}")


def _arithmetic(real: str, signed: str, unsigned: str = "", swap: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = self.beside(other)
        if swap:
            a, b = b, a
        instruction = real + self.function.flags if a.is_real else signed if a.is_signed else unsigned or signed
        return self.function.value(a.dtype, a.width, f"{instruction} {a.typed}, {b.text}")

    return method


def _comparison(real: str, signed: str, unsigned: str) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = self.beside(other)
        instruction = f"fcmp {real}" if a.is_real else f"icmp {signed if a.is_signed else unsigned}"
        return self.function.value("bool", a.width, f"{instruction} {a.typed}, {b.text}")

    return method


class Value:
    __slots__ = ("dtype", "function", "text", "width")

    def __init__(self, function: Function, text: str, dtype: str, width: int) -> None:
        self.function, self.text, self.dtype, self.width = function, text, dtype, width

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    # As in C, only `differs` holds for NaN.
    __lt__, __le__ = _comparison("olt", "slt", "ult"), _comparison("ole", "sle", "ule")
    __gt__, __ge__ = _comparison("ogt", "sgt", "ugt"), _comparison("oge", "sge", "uge")
    equals, differs = _comparison("oeq", "eq", "eq"), _comparison("une", "ne", "ne")

    def __neg__(self) -> Value:
        return -0.0 - self

    def __invert__(self) -> Value:
        return self.cast("bool") ^ 1

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.is_real else select(self < 0, -self, self)

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.width)

    @property
    def typed(self) -> str:
        return f"{type_name(self.dtype, self.width)} {self.text}"

    @property
    def is_real(self) -> bool:
        return self.dtype in _REALS

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")

    @property
    def is_constant(self) -> bool:
        return not self.text.startswith("%")

    @property
    def format(self) -> np.finfo[Any]:
        return np.finfo(self.dtype)

    @property
    def bits(self) -> Value:
        return self._converted("bitcast", f"int{BIT_COUNTS[self.dtype]}")

    def from_bits(self, bits: Value) -> Value:
        return bits._converted("bitcast", self.dtype)

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else constant(self.function, other, self.dtype)

    def beside(self, other: Value | float) -> tuple[Value, Value]:
        """Both with one type and width. Only an index can differ in type: a literal one adapts, and others widen."""
        a, b = self, self.like(other)
        if a.dtype != b.dtype:
            narrow, index = (a, b) if BIT_COUNTS[a.dtype] < BIT_COUNTS[b.dtype] else (b, a)
            dtype = narrow.dtype if index.is_constant else index.dtype
            a, b = a.cast(dtype), b.cast(dtype)
        return (a, b) if a.width == b.width else (a.widened(b.width), b.widened(a.width))

    def widened(self, width: int) -> Value:
        """The same number in every lane."""
        if width <= self.width:
            return self
        if self.is_constant:
            return Value(self.function, f"splat ({self.typed})", self.dtype, width)
        kind = type_name(self.dtype, width)
        first = self.function.named(f"insertelement {kind} undef, {self.typed}, i32 0")
        spread = f"shufflevector {kind} {first}, {kind} undef, <{width} x i32> zeroinitializer"
        return self.function.value(self.dtype, width, spread)

    def lane(self, position: int) -> Value:
        if self.width == 1:
            return self
        return self.function.value(self.dtype, 1, f"extractelement {self.typed}, i32 {position}")

    def in_any_lane(self) -> Value:
        if self.width == 1:
            return self
        mask = self.function.named(f"bitcast {self.typed} to i{self.width}")
        return self.function.value("bool", 1, f"icmp ne i{self.width} {mask}, 0")

    def cast(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self.differs(0)
        grows = BIT_COUNTS[dtype] > BIT_COUNTS[self.dtype]
        if self.is_real and dtype in _REALS:
            return self._converted("fpext" if grows else "fptrunc", dtype)
        if self.is_real:
            return self._converted("fptosi" if dtype.startswith("int") else "fptoui", dtype)
        if dtype in _REALS:
            return self._converted("sitofp" if self.is_signed else "uitofp", dtype)
        if BIT_COUNTS[dtype] == BIT_COUNTS[self.dtype] or (self.is_constant and self.width == 1):
            return Value(self.function, self.text, dtype, self.width)
        return self._converted(("sext" if self.is_signed else "zext") if grows else "trunc", dtype)

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        operands = [self, *map(self.like, others)]
        width = max(operand.width for operand in operands)
        suffix = f"f{BIT_COUNTS[self.dtype]}" if width == 1 else f"v{width}f{BIT_COUNTS[self.dtype]}"
        widened = [operand.widened(width) for operand in operands]
        return self.function.call_external(f"llvm.{name}.{suffix}", widened, self.dtype, width)

    def fma(self, factor: Value | float, addend: Value | float) -> Value:
        """`self * factor + addend`, rounded once."""
        return self.intrinsic("fma", factor, addend)

    def with_sign_of(self, other: Value) -> Value:
        return self.intrinsic("copysign", other)

    def replaced(self, condition: Value, other: Value | float) -> Value:
        return select(condition, self.like(other), self)

    def clipped(self, low: float, high: float) -> Value:
        """NaN stays NaN."""
        raised = self.replaced(self < low, low)
        return raised.replaced(raised > high, high)

    def _converted(self, instruction: str, dtype: str) -> Value:
        return self.function.value(dtype, self.width, f"{instruction} {self.typed} to {type_name(dtype, self.width)}")
