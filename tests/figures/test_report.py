"""Whatever was recorded reaches the figures, the report and asv's site, with no git."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.cli import main
from harness.dashboard.history import tracks
from harness.dashboard.history.store import store
from harness.dashboard.rankings import questions
from harness.figures.answer import sentences
from harness.figures.catalogue import findings
from harness.results.names import identifier
from harness.results.records import BUSY, Run
from tests.figures.synthetic import CORPUS, CPU, GPU, MARKUP, entry, full_run, own_run, store_corpus, timed
from tests.figures.test_drawing import assert_tidy

RECORDS = [*full_run(GPU).records[::7], *own_run().records]


def charts(*runs):
    return {chart.name.rpartition("_")[2]: chart for chart in findings(runs)[0].charts if chart.sources}


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(RECORDS), min_size=1, max_size=12),
    st.sampled_from([{}, {"n": 1000}, {"n": 2}, {"dtype": "float16"}, {"problem": "new.xml:100", "digest": "ab"}]),
    st.sampled_from([{}, {"contender": "mine"}, {"device": "cpu"}]),
    st.sampled_from([{}, {"error_worst": 0.0}, {"error_worst": None}, {"experiments": ()}]),
)
def test_every_time_is_drawn_and_tracked(records, workload, cell, fields):
    run = Run(GPU)
    for record in records:
        changed = replace(record.cell, workload=replace(record.cell.workload, **workload), **cell)
        run.put([record, replace(record, cell=changed, **fields)])
    timed_cells = {record.cell for record in run.records if record.status == "ok"}
    (found,) = findings([run])
    assert {source.record.cell for chart in found.charts for source in chart.sources} == timed_cells
    assert all(len(row) == len(table.headings) for table in found.summaries.values() for row in table.rows)
    assert all(sentences([found])) and json.dumps(questions([found]), allow_nan=False)
    known = tracks.tracks_of([run]).values()
    assert timed_cells <= {cell for track in known for cell in track.places}
    assert all(len({tuple(place.values()) for place in t.places.values()}) == len(t.places) for t in known)


def test_a_users_model_gets_a_curve_for_each_contender_and_method():
    found = charts(own_run())
    labels = [curve.label for curve in found["precision"].panels[0].curves]
    assert len(labels) == 12 and {"odefleet numba, Vern9", "Diffrax, Kvaerno5", "my_solver, Tsit5"} < set(labels)
    assert [verdict.outcome for verdict in found["precision"].verdicts] == ["supported"]
    assert [[point.x for point in curve.points] for curve in found["sizes"].panels[0].curves] == [[8, 128, 2048]] * 4


def test_long_and_awkward_names_keep_the_page_tidy():
    found = charts(own_run(problem="$\\x{ " + "long" * 60 + ".py:f", solver="s" * 200))
    for name in ("precision", "sizes"):
        assert_tidy(found[name])
    apart = [timed("uneven", "s" * 200, 8, 1.0, workload=index) for index in range(3)]
    assert_tidy(charts(Run(GPU, [replace(record, experiments=()) for record in apart]))["times"])


def test_a_caveat_is_in_the_caption():
    record = replace(timed("linear_sde", "cupy", 8, 1.0), caveats=(BUSY,))
    assert "Measured on a busy machine: 1 of 1 cells." in charts(Run(GPU, [record]))["Linear"].caption


def test_names_stay_apart_as_file_names():
    names = ["a.py:f", "A.py:f", "a_py_f", "../a.py:f", "模型", "模式", "x" * 300, "x" * 301]
    found = [identifier(name) for name in names]
    assert len(set(found)) == len(names) and all(f"x{name}".isidentifier() and len(name) < 70 for name in found)


def test_the_report_needs_no_git_and_keeps_users_text_as_text(tmp_path, monkeypatch):
    run = own_run(replace(CPU, commit="v0.1.0", cpu=MARKUP), f"../{MARKUP}.py:f", f"{MARKUP}solver")
    run.records = [r for r in run.records if r.cell.contender not in ("jax", "diffrax") and r.cell.workload.digest]
    run.records = [r for r in run.records if r.cell.workload.method == "tsit5" and r.cell.workload.n < 2048]
    store(run, tmp_path / "results")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "mine.txt").touch()
    assert main(["report", "--results", "results", "--out", "out"]) == 0

    assert {path.name for path in tmp_path.iterdir()} == {"results", "out"} and (tmp_path / "out/mine.txt").exists()
    assert len(list(tmp_path.glob("out/figures/*.png"))) == len(list(tmp_path.glob("out/figures/problem_*.png"))) == 2
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page and "<img src=x" not in page and "&lt;img src=x" in page
    assert '<noscript><img src="data:image/png' in page
    assert "no events" in page and 'href="dashboard/index.html"' in page
    index = (tmp_path / "out" / "dashboard" / "index.json").read_text()
    assert "<" not in index and list(json.loads(index)["revision_to_hash"].values()) == ["v0.1.0"]
    (graph,) = tmp_path.glob("out/dashboard/graphs/branch*/**/suite.problem_*.track_seconds_per_trajectory.json")
    assert sum(value is not None for value in json.loads(graph.read_text())[0][1]) == 10


def test_a_corpus_run_alone_gives_a_report(tmp_path):
    store_corpus(tmp_path, GPU, [*CORPUS, entry(MARKUP, "cubie/cuda", "failed", reason="wrong answer")])
    assert main(["report", "--results", str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "<td>1 to 8</td><td>cubie/cuda</td>" in page and "<td>4</td>" in page and "<td>33 to 64</td>" in page
    assert "fastest on 1 of 3 real models" in page and "wrong answer" in page and MARKUP not in page
    assert "| 1 to 8 | cubie/cuda |" in (tmp_path / "out" / "figures" / "findings.md").read_text(encoding="utf-8")
    assert (tmp_path / "out" / "figures" / "corpus.pdf").exists()


@pytest.mark.parametrize(("name", "message"), [("", "holds no results"), ("nowhere", "no results at")])
def test_a_report_of_nothing_is_refused(tmp_path, capsys, name, message):
    assert main(["report", "--results", str(tmp_path / name), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
