"""Robertson's kinetics as an index-1 DAE: conservation of mass replaces the third equation."""

import dataclasses
from typing import Any

from problems import robertson
from solvers import ODE


def robertson_dae(t: float, u: Any, k1: float = 0.04, k2: float = 3e7, k3: float = 1e4) -> Any:
    y1, y2, y3 = u
    return [-k1 * y1 + k3 * y2 * y3, k1 * y1 - k3 * y2 * y3 - k2 * y2**2, y1 + y2 + y3 - 1]


BENCHMARK = dataclasses.replace(
    robertson.BENCHMARK,
    name="robertson_dae",
    problem=ODE(robertson_dae, u0=robertson.START, tspan=robertson.PROBLEM.tspan, mass=[1, 1, 0]),
    equivalent=robertson.PROBLEM,
)
