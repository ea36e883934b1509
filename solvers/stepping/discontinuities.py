"""Finds where a model jumps at a time that moves with what it is differentiated by, and how large each jump is.

An operation that can jump keeps to one *branch* in between. Changing the branches one at a time, from those before to
those after, gives each operation its own share of the whole jump, even where several change together.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from solvers.methods.system import System
from solvers.stepping.switches import reads_moving_state
from solvers.tracing.graph import (
    Node,
    any_of,
    apply,
    const,
    fold,
    known_zeros,
    ordered,
    rebuild,
    spread,
    substitute,
    where,
)
from solvers.tracing.jumps import jumps_with, switches_of
from solvers.tracing.operations import BOOL, COMPARISONS, REAL, Op
from solvers.tracing.scalarize import scalarize
from solvers.tracing.trace import TIME, state

_MOST_WORK = 300_000  # operations that can jump, times all operations

Point = tuple[Node, Node]  # a time and a state


class Change(NamedTuple):
    """One operation's change of branch. All but `happens` are in terms of `TIME` and the state."""

    happens: Node
    argument: Node  # which is zero at the change
    before: list[Node]  # the expressions
    after: list[Node]


class Discontinuities:
    """Some operations of the scalar `expressions`, in their order."""

    def __init__(self, system: System, expressions: Sequence[Node], operations: Sequence[Node]) -> None:
        self.system, self.expressions, self.operations = system, expressions, operations

    def __bool__(self) -> bool:
        return bool(self.operations)

    @property
    def is_tractable(self) -> bool:
        return len(self.operations) * len(ordered(self.expressions)) <= _MOST_WORK

    def any_change(self, before: Point, after: Point) -> Node:
        branches = [_branch(node, node.args) for node in self.operations]
        old, new = (self.system.at(*point, *branches) for point in (before, after))
        return any_of(map(_differ, old, new))

    def changes(self, before: Point, after: Point) -> Iterator[Change]:
        ends = self.system.at(*after, *(_branch(node, node.args) for node in self.operations))
        known: dict[Node, Node] = {}
        expressions, branches, arguments = self._held(before, known)
        for node, end in zip(self.operations, ends, strict=True):
            start, args, known[node] = branches[node], arguments[node], end
            previous, (expressions, branches, arguments) = expressions, self._held(before, known)
            yield Change(_differ(start, end), _argument(node, args, start, end), previous, expressions)

    def _held(
        self, point: Point, known: dict[Node, Node]
    ) -> tuple[list[Node], dict[Node, Node], dict[Node, list[Node]]]:
        """The expressions on the `known` branches, or else on those at `point`; and those branches and arguments."""
        operations, branches, arguments = set(self.operations), {}, {}

        def rule(node: Node, args: list[tuple[Node, Node]]) -> tuple[Node, Node]:
            anywhere, there = [arg[0] for arg in args], [arg[1] for arg in args]
            if node not in operations:
                return rebuild(node, anywhere), rebuild(node, there)
            branches[node], arguments[node] = known.get(node, _branch(node, there)), anywhere
            return _on_branch(node, anywhere, branches[node]), _on_branch(node, there, branches[node])

        leaves = (TIME, state(self.system.size))
        pairs = fold(self.expressions, rule, {leaf: (leaf, value) for leaf, value in zip(leaves, point, strict=True)})
        return [anywhere for anywhere, _ in pairs], branches, arguments


def _differ(a: Node, b: Node) -> Node:
    return a ^ b if a.dtype == BOOL else (a < b) | (b < a)


def _branch(node: Node, args: Sequence[Node]) -> Node:
    match node.op:
        case Op.EQ | Op.NE:
            return args[0] < args[1]
        case Op.FMOD:
            return apply(Op.FLOOR, (args[0] - rebuild(node, args)) / args[1] + 0.5)
        case Op.COPYSIGN:
            return apply(Op.COPYSIGN, 1, args[1])
    return rebuild(node, args)


def _on_branch(node: Node, args: Sequence[Node], branch: Node) -> Node:
    match node.op:
        case Op.EQ | Op.NE:
            return rebuild(node, args)
        case Op.FMOD:
            return args[0] - args[1] * branch
        case Op.COPYSIGN:
            return abs(args[0]) * branch
    return branch


def _argument(node: Node, args: Sequence[Node], start: Node, end: Node) -> Node:
    match node.op:
        case Op.FLOOR:
            return args[0] - apply(Op.FMAX, start, end)
        case Op.FMOD:
            return args[0] / args[1] - where(abs(start) > abs(end), start, end)
        case Op.COPYSIGN:
            return args[1]
    return args[0] - args[1]


def _with_plain_signs(node: Node, args: list[Node]) -> Node:
    """`x / abs(x)` and its like, written with an operation that shows the jump."""
    if node.op in (Op.TRUEDIV, Op.QUOTIENT):
        top, bottom = args
        x, factor = (bottom.args[0], bottom.args[0]) if bottom.op == Op.ABS else (bottom, abs(bottom))
        if (rest := _without_factor(top, factor)) is not None:
            return rest * apply(Op.COPYSIGN, 1, x)
    return rebuild(node, args)


def _without_factor(product: Node, factor: Node) -> Node | None:
    if product is factor:
        return const(1)
    for i, arg in enumerate(product.args if product.op in (Op.MUL, Op.NEG) else ()):
        if (rest := _without_factor(arg, factor)) is not None:
            return rebuild(product, [*product.args[:i], rest, *product.args[i + 1 :]])
    return None


def _jumps_with(node: Node) -> tuple[int, ...]:
    """As `jumps_with`, but for a choice whose two sides plainly meet at its edge, as a leaky rectifier's do."""
    places = jumps_with(node)
    if not (places and node.op == Op.WHERE and node.args[0].op in (Op.LT, Op.LE)):
        return places
    level, x = sorted(node.args[0].args, key=lambda arg: not arg.shared)
    yes, no = substitute(node.args[1:], {x: spread(level, x.size)} if x.size >= level.size else {})
    return () if yes is no or (known_zeros(yes).all() and known_zeros(no).all()) else places


def _jumping(expressions: Sequence[Node]) -> list[Node]:
    """The scalar operations whose change of branch can make the expressions jump."""
    nodes = ordered(expressions)
    exposed = {node for node in expressions if node.dtype == BOOL}
    for node in reversed(nodes):
        if node.dtype == REAL:  # a choice among whole numbers picks the piece of a continuous function
            exposed.update(node.args[i] for i in _jumps_with(node) if node.args[i].dtype == BOOL)
        elif node in exposed:
            exposed.update(arg for arg in node.args if arg.dtype == BOOL)
    stepwise = (Op.FLOOR, Op.FMOD, Op.COPYSIGN)
    return [
        node
        for node in nodes
        if (node.op in stepwise or (node in exposed and node.op in COMPARISONS)) and switches_of(node)
    ]


def _reading(nodes: Sequence[Node], leaves: Collection[Node]) -> list[bool]:
    return fold(nodes, lambda node, args: any(args) or node in leaves)


@functools.lru_cache(maxsize=64)
def in_time_and_state(
    system: System, vectors: tuple[Node, ...], varied: tuple[Node, ...] | None
) -> tuple[Discontinuities, Discontinuities]:
    """Those that time alone brings on, if they move with the `varied` inputs or that is None; and the others."""
    vectors = tuple(fold(vectors, _with_plain_signs))
    unshared = ordered(vectors, lambda node: node.shared)
    may_jump = any(vector.dtype == BOOL for vector in vectors) or any(map(_jumps_with, unshared))
    expressions = [element for elements in scalarize(vectors) for element in elements] if may_jump else []
    nodes = _jumping(expressions)
    with_state, with_time = reads_moving_state(system, nodes), _reading(nodes, [TIME])
    of_state = [node for node, moves in zip(nodes, with_state, strict=True) if moves and node.op not in (Op.EQ, Op.NE)]
    of_time = [node for node, moves, timed in zip(nodes, with_state, with_time, strict=True) if timed and not moves]
    if varied is not None:
        moving = _reading(of_time, [*varied, state(system.size)])
        needed = set(ordered(node for node, moves in zip(of_time, moving, strict=True) if moves))
        of_time = [node for node in of_time if node in needed]
    return Discontinuities(system, expressions, of_time), Discontinuities(system, expressions, of_state)
