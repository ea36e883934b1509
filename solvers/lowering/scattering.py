"""Lets each trajectory of a batch go through its saves at its own pace, for the array back ends.

In the loop of `stepping/program.py` a batch waits at every save for its slowest trajectory, so it takes at least as
many steps as there are saves. A scattering program has the block `save` in place of `dense` and `sample`, and runs so:

    start, with `slots` set to their number
    aim
    while unfinished:
        advance and the detours, if there are any; otherwise `save` includes the step
        save
        store each equal part of `saved` in the slot that `places` gives
    finish

A place equal to `slots` means that there is nothing to store.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools

from solvers.stepping.program import BEHIND, SLOT, Block, Program, then
from solvers.tracing.graph import Node, const, ordered, variable, where
from solvers.tracing.operations import BOOL, INT

SLOTS, UNFINISHED = variable("slots", INT), variable("unfinished", BOOL)
_FEWEST_SLOTS, _MANY_SLOTS = 12, 64
_MOST_AT_ONCE, _MOST_NUMBERS = 4, 32  # saves in one pass, and numbers in them


def for_saves(program: Program, slots: int, scatter: bool | None) -> Program:
    """The program that an array back end should run. `scatter` is None to choose by the number of saves."""
    wanted = slots >= _FEWEST_SLOTS if scatter is None else scatter
    if not (wanted and program.adaptive and program.has_saves):
        return program
    several = slots >= _MANY_SLOTS and _MOST_AT_ONCE * program.rows("saved") <= _MOST_NUMBERS
    return _scattering(program, _MOST_AT_ONCE if several else 1)


def scatters(program: Program) -> bool:
    return "save" in program.blocks


@functools.lru_cache(maxsize=64)
def _scattering(program: Program, count: int) -> Program:
    """With up to `count` saves after each step."""
    blocks = _with_dense_in_steps(program)
    sample, parts = blocks.pop("sample"), program.outputs["saved"]
    saved = [[variable(f"{part.name}_pass{i}", part.dtype, part.size) for part in parts] for i in range(count)]
    places = [variable(f"place{i}", INT) for i in range(count)]
    due, is_last = UNFINISHED & ~BEHIND, SLOT + 1 >= SLOTS
    # Tables of saves are read even where the result is not wanted, so the index must stay inside them.
    aim = then({SLOT: where(is_last, SLOT - 1, SLOT)}, blocks["aim"])
    passes = []
    for place, copies in zip(places, saved, strict=True):
        stored = {copy: sample.get(part, part) for copy, part in zip(copies, parts, strict=True)}
        passes.append(_masked(sample, due) | stored | {place: where(due, SLOT, SLOTS)})
        passes.append(_masked(aim, due & ~is_last) | {UNFINISHED: UNFINISHED & ~(due & is_last)})
    blocks["save"] = then(*passes)
    if not program.detours:
        readers = [*blocks["aim"].values(), *blocks["finish"].values(), *itertools.chain(*program.outputs.values())]
        blocks["save"] = _retracing(blocks.pop("advance"), blocks["save"], readers)
    blocks["start"] = blocks["start"] | {UNFINISHED: const(True, BOOL)}
    outputs = {**program.outputs, "saved": tuple(x for copies in saved for x in copies), "places": tuple(places)}
    program = dataclasses.replace(program, blocks=blocks, outputs=outputs).pruned()
    passing = {SLOTS, *outputs["saved"], *places}
    start = {target: value for target, value in program.blocks["start"].items() if target not in passing}
    return dataclasses.replace(program, blocks={**program.blocks, "start": start})


def _with_dense_in_steps(program: Program) -> dict[str, Block]:
    """The interpolant follows each step at once, so the stages need not be kept."""
    blocks = dict(program.blocks)
    dense = blocks.pop("dense", {})
    read = set(ordered(dense.values()))
    for name in program.flags:
        if not read.isdisjoint(blocks[name]):
            blocks[name] = then(blocks[name], dense)
    return blocks


def _retracing(advance: Block, save: Block, readers: list[Node]) -> Block:
    """A step and its saves. A trajectory with more saves due goes back, and takes the same step in the next pass.

    A batch works that step out anyway, and so the interpolant need not pass through memory. `readers` are the other
    expressions that read variables.
    """
    lasting = {BEHIND, *ordered([*advance.values(), *readers])}
    kept = {target: value for target, value in advance.items() if target in lasting}
    block = then(advance | _masked(kept, BEHIND), save)
    goes_back = block[UNFINISHED] & ~block[BEHIND]
    return block | {target: where(goes_back, target, block[target]) for target in kept}


def _masked(block: Block, flag: Node) -> Block:
    return {target: where(flag, value, target) for target, value in block.items()}
