"""Stores a run: its records beside asv's results, and its numbers through `asv run`."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.dashboard.history import publishing, tracks
from harness.results.loading import results_folder, scratch_folder
from harness.results.printing import say
from harness.results.records import Run
from harness.workers.pool import python_path

__all__ = ["StoreError", "destination", "record", "store"]

RUN_VARIABLE = "ODEFLEET_RUN"  # a file of measurements, which the asv benchmarks then only look up


class StoreError(Exception):
    """asv did not record the run."""


def destination(measured: Run, aside: str | None = None) -> Path:
    """The history, unless the tree was dirty or `aside` gives another reason."""
    if reason := "a tree with uncommitted changes" if measured.provenance.dirty else aside:
        say(f"The results of {reason} stay out of the history.")
        return scratch_folder() / "results"
    return results_folder()


def record(measured: Run, folder: Path, contributed: bool = False) -> bool:
    """Store a run, and say what that does to the numbers that were there."""
    if measured.provenance.dirty and folder.resolve() == results_folder():
        folder = destination(measured)
    if folder.resolve().is_relative_to(scratch_folder()):  # nothing there is published
        measured = publishing.accepted(measured, True)
    measured = publishing.with_caveats(measured, folder, contributed)
    effect = publishing.effect_of(measured, folder)
    say("Recording through asv")
    try:
        path = store(measured, folder)
    except StoreError as error:
        say(str(error))
        return False
    say(f"Stored in {path}")
    if effect.replacing:
        say(f"{len(effect.replacing)} cells replace an earlier result of this hardware.")
    if effect.without_room:
        path = scratch_folder() / "held-back" / measured.provenance.file
        measured.write(path)
    if effect.yielding:
        say(f"{len(effect.yielding)} cells do not replace the earlier result, as they were measured {effect.reasons}.")
        say(f"To replace it all the same: odefleet record {path} --results {folder} --replace")
    return True


def store(run: Run, folder: Path) -> Path:
    """Merge `run` into `folder`, and have asv record it. It needs no git history and no array framework."""
    path = publishing.merge(run, folder.resolve())
    if not (values := tracks.values(Run.read(path))):
        return path
    # asv starts a process for every combination that is selected, so select those that have a value.
    options = []
    for name, found in values.items():
        cases = "|".join(re.escape(", ".join(map(repr, parameters))) for parameters in found)
        options.append(rf"--bench=^{re.escape(name)}\(({cases})\)")
    with tempfile.TemporaryDirectory() as temporary:
        settings = {
            "version": 1,
            "project": "odefleet",
            "repo": ".",
            "dvcs": "stamp",
            "plugins": [".harness.dashboard.history.asv_plugin"],
            "environment_type": "here",
            "launch_method": "forkserver" if sys.platform == "linux" else "spawn",
            "benchmark_dir": str(Path(__file__).with_name("benchmarks")),
            "results_dir": str(folder.resolve()),
        }
        Path(temporary, "asv.conf.json").write_text(json.dumps(settings))
        done = subprocess.run(
            [sys.executable, "-m", "asv", "run", "--record-samples", "--show-stderr", *options],
            cwd=temporary,
            env={**os.environ, "PYTHONPATH": python_path(), RUN_VARIABLE: str(path)},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise StoreError(f"asv failed, but the measurements are safe in {path}:\n{(done.stdout + done.stderr)[-3000:]}")
    return path
