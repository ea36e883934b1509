"""The command, its files, and the layout of what it draws."""

import csv
import itertools
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from harness.dashboard.history.publishing import merge
from harness.figures import drawing
from harness.figures.__main__ import main
from harness.figures.catalogue import findings
from harness.results.loading import ROOT
from harness.results.records import Run
from tests.figures.synthetic import CORPUS, CPU, GPU, full_run, timed

CHARTS = {chart.name: chart for chart in findings([full_run(GPU), full_run(CPU)], corpora=[(GPU, CORPUS)])[0].charts}
WITHOUT_FRAMEWORKS = """
import sys
import harness.dashboard.__main__, harness.figures.__main__
assert harness.figures.__main__.main() == 0
assert not {"jax", "torch", "cupy", "numba"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    for facts in (GPU, CPU):
        merge(full_run(facts, experiments=["linear_sde"]), folder)
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_same_bytes_come_from_another_process_with_no_framework_and_other_settings(results, tmp_path):
    options = ["--results", str(results), "--only", "CPU_SDE_Linear", "--out"]
    assert main([*options, str(tmp_path / "first")]) == 0
    (tmp_path / "matplotlibrc").write_text("font.size: 30\naxes.facecolor: red\nsavefig.bbox: tight\n")
    changes = {"PYTHONHASHSEED": "7", "SOURCE_DATE_EPOCH": "1", "MATPLOTLIBRC": str(tmp_path), "LC_ALL": "C"}
    command = [sys.executable, "-c", WITHOUT_FRAMEWORKS, *options, tmp_path / "second"]
    subprocess.run(command, cwd=ROOT, env={**os.environ, **changes}, check=True)

    first = contents(tmp_path / "first")
    assert first == contents(tmp_path / "second")
    for stem in ("CPU_SDE_Linear", f"{CPU.machine}/CPU_SDE_Linear"):
        assert first[f"{stem}.png"].startswith(b"\x89PNG") and first[f"{stem}.pdf"].startswith(b"%PDF")
        assert b"Diffrax" in first[f"{stem}.md"] and b"Diffrax" in first[f"{stem}.tex"]
    assert b"Supported: odefleet beats every peer" in first["CPU_SDE_Linear.caption.tex"]
    assert first["verdicts.md"] in first["findings.md"] and b"| cupy: " in first["summary.md"]


def test_the_csv_and_the_picture_hold_the_stored_numbers(tmp_path):
    run = Run(GPU, [timed("linear_sde", "cupy", 8, (1.0, 2.0, 4.0)), timed("linear_sde", "cupy", 2**23, (8.0,))])
    assert main(["--results", str(merge(run, tmp_path)), "--out", str(tmp_path), "--only", "CPU_SDE_Linear"]) == 0
    rows = csv.DictReader((tmp_path / "CPU_SDE_Linear.csv").read_text(encoding="utf-8").splitlines())
    assert [[row[name] for name in ("x", "y", "y_low", "y_high", "y_unit", "hardware")] for row in rows] == [
        ["8", "2", "1", "4", "s", GPU.gpu],
        ["8388608", "8", "8", "8", "s", GPU.gpu],
    ]
    with drawing.drawn(next(chart for chart in findings([run])[0].charts if chart.name == "CPU_SDE_Linear")) as figure:
        (axes,) = [axes for axes in figure.axes if axes.lines]
        assert axes.lines[0].get_xydata().tolist() == [[8, 2], [2**23, 8]]
        assert axes.collections[0].get_segments()[0].tolist() == [[8, 1], [8, 4]]


def assert_tidy(chart):
    """Panels with their labels, and the legend, stay on the page and off one another. No other text is drawn."""
    with drawing.drawn(chart) as figure:
        renderer = FigureCanvasAgg(figure).get_renderer()
        figure.get_layout_engine().execute(figure)
        boxes = [part.get_tightbbox(renderer) for part in (*figure.axes, *figure.legends)]
        assert not figure.texts and len(figure.axes) == len(chart.drawn)
        for axes in figure.axes:
            ticks = [label.get_window_extent(renderer) for label in axes.get_xticklabels()]
            assert not any(a.overlaps(b) for a, b in itertools.pairwise(ticks))
        assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("name", CHARTS)
def test_nothing_overlaps_or_leaves_the_page(name):
    assert_tidy(CHARTS[name])


def test_a_lone_cell_and_an_awkward_name_are_drawn():
    run = Run(replace(GPU, gpu=r"$\broken{$ GPU"), [timed("lorenz_fixed", "newcomer", 1000, (1.0,))])
    assert_tidy(next(chart for chart in findings([run])[0].charts if chart.name == "Lorenz_unadaptive"))


def test_a_figure_without_data_says_what_to_run_and_removes_the_old_one(tmp_path, capsys):
    (tmp_path / "launches.png").write_text("an older figure")
    assert main(["--results", str(tmp_path), "--out", str(tmp_path), "--only", "launches"]) == 0
    advice = "On a machine with a GPU, run: nox -s bench -- --peers --experiment launches"
    assert advice in capsys.readouterr().out and advice in (tmp_path / "findings.md").read_text(encoding="utf-8")
    assert not (tmp_path / "launches.png").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--results", "no results at"),
        ("--paper-data", "holds none of the paper's timings"),
        ("--only", "the figures are: headline"),
        ("--machine", f"they hold: {GPU.machine}"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(results, tmp_path, capsys, option, message):
    assert main(["--results", str(results), "--out", str(tmp_path / "out"), option, "nowhere"]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
