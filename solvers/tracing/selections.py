"""What a traced mask selects from an array. Its length is unknown, so it is kept as the whole array and the mask.

Arithmetic, sums, the first and last element, and storing under the same mask need no more. Anything else branches on
each element of the mask.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from solvers.tracing import branches
from solvers.tracing.adopting import adopt, as_traced, is_traced
from solvers.tracing.conversion import to_node
from solvers.tracing.ufuncs import choose
from solvers.tracing.values import NUMBERS, Scalar, Traced

_REDUCTIONS = ("sum", "prod", "any", "all", "mean", "max", "min")


class Selection(Traced):
    __slots__ = ("_decided", "are_positions", "mask", "whole")

    def __init__(self, whole: Traced, mask: Traced, are_positions: bool = False) -> None:
        self.whole, self.mask, self.are_positions = whole, mask, are_positions
        self._decided: Traced | None = None
        self.base, self.false_views = None, ()

    def _array(self) -> Traced:
        if self._decided is None:
            self._decided = self.whole[self.mask.objects().astype(bool)]
        return self._decided

    data = property(lambda self: self._array().data)  # type: ignore[assignment]
    marks = property(lambda self: self._array().marks)  # type: ignore[assignment]
    dtype = property(lambda self: self.whole.dtype)
    size = property(lambda self: np.count_nonzero(self.mask) if is_open(self) else self.data.size)

    def __getitem__(self, key: Any) -> Any:
        if not (is_open(self) and type(key) is int and key in (0, -1)):
            return super().__getitem__(key)
        branches.require(to_node(np.any(self.mask)), IndexError("the mask selects nothing"))
        order = -1 if key else 1
        return self.whole.ravel()[::order][np.argmax(self.mask.ravel()[::order])]

    def __getattr__(self, name: str) -> Any:
        return functools.partial(getattr(np, name), self) if name in _REDUCTIONS else super().__getattr__(name)


def is_open(value: Any) -> bool:
    """Whether it is a selection that nothing has yet branched on."""
    return type(value) is Selection and value._decided is None


def has_mask(value: Any, mask: Any) -> bool:
    return is_open(value) and value.mask.shape == mask.shape and to_node(value.mask) is to_node(mask)


def call_on_selections(function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A NumPy function's result, or NotImplemented unless it makes a selection or needs no branches on one."""
    if function in (np.where, np.nonzero, np.flatnonzero) and len(args) == 1 and is_traced(args):
        mask = as_traced(args[0]).astype(bool)
        positions = Selection(adopt(np.arange(mask.size)), mask.ravel(), are_positions=True)
        return positions if function is np.flatnonzero else (positions,) if mask.ndim == 1 else NotImplemented
    first = next(filter(is_open, args), None)
    if first is None:
        return NotImplemented
    if len(args) == 1 and not options and getattr(function, "__name__", None) in _REDUCTIONS:
        return _reduced(function, first)
    fits = all(isinstance(arg, (Scalar, *NUMBERS)) or has_mask(arg, first.mask) for arg in args)
    if not (fits and isinstance(function, np.ufunc) and function.nout == 1 and not function.signature):
        return NotImplemented
    wholes = [arg.whole if is_open(arg) else arg for arg in args]
    with np.errstate(all="ignore"):
        if not options:
            return Selection(as_traced(function(*wholes)), first.mask)
        if list(options) == ["out"] and options["out"] is first:
            function(*wholes, out=first.whole)
            first.are_positions = False
            return first
    return NotImplemented


def _reduced(function: Callable[..., Any], selection: Selection) -> Any:
    if function in (np.max, np.min):
        return function(choose(selection.mask, selection.whole, selection[0]))
    return function(selection.whole, where=selection.mask)
