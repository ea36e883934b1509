"""Measures a commit for asv, by running that commit's own `bench` on a copy of its source."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.dashboard.history import commits
from harness.dashboard.history.tracks import Track
from harness.results import provenance, source
from harness.results.loading import load_runs
from harness.results.records import UNCHECKED, Cell, Run
from harness.workers.pool import python_path

__all__ = ["measure", "narrowed"]


def measure(commit: str | None, options: Sequence[str]) -> Run:
    """`None` stands for the working tree. Raises ValueError if nothing was measured."""
    with tempfile.TemporaryDirectory(prefix="odefleet-") as folder:
        tree, checkpoint = Path(folder, "tree"), Path(folder, "checkpoint")
        checkpoint.mkdir()
        environment = {**os.environ, "PYTHONPATH": python_path(tree)}
        facts = provenance.collect()
        if commit:
            facts = commits.stamped(facts, commit)
            present = provenance.git("ls-tree", "--name-only", commit, *source.PACKAGES) or ""
            commits.export(commit, tree, ["asv.conf.json", "harness", *present.split()])
            environment |= {provenance.COMMIT: facts.commit, provenance.COMMIT_DATE: str(facts.commit_date)}
        command = [sys.executable, "-P", "-m", "harness", "bench", *options]
        status = subprocess.run([*command, "--checkpoint", str(checkpoint), "--no-record"], env=environment).returncode
        runs = [run for run in load_runs(checkpoint) if any(record.status != "skipped" for record in run.records)]
    if not runs:
        raise ValueError(f"bench measured nothing at {facts.short_commit}, and exited with {status}")
    (run,) = runs
    if commit and run.provenance.source_digest not in (None, facts.source_digest):
        raise ValueError(f"bench did not run the source of {facts.short_commit}")
    if "--no-check" in options:  # a commit that writes format 1 does not say so itself
        run.records = [replace(r, caveats=tuple(sorted({*r.caveats, UNCHECKED}))) for r in run.records]
    return replace(run, provenance=facts) if commit else run


def narrowed(
    options: Sequence[str], selected: Mapping[str, Collection[Cell]], tracks: Mapping[str, Track]
) -> list[str]:
    """`options`, and what else narrows `bench` to the cells that are `selected` of each track."""
    wanted = {cell for cells in selected.values() for cell in cells}
    selections = dict.fromkeys(tracks[name].selection for name in selected)
    offered = {cell for track in tracks.values() if track.selection in selections for cell in track.places}
    added = list(selections)
    if (contenders := {cell.contender for cell in wanted}) != {cell.contender for cell in offered}:
        added.append(("--backend", ",".join(sorted(contenders))))
    if (sizes := {cell.workload.n for cell in wanted}) != {cell.workload.n for cell in offered}:
        added.append(("--sizes", ",".join(map(str, sorted(sizes)))))
    if {cell.device for cell in wanted} == {"cpu"}:
        added.append(("--device", "cpu"))
    given = {option.partition("=")[0] for option in options}
    if "--contender" in given:
        given.add("--backend")
    return [*options, *(f"{flag}={value}" for flag, value in added if flag not in given)]
