"""gradsolve: its hand-written kernels for adaptive steps, and its JAX scan for fixed ones."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

import problems
from harness.peers.common import MAX_STEPS, Ensemble, choose_method, require_ode, whole_steps, with_defaults
from harness.peers.on_jax import JaxSolve, jax_model, why_no_jax
from harness.workload import Solve, Unsupported, Workload
from problems.lorenz import lorenz
from problems.robertson import robertson

FRAMEWORK = "jax"
FIXED = {"tsit5": "tsit5"}
ADAPTIVE = {
    **dict.fromkeys(("dp5", "tsit5"), "tsit5"),
    **dict.fromkeys(("rosenbrock23", "rodas4", "rodas5p"), "rosenbrock23"),
}
# The kernels hold their own equations. Their Van der Pol is scaled otherwise, and their HIRES takes no parameter.
LORENZ_CONSTANTS = {"sigma": 10.0, "beta": 8 / 3}


def why_unavailable(device: str) -> str | None:
    compiler = "c++" if device == "cpu" else "nvcc"
    no_compiler = None if shutil.which(compiler) else f"gradsolve builds its kernels with {compiler}, not on PATH"
    return why_no_jax("gradsolve", device) or no_compiler


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    with_defaults(options)
    problem = require_ode(workload)
    method = choose_method(workload, FIXED, ADAPTIVE)
    ensemble = Ensemble(workload)
    inputs: tuple[Any, Any]
    if workload.dt is not None:
        function = _scan(workload.problem, whole_steps(workload))
        inputs = (ensemble.every_u0(), ensemble.swept)
        return JaxSolve(method, function, inputs, workload.dtype, device)

    if method == "tsit5" and problem.rhs is lorenz and ensemble.shared == LORENZ_CONSTANTS:
        parameters = ensemble.swept["rho"]
    elif method == "rosenbrock23" and problem.rhs is robertson:
        rates = {**ensemble.shared, **ensemble.swept}
        parameters = np.array([np.broadcast_to(rates[k], ensemble.n) for k in ("k1", "k2", "k3")], workload.dtype)
    else:
        raise Unsupported("gradsolve has no built-in kernel for these equations, and its Warp engine has no adapter")
    start, end = problem.tspan
    settings = (end - start, workload.rtol, workload.atol, workload.max_steps or MAX_STEPS)
    function = _kernel(method, workload.dtype, device, settings)
    return JaxSolve(method, function, (ensemble.every_u0(), parameters), workload.dtype, device)


def _import_gradsolve() -> None:
    """Importing gradsolve switches the whole process to float64."""
    import jax

    before = jax.config.read("jax_enable_x64")
    import gradsolve  # noqa: F401

    jax.config.update("jax_enable_x64", before)


@functools.cache
def _kernel(method: str, dtype: str, device: str, settings: tuple[Any, ...]) -> Callable[..., Any]:
    """The call inside `gradsolve.solve`, which itself always copies from and to NumPy."""
    _import_gradsolve()
    import jax
    from gradsolve.cuda._ffi_bridge import make_runner, make_runner_rosenbrock

    if method == "tsit5":
        run = make_runner("lorenz", 3, dtype, device)
    else:
        run = make_runner_rosenbrock("robertson", 3, 3, dtype, device)
    return jax.jit(lambda u0, parameters: (run(u0, parameters, *settings)[0], None, None))


@functools.cache
def _scan(name: str, steps: int) -> Callable[..., Any]:
    _import_gradsolve()
    import jax
    import jax.numpy as jnp
    from gradsolve.solvers.fixed_step_tsit5 import solve_jax

    problem: Any = problems.get(name).problem

    def solve(u0: Any, swept: Any) -> tuple[Any, None, None]:
        model = jax_model(problem.rhs, {k: v for k, v in problem.params.items() if k not in swept}, u0.dtype)
        start, end = problem.tspan
        described = SimpleNamespace(t0=start, t1=end, f_jax=lambda t, u, args: jnp.asarray(model(t, u, args)))
        return solve_jax(described, u0.T, swept, n_steps=steps).T, None, None

    return jax.jit(solve)
