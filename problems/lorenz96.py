"""Lorenz-96 of any size, swept over the forcing: many states, a few operations on each."""

from typing import Any

import numpy as np

from problems.benchmark import Benchmark, positions, sizes_up_to
from solvers import ODE
from solvers.validation import whole_number


def lorenz96(t: float, u: Any, forcing: float = 8.0) -> Any:
    return (np.roll(u, -1) - np.roll(u, 2)) * np.roll(u, 1) - u + forcing


def of_size(states: int) -> Benchmark:
    states = whole_number(states, "the size of lorenz96", 4, 2**20)
    return Benchmark(
        name=f"lorenz96:{states}",
        problem=ODE(lorenz96, u0=2 + np.sin(np.arange(states) ** 2), tspan=(0, 1)),
        family="explicit",
        vary=lambda n: {"params": {"forcing": 4 + 4 * positions(n)}},
        settings={"method": "tsit5", "dtype": "float32", "rtol": 1e-5, "atol": 1e-5},
        sizes=sizes_up_to(25 - (states - 1).bit_length()),
        dt=1e-2,
        citation="Lorenz, Predictability: a problem partly solved, ECMWF Seminar on Predictability, 1996",
    )


BENCHMARK = of_size(64)
