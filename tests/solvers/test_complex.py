import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from solvers import ODE, SDE, Event, Summary, TraceError, solve
from solvers.solution import on_host

CPU = {"backend": "numba", "device": "cpu"}
TIGHT = {"rtol": 1e-10, "atol": 1e-12, **CPU}
TIMES = np.array([0.5, 1.0])
SPIN = ODE(lambda t, z, w=1.0: 1j * w * z, {"z": 1 + 0j}, (0, 1), outputs={"square": lambda t, z: z[0] ** 2})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_schroedinger(target, dtype):
    H = np.array([[[0, 1 - 1j * k], [1 + 1j * k, 2]] for k in (0, 1, 2)])
    problem = ODE(lambda t, psi, H: -1j * H @ psi, np.array([1, 0], complex), (0, 1), {"H": H[0]})
    sol = solve(problem, params={"H": H}, saveat=TIMES, dt=0.02, dtype=dtype, on_device=True, **target)
    u = on_host(sol.u)
    assert u.dtype == np.result_type(dtype, np.complex64)
    assert_allclose(u, [[expm(-1j * h * t)[:, 0] for t in TIMES] for h in H], atol=2e-5)


@pytest.mark.parametrize("method", ["vern7", "rodas4"])
def test_a_model_that_is_not_analytic(method):
    def stuart_landau(t, z, c=[1 + 2j, 0.5]):  # noqa: B006
        return [c[0] * z[0] - abs(z[0]) ** 2 * z[0] + c[1] * z[1].conjugate(), 1.0 if t > 0.5 else 1j * z[0].real]

    u0 = [0.1, 0.3j]
    sol = solve(ODE(stuart_landau, u0, (0, 1)), method=method, tstops=[0.5], rtol=[1e-10, 1e-9], atol=1e-12, **CPU)
    expected = solve_ivp(stuart_landau, (0, 1), u0, "DOP853", rtol=1e-12, atol=1e-13).y[:, -1]
    assert_allclose(sol.u[0, 0], expected, rtol=1e-7)


@pytest.mark.parametrize("u0", [[2, 3j], {"z": [2, 3j]}, [2, 3]])
def test_starts_outputs_and_sensitivities(u0):
    w = np.array([[1.0], [2.0]])
    sol = solve(SPIN, u0=u0, params={"w": w[:, 0]}, saveat=TIMES, sensitivities="w", **TIGHT)
    z = np.array(u0["z"] if isinstance(u0, dict) else u0)[:, None] * np.exp(1j * w * TIMES)
    assert_allclose(sol["z"], z)
    assert_allclose(sol["square"], z**2)
    assert_allclose(sol.sensitivities["w"][..., 0], 1j * TIMES * z)
    assert_allclose(sol.to_pandas()["z"], z.ravel())


def test_events():
    events = {
        "turn": Event(lambda t, z: z[0].imag - 0.5, direction=1, action=lambda t, z: -z.conj(), record=1),
        "real": Event.at([1], lambda t, z: [abs(z[0]) + 1]),
    }
    sol = solve(SPIN, events=events, saveat=[0.75, 1], **TIGHT)
    assert_allclose(sol.events["turn"].u.item(), np.exp(1j * np.pi / 6))
    assert_allclose(sol["z"][0], [np.exp(1j * (0.75 + 2 * np.pi / 3)), 2], atol=1e-9)


def test_summaries():
    w = np.array([1.0, 2, 3])
    summaries = {"area": Summary.integral(), "top": Summary.maximum(lambda t, z: z.imag), "spread": Summary.moments()}
    found = solve(SPIN, params={"w": w}, summaries=summaries, chunk_size=2, **TIGHT).summaries
    assert_allclose(found["area"][:, 0], np.expm1(1j * w) / (1j * w))
    assert_allclose(found["top"][:, 0], [np.sin(1), 1, 1])
    assert_allclose(found["spread"].mean.item(), np.exp(1j * w).mean())
    assert_allclose(found["spread"].variance.item(), np.exp(1j * w).var(ddof=1))


def test_both_parts_of_a_state_share_its_noise():
    sol = solve(SDE(lambda t, z: 0 * z, lambda t, z: [1 + 2j, 3], [0j, 0j], (0, 1)), dt=0.1, n=5, **CPU)
    assert_allclose(sol["u0"].imag, 2 * sol["u0"].real)
    assert not sol["u1"].imag.any()
    assert not np.allclose(sol["u1"].real, 3 * sol["u0"].real)


@pytest.mark.parametrize("mass", [[1, 0], [[1, 0], [0, 0]]])
def test_a_mass_acts_on_both_parts(mass):
    problem = ODE(lambda t, z: [z[1], z[1] - 1j * z[0]], [1, 1j], (0, 1), mass=mass)
    assert_allclose(solve(problem, method="rodas5p", **TIGHT).u[0, 0], np.exp(1j) * np.array([1, 1j]))


def test_a_real_problem_may_have_complex_parameters():
    problem = ODE(lambda t, u, c=1j: (c * np.exp(1j * t)).real, [0], (0, 1))
    assert_allclose(solve(problem, params={"c": [1, 1j]}, **TIGHT).u.ravel(), [np.sin(1), np.cos(1) - 1])


@pytest.mark.parametrize(
    ("problem", "arguments", "error", "message"),
    [
        (ODE(SPIN.rhs, [1], (0, 1)), {}, TraceError, r"np.array\(u0, complex\)"),
        (ODE(lambda t, u: u, [1], (0, 1)), {"u0": [1j]}, TypeError, "the problem's states are real"),
        (SPIN, {"events": {"e": Event(lambda t, z: z[0])}}, TraceError, "must be real"),
        (SPIN, {"summaries": {"top": Summary.maximum()}}, TypeError, "'top'.*complex.*abs"),
        (SPIN, {"params": {"w": 1j}, "sensitivities": "w"}, ValueError, "'w' is complex"),
    ],
)
def test_what_must_be_real(problem, arguments, error, message):
    with pytest.raises(error, match=message):
        solve(problem, **arguments)
