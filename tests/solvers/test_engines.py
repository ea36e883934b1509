"""What every back end owes its caller: results of their own, caches that cannot hurt, and settings left alone."""

import os
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

from solvers import ODE, SDE, SolverWarning, compiling, prepare, solve, why_unavailable
from solvers.cache import cached_bytes
from solvers.solution import on_host
from tests.solvers.stand_ins import HostEngine

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
DECAY, RATES = ODE(lambda t, u, k=1.0: -k * u, [1], (0, 1)), np.array([1.0, 2, 3])


def on(backend, device, **options):
    if reason := why_unavailable(backend, device):
        pytest.skip(reason)
    return {"backend": backend, "device": device, "backend_options": options}


def in_a_new_process(script, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("XLA_PYTHON_CLIENT")}
    return subprocess.check_output([sys.executable, "-c", script], env=inherited | environment, text=True).split()


@pytest.mark.filterwarnings("ignore:.*JAX rounds")
@pytest.mark.parametrize("on_device", [False, True])
def test_a_download_is_the_callers_own(target, on_device):
    prepared = prepare(DECAY, params={"k": np.resize(RATES, 99)}, **target)
    prepared.upload()
    prepared.run()
    first = prepared.download(on_device).u
    if on_device and target["backend"] == "jax":
        pytest.skip("JAX's arrays cannot be changed")
    first[...] = 7
    assert_allclose(on_host(prepared.download(on_device).u)[:3, 0, 0], np.exp(-RATES), rtol=1e-5)
    prepared.run()
    assert (on_host(first) == 7).all()


@pytest.mark.parametrize(
    "damage", [lambda data: data[:50], lambda data: b"", lambda data: data[:-1] + b"?"], ids=["cut", "empty", "changed"]
)
def test_a_damaged_entry_is_made_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("ODEFLEET_CACHE", str(tmp_path))
    assert cached_bytes("kernels", "key", lambda: b"first" * 99) == cached_bytes("kernels", "key", lambda: b"unused")
    (path,) = tmp_path.glob("*/*")
    path.write_bytes(damage(path.read_bytes()))
    assert cached_bytes("kernels", "key", lambda: b"second") == b"second"
    assert cached_bytes("kernels", "key", lambda: b"unused") == b"second"


SOLVE = """
from solvers import ODE, solve
print(round(float(solve(ODE(lambda t, u: -u, [1], (0, 1)), backend="{backend}", device="{device}").u[0, 0, 0]), 4))
"""
FULL_DISK = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""


@pytest.mark.parametrize("device", DEVICES)
def test_numba_solves_whatever_has_become_of_its_cache(tmp_path, device):
    script, cache = SOLVE.format(**on("numba", device)), {"ODEFLEET_CACHE": str(tmp_path)}
    if device == "cpu":
        assert in_a_new_process(FULL_DISK + script, **cache, PYTHONDONTWRITEBYTECODE="1") == ["0.3679"]
        assert not list(tmp_path.glob("*/*"))
    for _ in range(2):
        assert in_a_new_process(script, **cache) == ["0.3679"]
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        path.write_bytes(path.read_bytes()[:200])
    assert in_a_new_process(script, **cache) == ["0.3679"]


@pytest.mark.gpu
def test_cupy_solves_without_a_folder_for_its_cache():
    assert in_a_new_process(SOLVE.format(**on("cupy", "cuda")), CUPY_CACHE_DIR=f"{__file__}/cache") == ["0.3679"]


FIRST_SOLVES = """
import math, threading
from concurrent.futures import ThreadPoolExecutor
from solvers import ODE, solve

start = threading.Barrier(12)

def error(i):
    problem, power = ODE(lambda t, u, k=1.0: -k * t**power * u, [1], (0, 1)), i % 2
    start.wait()
    sol = solve(problem, params={{"k": [i, 1]}}, method="bs3", **{where})
    return abs(sol.u[0, 0, 0] - math.exp(-i / (power + 1)))

with ThreadPoolExecutor(12) as pool:
    print(max(pool.map(error, range(12))) < 1e-4)
"""


def test_twelve_threads_in_their_first_solve(target, tmp_path):
    if target["backend"] == "stand-in":
        pytest.skip("is no back end")
    assert in_a_new_process(FIRST_SOLVES.format(where=target), ODEFLEET_CACHE=str(tmp_path)) == ["True"]


def test_a_long_compilation_says_so_on_a_terminal_only(monkeypatch):
    lines, said = [], threading.Event()
    monkeypatch.setattr(compiling, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(compiling, "_say", lambda line: (lines.append(line), said.set()))
    with compiling.compiling("cupy"):
        assert not said.wait(0.05)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with compiling.compiling("cupy"):
        assert said.wait(60)
    assert "compiling the model for cupy" in lines[0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("setting", ["autocast", "precision", "inference"])
def test_the_callers_torch_settings_stay_out(device, setting):
    where, weights = on("torch", device, compile=False), np.random.default_rng(0).normal(size=(64, 64)) / 8
    torch, problem = sys.modules["torch"], ODE(lambda t, u, k=1.0: k * (weights @ u), np.ones(64), (0, 1))
    torch.set_float32_matmul_precision("medium" if setting == "precision" else "highest")
    try:
        with torch.autocast(device, enabled=setting == "autocast"), torch.inference_mode(setting == "inference"):
            prepared = prepare(problem, params={"k": np.ones(64)}, dt=0.1, dtype="float32", **where)
            prepared.upload()
            prepared.run()
        if setting == "inference":
            prepared.run()
        assert torch.get_float32_matmul_precision() == ("medium" if setting == "precision" else "highest")
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_allclose(prepared.download().u[0, 0], expm(weights).sum(axis=1), atol=2e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_the_callers_jax_settings_stay_out(device):
    where, jax = on("jax", device), sys.modules["jax"]
    with jax.debug_nans(True), jax.numpy_rank_promotion("raise"), pytest.warns(SolverWarning, match="1 of 2"):
        sol = solve(DECAY, params={"k": [1, np.nan]}, **where)
    assert_allclose(sol.u[0, 0, 0], np.exp(-1), rtol=1e-5)


def test_jax_warns_that_it_would_round_a_float64_solution():
    where, jax = on("jax", "cpu"), sys.modules["jax"]
    with jax.enable_x64(False), pytest.warns(SolverWarning, match="jax_enable_x64"):
        solve(DECAY, on_device=True, **where)
    with jax.enable_x64(True), warnings.catch_warnings(action="error"):
        assert (2 * solve(DECAY, on_device=True, **where).u).dtype == np.float64


@pytest.mark.parametrize(
    ("environment", "seen"), [({}, "false"), ({"PREALLOCATE": "true"}, "true"), ({"MEM_FRACTION": ".5"}, None)]
)
def test_jax_starts_without_preallocation_unless_the_user_chose(monkeypatch, environment, seen):
    on("jax", "cpu")
    from solvers import jax_vmap
    from solvers.engine import Device

    name, found = "XLA_PYTHON_CLIENT_PREALLOCATE", []
    monkeypatch.delenv(name, raising=False)
    for suffix, value in environment.items():
        monkeypatch.setenv(f"XLA_PYTHON_CLIENT_{suffix}", value)
    monkeypatch.setattr("jax.devices", lambda kind: found.append(os.environ.get(name)) or [None])
    assert jax_vmap.why_unavailable(Device("cuda")) is None
    assert (found, os.environ.get(name)) == ([seen], environment.get("PREALLOCATE"))


@pytest.fixture(params=["stand-in", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "numba"))])
def kernel(request):
    return request.param


@pytest.fixture
def in_one_thread(kernel_on_host, stand_in, kernel):
    """Gives the arguments that choose a GPU kernel without a team."""
    if kernel == "stand-in":
        return lambda: stand_in(lambda program: HostEngine.create(program, 1))
    return lambda: on(kernel, "cuda", team=1)


@pytest.mark.parametrize("steps", [{"dt": 0.02}, {}], ids=["fixed", "refilling"])
def test_arrays_too_large_for_local_memory(in_one_thread, kernel, steps):
    where = in_one_thread()
    size, rates = 3000 if kernel == "stand-in" else 40_000, np.linspace(0.5, 1, 37 if kernel == "stand-in" else 333)
    start = np.linspace(1, 2, size)
    prepared = prepare(
        ODE(lambda t, u, k=1.0: -k * u[::-1], start, (0, 1)), params={"k": rates}, method="bs3", **steps, **where
    )
    assert prepared._engine.source.workspace.keys() == prepared._engine.source.arrays.keys()
    prepared.upload()
    prepared.run()
    expected = np.outer(np.cosh(rates), start) - np.outer(np.sinh(rates), start[::-1])
    assert_allclose(prepared.download().u[:, 0], expected, atol=1e-4)


def test_random_words_too_many_for_local_memory(in_one_thread):
    problem = SDE(lambda t, u: -u[::-1], lambda t, u: 0.1 * u, np.linspace(1, 2, 9000), (0, 0.1))
    settings = {"n": 37, "dt": 0.02, "seed": 5}
    expected = solve(problem, **settings, **on("numba", "cpu")).u
    where = in_one_thread()
    source = prepare(problem, **settings, **where)._engine.source
    assert "bits" in {source.arrays[name][0] for name in source.workspace}
    assert_allclose(solve(problem, **settings, **where).u, expected, rtol=1e-9)
