import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import problems
from harness.accuracy import scaled_error, standard_for
from problems import linear_sde, reaction_sde
from problems.benchmark import positions, sample_rows
from problems.own.rows import Rows

PUBLISHED = [name for name in problems.NAMES if problems.get(name).published]
SHARED = Path(__file__).parents[3] / "shared/data/ivp_reference.json"


@pytest.mark.parametrize("name", problems.NAMES)
@pytest.mark.parametrize("n", [1, 5, 300])
def test_a_sweep_has_n_trajectories_of_known_parameters(name, n):
    benchmark = problems.get(name)
    inputs = benchmark.sweep(n)
    assert benchmark.name == name
    assert Rows(benchmark.problem, inputs, benchmark.extras).n == n
    assert set(inputs.get("params", {})) <= set(benchmark.problem.parameter_names)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lorentz", "did you mean 'lorenz'"),
        ("lorenz:4", "has one size"),
        ("lorenz96:big", "whole number"),
        ("lorenz96:", "whole number"),
        ("lorenz96:3", "from 4 to"),
        ("neural:0", "from 1 to"),
        ("benchmark", "unknown name"),
    ],
)
def test_a_bad_name_is_explained(name, message):
    with pytest.raises(ValueError, match=message):
        problems.get(name)


def test_an_empty_sweep_is_refused():
    with pytest.raises(ValueError, match="n must be"):
        problems.get("lorenz").sweep(0)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(8, 100_000))
def test_sampled_rows_hold_the_same_values_at_every_size(n):
    points = positions(n)
    assert np.array_equal(points[sample_rows(n)], np.linspace(0, 1, 8))
    assert np.abs(points - np.linspace(0, 1, n)).max() <= 0.5 / (n - 1)
    assert (np.diff(points) > 0).all()


@pytest.mark.parametrize("name", PUBLISHED)
def test_our_reference_solution_reaches_the_published_value(name):
    benchmark = problems.get(name)
    standard = standard_for(benchmark, {"tspan": (0, benchmark.published.t)}, benchmark.settings)
    error = scaled_error(standard.reference[0, 0], benchmark.published.values, benchmark.floor).max()
    assert error < (2e-9 if name == "arenstorf" else 2e-11)  # the orbit closes to about 1e-9 in float64


@pytest.mark.skipif(not SHARED.exists(), reason="no copy of the published values beside the project")
def test_published_values_were_copied_exactly():
    source = json.loads(SHARED.read_text())["problems"]
    names = {"ROBER": "robertson", "VDPOL": "van_der_pol_stiff"}
    for key, entry in source.items():
        benchmark = problems.get(names.get(key, key.lower()))
        assert benchmark.published.values == tuple(map(float, entry["reference"]["values"]))
        assert benchmark.published.t == entry["reference"]["t"]
        assert benchmark.problem.u0.tolist() == entry["y0"]


def test_the_dae_states_the_same_equations_as_its_equivalent():
    benchmark, u = problems.get("robertson_dae"), np.array([0.7, 1e-5, 0.3 - 1e-5])
    residual = benchmark.problem.mass @ benchmark.equivalent.rhs(0, u) - benchmark.problem.rhs(0, u)
    assert residual == pytest.approx(0, abs=1e-15)


def test_van_der_pol_takes_very_uneven_numbers_of_steps():
    benchmark = problems.get("van_der_pol")
    problem = benchmark.problem
    steps = [
        len(solve_ivp(problem.rhs, problem.tspan, problem.u0, args=(mu,), rtol=1e-6, atol=1e-6).t)
        for mu in benchmark.sweep(2)["params"]["mu"]
    ]
    assert steps[1] > 15 * steps[0]


@pytest.mark.parametrize("size", [4, 7])
def test_lorenz96_matches_its_definition(size):
    problem = problems.get(f"lorenz96:{size}").problem
    u = problem.u0
    assert problem.rhs(0, u) == pytest.approx(
        [(u[(i + 1) % size] - u[i - 2]) * u[i - 1] - u[i] + 8 for i in range(size)]
    )


def test_neural_weights_are_seeded():
    params = problems.get("neural:4").problem.params
    assert params["W1"].shape == params["W2"].shape == (4, 4)
    assert params["W1"][0, 0] == 1.764052345967664 / 2  # the first normal of NumPy's legacy stream from seed 0


def test_the_reaction_sweep_is_the_full_grid_at_the_papers_sizes():
    benchmark = problems.get("reaction_sde")
    inputs = benchmark.sweep(benchmark.sizes[0])
    found = zip(*(inputs["params"][name] for name in ("S", "D", *reaction_sde.OTHER_AXES)), strict=True)
    assert list(found) == list(itertools.product((0.1, 100), (0.1, 100), *reaction_sde.OTHER_AXES.values()))
    assert (inputs["u0"] == inputs["params"]["v0"][:, None]).all()


def test_any_other_reaction_sweep_covers_every_axis():
    params = problems.get("reaction_sde").sweep(1000)["params"]
    counts = {name: len(set(values)) for name, values in params.items()}
    assert counts == {"S": 32, "D": 32, "tau": 10, "v0": 8, "hill": 3, "eta": 7}


def test_the_reaction_noise_is_the_chemical_langevin_noise():
    problem, u = problems.get("reaction_sde").problem, np.array([0.3, 0.2, 0.15, 0.1])
    noise = np.array(problem.call("diffusion", 0, u, problem.params)) / problem.params["eta"]
    assert noise.shape == (4, 8)
    assert (noise * np.abs(noise)).sum(axis=1) == pytest.approx(problem.call("drift", 0, u, problem.params))
    assert noise[0, 0] ** 2 == pytest.approx(0.1 + 27 / (27 + 1 + 1))


def test_the_linear_moments_match_their_closed_forms():
    mean, variance = linear_sde.moments(0.5)
    assert mean == pytest.approx(0.1 * 1.75**2)
    assert variance == pytest.approx(0.01 * ((1.75**2 + 0.5e-4) ** 2 - 1.75**4))
    assert np.array(linear_sde.moments(1e-6)) == pytest.approx(np.array(linear_sde.moments(0)), rel=1e-4)
