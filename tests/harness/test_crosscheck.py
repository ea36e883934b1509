import dataclasses
import json
import textwrap

import numpy as np
import pytest

import problems
import solvers
from harness import crosscheck
from harness.accuracy import standard_of
from harness.crosscheck import check, report
from harness.crosscheck.cases import CASES, Case, select_cases
from harness.crosscheck.verdicts import family_of, judge_case, label_of
from harness.workers import contenders
from harness.workers.entrants import Entrant, quick_to_compile
from harness.workers.worker import WorkerLost
from harness.workload import Outcome

QUICK_JAX = Entrant("jax", only="cpu", given_options={"optimize": False})
ON_CPU = [QUICK_JAX, quick_to_compile("torch", "cpu"), quick_to_compile("numba", "cpu")]
FIXED = Case("duffing", "rk4", 1e-2, fixed=True, dense=True).workload


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Runs some code at the start of every worker process."""

    def plant(code):
        (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(code))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return plant


def solve_case(entrant, case, backend=None):
    solve = contenders.load(backend or entrant.contender).build(case, entrant.device, entrant.options)
    solve.upload()
    solve.run()
    return solve.download()


def verdicts(rows):
    return {row.backend: row.status for row in rows}


def test_the_cases_cover_every_method_and_family():
    assert {case.method for case in CASES} == set(solvers.METHODS)
    families = {"explicit", "high-order", "stiff", "DAE", "stochastic"}
    assert {family_of(case.workload) for case in CASES if case.dense} == families
    assert {family_of(case.workload) for case in CASES if case.fixed} == families - {"DAE"}
    assert len({label_of(case.workload) for case in CASES}) == len(CASES)


@pytest.mark.parametrize("name", [*problems.NAMES, "lorenz96:9"])
def test_any_problem_can_be_selected(name):
    assert {case.problem for case in select_cases([name], quick=False)} == {name}
    assert len(select_cases([name], quick=True)) == 1


def test_compiled_torch_gets_few_cases_unless_asked(monkeypatch):
    def counts(**depth):
        check(backends=["torch"], cases=CASES, **depth)
        return {entrant.label: len(cases) for entrant, cases in assigned.pop().items() if cases}

    assigned = []
    monkeypatch.setattr(crosscheck, "start_solves", lambda pool, cases, report: assigned.append(cases) or [])
    monkeypatch.setattr(crosscheck, "standard_of", lambda workload: None)
    monkeypatch.setattr(crosscheck, "judge_case", lambda *_: [])
    eager = {"torch[eager]/cpu": len(CASES), "torch[eager]/cuda": len(CASES)}
    assert counts(quick=True) == eager
    assert counts() == eager | {"torch[compiled]/cpu": 1, "torch[compiled]/cuda": 4}
    assert set(counts(full=True).values()) == {len(CASES)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backends": ["jacks"]}, "backend: unknown name"),
        ({"devices": ["gpu"]}, "device: unknown name"),
        ({"problems": ["lorentz"]}, "did you mean 'lorenz'"),
        ({"jobs": 0}, "jobs"),
        ({"quick": True, "full": True}, "not both"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        check(**arguments)


def test_correct_back_ends_pass_and_the_rest_say_why_not(capsys):
    rows = check(problems=["duffing"], quick=True)
    assert report(rows) == 0
    assert {row.backend for row in rows} == set(solvers.BACKENDS)
    assert all(row.status == "ok" for row in rows if row.device == "cpu")
    output = capsys.readouterr().out
    for row in rows:
        assert (f"{row.error:.1e}" if row.status == "ok" else f"{row.entrant} skipped: {row.reason}") in output
    json.dumps([dataclasses.asdict(row) for row in rows], allow_nan=False)


def test_a_wrong_coefficient_shared_by_all_is_caught_though_they_agree(plant, capsys):
    plant("""
        import dataclasses
        from solvers.methods import METHODS
        right = METHODS["tsit5"]
        METHODS["tsit5"] = dataclasses.replace(right, c=(*right.c[:3], right.c[3] + 1e-5, *right.c[4:]))
    """)
    rows = check(problems=["duffing"], quick=True, backends=["jax", "numba"], devices=["cpu"])
    assert len(rows) == 2
    for row in rows:
        assert row.status == "failed"
        assert "off SciPy DOP853" in row.reason
        assert row.disagreement < row.disagreement_limit
    assert report(rows) == 1
    assert "FAILED" in capsys.readouterr().out


@pytest.mark.parametrize(
    "case", [c.workload for c in CASES if c.problem == "duffing" and not c.fixed], ids=lambda c: c.method
)
def test_a_slip_in_any_adaptive_methods_weights_is_caught(case, monkeypatch):
    right = solvers.METHODS[case.method]
    monkeypatch.setitem(solvers.METHODS, case.method, dataclasses.replace(right, b=(right.b[0] + 1e-4, *right.b[1:])))
    (row,) = judge_case(case, standard_of(case), {ON_CPU[2]: solve_case(ON_CPU[2], case)})
    assert row.status == "failed"


def test_a_wrong_coefficient_in_the_cuda_source_alone_is_caught(kernel_on_host, monkeypatch):
    kernel = quick_to_compile("cupy", "cpu")
    answers = {entrant: solve_case(entrant, FIXED) for entrant in ON_CPU}
    answers[kernel] = solve_case(kernel, FIXED, kernel_on_host["backend"])
    assert set(verdicts(judge_case(FIXED, standard_of(FIXED), answers)).values()) == {"ok"}
    right = solvers.METHODS["rk4"]
    monkeypatch.setitem(solvers.METHODS, "rk4", dataclasses.replace(right, b=(right.b[0] + 1e-9, *right.b[1:])))
    rows = judge_case(
        FIXED, standard_of(FIXED), answers | {kernel: solve_case(kernel, FIXED, kernel_on_host["backend"])}
    )
    assert [row.backend for row in rows if row.status == "failed"] == ["cupy"]


def test_a_fault_in_one_back_end_is_laid_at_its_door():
    """The fault is in one trajectory outside the sample, and far smaller than the method's own error."""
    answers = {entrant: solve_case(entrant, FIXED) for entrant in ON_CPU}
    standard = standard_of(FIXED)
    assert set(verdicts(judge_case(FIXED, standard, answers)).values()) == {"ok"}
    for culprit in ON_CPU:
        u = answers[culprit].end.copy()
        u[65, 2, 1] += 1e-10
        rows = judge_case(FIXED, standard, answers | {culprit: Outcome(u, answers[culprit].ok)})
        assert verdicts(rows) == {e.contender: "failed" if e == culprit else "ok" for e in ON_CPU}
        assert any("trajectory 65 is off the back ends' median" in row.reason for row in rows)


def test_paths_with_the_right_moments_but_other_noise_are_caught():
    case = Case("linear_sde", "em", 2**-6, fixed=True, n=500).workload
    right = solve_case(ON_CPU[1], case)
    rows = judge_case(
        case, standard_of(case), dict.fromkeys(ON_CPU, right) | {ON_CPU[0]: Outcome(right.end[::-1], right.ok)}
    )
    assert verdicts(rows) == {"jax": "failed", "torch": "ok", "numba": "ok"}
    assert rows[0].error <= rows[0].limit


def test_a_wrong_answer_does_not_count_against_the_only_other_one():
    right = solve_case(ON_CPU[1], FIXED)
    for wrong in (
        Outcome(right.end * 1.01, right.ok),
        Outcome(right.end * np.nan, ~right.ok),
        WorkerLost("crashed"),
    ):
        rows = judge_case(FIXED, standard_of(FIXED), {ON_CPU[0]: wrong, ON_CPU[1]: right})
        assert verdicts(rows) == {"jax": "failed", "torch": "ok"}


def test_a_crash_or_a_hang_costs_only_that_back_ends_rows(plant, monkeypatch):
    plant("""
        import os, time, solvers
        prepare = solvers.prepare
        def faulty(problem, *, backend, **arguments):
            if backend == "jax":
                os._exit(7)
            if "HANG" in os.environ:
                time.sleep(600)
            return prepare(problem, backend=backend, **arguments)
        solvers.prepare = faulty
    """)
    rows = check(backends=["jax", "numba"], devices=["cpu"], problems=["linear_sde"], quick=True)
    assert verdicts(rows) == {"jax": "failed", "numba": "ok"}
    assert "exit status 7" in rows[0].reason
    monkeypatch.setenv("HANG", "1")
    rows = check(backends=["numba"], devices=["cpu"], problems=["linear_sde"], quick=True, timeout=3)
    assert "hung" in rows[0].reason


def test_a_check_of_nothing_is_not_a_pass(capsys):
    assert report(check(backends=["cupy"], devices=["cpu"], problems=["lorenz"])) == 1
    assert "cupy/cpu skipped" in capsys.readouterr().out
