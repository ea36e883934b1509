"""The forced Duffing oscillator, swept over the forcing. It depends on time, so it tests a method's nodes too."""

from typing import Any

import numpy as np

from problems.benchmark import Benchmark, positions
from solvers import ODE


def duffing(t: float, u: Any, damping: float = 0.2, force: float = 1.0, omega: float = 2.0) -> Any:
    x, v = u
    return [v, force * np.cos(omega * t) - damping * v - x - x**3]


BENCHMARK = Benchmark(
    name="duffing",
    problem=ODE(duffing, u0={"x": 1, "v": 0}, tspan=(0, 3)),
    family="explicit",
    vary=lambda n: {"params": {"force": 0.5 + 1.5 * positions(n)}},
    settings={"method": "tsit5", "dtype": "float64", "rtol": 1e-8, "atol": 1e-8},
    dt=1e-2,
    citation="Duffing, Erzwungene Schwingungen bei veränderlicher Eigenfrequenz, Vieweg, 1918",
)
