"""A contender as it takes part in a check, an experiment or a recommendation: with its options, on a device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.workload import Workload

__all__ = ["VARIANTS", "Entrant", "quick_to_compile"]

# (contender, variant) -> options. The variant "default" sets none, which is each contender at its best.
VARIANTS: Mapping[tuple[str, str], Mapping[str, Any]] = {
    ("jax", "vmap(jit)"): {"order": "vmap(jit)"},
    ("jax", "jit(vmap(jit))"): {"order": "jit(vmap(jit))"},
    ("jax", "array"): {"layout": "array", "unroll": 1},
    ("jax", "components"): {"layout": "components", "unroll": 1},
    ("torch", "eager"): {"compile": False, "cuda_graphs": False, "layout": "array", "unroll": 1},
    ("torch", "compiled"): {"compile": True, "cuda_graphs": False, "unroll": 1},
    ("torch", "fused"): {"compile": True, "cuda_graphs": False},
    ("cupy", "from torch"): {"caller": "torch"},
    ("cubie", "shared state"): {"settings": {"state_location": "shared", "blocksize": 32}, "resident_blocks": 7},
    **{(kernel, "fast_math"): {"fast_math": True} for kernel in ("cupy", "numba")},
    **{(kernel, "fast_math without refill"): {"fast_math": True, "refill": False} for kernel in ("cupy", "numba")},
    ("numba", "scalar"): {"lanes": False},
}


@dataclass(frozen=True)
class Entrant:
    """Who takes part. A run uses the GPU if there is one, else the CPU; `only` names the one device that applies."""

    contender: str
    variant: str = "default"
    only: str | None = None
    beside_gpu: bool = False  # also runs on the CPU of a GPU machine
    sparse: bool = False  # takes every other size: its cost at small sizes is high and flat
    max_n: int | None = None  # larger sizes are replaced by this one
    problem: str | None = None  # the only one that it takes
    given_options: Mapping[str, Any] | None = field(default=None, compare=False)  # in place of the variant's

    @property
    def options(self) -> Mapping[str, Any]:
        return VARIANTS.get((self.contender, self.variant), {}) if self.given_options is None else self.given_options

    def takes(self, workload: Workload) -> bool:
        """Not where its options would change nothing."""
        is_idle = {"caller": not workload.gradient, "fast_math": workload.dtype != "float32"}
        return self.problem in (None, workload.problem) and not any(is_idle.get(option) for option in self.options)

    @property
    def device(self) -> str:
        """Of an entrant that has been given its one device."""
        assert self.only is not None
        return self.only

    @property
    def compiles_slowly(self) -> bool:
        return (self.contender, self.variant) == ("torch", "default")

    @property
    def label(self) -> str:
        variant = "compiled" if self.compiles_slowly else self.variant
        return f"{self.contender}{'' if variant == 'default' else f'[{variant}]'}/{self.device}"


def quick_to_compile(contender: str, device: str) -> Entrant:
    """The contender on `device` with its default options, but for torch's compiler, which takes a minute a graph."""
    if contender == "torch":
        return Entrant("torch", "eager", device, given_options={"compile": False})
    return Entrant(contender, only=device)
