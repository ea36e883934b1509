"""One period of an Arenstorf orbit of the restricted three-body problem, which magnifies every error."""

from typing import Any

from problems.benchmark import Benchmark, Published, positions, sizes_up_to
from solvers import ODE

MOON = 0.012277471
PERIOD = 17.0652165601579625588917206249
START = {"x": 0.994, "y": 0.0, "vx": 0.0, "vy": -2.00158510637908252240537862224}


def arenstorf(t: float, u: Any, mu: float = MOON) -> Any:
    x, y, vx, vy = u
    earth = (1 - mu) / ((x + mu) ** 2 + y**2) ** 1.5
    moon = mu / ((x - (1 - mu)) ** 2 + y**2) ** 1.5
    return [vx, vy, x + 2 * vy - earth * (x + mu) - moon * (x - (1 - mu)), y - 2 * vx - earth * y - moon * y]


BENCHMARK = Benchmark(
    name="arenstorf",
    problem=ODE(arenstorf, u0=START, tspan=(0, PERIOD)),
    family="explicit",
    vary=lambda n: {"params": {"mu": MOON * (1 + 1e-5 * positions(n))}},
    settings={"method": "vern7", "dtype": "float64", "rtol": 1e-10, "atol": 1e-10},
    sizes=sizes_up_to(19),
    tolerances=(1e-7, 1e-8, 1e-9, 1e-10, 1e-11),
    published=Published(PERIOD, tuple(START.values())),
    citation="Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations I, 2nd ed., 1993, section II.0",
)
