"""Gives the C library's functions vector forms, which LLVM calls in their place when it vectorises a loop.

Being calls, they compile once however often a model uses them, and they may branch to the C library for rare arguments.
"""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from solvers.numba_kernel.elementary import FORMULAS
from solvers.numba_kernel.vectors import Vector

_REGISTER_BITS = (128, 256, 512)
_PURE = "noinline nounwind readnone willreturn"


def vectorisable(name: str) -> Any:
    """The C library's function `name`, for Numba."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = signature.return_type.bitwidth
        context.add_linking_libs([_library(context.codegen(), name, bits, len(arguments))])
        return _call(builder, _symbol(name, bits), arguments)

    if name in ("pow", "atan2", "hypot", "fmod"):
        return intrinsic(lambda _, x, y: (x(x, x), emit))
    return intrinsic(lambda _, x: (x(x), emit))


def _symbol(name: str, bits: int) -> str:
    return f"odefleet_{name}_f{bits}"


def _call(builder: Any, symbol: str, arguments: Any) -> Any:
    signature = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, symbol), arguments)


@functools.cache
def _library(codegen: Any, name: str, bits: int, arity: int) -> Any:
    symbol, real = _symbol(name, bits), ir.FloatType() if bits == 32 else ir.DoubleType()
    in_c = f"{name}f" if bits == 32 else name
    triple, _, features = codegen.magic_tuple()
    formula = FORMULAS.get(name) if "+fma" in features.split(",") or not triple.startswith("x86") else None
    library = codegen.create_library(symbol)
    module = library.create_ir_module(symbol)

    def begin(function_name: str, kind: Any, attributes: str) -> Any:
        function = ir.Function(module, ir.FunctionType(kind, [kind] * arity), function_name)
        set.add(function.attributes, attributes)  # llvmlite's own `add` knows too few of them
        return ir.IRBuilder(function.append_basic_block())

    forms = {width // bits: f"{symbol}x{width // bits}" for width in _REGISTER_BITS}
    mapping = ",".join(f"_ZGV_LLVM_N{lanes}{'v' * arity}_{symbol}({form})" for lanes, form in forms.items())
    builder = begin(symbol, real, f'{_PURE} "vector-function-abi-variant"="{mapping}"')
    builder.ret(_call(builder, in_c, builder.function.args))
    for lanes, form in forms.items():
        _write_vector_form(begin(form, ir.VectorType(real, lanes), _PURE), formula, in_c)

    # Nothing calls the vector forms until the vectoriser has run, so LLVM must be told to keep them.
    pointer = ir.IntType(8).as_pointer()
    kept = ir.GlobalVariable(module, ir.ArrayType(pointer, len(forms)), "llvm.compiler.used")
    kept.initializer = kept.value_type([module.get_global(form).bitcast(pointer) for form in forms.values()])
    kept.linkage, kept.section = "appending", "llvm.metadata"
    library.add_ir_module(module)
    return library


def _write_vector_form(builder: Any, formula: Any, in_c: str) -> None:
    arguments = builder.function.args
    if formula is None:
        builder.ret(_lane_by_lane(builder, in_c, arguments))
        return
    result, holds = formula(*(Vector(builder, argument) for argument in arguments))
    if holds is not None:
        mask = ir.IntType(holds.value.type.count)
        with builder.if_then(builder.icmp_signed("!=", builder.bitcast(holds.value, mask), mask(-1)), likely=False):
            # The other lanes keep their results, so that no trajectory depends on its neighbours.
            builder.ret(builder.select(holds.value, result.value, _lane_by_lane(builder, in_c, arguments)))
    builder.ret(result.value)


def _lane_by_lane(builder: Any, symbol: str, arguments: Any) -> Any:
    result = arguments[0]
    for lane in map(ir.IntType(32), range(result.type.count)):
        value = _call(builder, symbol, [builder.extract_element(argument, lane) for argument in arguments])
        result = builder.insert_element(result, value, lane)
    return result
