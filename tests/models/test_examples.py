"""The two whole jobs at a small size. Each script compares its answers with outside ones."""

import re
import runpy

import pytest

from harness.results.loading import ROOT
from solvers import SolverWarning


def run(script, size, capsys):
    status = runpy.run_path(str(ROOT / "examples" / script))["main"]([*size.split(), "--backend", "numba"])
    printed = capsys.readouterr().out
    assert status == 0 and "WRONG" not in printed, printed
    return {name: float(found) for name, found in re.findall(r"^(\S.*?)  +(\S+) +\S+ +\S+$", printed, re.MULTILINE)}


def test_pharmacokinetics(capsys):
    with pytest.warns(SolverWarning, match="10 of 300 trajectories failed"):
        found = run("pharmacokinetics.py", "--subjects 300", capsys)
    assert found["worst error, all samples"] < 1e-6
    assert found["worst error, all areas"] < 1e-6
    assert found["doses taken"] > 7 * 290


def test_gene_expression(capsys):
    found = run("gene_expression.py", "--paths 4000", capsys)
    assert found["mean at t = 5"] == pytest.approx(99.326, abs=0.8)  # five standard errors
    assert found["variance at t = 5"] == pytest.approx(99.326, abs=11)
