"""NumPy's Philox stream on a GPU: Philox4x64-10 of Salmon, Moraes, Dror and Shaw (SC11, 2011)."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

# NumPy raises its counter before each block of four words.
_WORD = """
const unsigned long long place = start + i, m0 = 0xD2E7470EE14C6C93ull, m1 = 0xCA5A826395121157ull;
unsigned long long c0 = place / 4 + 1, c1 = 0, c2 = 0, c3 = 0, k0 = key_low, k1 = key_high;
for (int round = 0; round < 10; ++round) {
    const unsigned long long low0 = m0 * c0, high0 = __umul64hi(m0, c0), low1 = m1 * c2, high1 = __umul64hi(m1, c2);
    c0 = high1 ^ c1 ^ k0, c1 = low1, c2 = high0 ^ c3 ^ k1, c3 = low0;
    k0 += 0x9E3779B97F4A7C15ull, k1 += 0xBB67AE8584CAA73Bull;
}
word = place % 4 == 0 ? c0 : place % 4 == 1 ? c1 : place % 4 == 2 ? c2 : c3;
"""


def philox_words(cupy: Any, key_low: int, key_high: int, start: int, count: int) -> Any:
    """Those that `np.random.Philox` gives for this key, from the word `start`."""
    words = cupy.empty(count, np.uint64)
    return _kernel(cupy)(np.uint64(key_low), np.uint64(key_high), np.uint64(start), words)


@functools.cache
def _kernel(cupy: Any) -> Any:
    return cupy.ElementwiseKernel("uint64 key_low, uint64 key_high, uint64 start", "uint64 word", _WORD, "philox_words")
