"""Diffrax: `diffeqsolve` under `jit`.

Options: `layout`, the state as `"components"` or as one `"array"`; `checkpoints` for a gradient, or 0 for forward mode.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from harness.peers.common import MAX_STEPS, PLAIN, Arrays, nearest, refuse, why_no_gradient, with_defaults
from harness.peers.differentiating import jax_gradient
from harness.peers.diffrax_events import between_events
from harness.peers.on_jax import JaxSolve, jax_model, why_no_jax
from harness.workload import Solve, Workload
from solvers import ODE

FRAMEWORK = "jax"
SOLVES = PLAIN | {"stiff", "stochastic", "swept arrays"}
WITH_ADAPTIVE_STEPS = {"saves", "tstops", "timed events", "state events", "terminal events", "gradients"}
FIXED = {name: name for name in ("euler", "bs3", "dp5", "tsit5", "em")}
ADAPTIVE = {
    **{name: name for name in ("bs3", "dp5", "tsit5")},
    **dict.fromkeys(("vern7", "vern9"), "dopri8"),
    **dict.fromkeys(("rosenbrock23", "rodas4", "rodas5p"), "kvaerno5"),
}
CHECKPOINTS = 4  # as quick as 16 on the neural ODE, in less memory
FEWEST_STEPS = 32  # with several conditions: of two that cross in one step, Diffrax takes the first that is listed
CLASSES = {"em": "Euler", "bs3": "Bosh3", "dp5": "Dopri5"}  # the others are the method's name, capitalised


def why_unavailable(device: str) -> str | None:
    return why_no_jax("diffrax", device)


def why_unsupported(workload: Workload) -> str | None:
    features = SOLVES | WITH_ADAPTIVE_STEPS if workload.dt is None else SOLVES
    return workload.beyond(features) or why_no_gradient(workload) or nearest(workload, FIXED, ADAPTIVE).lack


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    refuse(why_unsupported(workload))
    method = nearest(workload, FIXED, ADAPTIVE).method
    arrays = Arrays(workload)
    usual = CHECKPOINTS if arrays.learned else 0
    options = with_defaults(options, layout=_fastest_layout(arrays, method, device), checkpoints=usual)
    layout, checkpoints = options["layout"], options["checkpoints"]
    if layout not in ("components", "array"):
        raise ValueError(f"layout must be 'components' or 'array', not {layout!r}")
    numbers = {name: getattr(workload, name) for name in ("dt", "rtol", "first_step")} | {"atol": arrays.atol}
    settings = {name: np.asarray(value, workload.dtype) for name, value in numbers.items() if value is not None}
    function = _compiled(arrays, method, layout, workload.n, workload.max_steps or MAX_STEPS, checkpoints)
    inputs = (arrays.swept | arrays.learned, arrays.u0, settings, np.uint32(workload.seed))
    if workload.gradient:
        return jax_gradient(method, function, inputs, workload, device, forward=not checkpoints)
    return JaxSolve(method, function, inputs, workload.dtype, device)


def _fastest_layout(arrays: Arrays, method: str, device: str) -> str:
    small = arrays.states <= 4 and not np.ndim(arrays.atol)  # a tolerance for each state needs one array
    return "components" if device == "cpu" and small and method != "kvaerno5" else "array"


def _solver(method: str) -> tuple[Any, dict[str, float]]:
    """The solver, and the gains of its step controller."""
    import diffrax
    import optimistix

    if method != "kvaerno5":
        return getattr(diffrax, CLASSES.get(method, method.capitalize()))(), {}
    # With Diffrax's default root finder and gains, Robertson takes 6 times the steps and HIRES 11 times.
    root_finder = diffrax.with_stepsize_controller_tols(optimistix.Chord)()
    return diffrax.Kvaerno5(root_finder=root_finder), {"pcoeff": 0.3, "icoeff": 0.3}


@functools.cache
def _compiled(arrays: Arrays, method: str, layout: str, n: int, max_steps: int, checkpoints: int) -> Callable[..., Any]:
    """Steps and tolerances are arguments, so a new value costs no compilation."""
    import diffrax
    import jax
    import jax.numpy as jnp

    problem = arrays.problem
    solver, gains = _solver(method)
    if sum(event.times is None for event in arrays.events.values()) > 1:
        gains["dtmax"] = abs(arrays.tspan[1] - arrays.tspan[0]) / FEWEST_STEPS
    # Forward mode is plain while loops: nothing is kept for a backward pass.
    adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints) if checkpoints else diffrax.ForwardMode()
    pack: Callable[[Any], Any] = tuple if layout == "components" else jnp.asarray

    def over(span: Any, saveat: Any, terms: Any, u0: Any, swept: Any, dt0: Any, controller: Any, **more: Any) -> Any:
        return diffrax.diffeqsolve(
            terms,
            solver,
            *span,
            dt0,
            pack(u0),
            swept,
            stepsize_controller=controller,
            saveat=saveat,
            adjoint=adjoint,
            max_steps=max_steps,
            throw=False,
            **more,
        )

    def at_once(*arguments: Any, **control: Any) -> tuple[Any, Any, Any]:
        saves = arrays.saveat
        saveat = diffrax.SaveAt(t1=True) if saves is None else diffrax.SaveAt(ts=saves)
        solution = over(arrays.tspan, saveat, *arguments, **control)
        end = jnp.asarray(jax.tree.map(lambda kept: kept[0] if saves is None else kept.T, solution.ys))
        return end, solution.result == diffrax.RESULTS.successful, solution.stats["num_steps"]

    integrate = between_events(arrays, over) if arrays.events else at_once

    def solve(swept: Any, u0: Any, settings: Any, seed: Any) -> tuple[Any, Any, Any]:
        u0 = jnp.broadcast_to(u0, (len(u0), n))
        model = functools.partial(_on_state, arrays)
        slope = model("rhs" if isinstance(problem, ODE) else "drift")

        def field(t: Any, u: Any, args: Any) -> Any:
            return pack(slope(t, u, args))

        if "dt" not in settings:
            controller = diffrax.PIDController(rtol=settings["rtol"], atol=settings["atol"], **gains)
            if arrays.tstops.size:
                controller = diffrax.ClipStepSizeController(controller, jump_ts=np.unique(arrays.tstops))
            first_step = settings.get("first_step")
            one = functools.partial(integrate, diffrax.ODETerm(field), dt0=first_step, controller=controller)
            axes = {name: None if name in arrays.learned else -1 for name in swept}
            end, ok, steps = jax.vmap(one, in_axes=(-1, axes), out_axes=-1)(u0, swept)
            return end, ok, steps

        # Fixed steps are the same for all, so the ensemble is one system: faster than a vmap of the whole solve.
        terms: Any = diffrax.ODETerm(jax.vmap(field, in_axes=(None, -1, -1), out_axes=-1))
        if not isinstance(problem, ODE):
            terms = diffrax.MultiTerm(terms, _noise_term(model("diffusion"), pack, u0, swept, seed))
        end, ok, steps = integrate(terms, u0, swept, settings["dt"], diffrax.ConstantStepSize())
        return end, jnp.broadcast_to(ok, n), jnp.broadcast_to(steps, n)

    return jax.jit(solve)


def _on_state(arrays: Arrays, role: str) -> Callable[..., Any]:
    import jax.numpy as jnp

    model = jax_model(arrays, role)
    return lambda t, u, swept: model(t, jnp.asarray(u), swept)


def _noise_term(diffusion: Callable[..., Any], pack: Callable[[Any], Any], u0: Any, swept: Any, seed: Any) -> Any:
    """The ensemble's diffusion as an operator on its Brownian increments, so that no matrix is stored."""
    import diffrax
    import jax
    import jax.numpy as jnp
    import lineax

    def kick(t: Any, u: Any, args: Any, increments: Any) -> Any:
        rows = diffusion(t, u, args)
        if not isinstance(rows[0], list):
            return pack(jnp.asarray(rows) * increments)
        pairs = (zip(row, increments, strict=True) for row in rows)
        return pack([sum(g * dw for g, dw in row if isinstance(g, jax.Array) or g) for row in pairs])

    first = jax.tree.map(lambda values: values[..., 0], (u0, swept))
    noises = jax.eval_shape(lambda: jnp.asarray(diffusion(0.0, *first))).shape[-1]
    shape = jax.ShapeDtypeStruct((noises, u0.shape[1]), u0.dtype)
    kicks = jax.vmap(kick, in_axes=(None, -1, -1, -1), out_axes=-1)
    return diffrax.ControlTerm(
        lambda t, u, args: lineax.FunctionLinearOperator(lambda increments: kicks(t, u, args, increments), shape),
        diffrax.UnsafeBrownianPath(shape, jax.random.key(seed)),  # Diffrax's advice for fixed steps without gradients
    )
