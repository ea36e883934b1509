"""Arrays and variables in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace

from solvers.numba_kernel.llvm.builder import Function
from solvers.numba_kernel.llvm.values import BIT_COUNTS, Value, from_lanes, type_name


@dataclass(frozen=True)
class Array:
    """Each element is `width` neighbouring numbers, one for each lane, and the next element begins `stride` later."""

    function: Function
    pointer: str
    dtype: str
    width: int = 1
    stride: Value | int = 1
    flag_type: str = "int8"  # how a Boolean is stored
    local: bool = False
    constant: bool = False  # so that LLVM loads an element again rather than spill it

    @property
    def stored(self) -> str:
        return self.flag_type if self.dtype == "bool" else self.dtype

    @property
    def pointer_type(self) -> str:
        return f"{type_name(self.stored)}*"

    def shifted(self, numbers: Value | int) -> Array:
        offset = self.function.integer(numbers)
        if offset.text == "0":
            return self
        address = f"getelementptr inbounds {type_name(self.stored)}, {self.pointer_type} {self.pointer}, {offset.typed}"
        return replace(self, pointer=self.function.named(address))

    def load(self, index: Value | int = 0) -> Value:
        if isinstance(index, Value) and index.width > 1:
            return from_lanes([self._in_lane(lane).load(index.lane(lane)) for lane in range(index.width)])
        loaded = f"load {type_name(self.stored, self.width)}, {self._place(index)}"
        loaded += ", !invariant.load !{}" * self.constant
        return self.function.value(self.stored, self.width, loaded).cast(self.dtype)

    def store(self, index: Value | int, value: Value) -> None:
        if isinstance(index, Value) and index.width > 1:
            for lane in range(index.width):
                self._in_lane(lane).store(index.lane(lane), value.lane(lane))
            return
        stored = value.cast(self.dtype).cast(self.stored).widened(self.width)
        # Or else LLVM turns a choice between old and new into a masked store, which is very slow on some CPUs.
        volatile = "volatile " * (self.width > 1 and not self.local)
        self.function.do(f"store {volatile}{stored.typed}, {self._place(index)}")

    def _in_lane(self, lane: int) -> Array:
        return self if self.width == 1 else replace(self.shifted(lane), width=1)

    def _place(self, index: Value | int) -> str:
        pointer = self.pointer if index == 0 else self.shifted(self.function.integer(index) * self.stride).pointer
        kind = f"{type_name(self.stored, self.width)}*"
        if self.width > 1:
            pointer = self.function.named(f"bitcast {self.pointer_type} {pointer} to {kind}")
        return f"{kind} {pointer}, align {BIT_COUNTS[self.stored] // 8}"


class Variable(Array):
    """An array of one element, whose name stands for that element."""


def local_variable(value: Value, width: int = 1) -> Variable:
    """A variable that starts as `value`. LLVM moves it into a register."""
    variable = Variable(value.function, "", value.dtype, width, local=True)
    kind = type_name(variable.stored, width)
    with value.function.at_entry():
        place = value.function.named(f"alloca {kind}")
        variable = replace(
            variable, pointer=value.function.named(f"bitcast {kind}* {place} to {variable.pointer_type}")
        )
    variable.store(0, value)
    return variable
