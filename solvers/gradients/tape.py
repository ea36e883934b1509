"""The forward sweep of reverse mode: the solve's own program, with a slot for each thing that changes the state.

Each slot passes the saves that are due, and then tries one step or runs one of the `RECORDED` detours. What it stores
is an entry of the tape: the variables that the adjoint reads, as they were before or after that.
The saves, which fall in no fixed slot, go to the log.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Sequence

from solvers.solution import Status
from solvers.stepping.build import Builder
from solvers.stepping.clock import FALSE, TRUE, ZERO
from solvers.stepping.program import BEHIND, POSITION, STEPPING, Block, Program, then
from solvers.tracing.graph import (
    Node,
    any_of,
    apply,
    cast,
    const,
    gather,
    given,
    ordered,
    reduce,
    spread,
    substitute,
    variable,
    where,
)
from solvers.tracing.operations import BOOL, INT, REAL, ROUGH, Op

RECORDED = ("advance", "cross", "switch", "fire")  # an entry's `KIND` counts them from 1, and is 0 for none
KIND, SAVES_PASSED = variable("kind", INT), variable("saves_passed", INT)
SLOTS = given("save_slots", INT)
UNFINISHED = 2**31 - 1  # in place of a number of entries
_WANTS_STEP, _WANTS_SAVE = variable("wants_step", BOOL), variable("wants_save", BOOL)
_IS_FREE, _HAS_BEGUN = variable("entry_is_free", BOOL), variable("has_begun", BOOL)
_PASSING, _HAS_RESTED, _ENTRIES = variable("passing", BOOL), variable("has_rested", BOOL), variable("entries", INT)
_AT_REST, _LONG_STEP = 1e-6, 0.05  # of a state's first value, and of the span
_OF_STAGE = 0.1  # a stable step's stage is a few times the state's distance from rest at most


def afterwards(node: Node) -> Node:
    """Stands for a variable as it is at the end of an entry. The variable itself is as it was at the start."""
    return variable(f"afterwards_{node.name}", node.dtype, node.size)


def variables_of(program: Program) -> dict[str, Node]:
    return {target.name: target for block in program.blocks.values() for target in block}


def tape_program(
    builder: Builder, solve: Program, entry: Sequence[Node], wanted: Collection[str] = (), saves: int = 0
) -> Program:
    """`solve` is the builder's program with all its variables. Its `wanted` outputs are kept, with room for `saves`.

    The other results are `status`; the number of `entries` that the trajectory took; `solved`, which is negative if
    the steps were too long to vouch for the gradient; and `report`, which is `entries` if it is solved.
    """
    declared = variables_of(solve)
    # The log is for the saves here, so events must not move its position.
    old = {name: {x: value for x, value in block.items() if x is not POSITION} for name, block in solve.blocks.items()}
    unfinished, is_wanted = SAVES_PASSED < SLOTS, apply(Op.EQ, given("skipped", INT, shared=False), 0)
    flags = {name: variable(f"may_{name}", BOOL) for _, name in solve.detours}

    # Detours keep their order when one of them has to wait for the next slot.
    gates, waiting = {}, FALSE
    for flag, name in solve.detours:
        gates[flags[name]] = flag & ~waiting & unfinished & (_IS_FREE if name in RECORDED else TRUE)
        waiting = waiting | flag
    gates |= {STEPPING: _WANTS_STEP & _IS_FREE & unfinished, _PASSING: _WANTS_SAVE & _IS_FREE & unfinished}
    gates[BEHIND] = any_of(gates.values())

    def gated(name: str, *blocks: Block) -> Block:
        marks = {_WANTS_STEP: STEPPING, _WANTS_SAVE: ~BEHIND}
        if name in RECORDED:  # a rejected step takes a slot too, or others would wait for its next attempt
            is_done = declared["moved"] if name == "advance" else TRUE
            marks |= {KIND: where(is_done, RECORDED.index(name) + 1, 0, INT), _IS_FREE: FALSE}
        return then(*blocks, marks, gates)

    parts = {variable(f"entry{i}", REAL, node.size): cast(node, REAL) for i, node in enumerate(entry)}
    early, late = _in_own_variables(parts, declared)
    zeros = {target: spread(const(0, target.dtype), target.size) for target in declared.values()}
    # The first slot is for the detours that get ready for a step, if there are any.
    first = {SAVES_PASSED: where(is_wanted, 0, SLOTS), _IS_FREE: FALSE, _HAS_BEGUN: FALSE if flags else TRUE}
    opening = {KIND: ZERO, _IS_FREE: _HAS_BEGUN, _HAS_BEGUN: TRUE, _ENTRIES: _ENTRIES + cast(unfinished, INT)}
    passed = SAVES_PASSED + 1
    next_save = {SAVES_PASSED: passed, declared["slot"]: where(passed < SLOTS, passed, SLOTS - 1) - 1}

    # The interpolant is needed at saves alone, unless the adjoint reads it.
    dense = old.get("dense", {})
    tapes_dense = not dense.keys().isdisjoint(ordered([*early.values(), *late.values()]))
    saving = [{} if tapes_dense else dense, old["sample"], {POSITION: SAVES_PASSED}, next_save, old["aim"]]

    (status,) = solve.outputs["status"]
    length, solved, report = (variable(name, INT) for name in ("tape_length", "is_solved", "tape_report"))
    is_solved = is_wanted & (apply(Op.EQ, status, Status.SUCCESS) | apply(Op.EQ, status, Status.STOPPED))
    results = {
        length: where(unfinished, UNFINISHED, _ENTRIES),
        solved: where(is_solved, where(_HAS_RESTED, -1, 1, INT), 0),
        report: where(is_solved & ~(_HAS_RESTED | unfinished), _ENTRIES, UNFINISHED),
    }
    blocks = {
        "start": gated("start", zeros | old["start"], old["aim"], first),
        "aim": then(early | opening, gates),
        "advance": gated("advance", old["advance"], dense if tapes_dense else {}, _noting_rest(builder, declared)),
        **{name: gated(name, old[name]) for name in flags},
        "pass_save": gated("pass_save", *saving),
        "sample": late,
        "finish": then(old["finish"], results),
    }
    detours = (*((flag, name) for name, flag in flags.items()), (_PASSING, "pass_save"))
    outputs = {"logged" if name == "saved" else name: solve.outputs[name] for name in wanted}
    outputs |= {"saved": tuple(parts), "status": (status,), "entries": (length,), "solved": (solved,)}
    outputs["report"], log = (report,), saves * ("saved" in wanted)
    return Program(solve.dtype, blocks, detours, outputs, False, True, 1, log, logs_in="pass_save").pruned()


def _in_own_variables(parts: Block, declared: dict[str, Node]) -> tuple[Block, Block]:
    """Those of the slot's start, and those of its end. This program's state may have a tangent after it."""
    early: Block = {}
    late: Block = {}
    for part, value in parts.items():
        leaves = [node for node in ordered([value]) if node.op == Op.VARIABLE]
        own = {leaf: {**declared, "kind": KIND}.get(leaf.name.removeprefix("afterwards_"), leaf) for leaf in leaves}
        block = late if leaves[0].name.startswith("afterwards_") else early
        (block[part],) = substitute([value], {leaf: gather(whole, range(leaf.size)) for leaf, whole in own.items()})
    return early, late


def _noting_rest(builder: Builder, declared: dict[str, Node]) -> Block:
    """Step control is blind to a state that has yet to move, though its derivatives may."""
    model, system, t0 = builder.model, builder.model.system, builder.clock.of_span("t0")
    states = sorted(set(range(model.own)) - system.constant)
    if model.directions or not (builder.timing.adaptive and states):
        return {}
    first = system.at(t0, builder.u0, model.start(builder.u0))[0]
    start, u, u_from = (gather(x, states) for x in (first, declared["u"], declared["u_from"]))
    is_long = declared["moved"] & (abs(declared["length"]) > _LONG_STEP * abs(builder.clock.of_span("t1") - t0))
    # In a large ensemble some state ends a step where it began by chance, but its first stage is not small too.
    weight = _OF_STAGE if builder.clock.method.family == "stiff" else _OF_STAGE * abs(declared["length"])
    change = abs(u - start) + abs(u_from - start) + weight * abs(gather(declared["stage0"], states))
    rests = reduce(Op.OR, change <= _AT_REST * abs(start))
    return {_HAS_RESTED: _HAS_RESTED | (is_long & rests)}


@functools.lru_cache(maxsize=64)
def resumable(program: Program) -> Program:
    """It goes on from the outputs `reals` and `wholes` of an earlier run, given as inputs, if `resumes` is set."""
    read = set(ordered(program.expressions()))
    start, finish, outputs = dict(program.blocks["start"]), dict(program.blocks["finish"]), dict(program.outputs)
    for name, dtype, kinds in (("reals", REAL, (REAL, ROUGH)), ("wholes", INT, (INT, BOOL))):
        carried = [target for target in start if target in read and target.dtype in kinds]
        stored, row = given(name, dtype, sum(target.size for target in carried), shared=False), 0
        outputs[name] = tuple(variable(f"carried_{target.name}", dtype, target.size) for target in carried)
        for target, part in zip(carried, outputs[name], strict=True):
            value, row = gather(stored, range(row, row + target.size)), row + target.size
            value = apply(Op.NE, value, 0) if target.dtype == BOOL else cast(value, target.dtype)
            start[target] = where(given("resumes", INT) > 0, value, start[target])
            finish[part] = cast(target, dtype)
    blocks = {**program.blocks, "start": start, "finish": finish}
    return dataclasses.replace(program, blocks=blocks, outputs=outputs).pruned()
