"""Makes asv use the present environment, name machines after their hardware, and keep dirty trees out of history.

It leans on asv's internals, which is why pyproject.toml pins asv.
"""

from __future__ import annotations

import atexit
import functools
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from asv import environment, machine, repo, util
from asv.console import log

from harness.history.store import RESULTS_VARIABLE, RUN_VARIABLE
from harness.storage import provenance
from harness.storage.records import Provenance, Run
from harness.storage.results import scratch_folder
from harness.workers.pool import python_path


@functools.cache
def _provenance() -> Provenance:
    """That of the run being stored, which may come from another machine; otherwise this machine's."""
    handed_over = os.environ.get(RUN_VARIABLE)
    return Run.read(Path(handed_over)).provenance if handed_over else provenance.collect()


class Here(environment.Environment):
    """The running interpreter and the working tree. asv's own `existing` would put a path in the results' names."""

    tool_name, name, dir_name, installed_commit_hash = "here", "default", "default", None

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        version = ".".join(_provenance().versions["python"].split(".")[:2])
        super().__init__(conf, version, {}, tagged_env_vars)

    def create(self) -> None:
        """There is nothing to create."""

    def can_install_project(self) -> bool:
        return False

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        """asv's last call before it writes results, and so the place to divert those of a dirty tree."""
        scratch = str(scratch_folder() / "results")
        if _provenance().dirty and RUN_VARIABLE not in os.environ and conf.results_dir != scratch:
            log.warning(f"The tree has uncommitted changes, so the results go to {scratch}")
            conf.results_dir = scratch
            machine.Machine.load().save(scratch)
        os.environ[RESULTS_VARIABLE] = os.path.abspath(conf.results_dir)

    def run(self, args: list[str], **options: Any) -> Any:
        paths = dict.fromkeys(
            ("PYTHONPATH", "ASV_PYTHONPATH"), python_path()
        )  # without the second, asv drops the first
        options["env"] = {**options.get("env", os.environ), **paths}
        return util.check_output([sys.executable, *args], **options)


class Stamp(repo.NoRepository):
    """Stands in for git while a run is stored: the run knows its commit."""

    dvcs = "stamp"

    def get_hash_from_name(self, name: str) -> str:
        return _provenance().commit

    def get_date(self, hash: str) -> int:
        return _provenance().commit_date * 1000


def setup() -> None:
    """Called by asv: give it a machine file, in place of its questions and its file in the home folder."""
    facts = _provenance()
    description = {
        "machine": facts.machine,
        "os": facts.os,
        "cpu": facts.cpu,
        "num_cpu": str(facts.cores),
        "ram": f"{facts.memory_bytes / 2**30:.0f} GiB",
        "gpu": facts.gpu or "none",
    }
    with tempfile.NamedTemporaryFile("w", suffix=".json", delete=False) as file:
        json.dump({facts.machine: description, "version": machine.MachineCollection.api_version}, file)
    atexit.register(os.unlink, file.name)
    machine.MachineCollection.get_machine_file_path = staticmethod(lambda: file.name)
    machine.Machine.hardcoded_machine_name = facts.machine
