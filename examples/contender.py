"""A solver of your own: Bogacki and Shampine's 3(2) pair in NumPy, with a step size for each trajectory.

odefleet bench --problem lorenz --contender examples/contender.py
"""

import numpy as np

SOLVES = {"explicit", "adaptive steps", "saves"}
METHOD = "bs3"


def solve(task):
    """Returns saves x states x trajectories."""
    u, t = task.u0.astype(float), np.full(task.n, task.tspan[0])
    h = np.full(task.n, 1e-6 * (task.tspan[1] - task.tspan[0]))
    k1, saves = task.rhs(t, u), []
    for end in task.saveat:
        while (t < end).any():
            step = np.minimum(h, end - t)
            k2 = task.rhs(t + step / 2, u + step / 2 * k1)
            k3 = task.rhs(t + 3 * step / 4, u + 3 * step / 4 * k2)
            new = u + step * (2 * k1 + 3 * k2 + 4 * k3) / 9
            k4 = task.rhs(t + step, new)
            error = step * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72
            scale = task.atol[:, None] + task.rtol * np.maximum(abs(u), abs(new))
            norm = np.sqrt(np.mean((error / scale) ** 2, axis=0)) + 1e-10
            accepted = ~(norm > 1)  # NaN goes on to the end, where it fails the check
            h = np.where(accepted & (step < h), h, step * np.fmin(np.fmax(0.9 * norm ** (-1 / 3), 0.2), 5))
            t = np.where(accepted, np.where(np.isnan(norm) | (step == end - t), end, t + step), t)
            u, k1 = np.where(accepted, new, u), np.where(accepted, k4, k1)
        saves.append(u)
    return saves
