"""The Lorenz system, swept over rho: the paper's main workload."""

from typing import Any

import numpy as np

from problems.benchmark import PAPER, Benchmark
from solvers import ODE


def lorenz(t: float, u: Any, sigma: float = 10.0, rho: float = 28.0, beta: float = 8 / 3) -> Any:
    x, y, z = u
    return [sigma * (y - x), x * (rho - z) - y, x * y - beta * z]


BENCHMARK = Benchmark(
    name="lorenz",
    problem=ODE(lorenz, u0={"x": 1, "y": 0, "z": 0}, tspan=(0, 1)),
    family="explicit",
    vary=lambda n: {"params": {"rho": np.linspace(0, 21, n)}},
    settings={"method": "tsit5", "dtype": "float32", "rtol": 1e-5, "atol": 1e-5},
    dt=1e-3,
    citation=f"Lorenz, J. Atmos. Sci. 20 (1963) 130-141; sweep from {PAPER}",
)
