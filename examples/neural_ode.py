"""A neural ODE: the weights of a recurrent network recovered from its trajectories, with a torch optimiser.

python examples/neural_ode.py [--width N] [--trajectories N] [--steps N] [--backend NAME]
"""

import argparse
import sys
import time

import numpy as np
import torch
from scipy.integrate import solve_ivp

from odefleet import ODE, differentiable

TIMES = np.linspace(0.25, 1, 4)


def network(t, u, weights, bias):
    return weights @ np.tanh(u) + bias - u


def observe(starts, weights, bias):
    """Trajectories x times x states, from SciPy."""

    def all_at_once(t, flat):
        return network(t, flat.reshape(starts.T.shape), weights, bias[:, None]).ravel()

    paths = solve_ivp(all_at_once, (0, 1), starts.T.ravel(), t_eval=TIMES, rtol=1e-9, atol=1e-9).y
    return paths.reshape(*starts.T.shape, -1).transpose(1, 2, 0)


def train(starts, observed, steps, backend):
    width = starts.shape[1]
    # The problem's values show which shapes are shared by all trajectories.
    problem = ODE(network, np.zeros(width), (0, 1), {"weights": np.zeros((width, width)), "bias": np.zeros(width)})
    model = differentiable(problem, saveat=TIMES, rtol=1e-5, atol=1e-5, backend=backend)
    params = {name: starts.new_tensor(value).requires_grad_() for name, value in problem.params.items()}
    optimiser = torch.optim.Adam(params.values(), lr=0.05)
    for _ in range(steps):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(params, u0=starts), observed).backward()
        optimiser.step()
    return [value.numpy(force=True) for value in params.values()]


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--trajectories", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--backend", default="auto")
    arguments = parser.parse_args(words)
    width, random = arguments.width, np.random.default_rng(0)
    known = random.normal(size=(width, width)) / np.sqrt(width), random.normal(size=width) / 2
    starts = random.normal(size=(arguments.trajectories, width))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    data = [torch.tensor(x, dtype=torch.float32, device=device) for x in (starts, observe(starts, *known))]

    start = time.perf_counter()
    found = train(*data, arguments.steps, arguments.backend)
    seconds = time.perf_counter() - start
    error = max(abs(ours - theirs).max() for ours, theirs in zip(found, known, strict=True))
    print(f"{width * (width + 1):,} parameters, {arguments.steps} steps on {device}: {seconds:.1f} s with compiling")
    print(f"worst error of a parameter: {error:.2g}")
    return int(not error < 1e-3)


if __name__ == "__main__":
    sys.exit(main())
