"""Makes asv use the present environment, measure the commits that it names, and name machines after their hardware.

It leans on asv's internals, which is why pyproject.toml pins asv.
"""

from __future__ import annotations

import atexit
import functools
import itertools
import json
import os
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

from asv import commands, environment, machine, repo, runner, util
from asv.benchmarks import Benchmarks
from asv.commands import find as find_command
from asv.commands import run as run_command
from asv.console import log
from asv.results import Results

from harness.dashboard.history import publishing, revisions
from harness.dashboard.history.store import RUN_VARIABLE, record
from harness.dashboard.history.tracks import Track, tracks_of
from harness.results import provenance
from harness.results.loading import load_runs, scratch_folder
from harness.results.names import without_markup
from harness.results.records import Cell, Provenance, Run
from harness.workers.pool import python_path

OPTIONS_VARIABLE = "ODEFLEET_BENCH"
TRACKS_VARIABLE = "ODEFLEET_TRACKS"  # the file that the suite reads


@functools.cache
def _handed_over() -> Run | None:
    """The run that `store` wants recorded. Without one, asv was started by the user, and measures."""
    return Run.read(Path(os.environ[RUN_VARIABLE])) if RUN_VARIABLE in os.environ else None


@functools.cache
def _provenance() -> Provenance:
    run = _handed_over()
    return run.provenance if run else provenance.collect()


def _arguments() -> dict[str, Any]:
    """Those of the asv command that is running."""
    return vars(commands.make_argparser()[0].parse_known_args()[0])


class Here(environment.Environment):
    """The running interpreter. asv's own `existing` would put a path in the results' names, and take no range."""

    tool_name, name, dir_name, installed_commit_hash = "here", "default", "default", None

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        version = ".".join(_provenance().versions["python"].split(".")[:2])
        super().__init__(conf, without_markup(version), {}, tagged_env_vars)
        self.conf = conf
        self.arguments = _arguments()
        self.options = shlex.split(os.environ.get(OPTIONS_VARIABLE, ""))
        self.tracks: dict[str, Track] = {}
        self.measured: list[Run] = []

    def create(self) -> None:
        """There is nothing to create."""

    def can_install_project(self) -> bool:
        return True

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        """Only describes the suite, before asv discovers it: a commit's source is copied when it is measured."""
        if self.tracks:
            return
        if not _handed_over():
            if self.measures_working_tree:
                self.divert("The tree has uncommitted changes")
            elif "--quick" in self.options:
                self.divert("This is a quick run")
        folder = Path(conf.results_dir)
        self.tracks = tracks_of(load_runs(folder) if folder.exists() else [])
        _offer(self.tracks, _handed_over() or Run(_provenance()))

    def run(self, args: list[str], **options: Any) -> Any:
        paths = dict.fromkeys(("PYTHONPATH", "ASV_PYTHONPATH"), python_path())  # asv drops the first without the second
        options["env"] = {**options.get("env", os.environ), **paths, TRACKS_VARIABLE: os.environ[TRACKS_VARIABLE]}
        return util.check_output([sys.executable, *args], **options)

    @property
    def measures_working_tree(self) -> bool:
        """A plain `asv run` names no commit."""
        return _provenance().dirty and "range" in self.arguments and self.arguments["range"] is None

    def divert(self, reason: str) -> None:
        """Send this command's results out of the history, with those that it has made already."""
        scratch = scratch_folder() / "results"
        log.warning(f"{reason}, so the results go to {scratch}")
        self.conf.results_dir = str(scratch)
        machine.Machine.load().save(str(scratch))
        for run in self.measured:
            record(run, scratch)

    def store(self, run: Run) -> None:
        folder = Path(self.conf.results_dir)
        effect = publishing.effect_of(publishing.with_caveats(run, folder), folder)
        if effect.without_room and not folder.is_relative_to(scratch_folder()):
            self.divert(f"A stored result of this commit outranks one that was measured {effect.reasons}")
        if not record(run, Path(self.conf.results_dir)):
            raise util.UserError("The results could not be stored.")
        self.measured.append(run)


def _run_benchmarks(benchmarks: Any, env: Here, results: Any, **options: Any) -> Any:
    """Measure the commit of `results` and store all that was measured. Returns only the numbers that asv selected."""
    selected = {name: _cells(env.tracks[name], benchmarks.benchmark_selection[name]) for name in benchmarks}
    words = revisions.narrowed(env.options, selected, env.tracks) if env.arguments["bench"] else env.options
    fresh = Results.unnamed()
    fresh.save = results.save  # `asv find` saves what is returned
    log.flush()
    try:
        run = revisions.measure(None if env.measures_working_tree else results.commit_hash, words)
    except ValueError as error:
        log.error(str(error))
        results.errcode.update(dict.fromkeys(benchmarks, 1))
        return runner.skip_benchmarks(benchmarks, env, results=fresh)
    if not (env.arguments.get("dry_run") or env.arguments.get("skip_save")):
        env.store(run)
        results.load_data(env.conf.results_dir)
    # Each combination of parameters costs a process and a line of output, so keep those that were measured.
    tracks = {name: env.tracks[name].only(cells, run) for name, cells in selected.items()}
    tracks = {name: track for name, track in tracks.items() if track.places}
    if not tracks:
        return runner.skip_benchmarks(benchmarks, env, results=fresh)
    _offer(tracks, run)
    measured = []
    for name, track in tracks.items():
        measured.append({**benchmarks[name], "params": [list(map(repr, axis)) for axis in track.grid.values()]})
    return runner.run_benchmarks(Benchmarks(env.conf, measured), env, results=fresh, **options)


def _cells(track: Track, indices: list[int]) -> list[Cell]:
    """asv numbers a benchmark's combinations of parameters in the order of their product."""
    combinations = list(itertools.product(*track.grid.values()))
    wanted = {combinations[index] for index in indices}
    return [cell for cell, place in track.places.items() if tuple(place.values()) in wanted]


def _offer(tracks: dict[str, Track], run: Run) -> None:
    """Write the file that describes the suite, and in which it looks up the numbers of `run`."""
    suite = {}
    for name, track in tracks.items():
        attributes = {
            "params": list(track.grid.values()),
            "param_names": list(track.grid),
            "unit": track.metric.unit,
            "pretty_name": track.title,
            "pretty_source": " ".join(["odefleet bench", *map(without_markup, track.selection)]),
        }
        suite[name] = {"attributes": attributes, "values": {repr(at): x for at, x in track.values(run).items()}}
    Path(os.environ[TRACKS_VARIABLE]).write_text(json.dumps(suite))


class Stamp(repo.NoRepository):
    """Stands in for git while a run is stored: the run knows its commit."""

    dvcs = "stamp"

    def get_hash_from_name(self, name: str) -> str:
        return _provenance().commit

    def get_date(self, hash: str) -> int:
        return _provenance().commit_date * 1000


def setup() -> None:
    """Called by asv. It gets a machine file, in place of its questions and its file in the home folder."""
    if _arguments().get("env_spec"):
        raise util.UserError("odefleet always uses the present environment, so leave out -E and --python.")
    facts, folder = _provenance(), tempfile.TemporaryDirectory(prefix="odefleet-")
    atexit.register(folder.cleanup)
    description = {
        "machine": facts.machine,
        "os": facts.os,
        "cpu": facts.cpu,
        "num_cpu": str(facts.cores),
        "ram": f"{facts.memory_bytes / 2**30:.0f} GiB",
        "gpu": facts.gpu or "none",
    }
    description = {name: without_markup(text) for name, text in description.items()}
    file = Path(folder.name, "machines.json")
    file.write_text(json.dumps({facts.machine: description, "version": machine.MachineCollection.api_version}))
    machine.MachineCollection.get_machine_file_path = staticmethod(lambda: str(file))
    machine.Machine.hardcoded_machine_name = facts.machine
    os.environ[TRACKS_VARIABLE] = str(Path(folder.name, "tracks.json"))
    if not _handed_over():
        run_command.run_benchmarks = find_command.run_benchmarks = _run_benchmarks
