"""Writes LLVM's IR as text, which is many times quicker than building llvmlite's objects.

Pointers are spelt with their types, which every version of LLVM reads.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from solvers.numba_kernel.llvm.values import Value, constant, type_name

_FIRST_HINT = 900_000  # far from the numbers of the metadata in a module that this text may join


class Module:
    def __init__(self, on_gpu: bool = False) -> None:
        self.on_gpu = on_gpu
        # A GPU's function may hold a barrier. Without a frame pointer, a CPU's spills vectors out of alignment.
        self._attributes = "nounwind " + ("convergent" if on_gpu else '"frame-pointer"="all"')
        self.helpers: dict[tuple[object, ...], str] = {}  # for callers to note what they have defined
        self.external: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def define(self, function: Function, result: str = "void", name: str | None = None) -> str:
        """The function's name. One without a name is private, and shared with any that has the same code."""
        linkage = "" if name else "internal "
        body = "\n".join([*function.prologue, *function.lines])
        header = (
            f"define {linkage}{result} @{{}}({', '.join(function.parameters)}) {self._attributes} {function.inlining}"
        )
        text = f"{header} {{\nentry:\n{body}\n}}"
        return self._names.setdefault(text, name or f"f{len(self._names)}")

    def unrolling(self, count: int) -> str:
        """The metadata that has a loop unrolled so many times."""
        name = f"!{_FIRST_HINT + count}"
        hint = f'!"llvm.loop.unroll.count", i32 {count}' if count > 1 else '!"llvm.loop.unroll.disable"'
        self.external[name] = f"{name} = distinct !{{{name}, !{{{hint}}}}}"
        return name

    @property
    def text(self) -> str:
        definitions = (text.replace("@{}", f"@{name}", 1) for text, name in self._names.items())
        return "\n".join([*self.external.values(), *definitions, ""])


class Function:
    """With `fuses`, a product may be fused into a sum. No other liberty is taken with the arithmetic."""

    def __init__(self, module: Module, fuses: bool = True, inline: bool = False) -> None:
        # NVVM fuses without the flag. With it, it also repeats a product for each of the sums that use it.
        self.module, self.flags = module, " contract" if fuses and not module.on_gpu else ""
        self.inlining = "alwaysinline" if inline else "noinline"
        self.parameters: list[str] = []
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self._label, self._count = "entry", 0

    def fresh_name(self) -> str:
        self._count += 1
        return f"r{self._count}"

    def parameter(self, kind: str) -> str:
        name = f"%{self.fresh_name()}"
        self.parameters.append(f"{kind} {name}")
        return name

    def value_parameter(self, dtype: str, width: int = 1) -> Value:
        return Value(self, self.parameter(type_name(dtype, width)), dtype, width)

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def named(self, instruction: str) -> str:
        name = f"%{self.fresh_name()}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def value(self, dtype: str, width: int, instruction: str) -> Value:
        return Value(self, self.named(instruction), dtype, width)

    def integer(self, number: Value | int) -> Value:
        return number.cast("int64") if isinstance(number, Value) else constant(self, number, "int64")

    def call(self, name: str, arguments: Sequence[Value], dtype: str, width: int) -> Value:
        """Calls one of the module's private functions."""
        listed = ", ".join(argument.typed for argument in arguments)
        return self.value(dtype, width, f"call {type_name(dtype, width)} @{name}({listed})")

    def call_external(self, name: str, arguments: Sequence[Value], dtype: str, width: int = 1) -> Value:
        result, kinds = type_name(dtype, width), ", ".join(argument.type for argument in arguments)
        self.module.external[name] = f"declare {result} @{name}({kinds})"
        return self.value(dtype, width, f"call {result} @{name}({', '.join(argument.typed for argument in arguments)})")

    def call_procedure(self, name: str, *arguments: Value) -> None:
        """Calls an external function that has no result."""
        self.module.external[name] = f"declare void @{name}({', '.join(argument.type for argument in arguments)})"
        self.do(f"call void @{name}({', '.join(argument.typed for argument in arguments)})")

    @contextlib.contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is written here comes first in the function, and so is known everywhere in it."""
        lines, self.lines = self.lines, self.prologue
        yield
        self.lines = lines

    @contextlib.contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1, unroll: int | None = None) -> Iterator[Value]:
        dtype = "int32" if unroll else "int64"  # only a GPU's teams ask for unrolling, and registers are scarce there
        first, last = (self.integer(bound).cast(dtype) for bound in (start, stop))
        before, body, after = self._label, self.fresh_name(), self.fresh_name()
        self._branch(first < last, body, after)
        self._begin(body)
        index, position = Value(self, f"%{self.fresh_name()}", dtype, 1), len(self.lines)
        self.do("")  # for the counter, whose next value is not yet known
        yield index
        following = self.value(dtype, 1, f"add nsw {index.typed}, {step}")
        sources = f"[{first.text}, %{before}], [{following.text}, %{self._label}]"
        self.lines[position] = f"{index.text} = phi {index.type} {sources}"
        self._branch(following < last, body, after)
        if unroll:
            self.lines[-1] += f", !llvm.loop {self.module.unrolling(unroll)}"
        self._begin(after)

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        body, after = self.fresh_name(), self.fresh_name()
        self._branch(condition, body, after)
        self._begin(body)
        yield
        self._jump(after)
        self._begin(after)

    def either(self, condition: Value, write_first: Callable[[], None], write_other: Callable[[], None]) -> None:
        first, other, after = self.fresh_name(), self.fresh_name(), self.fresh_name()
        self._branch(condition, first, other)
        for label, write in ((first, write_first), (other, write_other)):
            self._begin(label)
            write()
            self._jump(after)
        self._begin(after)

    @contextlib.contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Iterator[None]:
        top = self.fresh_name()
        self._jump(top)
        self._begin(top)
        with self.only_if(condition()):
            yield
            self._jump(top)

    def leave(self, result: Value | None = None) -> None:
        self.do(f"ret {'void' if result is None else result.typed}")

    def _begin(self, label: str) -> None:
        self._label = label
        self.do(f"{label}:")

    def _jump(self, label: str) -> None:
        if not (self.lines and self.lines[-1].startswith(("br ", "ret "))):
            self.do(f"br label %{label}")

    def _branch(self, condition: Value, yes: str, no: str) -> None:
        self.do(f"br {condition.typed}, label %{yes}, label %{no}")
