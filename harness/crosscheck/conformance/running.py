"""Runs cases in worker processes, so that one that hangs or crashes costs only itself."""

from __future__ import annotations

import tempfile
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness.crosscheck.conformance.models import ModelCase
from harness.crosscheck.conformance.outcomes import Outcome, Verdict
from harness.crosscheck.conformance.suite import SuiteCase
from harness.workers.pool import Pool, Worker, WorkerError, WorkerLost

Case = SuiteCase | ModelCase
CASES_PER_WORKER = 200  # compiled code is never unloaded


def run_cases(
    cases: Sequence[Case], settings: Mapping[str, Any], jobs: int, limit: float, report: Callable[[str, Outcome], None]
) -> None:
    waiting, reporting = deque(cases), threading.Lock()

    def serve(pool: Pool) -> None:
        while waiting:
            with pool.worker(settings["device"]) as worker:
                for _ in range(CASES_PER_WORKER):
                    try:
                        case = waiting.popleft()
                    except IndexError:
                        return
                    outcome, lives = _run(worker, case, settings, limit)
                    with reporting:
                        report(case.name, outcome)
                    if not lives:
                        break

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as threads:
        pool = Pool(Path(folder), parallel=jobs > 1, keep_caches=True)
        try:
            for future in [threads.submit(serve, pool) for _ in range(jobs)]:
                future.result()
        finally:
            pool.stop.set()


def _run(worker: Worker, case: Case, settings: Mapping[str, Any], limit: float) -> tuple[Outcome, bool]:
    """The outcome, and whether the worker lives on."""
    kind = f"{type(case).__module__}:{type(case).__name__}"
    verdict, culprit = Verdict.UNJUDGED, "libRoadRunner"
    try:
        if isinstance(case, ModelCase):
            worker.call("invoke", f"{kind}.find_reference", case, timeout=limit)
        verdict, culprit = Verdict.BROKEN, "odefleet"
        return worker.call("invoke", f"{kind}.run", case, settings, timeout=limit), True
    except (WorkerError, WorkerLost) as failure:
        return Outcome(verdict, f"{culprit}: {failure}"), isinstance(failure, WorkerError)
