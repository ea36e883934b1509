"""Warns of the numbers that float32 cannot hold."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from solvers.errors import warn
from solvers.lowering.lower import Batch, Lowered
from solvers.memo import MOST_BYTES, Memo
from solvers.tracing.graph import Node, fold, ordered
from solvers.tracing.interpreter import Schedule
from solvers.tracing.operations import REAL, Op
from solvers.validation import Array

_SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def warn_of_lost_numbers(lowered: Lowered, inputs: Mapping[str, Array], batch: Batch) -> bool:
    """Whether there was a warning: of a parameter, an initial value, a constant, or what the host makes of them."""
    loss = _shared_numbers(lowered).first_loss(inputs)
    for name in filter(_is_users, batch.lost):
        loss = loss or _describe(inputs[name], _label(name))
    if loss:
        warn(f"float32 cannot hold {loss}; use dtype='float64', or units that bring it nearer to 1")
    return bool(loss)


class _SharedNumbers:
    """The numbers in a program that come from the model alone, and that all trajectories share."""

    def __init__(self, lowered: Lowered) -> None:
        literals = [x for x in ordered(lowered.program.expressions()) if x.op == Op.CONST and x.dtype == REAL]
        self._in_literals = _describe(np.concatenate([[0], *(x.values for x in literals)]), "a constant in the model")
        hoisted = [node for node in (*lowered.values[REAL], *lowered.tables) if node.dtype == REAL]
        is_ours = fold(hoisted, lambda node, args: any(args) or (node.op == Op.INPUT and not _is_users(node.name)))
        self._schedule = Schedule([node for node, ours in zip(hoisted, is_ours, strict=True) if not ours])
        self._names = [leaf.name for leaf in self._schedule.inputs]
        self._known = Memo[str]()

    def first_loss(self, inputs: Mapping[str, Array]) -> str:
        arrays = [inputs[name] for name in self._names]
        if sum([array.nbytes for array in arrays]) > MOST_BYTES:
            return self._in_literals or self._in_values(arrays)
        key = tuple(map(np.ndarray.tobytes, arrays))
        loss = self._known.get(key)
        return self._known.keep(key, self._in_literals or self._in_values(arrays)) if loss is None else loss

    def _in_values(self, arrays: list[Array]) -> str:
        with np.errstate(all="ignore"):
            values = self._schedule(arrays)
        if not _describe(np.hstack([0, *values]), ""):
            return ""
        lost = (
            (node, value) for node, value in zip(self._schedule.outputs, values, strict=True) if _describe(value, "")
        )
        node, value = next(lost)
        return _describe(value, _origin(node))


_shared_numbers = functools.lru_cache(maxsize=128)(_SharedNumbers)


def _is_users(name: str) -> bool:
    return name == "u0" or name.startswith(("param:", "queue_value"))


def _label(name: str) -> str:
    if name.startswith("param:"):
        return f"a value of params[{name.removeprefix('param:').partition('#')[0]!r}]"
    return "a value in u0" if name == "u0" else "one of an event's values"


def _origin(node: Node) -> str:
    nodes = ordered([node])
    labels = [_label(leaf.name) for leaf in nodes if leaf.op == Op.INPUT]
    if not labels:
        return "a constant in the model"
    is_computed = any(part.op not in (Op.INPUT, Op.GATHER) for part in nodes)
    return ("which the model computes from " if is_computed else "") + " and ".join(labels[:4])


def _describe(values: Array, origin: str) -> str:
    """The first of `values` that underflows or overflows, with its origin; empty if none does."""
    size = abs(np.ravel(values))
    lost = ((size > 0) & (size < _SMALLEST)) | ((size > _LARGEST) & (size < np.inf))
    return f"{np.ravel(values)[lost.argmax()]:.3g}, {origin}" if lost.any() else ""
