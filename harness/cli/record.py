"""`odefleet record`."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from harness.dashboard.history import commits, publishing
from harness.dashboard.history.store import destination, record
from harness.experiments.corpus import entries
from harness.results import provenance
from harness.results.loading import load_runs, results_folder
from harness.results.printing import say
from harness.results.records import CONTRIBUTED, Provenance, Run, has_further_caveats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("checkpoint", type=Path, metavar="CHECKPOINT", help="the folder or file of a checkpoint or a corpus run")
    flag("--results", type=Path, metavar="FOLDER", help="store here instead")
    flag("--contributed", action="store_true", help="someone else made the run, so it replaces no stored number")
    flag("--replace", action="store_true", help="replace stored numbers in spite of the run's caveats")


def run(arguments: argparse.Namespace) -> int:
    """1 if asv failed, or if a run did not measure the commit that it names."""
    source: Path = arguments.checkpoint
    if source.name.endswith(entries.SUFFIX):
        runs, corpora = [], [source]
    else:
        runs, corpora = load_runs(source), sorted(source.rglob(f"*{entries.SUFFIX}"))
    if not (runs or corpora):
        raise ValueError(f"{source} holds no checkpoint")
    outcomes = [_record_run(found, arguments) for found in runs]
    outcomes += [_record_corpus(*entries.read(path), arguments) for path in corpora]
    return int(not all(outcomes))


def _record_run(claimed: Run, arguments: argparse.Namespace) -> bool:
    facts, truthful = _verified(claimed.provenance)
    measured = publishing.accepted(replace(claimed, provenance=facts), arguments.replace)
    return record(measured, arguments.results or destination(measured), arguments.contributed) and truthful


def _record_corpus(claimed: Provenance, found: list[entries.Entry], arguments: argparse.Namespace) -> bool:
    """Reports show each commit's corpus run by itself, so only an entry of the same commit can be replaced."""
    facts, truthful = _verified(claimed)
    folder = arguments.results
    if folder is None or (facts.dirty and folder.resolve() == results_folder()):
        folder = destination(Run(facts))
    path = entries.file_in(folder, facts)
    stored = {(entry.question, entry.entrant): entry for entry in entries.start(path, facts)}
    held_back = 0
    for entry in found:
        if arguments.contributed:
            entry = replace(entry, caveats=(*entry.caveats, CONTRIBUTED))
        earlier = stored.get((entry.question, entry.entrant))
        if earlier and not arguments.replace and has_further_caveats(entry.caveats, earlier.caveats):
            held_back += 1
        elif entry != earlier:
            entries.append(path, entry)
    say(f"Stored in {path}")
    if held_back:
        say(f"{held_back} entries have caveats, and so replace no stored one. To replace them all the same: --replace")
    return truthful


def _verified(facts: Provenance) -> tuple[Provenance, bool]:
    """`facts` with the commit whose source was measured, or else dirty; and False if they falsely claimed a commit."""
    if facts.source_digest is None or not provenance.has_history():
        lacking = "The run has no digest of its source" if facts.source_digest is None else "There is no git checkout"
        say(f"{lacking}, so its commit, {facts.short_commit}, is taken on trust.")
        return facts, True
    commit = commits.identify(facts)
    if commit is None:
        say(f"The run names commit {facts.short_commit}, but no commit here has the source that it measured.")
        return replace(facts, dirty=True), facts.dirty
    if facts.dirty or commit != facts.commit:
        say(f"The run names commit {facts.short_commit}, but the source that it measured is that of {commit[:8]}.")
    else:
        say(f"The source that was measured is that of commit {commit[:8]}.")
    return commits.stamped(facts, commit), True
