"""Each peer, through its adapter, against SciPy's references and exact moments."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from harness.peers import PEERS, common
from harness.workload import Unsupported
from tests.peers.support import assert_accurate, available, finish, peer, workload

DOUBLE = {"dtype": "float64"}
LOOSE = {"rtol": 1e-6, "atol": 1e-6}
ONE_PROCESS = {"processes": 1}
# peer, workload, options, the method that runs
CASES = [
    ("diffrax", workload("lorenz"), {}, "tsit5"),
    ("diffrax", workload("lorenz", dt=0.01, **DOUBLE), {}, "tsit5"),
    ("diffrax", workload("pleiades", 2), {}, "tsit5"),
    ("diffrax", workload("robertson"), {}, "kvaerno5"),
    ("diffrax", workload("linear_sde", 4096), {}, "em"),
    ("diffrax", workload("reaction_sde", 128), {}, "em"),
    ("torchdiffeq", workload("lorenz", method="rk4", dt=0.01), {}, "rk4_three_eighths"),
    ("torchdiffeq", workload("pleiades", 2, **LOOSE), {}, "dp5"),
    ("torchdiffeq", workload("van_der_pol"), {}, "dp5"),
    ("torchode", workload("lorenz", dt=0.001), {}, "tsit5"),
    ("torchode", workload("lorenz", first_step=1e-3), {}, "tsit5"),
    ("torchode", workload("pleiades", 2, **LOOSE), {}, "tsit5"),
    ("gradsolve", workload("lorenz", dt=0.01), {}, "tsit5"),
    ("gradsolve", workload("lorenz"), {}, "tsit5"),
    ("gradsolve", workload("robertson", method="rosenbrock23"), {}, "rosenbrock23"),
    ("scipy", workload("lorenz", **DOUBLE), {"processes": 2}, "dp5"),
    ("scipy", workload("pleiades", 2, method="vern7"), ONE_PROCESS, "dop853"),
    ("scipy", workload("hires", 2), ONE_PROCESS, "lsoda"),
    ("heyoka", workload("lorenz", 300), {"processes": 2}, "taylor"),
    ("heyoka", workload("van_der_pol", 5, saves=3), ONE_PROCESS, "taylor"),
    ("cvode", workload("robertson"), {"processes": 2}, "cvode"),
    ("cvode", workload("hires", 2), ONE_PROCESS, "cvode"),
    ("cvode", workload("lorenz", saves=3, **DOUBLE), ONE_PROCESS, "cvode_adams"),
    ("cubie", workload("lorenz"), {}, "tsit5"),
    ("cubie", workload("robertson"), {}, "rodas5p"),
    ("handwritten", workload("lorenz", 1000), {}, "tsit5"),
    ("handwritten", workload("lorenz", 1000, dt=0.001, **DOUBLE), {}, "tsit5"),
    ("handwritten", workload("lorenz", 1000, dt=0.001, method="rk4"), {}, "rk4"),
]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("name", "task", "options", "method"), CASES, ids=[f"{c[0]} {c[1].label}" for c in CASES])
def test_reaches_the_outside_answer(name, task, options, method, device):
    solve = available(name, device).build(task, device, options)
    outcome = finish(solve)
    assert solve.method == method
    assert_accurate(task, outcome)


@pytest.mark.parametrize("name", ["diffrax", "torchode", "scipy", "heyoka", "cvode"])
def test_running_out_of_steps_is_not_success(name):
    options = {} if name in ("diffrax", "torchode") else ONE_PROCESS
    outcome = finish(available(name, "cpu").build(workload("lorenz", max_steps=3, **DOUBLE), "cpu", options))
    assert not outcome.ok.any()


def test_scipy_carries_on_past_its_stiffness_alarm():
    task = workload("van_der_pol", 1, ensemble="uniform", spread=("mu", 400, 400))
    assert_accurate(task, finish(peer("scipy").build(task, "cpu", ONE_PROCESS)))


def test_diffrax_takes_a_new_tolerance_without_compiling():
    diffrax = available("diffrax", "cpu")
    loose = finish(diffrax.build(workload("lorenz", rtol=1e-3, atol=1e-3), "cpu", {}))
    import jax

    with jax.no_tracing():
        tight = finish(diffrax.build(workload("lorenz"), "cpu", {}))
    assert (tight.steps > loose.steps).all()


def test_gradsolve_adapter_runs_what_its_public_call_runs():
    task = workload("lorenz")
    outcome = finish(available("gradsolve", "cpu").build(task, "cpu", {}))
    import gradsolve

    if not gradsolve.cuda.cuda_tsit5._CUDA_AVAILABLE:
        pytest.skip("gradsolve's public call reaches its kernel only with nvcc on PATH")
    described = SimpleNamespace(name="diffeqgpu_lorenz", dim=3, t0=0.0, t1=1.0, is_stiff=False)
    u0, rho = np.tile(np.float32([1, 0, 0]), (task.n, 1)), task.inputs()["params"]["rho"][:, None]
    public = gradsolve.solve(described, u0, rho, rtol=task.rtol, atol=task.atol, engine="cuda_tsit5", device="cpu")
    np.testing.assert_array_equal(outcome.end, public.y_final)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "task",
    [workload("lorenz", ensemble="sorted", spread=("sigma", 1, 10)), workload("hires", 2, method="rosenbrock23")],
)
def test_other_equations_go_to_gradsolves_warp_engine_or_say_that_it_is_missing(task, device):
    gradsolve = available("gradsolve", device)
    if find_spec("warp"):
        assert_accurate(task, finish(gradsolve.build(task, device, {})))
    else:
        assert "pip install warp-lang" in gradsolve.why_unsupported(task)


@pytest.mark.skipif(not find_spec("cubie"), reason="cubie is not installed")
def test_cubie_in_its_simulator(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    monkeypatch.setenv("CUBIE_CACHE_DIR", str(tmp_path))
    script = """
from tests.peers.support import *
for task in (
    workload("lorenz", 2, dt=0.01), workload("lorenz", 3, dt=0.01), workload("lorenz", 2),
    workload("pleiades", 2, rtol=1e-6, atol=1e-6), workload("robertson", 2), workload("hires", 2),
    workload("robertson_dae", 2),
):
    assert_accurate(task, finish(peer("cubie").build(task, "cuda", {})))
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize(
    ("name", "task", "reason"),
    [
        ("diffrax", workload("lorenz", method="rk4", dt=0.01), "no fixed-step rk4"),
        ("diffrax", workload("robertson_dae"), "mass matrix"),
        ("torchdiffeq", workload("robertson"), "no stiff method"),
        ("torchode", workload("linear_sde"), "no SDE solver"),
        ("cubie", workload("linear_sde"), "no SDE solver"),
        ("scipy", workload("lorenz"), "float64 only"),
        ("handwritten", workload("van_der_pol"), "Lorenz only"),
        ("handwritten", workload("lorenz", ensemble="sorted", spread=("sigma", 1, 10)), "rho only"),
        ("handwritten", workload("lorenz", dt=0.3), "does not divide"),
    ],
)
def test_an_unsupported_workload_says_why(name, task, reason):
    with pytest.raises(Unsupported, match=reason):
        peer(name).build(task, "cpu", {})


def test_a_misspelt_option_is_refused():
    with pytest.raises(ValueError, match="did you mean 'layout'"):
        peer("diffrax").build(workload("lorenz"), "cpu", {"layuot": "array"})


@pytest.mark.parametrize("name", PEERS)
def test_a_missing_peer_says_what_to_install(name, monkeypatch):
    monkeypatch.setattr(common, "find_spec", lambda package: None)
    assert "pip install" in peer(name).why_unavailable(getattr(peer(name), "DEVICES", ["cuda"])[0])


def test_importing_the_adapters_imports_no_framework():
    script = f"""
import sys, harness.instruments, {", ".join(PEERS.values())}
assert not {{"jax", "torch", "cupy", "numba", "sympy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
