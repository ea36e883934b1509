"""The paper's sigma-factor network: a chemical Langevin equation with one noise for each of eight reactions."""

from typing import Any

import numpy as np

from problems.benchmark import PAPER, Benchmark, positions
from solvers import SDE

SAMPLE_SIZE = 128
OTHER_AXES = {
    "tau": (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100),
    "v0": (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2),
    "hill": (2, 3, 4),
    "eta": (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1),
}
# The size of each of the paper's grids, and how many values of S and of D it has.
GRIDS = {1680 * count**2: count for count in (2, 4, 8, 16, 32)}
SCATTER = 1_063_219  # shares no factor with a grid's size, so its multiples visit every point


def propensities(u: Any, S: float, D: float, tau: float, v0: float, hill: float) -> Any:
    """The rates at which each state is made and lost."""
    sigma, a1, a2, a3 = u
    # Noise can push a state below zero, where an odd power would give the fraction a pole.
    active, inhibited = (S * np.maximum(sigma, 0)) ** hill, (D * np.maximum(a3, 0)) ** hill
    made = [v0 + active / (active + inhibited + 1), sigma / tau, a1 / tau, a2 / tau]
    return made, [sigma, a1 / tau, a2 / tau, a3 / tau]


def drift(t: float, u: Any, S: float, D: float, tau: float, v0: float, hill: float) -> Any:
    made, lost = propensities(u, S, D, tau, v0, hill)
    return [gain - loss for gain, loss in zip(made, lost, strict=True)]


def diffusion(t: float, u: Any, S: float, D: float, tau: float, v0: float, hill: float, eta: float) -> Any:
    made, lost = (
        [eta * np.sqrt(np.maximum(rate, 0)) for rate in side] for side in propensities(u, S, D, tau, v0, hill)
    )
    return [
        [made[0], -lost[0], 0, 0, 0, 0, 0, 0],
        [0, 0, made[1], -lost[1], 0, 0, 0, 0],
        [0, 0, 0, 0, made[2], -lost[2], 0, 0],
        [0, 0, 0, 0, 0, 0, made[3], -lost[3]],
    ]


def grid(n: int) -> dict[str, Any]:
    """The paper's grid of `n` points where it has one; otherwise `n` points scattered over its finest."""
    levels = np.logspace(-1, 2, GRIDS.get(n, 32))
    axes = {"S": levels, "D": levels, **{name: np.array(values, float) for name, values in OTHER_AXES.items()}}
    if n in GRIDS:
        point = np.arange(n, dtype=np.int32)
    else:
        point = ((positions(n, SAMPLE_SIZE) * 2**30).astype(np.int64) * SCATTER % max(GRIDS)).astype(np.int32)
    params = {}
    for name, values in reversed(axes.items()):
        point, index = np.divmod(point, len(values))
        params[name] = values[index]
    return {"params": params, "u0": np.repeat(params["v0"][:, None], 4, axis=1)}


BENCHMARK = Benchmark(
    name="reaction_sde",
    problem=SDE(
        drift,
        diffusion,
        u0=dict.fromkeys(("sigma", "A1", "A2", "A3"), 0.1),
        tspan=(0, 1000),
        params={"S": 10.0, "D": 10.0, "tau": 10.0, "v0": 0.1, "hill": 3.0, "eta": 0.1},
    ),
    family="stochastic",
    vary=grid,
    settings={"method": "em", "dtype": "float32", "dt": 0.1},
    sizes=tuple(GRIDS),
    dt=0.1,
    tolerances=(),
    sample_size=SAMPLE_SIZE,
    citation=PAPER,
)
