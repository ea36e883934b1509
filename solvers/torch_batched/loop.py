"""The whole batch's solve. Blocks leave alone the trajectories that are not concerned."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from solvers.compiling import no_garbage_collection
from solvers.lowering.scattering import UNFINISHED
from solvers.stepping.program import BEHIND, PLAIN, POSITION, Program
from solvers.torch_batched.functions import Function, Functions, State
from solvers.tracing.graph import Node


class Loop:
    """Launches each block's operations as it goes."""

    advances_per_check = 1

    def __init__(self, functions: Functions, inputs: State, outputs: dict[str, Any]) -> None:
        self.program, self.unroll, self.scatters = functions.program, functions.style.unroll, functions.scatters
        self.state = dict(inputs)
        self.saved = outputs["saved"]
        self.functions = {
            name: functools.partial(_run_and_store, function, self.program, name, outputs)
            for name, function in functions.blocks.items()
        }

    def __call__(self) -> None:
        self.run("start")
        if self.scatters:
            while self._is_set(UNFINISHED):
                if self.program.detours:
                    self._step()
                self.run("save", 1 if self.program.detours else self.advances_per_check)
        else:
            for number in range(len(self.saved)):
                if number:
                    self.run("aim")
                while self._is_set(BEHIND):
                    self._step()
                self.run("sample")
                if len(self.saved) > 1:
                    _store(self.program.outputs["saved"], self.state, self.saved[number])
        self.run("finish")

    def _step(self) -> None:
        advances = self.advances_per_check
        if "cruise" in self.program.blocks:
            passes, left_over = divmod(int(self.state[PLAIN]), self.unroll)
            self.run("cruise", passes)
            advances = left_over * self.program.stride + 1  # these are sure to be due, so the host need not ask
        self.run("advance", 1 if self.program.detours else advances)
        for flag, name in self.program.detours:
            while self._is_set(flag):
                self.run(name)

    def _is_set(self, flag: Node) -> bool:
        """For any trajectory."""
        flags = self.state[flag]
        return bool(flags if len(flags) == 1 else flags.any())

    def run(self, name: str, times: int = 1) -> None:
        for _ in range(times):
            self.state |= self.functions[name](self.state)


def _run_and_store(function: Function, program: Program, name: str, outputs: dict[str, Any], state: State) -> State:
    """The block, and then whatever is stored after it in a place that the host need not choose."""
    changed = function(state)
    if program.logs_after(name):
        state = state | changed
        _scatter([state[part] for part in program.outputs["logged"]], [state[POSITION]], outputs["logged"])
    elif name == "save":
        saved, places = ([changed.pop(part) for part in program.outputs[output]] for output in ("saved", "places"))
        _scatter(saved, places, outputs["saved"])
    elif name == "finish":
        state = state | changed
        for result in outputs.keys() - {"saved", "logged"}:
            _store(program.outputs[result], state, outputs[result])
        if len(outputs["saved"]) == 1:
            _store(program.outputs["saved"], state, outputs["saved"][0])
    return changed


def _store(parts: Sequence[Node], state: State, place: Any) -> None:
    for rows, part in zip(place.split([part.size for part in parts]), parts, strict=True):
        rows.copy_(state[part])


def _scatter(parts: Sequence[Any], places: Sequence[Any], output: Any) -> None:
    """Each trajectory's `parts` go to its own entry of `output`, an equal share of them for each of `places`."""
    count = len(parts) // len(places)
    for number, place in enumerate(places):
        share, entries = [torch.atleast_2d(part) for part in parts[number * count :][:count]], place.long()
        for rows, part in zip(output.split([len(part) for part in share], 1), share, strict=True):
            rows.scatter_(0, entries.expand_as(rows[:1]), part.expand_as(rows[:1]))


class GraphedLoop(Loop):
    """Replays runs of blocks as CUDA graphs, which spares a small batch the cost of launching from Python."""

    advances_per_check = 4
    LONGEST = 64

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state |= self.functions["start"](self.state)  # the buffers that every graph reads and writes
        self.graphs: dict[tuple[str, int], Any] = {}
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def run(self, name: str, times: int = 1) -> None:
        earlier = None
        while times:
            count = min(self.LONGEST, 1 << (times.bit_length() - 1))
            if (name, count) not in self.graphs:
                self.graphs[name, count] = self._capture(self.functions[name], count)
            self.graphs[name, count].replay()
            times -= count
            if times >= self.LONGEST:  # with no more than two long replays queued, Ctrl-C need not wait for more
                if earlier is not None:
                    earlier.synchronize()
                earlier = torch.cuda.current_stream().record_event()

    def _capture(self, function: Function, count: int) -> Any:
        graph, state = torch.cuda.CUDAGraph(), dict(self.state)
        torch.cuda.synchronize()
        # Freeing another graph, or another library's memory, would spoil a capture.
        with torch.cuda.stream(self.stream), no_garbage_collection():
            changed = list(function(state))  # libraries must have set themselves up on this stream
            torch.cuda.synchronize()
            graph.capture_begin(self.pool, capture_error_mode="thread_local")  # other libraries have threads
            try:
                for _ in range(count):
                    state |= function(state)
                for dtype in {state[target].dtype for target in changed}:  # one launch per type
                    targets = [target for target in changed if state[target].dtype == dtype]
                    torch._foreach_copy_([self.state[t] for t in targets], [state[t] for t in targets])
            finally:
                graph.capture_end()
        torch.cuda.synchronize()
        return graph
