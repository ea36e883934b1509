"""Eight phase oscillators, each coupled to all, swept through the onset of locking. Most of its work is sines."""

from typing import Any

import numpy as np

from problems.benchmark import Benchmark, positions, sizes_up_to
from solvers import ODE

COUNT = 8
FREQUENCIES = np.linspace(-1, 1, COUNT)


def kuramoto(t: float, u: Any, coupling: float = 1.0) -> Any:
    return FREQUENCIES + coupling / COUNT * sum(np.sin(np.roll(u, shift) - u) for shift in range(1, COUNT))


BENCHMARK = Benchmark(
    name="kuramoto",
    problem=ODE(kuramoto, u0=3 * np.sin(np.arange(COUNT) ** 2), tspan=(0, 10)),
    family="explicit",
    vary=lambda n: {"params": {"coupling": 0.5 + 1.5 * positions(n)}},
    settings={"method": "tsit5", "dtype": "float64", "rtol": 1e-6, "atol": 1e-6},
    sizes=sizes_up_to(21),
    dt=5e-2,
    citation="Kuramoto, Chemical Oscillations, Waves, and Turbulence, Springer, 1984",
)
