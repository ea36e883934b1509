"""Graphs of symbols as functions of `(t, u, ...)`, which take traced values and plain numbers alike."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from problems.sbml.symbols import TIME, concentration, name_of
from solvers.loaded import Declared
from solvers.tracing.adopting import is_traced
from solvers.tracing.conversion import from_value, to_node
from solvers.tracing.graph import Node, cast, const, given, ordered, stack, substitute
from solvers.tracing.interpreter import Schedule
from solvers.tracing.operations import BOOL, REAL, Op

_VALUE, _IS_SET = "sbml_value:", "sbml_is_set:"


def parameter(name: str) -> Node:
    """A value that a solve can set. A node that depends on such alone is `shared`."""
    return given(_VALUE + name)


def is_set(name: str) -> Node:
    return given(_IS_SET + name, BOOL)


class Formula(Declared):
    """One node for a scalar result, or several for a vector. `states` gives each state's place in `u`.

    A parameter that a solve leaves alone is compiled in, so that a volume of one or a whole exponent costs nothing.
    """

    def __init__(
        self, result: Node | Sequence[Node], states: Mapping[str, int], defaults: Mapping[str, float | None]
    ) -> None:
        self._nodes = [result] if isinstance(result, Node) else list(result)
        self._shape: tuple[int, ...] = () if isinstance(result, Node) else (len(result),)
        leaves = [node for node in ordered(self._nodes) if node.op in (Op.INPUT, Op.VARIABLE)]
        names = [leaf.name.removeprefix(_VALUE) for leaf in leaves if leaf.name.startswith(_VALUE)]
        self._own_values = {name: defaults[name] for name in names}
        self._places = {leaf: states[name_of(leaf)] for leaf in leaves if leaf.op == Op.VARIABLE and leaf is not TIME}
        self._schedules: dict[tuple[frozenset[str], int], Schedule] = {}
        super().__init__(self._evaluate, names)

    def _evaluate(self, t: Any, u: Any, values: Mapping[str, Any]) -> Any:
        values = {name: value for name, value in values.items() if value is not None}
        for name in values:
            if concentration(name) in values:
                raise ValueError(f"give the amount {name!r} or the concentration {concentration(name)!r}, not both")
        if is_traced([t, u, *values.values()]):
            state = cast(to_node(u), REAL)
            nodes = {name: cast(to_node(value), REAL) for name, value in values.items()}
            return from_value(self._bound(to_node(t), state, nodes), self._shape)
        schedule = self._schedule(frozenset(values), len(u))
        known = {"t": t, "u": u} | {_VALUE + name: value for name, value in values.items()}
        with np.errstate(all="ignore"):
            (result,) = schedule([np.asarray(known[leaf.name]) for leaf in schedule.inputs])
        return np.array(result).reshape(self._shape)[()]

    def _bound(self, t: Node, u: Node, values: Mapping[str, Node]) -> Node:
        replacements = {TIME: t} | {leaf: u[place] for leaf, place in self._places.items()}
        for name, default in self._own_values.items():
            replacements[is_set(name)] = const(name in values, BOOL)
            own = const(math.nan if default is None else default)
            replacements[parameter(name)] = values.get(name, own)
        return stack(substitute(self._nodes, replacements))

    def _schedule(self, names: frozenset[str], size: int) -> Schedule:
        if (names, size) not in self._schedules:
            node = self._bound(given("t"), given("u", REAL, size), {name: parameter(name) for name in names})
            self._schedules[names, size] = Schedule([node])
        return self._schedules[names, size]
