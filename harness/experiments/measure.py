"""Measures cells: one worker for each piece of compiled code, which serves all its sizes and tolerances.

Times differ more between processes than within one, so further workers then time the same cells again.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import statistics
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.experiments.plan import Task
from harness.instruments.timing import predict
from harness.results.provenance import scrub
from harness.results.records import Cell, Record
from harness.workers.entrants import Entrant
from harness.workers.pool import Options, Pool, one_at_a_time, open_pool
from harness.workers.worker import FirstSolve, Stopped, Worker, WorkerError, WorkerLost
from harness.workload import Unsupported

__all__ = ["code_of", "entrant_of", "measure"]

QUICK = 0.25  # seconds a solve: slower cells get each further process last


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
        workload.gradient,
    )


def measure(
    tasks: Sequence[Task], options: Options, report: Callable[[Record], None], earlier: Iterable[Record] = ()
) -> None:
    """Report a record for each task, one call at a time, until the time limit. A later record replaces an earlier.

    `earlier` records help to predict times, and count among their cell's processes.
    Ctrl-C ends every worker and is raised again.
    """
    groups: dict[tuple[object, ...], list[Task]] = {}
    for task in tasks:
        groups.setdefault(code_of(task.cell), []).append(task)
    known = [record for record in earlier if record.samples]
    report = one_at_a_time(report)
    with open_pool(options) as pool:
        series = [
            _Group(pool, group, report, [r for r in known if code_of(r.cell) == key]) for key, group in groups.items()
        ]
        jobs = [pool.threads.submit(group.run) for group in series]
        counts = range(2, max((task.processes for task in tasks), default=1) + 1)
        for count, slowest in itertools.product(counts, (QUICK, math.inf)):
            # A job waits only for one that was submitted before it.
            pairs = zip(series, jobs, strict=True)
            jobs = [pool.threads.submit(group.repeat, count, slowest, after=job) for group, job in pairs]
        for job in jobs:
            job.result()


def entrant_of(cell: Cell) -> Entrant:
    return Entrant(cell.contender, cell.variant, cell.device)


def timed_record(cell: Cell, fields: Mapping[str, Any]) -> Record:
    """A run that fails its check keeps its errors and loses its times."""
    if not fields["reason"]:
        return Record(cell, "ok", **fields)
    errors = {name: fields[name] for name in ("error_median", "error_worst") if math.isfinite(fields[name])}
    return Record(cell, "failed", f"wrong answer: {scrub(fields['reason'])}", (), fields["method_used"], **errors)


class _Group:
    """The cells that share compiled code."""

    def __init__(self, pool: Pool, tasks: list[Task], report: Callable[[Record], None], earlier: list[Record]) -> None:
        self.pool, self._report, self.entrant = pool, report, entrant_of(tasks[0].cell)
        self.all_tasks = sorted(tasks, key=lambda task: (task.cell.workload.n, -(task.cell.workload.rtol or 0)))
        self.records = {record.cell: record for record in earlier}
        self.tasks = [task for task in self.all_tasks if task.cell not in self.records]
        self.history = [(record.cell.workload, record.seconds) for record in earlier]
        self.caches = Path(tempfile.mkdtemp(dir=pool.shared))  # empty for the first worker
        self.compile_seconds: float | None = None
        self.raised: dict[str, Record] = {}  # by workload label: larger sizes would raise too

    def report(self, record: Record) -> None:
        self.records[record.cell] = record
        self._report(record)

    def run(self) -> None:
        if not self.tasks:
            return
        counted = []
        try:
            with self.pool.started(self.entrant, self.caches) as worker:
                while self.tasks:
                    record = self._measure(worker, self.tasks[0])
                    task = self.tasks.pop(0)
                    record = replace(record, experiments=task.experiments)
                    self.report(record)
                    counted += [record] if task.count_launches and record.status == "ok" else []
                for record in counted:  # last, since a profiler slows the process that it was attached to
                    self._count_launches(worker, record)
        except Stopped:
            pass
        except Unsupported as error:
            self._give_up("skipped", str(error), str(error))
        except WorkerError as error:
            self._give_up("failed", str(error), f"not tried after n = {self.tasks[0].cell.workload.n}: {error}")

    def repeat(self, count: int, slowest: float, after: Future[None]) -> None:
        """Add a process to the cells that have fewer than `count`. If it is lost, their earlier times stand."""
        after.result()
        records = ((task, self.records.get(task.cell)) for task in self.all_tasks)
        wanted = [
            (task, record)
            for task, record in records
            if record and record.seconds < slowest and record.processes < min(count, task.processes)
        ]
        if not wanted:
            return
        with (
            contextlib.suppress(Stopped, Unsupported, WorkerError),
            self.pool.started(self.entrant, self.caches) as worker,
        ):
            for task, record in wanted:
                first = worker.solve(task.cell.workload)
                samples = self._timed(worker, "samples", task, first)
                worker.call("download")
                if (verdict := worker.call("judge"))["reason"]:
                    failed = timed_record(task.cell, {**verdict, "method_used": first.method})
                    self.report(replace(failed, experiments=record.experiments))
                else:
                    medians = (*(record.process_seconds or [record.seconds]), statistics.median(samples))
                    self.report(replace(record, samples=record.samples + samples, process_seconds=medians))

    def _timed(self, worker: Worker, step: str, task: Task, first: FirstSolve) -> Any:
        with self.pool.quiet(worker):
            return worker.call(step, task.sampling, timeout=min(worker.timeout, 30) + 5 * first.running)

    def _give_up(self, status: Any, reason: str, reason_for_the_rest: str) -> None:
        first, *rest = self.tasks
        self.report(Record(first.cell, status, scrub(reason), first.experiments))
        for task in rest:
            self.report(Record(task.cell, "skipped", scrub(reason_for_the_rest), task.experiments))

    def _measure(self, worker: Worker, task: Task) -> Record:
        cell, workload = task.cell, task.cell.workload
        if earlier := self.raised.get(workload.label):
            return Record(cell, "skipped", f"not tried: it failed at n = {earlier.cell.workload.n}")
        expected = predict(workload, self.history)
        if expected is not None and expected > task.budget:
            self.history.append((workload, expected))  # no tighter tolerance will be quicker
            return Record(
                cell, "skipped", f"over budget: {expected:.3g} s a solve predicted, {task.budget:g} s allowed"
            )
        try:
            first = worker.solve(workload)
            times = self._timed(worker, "measure", task, first)
            seconds = statistics.median(times["samples"])
            self.history.append((workload, seconds))
            if self.compile_seconds is None:
                left_to_the_run = max(first.running - seconds - times["upload_seconds"], 0)
                self.compile_seconds = round(first.building + left_to_the_run, 3)
                times["first_answer_seconds"] = round(first.seconds, 3)
            verdict = worker.call("facts") | worker.call("judge")
        except Unsupported as error:
            return Record(cell, "skipped", scrub(str(error)))
        except WorkerLost:
            raise
        except WorkerError as error:
            self.raised[workload.label] = Record(cell, "failed", scrub(str(error)))
            return self.raised[workload.label]
        times |= {"process_seconds": (seconds,), "compile_seconds": self.compile_seconds}
        return timed_record(cell, {"peak_bytes": first.peak_bytes, **times, **verdict})

    def _count_launches(self, worker: Worker, record: Record) -> None:
        try:
            worker.solve(record.cell.workload)
            launches = worker.call("count_launches")
        except (Unsupported, WorkerError) as error:
            self.report(replace(record, reason=scrub(f"launches not counted: {error}")))
        else:
            self.report(replace(record, launches=launches))
