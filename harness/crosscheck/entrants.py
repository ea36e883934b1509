"""Who is checked, and on which cases."""

from __future__ import annotations

from collections.abc import Sequence

import solvers
from harness.crosscheck.cases import Case
from harness.workers.entrants import Entrant, quick_to_compile
from solvers.validation import unknown_name

DEVICES = ("cpu", "cuda")


def assign_cases(
    cases: list[Case],
    backends: Sequence[str] | None,
    devices: Sequence[str] | None,
    quick: bool,
    full: bool,
    others: Sequence[str] = (),
) -> dict[Entrant, list[Case]]:
    """torch.compile takes up to a minute a graph, so eager torch takes every case and compiled torch a few.

    `others` are contenders that are no back end.
    """
    backends, devices = _chosen("backend", backends, solvers.BACKENDS), _chosen("device", devices, DEVICES)
    pairs = [(backend, device) for device in devices for backend in backends]
    assigned = {}
    for backend, device in [pair for pair in pairs if pair != ("cupy", "cpu")] or pairs:
        assigned[quick_to_compile(backend, device)] = cases
        if backend == "torch" and not quick:
            compiled = [case for case in cases if case.compiled][: 1 if device == "cpu" else None]
            assigned[Entrant(backend, only=device)] = cases if full else compiled
    for name in others:
        for device in devices:
            assigned[Entrant(name, only=device)] = cases
    return assigned


def _chosen(argument: str, names: Sequence[str] | None, known: Sequence[str]) -> list[str]:
    names = [names] if isinstance(names, str) else names or known
    for name in names:
        if name not in known:
            raise ValueError(unknown_name(argument, name, known))
    return [name for name in known if name in names]
