"""`odefleet record`."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from harness.history import commits, publishing
from harness.history.store import destination, record
from harness.printing import say
from harness.storage import provenance
from harness.storage.records import Run
from harness.storage.results import load_runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("checkpoint", type=Path, metavar="CHECKPOINT", help="a checkpoint's folder or file")
    flag("--results", type=Path, metavar="FOLDER", help="store here instead")
    flag("--contributed", action="store_true", help="someone else made the run, so it replaces no stored number")
    flag("--replace", action="store_true", help="replace stored numbers in spite of the run's caveats")


def run(arguments: argparse.Namespace) -> int:
    """1 if asv failed, or if a run did not measure the commit that it names."""
    runs = load_runs(arguments.checkpoint)
    if not runs:
        raise ValueError(f"{arguments.checkpoint} holds no checkpoint")
    status = 0
    for claimed in runs:
        measured = publishing.accepted(_verified(claimed), arguments.replace)
        stored = record(measured, arguments.results or destination(measured), arguments.contributed)
        if not stored or (measured.provenance.dirty and not claimed.provenance.dirty):
            status = 1
    return status


def _verified(claimed: Run) -> Run:
    """The run under the commit whose source it measured, or marked as dirty if the checkout has no such commit."""
    facts = claimed.provenance
    if facts.source_digest is None or not provenance.has_history():
        lacking = "The run has no digest of its source" if facts.source_digest is None else "There is no git checkout"
        say(f"{lacking}, so its commit, {facts.short_commit}, is taken on trust.")
        return claimed
    commit = commits.identify(facts)
    if commit is None:
        say(f"The run names commit {facts.short_commit}, but no commit here has the source that it measured.")
        return replace(claimed, provenance=replace(facts, dirty=True))
    if facts.dirty or commit != facts.commit:
        say(f"The run names commit {facts.short_commit}, but the source that it measured is that of {commit[:8]}.")
    else:
        say(f"The source that was measured is that of commit {commit[:8]}.")
    return replace(claimed, provenance=commits.stamped(facts, commit))
