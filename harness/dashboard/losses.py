"""Finds the stored results that `asv publish` would leave out. It would warn at most, and exit with 0."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.config import Config
from asv.machine import Machine
from asv.repo import get_repo
from asv.results import Results

from harness.dashboard.history import tracks
from harness.experiments import EXPERIMENTS
from harness.results.records import SUFFIX, Run

_NOT_RESULTS = ("machine.json", "benchmarks.json")


def losses(config: Config) -> Iterator[str]:
    """A line for each loss, with its cause."""
    folder, repository = Path(config.results_dir), get_repo(config)
    history = {*repository.get_branch_commits("HEAD"), *repository.get_tags().values()}
    benchmarks = Benchmarks.load(config) if (folder / "benchmarks.json").exists() else {}
    recorded: dict[tuple[str, str], set[str]] = {}
    for path in sorted(path for path in folder.rglob("*.json") if path.name not in _NOT_RESULTS):
        name = path.relative_to(folder)
        try:
            machine = util.load_json(str(path.with_name("machine.json")), api_version=Machine.api_version)["machine"]
            results = Results.load(str(path), machine_name=machine)
        except (util.UserError, OSError, KeyError) as error:
            yield f"{name}: asv cannot read it or its machine.json: {error}"
            continue
        recorded.setdefault((machine, results.commit_hash), set()).update(results.get_all_result_keys())
        if results.commit_hash not in history:
            yield (
                f"{name}: commit {results.commit_hash[:8]} is not on the first-parent history of HEAD. "
                "Was it rebased or squashed, or is the clone shallow?"
            )
        elif stale := _stale(results, benchmarks):
            yield f"{name}: benchmarks.json no longer has the version or parameters of {_few(stale)}"

    for path in sorted(folder.rglob(f"*{SUFFIX}")):
        run = Run.read(path)
        # An experiment that was added since may share a cell with this run, which then lacks its benchmarks.
        later = EXPERIMENTS.keys() - {name for record in run.records for name in record.experiments}
        wanted = {name for name in tracks.values(run) if name.split(".")[1] not in later}
        if absent := wanted - recorded.get((run.provenance.machine, run.provenance.commit), set()):
            yield f"{path.relative_to(folder)}: asv has no record of {_few(absent)}. Run `odefleet record` on it."


def _stale(results: Results, benchmarks: Any) -> set[str]:
    """The benchmarks of which asv would show fewer numbers than are stored."""

    def count(key: str, parameters: Any) -> int:
        return sum(value is not None and not math.isnan(value) for value in results.get_result_value(key, parameters))

    current = results.get_result_keys(benchmarks)
    return {
        key
        for key in results.get_all_result_keys()
        if count(key, results.get_result_params(key)) > (count(key, benchmarks[key]["params"]) if key in current else 0)
    }


def _few(names: set[str]) -> str:
    return min(names) + (f" and {len(names) - 1} more" if len(names) > 1 else "")
