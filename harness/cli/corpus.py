"""`odefleet bench --corpus FOLDER`."""

from __future__ import annotations

import argparse
import fnmatch
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import solvers
from harness.cli import INTERRUPTED, options
from harness.experiments import bench
from harness.experiments.corpus import entries, summary
from harness.experiments.corpus.answers import Question
from harness.experiments.corpus.contest import Failure
from harness.experiments.corpus.files import PER_BAND, ModelFile, find_models, stratified
from harness.experiments.corpus.running import CorpusRun, Settings
from harness.results import provenance
from harness.results.loading import in_checkout, results_folder, scratch_folder
from harness.results.printing import say
from harness.workers import contenders
from harness.workers.entrants import Entrant
from harness.workers.pool import Options
from solvers.cache import cache_folder

PEERS = ("roadrunner", "cvode", "heyoka", "cubie", "diffrax")  # the quickest to compile first, in case time runs out
_FOREIGN = (
    *("problems", "problem", "experiment", "max_size", "checkpoint", "only_missing", "no_record", "floor", "dtype"),
    *("full", "set", "grid", "sample", "n", "params", "processes"),
)


def run(arguments: argparse.Namespace) -> int:
    """1 if nothing was timed. A model's failure is a finding, and no fault of the run."""
    start = time.monotonic()
    options.refuse(arguments, _FOREIGN, "--corpus takes no {}")
    if arguments.suite != "default" or len(arguments.method or ()) > 1:
        raise ValueError("--corpus takes no suite, and one --method at most")
    if arguments.corpus.name.endswith(entries.SUFFIX):
        return _print_stored(arguments.corpus)
    models = _models(arguments)
    if arguments.list:
        say("\n".join(f"{model.id}\t{model.digest}\t{model.size}\t{model.path}" for model in models))
        return 0
    facts = provenance.collect()
    entrants, modules = _entrants(arguments, options.device_of(arguments, facts.gpu))
    settings = Settings(
        (arguments.references or cache_folder("corpus")).resolve(),
        arguments.error or Settings.wanted_error,
        arguments.end or Settings.end,
        (arguments.method or [Settings.method])[0],
        arguments.budget or Settings.budget,
        arguments.sizes,
    )
    settings.references.mkdir(parents=True, exist_ok=True)
    limits = options.workers_of(arguments, modules, start)
    if arguments.references_only:
        CorpusRun([], settings, limits, print).references(models, _show_reference)
        say(f"The references are in {settings.references}.")
        return 0
    # In a checkout, only --results publishes it.
    usual = scratch_folder() / "results" if in_checkout() else results_folder()
    path = entries.file_in(arguments.results or usual, facts)
    stored = entries.start(path, facts)
    say(f"{len(models)} models on {facts.machine}, commit {facts.short_commit}")
    return _measure(models, entrants, settings, limits, path, stored if arguments.resume else [])


def _measure(
    models: Sequence[ModelFile],
    entrants: Sequence[Entrant],
    settings: Settings,
    limits: Options,
    path: Path,
    done: Sequence[entries.Entry],
) -> int:
    start, caveats, found, status = time.monotonic(), bench.conditions(), list(done), 0

    def keep(entry: entries.Entry) -> None:
        found.append(entry := replace(entry, caveats=caveats))
        entries.append(path, entry)
        say(f"[{time.monotonic() - start:.0f} s] {summary.line(entry)}")

    corpus = CorpusRun(entrants, settings, limits, keep)
    try:
        corpus.measure(models, done)
    except KeyboardInterrupt:
        status = INTERRUPTED
    questions = {corpus.question_of(model) for model in models}
    labels = [entrant.label for entrant in entrants if entrant.label not in corpus.unavailable]
    found = [entry for entry in found if entry.question in questions and entry.entrant in labels]
    if found:
        summary.summary(found)
    for label, reason in corpus.unavailable.items():
        say(f"{label} is not available: {reason}")
    if missing := len(models) * len(labels) - len(found):
        say(f"{missing} measurements were not reached. To go on, repeat the command with --resume.")
    say(f"The measurements are in {path}.")
    return status or int(all(entry.status != "ok" for entry in found))


def _print_stored(path: Path) -> int:
    facts, stored = entries.read(path)
    say(f"{facts.machine}, commit {facts.short_commit}")
    summary.summary(stored)
    return 0


def _models(arguments: argparse.Namespace) -> list[ModelFile]:
    models = find_models(arguments.corpus)
    if not models:
        raise ValueError(f"--corpus: {arguments.corpus} holds no SBML, .net or Python model")
    for pattern in arguments.models or ():
        if not any(fnmatch.fnmatchcase(model.id, pattern) for model in models):
            raise ValueError(f"--models: no id matches {pattern!r}; --list shows them, such as {models[0].id!r}")
    low, high = arguments.states or (0, float("inf"))
    models = stratified(models, arguments.per_band or (PER_BAND if arguments.stratified else None))
    patterns = arguments.models or ["*"]
    models = [m for m in models if low <= m.size <= high and any(fnmatch.fnmatchcase(m.id, p) for p in patterns)]
    if not models:
        raise ValueError("no model matches this selection")
    return models


def _entrants(arguments: argparse.Namespace, device: str) -> tuple[list[Entrant], Mapping[str, str]]:
    """Ours come first. Beside a GPU, the CPU kernel runs too."""
    ours = [name for name in arguments.backend if name in solvers.BACKENDS]
    entrants = [Entrant(name, only=device) for name in ours or ["cupy" if device == "cuda" else "numba"]]
    entrants += [Entrant("numba", only="cpu")] * ("numba" in ours or not ours)
    usual = PEERS if (not arguments.backend if arguments.peers is None else arguments.peers) else ()
    modules = contenders.chosen([*arguments.backend, *arguments.contender], usual)
    for name in modules:
        usable = contenders.devices_of(name, modules)
        if device in usable or "cpu" in usable or name not in usual:
            entrants.append(Entrant(name, only=device if device in usable else "cpu"))
    return list(dict.fromkeys(entrants)), modules


def _show_reference(model: ModelFile, found: Question | Failure) -> None:
    if isinstance(found, Failure):
        say(f"{model.id}: {found.status}: {found}")
    elif found.reference is None:
        say(f"{model.id}: {found.unjudged}")
    else:
        say(f"{model.id}: {found.states} states, {found.reference.source}, good to {found.uncertainty:.0e}")
