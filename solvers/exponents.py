"""Uses what a solve's numbers tell of the exponents that all its trajectories share, such as a Hill coefficient.

A general power costs dozens of instructions, and a square costs one. Only the kinds of exponent decide the compiled
code, so a fit or a scan of one compiles a few times at most.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from solvers.stepping.program import Program
from solvers.traced_model import Model
from solvers.tracing.graph import LARGEST_PRODUCT, Element, Node, apply, fold, gather, ordered, pack, rebuild
from solvers.tracing.interpreter import Schedule
from solvers.tracing.operations import Op
from solvers.validation import Array

_Wholes = tuple[int | None, ...]  # for each element of an exponent: its value, if that is small and whole


def with_whole_exponents(model: Model, parameters: Mapping[str, Array]) -> Model:
    """Small whole powers become products, unless the model is differentiated by their exponents."""
    if not (schedule := _exponents_of_model(model)):
        return model
    values = _values(schedule, {f"param:{name}": rows for name, rows in parameters.items()})
    wholes = (tuple(int(n) if abs(n) <= LARGEST_PRODUCT and n.is_integer() else None for n in x) for x in values)
    return _with_products(model, tuple(zip(schedule.outputs, wholes, strict=True)))


def with_fractional_exponents(program: Program, inputs: Mapping[str, Array]) -> Program:
    """Notes those that are not whole, whose powers `fast_math` can take without regard to signs."""
    if not (schedule := _exponents_of_step(program)):
        return program
    are_fractional = (all(n % 1 > 0 for n in exponent) for exponent in _values(schedule, inputs))
    return _noting(program, frozenset(itertools.compress(schedule.outputs, are_fractional)))


@functools.lru_cache(maxsize=64)
def _exponents_of_model(model: Model) -> Schedule | None:
    return _shared_exponents(_equations(model), apart_from=model.varied)


@functools.lru_cache(maxsize=64)
def _exponents_of_step(program: Program) -> Schedule | None:
    return _shared_exponents(program.blocks["advance"].values())


def _equations(model: Model) -> list[Node]:
    return [node for node in (model.system.rhs, model.system.noise) if node is not None]


def _shared_exponents(expressions: Iterable[Node], apart_from: tuple[Node, ...] = ()) -> Schedule | None:
    powers = (node for node in ordered(expressions) if node.op == Op.POW and not node.shared)
    exponents = dict.fromkeys(x for _, x in (power.args for power in powers) if x.shared and x.op != Op.CONST)
    settled = [x for x in exponents if set(apart_from).isdisjoint(ordered([x]))]
    return Schedule(settled) if settled else None


@np.errstate(all="ignore")
def _values(schedule: Schedule, inputs: Mapping[str, Array]) -> list[list[float]]:
    return [np.ravel(x).tolist() for x in schedule([inputs[leaf.name] for leaf in schedule.inputs])]


@functools.lru_cache(maxsize=64)
def _with_products(model: Model, exponents: tuple[tuple[Node, _Wholes], ...]) -> Model:
    known = {exponent: wholes for exponent, wholes in exponents if set(wholes) != {None}}

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op == Op.POW and node.args[1] in known and not node.shared:
            return _power(args[0], args[1], known[node.args[1]])
        return rebuild(node, args)

    rhs, *noise = fold(_equations(model), rule)
    system = dataclasses.replace(model.system, rhs=rhs, noise=noise[0] if noise else None)
    return dataclasses.replace(model, system=system)


def _power(base: Node, exponent: Node, wholes: _Wholes) -> Node:
    size = max(base.size, exponent.size)
    elements: dict[int, Element] = {}
    for whole in dict.fromkeys(wholes):
        places = [i for i in range(size) if wholes[i % len(wholes)] == whole]
        bases, others = (gather(x, [i % x.size for i in places]) for x in (base, exponent))
        powers = apply(Op.POW, bases, others if whole is None else whole)
        elements |= {place: (powers, i) for i, place in enumerate(places)}
    return pack([elements[i] for i in range(size)])


@functools.lru_cache(maxsize=64)
def _noting(program: Program, fractions: frozenset[Node]) -> Program:
    return dataclasses.replace(program, fractional_exponents=fractions)
