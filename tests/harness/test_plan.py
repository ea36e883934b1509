from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import solvers
from harness.dashboard.history import tracks
from harness.experiments import EXPERIMENTS, VARIANTS
from harness.experiments.plan import SUITES, Selection, plan
from harness.peers import PEERS
from harness.workload import Workload

EVERYTHING = plan(SUITES["all"], Selection(), "cuda")


def cells(suite="default", device="cpu", **selection):
    return [task.cell for task in plan(SUITES[suite], Selection(**selection), device)]


def test_every_declared_name_exists():
    for experiment in EXPERIMENTS.values():
        for workload in experiment.workloads:
            assert solvers.METHODS[workload.method].family == workload.benchmark.family
        for entrant in experiment.entrants:
            assert entrant.contender in (*solvers.BACKENDS, *PEERS)
            assert entrant.variant == "default" or (entrant.contender, entrant.variant) in VARIANTS


def test_a_shared_cell_is_measured_once_for_all_its_experiments():
    assert max(Counter(task.cell for task in EVERYTHING).values()) == 1
    (task,) = (t for t in EVERYTHING if t.cell.entrant == "jax/cuda" and t.count_launches)
    assert task.experiments == ("lorenz_fixed", "ladder", "jit_order", "launches")
    assert {name for task in EVERYTHING for name in task.experiments} == set(EXPERIMENTS)


def test_a_variant_is_measured_only_where_it_differs():
    variants = {t.cell.variant: set() for t in EVERYTHING}
    for cell in (task.cell for task in EVERYTHING):
        variants[cell.variant].add((cell.workload.problem, cell.workload.dtype))
    assert variants["fast_math"] == {(name, "float32") for name in ("hodgkin_huxley", "kuramoto", "repressilator")}
    assert variants["shared state"] == {("pleiades", "float64")}


def test_a_size_that_another_experiment_fixes_stays_out_of_the_sweep():
    assert {task.experiments for task in EVERYTHING if task.cell.workload.n > 2**23} == {("tenfold",)}


def test_the_paper_suite_has_the_papers_sizes_on_the_gpu_and_its_cpu():
    found = cells("paper", "cuda", experiments=["lorenz_fixed"])
    for entrant in ("cupy/cuda", "numba/cuda", "jax/cuda", "torch/cuda", "numba/cpu", "diffrax/cuda"):
        assert [c.workload.n for c in found if c.entrant == entrant] == [8 * 4**k for k in range(11)]


def test_a_cpu_run_plans_nothing_for_a_gpu_unless_asked():
    assert {c.device for c in cells("all")} == {"cpu"}
    assert "cupy" not in {c.contender for c in cells("all")}
    assert {c.entrant for c in cells(contenders=["cupy"])} == {"cupy/cpu"}  # which is then skipped, with its reason


def test_selection_by_back_end_problem_and_size():
    (cell,) = cells(contenders=["jax"], problems=["robertson"], sizes=[1000])
    assert (cell.contender, cell.workload.problem, cell.workload.n) == ("jax", "robertson", 1000)
    assert max(c.workload.n for c in cells("all", "cuda", max_size=5000)) == 2048
    assert not {c.contender for c in cells()} & set(PEERS)
    assert "diffrax" in {c.contender for c in cells(peers=True)}


def test_a_problem_outside_the_suite_gets_its_own_settings():
    found = cells(problems=["arenstorf"], contenders=["numba"])
    assert found and all(c.workload.benchmark.settings.items() <= c.workload.settings().items() for c in found)


def test_uneven_ensembles_hold_the_same_values():
    uniform, ordered, shuffled = (
        replace(workload, n=100).inputs()["params"]["mu"] for workload in EXPERIMENTS["uneven"].workloads
    )
    assert (np.diff(ordered) > 0).all() and not (np.diff(shuffled) > 0).all()
    assert np.array_equal(np.sort(shuffled), ordered)
    assert np.ptp(uniform) == 0 and uniform[0] == pytest.approx(ordered.mean())


@pytest.mark.parametrize("wrong", [{"n": 0}, {"rtol": 1e-3, "atol": 1e-3}, {"dt": None}, {"ensemble": "sorted"}])
def test_a_contradictory_workload_is_refused(wrong):
    with pytest.raises(ValueError):
        Workload(**{"problem": "lorenz", "method": "rk4", "dtype": "float32", "n": 8, "dt": 0.1, **wrong})


def test_no_two_cells_share_a_place_in_asvs_grid():
    for track in tracks.tracks_of([]).values():
        assert all(list(parameters) == list(track.grid) for parameters in track.places.values())
        assert len({tuple(parameters.values()) for parameters in track.places.values()}) == len(track.places)
