"""The Hodgkin-Huxley neuron, swept over the applied current. Most of its work is six exponentials."""

from typing import Any

import numpy as np

from problems.benchmark import Benchmark, positions, sizes_up_to
from solvers import ODE


def hodgkin_huxley(t: float, u: Any, current: float = 10.0) -> Any:
    """In mV, ms and µA/cm², with the resting potential at -65 mV."""
    v, m, h, n = u
    opening_m, closing_m = 0.1 * (v + 40) / (1 - np.exp(-(v + 40) / 10)), 4 * np.exp(-(v + 65) / 18)
    opening_h, closing_h = 0.07 * np.exp(-(v + 65) / 20), 1 / (1 + np.exp(-(v + 35) / 10))
    opening_n, closing_n = 0.01 * (v + 55) / (1 - np.exp(-(v + 55) / 10)), 0.125 * np.exp(-(v + 65) / 80)
    return [
        current - 120 * m**3 * h * (v - 50) - 36 * n**4 * (v + 77) - 0.3 * (v + 54.387),
        opening_m * (1 - m) - closing_m * m,
        opening_h * (1 - h) - closing_h * h,
        opening_n * (1 - n) - closing_n * n,
    ]


BENCHMARK = Benchmark(
    name="hodgkin_huxley",
    problem=ODE(hodgkin_huxley, u0={"v": -65, "m": 0.053, "h": 0.596, "n": 0.318}, tspan=(0, 20)),
    family="explicit",
    vary=lambda n: {"params": {"current": 10 + 10 * positions(n)}},
    settings={"method": "tsit5", "dtype": "float64", "rtol": 1e-6, "atol": 1e-6},
    sizes=sizes_up_to(21),
    dt=1e-2,
    citation="Hodgkin and Huxley, J. Physiol. 117 (1952) 500-544",
)
