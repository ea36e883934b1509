"""The graph's operations that Python writes as calls, for NVVM."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from solvers.lowering import gpu_functions
from solvers.lowering.teams.writing import WIDE_LOAD
from solvers.numba_kernel.llvm.builder import Function
from solvers.numba_kernel.llvm.memory import Array, local_variable
from solvers.numba_kernel.llvm.operations import COMMON
from solvers.numba_kernel.llvm.translation import Operations
from solvers.numba_kernel.llvm.values import BIT_COUNTS, Value, constant, type_name
from solvers.tracing.operations import FUNCTIONS, SPECIAL_FUNCTIONS

_APPROXIMATE = {"reciprocal": "rcp", "sqrt": "sqrt", "log2": "lg2", "exp2": "ex2", "sin": "sin", "cos": "cos"}
_REGISTERS = {"float32": ("f32", "f"), "float64": ("f64", "d"), "int32": ("b32", "r"), "uint32": ("b32", "r")}


def _instruction(name: str, *operands: Value) -> Value:
    first = operands[0]
    suffix, register = _REGISTERS[first.dtype]
    text = f"{name}.{suffix} {', '.join(f'${i}' for i in range(len(operands) + 1))};"
    constraints, listed = f"={register}" + f",{register}" * len(operands), ", ".join(x.typed for x in operands)
    return first.function.value(first.dtype, 1, f'call {first.type} asm "{text}", "{constraints}"({listed})')


def _wide_product(a: Value, b: Value) -> Value:
    # Spelt out, or the compiler multiplies once for each half.
    return a.function.value("uint64", 1, f'call i64 asm "mul.wide.u32 $0, $1, $2;", "=l,r,r"({a.typed}, {b.typed})')


class _Hardware:
    """As `gpu_functions` asks."""

    def words(self, x: Value) -> tuple[Value, Value]:
        high, low = (x.function.call_external(f"llvm.nvvm.d2i.{part}", [x], "int32") for part in ("hi", "lo"))
        return high, low

    def joined(self, high: Value, low: Value) -> Value:
        return high.function.call_external("llvm.nvvm.lohi.i2d", [low, high], "float64")

    def guess_reciprocal(self, x: Value) -> Value:
        return _instruction("rcp.approx.ftz", x)

    def guess_reciprocal_root(self, x: Value) -> Value:
        return _instruction("rsqrt.approx.ftz", x)

    def smaller_word(self, word: Value, bound: int) -> Value:
        text = f'call i32 asm "min.f32 $0, $1, 0f{bound:08X};", "=r,r"({word.typed})'
        return word.function.value("int32", 1, text)

    def entry(self, table: str, index: Value, count: int) -> list[Value]:
        function, numbers = index.function, gpu_functions.TABLES[table]()
        kind, name = f"[{len(numbers)} x double]", f"@odefleet_{table}"
        if name not in function.module.external:
            listed = ", ".join(constant(function, number, "float64").typed for number in numbers)
            function.module.external[name] = f"{name} = internal addrspace(1) constant {kind} [{listed}], align 16"
        first = function.value("int64", 1, f"ptrtoint {kind} addrspace(1)* {name} to i64")
        return _loaded(first + (index * 16).cast("uint32").cast("int64"), "float64", count)

    def unless_rare(self, holds: Value, result: Value, name: str, *arguments: Value) -> Value:
        function = result.function
        callee = Function(function.module)
        callee.leave(_from_libdevice(name, *(callee.value_parameter(result.dtype) for _ in arguments)))
        chosen = local_variable(result, 1)
        with function.only_if(~holds):
            chosen.store(0, function.call(function.module.define(callee, result.type), arguments, result.dtype, 1))
        return chosen.load()


def _with_formula(name: str, otherwise: Callable[..., Value]) -> Callable[..., Value]:
    def operation(*arguments: Value) -> Value:
        known = gpu_functions.FORMULAS[arguments[0].dtype].get(name)
        return (functools.partial(known[0], _Hardware()) if known else otherwise)(*arguments)

    return operation


def _native_for_float32(name: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: _instruction(name.removeprefix("f"), a, b) if a.dtype == "float32" else COMMON[name](a, b)


def _magnitude(a: Value, b: Value) -> Value:
    """Doubles' high words are in the order of float32 numbers, whose maximum is one instruction."""
    gpu, text = _Hardware(), "{ .reg .f32 a, b; abs.f32 a, $1; abs.f32 b, $2; max.f32 $0, a, b; }"
    if a.dtype == "float32":
        return a.function.value("float32", 1, f'call float asm "{text}", "=f,f,f"({a.typed}, {b.typed})')
    words = ", ".join(gpu.words(x)[0].typed for x in (a, b))
    high = a.function.value("int32", 1, f'call i32 asm "{text}", "=r,r,r"({words})')
    return gpu.joined(high, high.like(0))


def _from_libdevice(name: str, *arguments: Value) -> Value:
    first = arguments[0]
    return first.function.call_external(f"__nv_{name}{'f' * (first.dtype == 'float32')}", arguments, first.dtype)


def _read_only_load(table: Array, index: Value, count: int) -> list[Value]:
    """Of memory that never changes, so that the compiler may keep the numbers across a barrier."""
    address = table.function.value("int64", 1, f"ptrtoint {table.pointer_type} {table.shifted(index).pointer} to i64")
    return _loaded(address, table.dtype, count)


def _loaded(address: Value, dtype: str, count: int) -> list[Value]:
    function, kind, (suffix, register) = address.function, type_name(dtype), _REGISTERS[dtype]
    targets, result = (
        ", ".join(f"${i}" for i in range(count)),
        f"{{{', '.join([kind] * count)}}}" if count > 1 else kind,
    )
    text = f"ld.global.nc{f'.v{count}' * (count > 1)}.{suffix} {{{targets}}}, [${count}];"
    loaded = function.named(f'call {result} asm "{text}", "{f"={register}," * count}l"({address.typed}) readnone')
    if count == 1:
        return [Value(function, loaded, dtype, 1)]
    return [function.value(dtype, 1, f"extractvalue {result} {loaded}, {i}") for i in range(count)]


def _load_short(words: Array, index: Value) -> Value:
    function = words.function
    first = function.named(f"bitcast {words.pointer_type} {words.pointer} to i16*")
    place = function.named(f"getelementptr i16, i16* {first}, {index.typed}")
    return function.value("int32", 1, f"zext i16 {function.named(f'load i16, i16* {place}')} to i32")


ON_CUDA: Operations = {
    **COMMON,
    **{name: functools.partial(_from_libdevice, name) for name in (*FUNCTIONS, *SPECIAL_FUNCTIONS)},
    **{f"fast_{name}": functools.partial(_instruction, f"{ptx}.approx.ftz") for name, ptx in _APPROXIMATE.items()},
    **{name: _native_for_float32(name) for name in ("fmax", "fmin")},
    "abs": lambda x: _from_libdevice("fabs", x) if x.is_real else abs(x),
    **{
        name: _with_formula(name, functools.partial(_from_libdevice, name))
        for name in gpu_functions.FORMULAS["float64"]
    },
    "reciprocal": _with_formula("reciprocal", functools.partial(_instruction, "rcp.approx.ftz")),
    "truediv": _with_formula("truediv", operator.truediv),
    "rough_reciprocal": lambda x: x.from_bits(0x7EF311C7 - x.bits),  # see cupy_fused/operations.cuh
    "magnitude": _magnitude,
    "mulhi": lambda a, b: (_wide_product(a, b) >> 32).cast("uint32"),
    "mullo": lambda a, b: _wide_product(a, b).cast("uint32"),
    "load": lambda table, index: _read_only_load(table, index, 1)[0],
    "load_short": _load_short,
    "load_wide": lambda table, index: _read_only_load(table, index, 8 * WIDE_LOAD // BIT_COUNTS[table.dtype]),
}
