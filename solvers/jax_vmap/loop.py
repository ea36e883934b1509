"""One trajectory's solve, in `jax.lax` control flow, for `vmap` over the axis `ROWS`.

Left to itself, `vmap` would copy all that a loop carries through a select. So each loop asks whether any trajectory
goes on, and the blocks leave alone those that do not.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
from jax import lax

from solvers.lowering.scattering import SLOTS, UNFINISHED, scatters
from solvers.stepping.program import BEHIND, PLAIN, POSITION, Program
from solvers.tracing.graph import Node, fold, variable

ROWS = "trajectories"
State = dict[Node, Any]
Rule = Callable[[Node, list[Any]], Any]
Body = Callable[[State], State]
_LOG, _SAVED, _ROUNDS = variable("log"), variable("all_saved"), variable("rounds")


def room_for_saves(program: Program, n: int, slots: int) -> Any:
    """Left unset, since every place is written. Inside `vmap`, each trajectory would get its own."""
    if not scatters(program):
        return None
    return lax.empty((slots * program.rows("saved") // program.rows("places") * n,), jnp.dtype(program.dtype))


class Loop:
    """The long loops read their conditions from `switch`, which is [0, 1]. Zeroing it while they run ends them."""

    def __init__(self, program: Program, unroll: int, rule: Rule, switch: Any) -> None:
        self.program, self.unroll, self.rule, self.switch = program, unroll, rule, switch
        self.step_blocks = [name for name in ("cruise", *program.flags) if name in program.blocks]

    def solve(self, slots: int, room: Any) -> dict[str, Any]:
        """The outputs. Those of a scattering program's `saved` are the whole batch's, in `room_for_saves`."""
        program, state = self.program, self._run("start", {})
        if program.log_entries:
            state[_LOG] = jnp.zeros((program.log_entries, program.rows("logged")), program.dtype)
        state, saved = self._scatter_saves(state, slots, room) if scatters(program) else self._scan_saves(state, slots)
        state = self._run("finish", state)
        results = {name: self._output(name, state) for name in program.results if name != "places"}
        return results | {"saved": saved} | ({"logged": state[_LOG]} if program.log_entries else {})

    def _scan_saves(self, first: State, slots: int) -> tuple[State, Any]:
        def to_next_save(carry: list[Any], _: None) -> tuple[list[Any], Any]:
            state = self._run("aim", dict(zip(first, carry, strict=True)))
            state = self._while(BEHIND, self._set_by(self.step_blocks), self._step, state)
            state = self._run("sample", self._run("dense", state))
            return list(state.values()), self._output("saved", state)

        if slots == 1:  # outside a scan, what is not needed at the end is never stored
            carry, saved = to_next_save(list(first.values()), None)
            saved = saved[None]
        else:
            carry, saved = lax.scan(to_next_save, list(first.values()), length=slots)
        return dict(zip(first, carry, strict=True)), saved

    def _scatter_saves(self, state: State, slots: int, room: Any) -> tuple[State, Any]:
        n, per_slot = lax.axis_size(ROWS), room.size // slots
        index_type = jnp.int32 if (slots + 1) * per_slot < 2**31 else jnp.int64
        changing = self._set_by([*self.step_blocks, "save"])

        def step_and_save(state: State) -> State:
            state = self._run("save", self._step(state))
            # Or else XLA works each save out again for each of its elements.
            state |= zip(changing, lax.optimization_barrier([state[target] for target in changing]), strict=True)
            places, saved = (self._of_batch(name, state) for name in ("places", "saved"))
            # With one flat axis, XLA leaves the saves where they are, and neighbours write to neighbouring addresses.
            within = jnp.arange(per_slot, dtype=index_type).reshape(-1, n)
            indices = (places.astype(index_type)[:, None] * per_slot + within).ravel()
            targets = state[_SAVED].at[indices]
            stored = targets.set(saved.ravel(), mode="drop", unique_indices=True, wrap_negative_indices=False)
            return state | {_SAVED: stored}

        state = self._run("aim", state) | {SLOTS: jnp.int32(slots), _SAVED: room}
        carried = [target for target in changing if target in state]
        state = self._while(UNFINISHED, [*carried, _SAVED], step_and_save, state)
        return state, state[_SAVED].reshape(slots, -1, n)

    def _step(self, state: State) -> State:
        if "cruise" in self.program.blocks:
            state = state | {_ROUNDS: state[PLAIN] // self.unroll}
            state = self._while(_ROUNDS, [_ROUNDS, *self._set_by(["cruise"])], self._cruise, state)
        state = self._run("advance", state)
        for flag, name in self.program.detours:
            state = self._while(flag, self._set_by([name]), functools.partial(self._run, name), state)
        return state

    def _cruise(self, state: State) -> State:
        for _ in range(self.unroll):
            state = self._run("cruise", state)
        return state | {_ROUNDS: state[_ROUNDS] - 1}

    def _run(self, name: str, state: State) -> State:
        block = self.program.masked(name) if name in self.program.blocks else {}
        state = state | dict(zip(block, fold(list(block.values()), self.rule, state), strict=True))
        if self.program.logs_after(name):
            state[_LOG] = state[_LOG].at[state[POSITION]].set(self._output("logged", state))
        return state

    def _set_by(self, names: Iterable[str]) -> list[Node]:
        targets: dict[Node, Any] = {}
        for name in names:
            targets |= self.program.blocks[name] | ({_LOG: None} if self.program.logs_after(name) else {})
        return list(targets)

    def _while(self, flag: Node, changing: list[Node], body: Body, state: State) -> State:
        """Repeats `body` while `flag` is above zero for any trajectory."""

        def whole(carry: list[Any]) -> State:
            return state | dict(zip(changing, carry, strict=True))

        def goes_on(carry: list[Any]) -> Any:
            read = self.switch.at[(whole(carry)[flag] > 0).astype(jnp.uint32)].get(mode="promise_in_bounds")
            return lax.pmax(read > 0, ROWS)

        def once(carry: list[Any]) -> list[Any]:
            return [*map(body(whole(carry)).get, changing)]

        return whole(lax.while_loop(goes_on, once, [*map(state.get, changing)]))

    def _output(self, name: str, state: State) -> Any:
        return jnp.concatenate([jnp.atleast_1d(state[part]) for part in self.program.outputs[name]])

    def _of_batch(self, name: str, state: State) -> Any:
        """An output of all trajectories, which are its last axis."""
        parts = (jnp.atleast_1d(state[part]) for part in self.program.outputs[name])
        return jnp.concatenate([lax.all_gather(part, ROWS, axis=1) for part in parts])
