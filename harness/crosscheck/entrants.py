"""Who is checked, and on which cases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import solvers
from harness.crosscheck.cases import Case
from solvers.validation import unknown_name

DEVICES = ("cpu", "cuda")


@dataclass(frozen=True)
class Entrant:
    """A back end on a device. The variant is `"default"`, or `"eager"` for torch without its compiler."""

    backend: str
    device: str
    variant: str = "default"

    @property
    def options(self) -> dict[str, Any]:
        return {"compile": False} if self.variant == "eager" else {}

    @property
    def compiles_slowly(self) -> bool:
        return self.backend == "torch" and self.variant == "default"

    @property
    def label(self) -> str:
        variant = "compiled" if self.compiles_slowly else self.variant
        return f"{self.backend}{'' if variant == 'default' else f'[{variant}]'}/{self.device}"


def assign_cases(
    cases: list[Case], backends: Sequence[str] | None, devices: Sequence[str] | None, quick: bool, full: bool
) -> dict[Entrant, list[Case]]:
    """torch.compile takes up to a minute a graph, so eager torch takes every case and compiled torch a few."""
    backends, devices = _chosen("backend", backends, solvers.BACKENDS), _chosen("device", devices, DEVICES)
    pairs = [(backend, device) for device in devices for backend in backends]
    assigned = {}
    for backend, device in [pair for pair in pairs if pair != ("cupy", "cpu")] or pairs:
        if backend != "torch":
            assigned[Entrant(backend, device)] = cases
            continue
        assigned[Entrant(backend, device, "eager")] = cases
        compiled = [case for case in cases if case.compiled][: 1 if device == "cpu" else None]
        if not quick:
            assigned[Entrant(backend, device)] = cases if full else compiled
    return assigned


def _chosen(argument: str, names: Sequence[str] | None, known: Sequence[str]) -> list[str]:
    names = [names] if isinstance(names, str) else names or known
    for name in names:
        if name not in known:
            raise ValueError(unknown_name(argument, name, known))
    return [name for name in known if name in names]
