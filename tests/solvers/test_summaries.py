import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from solvers import ODE, SDE, Event, SolverWarning, Summary, solve

WAVE = ODE(lambda t, u, w=1.0: [w * u[1], -w * u[0]], [0, 1], (0, 3))
STILL = ODE(lambda t, y: 0, [0], (0, 1))


@pytest.mark.parametrize("steps", [{"dt": 0.05}, {"rtol": 1e-9, "atol": 1e-11}], ids=["fixed", "adaptive"])
def test_summaries_along_each_path(target, steps):
    summaries = {
        "top": Summary.maximum(lambda t, u: u[0]),
        "low": Summary.minimum(lambda t, u: u[0] + u[1], window=(0.5, 1)),
        "area": Summary.integral(lambda t, u, w: w * u, window=(0.5, 1)),
        "power": Summary.mean(lambda t, u: u[0] ** 2),
    }
    w = np.array([1, 2, np.nan])
    with pytest.warns(SolverWarning):
        sol = solve(WAVE, params={"w": w}, summaries=summaries, **steps, **target)
    expected = {
        "top": [1, 1, np.nan],
        "low": np.minimum(np.sin(w) + np.cos(w), np.sin(w / 2) + np.cos(w / 2)),
        "area": np.stack([np.cos(w / 2) - np.cos(w), np.sin(w) - np.sin(w / 2)], axis=1),
        "power": 0.5 - np.sin(6 * w) / (12 * w),
    }
    for name, values in expected.items():
        assert_allclose(sol.summaries[name], values, atol=1e-7, err_msg=name)
    assert sol.u.shape == (3, 1, 2)


def test_a_terminal_event_ends_the_summaries(kernel_on_host):
    summaries = {
        "top": Summary.maximum(),
        "mean": Summary.mean(lambda t, u: t),
        "late": Summary.mean(lambda t, u: t, (0.25, 2)),
    }
    events = {"half": Event(lambda t, u: u[0] - 0.5, terminal=True)}
    sol = solve(WAVE, summaries=summaries, events=events, rtol=1e-10, **kernel_on_host)
    assert_allclose(sol.summaries["top"], [[0.5, 1]])
    assert_allclose([sol.summaries["mean"][0], sol.summaries["late"][0]], [np.pi / 12, np.pi / 12 + 0.125])


def test_an_integral_leaves_the_noise_alone(kernel_on_host):
    problem, arguments = SDE(lambda t, u: 0, lambda t, u: 1, [0], (0, 1)), {"dt": 0.125, "n": 5, **kernel_on_host}
    paths = solve(problem, saveat=np.arange(9) / 8, **arguments).u[..., 0]
    sol = solve(problem, summaries={"area": Summary.integral(), "top": Summary.maximum()}, **arguments)
    assert_allclose(sol.summaries["area"][:, 0], paths[:, :-1].sum(axis=1) / 8)
    assert_allclose(sol.summaries["top"][:, 0], paths.max(axis=1))


@pytest.mark.parametrize("chunk_size", [None, 400])
def test_statistics_of_the_ensemble_leave_out_failures(target, chunk_size):
    w, saves, levels = np.random.default_rng(0).normal(1, 0.5, 1000), np.array([0.5, 2]), [0, 0.05, 0.5, 1]
    w[::100] = np.nan
    summaries = {
        "moments": Summary.moments(),
        "histogram": Summary.histogram(lambda t, u: u[0], range=(-0.5, 0.9), bins=7),
        "quantiles": Summary.quantiles(levels=levels, relative_error=1e-2),
    }
    arguments = {"saveat": saves, "summaries": summaries, "keep_paths": False, "chunk_size": chunk_size, "dt": 0.01}
    with pytest.warns(SolverWarning, match="10 of 1,000"):
        sol = solve(WAVE, params={"w": w}, **arguments, **target)
    angles = np.outer(w[~np.isnan(w)], saves)
    paths = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    moments, histogram, quantiles = sol.summaries.values()
    assert sol.t.tolist() == [3]
    assert_allclose(sol.u[:, 0, 0], np.sin(3 * w), atol=1e-9)
    assert all((s.left_out == 10).all() and (s.count == 990).all() for s in sol.summaries.values())
    assert_allclose([moments.mean, moments.variance], [paths.mean(axis=0), paths.var(axis=0, ddof=1)], atol=1e-9)
    assert_array_equal(histogram.counts, [np.histogram(x, histogram.edges)[0] for x in paths[..., 0].T])
    assert_array_equal(
        [histogram.below, histogram.above], [(paths[..., 0] < -0.5).sum(0), (paths[..., 0] >= 0.9).sum(0)]
    )
    assert_allclose(quantiles.values, np.quantile(paths, levels, axis=0, method="inverted_cdf"), rtol=1e-2)


@settings(max_examples=40)
@given(st.lists(st.floats(-(2.0**90), 2.0**90, width=32), min_size=2, max_size=30), st.floats(0, 1), st.integers(2, 30))
def test_a_quantile_is_within_its_stated_error(kernel_on_host, values, level, chunk_size):
    summaries = {"q": Summary.quantiles(levels=[level], relative_error=1e-3)}
    sol = solve(STILL, u0=values, dt=1, dtype="float32", summaries=summaries, chunk_size=chunk_size, **kernel_on_host)
    assert_allclose(
        sol.summaries["q"].values.item(), np.quantile(values, level, method="inverted_cdf"), rtol=1e-3, atol=1e-30
    )


def test_a_wrong_summary_is_named():
    with pytest.raises(ValueError, match="must lie within tspan"):
        solve(WAVE, summaries={"s": Summary.integral(window=(2, 4))})
    with pytest.raises(ValueError, match="same saveat"):
        solve(WAVE, tspan=[[0, 1], [0, 2]], summaries={"s": Summary.moments()})
    with pytest.raises(ValueError, match="range"):
        Summary.histogram(range=(1, 1))
    with pytest.raises(ValueError, match="levels"):
        Summary.quantiles(levels=[5, 95])
