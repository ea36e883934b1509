"""Things that happen during a solve: when a condition crosses zero, or at set times."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.problem import ModelFunction, parameter_defaults
from solvers.validation import Array, real_array, whole_number

MOST_RECORDS = 1000


class Event:
    """Happens where `condition(t, u, ...)` crosses zero: upwards if `direction` is 1, downwards if -1, either if 0.

    `action(t, u, ...)` returns the new state. A `terminal` event ends the trajectory, whose later saves hold the state
    that it had then. The first `record` times are kept; a terminal event always keeps its one.
    """

    def __init__(
        self,
        condition: ModelFunction,
        *,
        direction: int = 0,
        action: ModelFunction | None = None,
        terminal: bool = False,
        record: int = 0,
    ) -> None:
        parameter_defaults(condition, "condition")
        if action is not None:
            parameter_defaults(action, "action")
        if terminal not in (False, True):
            raise ValueError(f"terminal must be True or False, not {terminal!r}")
        self.condition, self.action, self.terminal = condition, action, bool(terminal)
        self.direction = whole_number(direction, "direction", -1, 1)
        self.record = max(whole_number(record, "record", 0, MOST_RECORDS), int(self.terminal))
        self.times: Array | None = None

    @classmethod
    def at(cls, times: ArrayLike, action: ModelFunction, *, record: int = 0) -> Event:
        """Apply `action` at each of `times` in the span, its ends included. A save there sees the new state."""
        parameter_defaults(action, "action")
        event = cls(lambda t, u: 1.0, action=action, record=record)
        event.times = np.sort(np.atleast_1d(real_array(times, "times")).astype(float))
        if event.times.ndim != 1 or not np.isfinite(event.times).all():
            raise ValueError("times must be a list of finite times")
        return event


@dataclass(frozen=True, eq=False)
class EventLog:
    """How often an event happened in each trajectory, and the first times (trajectories x `record`, NaN-padded)."""

    count: Any
    t: Any
