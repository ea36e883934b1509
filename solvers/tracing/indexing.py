"""Reading and writing the elements of arrays, lists and dictionaries, at indices that may be traced."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from solvers.tracing import branches, graph
from solvers.tracing.adopting import adopt, as_kind, as_traced, is_traced, plain, shape_of
from solvers.tracing.branches import refuse
from solvers.tracing.complexes import Complex, by_parts, pair
from solvers.tracing.conversion import from_value, to_node, to_value
from solvers.tracing.elementwise import seam
from solvers.tracing.graph import Node
from solvers.tracing.operations import BOOL, INT, REAL, Op
from solvers.tracing.selections import Selection, has_mask, is_open
from solvers.tracing.ufuncs import are_numbers, choose, elementwise, scatter
from solvers.tracing.values import Scalar, Traced


def fetch(array: Traced, key: Any) -> Any:
    if type(key) is not int:
        if (mask := _whole_mask(array, key)) is not None:
            return Selection(copy.copy(array), copy.copy(mask))
        key = _with_masks_decided(key)
        if is_traced(key):
            return _fetch_at_run_time(array, key)
        key = plain(key)
    data = array.data[key]
    if not isinstance(data, np.ndarray):
        mark = array.marks is not None and array.marks[key]
        return Scalar(mark, type(data)) if mark else data
    if np.may_share_memory(data, array.data):
        return array.view_like(data)
    copied = adopt(data)
    if array.marks is not None:
        copied.marks[...] = array.marks[key].reshape(data.shape)
    return copied


def store(array: Traced, key: Any, value: Any) -> None:
    array.prepare_to_write()
    assert array.marks is not None
    if type(key) is not int:
        if (mask := _whole_mask(array, key)) is not None and (has_mask(value, mask) or not shape_of(value)):
            new = value.whole if has_mask(value, mask) else as_traced(value)
            key, value = ..., choose(mask, new.converted(array.dtype), array)
        key = _with_masks_decided(key)
        if is_traced(key):
            _store_at_run_time(array, key, value)
            return
        key = plain(key)
    if not is_traced(value):
        array.data[key], array.marks[key] = plain(value), 0
        return
    source: Any = as_traced(value).converted(array.dtype)
    # Both are read first, since the source may overlap the target.
    data, marks = source.data.copy(), source.marks.item() if source.size == 1 else source.marks.copy()
    array.data[key], array.marks[key] = data, marks


def store_part(array: Traced, part: str, value: Any) -> None:
    """Assign to `array.real` or `array.imag`."""
    setattr(array.data.copy(), part, plain(value))  # for NumPy's errors
    if array.dtype.kind == "c":
        value = make_complex(value, array.imag) if part == "real" else make_complex(array.real, value)
    array[...] = value


def make_complex(real: Any, imag: Any) -> Any:
    return elementwise(pair, *(as_traced(x).converted(float) for x in (real, imag)))


def update_at(ufunc: np.ufunc, array: Any, key: Any, *operands: Any) -> None:
    """`ufunc.at`."""
    if not isinstance(array, Traced):
        refuse(f"np.{ufunc.__name__}.at needs an array that was created inside the function")
    key = _with_masks_decided(key)
    places = _places(array.shape, key) if is_traced(key) else _positions(array)[plain(key)]
    operands = tuple(np.broadcast_to(as_traced(x), shape_of(places)) for x in operands)
    if ufunc in (np.add, np.subtract) and array.dtype.kind in "fc" and not is_traced(places) and np.size(places) > 1:
        array[...] = ufunc(array, scatter(places, operands[0], array.size).reshape(array.shape))
        return
    for place, *values in zip(*(as_traced(x).flat for x in (places, *operands)), strict=True):
        array.flat[place] = ufunc(array.flat[place], *values)


class Flat:
    """An array's `flat`."""

    def __init__(self, array: Traced) -> None:
        self.array = array

    def __len__(self) -> int:
        return int(self.array.size)

    def __iter__(self) -> Iterator[Any]:
        return (self.array[index] for index in np.ndindex(self.array.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Any:
        return np.ravel(self.array).copy()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        elements = self[:]
        shape = shape_of(elements[key])
        elements[key] = np.resize(value, shape) if shape_of(value) else value
        self.array[...] = elements.reshape(self.array.shape)


def _positions(array: Traced) -> Any:
    return np.arange(array.size).reshape(array.shape)


def _is_traced_mask(key: Any) -> bool:
    return is_traced(key) and not isinstance(key, (slice, tuple)) and as_traced(key).dtype == bool


def _whole_mask(array: Traced, key: Any) -> Traced | None:
    """The key as a traced mask of the array's shape, if it is one or gives the positions of one."""
    key = key[0] if isinstance(key, tuple) and len(key) == 1 else key
    key = key.mask if is_open(key) and key.are_positions else key
    is_mask = _is_traced_mask(key) and shape_of(key) == array.shape and not isinstance(array.data, np.matrix)
    return as_traced(key) if is_mask and array.ndim else None


def _with_masks_decided(key: Any) -> Any:
    """The shape of what a mask selects depends on it, so each of its elements is a branch."""
    if isinstance(key, tuple):
        return tuple(map(_with_masks_decided, key))
    if _is_traced_mask(key):
        return as_traced(key).objects().astype(bool)
    return key


def is_fixed(index: Any) -> bool:
    """Whether an index is just a shared integer parameter, which is better compiled in."""
    node = Complex.of(to_value(index)).real
    nodes = graph.ordered([node]) if node.shared else []
    return any(x.op == Op.INPUT for x in nodes) and not any(x.op == Op.FLOOR or x.dtype == BOOL for x in nodes)


def _places(shape: tuple[int, ...], key: Any) -> Any:
    """The position in row-major order of each element that `key` selects."""
    parts = list(key) if isinstance(key, tuple) else [key]
    widths = [_width(part) for part in parts]
    lengths, indices, axis = list(shape), {}, 0
    for number, part in enumerate(parts):
        if is_traced(part):
            if axis >= len(shape):
                raise IndexError("too many indices for array")
            # NumPy selects as if this axis listed the traced indices.
            indices[axis] = _within(part, shape[axis]).ravel()
            lengths[axis], parts[number] = indices[axis].size, _positions(as_traced(part))[()]
        axis += len(shape) - sum(widths) if part is Ellipsis else widths[number]
    places: Any = 0
    for axis, along in enumerate(np.indices(lengths, sparse=True)):
        picks = np.broadcast_to(along, lengths)[plain(tuple(parts))]
        places = places + (indices[axis][picks] if axis in indices else picks) * math.prod(shape[axis + 1 :])
    return places


def _width(part: Any) -> int:
    """How many axes a part of a key takes."""
    if part is None or part is Ellipsis:
        return 0
    return int(np.ndim(part)) if not isinstance(part, slice) and as_traced(part).dtype == bool else 1


def _within(index: Any, length: int) -> Traced:
    """An index as one from 0 to `length - 1`. The trajectory fails where it is out of range."""
    if isinstance(index, slice) or is_fixed(index):
        refuse("a slice's ends must be constant; multiply by a mask such as `np.arange(n) < i` instead")
    index = as_traced(index)
    if index.dtype.kind not in "iu":
        refuse("an index must be an integer; write table[int(x)], or np.interp for values in between")
    node = to_node(index)
    valid = graph.reduce(Op.AND, (node >= -length) & (node < length))
    branches.require(valid, IndexError("index out of range"))
    # Memory is read even where the result is not used, and FMAX drops a NaN.
    safe = graph.apply(Op.FMIN, graph.apply(Op.FMAX, seam(node < 0, node + length, node), 0), length - 1)
    result: Traced = as_traced(from_value(safe, index.shape, np.int64))
    return result


def _fetch_at_run_time(array: Traced, key: Any) -> Any:
    places = as_traced(_places(array.shape, key))
    if not places.size:
        return Traced(np.empty(places.shape, array.dtype))
    indices = [graph.cast(to_node(place), INT) for place in places.flat]

    def pick(table: Node) -> Node:
        return graph.stack([graph.take(graph.cast(table, REAL), index) for index in indices])

    result = from_value(by_parts(pick, to_value(array)), places.shape, array.dtype)
    parts = key if isinstance(key, tuple) else (key,)
    if places.ndim and not any(isinstance(part, (list, np.ndarray, Traced)) for part in parts):
        result.stand_for_view_of(array)
    return result


def _store_at_run_time(array: Traced, key: Any, value: Any) -> None:
    places = as_traced(_places(array.shape, key))
    values = np.broadcast_to(as_traced(value).converted(array.dtype), places.shape)
    for place, new in zip(places.flat, list(values.flat), strict=True):
        array[...] = choose(np.equal(_positions(array), place), new, array)


def subscript(container: Any, key: Any) -> Any:
    """`container[key]`, for Python's containers and plain arrays too."""
    if isinstance(container, (Traced, Scalar)) or not is_traced(key):
        return container[key]
    if isinstance(container, np.ndarray):
        return as_traced(container)[key]
    if isinstance(key, Traced) and not key.ndim:
        key = key[()]
    if isinstance(container, dict) and isinstance(key, Scalar):
        branches.require(to_node(contains(key, container)), KeyError("no such key"))
        return _entry(container, key, next(iter(container.values())))
    if isinstance(container, (list, tuple, range)) and isinstance(key, Scalar):
        return _item(container, as_kind(key, int) if key.kind is bool else key)
    return container[key]


def contains(key: Any, container: Any) -> Any:
    """`key in container`."""
    if not (isinstance(key, Scalar) and isinstance(container, (dict, set, frozenset, list, tuple, range))):
        return key in container
    numbers = [member for member in container if are_numbers([member])]
    return as_kind(np.any(np.equal(as_traced(numbers), key)), bool)


def getter(container: Any) -> Any:
    """`container.get`."""

    def get(key: Any, default: Any = None) -> Any:
        return _entry(container, key, default) if isinstance(key, Scalar) else container.get(key, default)

    return get if isinstance(container, dict) else container.get


def _entry(mapping: dict[Any, Any], key: Scalar, default: Any) -> Any:
    entries = {known: value for known, value in mapping.items() if are_numbers([known])}
    values = [default, *entries.values()]
    if not are_numbers(values):
        return next((value for known, value in entries.items() if key == known), default)
    for known, value in entries.items():
        default = choose(np.equal(key, known), value, default)
    return as_kind(default, common_kind(values))


def _item(sequence: Any, index: Scalar) -> Any:
    if are_numbers(sequence):
        return as_kind(as_traced(sequence)[index], common_kind(sequence))
    position = _within(index, len(sequence))[()]
    for number in range(len(sequence) - 1):
        if position == number:
            return sequence[number]
    return sequence[-1]


def common_kind(numbers: Any) -> type:
    """The type that stands for a choice among these numbers: Python's if all of them are."""
    kinds = {type(plain(number)) for number in numbers}
    return kinds.pop() if len(kinds) == 1 else type(sum(kind(1) for kind in kinds))


class List(list[Any]):
    """A list that takes a traced index."""

    def __getitem__(self, key: Any) -> Any:
        return subscript(list(self), key) if isinstance(key, (Scalar, Traced)) else super().__getitem__(key)


class Tuple(tuple[Any, ...]):
    """A tuple that takes a traced index."""

    def __getitem__(self, key: Any) -> Any:
        return subscript(tuple(self), key) if isinstance(key, (Scalar, Traced)) else super().__getitem__(key)
