"""Work for one entrant, of which a crash or a hang costs only the item that it happened on."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from harness.workers.entrants import Entrant
from harness.workers.pool import Pool
from harness.workers.worker import Worker, WorkerError, WorkerLost
from harness.workload import Unsupported

__all__ = ["Queue"]

Item = TypeVar("Item")
Result = TypeVar("Result")
ITEMS_PER_WORKER = 200  # compiled code is never unloaded


class Queue(Generic[Item, Result]):
    """Each item is reported with the result of `attempt`, or else with its `Unsupported` or `WorkerError`.

    Once `patience` workers are lost, the remaining items fail without being tried.
    """

    def __init__(
        self,
        entrant: Entrant,
        items: Iterable[Item],
        attempt: Callable[[Worker, Item], Result],
        report: Callable[[Item, Result | Exception], None],
        patience: int,
    ) -> None:
        self.entrant, self.waiting = entrant, deque(items)
        self._attempt, self._report, self._patience = attempt, report, patience

    def drain(self, pool: Pool) -> None:
        """Any number of threads may do this at once, each with workers of its own."""
        while self.waiting:
            try:
                with pool.started(self.entrant) as worker:
                    for item in itertools.islice(self._take(), ITEMS_PER_WORKER):
                        self._try(worker, item)
            except Unsupported as error:
                self._abandon(error)
            except WorkerError as error:
                self._patience -= 1
                if self._patience <= 0:
                    self._abandon(WorkerLost(f"not run, as the worker keeps failing: {error}"))

    def _try(self, worker: Worker, item: Item) -> None:
        try:
            self._report(item, self._attempt(worker, item))
        except (Unsupported, WorkerError) as error:
            self._report(item, error)
            if isinstance(error, WorkerLost):
                raise

    def _take(self) -> Iterator[Item]:
        with contextlib.suppress(IndexError):
            while True:
                yield self.waiting.popleft()

    def _abandon(self, error: Exception) -> None:
        for item in self._take():
            self._report(item, error)
