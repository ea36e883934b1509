"""Algebraic rules that can be solved in closed form, one after another, become assignment rules."""

from __future__ import annotations

from problems.sbml.reader import Description
from problems.sbml.symbols import names_in, symbol
from solvers.tracing.graph import Node, const, fold, substitute
from solvers.tracing.operations import Op


def solve_algebraic_rules(description: Description) -> None:
    unknowns = {x.name: x for x in description.quantities.values() if not (x.constant or x.changes)}
    rules = {place: (residual, names_in([residual])) for place, residual in description.algebraic_rules.items()}
    while rules:
        candidates = {place: [name for name in names if name in unknowns] for place, (_, names) in rules.items()}
        place = min(candidates, key=lambda place: len(candidates[place]))
        if len(candidates[place]) != 1:
            found = ", ".join(candidates[place]) or "none"
            raise ValueError(f"{place} is not supported: it must have one unknown of its own, and has {found}")
        quantity, (residual, _) = unknowns.pop(candidates[place][0]), rules.pop(place)
        unknown = symbol(quantity.name)
        slope = _slope(residual, unknown)
        if slope is None or slope.equals(0):
            raise ValueError(f"{place} is not supported: it is not linear in {quantity}")
        quantity.assignment = -substitute([residual], {unknown: const(0)})[0] / slope


def _slope(residual: Node, unknown: Node) -> Node | None:
    """None unless the residual is linear in the unknown."""

    def rule(node: Node, slopes: list[Node | None]) -> Node | None:
        known = [slope for slope in slopes if slope is not None]
        if len(known) < len(slopes):
            return None
        free = [slope.equals(0) for slope in known]
        if all(free):
            return const(0)
        if node.op == Op.ADD:
            return known[0] + known[1]
        if node.op == Op.SUB:
            return known[0] - known[1]
        if node.op == Op.NEG:
            return -known[0]
        if node.op == Op.MUL and any(free):
            return node.args[0] * known[1] if free[0] else known[0] * node.args[1]
        return known[0] / node.args[1] if node.op == Op.TRUEDIV and free[1] else None

    seed: dict[Node, Node | None] = {unknown: const(1)}
    return fold([residual], rule, seed)[0]
