"""The names in a model's mathematics, as leaves of a graph, and their replacement by what defines them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

from problems.sbml.recursion import Recursive, run
from problems.sbml.rewriting import rebuild_simply
from solvers.tracing.graph import Node, ordered, variable
from solvers.tracing.operations import Op

_PREFIX = "sbml:"


def symbol(name: str) -> Node:
    return variable(_PREFIX + name)


TIME = symbol("(time)")


def name_of(node: Node) -> str:
    """Empty unless the node is a symbol."""
    return node.name.removeprefix(_PREFIX) if node.op == Op.VARIABLE else ""


def names_in(nodes: Iterable[Node]) -> list[str]:
    return [name for node in ordered(nodes) if (name := name_of(node))]


def concentration(species: str) -> str:
    return f"[{species}]"


def rate_of(name: str) -> str:
    return f"rateOf({name})"


def whose_rate(name: str) -> str | None:
    """The inverse of `rate_of`."""
    return name.removeprefix("rateOf(")[:-1] if name.startswith("rateOf(") else None


class Expansion:
    """Replaces each symbol by `define(name)` until only those are left for which that is None. Work is shared."""

    def __init__(self, define: Callable[[str], Node | None], species: Container[Node] = ()) -> None:
        self._define, self._species = define, species
        self._done: dict[Node, Node] = {}
        self._open: dict[str, None] = {}

    def __call__(self, node: Node) -> Node:
        self._open.clear()
        return self._done[node] if node in self._done else run(self._expand(node))

    def _expand(self, node: Node) -> Recursive[Node]:
        name = name_of(node)
        if not name:
            args = []
            for arg in node.args:
                args.append(self._done[arg] if arg in self._done else (yield self._expand(arg)))
            result = rebuild_simply(node, args, self._species)
        elif name in self._open:
            cycle = list(self._open)[list(self._open).index(name) :]
            raise ValueError(f"the definitions are circular: {' needs '.join([*cycle[:10], name])}")
        else:
            self._open[name] = None
            definition = self._define(name)
            result = node if definition is None else (yield self._expand(definition))
            del self._open[name]
        self._done[node] = result
        return result
