"""How an array back end lays a program out. docs/architecture.md gives the reasons."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from solvers.engine import Device, check_dense_factors, uses_components
from solvers.lowering.lower import size_of
from solvers.stepping.program import Program

ARRAY_OPTIONS: dict[str, Any] = {
    "layout": ("components", "array"),
    "unroll": range(1, 65),
    "lu": ("unrolled", "dense"),
    "scatter": (True, False),
}
_SHORT_STEP = 400  # scalar operations


class Style(NamedTuple):
    flat: bool  # one array per component, which lets a small step fuse into one kernel
    unroll: int  # fixed steps in one pass
    unrolls_lu: bool  # of the array layout, which otherwise uses the library's dense LU
    scatter: bool | None  # as `lowering/scattering.py` takes it


def choose_style(
    program: Program, device: Device, options: Mapping[str, Any], backend: str, budget: int, fuses_steps: bool
) -> Style:
    check_dense_factors(program, backend)
    flat = uses_components(program, options, budget)
    unroll = options.get("unroll", 4 if fuses_steps and flat and size_of(program) < _SHORT_STEP else 1)
    scatter = options.get("scatter", None if device.kind == "cuda" else False)
    return Style(flat, unroll, options.get("lu") == "unrolled", scatter)
