"""Spreads the solves over worker processes, so that a crash or a hang costs only that back end's rows."""

from __future__ import annotations

import contextlib
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from harness.crosscheck.cases import Case
from harness.workers.entrants import Entrant
from harness.workers.pool import Pool, Worker, WorkerError, WorkerLost, open_pool
from harness.workload import Outcome, Unsupported

MOST_WORKERS = 4  # for one entrant
CASES_WORTH_A_WORKER = 4  # fewer are done before a new process has imported its framework
LOSSES_BEFORE_GIVING_UP = 2


@dataclass(frozen=True)
class NoAnswer:
    status: Literal["failed", "skipped"]
    reason: str


Results = dict[Case, dict[Entrant, Outcome | NoAnswer]]


@contextlib.contextmanager
def run_all(
    assigned: Mapping[Entrant, list[Case]],
    modules: Mapping[str, str],
    jobs: int,
    timeout: float,
    on_progress: Callable[[int, int], None] | None,
) -> Iterator[Callable[[], Results]]:
    """Starts the solves and gives a function that waits for them. Leaving the block ends every worker."""
    with open_pool(jobs, keep_caches=True) as (pool, threads):
        queues = _Queues(assigned, modules, pool, timeout, on_progress)
        # The slowest start first. Later turns join whichever queues are still long when a thread comes free.
        turns = [
            (turn, entrant) for entrant, cases in assigned.items() for turn in range(min(MOST_WORKERS, len(cases)))
        ]
        turns.sort(key=lambda pair: 0 if pair[1].compiles_slowly and pair[0] <= jobs // 4 else 1 + pair[0])
        futures = [threads.submit(queues.drain, entrant, helping=turn > 0) for turn, entrant in turns]

        def wait() -> Results:
            for future in futures:
                future.result()
            return {case: {e: found[e] for e in assigned if e in found} for case, found in queues.results.items()}

        yield wait


class _Queues:
    """A queue of cases for each entrant, from which any number of workers take."""

    def __init__(
        self,
        assigned: Mapping[Entrant, list[Case]],
        modules: Mapping[str, str],
        pool: Pool,
        timeout: float,
        on_progress: Callable[[int, int], None] | None,
    ) -> None:
        self.results: Results = defaultdict(dict)
        self._pending = {entrant: deque(cases) for entrant, cases in assigned.items()}
        self._modules, self._pool, self._timeout, self._on_progress = modules, pool, timeout, on_progress
        self._losses = dict.fromkeys(assigned, 0)
        self._total = sum(map(len, assigned.values()))
        self._lock = threading.Lock()

    def drain(self, entrant: Entrant, helping: bool) -> None:
        if helping and not entrant.compiles_slowly and len(self._pending[entrant]) < CASES_WORTH_A_WORKER:
            return
        while self._pending[entrant]:
            with self._pool.worker(entrant.device) as worker:
                try:
                    self._serve(entrant, worker)
                except (WorkerError, WorkerLost) as error:
                    self._losses[entrant] += 1
                    if self._losses[entrant] >= LOSSES_BEFORE_GIVING_UP:
                        self._abandon(entrant, NoAnswer("failed", f"not run, as the worker keeps failing: {error}"))

    def _serve(self, entrant: Entrant, worker: Worker) -> None:
        try:
            worker.call("start", entrant.contender, entrant.device, self._modules, timeout=self._timeout)
        except Unsupported as error:
            self._abandon(entrant, NoAnswer("skipped", str(error)))
        for case in self._take(entrant):
            try:
                worker.solve(case.workload, entrant.options, self._timeout)
                result = worker.call("answer", True, timeout=self._timeout)
            except Unsupported as error:
                result = NoAnswer("skipped", str(error))
            except WorkerError as error:
                result = NoAnswer("failed", str(error))
            except WorkerLost as error:
                self._record(entrant, case, NoAnswer("failed", str(error)))
                raise
            self._record(entrant, case, result)

    def _take(self, entrant: Entrant) -> Iterator[Case]:
        with contextlib.suppress(IndexError):
            while True:
                yield self._pending[entrant].popleft()

    def _abandon(self, entrant: Entrant, result: NoAnswer) -> None:
        for case in self._take(entrant):
            self._record(entrant, case, result)

    def _record(self, entrant: Entrant, case: Case, result: Outcome | NoAnswer) -> None:
        with self._lock:
            self.results[case][entrant] = result
            if self._on_progress:
                self._on_progress(sum(map(len, self.results.values())), self._total)
