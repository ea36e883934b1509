"""The dashboard, through real asv and git. tests/browser opens it."""

import io
import json
import re
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs

import asv
import pytest
from asv.config import Config

from harness.dashboard import assets, views
from harness.dashboard.__main__ import main
from harness.dashboard.history import asv_timeline
from harness.dashboard.history.publishing import merge
from harness.dashboard.history.tracks import tracks_of
from harness.dashboard.losses import losses
from harness.results.loading import load_runs, results_folder
from tests.figures.synthetic import GPU, MARKUP, git, own_run, recorded_project, timed

TIMES = "suite.linear_sde.track_seconds_per_trajectory"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return recorded_project(tmp_path_factory.mktemp("recorded"))


@pytest.fixture
def repo(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "repo")


def build(repo, out="html"):
    return main(["--results", str(repo / "results"), "--repo", str(repo), "--out", str(repo / out)])


def test_the_site_holds_the_results_and_a_report_in_which_stored_text_is_escaped(repo):
    (repo / "html").mkdir()
    for name in ("asv.js", "index.json", "left-over"):
        (repo / "html" / name).touch()
    assert build(repo) == 0
    site, commit = repo / "html", git(repo, "rev-parse", "HEAD")
    assert not (site / "left-over").exists()
    assert list(json.loads((site / "index.json").read_text())["revision_to_hash"].values()) == [commit]
    assert list(site.glob(f"graphs/**/machine-{GPU.machine}/**/{TIMES}.json"))
    assert 'href="report.html"' in (site / "index.html").read_text(encoding="utf-8")
    report = (site / "report.html").read_text(encoding="utf-8")
    for part in (commit, GPU.gpu, "numpy 2.5.2", "lorenz tsit5", "--experiment ladder"):
        assert part in report
    assert MARKUP not in report and report.count("&lt;script&gt;alert(2)") >= 3  # a cell, a check and the driver
    assert {source[:22] for source in re.findall(r'<img src="([^"]*)', report.partition("<script>")[0])} == {
        "data:image/png;base64,"
    }


def test_a_tile_follows_one_measurement_on_the_main_machine(tmp_path):
    """asv's own would average the two machines and the two entrants, and leap wherever one of them is missing."""
    axes = {"param_names": ["entrant", "log2_n"], "params": [["'cupy/cuda'", "'jax/cuda'"], ["3", "23"]], "code": ""}
    benchmarks = {name: {"name": name, **axes} for name in (TIMES, "suite.unmeasured.track_error")}
    graphs = {
        "slow": [[2, [900, 900, 900, 900]]],
        "main": [[1, [5, 1, 50, 10]], [3, [5, None, 50, 9]], [4, [5, 2, 0, 0]]],
    }
    site = shutil.copytree(Path(asv.__file__).with_name("www"), tmp_path / "site")
    (site / "graphs" / "summary").mkdir(parents=True)
    for machine, graph in graphs.items():
        (site / "graphs" / f"machine-{machine}").mkdir()
        (site / "graphs" / f"machine-{machine}" / f"{TIMES}.json").write_text(json.dumps(graph))
    index = {"benchmarks": benchmarks, "graph_param_list": [{"machine": machine} for machine in graphs]}
    (site / "index.json").write_text(json.dumps(index))
    views.adapt(site, "report.html", ["main"])
    assert json.loads((site / "graphs" / "summary" / f"{TIMES}.json").read_text()) == [[1, 1], [4, 2]]
    (benchmark,) = json.loads((site / "index.json").read_text())["benchmarks"].values()
    view = parse_qs(benchmark["view"][1:])
    assert (view["machine"], view["p-log2_n"], view["p-entrant"]) == (["main"], ["23"], axes["params"][0])
    assert all(adapted in (site / name).read_text() for name, _, adapted in views._PATCHES)


def test_the_tiles_have_short_and_distinct_titles():
    titles = [track.title for track in tracks_of([own_run(problem="folder/" * 20 + "model.py:f")]).values()]
    assert len(set(titles)) == len(titles) and max(map(len, titles)) <= 45


def test_asv_can_show_all_the_projects_own_results():
    settings = {"repo": str(results_folder()), "results_dir": str(results_folder()), "dvcs": asv_timeline.Timeline.dvcs}
    assert list(losses(Config.from_json(settings))) == []


def edit_benchmarks(repo, change):
    path = repo / "results" / "benchmarks.json"
    benchmarks = json.loads(path.read_text())
    change(benchmarks)
    path.write_text(json.dumps(benchmarks))


def add_records_alone(repo):
    (run,) = load_runs(repo / "results")
    merge(replace(run, records=[timed("lorenz_rk4", "cupy", 8, 1.0)]), repo / "results")


def asv_file(repo):
    return next((repo / "results").glob("*/*-default.json"))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda repo: git(repo, "commit", "--amend", "--allow-empty", "-m", "Reworded"), "first-parent history"),
        (lambda repo: edit_benchmarks(repo, lambda b: b[TIMES].update(version="2")), f"parameters of {TIMES}"),
        (lambda repo: edit_benchmarks(repo, lambda b: b[TIMES]["params"][1].remove("23")), f"parameters of {TIMES}"),
        (lambda repo: edit_benchmarks(repo, lambda b: b.pop(TIMES)), f"parameters of {TIMES}"),
        (lambda repo: asv_file(repo).with_name("machine.json").unlink(), "cannot read it or its machine.json"),
        (lambda repo: asv_file(repo).write_text("{"), "cannot read it"),
        (add_records_alone, "asv has no record of suite.lorenz_rk4"),
    ],
)
def test_a_result_that_asv_would_drop_fails_the_build(repo, capsys, damage, cause):
    damage(repo)
    assert build(repo) == 1
    assert cause in capsys.readouterr().err and not (repo / "html").exists()


@pytest.mark.parametrize("out", [".", "results", "notes"])
def test_a_folder_that_is_not_an_earlier_site_is_not_replaced(repo, capsys, out):
    (repo / "notes").mkdir()
    (repo / "notes" / "mine.txt").touch()
    assert build(repo, out) == 2
    assert "other than an earlier site" in capsys.readouterr().err
    assert (repo / "notes" / "mine.txt").exists() and asv_file(repo).exists()


@pytest.mark.parametrize(("lost", "message"), [(".git", "not a git checkout"), ("results", "run `nox -s bench` first")])
def test_a_missing_input_is_named(repo, capsys, lost, message):
    shutil.rmtree(repo / lost)
    (repo / "results").mkdir(exist_ok=True)
    assert build(repo) == 2 and message in capsys.readouterr().err


def test_bundling_leaves_asvs_page_nothing_to_load_from_elsewhere(tmp_path):
    site = shutil.copytree(Path(asv.__file__).with_name("www"), tmp_path / "site")
    for package, members in assets.PACKAGES.items():
        with tarfile.open(tmp_path / f"{package.replace('@', '-')}.tgz", "w:gz") as archive:
            for member in members:
                archive.addfile(tarfile.TarInfo(f"package/{member}"), io.BytesIO())
    assets.bundle(site, tmp_path)
    loaded = re.findall(r'<(?:script|link)\b[^>]*(?:src|href)="([^"]+\.(?:js|css))"', (site / "index.html").read_text())
    assert sum(name.startswith("vendor/") for name in loaded) == 10
    assert all((site / name).is_file() for name in loaded)


def test_what_cannot_be_bundled_is_an_error(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="no bundled copy"):
        assets.localise('<script src="https://example.invalid/new.js"></script>')
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ValueError, match="needs npm"):
        assets.bundle(tmp_path, tmp_path)
    (tmp_path / "jquery-3.3.1.tgz").write_text("cut short")
    with pytest.raises(ValueError, match="damaged"):
        assets.bundle(tmp_path, tmp_path)
