"""From a suite and a selection to the list of cells to measure."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from harness.experiments import EAGER, EXPERIMENTS, PAPER_SIZES, TORCH, Entrant, Experiment, powers
from harness.peers import PEERS
from harness.results.loading import OUR_BACKENDS
from harness.results.records import Cell
from harness.workers import contenders

if TYPE_CHECKING:
    from problems.own.ensemble import Ensemble

__all__ = ["SUITES", "Selection", "Suite", "Task", "plan"]

PATIENCE = 15  # times the budget
PRECISION_SIZE = {"cpu": 2**7, "cuda": 2**15}  # trajectories, for time against error


@dataclass(frozen=True)
class Suite:
    experiments: tuple[str, ...]
    budget: float  # a size whose solve is predicted to take more seconds than this is skipped
    sampling: float  # seconds to spend on the samples of a fast cell
    sweep_sizes: tuple[int, ...] | None = None
    cpu_sweep_sizes: tuple[int, ...] | None = None
    peers: bool = False
    compile_torch: bool = True
    processes: int = 3  # in which each cell is timed


_CORE = ("lorenz_fixed", "lorenz_adaptive", "robertson_rodas5p", "linear_sde")
SUITES = {
    "quick": Suite(_CORE, 0.5, 0.03, powers(3, 15), powers(3, 9), compile_torch=False, processes=1),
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
    models: Sequence[Ensemble] = ()  # from files, beside `problems`
    methods: Sequence[str] = ()  # for those
    dtype: str = "float64"
    guests: Sequence[str] = ()  # contenders that join in any case, if they can
    modules: Mapping[str, str] = field(default_factory=lambda: PEERS)  # of every contender that is not ours


@dataclass(frozen=True)
class Task:
    cell: Cell
    budget: float
    experiments: tuple[str, ...] = ()
    count_launches: bool = False
    sampling: float = 0.1  # seconds of samples, if it is fast
    processes: int = 1


def plan(suite: Suite, selection: Selection, device: str) -> list[Task]:
    """The cells for a run whose main device is `device`, most important first."""
    chosen = [_with_guests(experiment, selection) for experiment in _experiments(suite, selection, device)]
    users: dict[Cell, list[Experiment]] = {cell: [] for cell in _wanted_cells(chosen, suite, selection, device)}
    declared = (_with_guests(experiment, selection) for experiment in EXPERIMENTS.values())
    for experiment in (*declared, *(experiment for experiment in chosen if experiment.name not in EXPERIMENTS)):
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
        names = tuple(dict.fromkeys(experiment.name for experiment in experiments))
        tasks.append(
            Task(cell, suite.budget * (PATIENCE if patient else 1), names, counted, suite.sampling, suite.processes)
        )
    return tasks


def sizes_of(experiment: Experiment, device: str) -> tuple[int, ...]:
    return (experiment.cpu_sizes if device == "cpu" else None) or experiment.sizes


def cells_of(experiment: Experiment, entrants: Iterable[Entrant], sizes: Sequence[int], device: str) -> Iterator[Cell]:
    for entrant in entrants:
        devices = dict.fromkeys((device, "cpu") if entrant.beside_gpu else (device,))
        thinned = [n for n in sizes if n.bit_length() % 4 == 0 or n == 2**20] if entrant.sparse else sizes
        taken = thinned if experiment.sweep and thinned else sizes
        left_out = () if entrant.contender in OUR_BACKENDS else experiment.without_peers
        workloads = [w for w in experiment.workloads if w not in left_out]
        for where in (d for d in devices if entrant.only in (None, d)):
            for workload in filter(entrant.takes, workloads):
                for n in dict.fromkeys(
                    min(n, entrant.max_n or n, experiment.max_n.get(workload.problem, n)) for n in taken
                ):
                    yield Cell(entrant.contender, entrant.variant, where, replace(workload, n=n))


def _wanted_cells(chosen: Sequence[Experiment], suite: Suite, selection: Selection, device: str) -> Iterator[Cell]:
    named = [*selection.contenders, *selection.guests]
    with_peers = suite.peers and not selection.contenders if selection.peers is None else selection.peers
    with_peers &= set(selection.contenders) <= set(OUR_BACKENDS)  # naming some peers leaves out the others
    for experiment in chosen:
        entrants = []
        for entrant in experiment.entrants:
            entrant = EAGER if entrant == TORCH and not suite.compile_torch else entrant
            if entrant.contender in selection.contenders and entrant.only == "cuda" and entrant.variant == "default":
                entrant = replace(entrant, only=None)  # asking for it on a device that it cannot use gets a skip
            is_ours = entrant.contender in OUR_BACKENDS
            if entrant.contender in named or (not selection.contenders if is_ours else with_peers):
                entrants.append(replace(entrant, sparse=False) if selection.sizes else entrant)
        sizes: Sequence[int] = sizes_of(experiment, device)
        if not experiment.workloads[0].source:  # a model file's sizes were made for the selection
            sizes = selection.sizes or (_thinned(suite, device) if experiment.sweep else None) or sizes
        sizes = sorted(n for n in sizes if n <= (selection.max_size or n))
        able = functools.cache(functools.partial(contenders.why_unsupported, modules=selection.modules))
        for cell in cells_of(experiment, entrants, sizes, device):
            # A declared entrant is recorded with its reason for a skip. Any other is chosen by what it can solve.
            is_declared = experiment.name in EXPERIMENTS and cell.contender in (*OUR_BACKENDS, *PEERS)
            if is_declared or not able(cell.contender, replace(cell.workload, n=2)):
                yield cell


def _thinned(suite: Suite, device: str) -> tuple[int, ...] | None:
    return suite.cpu_sweep_sizes if device == "cpu" else suite.sweep_sizes


def _with_guests(experiment: Experiment, selection: Selection) -> Experiment:
    """With every contender that is neither ours nor a peer."""
    guests = []
    for name in (name for name in selection.modules if name not in PEERS and experiment.is_open):
        devices = contenders.devices_of(name, selection.modules)
        if "cuda" in devices:
            guests.append(Entrant(name, only=None if "cpu" in devices else "cuda"))
        else:
            guests.append(
                Entrant(name, only="cpu", beside_gpu=True, max_n=None if experiment.sweep else PRECISION_SIZE["cpu"])
            )
    return replace(experiment, entrants=(*experiment.entrants, *guests))


def _experiments(suite: Suite, selection: Selection, device: str) -> list[Experiment]:
    chosen = [EXPERIMENTS[name] for name in selection.experiments or suite.experiments]
    if not (selection.problems or selection.models):
        return chosen
    from harness.experiments import tailored  # it imports the solvers, which asv's many processes can do without

    narrowed = []
    for problem in selection.problems:
        own = [replace(e, workloads=tuple(w for w in e.workloads if w.problem == problem)) for e in chosen]
        found = [experiment for experiment in own if experiment.workloads]
        narrowed += found if found or selection.experiments else [tailored.for_catalogue(problem)]
    for model in selection.models:
        usual = _thinned(suite, device) or PAPER_SIZES
        one_size = max(selection.sizes, default=min(PRECISION_SIZE[device], selection.max_size or 2**31))
        sizes = selection.sizes or (*usual, max(model.n, min(usual)))
        narrowed += tailored.for_file(model, sizes, one_size, selection.methods, selection.dtype)
    return narrowed
