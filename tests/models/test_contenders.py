"""Anyone's problem against the peers, and anyone's solver."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import harness
import problems
import solvers
from harness.accuracy import standard_for, standard_of, verdict_on
from harness.cli import main
from harness.crosscheck import check
from harness.crosscheck.models import cases_of
from harness.experiments.plan import SUITES, Selection, plan
from harness.experiments.tailored import for_file
from harness.results.loading import ROOT
from harness.workers import contenders
from harness.workers.entrants import Entrant
from harness.workers.session import Session
from problems.own.ensemble import Ensemble
from tests.harness.test_corpus import decay
from tests.peers.support import available, finish

MODELS = """
    import math

    def absorbed(y, t, ka=1.0, ke=0.2):
        return [-ka * y[0], ka * y[0] - ke * y[1] * math.exp(-t / 50) * (2 if y[1] > 99 else 1)]

    problem = ODE(absorbed, {"gut": 1, "blood": 0}, (0, 12))
    plain = dict(problem=problem, params={"ke": np.linspace(0.1, 0.5, 20)}, saveat=np.linspace(0, 12, 5))
    dosed = plain | dict(events={"dose": Event.at([0, 6, 12], lambda t, u: [u[0] + 100, u[1] / 100])})
    dosed["problem"] = ODE(lambda t, u, ke=0.2: [-u[0], u[0] - ke * u[1]], [0, 0], (0, 12))
    refilled = plain | dict(events={"low": Event(lambda t, u: u[0] - 0.1, action=lambda t, u: [1, u[1]], record=2)})
    subjects = dict(
        problem=ODE(lambda t, u, p={"k": 0.3}: -p["k"] * u, [0], (0, 12), outputs={"twice": lambda t, u: 2 * u[0]}),
        params={"p.k": [0.1, 0.2, 0.3]},
        events={"dose": Event.at([[0, 4], [1], [2, 3]], lambda t, u, mg: u + mg, {"mg": [[5, 6], [7], [8, 9]]})},
        saveat=[[1, 4, 9], [2], [2.5, 12]],
        tstops=[[1], [2, 3], [4]],
    )
    thermostat = ODE(
        lambda t, u: [u[1] - u[0], 0], [0, 2], (0, 3),
        events={"off": Event.whenever(lambda t, u: (u[0] > 1) & (u[1] > 0), lambda t, u: [u[0], 0], record=1)},
    )
    rotation = dict(problem=ODE(lambda t, u, w=1.0: 1j * w * u, [1 + 0j], (0, 3)), params={"w": [1, 2]})
    dae = ODE(lambda t, u: [-u[1], u[1] ** 3 + u[1] - u[0]], [2, 1], (0, 2), mass=[1, 0])
    heavy = dict(problem=ODE(lambda t, u, k=1.0: [-k * u[0], u[0]], [1, 0], (0, 2), mass=[[2, 1], [0, 3]]))
    bouncing = dict(
        problem=ODE(lambda t, u, g=9.0, e=0.8: [u[1], -g], [1, 0], (0, 2)),
        params={"g": [8, 9, 10], "e": [0.9, 0.8, 0.85]},
        events={
            "ground": Event(lambda t, u: u[0], action=lambda t, u, e: [u[0], -e * u[1]]),
            "kick": Event.at([0.7], lambda t, u: [u[0], u[1] + 0.1]),
        },
        saveat=[0, 0.3, 0.7, 1.5, 2],
    )
    caught = bouncing | dict(events=bouncing["events"] | {"top": Event(lambda t, u: u[1], direction=-1, terminal=True)})
    fitted = dict(
        problem=ODE(lambda t, u, k=np.array([0.5, 2.0]): -k * u, [1, 2], (0, 1)),
        u0=np.linspace([1, 2], [2, 3], 20),
        saveat=[0.5, 1],
        sensitivities=["k", "u0"],
        summaries={
            "shared": Summary.squares([[0.7, np.nan], [0.6, 0.3]], weights=[1, 2]),
            "own": Summary.squares(np.arange(80).reshape(20, 2, 2)),
        },
    )
    odeint = ODE(lambda y, t: y * (1 - y / 10), [1], (0, 5))
    noisy = dict(
        problem=SDE(lambda t, u: -u, lambda t, u: [0.3], [0], (0, 1)),
        events={"kick": Event.at([[0.25], [0.5]], lambda t, u: u + 1)},
    )
"""


def on_the_kernel(case):
    session = Session("")
    session.start(Entrant("numba", only="cpu"), {})
    session.load(case)
    session.build()
    session.first_run()
    session.download()
    return session.answer(True)


@pytest.mark.parametrize("name", ["subjects", "thermostat", "rotation", "dae", "odeint", "fitted"])
def test_each_kind_of_model_has_an_outside_answer_that_tells_right_from_wrong(write, name):
    write(MODELS)
    (case,) = cases_of([f"model.py:{name}"], quick=False)
    found, standard = on_the_kernel(case), standard_of(case)
    assert standard.judge(found.end, found.ok, found.outputs).reason == ""
    assert "above the limit" in standard.judge(found.end * 1.0001, found.ok).reason
    exact = {"odeint": 10 / (1 + 9 * np.exp(-5)), "thermostat": 2 * np.exp(-3)}
    if name in exact:
        assert standard.reference[0, -1, 0] == pytest.approx(exact[name], rel=1e-10)


def test_a_sweep_takes_the_models_own_objects_to_a_worker(write, capsys):
    write(
        MODELS
        + """
    class Law:
        rate = 2.0
    subjects["problem"] = ODE(lambda t, u, law, k=1.0: -k * law.rate * u, [0], (0, 12))
    subjects["params"] = {"law": Law()}
    """
    )
    assert main(["check", "model.py:subjects", "--grid", "k=0.1,0.2", "--backend", "numba", "--device", "cpu"]) == 0


def test_an_sde_may_give_each_path_its_own_times(write):
    write(MODELS.replace("    noisy = dict(", "    noisy = dict(n=2,"))
    benchmark = problems.get("model.py:noisy")
    inputs, settings = benchmark.extras | benchmark.sweep(8), {"method": "em", "dtype": "float64", "dt": 0.05}
    standard = standard_for(benchmark, inputs, settings)
    ends = solvers.solve(benchmark.problem, **inputs, **settings, backend="numba", device="cpu").u
    assert standard.judge(ends).passed and not standard.judge(ends + 1).passed


def test_check_and_standard_for_keep_a_models_events(write):
    write(MODELS)
    benchmark = problems.get("model.py:dosed")
    inputs, settings = benchmark.sweep(4), dict(benchmark.settings)
    standard, where = standard_for(benchmark, inputs, settings), {"backend": "numba", "device": "cpu"}
    for dropped, passes in (({}, True), ({"events": None}, False)):
        solution = solvers.solve(benchmark.problem, **inputs, **benchmark.extras | dropped, **settings, **where)
        assert standard.judge(solution.u, solution.ok).passed == passes
    (row,) = check(problems=["model.py:dosed"], backends=["numba"], devices=["cpu"])
    assert row.status == "ok"


@pytest.mark.parametrize(
    ("peer", "name"),
    [("scipy", name) for name in ("dosed", "refilled", "subjects", "dae", "caught")]
    + [("cvode", name) for name in ("plain", "dosed", "refilled", "heavy", "bouncing", "caught")]
    + [("heyoka", name) for name in ("dosed", "heavy", "bouncing")]
    + [("diffrax", "caught"), ("torchode", "heavy")]
    + [("diffrax", "dosed"), ("diffrax", "plain"), ("torchdiffeq", "plain"), ("torchode", "plain")],
)
def test_a_peer_solves_a_model_file_with_its_saves_and_events(write, peer, name):
    write(MODELS)
    sweep = for_file(Ensemble.of(f"model.py:{name}"), [3], 3, ["tsit5"] * (name == "heavy"), "float64")[0]
    workload = replace(sweep.workloads[0], n=3)
    solve = available(peer, "cpu").build(
        workload, "cpu", {"processes": 1} if peer in ("scipy", "cvode", "heyoka") else {}
    )
    outcome = finish(solve)
    assert verdict_on(workload, solve.method, outcome)["reason"] == ""


@pytest.mark.parametrize("name", ["J.k", "S0", "[S0]", "c"])
def test_libroadrunner_takes_any_swept_value_of_an_sbml_file(write, capsys, name):
    pytest.importorskip("roadrunner")
    write(decay(), "decay.xml")
    benchmark, values = problems.get("decay.xml:10"), np.array([0.1, 0.5])
    assert benchmark.settings["method"] == "auto"
    standard = standard_for(benchmark, {"params": {name: values}}, benchmark.settings)
    start = {"S0": values, "[S0]": 2 * values}.get(name, 6)
    assert standard.source == "libRoadRunner"
    assert standard.reference[:, 0, 0] == pytest.approx(start * np.exp(-10 * (values if name == "J.k" else 0.03)))


def test_contenders_are_chosen_by_what_they_can_solve(write):
    write(MODELS)
    modules = contenders.known() | contenders.entered([str(ROOT / "examples" / "contender.py")])

    def chosen(**selection):
        tasks = plan(SUITES["default"], Selection(guests=["contender"], modules=modules, **selection), "cpu")
        return [task for task in tasks if task.cell.contender not in solvers.BACKENDS]

    assert {task.experiments for task in chosen()} == {("lorenz_adaptive",)}
    for name, able in (("plain", "torchdiffeq torchode contender diffrax"), ("dosed", "diffrax")):
        tasks = chosen(models=[Ensemble.of(f"model.py:{name}")], peers=True)
        assert {task.cell.contender for task in tasks} == {*able.split(), "scipy", "cvode", "heyoka"}


def test_an_entry_point_enters_a_solver(write, monkeypatch, tmp_path):
    (tmp_path / "theirs-1.0.dist-info").mkdir()
    write("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0", "theirs-1.0.dist-info/METADATA")
    write("[odefleet.contenders]\nquick = their_solver", "theirs-1.0.dist-info/entry_points.txt")
    write("SOLVES = {'stiff', 'adaptive steps'}\ndef solve(task): ...", "their_solver.py")
    monkeypatch.syspath_prepend(tmp_path)
    tasks = plan(SUITES["default"], Selection(contenders=["quick"], modules=contenders.known()), "cpu")
    assert {(task.cell.entrant, task.cell.workload.problem) for task in tasks} == {("quick/cpu", "robertson")}


def test_a_model_file_and_a_solver_file_are_recorded(write, tmp_path):
    write(MODELS)
    shutil.copy(ROOT / "examples" / "contender.py", "mine.py")
    write("def solve(task):\n    return [task.u0 for _ in task.saveat]", "idle.py")
    words = f"bench --problem {tmp_path}/model.py:plain --contender mine.py --contender idle.py --backend numba"
    words += " --device cpu --method tsit5 --sizes 8 --processes 1 --no-check --no-record --checkpoint run"
    assert main(words.split()) == 0
    frame = harness.load_results("run")
    assert set(frame.problem) == {"model.py:plain"} and set(frame.saves) == {5} and len(frame) == 9
    assert frame.groupby("contender").status.agg(set).to_dict() == {"numba": {"ok"}, "mine": {"ok"}, "idle": {"failed"}}
    assert set(frame[frame.rtol == 1e-6].experiments) == {("model.py:plain", "precision_model.py:plain")}
    assert str(tmp_path) not in next(tmp_path.glob("run/*/*")).read_text()
