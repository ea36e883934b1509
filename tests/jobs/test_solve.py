import json
import platform
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

from harness.jobs import runner
from tests.jobs.support import TIMES, solve

pytestmark = pytest.mark.usefixtures("folder")
GRID = "model.py:job --grid k=0.1:2:41 --chunk-size 8"
K = np.linspace(0.1, 2, 41)
Y = np.exp(-np.outer(K, TIMES))
HALF = np.where(np.log(2) / K < 2, np.log(2) / K, np.nan)
AREA = (1 - Y[:, -1]) / K
QUANTILES = np.quantile(Y, [0.05, 0.5, 0.95], axis=0, method="inverted_cdf").T
COUNTS = [np.histogram(y, 5, (0, 1.25))[0] for y in Y.T]


def close(found, expected, rtol=2e-5):
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-12)


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_tables_hold_the_closed_forms(folder, suffix, read):
    assert solve(f"{GRID} -o out.{suffix}") == 0
    rows, ensemble = read(f"out.{suffix}"), read(f"out.ensemble.{suffix}")
    assert " ".join(rows) == "trajectory k t y z area half_count half_time_1 status n_accepted n_rejected"
    assert rows.trajectory.tolist() == np.repeat(range(41), 4).tolist()
    close(rows.y, Y.ravel())
    close(rows.y, np.exp(-rows.k * rows.t))
    close(rows.area[::4], AREA)
    close(rows.half_time_1[::4], HALF)
    assert set(rows.status) == {"SUCCESS"}
    close(ensemble.query("summary == 'spread' and element == 'y' and statistic == 'variance'").value, Y.var(0, ddof=1))
    close(ensemble.query("statistic == 'quantile' and level == 0.95").value, QUANTILES[:, 2], rtol=1e-3)
    assert ensemble.query("statistic == 'in_bin' and t == 1").value.tolist() == COUNTS[2].tolist()

    stored = pyarrow.parquet.read_schema("out.parquet").metadata[b"odefleet"].decode() if suffix == "parquet" else None
    text = stored or (folder / "out.csv.json").read_text()
    facts = strict_json(text)
    assert (facts["format_version"], facts["statuses"], facts["model"]["parameters"]) == (1, {"SUCCESS": 41}, {"c": 3})
    assert facts["provenance"]["versions"]["numpy"] == np.__version__
    assert "/" not in text.replace(facts["provenance"]["cpu"], "") and f'"{platform.node()}"' not in text
    assert not list(folder.glob("*.partial"))


def test_netcdf_holds_the_closed_forms():
    pytest.importorskip("h5netcdf")
    xr = pytest.importorskip("xarray")
    assert solve(f"{GRID} -o out.nc") == 0
    data = xr.load_dataset("out.nc")
    close(data.u.sel(state="y"), Y)
    close(data.half_time[:, 0], HALF)
    close(data.k, K)
    close(data.spread_mean.sel(state="y"), Y.mean(axis=0))
    close(data.bands_quantile, QUANTILES, rtol=1e-3)
    close(data.overview_maximum.sel(overview_element="area"), AREA.max())
    np.testing.assert_array_equal(data.bins_in_bin, COUNTS)
    assert data.status.flag_meanings.split()[int(data.status[0])] == "SUCCESS"
    assert strict_json(data.odefleet)["sweep"]["grids"] == ["k=0.1:2.0:41"]


def test_json_keeps_only_summaries_and_times(folder, capsys):
    assert solve(f"{folder}/{GRID} -o out.json") == 0
    report = strict_json((folder / "out.json").read_text())
    half = report["overview"]["half_time_1"]
    assert (report["model"]["name"], half["left_out"]) == ("model.py:job", np.isnan(HALF).sum())
    close([half["mean"], half["variance"], half["minimum"]], [np.nanmean(HALF), np.nanvar(HALF, ddof=1), HALF[-1]])
    close(np.array(report["summaries"]["spread"]["mean"])[:, 0], Y.mean(axis=0))
    assert 0 < report["run"]["solver_seconds"] < report["run"]["total_seconds"]
    printed = capsys.readouterr().out
    assert "41 reached the end" in printed and f"{AREA.mean():.4f}"[:-1] in printed and "solver" in printed


def test_a_missing_value_is_flagged_even_if_the_model_would_pass_over_it(folder, capsys):
    ids = ["=1+1", "007", '@a,"b"', "-5"]
    pd.DataFrame({"ID": ids, "k": [1, 1, np.nan, 2], "c": [np.nan, 1, 1, 1]}).to_csv("in.csv", index=False)
    for suffix in ("csv", "parquet"):
        assert solve(f"model.py:job --params in.csv --no-paths -o out.{suffix}") == 0
    rows = pd.read_csv("out.csv", dtype={"id": str})
    assert rows.status.tolist() == ["NOT_FINITE", "SUCCESS"] * 2
    close(rows.y, [np.nan, np.exp(-2), np.nan, np.exp(-4)])
    assert rows.area.isna().tolist() == [True, False] * 2
    assert rows.id.tolist() == ["'=1+1", "007", '\'@a,"b"', "-5"]
    assert pd.read_parquet("out.parquet").id.tolist() == ids
    assert set(pd.read_csv("out.ensemble.csv").query("summary == 'bands' and statistic == 'left_out'").value) == {2}
    assert "first in row 2, column 'c'" in capsys.readouterr().err


def test_options_add_sensitivities_and_summaries():
    options = "--sensitivities k --minimum y --mean --window 1:2 --histogram z=0:9:3 --method rk4 --dt 0.01"
    assert solve(f"model.py:plain --grid k=1,2 --grid y=3,4 --tspan 0:3 {options} -o out.parquet") == 0
    rows = pd.read_parquet("out.parquet")
    close(rows["dy/dk"], -3 * rows.initial_y * np.exp(-3 * rows.k))
    close(rows.minimum_y, rows.initial_y * np.exp(-2 * rows.k))
    close(rows.mean_z, 4.5)


def test_paths_of_an_sde_do_not_depend_on_the_chunks():
    for size in (37, 2000):
        assert solve(f"model.py:walk -n 2000 --dt 0.25 --seed 5 --chunk-size {size} -o {size}.parquet") == 0
    ends = pd.read_parquet("37.parquet").x
    assert ends.equals(pd.read_parquet("2000.parquet").x) and ends.is_unique
    assert ends.var() == pytest.approx(1, abs=5 * np.sqrt(2 / 2000))


def test_a_network_whose_names_are_awkward(folder):
    (folder / "a.net").write_text(
        "begin parameters\n1 k 1\nend parameters\nbegin species\n1 @c::A(x,y) 2\n2 B() 0\nend species\n"
        "begin reactions\n1 1 2 k\nend reactions\n"
    )
    assert solve("a.net:1 --grid k=1,2 --method rk4 --dt 0.01 -o out.csv") == 0
    close(pd.read_csv("out.csv")["'@c::A(x,y)"], 2 * np.exp([-1, -2]))


def test_a_warning_is_given_once_however_many_chunks(capsys):
    assert solve(f"{GRID} --rtol 1e-17 --atol 1e-6") == 0
    assert capsys.readouterr().err.count("Warning: rtol=1e-17 is below") == 1


def test_the_status_is_1_if_all_fail(capsys):
    assert solve(f"{GRID} --max-steps 1") == 1
    assert "41 reached the step limit" in capsys.readouterr().out


@pytest.fixture
def figures(monkeypatch):
    figure = pytest.importorskip("matplotlib.figure").Figure
    saved, save = [], figure.savefig
    monkeypatch.setattr(figure, "savefig", lambda self, *a, **k: (saved.append(self), save(self, *a, **k)))
    return saved


def test_bands_show_the_quantiles(folder, figures):
    assert solve(f"{GRID} --plot bands.png") == 0
    (panel,) = [axes for axes in figures[0].axes if axes.get_ylabel() == "bands"]
    close(panel.lines[0].get_ydata(), QUANTILES[:, 1], rtol=1e-3)
    assert (folder / "bands.png").read_bytes().startswith(b"\x89PNG")


def test_a_map_has_each_result_in_its_cell(figures):
    assert solve("model.py:job --grid k=log:0.1:2:5 --grid c=3,1,2 --chunk-size 4 --plot map.svg --map y z") == 0
    y, z = (axes.collections[0].get_array() for axes in figures[0].axes[:2])
    close(y, np.tile(np.exp(-2 * np.geomspace(0.1, 2, 5)), (3, 1)))
    close(z.T, np.tile([2, 4, 6], (5, 1)))


def test_a_map_of_samples_brackets_the_curve(figures):
    assert solve("model.py:job --sample k=uniform:0:1 -n 800 --chunk-size 300 --plot map.png --map y") == 0
    k, y = figures[0].axes[0].lines[0].get_data()
    close(y, np.exp(-2 * k), rtol=0.01)  # a cell is 0.01 wide


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-o out.xlsx", "must end in one of .csv"),
        ("-o nowhere/out.csv", "no folder nowhere"),
        ("--params in.csv -o in.csv", "would be overwritten"),
        ("--params absent.csv", "there is no table"),
        ("--dt 0.1 --rtol 1e-3", "give one or the other"),
        ("--saveat 0:5:3 -o out.csv", "within tspan"),
        ("--backend-option lane=false", "did you mean 'lanes'"),
        ("--maximum yy", "did you mean 'y'"),
        ("--window 0:1", "--window needs"),
        ("--histogram y", "STATE=LOW:HIGH:BINS"),
        ("--plot out.png", "there is neither"),
        ("--grid k=1,2 --plot out.png --map w", "--map: unknown name 'w'"),
        ("--grid k=0:1:2^32 --saveat 0:1:1e5 -o out.csv", "PB, and its chunks 6.9 PB until it is whole"),
        ("--saveat 0:1:1e5 --histogram y=0:1:1e6", "TB of memory"),
        ("--grid k=0:1:2^32 --saveat 0:1:1000 --chunk-size 2^32", "lower it or leave it out"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_nothing(folder, capsys, line, message):
    (folder / "in.csv").write_text("k\n1\n")
    assert solve(f"model.py:plain {line}") == 2
    assert message in capsys.readouterr().err
    assert {path.name for path in folder.iterdir()} - {"__pycache__"} == {"model.py", "in.csv"}


def test_chunks_shrink_when_memory_is_short(folder, monkeypatch):
    monkeypatch.setattr(runner, "available_bytes", lambda: 10**6)
    assert solve("model.py:job --grid k=0:1:5000 -o out.json") == 0
    report = strict_json((folder / "out.json").read_text())
    assert report["run"]["chunk_size"] < 1000 and report["statuses"] == {"SUCCESS": 5000}


def test_the_estimate_of_disk_space_is_near_the_truth(folder, monkeypatch):
    line = "model.py:job --sample k=uniform:0:2 -n 1000 -o out.csv"
    assert solve(line) == 0
    size = (folder / "out.csv").stat().st_size
    for free, status in ((size, 2), (3 * size, 0)):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: SimpleNamespace(free=free))
        assert solve(line) == status
