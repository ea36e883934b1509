"""`check`, `bench` and `doctor` on models of a user's own, with real workers."""

import dataclasses
import re

import numpy as np
import pytest

import solvers
from harness.advice import checks, recommendation
from harness.advice.candidates import Recipe, Result, Timing
from harness.advice.reference import ode_reference
from harness.advice.search import Limits, Search
from harness.advice.study import Study
from harness.advice.trial import Trial
from harness.advice.weak import weak_reference
from harness.cli import diagnosis, main
from harness.crosscheck.entrants import Entrant
from harness.storage.results import ROOT

DOSED = """
    problem = ODE(lambda t, u, k=1.0: -k * u, {"x": 0}, (0, 2))
    job = dict(problem=problem, events={"dose": Event.at([1], lambda t, u: u + 1)})
"""
EAGER = Entrant("torch", "cpu", "eager")  # it has nothing to compile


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
        ("p = ODE(lambda t, u: [u[1], u[0] - u[1]], [1, 1], (0, 1), mass=[1, 0])", "bench model.py", "is a DAE"),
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
    study = Study("model.py", 3)
    write("job = dict(problem=ODE(lambda t, u, k=1: -k * u, [1], (0, 1)), params={'k': np.random.rand(3)})\n#")
    elsewhere = Study.__new__(Study)
    vars(elsewhere).update(study.__getstate__())
    with pytest.raises(ValueError, match="seed its random numbers"):
        elsewhere.confirm_same_model()


def test_the_feature_rows_pass_and_notice_a_wrong_output():
    for case in checks.feature_cases():
        arguments = {**case.inputs(), **case.settings(), "backend_options": EAGER.options}
        solution = solvers.solve(case.benchmark.problem, **arguments, backend="torch", device="cpu")
        found = case.observe(solution)
        assert case.standard().judge(found, solution.ok).reason == "", case.label
        found[..., -1] += 0.2 if case.method == "em" else 1e-5
        assert not case.standard().judge(found, solution.ok).passed, case.label
        for name, field in (("moments", "mean"), ("bands", "keys"), ("histogram", "below")):
            if right := solution.summaries.get(name):
                wrong = {name: dataclasses.replace(right, **{field: getattr(right, field) + 2})}
                with pytest.raises(ValueError, match=f"'{name}' differs from NumPy's"):
                    case.observe(dataclasses.replace(solution, summaries=solution.summaries | wrong))


def test_an_sde_gets_the_longest_step_whose_bias_is_small_enough(write):
    write("problem = SDE(lambda t, u: 2 * u, lambda t, u: 0.01 * u, [1], (0, 1))")
    trial = Trial()
    trial.begin(
        weak_reference(Study("model.py", 10), 0.1, 600), Entrant("numba", "cpu"), Recipe("em", "float64", True), 10
    )
    dt, error, _ = trial.tune(0.1, np.inf, 600)
    bias = 1 - (1 + 2 * dt) ** (1 / dt) / np.exp(2)  # of the mean; the deviation's is 2 dt more
    assert dt in (0.02, 0.01) and bias / 2 < error < 0.1


def test_a_sensitive_trajectory_outside_scipys_sample_decides_the_step(write):
    write("""
        problem = ODE(lambda t, u, k=0: [np.cos(t * np.where(k == 17, 9, 1))], [0], (0, 1))
        job = dict(problem=problem, params={"k": np.arange(50)})
    """)
    reference, tight, trial = ode_reference(Study("model.py:job", 50), 2, 600), Trial(), Trial()
    tight.begin(reference, EAGER, Recipe("tsit5", "float64", False), 50)
    trial.begin(reference, EAGER, Recipe("rk4", "float64", True), 50)
    alone, widened = (trial.tune(1e-4, np.inf, 600, wide)[0] for wide in (None, tight.widen(1e-4)))
    # On this model RK4 is Simpson's rule, whose error is about (9 dt)^4 / 2880 of the answer.
    assert alone >= 0.2 and (9 * widened) ** 4 / 2880 < 1e-4


def test_failures_count_only_where_scipy_succeeds(write):
    write("job = dict(problem=ODE(lambda t, u, k=1: -k * u**3, [1], (0, 9)), params={'k': [0.1, np.nan, 100]})")
    trial = Trial()
    trial.begin(ode_reference(Study("model.py", 3), 2, 600), EAGER, Recipe("euler", "float64", True), 3)
    trial.build(0.5, 3)
    assert trial.first_run() == "2 of 3 trajectories failed (NOT_FINITE)"
    trial.build(0.009, 3)
    assert trial.first_run() == ""


@pytest.fixture
def search(write):
    write(DOSED)
    return Search(ode_reference(Study("model.py:problem", 1000), 1, 600), 1e-4, Limits(1), print)


def result(backend, compiling, *timings, error=1e-5):
    timings = [Timing(size, seconds, 0) for size, seconds in timings]
    return Result(
        Entrant(backend, "cpu"), Recipe("tsit5", "float64", False), 1e-5, error, error < 1e-4, False, compiling, timings
    )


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
