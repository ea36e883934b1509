"""`differentiable` under JAX and torch, against the frameworks' own derivatives of closed forms."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

from solvers import BACKENDS, ODE, SDE, Event, SolverWarning, Summary, differentiable, why_unavailable
from solvers.device_arrays import to_numpy
from solvers.gradients.running import Runner

jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
jnp = jax.numpy

TIMES, RATES = np.array([0.5, 1.0]), np.array([0.5, 1.0, 2.0])
STARTS = np.column_stack([RATES, 3 - RATES])
SETTINGS = {"saveat": TIMES, "rtol": 1e-9, "method": "bs3"}
ON_CPU = {"backend": "numba", "device": "cpu"}


def decay(t, u, k=1.0, w=np.ones(2)):  # noqa: B008
    return -k * w * u


DECAY = ODE(decay, {"x": 1, "y": 2}, (0, 1), outputs={"flux": lambda t, u, k: k * u[0]})


def exact(k, w, u0):
    return u0.reshape(-1, 1, 2) * jnp.exp(-jnp.reshape(k, (-1, 1, 1)) * w * TIMES[:, None])


def solved(f):
    return lambda k, w, u0: f({"k": k, "w": w}, u0)


def loss_of(paths):
    return lambda *inputs: (paths(*inputs) ** 2).sum()


def by_euler(k, w, u0):
    return u0[:, None] * (1 - k[:, None, None] * w / 8) ** (8 * TIMES[:, None])


EULER_GRADIENT = jax.jit(jax.value_and_grad(loss_of(by_euler), (0, 1, 2)))


def assert_close(found, expected, rtol=1e-6):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert tuple(ours.shape) == theirs.shape
        assert_allclose(to_numpy(ours), theirs, rtol=rtol, atol=rtol / 100)


@pytest.fixture(autouse=True)
def double_precision_on_the_cpu():
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


def places():
    """The caller's device, and the back end with its own."""
    on_cpu = [("cpu", backend, "cpu") for backend in ("numba", "jax", "torch")]
    on_gpu = [*(("cuda", backend, None) for backend in BACKENDS), ("cpu", "cupy", None), ("cuda", "numba", "cpu")]
    return [pytest.param(x, id="-".join(map(str, x)), marks=[pytest.mark.gpu] * (x in on_gpu)) for x in on_cpu + on_gpu]


@pytest.fixture(params=places())
def place(request):
    """The caller's device, inputs for it, and the function."""
    caller, backend, device = request.param
    if reason := why_unavailable(backend, device or "cuda"):
        pytest.skip(reason)
    options = {"compile": False} if backend == "torch" else None
    steps = {"saveat": TIMES, "method": "euler", "dt": 0.125}
    copies = 1 if caller == "cpu" else 2000  # enough to stay on the device
    inputs = np.tile(RATES, copies), np.array([1.0, 0.5]), np.tile(STARTS, (copies, 1))
    return caller, inputs, differentiable(DECAY, backend=backend, device=device, backend_options=options, **steps)


@pytest.fixture(params=["forward", "reverse"])
def f(request):
    return differentiable(DECAY, mode=request.param, **SETTINGS, **ON_CPU)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_jax_differentiates_every_back_end(place, transform):
    caller, inputs, f = place
    ours = transform(jax.value_and_grad(loss_of(solved(f)), (0, 1, 2)))
    if transform is jax.jit and caller == "cuda" and f._settings["backend"] == "jax":
        with pytest.raises(NotImplementedError, match="cannot run inside jit"):
            ours(*jax.device_put(inputs, jax.devices(caller)[0]))
        return
    for scale in (1, 1.5):
        inputs = [scale * x for x in inputs]
        with jax.default_device(device := jax.devices(caller)[0]):
            found = ours(*jax.device_put(inputs, device))
        assert all(x.devices() == {device} for x in jax.tree.leaves(found))
        assert_close(found, EULER_GRADIENT(*inputs), 1e-10)


def test_torch_differentiates_every_back_end(place):
    caller, inputs, f = place
    with torch.cuda.stream(torch.cuda.Stream() if caller == "cuda" else None):
        tensors = [torch.tensor(x, device=caller, requires_grad=True) for x in inputs]
        loss = loss_of(solved(f))(*tensors)
        loss.backward()
        assert loss.device.type == caller
        assert_close([loss, *(x.grad for x in tensors)], EULER_GRADIENT(*inputs), 1e-10)


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_each_pull_back_gets_its_own_tape(kernel, framework, monkeypatch):
    """Two solves come before the backward pass, and only the later one's tape is kept."""
    f, runs, run = differentiable(DECAY, mode="reverse", **SETTINGS, **kernel), [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *arguments: runs.append(1) or run(*arguments))

    def twice(paths):
        return lambda k, w, u0: (paths(k, 2 * w, paths(k, w, u0)[:, 0]) ** 2).sum()

    compiled, copies = jax.jit(jax.grad(twice(solved(f)), (0, 1, 2))), 1 if kernel["device"] == "cpu" else 2000
    for scale in (1.02, 1.01, 1):
        inputs = np.tile(scale * RATES, copies), scale * np.array([1.0, 0.5]), np.tile(STARTS, (copies, 1))
        runs.clear()
        if framework == "jax":
            with jax.default_device(device := jax.devices(kernel["device"])[0]):
                found = compiled(*jax.device_put(inputs, device))
        else:
            tensors = [torch.tensor(x, device=kernel["device"], requires_grad=True) for x in inputs]
            found = torch.autograd.grad(twice(solved(f))(*tensors), tensors)
        assert_close(found, jax.grad(twice(exact), (0, 1, 2))(*inputs))
    assert len(runs) < 6  # a solve, a tape and an adjoint each


TRANSFORMS = {
    "jacfwd": lambda g: jax.jacfwd(g, (0, 1)),
    "jacrev": lambda g: jax.jacrev(g, (0, 1)),
    "vmap": lambda g: lambda k, w, u0: jax.vmap(g, (None, 1, None))(k, jnp.outer(w, RATES), u0),
    "grad of vmap": lambda g: jax.grad(loss_of(jax.vmap(g, (0, None, 0))), (0, 1)),
    "vmap of grad": lambda g: jax.vmap(jax.grad(loss_of(g), (0, 1)), (0, None, 0)),
    "two vmaps": lambda g: jax.vmap(jax.vmap(g, (0, None, None)), (None, None, 0)),
    "scan": lambda g: jax.grad(
        lambda k, w, u0: jax.lax.scan(lambda u, _: (g(k, w, u)[:, -1], 0), u0, length=2)[0].sum()
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformations_compose(name):
    inputs = RATES, np.array([1.0, 0.5]), STARTS
    expected = jax.jit(TRANSFORMS[name](exact))(*inputs)
    for mode in ("forward", "reverse") if "grad" in name or "jac" in name else ("auto",):
        f = differentiable(DECAY, mode=mode, **SETTINGS, **ON_CPU)
        assert_close(jax.jit(TRANSFORMS[name](solved(f)))(*inputs), expected)


def test_vmap_gives_each_member_the_same_noise():
    growth = SDE(lambda t, u, k=1.0: k * u, lambda t, u: 0.3 * u, [1], (0, 1))
    f = differentiable(growth, n=2, dt=0.1, **ON_CPU)
    first, second = jax.vmap(lambda k: f({"k": k}))(jnp.ones(2))
    assert (first == second).all() and first[0] != first[1]


def test_vmap_leaves_constant_rows_with_their_trajectories():
    f = differentiable(DECAY, u0=STARTS, **SETTINGS, **ON_CPU)
    assert_close(
        jax.vmap(lambda k: f({"k": k}))(RATES), STARTS[:, None] * np.exp(-RATES[:, None, None, None] * TIMES[:, None])
    )


def test_outputs_and_summaries_have_gradients():
    summaries = {
        "area": Summary.integral(lambda t, u: u[0]),
        "misfit": Summary.squares([0.3, np.nan], lambda t, u: u[1]),
    }
    f = differentiable(DECAY, outputs="flux", summaries=summaries, keep_paths=False, **SETTINGS, **ON_CPU)

    def ours(k):
        sol = f.solution({"k": k})
        return sol["flux"][:, 1], sol.summaries["area"], sol.summaries["misfit"], sol["y"][:, 0]

    def theirs(k):
        return k * jnp.exp(-k), (1 - jnp.exp(-k)) / k, (2 * jnp.exp(-k / 2) - 0.3) ** 2, 2 * jnp.exp(-k)

    expected = jax.jit(jax.jacobian(theirs))(RATES)
    assert_close(jax.jit(jax.jacrev(ours))(RATES), expected)
    assert_close(torch.autograd.functional.jacobian(ours, torch.tensor(RATES)), expected)


class Rates(NamedTuple):
    k: float = 1.0
    label: str = "a"


@pytest.mark.parametrize("default", [{"p": Rates()}, {}], ids=["with a default", "without"])
def test_arrays_are_found_in_fields_lists_and_named_states(default):
    problem = ODE(lambda t, u, p, w=(1.0, 1.0): -p.k * np.array(w) * u, {"x": 1, "y": 2}, (0, 1), default)
    f = differentiable(problem, **SETTINGS, **ON_CPU)
    ours = loss_of(lambda k, a, y: f({"p": Rates(k), "w": [a, 0.5]}, {"y": y}))
    theirs = loss_of(lambda k, a, y: exact(k, jnp.array([a, 0.5]), jnp.array([1, y])))
    expected, tensors = (
        jax.jit(jax.grad(theirs, (0, 1, 2)))(1.5, 2.0, 3.0),
        torch.tensor([1.5, 2, 3]).double().requires_grad_(),
    )
    assert_close(jax.jit(jax.grad(ours, (0, 1, 2)))(1.5, 2.0, 3.0), expected)
    assert_close(list(torch.autograd.grad(ours(*tensors), tensors)[0]), expected)


def test_new_doses_reach_a_compiled_program():
    doses = Event.at([0.25, 0.5], lambda t, u, amount: u + amount, values={"amount": [0.0, 0.0]})
    f = differentiable(ODE(lambda t, u: -u, [0], (0, 1)), events={"dose": doses}, rtol=1e-9, **ON_CPU)
    ours, left = jax.jit(jax.value_and_grad(lambda x: f({"dose.amount": x}).sum())), np.exp([-0.75, -0.5])
    for amounts in (np.array([1.0, 2.0]), np.array([3.0, 1.0]), np.array([[1.0, 2], [3, 4]]), np.eye(2)):
        assert_close(ours(amounts), ((amounts @ left).sum(), np.broadcast_to(left, amounts.shape)))


def test_a_constant_may_be_refilled_before_the_backward_pass(f):
    rates, starts = torch.tensor(RATES, requires_grad=True), STARTS.copy()
    loss = f({"k": rates}, starts)[:, 1].sum()
    starts[:] = 0
    assert_close(torch.autograd.grad(loss, rates), [-3 * np.exp(-RATES)])


def test_small_steps_of_a_fit_need_no_check_of_the_trace(monkeypatch):
    f, checks = differentiable(ODE(decay, [3, 4], (0, 1)), **SETTINGS, **ON_CPU), []
    monkeypatch.setattr("solvers.model._check", lambda *_: checks.append(rate))
    for rate in (1000, 1001, 1002, 1003, 2000):
        f({"k": torch.tensor(float(rate), dtype=torch.float64, requires_grad=True), "w": np.full(2, 1e-3)})
    assert checks in ([2000], [1000, 2000])  # an earlier test may have traced it


def test_results_have_the_callers_precision():
    f = differentiable(DECAY, dtype="float64", **SETTINGS, **ON_CPU)
    rates = torch.tensor(RATES, dtype=torch.float32, requires_grad=True)
    paths = f({"k": rates})
    paths[:, 0] = 0  # they are the caller's own
    paths.sum().backward()
    assert paths.dtype == rates.grad.dtype == torch.float32
    assert_allclose(rates.grad, -3 * np.exp(-RATES), rtol=1e-6)
    with jax.enable_x64(False):
        assert jax.jit(jax.grad(lambda k: f({"k": k}).sum()))(RATES).dtype == np.float32
    assert_close(f({"k": RATES}), DECAY.u0 * np.exp(-np.outer(RATES, TIMES))[..., None])


def test_a_failed_trajectory_spoils_a_shared_gradient_unless_it_is_masked(f):
    rates, w = torch.tensor([1, np.nan], dtype=torch.float64), torch.ones(2, dtype=torch.float64, requires_grad=True)
    with pytest.warns(SolverWarning, match="1 of 2"):
        sol = f.solution({"k": rates, "w": w})
    assert_close(torch.autograd.grad(sol.u[sol.ok, 1].sum(), w, retain_graph=True), [-DECAY.u0 / np.e])
    with pytest.warns(SolverWarning, match="NaN"):
        assert torch.autograd.grad(sol.u.sum(), w)[0].isnan().all()


@pytest.mark.filterwarnings("ignore::solvers.SolverWarning")
@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(("on_failure", "weight", "spoilt"), [("nan", 1, True), ("nan", 0, False), ("skip", 1, False)])
def test_a_failed_trajectory_under_jax(mode, on_failure, weight, spoilt):
    f = differentiable(DECAY, mode=mode, on_failure=on_failure, **SETTINGS, **ON_CPU)
    gradient = jax.jit(jax.grad(lambda k, w: f({"k": k, "w": w})[:, 1].sum(1) @ np.array([1, weight]), (0, 1)))
    lost = np.nan if spoilt else 0
    assert_close(gradient(np.array([1, np.nan]), np.ones(2)), [np.array([-3 / np.e, lost]), lost - DECAY.u0 / np.e])


def test_what_cannot_be_done_is_refused():
    f = differentiable(DECAY, **SETTINGS, **ON_CPU)
    rate = torch.ones((), dtype=torch.float64, requires_grad=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(f({"k": rate}).sum(), rate, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        jax.hessian(lambda k: f({"k": k}).sum())(1.0)
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        torch.func.grad(lambda k: f({"k": k}).sum())(rate)
    with pytest.raises(TypeError, match="list of containers"):
        f({"w": [{"a": rate}]})
    with pytest.raises(TypeError, match="one framework"):
        f({"k": rate, "w": jnp.ones(2)})
    with pytest.raises(ValueError, match="did you mean 'k'"):
        jax.jit(lambda k: f({"K": k}))(1.0)
    with pytest.raises(ValueError, match="tspan is being differentiated"):
        differentiable(DECAY, tspan=rate * torch.arange(2), **ON_CPU)()
    with pytest.raises(TypeError, match="use saveat="):
        differentiable(DECAY, t_eval=TIMES)
    with pytest.raises(KeyError, match=r"outputs=\['flux'\]"):
        f.solution()["flux"]


def test_the_manual_prints_what_it_says(capsys):
    page = (Path(__file__).parents[2] / "docs/gradients.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
