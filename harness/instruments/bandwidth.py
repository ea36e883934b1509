"""The memory ceiling: how many bytes a device reads and writes in a second."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from harness.instruments.timing import seconds
from harness.results.provenance import cores

SAMPLES = 5
BYTES = {"cuda": 2**30, "cpu": 2**28}  # well beyond the caches


def copy_rate(device: str) -> float:
    """Bytes read plus bytes written in a second by a large copy, on `"cpu"` (all cores) or `"cuda"`: the best seen."""
    if device not in BYTES:
        raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}")
    if device == "cuda":
        import cupy

        source, target = (cupy.ones(BYTES[device] // 4, "float32") for _ in range(2))

        def copy() -> None:
            target.data.copy_from_device(source.data, source.nbytes)
            cupy.cuda.runtime.deviceSynchronize()

        return 2 * BYTES[device] / min(seconds(copy) for _ in range(SAMPLES))
    parts = [np.array_split(np.ones(BYTES[device], np.uint8), cores()) for _ in range(2)]
    with ThreadPoolExecutor(cores()) as threads:
        return 2 * BYTES[device] / min(seconds(lambda: list(threads.map(np.copyto, *parts))) for _ in range(SAMPLES))
