import argparse
import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import problems
from harness.cli import main
from harness.cli.sweeps import add_sweep, sweep_of


def sweep(line, model="lorenz"):
    parser = argparse.ArgumentParser()
    add_sweep(parser)
    return sweep_of(parser.parse_args(line.split()), problems.get(model))


def everything(line, model="lorenz"):
    made = sweep(line, model)
    return made.arguments(range(made.n))


def test_grids_multiply_with_the_last_varying_fastest():
    made = everything("--grid rho=0:21:7 --grid SIGMA=log:0.1:100:5 --grid x=1,-2,5 --set beta=2")
    expected = np.array(list(itertools.product(np.linspace(0, 21, 7), np.geomspace(0.1, 100, 5), [1, -2, 5])))
    np.testing.assert_array_equal(made["params"]["rho"], expected[:, 0])
    np.testing.assert_allclose(made["params"]["sigma"], expected[:, 1], rtol=1e-15)
    np.testing.assert_array_equal(made["u0"]["x"], expected[:, 2])
    assert made["params"]["beta"] == 2


def test_any_part_of_a_billion_rows_is_made_alone():
    made = sweep("--grid rho=0:21:2^30")
    assert made.arguments(range(2**30 - 2, 2**30))["params"]["rho"] == pytest.approx([21 - 21 / 2**30, 21], abs=1e-13)
    assert pickle.loads(pickle.dumps(made)).spread(3)["params"]["rho"] == pytest.approx([0, 10.5, 21])


@pytest.mark.parametrize(
    ("law", "reference"),
    [
        ("uniform:-1:3", stats.uniform(-1, 4)),
        ("log-uniform:0.01:10", stats.loguniform(0.01, 10)),
        ("normal:5:2", stats.norm(5, 2)),
        ("lognormal:40:0.3", stats.lognorm(0.3, scale=40)),
    ],
)
def test_samples_follow_their_laws_independently(law, reference):
    drawn = everything(f"--sample rho={law} --sample beta={law} -n 1e5")["params"]
    reseeded = everything(f"--sample rho={law} -n 1e5 --seed 1")["params"]["rho"]
    assert stats.kstest(drawn["rho"], reference.cdf).pvalue > 1e-3
    for other in (drawn["beta"], reseeded, np.roll(drawn["rho"], 1)):
        assert abs(stats.spearmanr(drawn["rho"], other).statistic) < 5 / np.sqrt(1e5)
    np.testing.assert_array_equal(everything(f"--sample rho={law} -n 9")["params"]["rho"], drawn["rho"][:9])


MIXED = sweep("--grid rho=log:1:30:37 --grid beta=1,2,3 --sample sigma=lognormal:10:0.1 -n 700")
WHOLE = MIXED.values(range(MIXED.n))


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(0, MIXED.n - 1), st.integers(1, 40_000))
def test_a_row_does_not_depend_on_its_chunk(start, size):
    rows = range(MIXED.n)[start : start + size]
    for target, values in MIXED.values(rows).items():
        np.testing.assert_array_equal(values, WHOLE[target][start : rows.stop])


def test_a_built_in_problem_has_its_own_sweep():
    np.testing.assert_array_equal(everything("-n 5")["params"]["rho"], np.linspace(0, 21, 5))
    assert sweep("-n 2^30", "linear_sde").n == 2**30


def test_options_build_on_the_ensemble_in_a_model_file(folder):
    with open("model.py", "a") as file:
        file.write("own = dict(problem=plain, params={'k': [1, 2], 'c': 7}, u0={'z': 4}, tspan=(0, 9))\n")
    made = everything("--grid y=10,20", "model.py:own")
    assert (made["params"]["k"].tolist(), made["params"]["c"], made["tspan"]) == ([1, 1, 2, 2], 7, (0, 9))
    assert (made["u0"]["y"].tolist(), made["u0"]["z"]) == ([10, 20, 10, 20], 4)
    assert everything("--set k=5", "model.py:own")["n"] == 1
    (folder / "c.csv").write_text("c\n1\n2\n3\n")
    with pytest.raises(ValueError, match=r"the model varies k, which c\.csv lacks"):
        sweep("--params c.csv", "model.py:own")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--grid roh=0:1:3", "did you mean 'rho'"),
        ("--grid rho", "then '='"),
        ("--grid rho=0:1", "LOW:HIGH:COUNT"),
        ("--grid rho=0:1:0.1", "'0.1' is not a count"),
        ("--grid rho=0:1:1", "at least 2"),
        ("--grid rho=log:0:1:5", "above zero"),
        ("--grid rho=1,nan", "not a finite number"),
        ("--grid rho=1,2 --set rho=3", "given twice"),
        ("--grid rho=0:1:2^20 --grid beta=0:1:2^20", "1,099,511,627,776 trajectories"),
        ("--grid rho=1,2 -n 10", "add --sample"),
        ("--sample rho=lognormel:1:2", "did you mean 'lognormal'"),
        ("--sample rho=normal:1", "MEAN:SD"),
        ("--sample rho=normal:1:-1", "SD must be above zero"),
        ("--sample rho=uniform:2:1", "LOW must be below HIGH"),
        ("--seed -1", "--seed must be from 0"),
        ("--decimal ,", "need --params"),
        ("-n 2^30", "give a --grid"),
    ],
)
def test_a_bad_sweep_is_explained(line, message):
    with pytest.raises(ValueError, match=message):
        sweep(line)


def test_an_array_parameter_cannot_be_swept():
    with pytest.raises(ValueError, match="not a single number"):
        sweep("--grid W1=0,1", "neural:32")


@pytest.mark.gpu
@pytest.mark.parametrize(("start", "kind"), [(0, "uniform"), (2**31 + 3, "lognormal")])
def test_a_gpu_makes_the_values_that_the_host_makes(start, kind):
    cupy = pytest.importorskip("cupy")
    grids = "--grid sigma=1:2:2^11 --grid rho=log:1e-3:5:2^11 --grid beta=3,1,2 -n 200 --seed 7"
    made = sweep(f"{grids} --sample x={kind}:1:2")
    rows = range(start, start + 500_001)
    on_host, on_gpu = made.arguments(rows), made.arguments_on_gpu(cupy, rows, float)
    for group in ("params", "u0"):
        for name, values in on_host[group].items():
            np.testing.assert_allclose(on_gpu[group][name].get(), values, rtol=1e-13, atol=1e-13)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cupy", "numba"])
def test_a_job_that_stays_on_the_gpu_agrees_with_the_cpu(tmp_path, backend):
    (tmp_path / "in.csv").write_text("sigma\n9\n10\n11\n")
    line = f"solve lorenz --params {tmp_path}/in.csv --grid rho=0:21:2^18 --sample x=normal:1:0.1 --dtype float64"
    means = []
    for where in (f"--backend {backend} --device cuda", "--backend numba --device cpu"):
        assert main(f"{line} {where} -o {tmp_path}/out.json".split()) == 0
        means.append([state["mean"] for state in json.loads((tmp_path / "out.json").read_text())["overview"].values()])
    np.testing.assert_allclose(*means, rtol=1e-6)
