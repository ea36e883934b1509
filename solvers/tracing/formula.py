"""A model function that is a graph from the start, as a loader builds it from a file. It needs no tracing."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from solvers.signatures import Declared
from solvers.tracing.graph import Node, cast, const, given, ordered, substitute, where
from solvers.tracing.interpreter import Schedule
from solvers.tracing.operations import BOOL, REAL, Op

_VALUE, _IS_SET = "formula_value:", "formula_is_set:"


def parameter(name: str, otherwise: Node | None = None) -> Node:
    """Stands for a parameter in a formula's graph. One that may be None is then `otherwise`."""
    value = given(_VALUE + name)
    return value if otherwise is None else where(given(_IS_SET + name, BOOL), value, otherwise)


class Formula(Declared):
    """`node`, in terms of `time`, `state` and `parameter` nodes, as a function `f(t, u, **parameters)`.

    Of the `defaults`, it keeps those that it reads. It never changes.
    """

    def __init__(self, node: Node, time: Node, state: Node, defaults: Mapping[str, float | None]) -> None:
        self.node, self.time, self.state = node, time, state
        names = [leaf.attr[0] for leaf in ordered([node]) if leaf.op == Op.INPUT]
        read = [name.removeprefix(_VALUE) for name in names if name.startswith(_VALUE)]
        super().__init__(self._evaluate, {name: defaults[name] for name in read})

    def bound(self, values: Mapping[str, Node | float | None]) -> Node:
        """The graph with these values, or else the defaults, for its parameters. Numbers are folded in."""
        return substitute([self.node], self._replacements(values))[0]

    def _evaluate(self, t: Any, u: Any, values: Mapping[str, Any]) -> Any:
        """The value for plain numbers."""
        known = {"t": t, "u": u}
        for name, value in values.items():
            known[_VALUE + name], known[_IS_SET + name] = np.nan if value is None else value, value is not None
        with np.errstate(all="ignore"):
            return self._schedule([np.asarray(known[leaf.attr[0]]) for leaf in self._schedule.inputs])[0]

    def _replacements(self, values: Mapping[str, Node | float | None]) -> dict[Node, Node]:
        replacements = {}
        for name, default in self.defaults.items():
            value = values.get(name, default)
            replacements[given(_IS_SET + name, BOOL)] = const(value is not None, BOOL)
            if value is not None:
                replacements[parameter(name)] = cast(value, REAL) if isinstance(value, Node) else const(value)
        return replacements

    @functools.cached_property
    def _schedule(self) -> Schedule:
        inputs = {self.time: given("t"), self.state: given("u", REAL, self.state.size)}
        return Schedule(substitute([self.node], inputs))
