"""The newest measurement of every cell, machine by machine."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from harness.experiments import EXPERIMENTS
from harness.figures import words
from harness.figures.current import SHARE
from harness.figures.spread import LONE_NOISE, NOISE, Spread
from harness.peers import PEERS
from harness.results.loading import OUR_BACKENDS, standing_records
from harness.results.records import Record, Run

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)
Timed = TypeVar("Timed", bound="Timing")

KERNELS, ARRAYS = ("cupy", "numba"), ("jax", "torch")
HANDWRITTEN = "handwritten"  # a yardstick written for this project, so neither a back end nor a peer
PRECISION, GRADIENTS = "precision_", "gradients"  # how the names of the work-precision experiments start
FUNCTIONS = "precision_functions"  # of several problems, each in both precisions
SMALL = 8  # trajectories whose time is the latency
LARGE = {"cuda": 2**19, "cpu": 2**9}  # ensembles from which a time speaks of throughput
STEADY = 2**21  # trajectories from which one process's time on a GPU is good to NOISE


class Timing:
    """A record together with the run that it came from."""

    def __init__(self, record: Record, run: Run) -> None:
        self.record, self.run, cell, facts = record, run, record.cell, run.provenance
        self.contender, self.variant, self.device = cell.contender, cell.variant, cell.device
        self.workload, self.n = cell.workload, cell.workload.n
        self.problem = cell.workload.problem, cell.workload.digest or ""  # each version of a model file is its own
        self.task = *self.problem, self.workload.saves, self.workload.ensemble, self.workload.gradient
        self.method = record.method_used or cell.workload.method
        self.host = words.processor(facts.cpu, facts.cores)
        self.hardware = self.host if cell.device == "cpu" else facts.gpu or "no GPU"
        self.processes = len(record.process_seconds) or 1
        self.ours = cell.contender in OUR_BACKENDS
        self.guest = not self.ours and cell.contender not in PEERS  # a user's own solver
        self.peer = not self.ours and cell.contender != HANDWRITTEN

    @cached_property
    def time(self) -> Spread:
        is_steady = self.device == "cuda" and self.n >= STEADY
        return Spread.of(self.record.process_seconds or [self.record.seconds], NOISE if is_steady else LONE_NOISE)

    @property
    def call(self) -> Spread | None:
        """A whole warm call, from NumPy to NumPy."""
        return Spread.of([self.record.solve_seconds]) if self.record.solve_seconds else None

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
    def curve_experiments(self) -> list[str]:
        """Those of its experiments that vary the tolerance."""
        return [name for name in self.record.experiments if name.startswith((PRECISION, GRADIENTS))]

    @property
    def only_on_curves(self) -> bool:
        return 0 < len(self.curve_experiments) == len(self.record.experiments)

    @property
    def who(self) -> str:
        """Who ran, with the variant where it is not the usual one."""
        return self._named([])

    @property
    def name(self) -> str:
        """The same, with the method too where it is not the workload's."""
        return self._named([words.proper(self.method)] * (self.method not in (self.workload.method, self.contender)))

    @property
    def result(self) -> str:
        error = words.error(self.record.error_worst)
        return f"{self.name.removeprefix('odefleet ')}: {self.time.as_time()}, error {error}"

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
        if not self.runs:
            return "no machine"
        facts = self.runs[-1].provenance
        return " with ".join(filter(None, [facts.gpu, words.processor(facts.cpu, facts.cores)]))

    @cached_property
    def first_answers(self) -> dict[Hashable, float]:
        """By `code_of`: the time is stored on one of the cells that share their compiled code."""
        return {code_of(t): t.record.first_answer_seconds for t in self.measured if t.record.first_answer_seconds}

    @cached_property
    def measured(self) -> list[Timing]:
        """The cells that have a time, smallest ensemble first."""
        return sorted((c for c in self.cells if c.record.status == "ok" and c.record.samples), key=lambda c: c.n)

    @property
    def failed(self) -> list[Timing]:
        return [cell for cell in self.cells if cell.record.status == "failed"]

    def timings(self, experiment: str, *, any_device: bool = False) -> list[Timing]:
        """The cells of an experiment that have a time, smallest ensemble first."""
        return [t for t in self.measured if _belongs(t, experiment) and (any_device or t.device == self.device)]

    def failures(self, *experiments: str) -> list[Timing]:
        return [cell for cell in self.failed if any(_belongs(cell, name) for name in experiments)]

    def supersedes(self, older: Machine) -> bool:
        """Whether it is the same hardware under another name, and has measured many of that one's cells since."""
        if self is older or self.hardware.replace(" (AVX2)", "") != older.hardware.replace(" (AVX2)", ""):
            return False
        own = {cell.record.cell: cell for cell in self.cells}
        pairs = [(own[old.record.cell], old) for old in older.cells if old.record.cell in own]
        replaced = sum(
            new.run.provenance.commit_date > old.run.provenance.commit_date and not new.record.yields_to(old.record)
            for new, old in pairs
        )
        return replaced > SHARE * len(older.cells)


def _belongs(cell: Timing, experiment: str) -> bool:
    if experiment not in cell.record.experiments or (is_outsized(cell) and experiment != "tenfold"):
        return False
    # A result from before the experiment's workload was changed would be drawn under the wrong title.
    return replace(cell.workload, n=1) in EXPERIMENTS[experiment].workloads


def is_outsized(cell: Timing) -> bool:
    """The bench counts the tenfold ensembles to the sweeps too."""
    return "tenfold" in cell.record.experiments and cell.n.bit_count() > 1


def code_of(timing: Timing) -> Hashable:
    return timing.who, timing.hardware, timing.task, timing.method, timing.workload.dtype, timing.workload.dt is None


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


def series(timings: Iterable[Timed]) -> list[list[Timed]]:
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
