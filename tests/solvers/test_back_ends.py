"""The ways in which a back end can lay a program out, and the CUDA code where there is no GPU."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import solvers
from solvers import ODE, SDE, Event, Summary, prepare, solve, why_unavailable
from solvers.lowering.lower import lower
from solvers.tracing import sparse_lu
from tests.solvers.stand_ins import HostEngine

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def lorenz(t, u, rho=28.0):
    x, y, z = u
    return [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]


LORENZ, RHO = ODE(lorenz, [1, 0, 0], (0, 1)), np.linspace(0, 21, 5)
SWEEP = {"params": {"rho": RHO}}
FEATURES = {
    "fixed": (LORENZ, {**SWEEP, "dt": 0.01, "dtype": "float32"}),
    "adaptive": (LORENZ, {**SWEEP, "method": "bs3", "rtol": 1e-3}),
    "stiff": (LORENZ, {**SWEEP, "method": "rodas4", "saveat": [0.3, 1], "rtol": 1e-4}),
    "noise": (
        SDE(lorenz, lambda t, u: np.outer(u, [0.1, 0.2]), [1, 0, 0], (0, 1)),
        {**SWEEP, "dt": 0.01, "saveat": [0.015]},
    ),
    "events": (
        ODE(lambda t, u, rho=1.0: [u[1], -np.interp(t, [0, 1, 2], [1, 3, 2]) - rho], [1, 0], (0, 1)),
        {
            **SWEEP,
            "method": "bs3",
            "dt": 0.1,
            "events": {"e": Event(lambda t, u: u[0], action=lambda t, u: u * [1, -1], record=2)},
            "summaries": {"low": Summary.minimum(lambda t, u: u[1])},
        },
    ),
}


def lorenz_ends():
    return [solve_ivp(lorenz, (0, 1), [1, 0, 0], "DOP853", args=(rho,), rtol=1e-12, atol=1e-12).y[:, -1] for rho in RHO]


def available(backend, device, **options):
    if reason := why_unavailable(backend, device):
        pytest.skip(reason)
    return {"backend": backend, "device": device, "backend_options": options}


def assert_same(found, expected):
    assert_allclose(found.u, expected.u, atol=1e-4 if found.u.dtype == np.float32 else 1e-6)
    for name in expected.events:
        assert_allclose(found.events[name].t, expected.events[name].t)
    for name in expected.summaries:
        assert_allclose(found.summaries[name], expected.summaries[name])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("jax", {"order": "vmap(jit)"}),
        ("jax", {"order": "jit(vmap(jit))", "unroll": 3}),
        ("torch", {"compile": False, "unroll": 3, "layout": "components"}),
        ("numba", {"lanes": False}),
    ],
)
def test_options_change_no_answer(backend, options, device):
    assert_allclose(
        solve(LORENZ, **SWEEP, dt=0.002, **available(backend, device, **options)).u[:, 0], lorenz_ends(), atol=1e-8
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("steps", [{"dt": 0.002}, {"rtol": 1e-5, "atol": 1e-5}], ids=["fixed", "adaptive"])
def test_compiled_torch_compiles_once(device, steps):
    arguments = {"method": "bs3", "dtype": "float32", **steps, **available("torch", device)}
    prepare(LORENZ, **SWEEP, **arguments)
    with sys.modules["torch"].compiler.set_stance("fail_on_recompile"):
        assert_allclose(solve(LORENZ, **SWEEP, **arguments).u[:, 0], lorenz_ends(), atol=2e-3)
        for n in (3, 2**22 + 1 if device == "cuda" else 5000):
            assert_allclose(
                solve(LORENZ, params={"rho": np.full(n, 21.0)}, **arguments).u[-1, 0], lorenz_ends()[-1], atol=2e-3
            )


@pytest.mark.gpu
@pytest.mark.parametrize("feature", ["noise", "events"])
def test_compiled_torch_on_every_feature(feature):
    problem, arguments = FEATURES[feature]
    assert_same(
        solve(problem, **arguments, **available("torch", "cuda")),
        solve(problem, **arguments, **available("cupy", "cuda")),
    )


@pytest.mark.parametrize("feature", FEATURES)
def test_vectors_give_what_scalars_give(target, stand_in, monkeypatch, feature):
    problem, arguments = FEATURES[feature]
    expected = solve(problem, **arguments, **stand_in(HostEngine.create))
    if target["backend"] in ("jax", "torch"):
        target["backend_options"] = {**(target["backend_options"] or {}), "layout": "array"}
    elif target["backend"] == "stand-in":
        target = stand_in(lambda program: HostEngine(lower(program, flat=False, sparse=True)))
    else:
        for name in ("cupy_fused.engine.lower_for_gpu", "numba_kernel.lower_for_gpu", "numba_kernel.lowered_for_numba"):
            monkeypatch.setattr(f"solvers.{name}", lambda program, *_, **__: lower(program, flat=False, sparse=True))
    prepared = prepare(problem, **arguments, **target)
    assert not prepared._engine.lowered.flat
    prepared.upload()
    prepared.run()
    assert_same(prepared.download(), expected)


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
def test_a_large_sparse_system_written_element_by_element(target, method):
    size, random = 120, np.random.default_rng(0)
    matrix = -np.diag(random.uniform(1, 5, size)) + random.normal(size=(size, size)) * (
        random.random((size, size)) < 0.015
    )

    def rhs(t, u, k=1.0):
        return [k * sum(matrix[i, j] * u[j] for j in np.flatnonzero(matrix[i])) for i in range(size)]

    sol = solve(ODE(rhs, np.ones(size), (0, 1)), params={"k": [0.5, 1]}, method=method, **target)
    assert_allclose(sol.u[:, 0], [expm(k * matrix).sum(axis=1) for k in (0.5, 1)], atol=1e-5)


def test_a_sparse_product_in_loops_with_nothing_swept(stand_in):
    matrix, looped = np.eye(9, k=1) - np.eye(9), stand_in(lambda program: HostEngine(lower(program, False, True)))
    sol = solve(ODE(lambda t, u: matrix @ u, np.ones(9), (0, 1)), method="rodas4", **looped)
    assert_allclose(sol.u[0, 0], expm(matrix).sum(axis=1), atol=1e-6)


def test_more_shared_numbers_than_fit_in_a_kernels_arguments(kernel_on_host):
    weights = np.random.default_rng(0).normal(size=(24, 24)) / 5
    sol = solve(ODE(lambda t, u, W=weights: W @ u, np.ones(24), (0, 1)), method="bs3", **kernel_on_host)
    assert_allclose(sol.u[0, 0], expm(weights).sum(axis=1), atol=1e-4)


@pytest.mark.parametrize(
    "backend", ["stand-in", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "numba"))]
)
def test_threads_that_finish_early_take_every_other_trajectory_once(kernel_on_host, backend):
    where, n = (kernel_on_host, 101) if backend == "stand-in" else (available(backend, "cuda"), 2**20 + 1)
    rates = np.random.default_rng(0).permutation(np.geomspace(0.1, 100, n))
    spring = ODE(lambda t, u, rate=1.0: [rate * u[1], -rate * u[0]], [0, 1], (0, 1))
    prepared = prepare(spring, params={"rate": rates}, rtol=1e-8, **where)
    prepared.upload()
    for _ in range(2):
        if prepared._outputs:  # a second launch must find the counter at zero
            prepared._engine.as_array(prepared._outputs["saved"])[:] = 0
        prepared.run()
        sol = prepared.download()
        assert sol.n_accepted.max() > 50 * sol.n_accepted.min()
        assert_allclose(sol.u[:, 0, 0], np.sin(rates), atol=1e-5)


@pytest.mark.parametrize(
    "backend", ["stand-in", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "numba"))]
)
@pytest.mark.filterwarnings("ignore::solvers.SolverWarning")
def test_threads_that_step_at_different_rates_keep_their_saves_apart(kernel_on_host, backend):
    where = kernel_on_host if backend == "stand-in" else available(backend, "cuda")
    rates, times = np.random.default_rng(0).permutation(np.geomspace(0.01, 30, 203)), np.linspace(0, 1, 75)
    rates[7] = np.nan
    spring = ODE(lambda t, u, rate=1.0: [rate * u[1], -rate * u[0]], [0, 1], (0, 1))
    sol = solve(spring, params={"rate": rates}, rtol=1e-8, saveat=times[1:], **where)
    assert_allclose(sol.u[..., 0], np.sin(np.outer(rates, times[1:])), atol=1e-6)


def test_many_long_functions_are_called(kernel_on_host):
    rates = np.linspace(1, 2, 14)
    problem = ODE(lambda t, u: rates * np.cos(rates * t), 0 * rates, (0, 1))
    prepared = prepare(problem, rtol=1e-9, **kernel_on_host)
    assert prepared._engine.source.called == {"cos"}
    prepared.upload()
    prepared.run()
    assert_allclose(prepared.download().u[0, 0], np.sin(rates), atol=1e-7)


def test_the_pivot_order_avoids_fill():
    arrow = np.eye(20)
    arrow[0], arrow[:, 0] = 1, 1
    assert sparse_lu.plan(20, *np.nonzero(arrow)).nonzeros == 58


def test_a_tsit5_step_of_lorenz_is_99_instructions(kernel_on_host):
    # Six right-hand sides of 6, and 21 multiply-adds for each of 3 states.
    assert prepare(LORENZ, **SWEEP, dt=0.1, **kernel_on_host).operations_per_step == 99
    # An adaptive step also scales by its length, and estimates and weighs its error.
    assert 99 + 3 * 7 < prepare(LORENZ, **SWEEP, **kernel_on_host).operations_per_step < 160
    watched = {"events": {"e": Event(lambda t, u: u[0])}}
    assert prepare(LORENZ, **SWEEP, **watched, **kernel_on_host).operations_per_step is None


@pytest.mark.parametrize("flat", [True, False])
@pytest.mark.parametrize("feature", FEATURES)
def test_the_cuda_source_compiles_for_sm_90(stand_in, feature, flat):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    problem, arguments = FEATURES[feature]
    engine = prepare(
        problem, **arguments, **stand_in(lambda program: HostEngine(lower(program, flat, sparse=True)))
    )._engine
    _, program = nvrtc.nvrtcCreateProgram(engine.source.text.encode(), b"solve.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"])
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


SIMULATION = """
from solvers import ODE, backends, solve
from solvers.lowering.teams.choice import lower_for_team
from solvers.numba_kernel.source import lowered_for_numba
from tests.solvers.simulator import SimulatedEngine
from tests.solvers.test_back_ends import FEATURES, HostEngine, assert_same
from tests.solvers.test_specialised_teams import laid_out, pathway
from tests.solvers.test_teams import MODELS

def run(create, problem, arguments):
    backends.choose = lambda backend, device, program, options: ("stand-in", "cpu", create(program))
    return solve(problem, **arguments)

for case in FEATURES.values():
    simulated = run(lambda program: SimulatedEngine(lowered_for_numba(program)), *case)
    assert_same(simulated, run(HostEngine.create, *case))
    print("same")

def team(program):
    return SimulatedEngine(lower_for_team(program, 6400, threads=2, lanes=2))

size, dense = MODELS["dense"]
case = ODE(dense, range(size), (0, 1)), {"params": {"k": [1, 2, 3]}, "rtol": 1e-3, "saveat": [0.5, 1]}
assert_same(run(team, *case), run(HostEngine.create, *case))
print("same")

case = pathway(6, 0), {"params": {"k": [1, 2]}, "rtol": 1e-2, "saveat": [0.5, 1], "method": "rosenbrock23"}
assert_same(run(lambda program: SimulatedEngine(laid_out(program, 2, 2)), *case), run(HostEngine.create, *case))
print("same")
"""


def test_numbas_cuda_kernel_in_its_simulator():
    pytest.importorskip("numba_cuda")
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
    output = subprocess.check_output([sys.executable, "-c", SIMULATION], env=environment, cwd=Path(__file__).parents[2])
    assert output.split() == [b"same"] * (len(FEATURES) + 2)


def test_back_ends_import_neither_each_other_nor_a_method():
    root, packages = Path(solvers.__file__).parent, {"jax_vmap", "torch_batched", "cupy_fused", "numba_kernel"}
    for package in packages:
        trees = [ast.parse(path.read_text()) for path in (root / package).glob("*.py")]
        modules = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
        ours = {module.split(".")[1] for module in modules if module.startswith("solvers.")}
        assert package in ours
        assert not ours & (packages - {package} | {"methods", "model"})
        assert not {module.split(".")[0] for module in modules} & {"problems", "harness"}
