"""Has a GPU kernel work out each save straight from the stages of its step.

The interpolant's coefficients are sums of the stages, so a save is one such sum whose weights depend on its time. For
more than a few states, that takes fewer operations than the coefficients do, and none of their registers.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from typing import NamedTuple

from solvers.stepping.program import STALE, Block, Program
from solvers.tracing.graph import Node, const, fold, ordered, rebuild, substitute, variable, where
from solvers.tracing.operations import BOOL, Op
from solvers.tracing.scalarize import scalar_cost

_SAVES_IN_A_STEP = 2  # up to which it must be no dearer
_CHOSEN, _ACCEPTED = ("u", "slope"), variable("was_accepted", BOOL)


class _Sum(NamedTuple):
    """Weighted vectors, times some scalars."""

    weights: dict[Node, Node]
    factors: tuple[Node, ...] = ()

    def weights_without(self, common: tuple[Node, ...]) -> dict[Node, Node]:
        factor = functools.reduce(operator.mul, self.factors[len(common) :], const(1))
        return {vector: factor * weight for vector, weight in self.weights.items()}


@functools.lru_cache(maxsize=128)
def with_direct_saves(program: Program) -> Program:
    """It keeps its coefficients where they cost less or serve many saves, and where they evaluate the model."""
    if "dense" not in program.blocks or not program.adaptive or program.has_many_saves:
        return program
    blocks = _without_copies(program)
    dense = {target: value for target, value in blocks.pop("dense").items() if target is not STALE}
    stages = (x for x in ordered(dense.values()) if x.op == Op.VARIABLE and x.size > 1)
    sums: dict[Node, Node | _Sum] = {stage: _Sum({stage: const(1)}) for stage in stages}
    sums = dict(zip(dense, fold(list(dense.values()), _rule, sums), strict=True))
    if not all(isinstance(each, _Sum) for each in sums.values()):
        return program
    sample = blocks["sample"]
    direct = dict(zip(sample, map(_value, fold(list(sample.values()), _rule, sums)), strict=True))
    if _SAVES_IN_A_STEP * (scalar_cost(direct.values()) - scalar_cost(sample.values())) > scalar_cost(dense.values()):
        return program
    program = dataclasses.replace(program, blocks=blocks | {"sample": direct}).pruned()
    return program if program.detours or program.passes else _with_late_choice(program)


def _without_copies(program: Program) -> dict[str, Block]:
    """A save lies in an accepted step, whose end and last stage are the state and the slope if no detour follows."""
    if program.detours:
        return dict(program.blocks)
    step = program.blocks["conclude" if program.passes else "advance"]
    holders = {value.args[1]: x for x, value in step.items() if x.name in _CHOSEN and value.op == Op.WHERE}
    copies = {target: holders[value] for target, value in step.items() if value in holders}
    blocks = {name: program.blocks[name] for name in ("dense", "sample")}
    blocks = {name: dict(zip(x, substitute(list(x.values()), copies), strict=True)) for name, x in blocks.items()}
    return {**program.blocks, **blocks}


def _with_late_choice(program: Program) -> Program:
    """A save reads both ends of the step, so the next step chooses its start from those, and none is copied.

    The state and the slope are then those of the last attempt. Only a trajectory that has failed ends on a bad one.
    """
    step, start = program.blocks["advance"], program.blocks["start"]
    earlier = {x: copy for copy, x in step.items() if x.op == Op.VARIABLE and x.name in _CHOSEN}
    earlier = {x: copy for x, copy in earlier.items() if step[x].op == Op.WHERE and step[x].args[2] is x}
    if not earlier:
        return program
    step = step | {x: step[x].args[1] for x in earlier} | {_ACCEPTED: step[next(iter(earlier))].args[0]}
    chosen = substitute(list(step.values()), {x: where(_ACCEPTED, x, copy) for x, copy in earlier.items()})
    blocks = {"start": start | {_ACCEPTED: const(True, BOOL)}, "advance": dict(zip(step, chosen, strict=True))}
    return dataclasses.replace(program, blocks={**program.blocks, **blocks})


def _rule(node: Node, args: list[Node | _Sum]) -> Node | _Sum:
    match node.op, args:
        case (Op.MUL, [_Sum() as total, Node(size=1) as factor] | [Node(size=1) as factor, _Sum() as total]):
            if factor.op == Op.CONST:
                return total._replace(weights={vector: factor * weight for vector, weight in total.weights.items()})
            return total._replace(factors=(*total.factors, factor))
        case Op.NEG, [_Sum() as total]:
            return total._replace(weights={vector: -weight for vector, weight in total.weights.items()})
        case Op.ADD, [_Sum() as a, _Sum() as b]:
            common = a.factors[:1] if a.factors[:1] == b.factors[:1] else ()
            weights = a.weights_without(common)
            for vector, weight in b.weights_without(common).items():
                weights[vector] = weights[vector] + weight if vector in weights else weight
            return _Sum(weights, common)
    return rebuild(node, list(map(_value, args)))


def _value(each: Node | _Sum) -> Node:
    if isinstance(each, Node):
        return each
    total = functools.reduce(operator.add, (weight * vector for vector, weight in each.weights.items()))
    return functools.reduce(operator.mul, each.factors, const(1)) * total
