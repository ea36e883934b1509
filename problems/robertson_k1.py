"""Robertson's kinetics, swept over the first rate."""

import dataclasses

import numpy as np

from problems import robertson
from problems.benchmark import TEST_SET

BENCHMARK = dataclasses.replace(
    robertson.BENCHMARK,
    name="robertson_k1",
    vary=lambda n: {"params": {"k1": np.linspace(0.01, 0.1, n)}},
    citation=TEST_SET,
)
