"""The graph's operations that Python writes as calls, for NVVM."""

from __future__ import annotations

import functools
from collections.abc import Callable

from solvers.lowering.teams.writing import WIDE_LOAD
from solvers.numba_kernel.llvm.memory import Array
from solvers.numba_kernel.llvm.operations import COMMON
from solvers.numba_kernel.llvm.translation import Operations
from solvers.numba_kernel.llvm.values import BIT_COUNTS, Value, type_name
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


def _reciprocal(x: Value) -> Value:
    """Refining the approximation avoids the branches of a correctly rounded division."""
    guess = _instruction("rcp.approx.ftz", x)
    error = 1 - x * guess
    return guess + guess * (error + error * error)


def _divide(a: Value, b: Value) -> Value:
    """The division of cupy_fused/operations.cuh, which explains it."""
    if a.dtype == "float32":
        return a / b
    scale = b.from_bits((0x5FE - ((b.bits >> 53) & 0x3FF)) << 52)
    a, b = a * scale, b * scale
    guess = _instruction("rcp.approx.ftz", b)
    error, rough = (-b).fma(guess, 1), a * guess
    first = rough.fma(error, rough)
    quotient = (-b).fma(first, a).fma(guess.fma(error, guess), first)
    return quotient.replaced(quotient.differs(quotient), rough)


def _native_for_float32(name: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: _instruction(name.removeprefix("f"), a, b) if a.dtype == "float32" else COMMON[name](a, b)


def _from_libdevice(name: str, *arguments: Value) -> Value:
    first = arguments[0]
    return first.function.call_external(f"__nv_{name}{'f' * (first.dtype == 'float32')}", arguments, first.dtype)


def _read_only_load(table: Array, index: Value, count: int) -> list[Value]:
    """Of memory that never changes, so that the compiler may keep the numbers across a barrier."""
    function, kind, (suffix, register) = table.function, type_name(table.dtype), _REGISTERS[table.dtype]
    address = function.named(f"ptrtoint {table.pointer_type} {table.shifted(index).pointer} to i64")
    targets, result = (
        ", ".join(f"${i}" for i in range(count)),
        f"{{{', '.join([kind] * count)}}}" if count > 1 else kind,
    )
    text = f"ld.global.nc{f'.v{count}' * (count > 1)}.{suffix} {{{targets}}}, [${count}];"
    loaded = function.named(f'call {result} asm "{text}", "{f"={register}," * count}l"(i64 {address}) readnone')
    if count == 1:
        return [Value(function, loaded, table.dtype, 1)]
    return [function.value(table.dtype, 1, f"extractvalue {result} {loaded}, {i}") for i in range(count)]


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
    "reciprocal": _reciprocal,
    "truediv": _divide,
    "mulhi": lambda a, b: (_wide_product(a, b) >> 32).cast("uint32"),
    "mullo": lambda a, b: _wide_product(a, b).cast("uint32"),
    "load": lambda table, index: _read_only_load(table, index, 1)[0],
    "load_short": _load_short,
    "load_wide": lambda table, index: _read_only_load(table, index, 8 * WIDE_LOAD // BIT_COUNTS[table.dtype]),
}
