"""The contract between the methods and the back ends.

A block gives new values to variables, all at once. Every back end runs this loop for each trajectory, and knows
nothing of the method, the model or the kind of steps:

    start
    for each slot:
        aim
        while behind:
            up to `plain` times: cruise
            if stepping: advance
            for each (flag, block) of detours:
                while flag:
                    block
                    if it is `logs_in` and there is a log: store `logged` in the log's entry `position`
        if stale: dense
        sample
        store `saved` in the slot
    finish
    store the results

`cruise` is a cheaper `advance` for fixed steps, and may take several; where it exists, all trajectories keep in step.
`dense` may also run when it is not needed. Without detours, `stepping` is `behind`. Storing `logged` again is harmless,
and the log's entries that are never stored may hold anything.

A program with `passes` has its stages in a loop, and only the GPU kernels run it. No trajectory of a batch waits for
another's save, so none has to keep its stages while the others step:

    start, aim
    repeat:
        while behind and not stepping: the detours, as above
        if saving:
            dense
            while saving: sample, store `saved` in `slot`, aim
        unless behind: leave
        advance
        if probing: probe, stage, launch
        else for each block of passes: stage, block
    finish
    store the results

`probing` holds for the first two rounds of every trajectory, so a batch needs no vote on it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from solvers.tracing.graph import Node, const, ordered, spread, substitute, variable, where
from solvers.tracing.operations import BOOL, INT, REAL, Op

Block = dict[Node, Node]
BEHIND, STALE, PLAIN = variable("behind", BOOL), variable("stale", BOOL), variable("plain", INT)
STEPPING, POSITION = variable("stepping", BOOL), variable("position", INT)
SAVING, SLOT, PROBING = variable("saving", BOOL), variable("slot", INT), variable("probing", BOOL)


class Product(NamedTuple):
    """The outer product of two runs of the rows of `saved`, summed over the slots and the trajectories."""

    left: int  # where each starts
    right: int
    rows: int  # and their lengths
    columns: int


@dataclass(frozen=True, eq=False)
class Program:
    dtype: str
    blocks: Mapping[str, Block]  # `cruise` and `dense` are absent where there is no use for them
    detours: tuple[tuple[Node, str], ...]
    outputs: Mapping[str, tuple[Node, ...]]  # `saved`, `logged` and the results, each as variables laid end to end
    adaptive: bool
    has_saves: bool  # or else one slot
    stride: int  # the steps in `cruise`
    log_entries: int = 0  # none if there is no log
    switch_times: tuple[Node, ...] = ()  # those that the parameters alone decide
    rolled: Callable[[], Program] | None = None  # makes its twin whose stages are a loop, if there is one
    passes: tuple[str, ...] = ()
    logs_in: str = "fire"  # the detour that writes the log
    waypoints: tuple[Node, ...] = ()  # values within `advance`, in an order that keeps few alive at once; only a hint
    has_many_saves: bool = False  # so that a step is likely to pass several
    products: tuple[Product, ...] = ()  # if they are all that is wanted of `saved`, which a team may replace with them
    fractional_exponents: frozenset[Node] = frozenset()  # shared ones, of which it will see no whole value

    @property
    def variables(self) -> list[Node]:
        return list(self.blocks["start"])

    @property
    def results(self) -> list[str]:
        return [name for name in self.outputs if name not in ("saved", "logged")]

    @property
    def flags(self) -> dict[str, Node]:
        """The blocks that run only where a flag is set."""
        flags = {"advance": STEPPING if self.detours else BEHIND, **{name: flag for flag, name in self.detours}}
        if self.passes:
            flags |= dict.fromkeys(("advance", "stage", *self.passes), STEPPING) | {"sample": SAVING, "aim": SAVING}
        return flags

    def logs_after(self, block: str) -> bool:
        return block == self.logs_in and self.log_entries > 0

    def rows(self, output: str) -> int:
        return sum(part.size for part in self.outputs[output])

    def expressions(self) -> list[Node]:
        return [value for block in self.blocks.values() for value in block.values()]

    def rewritten(self, rewrite: Callable[[list[Node]], Iterable[Node]]) -> Program:
        values = iter(rewrite([*self.expressions(), *self.waypoints]))
        blocks = {name: {target: next(values) for target in block} for name, block in self.blocks.items()}
        return dataclasses.replace(self, blocks=blocks, waypoints=tuple(values))

    def masked(self, name: str) -> Block:
        """The block as it must run on a batch: leaving alone the trajectories whose flag is not set."""
        block, flag = self.blocks[name], self.flags.get(name)
        if flag is None or ("cruise" in self.blocks and flag is not STEPPING):
            return block
        free = self._free_in(name) if self.passes else ()
        return {target: value if target in free else where(flag, value, target) for target, value in block.items()}

    def _free_in(self, name: str) -> Collection[Node]:
        """What a trajectory that sits the block out has no more use for. One that sits a step out has ended."""
        if name == "sample":
            return self.outputs["saved"]
        if self.flags[name] is not STEPPING:
            return ()
        results = [part for output in self.results for part in self.outputs[output]]
        needed = set(ordered([*self.blocks["finish"].values(), *results]))
        return {target for target in self.blocks[name] if target.dtype == REAL and target not in needed}

    def without_cruise(self) -> Program:
        """Half the code for a slightly slower step."""
        return dataclasses.replace(
            self, blocks={k: block for k, block in self.blocks.items() if k != "cruise"}
        ).pruned()

    def pruned(self) -> Program:
        """Without the variables that no output depends on, and with a first value for all others."""
        live = [BEHIND, *self.flags.values(), *(part for parts in self.outputs.values() for part in parts)]
        live += [flag for name, flag in (("cruise", PLAIN), ("dense", STALE)) if name in self.blocks]
        live += [POSITION] if self.log_entries else []
        live += [SLOT, PROBING] if self.passes else []
        kept, seen = dict.fromkeys(live), set[Node]()
        while live:
            target = live.pop()
            nodes = ordered([block[target] for block in self.blocks.values() if target in block], seen.__contains__)
            seen.update(nodes)
            live += [node for node in nodes if node.op == Op.VARIABLE and node not in kept]
            kept.update(dict.fromkeys(live))
        blocks = {
            name: {target: value for target, value in block.items() if target in kept and value is not target}
            for name, block in self.blocks.items()
        }
        zeros = {target: spread(const(0, target.dtype), target.size) for target in kept}
        return dataclasses.replace(self, blocks={**blocks, "start": zeros | blocks["start"]})


def then(*blocks: Block) -> Block:
    """The blocks, one after another, as one."""
    merged: Block = {}
    for block in blocks:
        merged |= zip(block, substitute(list(block.values()), merged), strict=True)
    return merged


class Frame:
    """Builds a block by assignment: `v.u = v.u + 1`. A variable takes its type and size from its first value."""

    def __init__(self, declared: dict[str, Node]) -> None:
        vars(self).update(_declared=declared, _block={})

    def __getitem__(self, name: str) -> Node:
        target = self._known()[name]
        return block_of(self).get(target, target)

    def __setitem__(self, name: str, value: Node) -> None:
        target = self._known().setdefault(name, variable(name, value.dtype, value.size))
        assert target.dtype == value.dtype, name
        block_of(self)[target] = spread(value, target.size)

    def __getattr__(self, name: str) -> Node:
        return self[name]

    def __setattr__(self, name: str, value: Node) -> None:
        self[name] = value

    def _known(self) -> dict[str, Node]:
        known: dict[str, Node] = vars(self)["_declared"]
        return known


def block_of(frame: Frame) -> Block:
    block: Block = vars(frame)["_block"]
    return block
