"""The newest measurement of every cell, machine by machine."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from harness.experiments import EXPERIMENTS
from harness.figures import words
from harness.figures.spread import Spread
from harness.peers import PEERS
from harness.results.loading import OUR_BACKENDS, standing_records
from harness.results.records import Record, Run

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

KERNELS, ARRAYS = ("cupy", "numba"), ("jax", "torch")
HANDWRITTEN = "handwritten"  # a yardstick written for this project, so neither a back end nor a peer
PRECISION = "precision_"  # how the name of a work-precision experiment starts
SMALL = 8  # trajectories whose time is the latency
LARGE = {"cuda": 2**19, "cpu": 2**9}  # ensembles from which a time speaks of throughput


class Timing:
    """A record together with the run that it came from."""

    def __init__(self, record: Record, run: Run) -> None:
        self.record, self.run, cell, facts = record, run, record.cell, run.provenance
        self.contender, self.variant, self.device = cell.contender, cell.variant, cell.device
        self.workload, self.n = cell.workload, cell.workload.n
        self.problem = cell.workload.problem, cell.workload.digest or ""  # each version of a model file is its own
        self.method = record.method_used or cell.workload.method
        self.hardware = words.processor(facts.cpu, facts.cores) if cell.device == "cpu" else facts.gpu or "no GPU"
        self.ours = cell.contender in OUR_BACKENDS
        self.guest = not self.ours and cell.contender not in PEERS  # a user's own solver
        self.peer = not self.ours and cell.contender != HANDWRITTEN

    @cached_property
    def time(self) -> Spread:
        return Spread.of(self.record.samples)

    @property
    def throughput(self) -> float:
        return self.n / self.time.value

    @property
    def share(self) -> Spread | None:
        """Of the device's multiply-add ceiling."""
        return self._with_spread(self.run.ceiling_share(self.record))

    @property
    def bandwidth_share(self) -> Spread | None:
        return self._with_spread(self.run.bandwidth_share(self.record))

    def _with_spread(self, share: float | None) -> Spread | None:
        return None if share is None else share * self.record.seconds / self.time

    @property
    def for_precision(self) -> bool:
        return any(name.startswith(PRECISION) for name in self.record.experiments)

    @property
    def only_for_precision(self) -> bool:
        return self.for_precision and all(name.startswith(PRECISION) for name in self.record.experiments)

    @property
    def who(self) -> str:
        """Who ran, with the variant where it is not the usual one."""
        return self._named([])

    @property
    def name(self) -> str:
        """The same, with the method too where it is not the workload's."""
        return self._named([words.proper(self.method)] * (self.method != self.workload.method))

    def _named(self, more: list[str]) -> str:
        details = [self.variant] * (self.variant != "default") + more
        name = f"odefleet {self.contender}" if self.ours else words.proper(self.contender)
        return name + (f" [{', '.join(details)}]" if details else "")


@dataclass(frozen=True)
class Machine:
    """Runs that may be compared: those of one CPU machine, or of one GPU model with hosts of one size."""

    name: str
    runs: tuple[Run, ...] = ()
    cells: tuple[Timing, ...] = ()  # measured or failed

    @cached_property
    def device(self) -> str:
        return "cuda" if any(cell.device == "cuda" for cell in self.cells) else "cpu"

    @property
    def hardware(self) -> str:
        return next((cell.hardware for cell in self.cells if cell.device == self.device), "no machine")

    @property
    def measured(self) -> list[Timing]:
        """The cells that have a time, smallest ensemble first."""
        return sorted((c for c in self.cells if c.record.status == "ok" and c.record.samples), key=lambda c: c.n)

    @property
    def failed(self) -> list[Timing]:
        return [cell for cell in self.cells if cell.record.status == "failed"]

    def timings(self, experiment: str, *, any_device: bool = False) -> list[Timing]:
        """The cells of an experiment that have a time, smallest ensemble first."""
        found = (cell for cell in self._cells_of(experiment) if cell.record.status == "ok" and cell.record.samples)
        return sorted((cell for cell in found if any_device or cell.device == self.device), key=lambda cell: cell.n)

    def failures(self, experiments: Iterable[str]) -> list[Timing]:
        cells = (cell for name in experiments for cell in self._cells_of(name))
        return list(dict.fromkeys(cell for cell in cells if cell.record.status == "failed"))

    def _cells_of(self, experiment: str) -> list[Timing]:
        tagged = (cell for cell in self.cells if experiment in cell.record.experiments)
        if experiment != "tenfold":  # the bench counts its outsized ensembles to the sweeps too
            tagged = (cell for cell in tagged if "tenfold" not in cell.record.experiments or cell.n.bit_count() == 1)
        # A result from before the experiment's workload was changed would be drawn under the wrong title.
        return [cell for cell in tagged if replace(cell.workload, n=1) in EXPERIMENTS[experiment].workloads]


def machines_of(runs: Sequence[Run]) -> list[Machine]:
    """GPU machines first, then those with most cells. `runs` come oldest first."""
    machines = []
    for own in grouped(runs, lambda run: run.provenance.hardware).values():
        standing = standing_records(own)
        # Workers finish in any order, and the output must not depend on it.
        cells = tuple(Timing(*standing[key]) for key in sorted(standing, key=repr))
        machines.append(Machine(own[-1].provenance.machine, tuple(own), cells))
    return sorted(machines, key=lambda machine: (machine.device != "cuda", -len(machine.cells), machine.name))


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_workload(timings: Iterable[Timing]) -> list[list[Timing]]:
    """Those of each workload, at all its sizes."""
    return list(grouped(timings, lambda timing: replace(timing.workload, n=1)).values())


def series(timings: Iterable[Timing]) -> list[list[Timing]]:
    """What may be joined by a line: one contender and variant, running one method on one device."""
    return list(grouped(timings, lambda t: (t.contender, t.variant, t.method, t.workload.dtype, t.hardware)).values())


def by(timings: Iterable[Timing], *contenders: str, variant: str = "default") -> list[Timing]:
    return [timing for timing in timings if timing.contender in contenders and timing.variant == variant]


def fastest(timings: Iterable[Timing]) -> Timing | None:
    return max(timings, key=lambda timing: timing.throughput, default=None)


def pair_at(n: int, first: Iterable[Timing], second: Iterable[Timing]) -> tuple[Timing, Timing] | None:
    """The fastest of each side at one size."""
    a, b = (fastest(timing for timing in side if timing.n == n) for side in (first, second))
    return (a, b) if a and b else None


def largest_pair(first: Sequence[Timing], second: Sequence[Timing]) -> tuple[Timing, Timing] | None:
    """The fastest of each side at the largest size that both reached."""
    return pair_at(max({t.n for t in first} & {t.n for t in second}, default=0), first, second)


def large(timings: Iterable[Timing]) -> list[Timing]:
    return [timing for timing in timings if timing.n >= LARGE[timing.device]]
