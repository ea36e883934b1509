import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import problems
from solvers import ODE, SDE, Event, backends, solve, stiffness
from solvers.bytecode import running
from solvers.bytecode.assembly import OPCODES
from solvers.bytecode.machine import LANES, Machine
from solvers.host_memory import aligned_bytes
from solvers.tracing.operations import IN_MODELS, MEANING, Op

CPU = {"backend": "numba", "device": "cpu"}


def van_der_pol(t, u, mu=1.0):
    return [u[1], mu * ((1 - u[0] ** 2) * u[1] - u[0])]


OSCILLATOR = ODE(van_der_pol, [2, 0], (0, 2))


@pytest.mark.parametrize(
    ("name", "method"),
    [("lorenz", "tsit5"), ("duffing", "tsit5"), ("robertson", "rodas5p"), ("robertson_dae", "rodas5p")],
)
def test_textbook_problems_get_their_textbook_method(name, method):
    assert solve(problems.get(name).problem, method="auto", **CPU).method == method


@pytest.mark.parametrize(("mu", "method"), [(1.0, "tsit5"), (1e6, "rodas5p")])
def test_the_choice_follows_the_parameters(target, mu, method):
    sol = solve(OSCILLATOR, params={"mu": mu}, tspan=(0, 0.5), method="auto", **target)
    expected = solve_ivp(van_der_pol, (0, 0.5), [2, 0], "Radau", args=(mu,), rtol=1e-9, atol=1e-12).y[:, -1]
    assert sol.method == method
    assert_allclose(sol.u[0, 0], expected, rtol=1e-5)


def test_one_stiff_trajectory_among_many_is_not_left_to_fail():
    mu = np.ones(5000)
    mu[1234] = 1e7
    sol = solve(OSCILLATOR, params={"mu": mu}, method="auto", **CPU)
    assert (sol.method, sol.ok.all()) == ("rodas5p", True)


def test_a_long_solve_is_not_taken_for_a_stiff_one():
    assert solve(OSCILLATOR, tspan=(0, 2000), method="auto", **CPU).method == "tsit5"


def test_it_leaves_an_sde_its_default_and_refuses_fixed_steps():
    assert solve(SDE(lambda t, u: 0, lambda t, u: 1, [0], (0, 1)), method="auto", dt=0.5, **CPU).method == "em"
    with pytest.raises(ValueError, match="leave out dt"):
        solve(OSCILLATOR, method="auto", dt=0.1)


def _mixed(t, u, mu=1.0):
    forcing = np.interp(t, [0, 1, 2], [1, 3, 2]) + (t > 0.7) * np.exp(-(u[0] ** 2))
    return np.array([[-mu, 1, 0.5], [1, -2, 0.25], [0.5, 1, -3]]) @ u + forcing * np.tanh(u.sum()) - u.max()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_trial_counts_the_steps_that_a_solve_takes(monkeypatch, dtype):
    counts = []

    def counted(*arguments):
        counts.append(count_steps(*arguments))
        return counts[-1]

    count_steps = running.count_steps
    monkeypatch.setattr(running, "count_steps", counted)
    monkeypatch.setattr(stiffness, "_rows_to_try", lambda swept, n: list(range(n)))
    events = {
        "kick": Event.at([0.5], lambda t, u: u + 1),
        "low": Event(lambda t, u: u[1] - 0.9, action=lambda t, u: 1.1 * u),
    }
    settings = {"params": {"mu": np.geomspace(1e4, 1e6, 11)}, "events": events, "rtol": 1e-4, "atol": 1e-6}
    sol = solve(ODE(_mixed, [1, 2, 3], (0, 2)), method="auto", dtype=dtype, **settings, **CPU)
    accepted, rejected, status = counts[1]
    assert sol.method == "rodas5p"
    assert_allclose(accepted + rejected, sol.n_accepted + sol.n_rejected, rtol=0.1)
    assert (status == sol.status).all()


@pytest.mark.parametrize(("most_work", "compiles"), [(2**29, False), (1000, True)])
def test_only_a_long_trial_is_compiled(monkeypatch, most_work, compiles):
    programs, choose = [], backends.choose
    monkeypatch.setattr(running, "_MOST_WORK", most_work)
    monkeypatch.setattr(backends, "choose", lambda *arguments: programs.append(arguments) or choose(*arguments))
    assert solve(OSCILLATOR, params={"mu": 1e6 + compiles}, tspan=(0, 0.5), method="auto", **CPU).method == "rodas5p"
    assert (len(programs) > 1) == compiles


def test_the_interpreter_knows_every_operation_of_a_model():
    machine = Machine(IN_MODELS - {Op.CAST}, "float64")
    registers = aligned_bytes(4 * LANES * 8, 64).view(float).reshape(4, LANES)
    for op in sorted(IN_MODELS - {Op.CAST}):
        operands = np.random.default_rng(0).uniform(0.1, 0.9, (3, LANES)) + (op == Op.ACOSH)
        operands = operands > 0.5 if op in (Op.AND, Op.OR, Op.XOR, Op.NOT, Op.WHERE) else operands
        registers[1:] = operands
        code = np.array([[OPCODES.index(op), 1, 0, 0], [0, 1, 2, 3]], np.int32)
        machine.run(code.ctypes.data, len(code), registers.ctypes.data)
        count = 3 if op == Op.WHERE else 1 if op in (Op.NEG, Op.ERF, Op.ERFC) else getattr(MEANING[op], "nin", 2)
        assert_allclose(registers[0], MEANING[op](*operands[:count]), rtol=1e-14, err_msg=op)
