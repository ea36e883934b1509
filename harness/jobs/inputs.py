"""What a sweep can set in a model, and how a name that a person wrote is matched to it."""

from __future__ import annotations

import numbers
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from problems.own.rows import defaults_of
from solvers import ODE, SDE
from solvers.problem import REQUIRED
from solvers.validation import unknown_name


@dataclass(frozen=True)
class Input:
    """A parameter, or the initial value of a state."""

    name: str
    is_state: bool = False

    @property
    def label(self) -> str:
        return f"initial_{self.name}" if self.is_state else self.name


class Inputs:
    """The states and parameters of a problem, with the parameters that only its events and summaries take."""

    def __init__(self, problem: ODE | SDE, extras: Mapping[str, Any]) -> None:
        self.defaults = defaults_of(problem, extras)
        self._names = list(dict.fromkeys([*self.defaults, *problem.states]))
        self._exact = {
            form.format(state): Input(state, is_state=True)
            for form in ("initial_{}", "{}(0)", "{}")
            for state in problem.states
        }
        starts = problem.constants.keys() & problem.states  # a loader's names for initial values
        self._exact |= {name: Input(name) for name in self.defaults if name not in starts}
        self._folded: dict[str, dict[Input, None]] = {}
        for spelling, target in self._exact.items():
            self._folded.setdefault(_folded(spelling), {})[target] = None

    def matches(self, text: str) -> list[Input]:
        """The input spelt exactly so, or else those that differ only in letter case."""
        return [self._exact[text]] if text in self._exact else list(self._folded.get(_folded(text), ()))

    def find(self, text: str, place: str) -> Input:
        found = self.matches(text)
        if not found:
            raise ValueError(unknown_name(place, text, self._names))
        if len(found) > 1:
            choices = " or ".join(repr(target.name) for target in found)
            raise ValueError(f"{place}: {text!r} could be {choices}; write it in the same letter case")
        default = REQUIRED if found[0].is_state else self.defaults[found[0].name]
        is_number = isinstance(default, numbers.Number) or getattr(default, "shape", None) == ()
        if not (is_number or default is REQUIRED or default is None):  # None follows from other constants
            fields = [name for name in self.defaults if name.startswith(f"{found[0].name}.")]
            remedy = f"name one of its fields, as in {fields[0]}" if fields else "only Python code can set it"
            raise ValueError(f"{place}: {found[0].name!r} is not a single number, so {remedy}")
        return found[0]


def unique(name: str, taken: Iterable[str]) -> str:
    """`name`, with underscores added until it is not among `taken`."""
    while name in taken:
        name += "_"
    return name


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
