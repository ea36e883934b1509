"""The two fits at a small size. Their observations come from SciPy."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(script, size, capsys):
    status = runpy.run_path(str(EXAMPLES / script))["main"]([*size.split(), "--backend", "numba"])
    printed = capsys.readouterr().out
    assert status == 0, printed
    return float(printed.split()[-1])


def test_most_starts_of_the_kinetic_fit_find_the_rate_constants(capsys):
    pytest.importorskip("optax")
    assert run("kinetic_fit.py", "--starts 16", capsys) > 0.8


def test_the_neural_ode_finds_the_weights(capsys):
    pytest.importorskip("torch")
    assert run("neural_ode.py", "--width 3 --trajectories 32", capsys) < 1e-3
