"""A plain Euler-Maruyama ensemble on the user's own functions, with NumPy's random numbers."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from harness.accuracy.sample import Trajectory
from solvers import SDE
from solvers.validation import Array


def replicas(problem: SDE, trajectories: Sequence[Trajectory], count: int, dt: float) -> Array:
    """The ends of `count` independent paths for each trajectory: trajectories x count x states."""
    paths = [trajectory for trajectory in trajectories for _ in range(count)]
    start, end = paths[0].tspan
    u = np.array([path.u0 for path in paths]).T
    drift, diffusion = (over_paths(problem, role, paths, u) for role in ("drift", "diffusion"))
    random = np.random.default_rng(0)
    for step in range(math.ceil((end - start) / dt * (1 - 1e-12))):
        t = start + step * dt
        h, noise = min(dt, end - t), diffusion(t, u)
        dW = math.sqrt(h) * random.standard_normal(noise.shape[-2:])
        u = u + h * drift(t, u) + (noise * dW if noise.ndim == 2 else np.einsum("ijp,jp->ip", noise, dW))
    return u.T.reshape(len(trajectories), count, -1)


def over_paths(problem: SDE, role: str, paths: list[Trajectory], u0: Array) -> Callable[[float, Array], Array]:
    """The function over all paths, on the last axis: in one call if the model gives the same that way."""
    params = {
        name: value if np.ndim(value) else np.array([path.params[name] for path in paths])
        for name, value in paths[0].params.items()
    }

    def one_by_one(t: float, u: Array) -> Array:
        values = [problem.call(role, t, state.copy(), path.params) for state, path in zip(u.T, paths, strict=True)]
        return np.stack([np.atleast_1d(value) for value in values], axis=-1).astype(float)

    t, probe = paths[0].tspan[0], u0 + np.random.default_rng(0).random(u0.shape) / 100
    expected = one_by_one(t, probe)

    def at_once(t: float, u: Array) -> Array:
        return _fill(np.empty_like(expected), problem.call(role, t, u, params))

    with contextlib.suppress(TypeError, ValueError, IndexError):  # `if`, `math` and the like need single numbers
        if np.allclose(at_once(t, probe.copy()), expected, rtol=1e-12, atol=0):
            return at_once
    return one_by_one


def _fill(out: Array, value: Any) -> Array:
    """Nested lists may mix constants with arrays over the paths."""
    if isinstance(value, list | tuple):
        for part, entry in zip(out, value, strict=True):
            _fill(part, entry)
    else:
        out[...] = value
    return out
