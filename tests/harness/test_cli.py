"""The commands as a user runs them, in a copy of the project with a git history of its own."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import harness
from harness.cli import main
from harness.results.loading import ROOT

ONE_CELL = "--backend scipy --experiment lorenz_tight --sizes 8 --device cpu --processes 1"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bench --backend numbaa", "numba"),
        ("bench --experiment lorenz_fix", "lorenz_fixed"),
        ("bench lorentz", "lorenz"),
        ("check lorentz", "lorenz"),
        ("bench --sizes 0", "from 1 to 2^31"),
        ("bench --sizes 8,2^99", "2^99"),
        ("bench --time-limit nan", "above zero"),
        ("bench --quick --paper", "not allowed"),
        ("bench --experiment ladder robertson", "no cell matches"),
        ("reproduce no-such-file", "no results at no-such-file"),
        ("record no-such-file", "no results at no-such-file"),
        ("compare no-such-commit HEAD", "'no-such-commit' is not a commit"),
    ],
)
def test_bad_input_is_refused_by_name(words, message, capsys):
    try:
        status = main(words.split())
    except SystemExit as stop:
        status = stop.code
    assert status == 2 and message in capsys.readouterr().err


def test_bench_resume_reproduce_and_plain_asv(tmp_path):
    project, elsewhere = tmp_path / "project", tmp_path / "elsewhere"
    for name in ("harness", "problems", "solvers"):
        shutil.copytree(ROOT / name, project / name)
    for name in ("asv.conf.json", ".gitignore"):
        shutil.copy(ROOT / name, project)
    elsewhere.mkdir()
    for name in ("problems.py", "solvers.py"):
        (elsewhere / name).write_text("raise SystemExit('the file of the user was imported')")

    def call(*command, cwd=project, **variables):
        path = os.pathsep.join(filter(None, [str(project), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": path, "HOME": str(tmp_path), **variables}
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def commit():
        call("git", "add", ".")
        call("git", "-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "--allow-empty", "-m", "Change")

    def odefleet(words):
        return call(sys.executable, "-P", "-m", "harness", *words.split(), cwd=elsewhere)

    def asv(*words):
        return call(sys.executable, "-m", "asv", *words, ODEFLEET_BENCH=ONE_CELL)

    call("git", "init")
    commit()
    assert "1 cells measured" in odefleet(f"bench {ONE_CELL} --no-record")
    resumed = odefleet(f"bench {ONE_CELL} --resume")
    assert resumed.startswith("0 cells on") and "scipy/cpu (dp5)" in resumed
    (first,) = harness.load_results(project / "results").itertuples()
    assert first.commit == call("git", "rev-parse", "HEAD").strip() and first.error_worst < 1e-6

    commit()
    report = odefleet(f"reproduce {project / 'results' / first.machine}")
    assert first.commit[:8] in report and "1 of 1 cells were rerun; 0 failed" in report

    only = r"--bench=lorenz_tight.track_error\('scipy/cpu', 3\)"
    asv("run", only)
    assert list(harness.load_results(project / "results").error_worst) == [first.error_worst] * 2
    assert "lorenz_tight.track_error('scipy/cpu', 3)" in asv("compare", "HEAD~", "HEAD")
    asv("publish")
    assert len(json.loads((project / "html" / "index.json").read_text())["revision_to_hash"]) == 2

    history = {path: path.read_bytes() for path in (project / "results").rglob("*.json*")}
    (project / "notes.txt").touch()
    assert "uncommitted changes" in asv("run", only)
    assert history == {path: path.read_bytes() for path in (project / "results").rglob("*.json*")}
    assert list(harness.load_results(project / ".odefleet" / "results").dirty) == [True]
    assert not (tmp_path / ".asv-machine.json").exists()
