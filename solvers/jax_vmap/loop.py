"""One trajectory's solve, in `jax.lax` control flow."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from solvers.jax_vmap.operations import JaxInterpreter
from solvers.lowering.lower import Lowered
from solvers.stepping.program import BEHIND, PLAIN, POSITION
from solvers.tracing.graph import Node, fold, variable

State = dict[Node, Any]
_LOG = variable("log")


def solve_one(
    lowered: Lowered, unroll: int, slots: int, switch: Any, values: Any, tables: Any, columns: Any, row: Any
) -> dict[str, Any]:
    """The long loops read their conditions from `switch`, which is [0, 1]. Zeroing it while they run ends them."""
    program, rule = lowered.program, JaxInterpreter(lowered.types, values, tables, columns, row)

    def run(name: str, state: State) -> State:
        block = program.masked(name) if name == "advance" and program.detours else program.blocks.get(name, {})
        state = state | dict(zip(block, fold(list(block.values()), rule, state), strict=True))
        if program.logs_after(name):
            state[_LOG] = state[_LOG].at[state[POSITION]].set(output("logged", state))
        return state

    def loop(names: list[str], body: Callable[[State], State], state: State, how: Callable[..., Any]) -> State:
        # Carry only what changes: under vmap, every carried array is copied through a select.
        changing = list(dict.fromkeys(target for name in names for target in program.blocks[name]))
        changing += [_LOG] if any(map(program.logs_after, names)) else []

        def whole(carry: list[Any]) -> State:
            return state | dict(zip(changing, carry, strict=True))

        return whole(how(whole, lambda carry: [*map(body(whole(carry)).get, changing)], [*map(state.get, changing)]))

    def while_set(flag: Node, names: list[str], body: Callable[[State], State], state: State) -> State:
        def repeat(whole: Callable[..., State], step: Callable[..., Any], carry: list[Any]) -> Any:
            return lax.while_loop(lambda carry: goes_on(whole(carry)[flag]), step, carry)

        return loop(names, body, state, repeat)

    def counted(rounds: Any, _: Any, step: Callable[..., Any], carry: list[Any]) -> Any:
        return lax.while_loop(lambda c: goes_on(c[0] > 0), lambda c: (c[0] - 1, step(c[1])), (rounds, carry))[1]

    def goes_on(condition: Any) -> Any:
        return switch.at[condition.astype(jnp.uint32)].get(mode="promise_in_bounds") > 0

    def cruise(state: State) -> State:
        for _ in range(unroll):
            state = run("cruise", state)
        return state

    def step(state: State) -> State:
        if "cruise" in program.blocks:
            state = loop(["cruise"], cruise, state, functools.partial(counted, state[PLAIN] // unroll))
        state = run("advance", state)
        for flag, name in program.detours:
            state = while_set(flag, [name], lambda state, name=name: run(name, state), state)  # type: ignore[misc]
        return state

    def output(name: str, state: State) -> Any:
        return jnp.concatenate([jnp.atleast_1d(state[part]) for part in program.outputs[name]])

    first = run("start", {})
    if program.log_entries:
        first[_LOG] = jnp.zeros((program.log_entries, program.rows("logged")), program.dtype)

    def to_next_save(carry: list[Any], _: None) -> tuple[list[Any], Any]:
        state = run("aim", dict(zip(first, carry, strict=True)))
        state = while_set(BEHIND, [name for name in ("cruise", *program.flags) if name in program.blocks], step, state)
        state = run("sample", run("dense", state))
        return list(state.values()), output("saved", state)

    carry = list(first.values())
    if slots == 1:  # outside a scan, what is not needed at the end is never stored
        carry, saved = to_next_save(carry, None)
        saved = saved[None]
    else:
        carry, saved = lax.scan(to_next_save, carry, length=slots)
    state = run("finish", dict(zip(first, carry, strict=True)))
    results = {"saved": saved} | {name: output(name, state) for name in program.results}
    return results | {"logged": state[_LOG]} if program.log_entries else results
