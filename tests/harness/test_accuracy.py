"""The rule is tried on answers made here with SciPy and NumPy, right and wrong, never on our own solver's."""

import dataclasses
import math
import pickle

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import problems
from harness.accuracy import cache, outside, standard_for
from solvers import ODE, SDE

TIGHT = {"method": "tsit5", "dtype": "float64", "rtol": 1e-8, "atol": 1e-8}
LORENZ = problems.get("lorenz")


def scipy_ends(benchmark, n, rtol, method="RK45", **changed):
    problem, ((name, values),) = benchmark.problem, benchmark.sweep(n)["params"].items()

    def end(value):
        def rhs(t, u):
            return problem.call("rhs", t, u, problem.params | {name: value} | changed)

        return solve_ivp(rhs, problem.tspan, problem.u0, method, **benchmark.tolerance(rtol)).y[:, -1]

    return np.array([end(value) for value in values])


def decay(rate, **changes):
    problem = ODE(lambda t, u: -rate * u, [1.0], (0, 1), **changes)
    return dataclasses.replace(LORENZ, problem=problem, vary=lambda n: {"n": n})


@pytest.mark.parametrize(
    ("name", "method", "rtol"),
    [("lorenz", "RK23", 1e-3), ("lorenz", "DOP853", 1e-9), ("robertson", "Radau", 1e-4), ("hires", "BDF", 1e-5)],
)
def test_other_correct_solvers_pass(name, method, rtol):
    benchmark = problems.get(name)
    standard = standard_for(benchmark, benchmark.sweep(8), TIGHT | benchmark.tolerance(rtol))
    accuracy = pickle.loads(pickle.dumps(standard)).judge(scipy_ends(benchmark, 8, rtol, method))
    assert accuracy.passed
    assert 0 < accuracy.median <= accuracy.worst <= accuracy.limit


def test_a_slightly_different_equation_or_a_looser_tolerance_fails():
    standard = standard_for(LORENZ, LORENZ.sweep(8), TIGHT)
    assert "above the limit" in standard.judge(scipy_ends(LORENZ, 8, 1e-8, beta=2.6666)).reason
    assert "above the limit" in standard.judge(scipy_ends(LORENZ, 8, 1e-6)).reason


@pytest.mark.parametrize("name", ["pleiades", "hires"])
def test_an_answer_without_a_correct_digit_fails_at_any_tolerance(name):
    benchmark = problems.get(name)
    standard = standard_for(benchmark, benchmark.sweep(1), TIGHT | benchmark.tolerance(0.5))
    assert standard.limit > 1
    assert "no correct digit" in standard.judge(np.zeros((1, benchmark.problem.u0.size))).reason


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("rosenbrock23", 2), ("bs3", 3), ("rk4", 4)])
def test_the_fixed_step_limit_has_the_methods_order(method, order):
    coarse, fine = (
        standard_for(problems.get("duffing"), {}, {"method": method, "dtype": "float64", "dt": dt}).limit
        for dt in (0.01, 0.005)
    )
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.15)


def test_one_bad_trajectory_outside_the_sample_fails_the_ensemble():
    standard = standard_for(decay(1.0), {"n": 100}, TIGHT)
    ends = np.full((100, 1), math.exp(-1))
    assert 3 not in standard.rows
    assert standard.judge(ends, np.ones(100, bool)).worst < 1e-13
    assert standard.judge(ends, np.arange(100) != 3).reason == "1 of 100 trajectories failed"
    assert "shape" in standard.judge(ends[:-1]).reason
    ends[3] = np.nan
    assert standard.judge(ends).reason == "1 of 100 trajectories are not finite"


def test_saves_reverse_time_and_a_mass_matrix_match_the_closed_form():
    saves = np.array([1, 0.5, 0.5, 0])
    standard = standard_for(decay(1.0, mass=[2]), {"tspan": (1, 0)}, TIGHT | {"saveat": saves})
    assert standard.judge(np.exp((1 - saves) / 2)[None, :, None]).worst < 1e-12


def test_what_has_no_outside_answer_is_refused():
    index_two = ODE(lambda t, u: [u[1], u[0] - t], [0, 1], (0, 1), mass=[1, 0])
    with pytest.raises(ValueError, match="index is above 1"):
        standard_for(dataclasses.replace(LORENZ, problem=index_two), {}, TIGHT)
    with pytest.raises(ValueError, match="no solution for trajectory 0"):
        standard_for(dataclasses.replace(LORENZ, problem=ODE(lambda t, u: u * u, [1.0], (0, 2))), {}, TIGHT)
    with pytest.raises(ValueError, match="atol is missing"):
        standard_for(LORENZ, {}, TIGHT | {"atol": None})


def test_the_cache_is_keyed_by_content_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("ODEFLEET_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_memory", {})
    for rate in (1.0, 2.0):  # the same code, closing over another value
        assert standard_for(decay(rate), {}, TIGHT).reference == pytest.approx(math.exp(-rate))
    cache._memory.clear()
    with monkeypatch.context() as patch:
        patch.setattr(outside, "Path", None)
        assert standard_for(decay(2.0), {"n": 50}, TIGHT).reference == pytest.approx(math.exp(-2))
    cache._memory.clear()
    for path in tmp_path.rglob("*.npz"):
        path.write_bytes(b"")
    assert standard_for(decay(2.0), {}, TIGHT).reference == pytest.approx(math.exp(-2))


def linear_ends(n, rate=1.5, volatility=0.01, shared=False):
    random, u = np.random.default_rng(5), np.full((n, 3), 0.1)
    for _ in range(256):
        u *= 1 + rate / 256 + volatility / 16 * random.standard_normal(3 if shared else u.shape)
    return u


@pytest.mark.parametrize(
    ("n", "fault", "reason"),
    [
        (1, {}, ""),
        (8, {}, ""),
        (5000, {}, ""),
        (5000, {"rate": 1.49}, "the mean"),
        (5000, {"volatility": 0.011}, "the standard deviation"),
        (5000, {"shared": True}, "the "),
    ],
)
def test_exact_moments(n, fault, reason):
    benchmark = problems.get("linear_sde")
    accuracy = standard_for(benchmark, benchmark.sweep(n), benchmark.settings).judge(linear_ends(n, **fault))
    assert accuracy.reason.startswith(reason)
    assert accuracy.passed == (not reason)


def test_a_second_order_method_may_not_have_eulers_bias():
    benchmark = problems.get("linear_sde")
    standard = standard_for(benchmark, benchmark.sweep(5000), {**benchmark.settings, "method": "siea"})
    assert "the mean" in standard.judge(linear_ends(5000)).reason


@pytest.mark.parametrize(
    ("shift", "spread", "reason"), [(0, 1, ""), (1, 1, "above"), (0, 2.5, "more than"), (0, 0.4, "less than")]
)
@pytest.mark.parametrize("diffusion", [lambda t, u, s: [[0.6 * s, 0.8 * s]], lambda t, u, s: [max(s, 0)]])
def test_ranks_among_replicas(shift, spread, reason, diffusion):
    sigma = np.geomspace(1e-3, 1, 128)
    problem = SDE(lambda t, u: -u, diffusion, [1.0], (0, 1))
    benchmark = dataclasses.replace(problems.get("reaction_sde"), problem=problem)
    standard = standard_for(benchmark, {"params": {"s": sigma}}, {"method": "em", "dtype": "float64", "dt": 0.25})
    deviation = sigma * math.sqrt(0.25 * sum(0.75 ** (2 * k) for k in range(4)))
    ends = 0.75**4 + deviation * (shift + spread * np.random.default_rng(1).standard_normal(128))
    accuracy = standard.judge(ends[:, None])
    assert reason in accuracy.reason
    assert accuracy.passed == (not reason)
