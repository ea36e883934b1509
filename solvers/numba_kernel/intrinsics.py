"""Operations as LLVM instructions. They have no branches, which keeps compiling quick and loops vectorisable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

Emit = Callable[..., Any]  # (builder, *arguments) -> result


def define(intrinsic: Callable[..., Any], emit: Emit, arity: int) -> Any:
    """A function whose result has the type of its last argument."""

    def typed(*types: Any) -> Any:
        return types[-1](*types), lambda context, builder, signature, arguments: emit(builder, *arguments)

    fronts = {1: lambda _, a: typed(a), 2: lambda _, a, b: typed(a, b), 3: lambda _, a, b, c: typed(a, b, c)}
    return intrinsic(fronts[arity])


def _wide_product(builder: Any, a: Any, b: Any) -> Any:
    return builder.mul(builder.zext(a, ir.IntType(64)), builder.zext(b, ir.IntType(64)))


def halves(product: Emit) -> dict[str, tuple[Emit, int]]:
    def high(builder: Any, a: Any, b: Any) -> Any:
        return builder.trunc(builder.lshr(product(builder, a, b), ir.IntType(64)(32)), a.type)

    return {"mulhi": (high, 2), "mullo": (lambda builder, a, b: builder.trunc(product(builder, a, b), a.type), 2)}


def _passing_nan(comparison: str) -> Emit:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        first = builder.or_(builder.fcmp_ordered(comparison, a, b), builder.fcmp_unordered("!=", a, a))
        return builder.select(first, a, b)

    return emit


COMMON: dict[str, tuple[Emit, int]] = {
    "where": (lambda builder, condition, a, b: builder.select(condition, a, b), 3),
    "fmax": (lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), 2),
    "fmin": (lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), 2),
    "maximum": (_passing_nan(">"), 2),
    "minimum": (_passing_nan("<"), 2),
    **halves(_wide_product),
}
