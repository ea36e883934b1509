import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from solvers import ODE, SDE, BackendUnavailableError, SolverWarning, Status, prepare, solve, why_unavailable


def spring(t, u, k=1):
    x, v = u
    return [v, -k * x]


SPRING = ODE(spring, {"x": 1, "v": 0}, (0, 10))


def test_integers_mean_what_floats_do(target):
    integers = solve(SPRING, params={"k": [1, 4]}, **target)
    floats = solve(ODE(spring, [1.0, 0.0], (0.0, 10.0)), params={"k": [1.0, 4.0]}, **target)
    assert_array_equal(integers.u, floats.u)
    assert_allclose(integers.u[:, 0, 0], np.cos([10, 20]), atol=1e-5)


@pytest.mark.parametrize("steps", [{"rtol": 1e-9}, {"dt": 0.01}, {"method": "rodas5p", "rtol": 1e-9}])
def test_a_failure_is_flagged_and_touches_no_other_trajectory(target, steps):
    problem = ODE(lambda t, y: y**2, [1], (0, 2))
    with pytest.warns(SolverWarning, match="3 of 5 trajectories failed") as caught:
        sol = solve(problem, u0=[-1, 0.25, 1, np.nan, np.inf], saveat=[0.5, 2], **steps, **target)
    assert len([w for w in caught if w.category is SolverWarning]) == 1
    expected = [[-2 / 3, -1 / 3], [2 / 7, 1 / 2], [2, np.nan], [np.nan] * 2, [np.nan] * 2]
    assert_allclose(sol.u[..., 0], expected, rtol=1e-7)
    assert sol.ok.tolist() == [True, True, False, False, False]
    assert sol.status[3:].tolist() == [Status.NOT_FINITE] * 2
    assert (sol.n_accepted + sol.n_rejected).max() < 5000


def test_the_step_limit_suggests_a_stiff_method(target):
    with pytest.warns(SolverWarning, match="step limit.*rodas5p"):
        sol = solve(SPRING, params={"k": [1, 1e8]}, rtol=1e-8, max_steps=1000, **target)
    assert sol.status.tolist() == [Status.SUCCESS, Status.MAX_STEPS]
    assert sol.n_accepted[1] + sol.n_rejected[1] == 1000
    assert_allclose(sol.u[:, 0, 0], [np.cos(10), np.nan], atol=1e-7)


def test_the_step_limit_applies_to_fixed_steps(kernel_on_host):
    with pytest.warns(SolverWarning, match="step limit"):
        sol = solve(SPRING, dt=0.1, max_steps=50, saveat=[5, 10], **kernel_on_host)
    assert_allclose(sol.u[0, :, 0], [np.cos(5), np.nan], atol=1e-7)


@pytest.mark.parametrize(("stiffness", "method"), [(1, "tsit5"), (1000, "tsit5"), (1, "rodas5p"), (1000, "rodas5p")])
def test_prothero_robinson(target, stiffness, method):
    problem = ODE(lambda t, y, L: -L * (y - np.sin(t)) + np.cos(t), [0], (0, 1), {"L": stiffness})
    assert_allclose(solve(problem, method=method, rtol=1e-8, **target).u[0, 0], np.sin(1), atol=1e-7)


def test_a_state_that_stays_zero_needs_no_atol(target):
    sol = solve(ODE(lambda t, u: [-u[0], 0], [1, 0], (0, 1)), atol=0, dtype="float32", rtol=1e-5, **target)
    assert_allclose(sol.u[0, 0], [np.exp(-1), 0], rtol=1e-4)


def test_chunks_and_repeated_runs_change_nothing(target):
    arguments = {"params": {"k": np.linspace(1, 2, 70)}, "saveat": [1, 2], **target}
    prepared = prepare(SPRING, chunk_size=33, **arguments)
    prepared.upload()
    prepared.run()
    prepared.run()
    whole, parts = solve(SPRING, **arguments), prepared.download()
    assert_allclose(parts.u, whole.u, atol=1e-9)
    assert_array_equal(parts.n_accepted, whole.n_accepted)


def test_a_solution_can_stay_on_the_device(target):
    arguments = {"params": {"k": np.linspace(1, 2, 70)}, "saveat": [1, 2], **target}
    sol = solve(SPRING, on_device=True, **arguments)
    assert sol.u.shape == (70, 2, 2)
    assert hasattr(sol.u, "__dlpack__")
    assert bool(sol.ok.all())
    assert_array_equal(sol.to_xarray()["u"], solve(SPRING, **arguments).u)


def test_tables_in_and_out(kernel_on_host):
    sol = solve(SPRING, params=pd.DataFrame({"k": [1, 4]}), u0={"x": [1, 2]}, saveat=[0, 1], **kernel_on_host)
    frame = sol.to_pandas()
    assert list(frame) == ["trajectory", "t", "x", "v", "status"]
    assert_allclose(frame["x"], [1, np.cos(1), 2, 2 * np.cos(2)], atol=1e-5)
    assert sol.to_xarray()["u"].sel(trajectory=1, t=0, state="x") == 2


def test_new_numbers_reuse_the_compiled_code(kernel_on_host):
    first = prepare(SPRING, params={"k": [1, 2]}, rtol=1e-3, saveat=[1], **kernel_on_host)
    second = prepare(SPRING, params={"k": [5, 6, 7]}, atol=1e-4, tspan=(9, 0), saveat=[3, 2], **kernel_on_host)
    assert first._engine is second._engine


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"params": {"kk": 1}}, ValueError, "did you mean 'k'"),
        ({"params": {"k": "one"}}, TypeError, r"params\['k'\] must hold real numbers"),
        ({"params": {"k": 1j}}, TypeError, "complex"),
        ({"params": {"k": []}}, ValueError, r"params\['k'\] has shape"),
        ({"params": [1]}, TypeError, "params"),
        ({"params": {"k": [1, 2]}, "n": 3}, ValueError, "has 2, n has 3"),
        ({"u0": [1, 2, 3]}, ValueError, "u0 has shape"),
        ({"u0": {"y": 1}}, ValueError, "u0: unknown name"),
        ({"tspan": (0, np.inf)}, ValueError, "tspan"),
        ({"saveat": [11]}, ValueError, "within tspan"),
        ({"saveat": [2, 1]}, ValueError, "in order"),
        ({"saveat": []}, ValueError, "saveat is empty"),
        ({"dt": 0}, ValueError, "dt"),
        ({"dt": 1e-12}, ValueError, "steps"),
        ({"dt": 0.1, "rtol": 1e-3}, ValueError, "no use for rtol"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"atol": [1, 2, 3]}, ValueError, "atol"),
        ({"method": "rk4"}, ValueError, "needs dt"),
        ({"method": "Tsit5"}, ValueError, "did you mean 'tsit5'"),
        ({"method": "em", "dt": 0.1}, ValueError, "does not solve an ODE"),
        ({"dtype": "float16"}, ValueError, "dtype"),
        ({"n": 0}, ValueError, "n must"),
        ({"seed": -1}, ValueError, "seed"),
        ({"backend": "cuda"}, ValueError, "backend: unknown name"),
        ({"device": "gpu"}, ValueError, "device"),
        ({"backend": "numba", "backend_options": {"lane": True}}, ValueError, "did you mean 'lanes'"),
        ({"backend": "cupy", "device": "cpu"}, BackendUnavailableError, "needs a CUDA device"),
        ({"backend": "jax", "device": "cuda:99"}, BackendUnavailableError, "there is no cuda:99"),
        ({"n": 2**32, "saveat": np.linspace(0, 1, 999), "backend": "numba"}, MemoryError, "GB.*keep_paths"),
        ({"events": {"x": spring}}, TypeError, "events"),
        ({"tolerance": 1}, TypeError, "tolerance"),
    ],
)
def test_a_wrong_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        solve(SPRING, **arguments)


def test_a_wrong_problem_is_named():
    with pytest.raises(ValueError, match="rhs returned 1 values, but must return 2"):
        solve(ODE(lambda t, u: u[0], [1, 2], (0, 1)))
    with pytest.raises(ValueError, match="'k' has no default"):
        solve(ODE(lambda t, u, k: u, [1], (0, 1)))
    with pytest.raises(ValueError, match="forwards only"):
        solve(SDE(spring, spring, [1, 0], (1, 0)), dt=0.1)
    with pytest.raises(TypeError, match="time and the state"):
        ODE(lambda u: u, [1], (0, 1))


def test_auto_says_what_it_chose():
    sol = solve(SPRING)
    assert why_unavailable(sol.backend, sol.device) is None
    assert_allclose(sol.u[0, 0, 0], np.cos(10), atol=1e-5)


def test_importing_the_library_imports_no_framework():
    code = "import sys, solvers; print(sorted({'jax', 'torch', 'cupy', 'numba'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
