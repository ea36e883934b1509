"""gradsolve: for adaptive steps its hand-written kernels or else its Warp engine, and its JAX scan for fixed ones."""

from __future__ import annotations

import functools
import math
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from harness.peers.common import (
    MAX_STEPS,
    PLAIN,
    Arrays,
    nearest,
    refuse,
    whole_steps,
    why_missing,
    why_no_gradient,
    with_defaults,
)
from harness.peers.differentiating import jax_gradient
from harness.peers.gradsolve_warp import WarpSolve
from harness.peers.on_jax import JaxSolve, jax_model, why_no_jax
from harness.workload import Solve, Workload
from problems.lorenz import lorenz
from problems.robertson import robertson

FRAMEWORK = "jax"
DIFFERENTIATES = {"explicit", "stiff", "adaptive steps", "float64", "gradients"}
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


def why_unsupported(workload: Workload) -> str | None:
    if workload.gradient:
        return workload.beyond(DIFFERENTIATES) or why_no_gradient(workload)
    method, lack = nearest(workload, FIXED, ADAPTIVE)
    if reason := workload.beyond(PLAIN | {"stiff"}) or lack:
        return reason
    if workload.dt is None and _kernel_parameters(Arrays(replace(workload, n=2)), method) is None:
        missing = why_missing("warp", "warp-lang")
        return missing and f"it has no built-in kernel for these equations, and {missing}"
    return None


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    with_defaults(options)
    refuse(why_unsupported(workload))
    method, arrays = nearest(workload, FIXED, ADAPTIVE).method, Arrays(workload)
    if workload.gradient:
        return _replay(workload, arrays, device)
    if workload.dt is not None:
        function = _scan(arrays, whole_steps(workload))
        return JaxSolve(method, function, (arrays.every_u0(), arrays.swept), workload.dtype, device)
    if _kernel_parameters(arrays, method) is None:
        _import_gradsolve()
        return WarpSolve(method, workload, arrays, device)
    start, end = arrays.tspan
    settings = (end - start, workload.rtol, workload.atol, workload.max_steps or MAX_STEPS)
    function = _kernel(method, workload.dtype, device, settings)
    return JaxSolve(method, function, (arrays.every_u0(), _kernel_parameters(arrays, method)), workload.dtype, device)


def _kernel_parameters(arrays: Arrays, method: str) -> Any:
    """None if no kernel has these equations."""
    rhs = getattr(arrays.problem, "rhs", None)
    if method == "tsit5" and rhs is lorenz and arrays.shared == LORENZ_CONSTANTS:
        return arrays.swept["rho"]
    if method == "rosenbrock23" and rhs is robertson:
        rates = {**arrays.shared, **arrays.swept}
        return np.array([np.broadcast_to(rates[k], arrays.n) for k in ("k1", "k2", "k3")], arrays.dtype)
    return None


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
def _scan(arrays: Arrays, steps: int) -> Callable[..., Any]:
    _import_gradsolve()
    import jax
    import jax.numpy as jnp
    from gradsolve.solvers.fixed_step_tsit5 import solve_jax

    def solve(u0: Any, swept: Any) -> tuple[Any, None, None]:
        model, (start, end) = jax_model(arrays), arrays.tspan
        described = SimpleNamespace(t0=start, t1=end, f_jax=lambda t, u, args: jnp.asarray(model(t, u, args)))
        return solve_jax(described, u0.T, swept, n_steps=steps).T, None, None

    return jax.jit(solve)


def _replay(workload: Workload, arrays: Arrays, device: str) -> Solve:
    """Its gradient replays steps that were recorded before. The recording is not timed, which favours it."""
    _import_gradsolve()
    import gradsolve
    import jax
    import jax.numpy as jnp

    method, params = "rodas5p" if workload.family == "stiff" else "tsit5", arrays.swept | arrays.learned
    shapes = {name: () if name in arrays.swept else x.shape for name, x in params.items()}
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])

    def table(values: Mapping[str, Any]) -> Any:  # it takes a row of parameters for each trajectory
        rows = (jnp.broadcast_to(values[name], (arrays.n, *shape)) for name, shape in shapes.items())
        return jnp.hstack([x.reshape(arrays.n, -1) for x in rows])

    def slopes(t: Any, u: Any, row: Any) -> Any:
        parts = zip(shapes.items(), jnp.split(row, ends[:-1]), strict=True)
        return jnp.asarray(jax_model(arrays)(t, u, {name: x.reshape(shape) for (name, shape), x in parts}))

    start, end = arrays.tspan
    problem = SimpleNamespace(name="", dim=arrays.states, t0=start, t1=end, is_stiff=method != "tsit5", f_jax=slopes)
    how = {"engine": f"{method}_replay", "fused": False, "rtol": workload.rtol, "atol": workload.atol, "device": device}
    with jax.enable_x64(True), jax.default_device(jax.devices(device)[0]):
        replay = gradsolve.grad_closure(problem, arrays.every_u0().T, np.asarray(table(params)), **how)
    return jax_gradient(method, lambda values: (replay(table(values)).T, None, None), (params,), workload, device)
