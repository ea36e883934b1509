"""Runs a job: deals its chunks to the ranks, merges their tallies in order, and publishes the output."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from harness.jobs import capacity, outputs
from harness.jobs.capacity import Chunks
from harness.jobs.checkpoint import Checkpoint
from harness.jobs.job import Chunk, Job
from harness.jobs.outputs.result import Result
from harness.jobs.ranks import Ranks
from harness.jobs.tally import Tally, merged
from harness.results import provenance
from solvers.host_memory import available_bytes

_LOG_EVERY = 30.0  # seconds, where there is no terminal


@dataclass(frozen=True)
class Plan:
    output: Path | None = None
    chunk_size: int | None = None
    restart: bool = False


class Runner:
    """Only the leading rank prints, holds the checkpoint and writes the output."""

    def __init__(self, job: Job, plan: Plan, ranks: Ranks, started: float) -> None:
        self.job, self.plan, self.ranks, self.started = job, plan, ranks, started
        self.checkpoint = Checkpoint(plan.output) if plan.output else None

    def run(self, finish: Callable[[Result], None]) -> None:
        """`finish` gets the result on the leading rank, while the checkpoint can still be resumed from."""
        ranks, leads = self.ranks, self.ranks.leads
        with contextlib.ExitStack() as stack:
            free = min(ranks.exchange(available_bytes() // ranks.on_this_machine))
            earlier = ranks.exchange(ranks.together(lambda: self._claim(stack) if leads else None))[0]
            chunks = ranks.together(lambda: self._cut(earlier, free))
            before = time.perf_counter()
            if self.job.chooses_method:
                method = ranks.exchange(ranks.together(lambda: self._method(earlier) if leads else ""))[0]
                ranks.together(lambda: self.job.use_method(method))
            ranks.together(lambda: self.job.compile(chunks.rows(0)))
            compiling = time.perf_counter() - before
            descriptions = ranks.gather(self.job.describe())
            facts = ranks.together(lambda: self._begin(descriptions, chunks, earlier) if leads else {})
            ranks.together(self._require_shared_folder)
            if leads and len(chunks) < ranks.size:
                _note(f"There are fewer chunks ({len(chunks)}) than ranks ({ranks.size}); lower --chunk-size.")
            tally, reused = self._solve(chunks)
            if leads:
                run = {"ranks": ranks.size, "chunks": len(chunks), "chunk_size": chunks.size, "chunks_resumed": reused}
                result = Result(self.job, tally, facts, run | {"compile_seconds": compiling}, self.started)
                self._publish(result, chunks)
                finish(result)
                if self.checkpoint:
                    self.checkpoint.clear()

    def _claim(self, stack: contextlib.ExitStack) -> dict[str, Any] | None:
        if not (self.checkpoint and self.plan.output):
            return None
        stack.enter_context(self.checkpoint.held())
        final = outputs.expected_bytes(self.job, self.plan.output)
        capacity.check_disk(self.job, self.plan.output, final, self.checkpoint.stored_bytes())
        return None if self.plan.restart else self.checkpoint.earlier()

    def _cut(self, earlier: dict[str, Any] | None, free: int) -> Chunks:
        wanted = self.plan.chunk_size or (earlier or {}).get("chunk_size")
        return Chunks(self.job.sweep.n, capacity.chunk_size(self.job, wanted, free))

    def _method(self, earlier: dict[str, Any] | None) -> str:
        """Chosen once for all chunks, ranks and runs of a job."""
        return (earlier or {}).get("settings", {}).get("method") or self.job.choose_method()

    def _begin(
        self, descriptions: list[dict[str, Any]], chunks: Chunks, earlier: dict[str, Any] | None
    ) -> dict[str, Any]:
        """Check that all ranks, and any earlier run, have this very job. Returns its provenance."""
        job = descriptions[0]
        for rank, theirs in enumerate(descriptions):
            if parts := [part for part in job if repr(job[part]) != repr(theirs[part])]:
                raise ValueError(
                    f"ranks 0 and {rank} differ in their {' and '.join(parts)}: they need the same files and kind of "
                    "device, and a model that draws random numbers must seed them"
                )
        if not self.checkpoint:
            return job
        machine = provenance.collect()
        shown = self.job.map.labels if self.job.map else None
        manifest = {**job, "chunk_size": chunks.size, "map": shown, "versions": machine.versions}
        if earlier:
            self.checkpoint.require_same(earlier, manifest, lambda: self._solves_alike(chunks))
            _note(f"Resuming from {self.checkpoint.folder.name}.")
        else:
            self.checkpoint.start(manifest)
        return {**job, "provenance": dataclasses.asdict(machine)}

    def _solves_alike(self, chunks: Chunks) -> bool:
        """Whether the first stored chunk comes out the same again, within the accuracy that was asked for."""
        assert self.checkpoint
        for index in range(len(chunks)):
            if stored := self.checkpoint.load(index):
                return self.job.agrees(stored, self.job.solve(chunks.rows(index)))
        return True

    def _require_shared_folder(self) -> None:
        if self.checkpoint and not self.checkpoint.manifest.exists():
            raise ValueError(f"it cannot see {self.checkpoint.folder.name}; -o needs a folder that all ranks share")

    def _solve(self, chunks: Chunks) -> tuple[Tally, int]:
        """Rounds of one chunk a rank. Tallies merge in the chunks' order, so the ranks leave no trace in the sums."""
        whole: Tally = {}
        reused = 0
        with _progress("Solving", len(chunks), self.ranks.leads) as advance:
            for first in range(0, len(chunks), self.ranks.size):
                index = first + self.ranks.rank
                mine = self._tally(index, chunks) if index < len(chunks) else None
                for part, was_stored in filter(None, self.ranks.gather(mine)):
                    whole, reused = merged(whole, part), reused + was_stored
                    advance()
        return whole, reused

    def _tally(self, index: int, chunks: Chunks) -> tuple[Tally, bool]:
        if self.checkpoint and (stored := self.checkpoint.load(index)):
            return stored.tally, True
        chunk = self.job.solve(chunks.rows(index))
        if self.checkpoint:
            self.checkpoint.save(index, chunk)
        return chunk.tally, False

    def _publish(self, result: Result, chunks: Chunks) -> None:
        checkpoint = self.checkpoint
        if not (checkpoint and self.plan.output):
            return

        def stored() -> Iterator[tuple[range, Chunk]]:
            with _progress("Writing", len(chunks), True) as advance:
                for index in range(len(chunks)):
                    if not (chunk := checkpoint.load(index)):
                        raise OSError(f"chunk {index} is gone from {checkpoint.folder.name}; repeat the command")
                    yield chunks.rows(index), chunk
                    advance()

        outputs.publish(result, stored(), self.plan.output, checkpoint.staged)


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def _progress(title: str, total: int, shown: bool) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and now and then a line in a log."""
    on_terminal, done, logged = sys.stderr.isatty(), 0, time.monotonic()
    columns = (title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    task = bar.add_task(title, total=total)

    def advance() -> None:
        nonlocal done, logged
        done += 1
        bar.advance(task)
        if not on_terminal and time.monotonic() - logged > _LOG_EVERY:
            logged = time.monotonic()
            _note(f"{title}: {done:,} of {total:,} chunks")

    with bar if shown and on_terminal else contextlib.nullcontext():
        yield advance
