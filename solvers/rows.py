"""Arguments that hold one value for all trajectories, or one each."""

from __future__ import annotations

from typing import Any

from solvers.validation import Array, real_array, whole_number

MOST_TRAJECTORIES = 2**32


class Rows:
    """Reads the arguments of one solve, and sees that those with a row for each trajectory belong together."""

    def __init__(self) -> None:
        self.lengths: dict[str, int] = {}

    def read(self, value: Any, name: str, shape: tuple[int, ...]) -> Array:
        """`value`, of `shape` or with a leading axis of trajectories, as elements x (1 or trajectories)."""
        array = real_array(value, name)
        if array.shape == shape:
            return array.reshape(-1, 1)
        if array.shape[1:] != shape or not array.size:
            raise ValueError(
                f"{name} has shape {array.shape}; give shape {shape}, or that after an axis of trajectories"
            )
        self.lengths[name] = len(array)
        return array.reshape(len(array), -1).T

    def count(self, n: Any = None) -> int:
        """The number of trajectories."""
        lengths = self.lengths if n is None else {**self.lengths, "n": whole_number(n, "n", 1, MOST_TRAJECTORIES)}
        if len(set(lengths.values())) > 1:
            listing = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise ValueError(f"the numbers of trajectories differ: {listing}")
        return next(iter(lengths.values()), 1)
