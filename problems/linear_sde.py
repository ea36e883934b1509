"""Three independent geometric Brownian motions: the paper's linear SDE."""

from typing import Any

import numpy as np

from problems.benchmark import PAPER, Benchmark
from solvers import SDE
from solvers.validation import Array

RATE, VOLATILITY, START, END, DT = 1.5, 0.01, 0.1, 1.0, 2**-8


def drift(t: float, u: Any, rate: float = RATE) -> Any:
    return rate * u


def diffusion(t: float, u: Any, volatility: float = VOLATILITY) -> Any:
    return volatility * u


def moments(dt: float) -> tuple[Array, Array]:
    if dt == 0:
        growth, log_spread = np.exp(RATE * END), VOLATILITY**2 * END
    else:  # each step multiplies the state by an independent factor 1 + rate h + volatility dW
        h = np.diff(np.append(np.arange(0, END, dt), END))
        growth, log_spread = np.prod(1 + RATE * h), np.log1p(VOLATILITY**2 * h / (1 + RATE * h) ** 2).sum()
    mean = np.full(3, START * growth)
    return mean, mean**2 * np.expm1(log_spread)


BENCHMARK = Benchmark(
    name="linear_sde",
    problem=SDE(drift, diffusion, u0=[START] * 3, tspan=(0, END)),
    family="stochastic",
    vary=lambda n: {"n": n},
    settings={"method": "em", "dtype": "float32", "dt": DT},
    dt=DT,
    tolerances=(),
    moments=moments,
    citation=PAPER,
)
