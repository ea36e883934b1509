"""Files that commit 946b039 wrote, in format 1, still open whole. Never regenerate or edit them.

`results/` holds some records of a stored H100 run, written again by that commit, and `table.json` is what its
`load_results` made of them. `jobs/` holds the outputs of `JOB`, and the checkpoint of `CUT_SHORT` after two chunks.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import odefleet
from harness.cli import main
from harness.dashboard.history.publishing import merge
from harness.figures.catalogue import findings

RELEASED = Path(__file__).parent / "946b039"
SETTINGS = "--method rk4 --dt 0.0625 --saveat 0,1,2 --backend numba --device cpu --chunk-size 2"
SUMMARIES = "--maximum z --moments y --quantiles y --histogram y=0:1.25:5"
JOB = f"solve model.py:job --params subjects.csv --sample c=uniform:1:2 {SETTINGS} {SUMMARIES} --sensitivities k"
CUT_SHORT = f"solve model.py:plain --grid k=1,2 --sample c=uniform:1:2 -n 3 {SETTINGS} {SUMMARIES}"
# These must be there, with any value: they say when, where and in how many steps a job ran.
CIRCUMSTANCES = {"provenance", "total_seconds", "solver_seconds", "compile_seconds", "sha256"}
CIRCUMSTANCES |= {"accepted", "rejected", "n_accepted", "n_rejected"}
# The release split a step at the event, and a later one need not. One RK4 step errs by up to (k dt)^5 / 120 = 2.5e-7.
ONE_STEP = 1e-6


def assert_holds(present, released, rel=1e-12, place=""):
    """`present` has all that `released` has, and may have more keys."""
    if isinstance(released, dict):
        assert set(released) <= set(present), place
        for key in set(released) - CIRCUMSTANCES:
            assert_holds(present[key], released[key], rel, f"{place}/{key}")
    elif isinstance(released, list):
        assert len(present) == len(released), place
        for index, (now, then) in enumerate(zip(present, released, strict=True)):
            assert_holds(now, then, rel, f"{place}/{index}")
    else:
        assert present == (pytest.approx(released, rel=rel) if isinstance(released, float) else released), place


def assert_same_table(present, released):
    assert list(present[list(released)].dtypes.map(str)) == list(released.dtypes.map(str))
    compared = [name for name in released if name not in CIRCUMSTANCES]
    pd.testing.assert_frame_equal(present[compared], released[compared], rtol=ONE_STEP, check_categorical=False)


def test_benchmark_results_give_the_same_table():
    table = odefleet.load_results(RELEASED / "results")
    present = json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))
    assert_holds(present, json.loads((RELEASED / "table.json").read_text()))


def test_benchmark_results_keep_every_stored_field():
    (file,) = (RELEASED / "results").rglob("*.records.jsonl")
    header, *rows = map(json.loads, file.read_text().splitlines())
    (run,) = odefleet.load_runs(file)
    assert {name: getattr(run.provenance, name) for name in header["provenance"]} == header["provenance"]
    assert (run.checks, run.fma_rates, run.copy_rates) == (header["checks"], header["fma_rates"], header["copy_rates"])
    assert_holds([json.loads(record.to_json()) for record in run.records], rows)


def test_benchmark_results_are_drawn_and_take_new_records_beside_them(tmp_path):
    (run,) = odefleet.load_runs(shutil.copytree(RELEASED / "results", tmp_path / "results"))
    drawn = {source.record for chart in findings([run])[0].charts for source in chart.sources}
    assert drawn == {record for record in run.records if record.status == "ok"}
    added = replace(run.records[0], cell=replace(run.records[0].cell, contender="mine"))
    merge(replace(run, records=[added]), tmp_path / "results")
    (merged,) = odefleet.load_runs(tmp_path / "results")
    assert (merged.provenance, merged.checks, merged.records) == (run.provenance, run.checks, [*run.records, added])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    pytest.importorskip("numba")
    for name in ("model.py", "subjects.csv"):
        shutil.copy(RELEASED / "jobs" / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def both(folder, name):
    return folder / name, RELEASED / "jobs" / name


def test_csv_and_json_outputs_keep_their_layout(folder):
    for name in ("out.csv", "out.json"):
        assert main([*JOB.split(), "-o", name]) == 0
    for name in ("out.csv", "out.ensemble.csv"):
        assert_same_table(*(pd.read_csv(file, dtype={"id": str}) for file in both(folder, name)))
    for name in ("out.csv.json", "out.json"):
        present, released = (json.loads(file.read_text()) for file in both(folder, name))
        assert_holds(present, released, ONE_STEP)
        assert set(released["provenance"]) <= set(present["provenance"])


def test_parquet_outputs_keep_their_layout(folder):
    parquet = pytest.importorskip("pyarrow.parquet")
    assert main([*JOB.split(), "-o", "out.parquet"]) == 0
    for name in ("out.parquet", "out.ensemble.parquet"):
        assert_same_table(*map(pd.read_parquet, both(folder, name)))
        assert_holds(*(json.loads(parquet.read_schema(file).metadata[b"odefleet"]) for file in both(folder, name)))


def test_netcdf_outputs_keep_their_layout(folder):
    xarray = pytest.importorskip("xarray")
    assert main([*JOB.split(), "-o", "out.nc"]) == 0
    present, released = (xarray.load_dataset(file, engine="h5netcdf") for file in both(folder, "out.nc"))
    for name, variable in released.variables.items():
        assert present[name].dims == variable.dims, name
        if variable.dtype.kind == "f":
            np.testing.assert_allclose(present[name], variable, rtol=ONE_STEP, err_msg=name)
        elif name not in CIRCUMSTANCES:
            np.testing.assert_array_equal(present[name], variable, err_msg=name)
    assert_holds(*(json.loads(dataset.attrs["odefleet"]) for dataset in (present, released)))


def test_an_unfinished_job_resumes(folder, capsys):
    assert main([*CUT_SHORT.split(), "-o", "whole.csv"]) == 0
    shutil.copytree(RELEASED / "jobs" / "cut.csv.partial", folder / "cut.csv.partial")
    assert main([*CUT_SHORT.split(), "-o", "cut.csv"]) == 0, capsys.readouterr().err
    assert json.loads((folder / "cut.csv.json").read_text())["run"]["chunks_resumed"] == 2
    for suffix in ("csv", "ensemble.csv"):
        assert_same_table(pd.read_csv(f"cut.{suffix}"), pd.read_csv(f"whole.{suffix}"))
