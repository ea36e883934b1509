"""Robertson's stiff kinetics, swept over the third rate as in the paper."""

from typing import Any

import numpy as np

from problems.benchmark import PAPER, TEST_SET, Benchmark, Published
from solvers import ODE


def robertson(t: float, u: Any, k1: float = 0.04, k2: float = 3e7, k3: float = 1e4) -> Any:
    y1, y2, y3 = u
    return [-k1 * y1 + k3 * y2 * y3, k1 * y1 - k3 * y2 * y3 - k2 * y2**2, k2 * y2**2]


START = {"y1": 1.0, "y2": 0.0, "y3": 0.0}
PROBLEM = ODE(robertson, u0=START, tspan=(0, 1e5))

BENCHMARK = Benchmark(
    name="robertson",
    problem=PROBLEM,
    family="stiff",
    vary=lambda n: {"params": {"k3": np.linspace(10, 1e4, n)}},
    settings={"method": "rodas5p", "dtype": "float64", "rtol": 1e-6, "atol": 1e-10},
    floor=1e-4,
    published=Published(1e11, (2.083340149701255e-8, 8.333360770334713e-14, 0.9999999791665050)),
    citation=f"{TEST_SET}; sweep from {PAPER}",
)
