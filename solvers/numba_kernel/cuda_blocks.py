"""Writes a CUDA kernel's blocks as IR, and gives each to Numba as an intrinsic. Numba itself compiles only the loop."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from solvers.lowering.teams.board import WARP
from solvers.numba_kernel.cuda_source import CudaPythonSource
from solvers.numba_kernel.llvm.builder import Function, Module
from solvers.numba_kernel.llvm.memory import Array, Variable
from solvers.numba_kernel.llvm.ptx import ON_CUDA
from solvers.numba_kernel.llvm.translation import Meaning, Translator
from solvers.numba_kernel.llvm.values import BIT_COUNTS, constant
from solvers.tracing.operations import BOOL, INT, REAL

_INDICES = {"n": "int64", "row": "int64", "slot": "int64", "lane": "int32", "member": "int32"}
_FLAG = "int32"  # a byte would be packed and unpacked at each pass of a loop


class _Definitions:
    """Stands among the globals of Numba's module, which are joined as text."""

    name = "odefleet_blocks"

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


class Blocks:
    """Each block is a function of the names that it uses, which NVVM inlines."""

    def __init__(self, source: CudaPythonSource) -> None:
        self.source, self.module = source, Module(on_gpu=True)
        self.dtypes, self.scalars = source.dtypes, source.scalars
        self.values = source.values | {"zero_int": (INT, len(source.lowered.values[INT]))}
        self.locals = self.scalars | {name: a for name, a in source.arrays.items() if name not in source.workspace}
        self.shares_loops = not (source.lowered.flat or source.is_pooled)  # a team's arrays are not distinct arguments
        self.intrinsics = {name: self._intrinsic(*self._define(lines)) for name, lines in source.blocks.items()}

    def _define(self, lines: Sequence[str]) -> tuple[str, list[str]]:
        """The function's name, and the names that it takes."""
        function, names = Function(self.module, inline=True), list[str]()
        meaning = functools.partial(self._meaning, function, names)
        Translator(function, 1, ON_CUDA, meaning, self.scalars.__contains__).statements(lines, self.shares_loops)
        function.leave()
        return self.module.define(function), names

    def _meaning(self, function: Function, names: list[str], name: str) -> Meaning:
        source = self.source
        if name in source.constants:
            number, dtype = source.constants[name]
            return constant(function, number, self.dtypes[dtype])
        names.append(name)
        if name in _INDICES or name in self.values:
            return function.value_parameter(_INDICES.get(name) or self.dtypes[self.values[name][0]])
        if name in source.arguments:
            is_input = name not in source.lowered.program.outputs
            return _in_global_memory(Array(function, "", self.dtypes[source.arguments[name]], constant=is_input))
        if name == "pool":
            return _in_global_memory(Array(function, "", self.dtypes[REAL]))
        if name in source.workspace:
            array = Array(function, "", self.dtypes[source.arrays[name][0]], flag_type=_FLAG)
            stride = WARP * BIT_COUNTS[self.dtypes[REAL]] // BIT_COUNTS[array.stored]
            return _in_global_memory(dataclasses.replace(array, stride=stride)).shifted(source.workspace[name] * stride)
        kind = Variable if name in self.scalars else Array
        dtype = self.locals[name][0] if name in self.locals else REAL  # or else it is in shared memory
        array = kind(function, "", self.dtypes[dtype], flag_type=_FLAG)
        return dataclasses.replace(array, pointer=function.parameter(array.pointer_type))

    def _intrinsic(self, function: str, names: list[str]) -> Any:
        """It takes `CudaPythonSource.context`, and gives the new values of the variables that steer the loop."""
        steering = self.source.steering
        result = types.Tuple([types.boolean if dtype == BOOL else types.int32 for dtype in steering.values()])

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if _Definitions.name not in builder.module.globals:
                builder.module.add_global(_Definitions(self.module.text))
            (kinds,), (packed,) = signature.args, arguments
            given = dict(
                zip(self.source.context, zip(kinds, cgutils.unpack_tuple(builder, packed), strict=True), strict=True)
            )
            operands = [self._operand(context, builder, given, name) for name in names]
            kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
            builder.call(ir.Function(ir.Module(), kind, function), operands)
            loaded = [builder.load(self._local(builder, name)) for name in steering]
            typed = [context.cast(builder, x, types.int32, to) for x, to in zip(loaded, result, strict=True)]
            return context.make_tuple(builder, result, typed)

        return intrinsic(lambda _, given: (result(given), emit))

    def _operand(self, context: Any, builder: Any, given: dict[str, tuple[Any, Any]], name: str) -> Any:
        if name in self.locals:
            return self._local(builder, name)
        if name in self.values:
            dtype, position = self.values[name]
            return builder.extract_value(given[f"{dtype}_values"][1], position)
        if name in self.source.arguments:
            return builder.extract_value(given["arrays"][1], list(self.source.arguments).index(name))
        kind, value = given["workspace" if name in self.source.workspace else name]
        if isinstance(kind, types.Array):
            return context.make_array(kind)(context, builder, value).data
        return context.cast(builder, value, kind, getattr(types, _INDICES.get(name, "int64")))

    def _local(self, builder: Any, name: str) -> Any:
        """The same memory for every block of a kernel."""
        places = vars(builder.function).setdefault("odefleet_locals", {})
        if name not in places:
            dtype, size = self.locals[name]
            stored = _FLAG if dtype == BOOL else self.dtypes[dtype]
            kind = {"float32": ir.FloatType(), "float64": ir.DoubleType()}.get(stored, ir.IntType(BIT_COUNTS[stored]))
            with builder.goto_entry_block():
                array = builder.alloca(ir.ArrayType(kind, size))
                places[name] = builder.bitcast(array, kind.as_pointer())
        return places[name]


def _in_global_memory(array: Array) -> Array:
    """At an address that becomes the function's next parameter."""
    address = array.function.value_parameter("int64")
    named, kind = array.function.named, array.pointer_type
    in_global = f"{kind.removesuffix('*')} addrspace(1)*"
    pointer = named(f"inttoptr {address.typed} to {in_global}")
    return dataclasses.replace(array, pointer=named(f"addrspacecast {in_global} {pointer} to {kind}"))
