"""Each method exists once, so its order is fitted on one engine; then every back end must agree with that one."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from solvers import METHODS, ODE, SolverWarning, Status, solve

DETERMINISTIC = [name for name, method in METHODS.items() if method.family != "stochastic"]
STIFF = [name for name, method in METHODS.items() if method.family == "stiff"]
DENSE_ORDERS = {"euler": 1, "rk4": 3, "bs3": 3, "dp5": 4, "tsit5": 4, "vern7": 6, "vern9": 9}
DENSE_ORDERS |= {"rosenbrock23": 2, "rodas4": 3, "rodas5p": 4}


def exact(t):
    return np.stack([np.exp(np.sin(t * t)), np.exp(np.cos(t * t))], axis=-1)


def fehlberg(t, u):
    """Fehlberg's test problem: nonlinear and not autonomous."""
    return [2 * t * u[0] * np.log(u[1]), -2 * t * u[1] * np.log(u[0])]


def slope(steps, errors):
    return np.polyfit(np.log(steps), np.log(errors), 1)[0]


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_order_of_convergence(kernel_on_host, name):
    order, saves = METHODS[name].order, np.linspace(1, 4, 4)
    steps = {9: 1 / 16, 7: 1 / 48, 5: 1 / 256, 1: 2**-14}.get(order, 1 / 1024) / np.array([1, 1.5, 2])
    problem = ODE(fehlberg, exact(0.0), (0, 4))
    errors = [
        abs(solve(problem, method=name, dt=h, saveat=saves, **kernel_on_host).u[0] - exact(saves)).max() for h in steps
    ]
    assert order - 0.3 < slope(steps, errors) < order + 1.2


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_order_of_the_dense_output(kernel_on_host, name):
    order, errors = DENSE_ORDERS[name], []
    steps = {9: 0.2, 6: 0.08}.get(order, 0.01) / np.array([1, 1.5, 2])
    for h in steps:
        saves = 1.5 + h * np.array([0.2, 0.5, 0.7])
        sol = solve(ODE(fehlberg, exact(1.5), (1.5, 1.5 + h)), method=name, dt=h, saveat=saves, **kernel_on_host)
        errors.append(abs(sol.u[0] - exact(saves)).max())
    assert slope(steps, errors) > order + 1 - 0.35  # the error of one step


@pytest.mark.parametrize("name", [name for name in DETERMINISTIC if METHODS[name].adaptive])
def test_the_error_estimate_has_its_order(kernel_on_host, name):
    problem, tolerances = (
        ODE(fehlberg, exact(0.0), (0, 6)),
        np.array([1e-7, 1e-11 if METHODS[name].order > 3 else 1e-9]),
    )
    sols = [solve(problem, method=name, rtol=tol, atol=tol, **kernel_on_host) for tol in tolerances]
    assert_allclose(
        -1 / slope(tolerances, [sol.n_accepted[0] for sol in sols]), METHODS[name].error_order + 1, rtol=0.15
    )


@pytest.mark.parametrize("name", ["bs3", "vern7", "rodas4"])
def test_back_ends_agree_to_rounding(target, kernel_on_host, name):
    problem, arguments = ODE(fehlberg, exact(0.0), (0, 2)), {"method": name, "dt": 0.07, "saveat": [0.1, 1.234, 2]}
    assert_allclose(
        solve(problem, **arguments, **target).u, solve(problem, **arguments, **kernel_on_host).u, rtol=1e-12
    )


def test_high_order_dense_output_keeps_its_digits_in_float32(kernel_on_host):
    saves = np.linspace(0, 2, 50)
    sol = solve(
        ODE(fehlberg, exact(0.0), (0, 2)), method="vern9", dt=0.1, saveat=saves, dtype="float32", **kernel_on_host
    )
    assert_allclose(sol.u[0], exact(saves), rtol=2e-5)


def test_the_coefficients_are_the_published_ones():
    path = Path(__file__).parents[3] / "shared/data/tableaus.json"
    if not path.exists():
        pytest.skip("needs the shared data")
    compared = 0
    for name, table in json.loads(path.read_text())["methods"].items():
        if "b" in table and name.lower() in METHODS:
            for key in "be":
                assert_allclose(
                    np.array(getattr(METHODS[name.lower()], key), float), np.array(table[key], float), atol=1e-15
                )
            compared += 1
    assert compared == 8


def test_derivatives_stay_finite_where_the_model_is_guarded(target):
    def guarded(t, u):
        return [
            1 - np.sqrt(max(u[0], 0)),
            -(u[1] * np.log(u[1]) if u[1] > 0 else 0),
            u[0] ** 2.7 - np.hypot(u[1], u[2]),
        ]

    sol = solve(ODE(guarded, [0, 0, 0], (0, 1)), method="rodas5p", rtol=1e-8, **target)
    assert_allclose(sol.u[0, 0], solve_ivp(guarded, (0, 1), [0, 0, 0], rtol=1e-11, atol=1e-13).y[:, -1], atol=1e-7)


@pytest.mark.parametrize(
    ("vanishing", "x"),
    [
        (lambda x: np.exp(-np.exp(x)), 800),
        (lambda x: 1 / (1 + np.exp(x)), 800),
        (lambda x: 1 / (1 + 2 / x), 0),
        (lambda x: 1 / (1 + 2 / (x - 1)), 1),
        (lambda x: np.exp(-1 / (x - 1) ** 2), 1),
        (lambda x: x / (1 + np.sqrt(x)), 0),
    ],
)
def test_the_jacobian_stays_finite_where_the_model_takes_in_an_infinity(kernel, vanishing, x):
    sol = solve(ODE(lambda t, u: [0, vanishing(u[0]) - u[1]], [x, 1], (0, 1)), method="rodas5p", **kernel)
    assert_allclose(sol.u[0, 0], [x, np.exp(-1)], rtol=1e-5)


def test_a_bad_pivot_never_gives_a_wrong_answer(target):
    # With this step, the first pivot of a regular matrix cancels.
    matrix = np.array([[4 + 1e-13, 3], [-9, -8]])
    problem = ODE(lambda t, u: matrix @ u, [1, 1], (0, 1))
    with warnings.catch_warnings(action="ignore", category=SolverWarning):
        sol = solve(problem, method="rodas4", dt=1, **target)
    if sol.ok[0]:  # with row exchanges
        nearby = solve(problem, method="rodas4", dt=1 + 1e-9, tspan=(0, 1 + 1e-9), **target)
        assert_allclose(sol.u, nearby.u, rtol=1e-7)
    else:
        assert sol.status[0] == Status.BAD_PIVOT
        assert np.isnan(sol.u).all()
    reference = solve_ivp(problem.rhs, (0, 1), [1, 1], rtol=1e-11, atol=1e-12).y[:, -1]
    assert_allclose(solve(problem, method="rodas4", first_step=1, **target).u[0, 0], reference, rtol=1e-5)


@pytest.mark.parametrize("name", ["tsit5", "rodas5p"])
def test_a_regular_mass_matrix(kernel_on_host, name):
    mass = np.array([[0, 2], [3, 1]])
    sol = solve(ODE(lambda t, u: mass @ fehlberg(t, u), exact(0.0), (0, 2), mass=mass), method=name, **kernel_on_host)
    assert_allclose(sol.u[0, 0], exact(2.0), rtol=1e-5)


def circle(t, u):
    """x = sin t and y = cos t, with the constraint first and mixed into the differential equation."""
    x, y = u
    return [x * x + y * y - 1 + 2 * y, y]


CIRCLE = ODE(circle, [0, 1], (0, 1), mass=[[2, 0], [1, 0]])


@pytest.mark.parametrize("name", STIFF)
def test_a_singular_mass_matrix(kernel_on_host, name):
    saves = np.linspace(0, 1, 7)
    sol = solve(CIRCLE, method=name, rtol=1e-8, saveat=saves, **kernel_on_host)
    assert_allclose(sol.u[0], np.stack([np.sin(saves), np.cos(saves)], axis=1), atol=1e-5)


def test_an_inconsistent_start_is_flagged(target):
    with pytest.warns(SolverWarning, match="algebraic"):
        sol = solve(CIRCLE, u0=[[0, 1], [0, 1.1]], method="rodas4", **target)
    assert sol.status.tolist() == [Status.SUCCESS, Status.INCONSISTENT]
    assert_allclose(sol.u[:, 0], [[np.sin(1), np.cos(1)], [np.nan] * 2], atol=1e-5)


def test_what_a_method_cannot_solve_is_refused():
    with pytest.raises(ValueError, match="singular mass"):
        solve(CIRCLE)
    with pytest.raises(ValueError, match="index is above 1"):
        solve(ODE(lambda t, u: [u[1], u[0] - t], [0, 1], (0, 1), mass=[1, 0]), method="rodas5p")
    with pytest.raises(ValueError, match="limited to 512 states"):
        solve(ODE(lambda t, u: -u, np.zeros(5000), (0, 1), mass=np.arange(5000)), method="rodas5p")
