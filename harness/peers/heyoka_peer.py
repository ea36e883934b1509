"""heyoka: one reused `taylor_adaptive_batch` in a process a core. Options: `processes`, and the batch's `width`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from harness.accuracy.timeline import time_rounding
from harness.peers.common import MAX_STEPS, Arrays, refuse, why_not_on_cpu, with_defaults
from harness.peers.equations import function_named, traced_rhs
from harness.peers.on_cores import OnCores
from harness.results.provenance import cores
from harness.workload import Solve, Unsupported, Workload
from solvers.cache import cache_folder
from solvers.validation import Array

FRAMEWORK, DEVICES = "numpy", ("cpu",)
SOLVES = {"explicit", "adaptive steps", "float32", "float64", "saves", "mass matrix"}
SOLVES |= {"tstops", "timed events", "state events"}
# A Taylor series knows nothing of a switch ahead of it.
SMOOTH = {*["add", "sub", "mul", "truediv", "neg", "sqrt", "exp", "expm1", "log", "log1p", "erf", "erfc", "atan2"]}
SMOOTH |= {f"{a}{name}{h}" for name in ("sin", "cos", "tan") for a in ("", "a") for h in ("", "h")}
SMALL, LARGE = 100, 2000  # operations: up to which wider batches pay, and from which unrolled code takes too long
BATCHES_WORTH_A_PROCESS = 16  # of a small model


def why_unavailable(device: str) -> str | None:
    return why_not_on_cpu(device, "heyoka")


def why_unsupported(workload: Workload) -> str | None:
    return workload.beyond(SOLVES)


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    refuse(why_unsupported(workload))
    import heyoka

    arrays = Arrays(workload)
    is_small = arrays.inspection.operations <= SMALL
    vector = heyoka.recommended_simd_size(np.dtype(workload.dtype).type)
    options = with_defaults(options, processes=cores(), width=vector * (4 if is_small else 1))
    width, max_steps = options["width"], workload.max_steps or MAX_STEPS
    batch, legs = _batch(arrays, workload.rtol, width), _legs(arrays, width)
    padded = np.minimum(np.arange(arrays.n + -arrays.n % width), arrays.n - 1)
    u0, swept = arrays.every_u0()[:, padded], arrays.swept_table()[:, padded]

    def solve_rows(rows: slice, saves: Array) -> None:
        for first in range(rows.start, rows.stop, width):
            lanes, found = slice(first, first + width), saves[first - rows.start :][:width]
            if not batch.solve(u0[:, lanes], swept[:, lanes], legs, max_steps, found):
                found[:] = np.nan  # one lane's failure stops the batch

    unit = width * (BATCHES_WORTH_A_PROCESS if is_small else 1)
    return OnCores("taylor", workload, solve_rows, options["processes"], unit)


class _Leg(NamedTuple):
    """From one stop to the next."""

    times: Array  # its start, its later saves and its end, for each lane
    events: list[str]  # at its start
    saves_at_start: list[int]
    later_saves: list[int]


def _legs(arrays: Arrays, width: int) -> list[_Leg]:
    stops, due, saves, leg_of_save = arrays.timetable
    legs = []
    for leg, start in enumerate(stops):
        inside, at_start = leg_of_save == leg, abs(saves - start) <= time_rounding(arrays.tspan)
        first, later = (np.flatnonzero(inside & where).tolist() for where in (at_start, ~at_start))
        times = np.array([start, *saves[later], *stops[leg + 1 : leg + 2]], arrays.dtype)
        events = [name for name, happens in due.items() if happens[leg]]
        legs.append(_Leg(np.repeat(times[:, None], width, 1), events, first, later))
    return legs


class _Batch:
    """The tolerance fixes the order, and so is compiled in."""

    def __init__(self, arrays: Arrays, tolerance: float, width: int) -> None:
        import heyoka

        heyoka.llvm_state.set_diskcache_path(cache_folder("heyoka"))  # so that a first answer starts from nothing
        number = np.dtype(arrays.dtype).type
        self._names, self._actions = list(arrays.swept), arrays.inspection.actions()
        states = [heyoka.expression(f"u{index}") for index in range(arrays.states)]
        parameters = {name: heyoka.par[index] for index, name in enumerate(self._names)}
        symbols = (heyoka.time, states, parameters, functools.partial(_operation, heyoka, number))
        self._events = [
            heyoka.t_event_batch(
                condition.evaluate(*symbols)[0],
                callback=lambda _, sign, lane, name=name: self._act(name, slice(lane, lane + 1)),
                direction=heyoka.event_direction(arrays.events[name].direction),
                fp_type=number,
            )
            for name, condition in arrays.inspection.conditions().items()
            if name in self._actions
        ]
        self._taylor = heyoka.taylor_adaptive_batch(
            list(zip(states, traced_rhs(arrays).evaluate(*symbols), strict=True)),
            np.zeros((arrays.states, width), number),
            tol=number(tolerance),
            t_events=self._events,
            fast_math=True,
            compact_mode=arrays.inspection.operations > LARGE,
            fp_type=number,
        )
        self._time, self._u, self._parameters = self._taylor.time, self._taylor.state, self._taylor.pars

    def solve(self, u0: Array, swept: Array, legs: list[_Leg], max_steps: int, found: Array) -> bool:
        """Fills `found`, which has the first lanes' saves. Returns whether all reached the end."""
        taylor, self._swept = self._taylor, swept
        self._u[:], self._parameters[:] = u0, swept[: len(self._parameters)]  # it has those that it reads
        taylor.set_time(legs[0].times[0, 0])
        if self._events:
            taylor.reset_cooldowns()
        for leg in legs:
            for name in leg.events:
                self._act(name, slice(None))
            for index in leg.saves_at_start:
                found[:, index] = self._u.T[: len(found)]
            if leg is legs[-1]:
                break
            if leg.later_saves:
                grid = taylor.propagate_grid(leg.times, max_steps=max_steps)[1]
                found[:, leg.later_saves] = grid[1:-1, :, : len(found)].transpose(2, 0, 1)
            else:
                taylor.propagate_until(leg.times[-1, 0], max_steps=max_steps)
            if self._time.tobytes() != leg.times[-1].tobytes():  # far quicker than reading its outcomes
                return False
        return True

    def _act(self, name: str, lanes: slice) -> bool:
        """Returns True, which tells heyoka to go on."""
        if name in self._actions:
            u, swept = self._u[:, lanes], dict(zip(self._names, self._swept[:, lanes], strict=True))
            new = self._actions[name].evaluate(self._time[lanes], u, swept)
            u[:] = np.array([np.broadcast_to(values, u.shape[1:]) for values in new])
        return True


_batch = functools.lru_cache(maxsize=4)(_Batch)


def _operation(heyoka: Any, number: type, name: str, *operands: Any) -> Any:
    if name == "const" and not np.ndim(operands[0]):
        return heyoka.expression(number(operands[0]))
    if name == "pow":
        return operands[0] ** operands[1]
    if name not in SMOOTH:
        what = "a table" if name == "const" else name
        raise Unsupported(f"a Taylor method needs smooth equations that it has rules for, and these use {what}")
    return function_named(name, heyoka)(*operands)
