"""Measures cells: one worker for each piece of compiled code, which serves all its sizes and tolerances."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.experiments.plan import Task
from harness.instruments.timing import predict
from harness.results.provenance import scrub
from harness.results.records import Cell, Record
from harness.workers.entrants import Entrant
from harness.workers.pool import Options, Pool, one_at_a_time, open_pool
from harness.workers.worker import Stopped, Worker, WorkerError, WorkerLost
from harness.workload import Unsupported, Workload

__all__ = ["code_of", "entrant_of", "measure"]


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
    report = one_at_a_time(report)
    with open_pool(options) as pool:
        jobs = []
        for key, group in groups.items():
            history = [(r.cell.workload, r.seconds) for r in known if code_of(r.cell) == key]
            jobs.append(pool.threads.submit(_Group(pool, group, report, history).run))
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


@dataclass
class _Group:
    """The cells of one worker."""

    pool: Pool
    tasks: list[Task]
    report: Callable[[Record], None]
    history: list[tuple[Workload, float]]
    compile_seconds: float | None = None
    raised: dict[str, Record] = field(default_factory=dict)  # by workload label: larger sizes would raise too

    def run(self) -> None:
        self.tasks.sort(key=lambda task: (task.cell.workload.n, -(task.cell.workload.rtol or 0)))
        counted = []
        try:
            with self.pool.started(entrant_of(self.tasks[0].cell)) as worker:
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
            with self.pool.quiet(worker):
                times = worker.call("measure", task.sampling, timeout=min(worker.timeout, 30) + 5 * first.running)
            seconds = statistics.median(times["samples"])
            self.history.append((workload, seconds))
            if self.compile_seconds is None:
                self.compile_seconds = round(
                    first.building + max(first.running - seconds - times["upload_seconds"], 0), 3
                )
            verdict = worker.call("facts") | worker.call("judge")
        except Unsupported as error:
            return Record(cell, "skipped", scrub(str(error)))
        except WorkerLost:
            raise
        except WorkerError as error:
            self.raised[workload.label] = Record(cell, "failed", scrub(str(error)))
            return self.raised[workload.label]
        return timed_record(
            cell, {"peak_bytes": first.peak_bytes, **times, **verdict, "compile_seconds": self.compile_seconds}
        )

    def _count_launches(self, worker: Worker, record: Record) -> None:
        try:
            worker.solve(record.cell.workload)
            launches = worker.call("count_launches")
        except (Unsupported, WorkerError) as error:
            self.report(replace(record, reason=scrub(f"launches not counted: {error}")))
        else:
            self.report(replace(record, launches=launches))
