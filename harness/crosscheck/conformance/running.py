"""Runs the cases in worker processes, and keeps a journal that lets a run be taken up again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.crosscheck.conformance.models import ModelCase
from harness.crosscheck.conformance.outcomes import Outcome, Verdict
from harness.crosscheck.conformance.reference import reference
from harness.crosscheck.conformance.suite import SuiteCase
from harness.results import journal
from harness.workers.entrants import Entrant
from harness.workers.pool import Options, one_at_a_time, open_pool
from harness.workers.queue import Queue
from harness.workers.worker import Worker, WorkerError, WorkerLost

Case = SuiteCase | ModelCase
FORMAT = 1


class _NoReference(WorkerLost):
    """libRoadRunner crashed or hung, which is no fault of ours."""


def run_cases(
    cases: Sequence[Case], entrant: Entrant, method: str, options: Options, report: Callable[[str, Outcome], None]
) -> None:
    settings = {"backend": entrant.contender, "device": entrant.device, "backend_options": entrant.options}

    def attempt(worker: Worker, case: Case) -> Outcome:
        try:
            if isinstance(case, ModelCase):
                worker.call("invoke", reference, case.path)
        except WorkerError as error:
            raise _NoReference(f"libRoadRunner: {error}") from None
        outcome: Outcome = worker.call("invoke", case.run, {**settings, "method": method})
        return outcome

    def keep(case: Case, result: Outcome | Exception) -> None:
        if isinstance(result, Exception):
            result = Outcome(Verdict.UNJUDGED if isinstance(result, _NoReference) else Verdict.BROKEN, str(result))
        report(case.name, result)

    queue = Queue(entrant, cases, attempt, one_at_a_time(keep), patience=len(cases))
    with open_pool(options) as pool:
        list(pool.threads.map(queue.drain, [pool] * options.jobs))


def resume(path: Path, settings: Mapping[str, Any]) -> dict[str, Outcome]:
    """The journal's last outcome for each case. Its header holds the settings, and each row a name and an outcome."""
    header, found, rows = {"format": FORMAT, **settings}, None, []
    if not (path.exists() and path.stat().st_size):
        journal.append(path, header)
    with contextlib.suppress(ValueError):
        found, *rows = journal.read(path)
    if found != header:
        raise ValueError(f"{path} is not a journal of these settings, {dict(settings)}")
    journal.drop_cut_line(path)
    return {name: Outcome(Verdict(verdict), detail) for name, verdict, detail in rows}
