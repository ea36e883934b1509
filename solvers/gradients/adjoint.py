"""The backward sweep of reverse mode: a program that undoes the entries of the tape, each in one slot or a few.

Its blocks are the pull-backs of the solve's own, so it differentiates the very steps that were taken, with their
lengths held. They are written in the solve's variables, and each that they turn out to read gets a place on the tape.

A gradient is summed in a variable of each trajectory. That of a large shared matrix would not fit in registers, so the
two factors of each of its terms are outputs instead, and a matrix product sums them over steps and trajectories.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from solvers.gradients.reversal import PASS, point_of_pass, reversed_step
from solvers.gradients.tape import KIND, RECORDED, SAVES_PASSED, SLOTS, afterwards, variables_of
from solvers.gradients.values import Key, Value
from solvers.stepping.build import Builder
from solvers.stepping.clock import FALSE, TRUE
from solvers.stepping.program import BEHIND, STEPPING, Block, Frame, Product, Program, block_of, then
from solvers.stepping.summaries import squares
from solvers.tracing.adjoints import OuterProduct, pull_back
from solvers.tracing.graph import (
    OPEN,
    Node,
    any_of,
    apply,
    cast,
    const,
    gather,
    given,
    ordered,
    reduce,
    substitute,
    take_run,
    variable,
    where,
)
from solvers.tracing.operations import BOOL, INT, REAL, Op
from solvers.tracing.tangents import zeros

_TOP = given("tape_entries", INT) - 1
_UNDONE, _SAVE, _SAVES_LEFT = variable("undone", INT), variable("save", INT), variable("saves_left", INT)
_COLLECTING = variable("collecting", BOOL)
_IS_SOLVED = given("solved", INT, shared=False) > 0
_WORTH_FACTORING = 4  # times as many numbers in a matrix as in its two factors

Seeds = Iterable[tuple[Node, Node]]


class Factored(NamedTuple):
    """In `saved`, a matrix has the left factors of its `terms`, and then the right ones."""

    matrix: Node
    rows: int
    terms: int


class Adjoint(NamedTuple):
    program: Program
    entry: list[Node]  # what the tape must hold
    summed: list[Node]  # whose cotangents are in the output `totals`: inputs, or shared functions of them
    factored: list[Factored]
    passes: int  # the slots for each entry

    @property
    def reached(self) -> list[Node]:
        return [*self.summed, *(each.matrix for each in self.factored)]


def cotangent_name(value: Value) -> str:
    return "cotangent" if value.summary is None else f"cotangent{value.summary}"


def adjoint_of(builder: Builder, solve: Program, values: Mapping[Key, Value]) -> Adjoint:
    """`solve` is the builder's program with all its variables, and `values` are those that have cotangents."""
    return _AdjointBuilder(builder, solve, values).adjoint()


def _bar(node: Node) -> Node:
    return variable(f"{node.name}_bar", REAL, node.size)


class _AdjointBuilder:
    def __init__(self, builder: Builder, solve: Program, values: Mapping[Key, Value]) -> None:
        self.builder, self.solve, self.values = builder, solve, values
        self.model, self.system, self.clock = builder.model, builder.model.system, builder.clock
        self.declared = variables_of(solve)
        self.u = self.declared["u"]
        # What saves and events read of the last step, beside the state.
        self.of_step = [self.declared[name] for name in ("u_from", "u_to", *builder.dense.names)]
        self.bridge = [self.declared[name] for name in ("bridge", "bridged") if name in self.declared]
        self.totals: dict[Node, Node] = {}
        self.products: list[OuterProduct] = []
        self.reached: set[Node] = set()  # of `of_step`
        self.points: Sequence[Node] = ()
        self.waypoints: Sequence[Node] = ()

    @property
    def is_last_pass(self) -> Node:
        return apply(Op.EQ, PASS, len(self.points) - 1) if self.points else TRUE

    def adjoint(self) -> Adjoint:
        undoing = {name: variable(f"undoing_{name}", BOOL) for name in RECORDED[1:] if name in self.solve.blocks}
        flags = {"advance": STEPPING, **undoing, "collect": _COLLECTING}
        bodies = {"collect": self._collect(), **{name: self._undo_detour(name) for name in undoing}}
        bodies["advance"] = self._undo_step()
        factored, factors = self._factors()
        bodies["advance"] |= factors
        look_ahead = {BEHIND: any_of(flags.values())}
        blocks = {name: then({flag: FALSE} | bodies[name], look_ahead) for name, flag in flags.items()}

        kind, is_due = afterwards(KIND), _IS_SOLVED & self.is_last_pass
        aim = {flag: is_due & apply(Op.EQ, kind, RECORDED.index(name) + 1) for name, flag in undoing.items()}
        aim[STEPPING] = _IS_SOLVED & apply(Op.EQ, kind, 1)
        aim |= {_SAVE: SAVES_PASSED, _COLLECTING: is_due & (SAVES_PASSED < _SAVES_LEFT)}
        aim |= {target: zeros(target.size) for target in (*factors, *self.bridge)}
        blocks |= {"start": self._start(), "aim": then(aim, look_ahead), "finish": self._finish()}
        blocks["sample"] = {_SAVES_LEFT: where(self.is_last_pass, SAVES_PASSED, _SAVES_LEFT)}

        nothing = variable("nothing")
        outputs = {"saved": tuple(factors) or (nothing,), "totals": tuple(blocks["finish"]) or (nothing,)}
        detours = tuple((flag, name) for name, flag in flags.items() if name != "advance")
        program = Program(self.solve.dtype, blocks, detours, outputs, adaptive=False, has_saves=True, stride=1)
        program = dataclasses.replace(program, products=tuple(_products(factored)))
        return Adjoint(*self._reading_tape(program.pruned()), list(self.totals), factored, len(self.points) or 1)

    def _reading_tape(self, program: Program) -> tuple[Program, list[Node]]:
        theirs = {*self.declared.values(), KIND, SAVES_PASSED} - {BEHIND, STEPPING, *self.bridge}
        theirs |= set(map(afterwards, theirs))
        read = [node for node in ordered(program.expressions()) if node in theirs]
        entry, size = [*read, *self.points], self.u.size
        width, tape = sum(node.size for node in entry), given("tape", size=OPEN, shared=False)

        def from_tape(number: Node, values: Sequence[Node]) -> list[Node]:
            found, row = {}, 0
            for node in read:
                value, row = take_run(tape, number * width + row, node.size), row + node.size
                found[node] = value > 0 if node.dtype == BOOL else cast(value, node.dtype)
            found[point_of_pass(size)] = take_run(tape, number * width + row + PASS * size, size)
            return substitute(values, found)

        start = program.blocks["start"]
        program = dataclasses.replace(program, waypoints=tuple(self.waypoints))
        program = program.rewritten(functools.partial(from_tape, _TOP - _UNDONE))
        blocks = {**program.blocks, "start": dict(zip(start, from_tape(_TOP, list(start.values())), strict=True))}
        undone = where(_UNDONE < _TOP, _UNDONE + 1, 0)  # ready for another segment
        blocks["sample"][_UNDONE] = where(self.is_last_pass, undone, _UNDONE)
        blocks["sample"][PASS] = where(self.is_last_pass, 0, PASS + 1, INT)
        return dataclasses.replace(program, blocks=blocks).pruned(), entry

    def _pulled(self, seeds: Seeds, variables: Sequence[Node], factors: bool = False) -> tuple[dict[Node, Node], Block]:
        """The cotangents of `variables`, and the block that adds those of the inputs to their totals."""
        found, products = pull_back(
            seeds, {*variables, *self.model.varied}, _is_left_to_host, _is_large if factors else lambda _: False
        )
        self.products += products
        block = {}
        for node in [node for node in found if node not in variables]:
            total = self.totals.setdefault(node, variable(f"total{len(self.totals)}", REAL, node.size))
            block[total] = total + found.pop(node)
        return found, block

    def _cotangent(self, value: Value, save: Node | None = None) -> Node:
        if save is None:
            return given(cotangent_name(value), size=value.size, shared=False)
        is_save = save < given("save_count", INT)  # the last slot may be the span's end
        column = given(cotangent_name(value), size=OPEN, shared=False)
        return where(is_save, take_run(column, where(is_save, save, 0) * value.size, value.size), 0)

    def _start(self) -> Block:
        """Integrals and means are functions of the last state."""
        finished = self.builder.summaries.of_path(Frame(self.declared))
        seeds = [
            (finished[value.summary], self._cotangent(value))
            for value in self.values.values()
            if value.summary in finished and self.model.summaries[value.summary].kind != "squares"
        ]
        found, _ = self._pulled(seeds, [self.u])
        # The top entry has saves and no step, so it can do with its last pass.
        first = {_SAVES_LEFT: SLOTS, PASS: const(max(len(self.points) - 1, 0), INT)}
        return first | {_bar(self.u): found.get(self.u, zeros(self.u.size))}

    def _collect(self) -> Block:
        """Take in the cotangents of one save. Those of an entry go forwards, as a Brownian bridge needs."""
        v = Frame(self.declared)
        v.slot = where(_SAVE < SLOTS, _SAVE, 0)  # a trajectory that sits this out must not read beyond its saves
        self.clock.aim(v)
        u, t, seeds = self.builder.state_at_save(v), self.clock.of_save(v, "save_time"), []
        for value in self.values.values():
            if value.summary is None:
                last = where(apply(Op.EQ, _SAVE + 1, SLOTS), self._cotangent(value), 0)
                seeds.append((gather(u, range(value.size)), self._cotangent(value, _SAVE) if value.saves else last))
                continue
            summary = self.model.summaries[value.summary]
            (x,) = self.system.at(t, u, summary.expression)
            if summary.kind == "squares":
                seeds.append((squares(value.summary, summary, _SAVE, x), self._cotangent(value)))
            elif value.saves:
                seeds.append((x, self._cotangent(value, _SAVE)))
        found, block = self._pulled(seeds, [self.u, *self.of_step])
        self.reached.update(found)
        block |= {_bar(node): _bar(node) + cotangent for node, cotangent in found.items()}
        block |= {node: block_of(v)[node] for node in self.bridge if node in block_of(v)}
        return block | {_SAVE: _SAVE + 1, _COLLECTING: _SAVE + 1 < _SAVES_LEFT}

    def _undo_detour(self, name: str) -> Block:
        bar = _bar(self.u)
        seeds = [(self.solve.blocks[name].get(self.u, self.u), bar)]
        for happens, argument, t, rate, effect in self.builder.shifts.made[name] if self.builder.shifts else ():
            weight = reduce(Op.ADD, where(apply(Op.NE, effect, 0), bar * effect, 0))
            # The choice marks the argument as one that may be undefined.
            (there,) = self.system.at(t, self.u, argument)
            seeds.append((where(happens & apply(Op.NE, weight, 0), there, 0), -weight / rate))
        found, block = self._pulled(seeds, [self.u])
        return block | {bar: found.get(self.u, zeros(bar.size))}

    def _undo_step(self) -> Block:
        v, bar = Frame(self.declared), _bar(self.u)
        end = v.u_to
        if self.clock.demands.rewinds:
            end = where(afterwards(v.high) < 1, self.builder.dense.state(v, afterwards(v.high)), end)
        of_end, held = pull_back([(end, bar)], self.of_step).of, {node: _bar(node) for node in self.reached}
        bars = [of_end.get(node, const(0)) + held.get(node, const(0)) for node in self.of_step]

        def pull(seeds: Seeds, state: Node) -> tuple[Node, Block]:
            found, block = self._pulled(seeds, [state], factors=True)
            return found.get(state, zeros(state.size)), block

        block, cotangent, self.points, self.waypoints = reversed_step(self.clock, v, bars, pull)
        ends = {held[node]: zeros(node.size) for node in self.of_step if node in held} | {bar: cotangent}
        return block | {target: where(self.is_last_pass, value, target) for target, value in ends.items()}

    def _factors(self) -> tuple[list[Factored], Block]:
        factored, vectors = [], []
        for matrix, rows in dict.fromkeys((product.matrix, product.left.size) for product in self.products):
            terms = [product for product in self.products if product.matrix is matrix and product.left.size == rows]
            factored.append(Factored(matrix, rows, len(terms)))
            vectors += [*(term.left for term in terms), *(term.right for term in terms)]
        return factored, {variable(f"factor{i}", REAL, vector.size): vector for i, vector in enumerate(vectors)}

    def _finish(self) -> Block:
        u0 = self.builder.u0
        (start,) = self.system.at(self.clock.of_span("t0"), u0, self.model.start(u0))
        _, block = self._pulled([(start, _bar(self.u))], [])
        return {_bar(total): where(_IS_SOLVED, block.get(total, total), 0) for total in self.totals.values()}


def _products(factored: Sequence[Factored]) -> Iterator[Product]:
    left = 0
    for matrix, rows, terms in factored:
        right, columns = left + terms * rows, matrix.size // rows
        yield from (Product(left + term * rows, right + term * columns, rows, columns) for term in range(terms))
        left = right + terms * columns


def _is_left_to_host(node: Node) -> bool:
    """What all trajectories share is differentiated once, unless it only repeats a shorter vector."""
    return node.shared and not (node.op == Op.GATHER and node.size > node.args[0].size)


def _is_large(product: Node) -> bool:
    matrix, vector = product.args
    return matrix.shared and matrix.size > _WORTH_FACTORING * (product.size + vector.size)
