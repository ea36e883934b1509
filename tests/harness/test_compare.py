from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from harness.cli.reproduce import differences, verdict
from harness.experiments.compare import Comparison, Side, compare, median_interval
from harness.results.records import Record
from harness.workers.pool import Options
from tests.harness.fakes import PROVENANCE, cell, measured

SOUND = Side(1e-6, seconds=1.0)


def judged(ratios=(1.0,) * 10, a=SOUND, b=SOUND):
    return Comparison(cell("x"), a, b, tuple(ratios)).verdict(0.1)


@pytest.mark.parametrize("count", [8, 10, 25, 200])
def test_the_interval_is_scipys(count):
    values = np.random.default_rng(count).lognormal(size=count)
    low, _, high = median_interval(values)
    assert (low, high) == tuple(stats.quantile_test(values).confidence_interval(0.99))


def test_noise_is_no_regression_and_a_fifth_more_time_is():
    noise = np.random.default_rng(0).lognormal(sigma=0.08, size=(200, 40))
    noise[:, ::10] *= 3  # a busy neighbour
    assert {judged(ratios) for ratios in noise} == {"same"}
    assert {judged(1.2 * ratios) for ratios in noise} == {"SLOWER"}
    assert judged(0.7 * noise[0]) == "faster"
    assert judged([0.5, 2.0] * 5) == "too noisy to tell"


def test_lost_accuracy_and_lost_cells_are_regressions():
    assert judged(b=Side(1.5e-6)) == "same"
    assert judged(b=Side(3e-6)) == "LESS ACCURATE"
    assert judged((), b=Side(failure="crashed")) == "BROKEN"
    assert judged((), b=Side(skip="not installed")) == "LOST"
    assert judged((), a=Side(skip="no GPU"), b=Side(skip="no GPU")) == "not compared"


def test_each_side_runs_its_own_tree(tmp_path, monkeypatch):
    for tree, fault in (("a", "sound"), ("b", "wrong")):
        (tmp_path / tree).mkdir()
        (tmp_path / tree / "library.py").write_text(f"from tests.harness.fakes import {fault} as contender")
    monkeypatch.setattr("harness.experiments.compare.SAMPLING", 0.01)
    options, shown = Options(jobs=2, modules={"x": "library:contender"}), []
    same, broken = compare([cell("x", 8), cell("x", 32)], [tmp_path / "a", tmp_path / "b"], options, 1e3, shown.append)
    assert shown == [same, broken]
    assert len(same.ratios) >= 10 and same.a.error == same.b.error and same.verdict(1e3) == "same"
    assert broken.verdict(1e3) == "BROKEN"


def test_reproduce_names_what_differs():
    now = replace(PROVENANCE, gpu=None, versions={"python": "3.12.3", "numpy": "2.4.6", "jax": "0.10"})
    assert differences(PROVENANCE, PROVENANCE) == []
    assert differences(PROVENANCE, now) == [
        ("gpu", "Test GPU", "none"),
        ("numpy", "2.5.2", "2.4.6"),
        ("jax", "none", "0.10"),
    ]
    old = measured(cell("x"), 1.0)
    reruns = [measured(cell("x"), seconds) for seconds in (1.15, 2.0, 0.5)]
    reruns += [measured(cell("x"), 1.0, error=1e-4), Record(cell("x"), "failed")]
    assert [verdict(old, new) for new in reruns] == ["same", "slower", "faster", "LESS ACCURATE", "FAILED"]
