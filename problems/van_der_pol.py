"""The Van der Pol oscillator, swept from nearly harmonic to mildly stiff, so that step counts are very uneven."""

from typing import Any

from problems.benchmark import Benchmark, positions, sizes_up_to
from solvers import ODE


def van_der_pol(t: float, u: Any, mu: float = 1.0) -> Any:
    x, v = u
    return [v, mu * (1 - x * x) * v - x]


BENCHMARK = Benchmark(
    name="van_der_pol",
    problem=ODE(van_der_pol, u0={"x": 2, "v": 0}, tspan=(0, 10)),
    family="explicit",
    vary=lambda n: {"params": {"mu": 0.1 * 1000 ** positions(n)}},
    settings={"method": "tsit5", "dtype": "float64", "rtol": 1e-6, "atol": 1e-6},
    sizes=sizes_up_to(21),
    dt=2e-3,
    citation="van der Pol, Phil. Mag. 2 (1926) 978-992",
)
