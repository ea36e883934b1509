"""Diffrax's events only end a solve, so a loop solves from each event to the next."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from harness.peers.common import Arrays
from harness.peers.equations import traced
from harness.peers.on_jax import jax_operation
from harness.workload import Unsupported

MOST_CROSSINGS = 10_000


class _Progress(NamedTuple):
    t: Any
    u: Any
    leg: Any  # the stop that was reached last
    counts: Any  # of each event
    kept: Any  # states x saves
    ok: Any
    steps: Any


def between_events(arrays: Arrays, over: Callable[..., Any]) -> Callable[..., Any]:
    """`over(span, saves, terms, u0, swept, ...)` gives Diffrax's solution for one stretch of one trajectory."""
    import diffrax
    import jax
    import jax.numpy as jnp
    import optimistix

    if arrays.tspan[1] < arrays.tspan[0]:
        raise Unsupported("its adapter takes events only forwards in time")
    stops, due, saves, leg_of_save = arrays.timetable
    stops, saves, last = stops.astype(arrays.dtype), saves.astype(arrays.dtype), len(stops) - 1
    operation, names = functools.partial(jax_operation, arrays.dtype), list(arrays.events)
    actions = {name: traced(scalars, operation) for name, scalars in arrays.inspection.actions().items()}
    conditions = {name: traced(scalars, operation) for name, scalars in arrays.inspection.conditions().items()}
    stops_at = np.array([event.stops_at or -1 for event in arrays.events.values()])
    directions = [{0: None, 1: True, -1: False}[arrays.events[name].direction] for name in conditions]
    resolution = float(np.finfo(arrays.dtype).eps) ** 0.8 * max(map(abs, arrays.tspan))  # of an event's time

    def happen(now: _Progress, name: str, happens: Any, swept: Any) -> _Progress:
        happens &= ~(now.counts == stops_at).any()
        u = jnp.where(happens, jnp.asarray(actions[name](now.t, now.u, swept)), now.u) if name in actions else now.u
        return now._replace(u=u, counts=now.counts.at[names.index(name)].add(happens))

    def arrive(now: _Progress, arrived: Any, swept: Any) -> _Progress:
        for name, happens in due.items():
            now = happen(now, name, arrived & jnp.asarray(happens)[now.leg], swept)
        # Each save gets this state, until a solve reaches it.
        ahead = (leg_of_save > now.leg) | ((leg_of_save == now.leg) & (arrived | (saves >= now.t)))
        return now._replace(kept=jnp.where(ahead, now.u[:, None], now.kept))

    def watching(now: _Progress, terms: Any, swept: Any) -> Any:
        """Starting on a zero is no crossing, so the start has the value of a moment later."""
        nudge = 4 * resolution
        moved = now.u + nudge * jnp.asarray(terms.vf(now.t, now.u, swept))

        def watch(condition: Any, t: Any, y: Any, args: Any, **_: Any) -> Any:
            ahead = condition(now.t + nudge, moved, args)[0]
            return jnp.where(t <= now.t + nudge, ahead, condition(t, jnp.asarray(y), args)[0])

        watches = [functools.partial(watch, condition) for condition in conditions.values()]
        return diffrax.Event(watches, optimistix.Newton(rtol=resolution, atol=resolution), directions)

    def integrate(terms: Any, u0: Any, swept: Any, **control: Any) -> tuple[Any, Any, Any]:
        def stretch(now: _Progress) -> _Progress:
            end = jnp.asarray(stops)[jnp.minimum(now.leg + 1, last)]
            event = watching(now, terms, swept) if conditions else None
            wanted = diffrax.SaveAt(
                subs=[diffrax.SubSaveAt(ts=jnp.clip(saves, now.t, end)), diffrax.SubSaveAt(t1=True)]
            )
            solution = over((now.t, end), wanted, terms, now.u, swept, event=event, **control)
            (_, (t,)), (found, u) = solution.ts, (jnp.asarray(jax.tree.map(jnp.transpose, y)) for y in solution.ys)
            crossings = solution.event_mask or []
            crossed = jnp.any(jnp.asarray(crossings, bool))
            kept = jnp.where((leg_of_save == now.leg) & (saves > now.t) & (saves <= t), found, now.kept)
            ok = (crossed | (solution.result == diffrax.RESULTS.successful)) & (now.counts.sum() < MOST_CROSSINGS)
            steps = now.steps + solution.stats["num_steps"]
            now = _Progress(jnp.where(crossed, t, end), u[:, 0], now.leg + ~crossed, now.counts, kept, ok, steps)
            for name, happens in zip(conditions, crossings, strict=True):
                now = happen(now, name, happens, swept)
            return arrive(now, ~crossed, swept)

        def goes_on(now: _Progress) -> Any:
            return now.ok & (now.leg < last) & ~(now.counts == stops_at).any()

        kept, zero, yes = jnp.zeros((len(u0), len(saves)), u0.dtype), jnp.zeros((), int), jnp.asarray(True)
        start = _Progress(jnp.asarray(stops[0]), u0, zero, jnp.zeros(len(names), int), kept, yes, zero)
        end = jax.lax.while_loop(goes_on, stretch, arrive(start, yes, swept))
        return end.kept[:, 0] if arrays.saveat is None else end.kept, end.ok, end.steps

    return integrate
