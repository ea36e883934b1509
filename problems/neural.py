"""A two-layer neural right-hand side of any width, swept over its gain: nearly all matrix-vector products."""

from typing import Any

import numpy as np

from problems.benchmark import Benchmark, positions, sizes_up_to
from solvers import ODE
from solvers.validation import whole_number


def neural(t: float, u: Any, W1: Any, b1: Any, W2: Any, gain: float = 1.0) -> Any:
    return W2 @ np.tanh(gain * (W1 @ u) + b1) - u


def of_size(width: int) -> Benchmark:
    width = whole_number(width, "the size of neural", 1, 4096)
    random = np.random.RandomState(0)  # unlike Generator, its stream is frozen across NumPy versions
    W1, W2 = random.standard_normal((2, width, width)) / np.sqrt(width)
    b1, u0 = random.standard_normal((2, width))
    return Benchmark(
        name=f"neural:{width}",
        problem=ODE(neural, u0=u0, tspan=(0, 1), params={"W1": W1, "b1": b1, "W2": W2}),
        family="explicit",
        vary=lambda n: {"params": {"gain": 0.5 + 1.5 * positions(n)}},
        settings={"method": "tsit5", "dtype": "float32", "rtol": 1e-5, "atol": 1e-5},
        sizes=sizes_up_to(23 - (width - 1).bit_length()),
        dt=5e-2,
        citation="After Chen et al., Neural ordinary differential equations, arXiv:1806.07366; untrained weights",
    )


BENCHMARK = of_size(32)
