"""`check`, `bench` and `doctor` on models of a user's own, with real workers."""

import dataclasses
import pickle
import re
import signal

import numpy as np
import pytest

import solvers
from harness.accuracy import standard_of
from harness.advice import recommendation
from harness.advice.candidates import Recipe, Result, Timing
from harness.advice.goal import goal_for
from harness.advice.search import Limits, Search
from harness.advice.trial import Trial
from harness.cli import diagnosis, main
from harness.crosscheck.models import feature_cases
from harness.results.loading import ROOT
from harness.workers.entrants import Entrant
from harness.workers.pool import Options, open_pool
from harness.workers.session import Session
from problems.own.ensemble import Ensemble

DOSED = """
    problem = ODE(lambda t, u, k=1.0: -k * u, {"x": 0}, (0, 2))
    job = dict(problem=problem, events={"dose": Event.at([1], lambda t, u: u + 1)})
"""
NUMBA = Entrant("numba", only="cpu")


@pytest.fixture
def trial(write):
    """Starts a trial of the CPU kernel in a worker."""
    with open_pool(Options()) as pool, pool.started(NUMBA) as worker:
        yield lambda goal, method, fixed: Trial(goal, Result(NUMBA, Recipe(method, "float64", fixed)), pool, worker)


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (DOSED, "bench model.py:job --quick", "--quick belongs to the suites"),
        (DOSED, "bench model.py:job --results results", "--results belongs to the suites"),
        (DOSED, "bench --error 1e-3", "for one model"),
        (DOSED, "bench model.py:job --method em", "none of these solves an ODE"),
        (DOSED, "bench model.py:job --grid K=1:2:3 --grid kk=1,2", "kk"),
        (DOSED, "check lorenz model.py:job --set k=2", "for one model"),
        ("p = ODE(lambda t, u, k: u, [1], (0, 1))", "bench model.py", "--set k=VALUE"),
        ("p = ODE(lambda t, u: [u[0], u[0]], [1], (0, 1))", "check model.py", "returned 2 values"),
        ("p = ODE(lambda t, u: v, [1], (0, 1))", "check model.py", "line 2"),
        ("p = ODE(lambda t, u: u * np.nan, [1], (0, 1))", "bench model.py", "SciPy solves none"),
        ("p = ODE(lambda t, u: [u[1], u[0] - t], [0, 1], (0, 1), mass=[1, 0])", "bench model.py", "index is above 1"),
        ("p = ODE(lambda y, x: y * (1 - y / 10), [1], (0, 5))", "check model.py", "add tfirst=False"),
        (DOSED, "bench --problem model.py:job --method rk4", "can be recorded with"),
        (DOSED, "bench --problem model.py:job --contender solver.py", "give a .py file that exists"),
        (DOSED, "check model.py:job --contender model.py", "must define solve(task)"),
    ],
)
def test_bad_input_is_refused_before_any_work(write, capsys, text, words, message):
    write(text)
    assert main(words.split()) == 2 and message in capsys.readouterr().err


def test_the_recommended_line_meets_the_error(write, capsys, tmp_path):
    write(DOSED)
    for name in ("problems.py", "solvers.py"):
        write("x = 1", name)
    stored = sorted(ROOT.glob("results/**/*"))
    words = "bench model.py:job --grid k=1:5:600 --error 1e-6 --backend numba --device cpu --method bs3 --dtype float64"
    assert main(words.split()) == 0
    printed = capsys.readouterr().out
    assert "the worst of 600 trajectories" in printed
    assert "count of dose" in printed and "odefleet solve model.py:job --grid k=1:5:600 --backend numba" in printed
    assert stored == sorted(ROOT.glob("results/**/*")) and not (tmp_path / "results").exists()

    k = np.linspace(1, 5, 600)
    names = {"solve": solvers.solve, "params": {"k": k}}
    exec((tmp_path / "model.py").read_text(), names)
    end = eval(re.findall(r"solve\(.*", printed)[-1], names).u[:, -1, 0]
    assert 1e-8 < (abs(end - np.exp(-k)) / (0.1 + np.exp(-k))).max() < 1e-6  # and no tighter than it needs to be


def test_check_takes_a_model_to_the_workers(write, capsys):
    write(DOSED)
    assert (
        main(
            ["check", "model.py:job", "--sample", "k=uniform:1:2", "-n", "1e9", "--backend", "numba", "--device", "cpu"]
        )
        == 0
    )
    assert "1 passed, 0 failed" in capsys.readouterr().out


def test_a_model_that_changes_between_loads_is_refused(write):
    write("job = dict(problem=ODE(lambda t, u, k=1: -k * u, [1], (0, 1)), params={'k': np.random.rand(3)})")
    sent = pickle.dumps(Ensemble("model.py", 3))
    write("job = dict(problem=ODE(lambda t, u, k=1: -k * u, [1], (0, 1)), params={'k': np.random.rand(3)})\n#")
    with pytest.raises(ValueError, match="seed its random numbers"):
        _ = pickle.loads(sent).benchmark


def test_the_feature_rows_pass_and_notice_a_wrong_output():
    session = Session("")
    session.start(Entrant("numba", only="cpu"), {})
    for case in feature_cases():
        session.load(case)
        session.build()
        session.first_run()
        session.download()
        found, standard, solution = session.answer(True), standard_of(case), session.solve.solution
        assert standard.judge(found.end, found.ok, found.outputs).reason == "", case.label
        for name in found.outputs.keys() & standard.floors.keys():
            wrong = found.outputs | {name: found.outputs[name] + (0.5 if case.method == "em" else 1e-4)}
            assert not standard.judge(wrong["states"], found.ok, wrong).passed, (case.label, name)
        for name, field in (("moments", "mean"), ("bands", "keys"), ("histogram", "below")):
            if right := solution.summaries.get(name):
                wrong = {name: dataclasses.replace(right, **{field: getattr(right, field) + 2})}
                session.solve.solution = dataclasses.replace(solution, summaries=solution.summaries | wrong)
                with pytest.raises(ValueError, match=f"'{name}' differs from NumPy's"):
                    session.answer(True)


def test_an_sde_gets_the_longest_step_whose_bias_is_small_enough(write, trial):
    write("problem = SDE(lambda t, u: 2 * u, lambda t, u: 0.01 * u, [1], (0, 1))")
    euler = trial(goal_for(Ensemble("model.py", 10), 0.1, 600), "em", True)
    euler.tune(np.inf, 600)
    dt, error = euler.result.step, euler.result.error
    bias = 1 - (1 + 2 * dt) ** (1 / dt) / np.exp(2)  # of the mean; the deviation's is 2 dt more
    assert dt in (0.02, 0.01) and bias / 2 < error < 0.1


def test_a_sensitive_trajectory_outside_scipys_sample_decides_the_step(write, trial):
    write("""
        problem = ODE(lambda t, u, k=0: [np.cos(t * np.where(k == 17, 9, 1))], [0], (0, 1))
        job = dict(problem=problem, params={"k": np.arange(50)})
    """)
    goal, steps = goal_for(Ensemble("model.py:job", 50), 1e-4, 600, rows=2), []
    for wide in (None, trial(goal, "tsit5", False).widen()):
        simpson = trial(goal, "rk4", True)
        simpson.tune(np.inf, 600, wide)
        steps.append(simpson.result.step)
    alone, widened = steps
    # On this model RK4 is Simpson's rule, whose error is about (9 dt)^4 / 2880 of the answer.
    assert alone >= 0.2 and (9 * widened) ** 4 / 2880 < 1e-4


def test_failures_count_only_where_scipy_succeeds(write, trial):
    write("job = dict(problem=ODE(lambda t, u, k=1: -k * u**3, [1], (0, 9)), params={'k': [0.1, np.nan, 100]})")
    goal = goal_for(Ensemble("model.py", 3), 1e-4, 600, rows=2)
    for step, failure in ((0.5, "2 of 3 trajectories failed (NOT_FINITE)"), (0.009, "")):
        euler = trial(goal, "euler", True)
        euler.result.step = step
        euler.time(3)
        assert euler.result.failure == failure


@pytest.mark.parametrize("words", ["check lorenz --quick", "bench --quick", "bench lorenz"])
def test_a_system_without_workers_is_told_so(words, monkeypatch, capsys):
    monkeypatch.delattr(signal, "SIGSTOP")
    assert main(words.split()) == 2 and "Windows lacks; use WSL" in capsys.readouterr().err


@pytest.fixture
def search(write):
    write(DOSED)
    return Search(goal_for(Ensemble("model.py:problem", 1000), 1e-4, 600), Limits(), Options(modules={}), print)


def result(backend, compiling, *timings, error=1e-5):
    timings = [Timing(size, seconds, 0) for size, seconds in timings]
    return Result(
        Entrant(backend, only="cpu"),
        Recipe("tsit5", "float64", False),
        1e-5,
        error,
        error < 1e-4,
        False,
        compiling,
        timings,
    )


def test_fast_math_is_tried_for_a_float32_kernel_on_a_gpu_and_named_in_the_call(search, capsys):
    plain = result("cupy", 1, (1000, 1.0))
    single = dataclasses.replace(plain, entrant=Entrant("cupy", only="cuda"), recipe=Recipe("tsit5", "float32", False))
    search.results = [plain]
    assert search._fast_math() == []
    search.results = [plain, single]
    ((tried, _),) = search._fast_math()
    search.results.append(dataclasses.replace(single, entrant=tried.entrant, timings=[Timing(1000, 0.5, 0)]))
    assert recommendation.recommend(search, []) == 0
    assert 'backend_options={"fast_math": True}' in capsys.readouterr().out


def test_compiling_counts_for_one_solve_and_not_for_many(search, capsys):
    search.results = [
        result("numba", 10, (1000, 1.0)),
        result("jax", 1, (100, 0.4), (500, 1.6)),
        result("cupy", 0, (1000, 0.1), error=1e-3),
    ]
    assert recommendation.recommend(search, []) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert re.search(r"repeated solves: numba.* about 5 solves.*Recommendation: jax.* takes ~4.1 s", printed)
    assert "cupy" not in printed


def test_nothing_is_recommended_that_misses_the_error(search, capsys):
    search.results = [result("numba", 1, error=3e-3), result("jax", 1, error=2e-3)]
    assert recommendation.recommend(search, []) == 1
    printed = " ".join(capsys.readouterr().out.split())
    assert "The closest is jax" in printed and "--error 4e-03" in printed and "solve(" not in printed


def test_an_error_below_the_references_own_gets_no_recommendation(write, capsys):
    write("p = ODE(lambda t, u: [9 * (u[1] - u[0]), u[0] * (99 - u[2]) - u[1], u[0] * u[1] - u[2]], [1, 0, 0], (0, 5))")
    assert main(["bench", "model.py", "--error", "1e-13"]) == 1
    assert "reference itself is only good to" in " ".join(capsys.readouterr().out.split())


def test_doctor_tells_what_works_from_what_is_missing_or_broken(write, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(solvers, "BACKENDS", ("numba",))
    monkeypatch.setattr(diagnosis, "PEERS", ())
    monkeypatch.setattr(diagnosis, "FEATURES", {"plots": ("matplotlib", "figures")})
    write("raise ModuleNotFoundError", "matplotlib.py")
    assert main(["doctor"]) == 0
    assert re.search(r"yes numba/cpu .*no  plots .*the extra figures", capsys.readouterr().out, re.DOTALL)
    write("import os\nos._exit(3)", "matplotlib.py")
    monkeypatch.setattr(solvers, "BACKENDS", ())
    assert main(["doctor"]) == 1 and "broken: crashed with exit status 3" in capsys.readouterr().out
