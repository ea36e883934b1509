"""How the numba back end shares out rows among threads and lanes, and its matrix product."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from problems.mass_action import MassAction
from solvers import ODE, prepare, solve

numba = pytest.importorskip("numba")

ON_CPU = {"backend": "numba", "device": "cpu"}
RAMP = ODE(lambda t, y: 1, [0], (0, 1))


@pytest.fixture
def every_thread(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 5)
    monkeypatch.setattr("solvers.numba_kernel.cpu_engine._WAKING_SECONDS", 1e-30)


def assert_ramps(n, dt, **options):
    start = np.arange(n) + dt
    assert_allclose(solve(RAMP, u0=start[:, None], dt=dt, **ON_CPU, **options).u.ravel(), start + 1)


@pytest.mark.parametrize("lanes", [True, False])
@pytest.mark.parametrize("n", [2, 64, 65, 1000, 12345])
def test_threads_cover_every_trajectory(every_thread, n, lanes):
    for dt in (1, 1e-3, 0.5):
        assert_ramps(n, dt, backend_options={"lanes": lanes})


def test_slight_work_wakes_no_thread(every_thread, monkeypatch):
    assert_ramps(1000, 1)
    monkeypatch.setattr("solvers.numba_kernel.cpu_engine._WAKING_SECONDS", 1e6)
    monkeypatch.delattr("solvers.numba_kernel.cpu_crew._crew_of")
    prepare(RAMP, u0=np.zeros((2, 1)), dt=1, **ON_CPU)._engine.seconds_per_row = 1e-9
    assert_ramps(1000, 0.5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_work_after_a_fork(every_thread):
    assert_ramps(1000, 1e-3)
    child = multiprocessing.get_context("fork").Process(target=assert_ramps, args=(1000, 1e-4), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_ctrl_c_leaves_the_helpers_nothing_to_take(every_thread, monkeypatch):
    prepared = prepare(RAMP, u0=np.zeros((100_000, 1)), dt=1e-5, max_steps=10**6, **ON_CPU)  # 10¹⁰ steps
    prepared.upload()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(prepared._engine, "_solve", interrupt)  # the caller's way in, and not the helpers'
        start = time.process_time()
        with pytest.raises(KeyboardInterrupt):
            prepared.run()
        assert time.process_time() - start < 1
    assert_ramps(1000, 1e-3)


def test_callers_share_the_helpers(every_thread):
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(assert_ramps, range(100, 4100, 20), [0.01] * 200))
    helpers = [thread for thread in threading.enumerate() if thread.name.removeprefix("odefleet-").isdecimal()]
    assert len(helpers) <= max(4, os.cpu_count())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_with_whole_and_partial_tiles(dtype):
    random, gains = np.random.default_rng(0), np.linspace(0, 1, 70)
    wide, tall = random.normal(size=(36, 47)) / 9, random.normal(size=(47, 36)) / 9
    problem = ODE(lambda t, u, A=tall, B=wide, k=1.0: k * (A @ (B @ u)), np.ones(47), (0, 1))
    prepared = prepare(problem, params={"k": gains}, method="rk4", dt=0.01, dtype=dtype, **ON_CPU)
    assert not prepared._engine.lowered.flat
    prepared.upload()
    prepared.run()
    expected = [expm(k * tall @ wide).sum(axis=1) for k in gains]
    assert_allclose(prepared.download().u[:, 0], expected, atol=1e-5 if dtype == "float32" else 1e-8)


def pendulum(t, u, k=1.0):
    return [u[1], -k * np.sin(u[0]) - np.exp(-t) * u[1]]


@settings(max_examples=10)
@given(n=st.integers(1, 150), row=st.integers(0, 149), steps=st.sampled_from([{}, {"dt": 0.05}]))
def test_a_trajectory_is_the_same_to_the_bit_in_any_ensemble(n, row, steps):
    problem, stiffnesses = ODE(pendulum, [1, 0], (0, 2)), np.geomspace(0.1, 30, 150)
    rows = (row + np.arange(n)) % 150
    whole, part = (solve(problem, params={"k": k}, **steps, **ON_CPU).u for k in (stiffnesses, stiffnesses[[*rows, 0]]))
    assert (part[:-1] == whole[rows]).all()


@pytest.mark.parametrize(("register_bytes", "has_fma"), [(16, False), (64, True)], ids=["SSE2", "AVX-512"])
def test_the_kernels_of_other_processors(monkeypatch, register_bytes, has_fma):
    """LLVM splits or pads their vectors to run here."""
    monkeypatch.setattr("solvers.numba_kernel.llvm.machine.register_bytes", lambda: register_bytes)
    monkeypatch.setattr("solvers.numba_kernel.llvm.machine.has_fma", lambda: has_fma)
    rates = np.linspace(1, 2, 77)
    for size, dtype in ((1, "float32"), (900, "float64")):
        problem = ODE(lambda t, u, k=1.0: k * np.cos(t) + register_bytes * (u - u[::-1]), np.zeros(size), (0, 1))
        sol = solve(problem, params={"k": rates}, rtol=1e-5, saveat=[0.5, 1], dtype=dtype, **ON_CPU)
        assert_allclose(sol.u[..., -1], np.outer(rates, np.sin([0.5, 1])), rtol=1e-4)


SPECIES = st.integers(0, 5)
REACTION = st.tuples(st.lists(SPECIES, min_size=1, max_size=3), st.lists(SPECIES, max_size=2))


@settings(max_examples=10)
@given(
    reactions=st.lists(REACTION, min_size=2, max_size=40),
    reversed_share=st.sampled_from([0, 0.5, 1]),
    most_written_out=st.sampled_from([0, 1000]),
)
def test_networks_with_reversible_reactions_in_loops(reactions, reversed_share, most_written_out):
    reactions += [(made, used) for used, made in reactions[: int(reversed_share * len(reactions))]]
    kinetics, rates = MassAction(6, reactions, sparse=True), np.linspace(0.1, 0.2, len(reactions))

    def slope(t, u, k=1.0):
        return kinetics.derivative(u, k * rates)

    start, scales = np.linspace(0.5, 1, 6), [0.5, 1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("solvers.numba_kernel.source.FLAT_BUDGET", 0)
        patch.setattr("solvers.numba_kernel.cpu_networks._MOST_WRITTEN_OUT", most_written_out)
        sol = solve(ODE(slope, start, (0, 0.1)), params={"k": scales}, method="bs3", **ON_CPU)
    expected = [solve_ivp(slope, (0, 0.1), start, args=[k], rtol=1e-10).y[:, -1] for k in scales]
    assert_allclose(sol.u[:, 0], expected, rtol=1e-5)


@pytest.mark.parametrize("rates_are_read_again", [False, True])
def test_rate_laws_of_several_forms_inside_a_sparse_product(monkeypatch, rates_are_read_again):
    monkeypatch.setattr("solvers.numba_kernel.source.FLAT_BUDGET", 0)
    random, start, scales = np.random.default_rng(0), np.linspace(0.5, 1, 20), [0.5, 1]
    first, second = random.integers(20, size=(2, 12))
    changes = random.integers(-2, 3, (20, 25)) * (random.random((20, 25)) < 0.08)

    def slope(t, u, k=1.0):
        saturating = k * u[first] / (1 + u[second] ** 2)
        rates = np.concatenate([saturating, np.exp(-t * u[second]), [k * u[0]]])
        return changes @ rates + (saturating.sum() if rates_are_read_again else 0)

    sol = solve(ODE(slope, start, (0, 0.1)), params={"k": scales}, method="bs3", **ON_CPU)
    expected = [solve_ivp(slope, (0, 0.1), start, args=[k], rtol=1e-10).y[:, -1] for k in scales]
    assert_allclose(sol.u[:, 0], expected, rtol=1e-5)
