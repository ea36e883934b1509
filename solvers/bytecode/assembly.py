"""Lists a program's blocks as instructions on numbered registers, each of which holds one number.

A node is an array of registers, so gathering and joining cost nothing, and NumPy lists a whole vector at once.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Mapping

import numpy as np

from solvers.stepping.program import Block, Program
from solvers.tracing.graph import OPEN, Node, const, ordered
from solvers.tracing.operations import BOOL, INT, MEANING, Op
from solvers.tracing.sparse_lu import Plan
from solvers.tracing.unrolled_lu import slots_around_pivots
from solvers.validation import Array


class Own(enum.StrEnum):
    """The instructions that are no operation of a graph."""

    COPY = "copy"
    TRUNCATE = "truncate"
    ADD_PRODUCT = "add_product"  # a + b * c
    SUBTRACT_PRODUCT = "subtract_product"


# `take` reads the register that is b past a, but no more than c.
OPCODES: tuple[str, ...] = (*Own, Op.TAKE, *MEANING)
_NUMBERS = {name: number for number, name in enumerate(OPCODES)}
_ZERO = const(0)
Registers = Array | int


class Assembly:
    """Each of `code` has rows of four: an opcode and a count, then that many times a result and its operands.

    The block `shared` computes what no step changes. `sizes` has those of the inputs that the program leaves open.
    """

    def __init__(self, program: Program, sizes: Mapping[str, int]) -> None:
        self.count = 0  # of registers
        self.opcodes: set[str] = set()
        self.registers: dict[Node, Array] = {}
        self._rows: list[Array] = []
        blocks = {name: program.masked(name) for name in program.blocks}
        nodes = ordered([_ZERO, *(value for block in blocks.values() for value in block.values())])
        self.constants = [node for node in nodes if node.op == Op.CONST]
        self.inputs = [node for node in nodes if node.op == Op.INPUT]
        for leaf in program.variables:
            self.registers[leaf] = self._fresh(leaf.size)
        self._variables = self.count
        for leaf in (*self.constants, *self.inputs):
            self.registers[leaf] = self._fresh(sizes[leaf.name] if leaf.size == OPEN else leaf.size)
        self._zero = self.registers[_ZERO]
        self._compute(filter(lambda node: node.shared, nodes), self.registers)
        self.code = {"shared": self._taken()}
        lasting, most = self.count, self.count
        for name, block in blocks.items():
            self.count = lasting
            self._assign(block)
            self.code[name], most = self._taken(), max(most, self.count)
        self.count = most

    def _taken(self) -> Array:
        rows, self._rows = self._rows, []
        return np.concatenate([np.empty((0, 4), np.int32), *rows])

    def _fresh(self, size: int) -> Array:
        self.count += size
        return np.arange(self.count - size, self.count)

    def _emit(self, opcode: str, results: Array, *operands: Registers) -> Array:
        """The instructions run in order, so one may read the result of another."""
        if results.size:
            rows = np.zeros((results.size + 1, 4), np.int32)
            rows[0, :2] = _NUMBERS[opcode], results.size
            for column, registers in enumerate((results, *operands)):
                rows[1:, column] = registers
            self._rows.append(rows)
            self.opcodes.add(opcode)
        return results

    def _new(self, opcode: str, size: int, *operands: Registers) -> Array:
        return self._emit(opcode, self._fresh(size), *operands)

    def _copy(self, registers: Array) -> Array:
        return self._new(Own.COPY, len(registers), registers)

    def _assign(self, block: Block) -> None:
        if not block:
            return
        known = dict(self.registers)
        self._compute(ordered(block.values(), known.__contains__), known)
        sources = np.concatenate([known[value] for value in block.values()])
        changing = sources < self._variables
        sources[changing] = self._copy(sources[changing])
        self._emit(Own.COPY, np.concatenate([known[target] for target in block]), sources)

    def _compute(self, nodes: Iterable[Node], known: dict[Node, Array]) -> None:
        for node in nodes:
            if node not in known:
                known[node] = self._result(node, [known[arg] for arg in node.args])

    def _result(self, node: Node, args: list[Array]) -> Array:
        """Truth values and whole numbers are held as reals."""
        match node.op:
            case Op.GATHER:
                return args[0][list(node.picks)]
            case Op.CONCAT:
                return np.concatenate(args)
            case Op.CAST if node.dtype == BOOL:
                return self._new(Op.NE, node.size, args[0], self._zero)
            case Op.CAST:
                return self._new(Own.TRUNCATE, node.size, args[0]) if node.dtype == INT else args[0]
            case Op.TAKE:
                source = args[0] if node.args[0].op in (Op.INPUT, Op.CONST) else self._copy(args[0])
                return self._new(Op.TAKE, node.size, source[: node.size], args[1], len(source) - node.size)
            case Op.REDUCE:
                columns = args[0].reshape(node.size, -1).T
                totals = self._copy(columns[0])
                repeated = np.tile(totals, len(columns) - 1)
                self._emit(node.attr, repeated, repeated, columns[1:].ravel())
                return totals
            case Op.MATVEC:
                columns, rows = np.divmod(np.arange(len(args[0])), node.size)
                return self._sums(node.size, rows, args[0].reshape(node.size, -1)[rows, columns], args[1][columns])
            case Op.SPARSE_MATVEC:
                return self._sums(node.size, node.sparsity.rows, args[0], args[1][node.sparsity.columns])
            case Op.LU_FACTOR:
                return self._factors(node.plan, *args)
            case Op.LU_SOLVE:
                return self._solution(node.plan, *args)
            case Op.LU_SOUND:
                return args[0][-1:]
        return self._new(node.op, node.size, *args)

    def _sums(self, size: int, rows: Array, entries: Array, vector: Array) -> Array:
        totals = self._new(Own.COPY, size, self._zero)
        self._emit(Own.ADD_PRODUCT, totals[rows], totals[rows], entries, vector)
        return totals

    def _factors(self, plan: Plan, entries: Array, floor: Array, ceiling: Array) -> Array:
        given = np.repeat(self._zero, plan.slots)
        given[plan.slot(plan.rows, plan.columns)] = entries
        factors, pivots = self._copy(given), self._fresh(plan.size)
        for k, (slot, below, right) in enumerate(slots_around_pivots(plan)):
            pivot, lower, upper = factors[slot : slot + 1], factors[below], factors[right]
            self._emit(Op.ABS, pivots[k : k + 1], pivot)
            self._emit(Op.RECIPROCAL, pivot, pivot)
            self._emit(Op.MUL, lower, lower, pivot)
            targets = factors[plan.slot(plan.below[k][:, None], plan.right[k]).ravel()]
            self._emit(Own.SUBTRACT_PRODUCT, targets, targets, lower.repeat(len(upper)), np.tile(upper, len(lower)))
        bad = np.r_[self._new(Op.LE, plan.size, pivots, floor), self._new(Op.LT, plan.size, ceiling, pivots)]
        is_bad = self._sums(1, 0 * bad, bad, bad)
        return np.r_[factors, self._new(Op.NOT, 1, is_bad)]

    def _solution(self, plan: Plan, factors: Array, right_side: Array) -> Array:
        x, (pivots, lower, upper) = self._copy(right_side), _substitutions(plan)
        # With the upper factor's columns scaled by their pivots, each sweep is one run of instructions.
        rows, slots, columns = lower
        self._emit(Own.SUBTRACT_PRODUCT, x[rows], x[rows], factors[slots], x[columns])
        rows, slots, columns = upper
        scaled = self._new(Op.MUL, len(slots), factors[slots], factors[pivots[columns]])
        self._emit(Own.SUBTRACT_PRODUCT, x[rows], x[rows], scaled, x[columns])
        return self._emit(Op.MUL, x, x, factors[pivots])


@functools.lru_cache(maxsize=16)
def _substitutions(plan: Plan) -> tuple[Array, Array, Array]:
    """The pivots' slots; then the rows, slots and columns of each factor's entries, in the order of their use."""
    numbers = np.arange(plan.size)
    lower = np.concatenate(plan.below), numbers.repeat([len(rows) for rows in plan.below])
    upper = numbers.repeat([len(columns) for columns in plan.right])[::-1], np.concatenate(plan.right)[::-1]
    forwards, backwards = (np.array([rows, plan.slot(rows, columns), columns]) for rows, columns in (lower, upper))
    return plan.slot(numbers, numbers), forwards, backwards
