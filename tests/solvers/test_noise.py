import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from solvers import SDE, solve
from solvers.methods import philox
from solvers.tracing.graph import given, variable
from solvers.tracing.interpreter import evaluate
from solvers.tracing.operations import BITS

PATHS = 100_000
WIENER = SDE(lambda t, u: [0, 0], lambda t, u: [1, 1], [0, 0], (0, 1))
RELAXING = SDE(lambda t, u: -u, lambda t, u: 1, [1], (0, 1))


def assert_mean(samples, expected):
    assert abs(samples.mean() - expected) < 5 * samples.std() / np.sqrt(samples.size)


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # Random123's kat_vectors
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox_gives_its_published_vectors(counter, key, expected):
    words = [variable(f"word{i}", BITS) for i in range(6)]
    assert evaluate(philox.philox(words[:4], words[4:]), dict(zip(words, counter + key, strict=True))) == expected


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extreme_bits_give_finite_normals(target, monkeypatch, dtype):
    # The trajectory's number stands in for the random words.
    monkeypatch.setattr(philox, "philox", lambda counter, key: [counter[0]] * 4)
    problem = SDE(lambda t, u: [0, 0, 0], lambda t, u: [1, 1, 1.0625], [0, 0, 0], (0, 1))
    zeros, ones = (
        solve(problem, dt=1, first_trajectory=bits, dtype=dtype, **target).u[0, 0] for bits in (0, 2**32 - 1)
    )
    assert_allclose(zeros[:2], [-np.sqrt(66 * np.log(2)), 0], atol=1e-5)
    assert_allclose(ones, 0, atol=1e-3)


def test_the_variance_is_right_after_a_short_last_step(target):
    assert_mean(solve(WIENER, dt=0.3, n=PATHS, saveat=[1], **target).u[:, 0, 0] ** 2, 1)


def test_saves_between_steps_follow_a_brownian_bridge(target):
    saves = np.array([0.02, 0.05, 0.05, 0.1, 0.17, 1])
    paths = solve(WIENER, dt=0.1, n=PATHS, saveat=saves, **target).u[..., 0]
    for i, j in zip(*np.triu_indices(saves.size), strict=True):
        assert_mean(paths[:, i] * paths[:, j], saves[i])
    assert_allclose(paths[:, -1], solve(WIENER, dt=0.1, n=PATHS, saveat=[1], **target).u[:, 0, 0], atol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_noises_are_independent(target, dtype):
    first, second = (solve(WIENER, dt=0.25, n=PATHS, seed=seed, dtype=dtype, **target).u[:, 0] for seed in (7, 8))
    x, y = first.T.astype(float)
    for samples, expected in [(x, 0), (y, 0), (x * x, 1), (y * y, 1), (x**4, 3), (x * y, 0), (x * second[:, 0], 0)]:
        assert_mean(samples, expected)
    assert_mean(x[1:] * x[:-1], 0)
    assert_mean(x[1:] * second[:-1, 0], 0)


@pytest.mark.parametrize(("dtype", "rounding"), [("float32", 2e-5), ("float64", 1e-13)])
def test_a_path_depends_on_its_number_alone(target, kernel_on_host, dtype, rounding):
    arguments = {"dt": 0.01, "seed": 2**40 + 5, "dtype": dtype}
    few, many = (solve(RELAXING, n=n, **arguments, **target).u for n in (8, 1000))
    assert_array_equal(many[:8], few)
    assert_array_equal(solve(RELAXING, n=1000, chunk_size=37, **arguments, **target).u, many)
    assert_array_equal(solve(RELAXING, n=8, first_trajectory=600, **arguments, **target).u, many[600:608])
    assert_allclose(many, solve(RELAXING, n=1000, **arguments, **kernel_on_host).u, atol=rounding)
    assert_mean(many, 0.3660323)
    assert_mean((many - 0.3660323) ** 2, 0.4351861)


def test_general_noise_has_its_covariance(target):
    matrix = np.array([[1, 0, 2, 0, 0.5], [0, 1, -1, 1, 0]])
    x, y = solve(SDE(lambda t, u: [0, 0], lambda t, u: matrix, [0, 0], (0, 1)), dt=0.5, n=PATHS, **target).u[:, 0].T
    for samples, expected in zip([x * x, x * y, y * x, y * y], (matrix @ matrix.T).ravel(), strict=True):
        assert_mean(samples, expected)


@pytest.mark.parametrize(("method", "order"), [("em", 1), ("siea", 2)])
def test_weak_order(kernel_on_host, monkeypatch, method, order):
    # Gauss-Hermite nodes replace the noise, so that a step's expectations have no sampling error. The equation is
    # linear, so its second moment is the product of the steps' own.
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    monkeypatch.setattr(philox, "normals", lambda *_: given("param:z", shared=False))
    problem = SDE(lambda t, u, z=0.0: np.cos(t) * u, lambda t, u: (0.5 + t) * u, [1], (0, 1))
    counts, errors = np.array([64, 128, 256]), []
    for count in counts:
        starts = np.repeat(np.arange(count) / count, nodes.size)
        spans = np.stack([starts, starts + 1 / count], axis=1)
        sol = solve(problem, method=method, dt=1, tspan=spans, params={"z": np.tile(nodes, count)}, **kernel_on_host)
        moment = np.prod(sol.u.reshape(count, -1) ** 2 @ weights / weights.sum())
        errors.append(abs(moment - np.exp(2 * np.sin(1) + (1.5**3 - 0.5**3) / 3)))
    assert_allclose(-np.polyfit(np.log(counts), np.log(errors), 1)[0], order, atol=0.1)


def test_siea_on_every_back_end(target):
    problem = SDE(lambda t, u: [-u[0], u[0]], lambda t, u: np.diag([0.5 * u[0], 1]), [1, 0], (0, 1))
    x, y = solve(problem, method="siea", dt=1 / 16, n=PATHS, **target).u[:, 0].T
    assert_mean(x * x, np.exp(-1.75))
    assert_mean(y, 1 - np.exp(-1))


@pytest.mark.parametrize("diffusion", [lambda t, u: [u[1], 1], lambda t, u: [[1, 1], [0, 1]]])
def test_siea_refuses_noise_that_costs_its_order(diffusion):
    with pytest.raises(ValueError, match="weak order 2 only"):
        solve(SDE(lambda t, u: -u, diffusion, [1, 1], (0, 1)), method="siea", dt=0.1)


@pytest.mark.parametrize("noises", [1, 2])
def test_steps_that_share_a_block_of_words_are_independent(target, noises):
    wiener = SDE(lambda t, u: 0 * u, lambda t, u: np.ones(noises), np.zeros(noises), (0, 22))
    # Saving every step takes them one at a time; otherwise they go a block at a time, from a save that is out of phase.
    paths = solve(wiener, dt=1, n=PATHS // 5, saveat=np.arange(23), **target).u
    assert_allclose(solve(wiener, dt=1, n=PATHS // 5, saveat=[3, 22], **target).u, paths[:, [3, 22]], atol=1e-12)
    increments = np.diff(paths, axis=1).reshape(len(paths), -1)
    for moment, expected in ((increments, 1), (increments**2 - 1, 2)):
        covariance = moment.T @ moment / len(paths) / expected
        assert_allclose(covariance, np.eye(len(covariance)), atol=5 * np.sqrt(14 / len(paths)))
