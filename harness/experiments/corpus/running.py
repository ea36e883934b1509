"""Runs the contests. Many models compile at once, and they take turns only to be timed or to use the GPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.experiments.corpus.answers import Question, question_for
from harness.experiments.corpus.contest import Contest, Failure
from harness.experiments.corpus.entries import Entry
from harness.experiments.corpus.files import ModelFile
from harness.results.provenance import scrub
from harness.workers.entrants import Entrant
from harness.workers.pool import Options, Pool, one_at_a_time, open_pool
from harness.workers.worker import Stopped, WorkerError, WorkerLost
from harness.workload import Unsupported
from solvers import BACKENDS

__all__ = ["CorpusRun", "Settings"]

BATCH = 48  # models that all contenders finish before the next ones start
RELIABLE = 0.1  # of the wanted error, which the reference's own must not exceed


@dataclass(frozen=True)
class Settings:
    references: Path
    wanted_error: float = 1e-5
    end: float = 100.0
    method: str = "auto"
    budget: float = 4.0  # seconds for one solve
    sizes: Sequence[int] = ()


class CorpusRun:
    """`keep` gets each new entry, one call at a time. The first of `entrants` chooses the method for the peers."""

    def __init__(
        self, entrants: Sequence[Entrant], settings: Settings, options: Options, keep: Callable[[Entry], None]
    ) -> None:
        self._entrants, self._settings, self._options, self._keep = entrants, settings, options, one_at_a_time(keep)
        self.unavailable: dict[str, str] = {}  # by entrant

    def references(self, models: Sequence[ModelFile], show: Callable[[ModelFile, Question | Failure], None]) -> None:
        """Only make the references."""
        with open_pool(self._options) as pool, contextlib.suppress(Stopped):
            for model, found in zip(
                models, pool.threads.map(lambda model: self._ask(pool, model), models), strict=True
            ):
                show(model, found)

    def measure(self, models: Sequence[ModelFile], done: Sequence[Entry] = ()) -> None:
        """All but what is `done`, until the time limit. Ctrl-C ends every worker and is raised again."""
        known = {(entry.question, entry.entrant): entry for entry in done}
        with open_pool(self._options) as pool, contextlib.suppress(Stopped):
            jobs = []
            for first in range(0, len(models), BATCH):
                jobs += self._submit(pool, models[first : first + BATCH], known)
            for job in jobs:
                job.result()

    def question_of(self, model: ModelFile) -> tuple[str, str, float, float]:
        return model.id, model.digest, self._settings.end, self._settings.wanted_error

    def _submit(
        self, pool: Pool, models: Sequence[ModelFile], known: Mapping[Any, Entry]
    ) -> list[Future[Entry | None]]:
        """A job waits only for jobs that were submitted before it."""
        missing = [(e, m) for e in self._entrants for m in models if (self.question_of(m), e.label) not in known]
        questions = {
            model: pool.threads.submit(self._ask, pool, model) for model in dict.fromkeys(m for _, m in missing)
        }
        jobs: dict[tuple[Entrant, ModelFile], Future[Entry | None]] = {}

        def job(entrant: Entrant, model: ModelFile) -> Entry | None:
            first, ours = self._entrants[0], None
            if entrant.contender not in BACKENDS:
                ours = known.get((self.question_of(model), first.label)) or jobs[first, model].result()
            return self._enter(pool, entrant, model, questions[model].result(), ours)

        for entrant, model in missing:
            jobs[entrant, model] = pool.threads.submit(job, entrant, model)
        return list(jobs.values())

    def _ask(self, pool: Pool, model: ModelFile) -> Question | Failure:
        settings, modules = self._settings, self._options.modules
        peers = {e.contender: modules[e.contender] for e in self._entrants if e.contender in modules}
        try:
            with pool.worker("cpu") as worker:
                question: Question = worker.call(
                    "invoke", question_for, model, settings.end, settings.references, peers
                )
        except WorkerLost as error:
            return Failure("unjudged", f"loading it or finding its reference {error}")
        except WorkerError as error:
            return Failure("refused", str(error).removeprefix("ValueError: "))
        return question

    def _enter(
        self, pool: Pool, entrant: Entrant, model: ModelFile, asked: Question | Failure, ours: Entry | None
    ) -> Entry | None:
        """None if the contender is not available here. A peer follows the choices in `ours`."""
        if entrant.label in self.unavailable:
            return None
        found: dict[str, Any] = {"states": model.size}
        try:
            if isinstance(asked, Failure):
                is_ours = entrant.contender in BACKENDS  # a peer is not to blame for what we cannot read
                raise Failure("skipped", "odefleet refuses it") if asked.status == "refused" and not is_ours else asked
            found |= {"states": asked.states, "reference": asked.reference and asked.reference.source}
            if not self._contest(pool, entrant, asked, ours if ours and ours.status == "ok" else None, found):
                return None
            status, reason = "ok", ""
        except Failure as error:
            status, reason = error.status, str(error)
        except Unsupported as error:
            status, reason = "skipped", str(error)
        except WorkerError as error:
            status, reason = "failed", str(error)
        if status != "ok":
            found.pop("samples", None)
        id_, digest, end, wanted = self.question_of(model)
        found |= {"end": end, "wanted_error": wanted, "status": status, "reason": scrub(reason)[:300]}
        entry = Entry(id_, digest, entrant=entrant.label, **found)
        self._keep(entry)
        return entry

    def _contest(
        self, pool: Pool, entrant: Entrant, question: Question, ours: Entry | None, found: dict[str, Any]
    ) -> bool:
        settings, method = self._settings, self._settings.method
        if method == "auto" and entrant.contender not in BACKENDS:
            method = ours.method if ours and ours.method else "rodas5p"
        if question.unjudged:
            raise Failure("unjudged", question.unjudged)
        if not question.uncertainty <= RELIABLE * settings.wanted_error:
            raise Failure("unjudged", f"the reference is only good to {question.uncertainty:.0e}")
        if reason := (question.unsupported or {}).get(entrant.contender):
            raise Unsupported(reason)
        with pool.worker(entrant.device) as worker:
            try:
                worker.call("start", entrant, self._options.modules)
            except Unsupported as error:
                self.unavailable[entrant.label] = str(error)
                return False
            contest = Contest(pool, worker, entrant, question, method, settings.budget)
            try:
                contest.run(settings.wanted_error, settings.sizes, ours.rtol if ours else None)
            finally:
                found |= contest.found
        return True
