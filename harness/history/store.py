"""Stores a run: its records beside asv's results, and its numbers through `asv run`."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.history import tracks
from harness.history.publishing import merge
from harness.storage.records import Run
from harness.workers.pool import python_path

__all__ = ["StoreError", "store"]

RUN_VARIABLE = "ODEFLEET_RUN"  # a file of measurements, which the asv benchmarks then only look up
RESULTS_VARIABLE = "ODEFLEET_RESULTS"  # where asv is writing


class StoreError(Exception):
    """asv did not record the run."""


def store(run: Run, folder: Path) -> Path:
    """Merge `run` into `folder`, and have asv record it. It needs no git history and no array framework."""
    path = merge(run, folder.resolve())
    if not (values := tracks.values(Run.read(path))):
        return path
    selected: dict[str, list[str]] = {}
    for name, *parameters in values:
        selected.setdefault(name, []).append(re.escape(", ".join(map(repr, parameters))))
    # asv starts a process for every combination that is selected, so select those that have a value.
    options = [rf"--bench=^{re.escape(name)}\(({'|'.join(cases)})\)" for name, cases in selected.items()]
    with tempfile.TemporaryDirectory() as temporary:
        settings = {
            "version": 1,
            "project": "odefleet",
            "repo": ".",
            "dvcs": "stamp",
            "plugins": [".harness.history.asv_plugin"],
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
