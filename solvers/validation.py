"""Checks of single arguments, with errors that name the argument."""

from __future__ import annotations

import difflib
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solvers.device_arrays import is_foreign, is_tracked, to_numpy

Array = NDArray[Any]
_FLOAT64 = np.dtype(np.float64)
_ON_HOST = (np.ndarray, tuple, list, float, int)


def real_array(value: Any, name: str, *, or_complex: bool = False) -> Array:
    """`value` as a floating-point array; a large float32 or float64 array is not copied."""
    if type(value) not in _ON_HOST and is_foreign(value):
        refuse_tracked(value, name)
        value = to_numpy(value)
    try:
        masked = hasattr(value, "mask") and np.ma.isMaskedArray(value)  # np.ma is slow to import
        array = np.ma.filled(value * 1.0, np.nan) if masked else np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} must be numbers in a rectangular array: {error}") from None
    if array.dtype == _FLOAT64 or (array.dtype == np.float32 and array.size > 4096):
        return array
    if array.dtype.kind in "biuf" or (array.dtype == object and all(isinstance(x, numbers.Real) for x in array.flat)):
        return array.astype(np.float64)
    if or_complex and array.dtype.kind == "c":
        return array.astype(np.complex128, copy=False)
    found = {"c": "complex numbers", "U": "text", "S": "text"}.get(array.dtype.kind, type(value).__name__)
    raise TypeError(f"{name} must hold real numbers, not {found}")


def refuse_tracked(value: Any, name: str) -> None:
    if is_tracked(value):
        raise ValueError(
            f"{name} is being differentiated or transformed by its framework, which would lose track of it here; "
            "use odefleet.differentiable, which takes params and u0, or detach it"
        )


def padded_rows(value: Any, name: str) -> Array:
    """`value` as a floating-point array. If it is rows of different lengths, the shorter ones end in NaN."""
    is_sequence = isinstance(value, (list, tuple)) or (
        getattr(value, "dtype", None) == np.dtype("O") and value.ndim == 1
    )
    if not is_sequence or not len(value) or not hasattr(next(iter(value)), "__len__") or all(map(np.isscalar, value)):
        return real_array(value, name)
    rows = [real_array(row, name) for row in value]
    if len({row.shape for row in rows}) == 1:
        return np.array(rows, float)
    if any(row.ndim != 1 for row in rows):
        raise ValueError(f"{name} must be one list of numbers, or one list for each trajectory")
    lengths = np.array([len(row) for row in rows])
    table = np.full((len(rows), lengths.max()), np.nan)
    table[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(rows)
    return table


def by_name(value: Any) -> Mapping[Any, Any] | None:
    """A mapping, a table's columns, or a Series that is labelled with text; None for anything else."""
    if isinstance(value, (dict, Mapping)):
        return value
    if isinstance(value, np.ndarray) and value.dtype.names:
        labels = list(value.dtype.names)
    elif hasattr(value, "columns"):
        labels = list(value.columns)
    elif hasattr(value, "iloc") and len(value) and all(isinstance(label, str) for label in value.index):
        labels = list(value.index)
    else:
        return None
    if len(set(labels)) < len(labels):
        repeated = next(label for label in labels if labels.count(label) > 1)
        raise ValueError(f"the label {repeated!r} appears twice")
    return {label: value[label] for label in labels}


def in_order(value: Any, states: Sequence[str], name: str) -> Any:
    """One value for each state in the states' order, if `value` is labelled with their names. Else as it is."""
    named = value._asdict() if hasattr(value, "_asdict") else by_name(value)
    if named is None or (not isinstance(value, Mapping) and named.keys().isdisjoint(states)):
        return value
    if missing := [state for state in states if state not in named]:
        raise ValueError(f"{name} is labelled by state, but lacks {missing[0]!r}")
    if len(named) > len(states):
        raise ValueError(unknown_name(name, next(label for label in named if label not in states), states))
    return [named[state] for state in states]


def named_objects(items: Any, argument: str, kind: type) -> dict[str, Any]:
    if items is None:
        return {}
    if not (isinstance(items, Mapping) and all(isinstance(x, kind) for x in items.values())):
        raise TypeError(f"{argument} must map names to {kind.__name__} objects, as in {{'name': {kind.__name__}(...)}}")
    return dict(items)


def same_value(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is float and type(b) is float:
        return a == b or (math.isnan(a) and math.isnan(b))
    if type(a) is dict and type(b) is dict:
        return a.keys() == b.keys() and all(same_value(a[key], b[key]) for key in a)
    try:
        return np.array_equal(a, b)
    except (ValueError, TypeError):  # other containers of arrays have no equality
        return False


def positive_number(value: Any, name: str, *, infinite: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, numbers.Real)):
        raise TypeError(f"{name} must be one number, not {type(value).__name__}")
    number = float(value)
    if not number > 0 or (math.isinf(number) and not infinite):
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return number


def whole_number(value: Any, name: str, low: int, high: int) -> int:
    if type(value) is int and low <= value <= high:
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {value}")
    return int(value)


def unknown_name(argument: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one suggested."""
    choices = list(known)
    lowered = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).lower(), lowered, n=1)
    hint = f"; did you mean {lowered[nearest[0]]!r}?" if nearest else "."
    listing = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return f"{argument}: unknown name {name!r}{hint} Known: {listing or 'none'}"
