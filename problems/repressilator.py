"""Three genes that repress each other in a ring, swept over the promoters' strength. Most of its work is powers."""

from typing import Any

from problems.benchmark import Benchmark, positions, sizes_up_to
from solvers import ODE


def repressilator(
    t: float, u: Any, alpha: float = 216.0, leak: float = 1e-3, beta: float = 0.2, hill: float = 2.1
) -> Any:
    m1, m2, m3, p1, p2, p3 = u
    messengers = [alpha * (1 / (1 + p**hill) + leak) - m for m, p in ((m1, p3), (m2, p1), (m3, p2))]
    return [*messengers, beta * (m1 - p1), beta * (m2 - p2), beta * (m3 - p3)]


BENCHMARK = Benchmark(
    name="repressilator",
    problem=ODE(repressilator, u0={"m1": 1, "m2": 20, "m3": 1, "p1": 5, "p2": 2, "p3": 15}, tspan=(0, 50)),
    family="explicit",
    vary=lambda n: {"params": {"alpha": 100 + 200 * positions(n)}},
    settings={"method": "tsit5", "dtype": "float64", "rtol": 1e-6, "atol": 1e-6},
    sizes=sizes_up_to(21),
    dt=5e-2,
    citation="Elowitz and Leibler, Nature 403 (2000) 335-338",
)
