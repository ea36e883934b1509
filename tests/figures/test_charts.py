"""What goes on a figure, and what never does."""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.cli import main as odefleet
from harness.figures import paper, style, tables
from harness.figures.catalogue import findings
from harness.figures.chart import Table
from harness.peers import PEERS
from harness.results.loading import OUR_BACKENDS, ROOT
from harness.results.records import BUSY, Record, Run
from tests.figures.synthetic import CPU, GPU, entry, failure, full_run, timed

RUNS = [full_run(GPU), full_run(CPU)]
FOUND = findings(RUNS)
PAPER_FIGURES = {
    *("Lorenz_unadaptive", "Lorenz_adaptive", "CPU_Lorenz_unadaptive", "CPU_Lorenz_adaptive", "CPU_Rober_adaptive"),
    *("CPU_SDE_Linear", "CPU_SDE_MTK", "Multi_GPU_unadaptive"),
}
ARTIFACTS = ROOT.parent / "shared" / "data" / "paper"


def chart(name, *runs, **more):
    return next(chart for chart in findings(runs, **more)[0].charts if chart.name == name)


def tables_of(found):
    return [*found.summaries.values(), *found.sections.values(), *(c.ratios or c.measurements for c in found.charts)]


def drawn(of):
    return {curve.label: [(p.x, p.y.value) for p in curve.points] for curve in of.panels[0].curves}


def test_a_full_run_fills_every_panel_and_the_gpu_leads():
    main, other = findings(RUNS[::-1])
    assert (main.machine.name, other.machine.name) == (GPU.machine, CPU.machine)
    assert {chart.name for chart in main.charts} > PAPER_FIGURES
    assert all(panel.curves for chart in main.charts for panel in chart.panels)
    assert not {"launches", "crossover"} & {chart.name for chart in other.charts}


def test_an_approach_keeps_one_colour_and_marker_and_a_curve_keeps_one_method_and_device():
    looks = {}
    for chart, panel in ((c, panel) for machine in FOUND for c in machine.charts for panel in c.panels):
        assert len({curve.label for curve in panel.curves}) == len(panel.curves)
        for curve in panel.curves:
            if chart.name == "crossover":  # its curves are ratios between two devices
                continue
            (kind,) = {(t.contender, t.method, t.workload.dtype, t.hardware) for t in (p.source for p in curve.points)}
            looks.setdefault(kind[0], set()).add((curve.look.colour, curve.look.marker))
    assert {len(found) for found in looks.values()} == {1} and set(looks) > set(OUR_BACKENDS)
    assert set(PEERS) <= set(style.APPROACHES)
    assert all(len(set(kind)) == len(style.APPROACHES) for kind in zip(*style.APPROACHES.values(), strict=True))


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(), st.sampled_from([0.02, 0.2, 0.7]))
def test_any_part_of_a_run_gives_figures_and_only_measured_cells_are_drawn(seed, kept):
    chance = random.Random(seed)
    records = [r if chance.random() < 0.8 else failure(r) for r in RUNS[0].records if chance.random() < kept]
    (found,) = findings([replace(RUNS[0], records=records)])
    assert {source.record.status for chart in found.charts for source in chart.sources} <= {"ok"}
    assert len(found.failures.rows) == sum(record.status == "failed" for record in records)
    for table in tables_of(found):
        assert all(len(row) == len(table.headings) for row in table.rows)


def test_the_order_in_which_workers_finished_changes_nothing():
    def text(run):
        (found,) = findings([run])
        return [*map(tables.markdown, tables_of(found)), *map(tables.numbers, found.charts)]

    assert text(RUNS[0]) == text(replace(RUNS[0], records=RUNS[0].records[::-1]))


def test_a_newer_time_or_failure_replaces_a_time_and_a_skip_does_not():
    old = [timed("linear_sde", "cupy", n, 1.0) for n in (8, 32, 128)]
    new = [timed("linear_sde", "cupy", 8, 2.0), failure(old[1]), Record(old[2].cell, "skipped", "", ("linear_sde",))]
    found = chart("CPU_SDE_Linear", Run(GPU, old), Run(replace(GPU, commit="f" * 40, dirty=True), new))
    assert drawn(found) == {"odefleet cupy": [(8, 2.0), (128, 1.0)]}
    assert "not drawn: odefleet cupy (1)" in found.caption and "Commit 12345678, ffffffff with changes" in found.caption


def test_another_method_or_processor_is_named():
    host = replace(GPU, machine="second-host", cpu="Second CPU")
    on_cpu = timed("linear_sde", "numba", 8, 1.0, device="cpu")
    runs = Run(GPU, [on_cpu, timed("linear_sde", "diffrax", 8, 1.0, method_used="heun")]), Run(host, [on_cpu])
    labels = {"Diffrax [heun]", "odefleet numba, Invented Server (16 cores)", "odefleet numba, Second (16 cores)"}
    assert set(drawn(chart("CPU_SDE_Linear", *runs))) == labels


def test_a_result_of_a_workload_that_has_since_changed_is_left_out():
    record = timed("linear_sde", "cupy", 8, 1.0)
    cell = replace(record.cell, workload=replace(record.cell.workload, dtype="float64"))
    assert not chart("CPU_SDE_Linear", Run(GPU, [replace(record, cell=cell)])).sources


def test_work_precision_is_per_trajectory_and_names_another_size():
    ours = timed("precision_lorenz", "cupy", 2**19, 2.0**-10, error=1e-5, error_median=1e-6)
    found = chart("precision_lorenz", Run(GPU, [ours, timed("precision_lorenz", "scipy", 32, 1.0, device="cpu")]))
    assert drawn(found) == {"odefleet cupy": [(1e-6, 2.0**-29)], "SciPy, 32 trajectories on the CPU": [(1e-6, 1 / 32)]}
    assert found.panels[1].curves[0].points[0].x == 1e-5


def test_the_command_that_a_figure_asks_for_is_one_that_the_bench_takes(capsys):
    for command in (chart.supply.partition("Run: nox -s bench -- ")[2] for chart in findings([])[0].charts):
        assert not command or odefleet(["bench", *command.split(), "--device", "cpu", "--list"]) == 0
    assert "torchdiffeq/cpu lorenz rk4" in capsys.readouterr().out


def test_a_caption_names_no_contender_that_its_figure_does_not_plot():
    names = {source.who for chart in FOUND[0].charts for source in chart.sources}
    for chart in FOUND[0].charts:
        said = " ".join([chart.caption, *(verdict.evidence for verdict in chart.verdicts)])
        plotted = " ".join(source.who for source in chart.sources)
        assert [name for name in names if name in said and name not in plotted] == [], chart.name


def test_a_gradient_is_drawn_in_its_own_figures_only():
    with_gradients = {chart.name for chart in FOUND[0].charts if any(t.workload.gradient for t in chart.sources)}
    assert with_gradients == {"gradients", "gradient_cost", "gradient_cost_large"}
    (costs,) = [chart for chart in FOUND[0].charts if chart.name == "gradient_cost"]
    points = [point for panel in costs.panels for point in panel.points]
    from_torch = [point for point in points if point.source.record.cell.variant == "from torch"]
    assert {(point.against.record.cell.contender, point.against.workload.gradient) for point in from_torch} == {
        ("cupy", None)
    }
    assert all(0.9 < point.y.value < 3.2 for point in points if point not in from_torch)


@pytest.mark.parametrize(
    ("cpu", "caveats", "measured", "stays"),
    [
        (f"{CPU.cpu} (AVX2)", (), 3, False),
        (f"{CPU.cpu} (AVX2)", (), 1, True),  # most cells have nothing to replace them
        (f"{CPU.cpu} (AVX2)", (BUSY,), 3, True),
        ("Another Laptop", (), 3, True),
    ],
)
def test_a_machine_is_superseded_by_sound_and_later_results_of_its_twin(cpu, caveats, measured, stays):
    records = [timed("linear_sde", "numba", n, 1.0, device="cpu") for n in (8, 32, 128)]
    twin = replace(CPU, machine="twin", cpu=cpu, commit_date=CPU.commit_date + 1)
    runs = [Run(CPU, records), Run(twin, [replace(record, caveats=caveats) for record in records[:measured]])]
    found = {each.machine.name: each.superseded for each in findings(runs)}
    assert found == ({CPU.machine: [], "twin": []} if stays else {"twin": [CPU.machine]})
    assert findings(runs, main=CPU.machine)[0].machine.name == CPU.machine


@pytest.mark.parametrize(("again", "caveats", "stays"), [(25, (), False), (19, (), True), (25, (BUSY,), True)])
def test_a_broad_and_sound_run_of_later_code_replaces_the_cells_that_it_did_not_reach(again, caveats, stays):
    ours = [timed("linear_sde", "numba", n, 1.0, device="cpu") for n in range(1, 41)]
    others = [timed("linear_sde", name, 8, 1.0, device="cpu") for name in ("diffrax", "my_solver")]
    later = replace(CPU, commit="f" * 40, commit_date=CPU.commit_date + 1)
    runs = [Run(CPU, ours + others), Run(later, [replace(record, caveats=caveats) for record in ours[:again]])]
    models = [entry(str(k), "numba/cpu", 1.0) for k in range(40)]
    corpora = [
        (CPU, [*models, entry("0", "cvode/cpu", 1.0)]),
        (later, [replace(e, caveats=caveats) for e in models[:again]]),
    ]
    (found,) = findings(runs, corpora=corpora)
    expected = 40 if stays else again
    assert Counter(cell.contender for cell in found.machine.cells) == {"numba": expected, "diffrax": 1, "my_solver": 1}
    assert Counter(attempt.contender for attempt in found.corpus.attempts) == {"numba": expected, "cvode": 1}


def test_a_broad_run_of_one_peer_leaves_the_other_peers_alone():
    def cells(name, count):
        return [timed("linear_sde", name, n, 1.0, device="cpu") for n in range(1, count + 1)]

    later = replace(CPU, commit="f" * 40, commit_date=CPU.commit_date + 1)
    (found,) = findings([Run(CPU, cells("diffrax", 40) + cells("scipy", 3)), Run(later, cells("diffrax", 30))])
    assert Counter(cell.contender for cell in found.machine.cells) == {"diffrax": 30, "scipy": 3}


def test_the_functions_are_compared_in_each_precision_with_and_without_approximations():
    (found,) = [chart for chart in FOUND[0].charts if chart.name == "precision_functions"]
    assert [{p.source.workload.dtype for p in panel.points} for panel in found.panels] == [{"float32"}] * 3 + [
        {"float64"}
    ] * 3
    against_cubie = [(row[0], "fast_math" in row[3]) for row in found.ratios.rows if row[4] == "cubie"]
    assert len(set(against_cubie)) == 9 and all("float32" in task for task, fast in against_cubie if fast)


def write(path: Path, text):
    path.parent.mkdir(parents=True)
    path.write_text(text)


def test_the_authors_timings_are_overlaid_in_seconds_with_their_gpu(tmp_path):
    write(tmp_path / "paper_artifacts/data/RTX_5000/JAX/Jax_times_unadaptive.txt", "8\t46.0\n\n32 500")
    found = chart("Lorenz_unadaptive", *RUNS, overlays=paper.load(tmp_path))
    assert drawn(found)["paper: JAX, RTX 5000"] == [(8, 0.046), (32, 0.5)]
    assert "arXiv:2304.06835" in found.caption
    assert found.verdicts == chart("Lorenz_unadaptive", *RUNS).verdicts


@pytest.mark.parametrize("line", ["8", "8 fast", "8 1 2", "8 -1", "8 nan"])
def test_a_bad_line_of_the_authors_is_named(tmp_path, line):
    write(tmp_path / "Julia/CPU/times_adaptive.txt", f"8 1.0\n{line}\n")
    with pytest.raises(ValueError, match=r"times_adaptive\.txt, line 2"):
        paper.load(tmp_path)


@pytest.mark.skipif(not ARTIFACTS.is_dir(), reason="needs a copy of the paper's artifacts")
def test_the_real_artifacts_reach_each_of_the_papers_figures():
    charts = findings(RUNS, paper.load(ARTIFACTS))[0].charts
    overlaid = [(c, p) for c in charts for p in c.panels if any(k.label.startswith("paper: ") for k in p.curves)]
    assert {chart.name for chart, _ in overlaid} == PAPER_FIGURES
    assert drawn(overlaid[0][0])["paper: Julia kernel, Tesla V100"][-1] == pytest.approx((2**23, 0.145316839))
    for chart, panel in (pair for pair in overlaid if pair[0].name.endswith("_adaptive")):
        assert ("own tolerances" if "Rober" in chart.name else "tolerance 1e-8") in panel.title


def test_text_stays_text_in_each_table():
    table = Table(("Name",), [["[a|b](x) <i>_c_ d_e\n$5 & 10% \\input{f} 2²³ 3×"]])
    assert tables.markdown(table).splitlines()[2] == r"| [a\|b\](x) \<i\>\_c\_ d_e \$5 \& 10% \\input{f} 2²³ 3× |"
    assert tables.latex(table).splitlines()[4] == (
        r"{[}a\textbar{}b{]}(x) \textless{}i\textgreater{}\_c\_ d\_e \$5 \& 10\% "
        r"\textbackslash{}input\{f\} 2$^{23}$ 3$\times$ \\"
    )
    run = Run(replace(GPU, gpu="=1+1"), [timed("linear_sde", "cupy", 8, 1.0)])
    assert ",'=1+1," in tables.numbers(chart("CPU_SDE_Linear", run))


def test_latex_tables_are_plain_ascii():
    for found in FOUND:
        for table in tables_of(found):
            assert tables.latex(table).isascii()
        assert all(tables.caption(chart).isascii() for chart in found.charts)


def test_a_long_latex_table_is_split_into_pages_without_losing_a_row():
    text = tables.latex(Table(("Heading",), [[f"row {number} " + "word " * 60] for number in range(50)]))
    assert text.count(r"\begin{tabular}") == text.count("Heading") > 1
    assert all(text.count(f"row {number} ") == 1 for number in range(50))
