"""The outside answers for gradients, and the contenders that are held to them."""

from dataclasses import replace

import numpy as np
import pytest

from harness.accuracy import standard_of, verdict_on
from harness.crosscheck.models import gradient_cases
from harness.crosscheck.verdicts import judge_case
from harness.experiments import EXPERIMENTS
from harness.workers import contenders
from harness.workers.entrants import Entrant
from harness.workload import Workload
from tests.peers.support import available, finish

NEURAL = Workload("neural:2", "tsit5", "float64", 3, rtol=1e-8, atol=1e-8).differentiated()


@pytest.fixture(scope="module")
def cases():
    return {case.problem: case for case in gradient_cases()}


def on_the_kernel(workload, **options):
    return finish(contenders.load("numba").build(workload, "cpu", options))


def test_the_experiment_counts_its_parameters_right():
    timed = [workload for workload in EXPERIMENTS["gradients"].workloads if workload.gradient]
    assert [workload.differentiated() for workload in timed] == timed and NEURAL.gradient == 4 + 2 + 4 + 1


@pytest.mark.parametrize(("name", "caller"), [("absorption", "jax"), ("rebound", "torch")])
def test_closed_forms_differences_and_the_kernel_agree(cases, name, caller):
    case = replace(cases[name], n=2)
    exact, found = standard_of(case), on_the_kernel(case, caller=caller)
    by_differences = standard_of(replace(case, source=case.source.changed(closed_form=None)))
    assert (exact.source, by_differences.source) == ("the closed form", "differences of SciPy DOP853")
    for standard in (exact, by_differences):
        assert standard.judge(found.end, found.ok, found.outputs).worst < 1e-7


def test_a_slip_in_any_gradient_is_caught():
    found, standard = on_the_kernel(NEURAL), standard_of(NEURAL)
    assert standard.judge(found.end, found.ok, found.outputs).passed and len(found.outputs) == 4
    for name, right in found.outputs.items():
        for wrong in (right * 1.0001, right * np.nan):
            assert name in standard.judge(found.end, found.ok, found.outputs | {name: wrong}).reason
    assert "missing" in standard.judge(found.end, found.ok).reason
    assert "in the states" in standard.judge(found.end * 1.001, found.ok, found.outputs).reason


def test_a_slip_that_the_directions_miss_is_outvoted():
    right, standard, name = on_the_kernel(NEURAL), standard_of(NEURAL), "gradient by W1"
    unseen = np.linalg.svd(standard.directions[name])[2][-1].reshape(2, 2)
    wrong = replace(right, outputs=right.outputs | {name: right.outputs[name] + 1e-3 * unseen})
    answers = {Entrant(x, only="cpu"): right for x in ("numba", "diffrax")} | {Entrant("jax", only="cpu"): wrong}
    assert [row.status for row in judge_case(NEURAL, standard, answers)] == ["ok", "ok", "failed"]


@pytest.mark.parametrize("peer", ["diffrax", "torchode", "gradsolve"])
def test_a_peer_reaches_the_outside_gradient(peer):
    solve = available(peer, "cpu").build(NEURAL, "cpu", {})
    assert verdict_on(NEURAL, solve.method, finish(solve))["reason"] == ""


def test_the_others_say_that_they_take_no_part(cases):
    assert "gradients" in contenders.why_unsupported("scipy", NEURAL)
    assert "only the catalogue" in contenders.why_unsupported("diffrax", cases["absorption"])
