"""Robertson's stiff kinetics: three rate constants fitted from 10,000 starts at once, with JAX and optax.

python examples/kinetic_fit.py [--starts N] [--steps N] [--backend NAME]
"""

import argparse
import sys
import time

import jax
import numpy as np
import optax
from scipy.integrate import solve_ivp

from odefleet import ODE, Summary, differentiable

KNOWN, START, TIMES = np.array([0.04, 3e7, 1e4]), [1, 0, 0], np.geomspace(1e-3, 1e3, 13)


def robertson(t, u, k=KNOWN):
    a, b, c = u
    return [-k[0] * a + k[2] * b * c, k[0] * a - k[1] * b**2 - k[2] * b * c, k[1] * b**2]


def fit(guesses, steps, backend):
    """Each row of `guesses` after `steps` of Adam, and its loss. The loss of one row never reads another."""
    observed = solve_ivp(robertson, (0, TIMES[-1]), START, "Radau", TIMES, rtol=1e-10, atol=1e-14).y.T
    misfit = Summary.squares(observed, weights=observed.max(axis=0) ** -2)
    problem = ODE(robertson, START, (0, TIMES[-1]))
    settings = {"method": "rodas5p", "rtol": 1e-5, "atol": 1e-10, "saveat": TIMES, "keep_paths": False}
    model = differentiable(problem, summaries={"misfit": misfit}, backend=backend, **settings)
    optimiser = optax.adam(optax.cosine_decay_schedule(0.3, steps), b2=0.9)

    def loss(logarithms):
        each = model.solution({"k": jax.numpy.exp(logarithms)}).summaries["misfit"]
        return each.sum(), each

    @jax.jit
    def step(logarithms, state):
        gradient, each = jax.grad(loss, has_aux=True)(logarithms)
        change, state = optimiser.update(gradient, state)
        return optax.apply_updates(logarithms, change), state, each

    logarithms = jax.numpy.log(guesses)
    state = optimiser.init(logarithms)
    for _ in range(steps):
        logarithms, state, each = step(logarithms, state)
    return np.exp(logarithms), np.asarray(each)


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--starts", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--backend", default="auto")
    arguments = parser.parse_args(words)
    guesses = KNOWN * 10 ** np.random.default_rng(0).uniform(-1, 1, (arguments.starts, 3))

    start = time.perf_counter()
    with jax.enable_x64(True):
        fitted, losses = fit(guesses, arguments.steps, arguments.backend)
    print(f"{arguments.starts:,} starts, {arguments.steps} steps: {time.perf_counter() - start:.1f} s with compiling")
    errors, best = abs(fitted / KNOWN - 1).max(axis=1), losses.argmin()
    print(f"known {KNOWN}, best fit {fitted[best]}")
    print(f"relative error of the best fit: {errors[best]:.2g}")
    print(f"share of starts within 1%: {np.mean(errors < 0.01):.4f}")
    return int(not errors[best] < 1e-3)


if __name__ == "__main__":
    sys.exit(main())
