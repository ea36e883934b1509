"""Who solves which cases, in worker processes, so that a crash or a hang costs only that back end's rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future

import solvers
from harness.workers.entrants import Entrant, quick_to_compile
from harness.workers.pool import Pool
from harness.workers.queue import Queue
from harness.workers.worker import Worker
from harness.workload import Outcome, Workload
from solvers.validation import unknown_name

DEVICES = ("cpu", "cuda")
MOST_WORKERS = 4  # for one entrant
CASES_WORTH_A_WORKER = 4  # fewer are done before a new process has imported its framework
LOSSES_BEFORE_GIVING_UP = 2


def entrants_of(backends: Sequence[str] | None, devices: Sequence[str] | None, others: Sequence[str]) -> list[Entrant]:
    """Eager and compiled torch are two. `others` are contenders that are no back end."""
    backends, devices = _chosen("backend", backends, solvers.BACKENDS), _chosen("device", devices, DEVICES)
    pairs = [(backend, device) for device in devices for backend in backends]
    pairs = [pair for pair in pairs if pair != ("cupy", "cpu")] or pairs
    pairs += [(name, device) for name in others for device in devices]
    entrants = (e for name, device in pairs for e in (quick_to_compile(name, device), Entrant(name, only=device)))
    return list(dict.fromkeys(entrants))


def _chosen(argument: str, names: Sequence[str] | None, known: Sequence[str]) -> list[str]:
    names = [names] if isinstance(names, str) else names or known
    for name in names:
        if name not in known:
            raise ValueError(unknown_name(argument, name, known))
    return [name for name in known if name in names]


def start_solves(
    pool: Pool,
    assigned: Mapping[Entrant, Sequence[Workload]],
    report: Callable[[Entrant, Workload, Outcome | Exception], None],
) -> list[Future[None]]:
    def drain(queue: Queue[Workload, Outcome], turn: int) -> None:
        if turn == 0 or queue.entrant.compiles_slowly or len(queue.waiting) >= CASES_WORTH_A_WORKER:
            queue.drain(pool)

    queues = [
        Queue(entrant, cases, _answer, functools.partial(report, entrant), LOSSES_BEFORE_GIVING_UP)
        for entrant, cases in assigned.items()
    ]
    # The slowest start first. Later turns join whichever queues are still long when a thread comes free.
    turns = [(queue, turn) for queue in queues for turn in range(min(MOST_WORKERS, len(queue.waiting)))]
    early = pool.options.jobs // 4
    turns.sort(key=lambda pair: 0 if pair[0].entrant.compiles_slowly and pair[1] <= early else 1 + pair[1])
    return [pool.threads.submit(drain, queue, turn) for queue, turn in turns]


def _answer(worker: Worker, workload: Workload) -> Outcome:
    worker.solve(workload)
    outcome: Outcome = worker.call("answer", True)
    return outcome
