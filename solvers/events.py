"""Things that happen during a solve: when a condition crosses zero, at set times, or whenever a test holds."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.errors import warn
from solvers.signatures import ModelFunction, parameter_defaults
from solvers.validation import Array, padded_rows, unknown_name, whole_number

MOST_RECORDS = 1000


class Event:
    """Happens where `condition(t, u, ...)` crosses zero: upwards if `direction` is 1, downwards if -1, either if 0.

    `action(t, u, ...)` returns the new state. A `terminal` event ends the trajectory, whose later saves hold the state
    that it had then; a number ends it at that occurrence. As in SciPy, `direction` and `terminal` may also be
    attributes of the condition. The first `record` times and states are kept; a terminal event keeps all its own.
    """

    def __init__(
        self,
        condition: ModelFunction,
        *,
        direction: int = 0,
        action: ModelFunction | None = None,
        terminal: bool | int = False,
        record: int = 0,
    ) -> None:
        parameter_defaults(condition, "condition")
        if action is not None:
            parameter_defaults(action, "action")
        self.condition, self.action = condition, action
        self.direction = whole_number(direction, "direction", -1, 1) or _direction_of(condition)
        self.stops_at = _occurrence(terminal) or _occurrence(getattr(condition, "terminal", None) or 0)
        self.terminal = self.stops_at > 0
        self.record = max(whole_number(record, "record", 0, MOST_RECORDS), self.stops_at)
        self.times: Array | None = None
        self.values: dict[str, Array] = {}
        self.given_values: dict[str, Array] = {}  # before they were broadcast and sorted
        self._given_times: Array | None = None
        self.is_test = False
        self.source: Any = None  # a table whose index labels the trajectories

    @classmethod
    def at(
        cls, times: ArrayLike, action: ModelFunction, values: Mapping[str, ArrayLike] | None = None, *, record: int = 0
    ) -> Event:
        """Apply `action` at each of `times` in the span, its ends included. A save there sees the new state.

        `times` is one list, or one row a trajectory, padded with NaN. `values` maps arguments of `action` to arrays
        shaped as `times`, and so hands each occurrence its own number.
        """
        event = cls(lambda t, u: 1.0, action=action, record=record)
        when = read_stops(times, "times")
        given = [times, *values.values()] if isinstance(values, Mapping) else [times]
        event.source = next((x for x in given if hasattr(x, "iloc") and padded_rows(x, "values").ndim == 2), None)
        event._schedule(when, _read_values(values, action, when, event.source))
        return event

    def _schedule(self, when: Array, amounts: Mapping[str, Array]) -> None:
        self._given_times, self.given_values, self.values = when, dict(amounts), {}
        when, *columns = np.broadcast_arrays(when, *amounts.values())
        order = np.argsort(when, axis=-1, kind="stable")
        self.times = np.take_along_axis(when, order, axis=-1)
        for name, column in zip(amounts, columns, strict=True):
            if (np.isnan(column) & ~np.isnan(when)).any():
                raise ValueError(f"values[{name!r}] is NaN at one of the times; pad the times too, or give a number")
            self.values[name] = np.take_along_axis(column, order, axis=-1)

    def _with_value(self, name: str, value: Any) -> Event:
        """This timed event, with another array in place of one of its `values`."""
        assert self._given_times is not None and self.action is not None
        event, new = copy.copy(self), _read_values({name: value}, self.action, self._given_times, self.source)
        event._schedule(self._given_times, _read_values(self.given_values | new, self.action, self._given_times, None))
        return event

    @classmethod
    def whenever(cls, test: ModelFunction, action: ModelFunction, *, record: int = 0) -> Event:
        """Apply `action` as soon as `test(t, u, ...)` is true, and again for as long as it is.

        Tests are looked at from the start and after every action. Of several that hold, the first event goes first.
        """
        event = cls(test, action=action, record=record)
        event.is_test = True
        return event


def read_stops(value: Any, name: str) -> Array:
    """One list of times, or one row a trajectory, padded with NaN."""
    times = np.atleast_1d(padded_rows(value, name)).astype(float)
    if times.ndim > 2 or np.isinf(times).any() or (times.ndim == 1 and np.isnan(times).any()):
        raise ValueError(f"{name} must be a list of finite times, or one row for each trajectory, padded with NaN")
    if (gaps := np.isnan(times[..., :-1]) & ~np.isnan(times[..., 1:])).any():
        warn(
            f"{name} has NaN before a time in row {gaps.any(axis=1).argmax()}, where it is no padding; it is skipped. "
            "If that is meant, move each row's NaN to its end"
        )
    return times


def _direction_of(condition: ModelFunction) -> int:
    direction = getattr(condition, "direction", None) or 0
    if not isinstance(direction, numbers.Real) or np.isnan(float(direction)):
        raise ValueError(f"the condition's attribute direction must be a number, not {direction!r}")
    return int(np.sign(float(direction)))


def _occurrence(terminal: Any) -> int:
    if not isinstance(terminal, (numbers.Real, np.bool_)) or terminal not in range(MOST_RECORDS + 1):
        raise ValueError(f"terminal must be True, False or a count up to {MOST_RECORDS}, not {terminal!r}")
    return int(float(terminal))


def _read_values(values: Any, action: ModelFunction, times: Array, labelled: Any) -> dict[str, Array]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise TypeError(f"values must map arguments of the action to arrays, not be a {type(values).__name__}")
    arguments, arrays = parameter_defaults(action, "action"), {}
    for name, value in values.items():
        if name not in arguments:
            raise ValueError(unknown_name("values", name, arguments))
        array = arrays[name] = padded_rows(value, f"values[{name!r}]").astype(float)
        if labelled is not None and array.ndim == 2 and hasattr(value, "iloc"):
            array = arrays[name] = _by_label(array, value.index, labelled.index, name)
        rows = {len(x) for x in (times, *arrays.values()) if x.ndim == 2}
        if array.ndim > 2 or len(rows) > 1 or array.shape[-1:] not in ((), times.shape[-1:]):
            raise ValueError(f"values[{name!r}] has shape {array.shape}, but times has {times.shape}")
    return arrays


def _by_label(rows: Array, labels: Any, wanted: Any, name: str) -> Array:
    if labels.equals(wanted):
        return rows
    if not labels.is_unique or not wanted.isin(labels).all():
        raise ValueError(f"values[{name!r}] and the times label their rows differently; give them one index")
    ordered: Array = rows[labels.get_indexer(wanted)]
    return ordered


@dataclass(frozen=True, eq=False)
class EventLog:
    """How often an event happened in each trajectory, and the first `record` occurrences, padded with NaN.

    `t` is trajectories x records. `u` is trajectories x records x states: the state just before the action.
    """

    count: Any
    t: Any
    u: Any = None
