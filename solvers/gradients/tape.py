"""The forward sweep of reverse mode: the solve's own program, with a slot for each thing that changes the state.

Each slot passes the saves that are due, and then takes one step or runs one of the `RECORDED` detours. What it stores
is an entry of the tape: the variables that the adjoint reads, as they were before or after that.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from solvers.stepping.clock import FALSE, TRUE, ZERO
from solvers.stepping.program import BEHIND, STEPPING, Block, Program, then
from solvers.tracing.graph import Node, any_of, apply, cast, const, gather, given, ordered, spread, variable, where
from solvers.tracing.operations import BOOL, INT, REAL, ROUGH, Op

RECORDED = ("advance", "cross", "switch", "fire")  # an entry's `KIND` counts them from 1, and is 0 for none
KIND, SAVES_PASSED = variable("kind", INT), variable("saves_passed", INT)
SLOTS = given("save_slots", INT)
_WANTS_STEP, _WANTS_SAVE = variable("wants_step", BOOL), variable("wants_save", BOOL)
_IS_FREE, _HAS_BEGUN = variable("entry_is_free", BOOL), variable("has_begun", BOOL)
_PASSING, _ENTRIES = variable("passing", BOOL), variable("entries", INT)


def afterwards(node: Node) -> Node:
    """Stands for a variable as it is at the end of an entry. The variable itself is as it was at the start."""
    return variable(f"afterwards_{node.name}", node.dtype, node.size)


def tape_program(solve: Program, entry: Sequence[Node]) -> Program:
    """`solve` still has all its variables. The results are `status`, and `entries` if it got to the end or else 0."""
    old, declared = solve.blocks, {target.name: target for block in solve.blocks.values() for target in block}
    unfinished = SAVES_PASSED < SLOTS
    flags = {name: variable(f"may_{name}", BOOL) for _, name in solve.detours}

    # Detours keep their order when one of them has to wait for the next slot.
    gates, waiting = {}, FALSE
    for flag, name in solve.detours:
        gates[flags[name]] = flag & ~waiting & unfinished & (_IS_FREE if name in RECORDED else TRUE)
        waiting = waiting | flag
    gates |= {STEPPING: _WANTS_STEP & _IS_FREE & unfinished, _PASSING: _WANTS_SAVE & _IS_FREE & unfinished}
    gates[BEHIND] = any_of(gates.values())

    def gated(name: str, *blocks: Block) -> Block:
        wishes, marks = {_WANTS_STEP: STEPPING, _WANTS_SAVE: ~BEHIND}, {}
        if name in RECORDED:
            is_done = declared["moved"] if name == "advance" else TRUE
            marks = {KIND: where(is_done, RECORDED.index(name) + 1, 0, INT), _IS_FREE: ~is_done}
        return then(*blocks, wishes | marks, gates)

    parts = [variable(f"entry{i}", REAL, node.size) for i, node in enumerate(entry)]
    later = {afterwards(target): target for target in (*declared.values(), KIND)}
    early = {part: cast(node, REAL) for part, node in zip(parts, entry, strict=True) if node not in later}
    late = {part: cast(later[node], REAL) for part, node in zip(parts, entry, strict=True) if node in later}

    first = {SAVES_PASSED: where(given("wanted", INT, shared=False) > 0, 0, SLOTS), _IS_FREE: FALSE, _HAS_BEGUN: FALSE}
    opening = {KIND: ZERO, _IS_FREE: _HAS_BEGUN, _HAS_BEGUN: TRUE, _ENTRIES: _ENTRIES + cast(unfinished, INT)}
    passed = SAVES_PASSED + 1
    next_save = {SAVES_PASSED: passed, declared["slot"]: where(passed < SLOTS, passed, SLOTS - 1) - 1}
    length = variable("tape_length", INT)
    blocks = {
        "start": gated("start", _with_zeros(old["start"], declared.values()), old["aim"], first),
        "aim": then(early | opening, gates),
        "advance": gated("advance", old["advance"], old.get("dense", {})),
        **{name: gated(name, old[name]) for name in flags},
        "pass_save": gated("pass_save", next_save, old["aim"]),
        "sample": late,
        "finish": old["finish"] | {length: where(unfinished, 0, _ENTRIES + 1)},
    }
    detours = (*((flag, name) for name, flag in flags.items()), (_PASSING, "pass_save"))
    outputs = {"saved": tuple(parts), "status": solve.outputs["status"], "entries": (length,)}
    return Program(solve.dtype, blocks, detours, outputs, adaptive=False, has_saves=True, stride=1).pruned()


def _with_zeros(block: Block, variables: Iterable[Node]) -> Block:
    return {target: spread(const(0, target.dtype), target.size) for target in variables} | block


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
