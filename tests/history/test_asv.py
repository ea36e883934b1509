"""asv's own commands measure the commits that they name."""

import pytest

import odefleet
from harness.dashboard.history import revisions, tracks

LATENCY = "suite.lorenz_fixed.track_latency"


def stored(folder):
    table = odefleet.load_results(folder)
    return dict(zip(table.commit, table.seconds_min, strict=True))


def test_a_range_measures_each_commit_and_not_the_working_tree(project):
    first, second, third = (project.commit(seconds) for seconds in (1, 2, 3))
    project.edit(99)
    done = project.asv("run", f"{first}..HEAD")
    assert done.returncode == 0, done.stdout + done.stderr
    assert stored(project.root / "results") == {second: 2, third: 3}
    assert "1.50" in project.asv("compare", second, third).stdout


def test_continuous_fails_on_a_slowdown_and_an_unchecked_run_replaces_nothing(project):
    fast, slow = project.commit(1), project.commit(2)
    done = project.asv("continuous", fast, slow, "-b", LATENCY)
    assert done.returncode == 1 and "PERFORMANCE DECREASED" in done.stdout, done.stdout + done.stderr
    assert "bench --experiment=lorenz_fixed --sizes=8\n" in done.stdout

    files = {path: path.read_bytes() for path in (project.root / "results").rglob("*.json*")}
    done = project.asv("continuous", slow, fast, "-b", LATENCY, options="--no-check")
    assert "without the cross-check" in done.stdout and "PERFORMANCE INCREASED" in done.stdout
    assert files == {path: path.read_bytes() for path in (project.root / "results").rglob("*.json*")}


def test_find_names_the_commit_that_slowed_down_and_passes_over_a_broken_one(project):
    commits = [project.commit(seconds) for seconds in (1, 1, 5, "broken", 5, 5, 5)]
    done = project.asv("find", "--skip-save", "HEAD", LATENCY)
    assert f"Greatest regression found: {commits[2][:8]}" in done.stdout, done.stdout + done.stderr
    assert f"bench measured nothing at {commits[3][:8]}" in done.stdout
    assert not stored(project.root / "results")


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ([], ["--experiment=lorenz_rk4", "--backend=numba", "--sizes=32", "--device=cpu"]),
        (["--backend", "jax", "--sizes=8", "--device", "cuda"], ["--experiment=lorenz_rk4"]),
    ],
)
def test_a_selection_narrows_what_the_options_leave_open(given, added):
    known, name = tracks.tracks_of([]), "suite.lorenz_rk4.track_error"
    cells = [cell for cell in known[name].places if (cell.entrant, cell.workload.n) == ("numba/cpu", 32)]
    assert revisions.narrowed(given, {name: cells}, known) == given + added
