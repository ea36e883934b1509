"""A throwaway project: today's harness, with a `bench` that invents its times from a constant in `solvers`."""

import os
import shutil
import subprocess
import sys

import pytest

from harness.results.loading import ROOT
from tests.figures.synthetic import git

BENCH = """
import sys
from dataclasses import replace
from pathlib import Path

from harness.experiments import LORENZ_FIXED
from harness.results import provenance
from harness.results.records import Cell, Record, Run
from solvers.cost import SECONDS

words = sys.argv[2:]
print("bench", *words[: words.index("--checkpoint")])
cell = Cell("numba", "default", "cpu", replace(LORENZ_FIXED, n=8))
samples = tuple(SECONDS * (1 + k / 1000) for k in range(9))
run = Run(provenance.collect(), [Record(cell, "ok", "", ("lorenz_fixed",), samples=samples, error_worst=1e-6)])
run.write(Path(words[words.index("--checkpoint") + 1]) / run.provenance.file)
"""


class Project:
    def __init__(self, root):
        self.root = root
        for name in ("harness", "odefleet", "problems", "solvers"):
            shutil.copytree(ROOT / name, root / name)
        for name in ("asv.conf.json", ".gitignore"):
            shutil.copy(ROOT / name, root)
        (root / "harness" / "__main__.py").write_text(BENCH)
        git(root, "init", "--quiet")

    def edit(self, seconds):
        (self.root / "solvers" / "cost.py").write_text(f"SECONDS = {seconds}\n")

    def commit(self, seconds):
        self.edit(seconds)
        git(self.root, "add", ".")
        git(self.root, "commit", "--quiet", "--allow-empty", "-m", "Change")
        return git(self.root, "rev-parse", "HEAD")

    def asv(self, *words, options=""):
        environment = {**os.environ, "PYTHONPATH": str(self.root), "ODEFLEET_BENCH": options}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # asv starts many processes
        command = [sys.executable, "-m", "asv", *words]
        return subprocess.run(command, cwd=self.root, env=environment, capture_output=True, text=True)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
