"""Measures cells: one worker for each piece of compiled code, which serves all its sizes and tolerances."""

from __future__ import annotations

import contextlib
import math
import statistics
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.experiments.plan import Task
from harness.instruments.timing import predict
from harness.peers import PEERS
from harness.results.provenance import scrub
from harness.results.records import Cell, Record
from harness.workers.entrants import VARIANTS
from harness.workers.pool import TIMEOUT, FirstSolve, Pool, Stopped, Worker, WorkerError, WorkerLost, open_pool
from harness.workload import Unsupported, Workload

__all__ = ["Options", "ceiling", "code_of", "first_solve", "measure", "timed_record"]


@dataclass(frozen=True)
class Options:
    sampling: float = 0.1  # seconds of samples for a fast cell
    jobs: int = 1  # workers alive at once
    timeout: float = TIMEOUT
    time_limit: float | None = None
    modules: Mapping[str, str] = field(
        default_factory=lambda: PEERS
    )  # contender -> module or file, for all but our own


def code_of(cell: Cell) -> tuple[object, ...]:
    """Cells with the same key share their compiled code."""
    workload = cell.workload
    return (
        cell.entrant,
        workload.problem,
        workload.digest,
        workload.method,
        workload.dtype,
        workload.dt is None,
        workload.saves,
    )


def measure(
    tasks: Sequence[Task], options: Options, report: Callable[[Record], None], earlier: Iterable[Record] = ()
) -> None:
    """Report a record for each task, one call at a time, until the time limit. A later record replaces an earlier.

    `earlier` records only help to predict times. Ctrl-C ends every worker and is raised again.
    """
    groups: dict[tuple[object, ...], list[Task]] = {}
    for task in tasks:
        groups.setdefault(code_of(task.cell), []).append(task)
    known = [record for record in earlier if record.samples]
    reporting = threading.Lock()

    def report_alone(record: Record) -> None:
        with reporting:
            report(record)

    with open_pool(options.jobs) as (pool, threads), pool.stopping_after(options.time_limit):
        jobs = []
        for key, group in groups.items():
            history = [(r.cell.workload, r.seconds) for r in known if code_of(r.cell) == key]
            jobs.append(threads.submit(_Group(pool, options, group, report_alone, history).run))
        for job in jobs:
            job.result()


def ceiling(instrument: str, device: str, *arguments: str, timeout: float) -> float:
    """Call a function of `harness.instruments` in a worker. Raises `WorkerError` or `WorkerLost`."""
    with open_pool() as (pool, _), pool.worker(device) as worker:
        return float(worker.call("invoke", f"harness.instruments:{instrument}", device, *arguments, timeout=timeout))


def first_solve(worker: Worker, cell: Cell, timeout: float) -> FirstSolve:
    return worker.solve(cell.workload, VARIANTS.get((cell.contender, cell.variant), {}), timeout)


def timed_record(cell: Cell, fields: Mapping[str, Any]) -> Record:
    """A run that fails its check keeps its errors and loses its times."""
    if not fields["reason"]:
        return Record(cell, "ok", **fields)
    errors = {name: fields[name] for name in ("error_median", "error_worst") if math.isfinite(fields[name])}
    return Record(cell, "failed", f"wrong answer: {scrub(fields['reason'])}", (), fields["method_used"], **errors)


@dataclass
class _Group:
    """The cells of one worker."""

    pool: Pool
    options: Options
    tasks: list[Task]
    report: Callable[[Record], None]
    history: list[tuple[Workload, float]]
    compile_seconds: float | None = None
    raised: dict[str, Record] = field(default_factory=dict)  # by workload label: larger sizes would raise too

    def run(self) -> None:
        self.tasks.sort(key=lambda task: (task.cell.workload.n, -(task.cell.workload.rtol or 0)))
        cell, counted = self.tasks[0].cell, []
        with contextlib.suppress(Stopped), self.pool.worker(cell.device) as worker:
            try:
                worker.call("start", cell.contender, cell.device, self.options.modules, timeout=self.options.timeout)
                while self.tasks:
                    record = self._measure(worker, self.tasks[0])
                    task = self.tasks.pop(0)
                    record = replace(record, experiments=task.experiments)
                    self.report(record)
                    counted += [record] if task.count_launches and record.status == "ok" else []
            except Unsupported as error:
                self._give_up("skipped", str(error), str(error))
            except (WorkerError, WorkerLost) as error:
                self._give_up("failed", str(error), f"not tried after n = {self.tasks[0].cell.workload.n}: {error}")
            else:
                for record in counted:  # last, since a profiler slows the process that it was attached to
                    self._count_launches(worker, record)

    def _give_up(self, status: Any, reason: str, reason_for_the_rest: str) -> None:
        first, *rest = self.tasks
        self.report(Record(first.cell, status, scrub(reason), first.experiments))
        for task in rest:
            self.report(Record(task.cell, "skipped", scrub(reason_for_the_rest), task.experiments))

    def _measure(self, worker: Worker, task: Task) -> Record:
        cell, workload, timeout = task.cell, task.cell.workload, self.options.timeout
        if earlier := self.raised.get(workload.label):
            return Record(cell, "skipped", f"not tried: it failed at n = {earlier.cell.workload.n}")
        expected = predict(workload, self.history)
        if expected is not None and expected > task.budget:
            self.history.append((workload, expected))  # no tighter tolerance will be quicker
            return Record(
                cell, "skipped", f"over budget: {expected:.3g} s a solve predicted, {task.budget:g} s allowed"
            )
        try:
            _, building, running, memory = first_solve(worker, cell, timeout)
            with self.pool.quiet(worker):
                times = worker.call("measure", self.options.sampling, timeout=min(timeout, 30) + 5 * running)
            seconds = statistics.median(times["samples"])
            self.history.append((workload, seconds))
            if self.compile_seconds is None:
                self.compile_seconds = round(building + max(running - seconds - times["upload_seconds"], 0), 3)
            verdict = worker.call("facts", timeout=timeout) | worker.call("judge", timeout=timeout)
        except Unsupported as error:
            return Record(cell, "skipped", scrub(str(error)))
        except WorkerError as error:
            self.raised[workload.label] = Record(cell, "failed", scrub(str(error)))
            return self.raised[workload.label]
        return timed_record(cell, {**memory, **times, **verdict, "compile_seconds": self.compile_seconds})

    def _count_launches(self, worker: Worker, record: Record) -> None:
        try:
            first_solve(worker, record.cell, self.options.timeout)
            launches = worker.call("count_launches", timeout=self.options.timeout)
        except (Unsupported, WorkerError, WorkerLost) as error:
            self.report(replace(record, reason=scrub(f"launches not counted: {error}")))
        else:
            self.report(replace(record, launches=launches))
