import os
import subprocess
import sys
from pathlib import Path

import pytest

import harness
import odefleet
import problems
import solvers

ROOT = Path(__file__).parents[2]


def python(folder, *words):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True)


def test_every_public_name_is_there_once():
    names = [(part, name) for part in (solvers, problems, harness) for name in part.__all__]
    assert all(getattr(odefleet, name) is getattr(part, name) for part, name in names)
    assert set(odefleet.__all__) == set(dir(odefleet)) == {name for _, name in names}
    assert odefleet.problems is problems
    with pytest.raises(AttributeError, match="'slove'"):
        _ = odefleet.slove


def test_solving_needs_neither_problems_nor_harness_so_users_may_have_their_own(tmp_path):
    (tmp_path / "problems.py").write_text("MINE = 1")
    code = "import sys; from odefleet import solve; import problems; print(problems.MINE, 'harness' in sys.modules)"
    assert python(tmp_path, "-c", code).stdout.split() == ["1", "False"]


def test_the_module_is_the_command(tmp_path):
    assert python(tmp_path, "-m", "odefleet", "--help").stdout.startswith("usage: odefleet")


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("solvers.py", ["-c", "import odefleet"]),
        ("problems/__init__.py", ["-c", "from odefleet import load_network"]),
        ("harness.py", ["-m", "odefleet", "doctor"]),
    ],
)
def test_a_file_that_hides_a_package_is_named_and_not_run(tmp_path, file, words):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("print('ran')")
    done = python(tmp_path, *words)
    assert done.returncode and not done.stdout
    assert f"{tmp_path / Path(file).parts[0]} hides" in done.stderr and "Rename it" in done.stderr
