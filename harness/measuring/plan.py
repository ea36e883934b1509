"""From a suite and a selection to the list of cells to measure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from harness.experiments import EAGER, EXPERIMENTS, LORENZ_PEERS, OURS, SCIPY, TORCH, Entrant, Experiment, powers
from harness.storage.records import Cell
from harness.storage.results import OUR_BACKENDS
from harness.workload import Workload

__all__ = ["SUITES", "Selection", "Suite", "Task", "plan"]

PATIENCE = 15  # times the budget


@dataclass(frozen=True)
class Suite:
    experiments: tuple[str, ...]
    budget: float  # a size whose solve is predicted to take more seconds than this is skipped
    sampling: float  # seconds to spend on the samples of a fast cell
    sweep_sizes: tuple[int, ...] | None = None
    cpu_sweep_sizes: tuple[int, ...] | None = None
    peers: bool = False
    compile_torch: bool = True


_CORE = ("lorenz_fixed", "lorenz_adaptive", "robertson_rodas5p", "linear_sde")
SUITES = {
    "quick": Suite(_CORE, 0.5, 0.03, powers(3, 15), powers(3, 9), compile_torch=False),
    "default": Suite(_CORE, 1.0, 0.1, powers(3, 7, 11, 15, 19, 23), powers(3, 7, 11, 15)),
    "paper": Suite(tuple(name for name, e in EXPERIMENTS.items() if e.sweep), 1.0, 0.05, peers=True),
    "all": Suite(tuple(EXPERIMENTS), 1.0, 0.05, peers=True),
}


@dataclass(frozen=True)
class Selection:
    """What to take from a suite. An empty field does not narrow it."""

    experiments: Sequence[str] = ()
    problems: Sequence[str] = ()
    contenders: Sequence[str] = ()
    sizes: Sequence[int] = ()
    max_size: int | None = None
    peers: bool | None = None


@dataclass(frozen=True)
class Task:
    cell: Cell
    budget: float
    experiments: tuple[str, ...] = ()
    count_launches: bool = False


def plan(suite: Suite, selection: Selection, device: str) -> list[Task]:
    """The cells for a run whose main device is `device`, most important first."""
    wanted = dict.fromkeys(_wanted_cells(suite, selection, device))
    users: dict[Cell, list[Experiment]] = {cell: [] for cell in wanted}
    for experiment in EXPERIMENTS.values():
        # A size from the command line joins the sweep of its workload, but no experiment that fixes its size.
        sizes = {*sizes_of(experiment, device), *(selection.sizes if experiment.sweep else ())}
        entrants = [replace(e, sparse=False) for e in experiment.entrants] if experiment.sweep else experiment.entrants
        for cell in cells_of(experiment, entrants, sorted(sizes), device):
            if cell in users and experiment not in users[cell]:
                users[cell].append(experiment)
    tasks = []
    for cell, experiments in users.items():
        patient = cell.device == "cuda" and any(cell.contender in experiment.patient for experiment in experiments)
        counted = any(experiment.count_launches for experiment in experiments)
        names = tuple(experiment.name for experiment in experiments)
        tasks.append(Task(cell, suite.budget * (PATIENCE if patient else 1), names, counted))
    return tasks


def sizes_of(experiment: Experiment, device: str) -> tuple[int, ...]:
    return (experiment.cpu_sizes if device == "cpu" else None) or experiment.sizes


def cells_of(experiment: Experiment, entrants: Iterable[Entrant], sizes: Sequence[int], device: str) -> Iterator[Cell]:
    for entrant in entrants:
        devices = dict.fromkeys((device, "cpu") if entrant.beside_gpu else (device,))
        thinned = [n for n in sizes if n.bit_length() % 4 == 0 or n == 2**20] if entrant.sparse else sizes
        taken = thinned if experiment.sweep and thinned else sizes
        for where in (d for d in devices if entrant.only in (None, d)):
            for workload in experiment.workloads:
                for n in dict.fromkeys(min(n, entrant.max_n or n) for n in taken):
                    yield Cell(entrant.contender, entrant.variant, where, replace(workload, n=n))


def _wanted_cells(suite: Suite, selection: Selection, device: str) -> Iterator[Cell]:
    with_peers = suite.peers if selection.peers is None else selection.peers
    for experiment in _experiments(suite, selection):
        entrants = [EAGER if e == TORCH and not suite.compile_torch else e for e in experiment.entrants]
        if selection.contenders:
            # Asking for a contender on a device that it cannot use gets a skip that says why.
            entrants = [e for e in entrants if e.contender in selection.contenders]
            entrants = [replace(e, only=None) if e.only == "cuda" and e.variant == "default" else e for e in entrants]
        elif not with_peers:
            entrants = [e for e in entrants if e.contender in OUR_BACKENDS]
        thinned = suite.cpu_sweep_sizes if device == "cpu" else suite.sweep_sizes
        sizes = selection.sizes or (thinned if experiment.sweep else None) or sizes_of(experiment, device)
        if selection.sizes:
            entrants = [replace(e, sparse=False) for e in entrants]
        sizes = sorted(n for n in sizes if n <= (selection.max_size or n))
        yield from cells_of(experiment, entrants, sizes, device)


def _experiments(suite: Suite, selection: Selection) -> list[Experiment]:
    chosen = [EXPERIMENTS[name] for name in selection.experiments or suite.experiments]
    if not selection.problems:
        return chosen
    narrowed = []
    for problem in selection.problems:
        own = [replace(e, workloads=tuple(w for w in e.workloads if w.problem == problem)) for e in chosen]
        found = [experiment for experiment in own if experiment.workloads]
        narrowed += found if found or selection.experiments else [_own_sweep(problem)]
    return narrowed


def _own_sweep(problem: str) -> Experiment:
    """A sweep with the problem's own settings and sizes, for one that the suite does not cover."""
    import problems

    benchmark = problems.get(problem)
    workload = Workload(problem, n=1, **benchmark.settings)
    return Experiment(problem, problem, (workload,), (*OURS, *LORENZ_PEERS, SCIPY), benchmark.sizes, sweep=True)
