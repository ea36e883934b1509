"""The whole batch's solve. Blocks leave alone the trajectories that are not concerned."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from solvers.compiling import no_garbage_collection
from solvers.stepping.program import BEHIND, PLAIN, POSITION, Program
from solvers.tracing.graph import Node

State = dict[Node, Any]
Function = Callable[[State], State]  # a block: the new values of the variables that it sets


class Loop:
    """Launches each block's operations as it goes."""

    advances_per_check = 1

    def __init__(
        self, program: Program, functions: Mapping[str, Function], unroll: int, inputs: State, outputs: dict[str, Any]
    ) -> None:
        self.program, self.functions, self.unroll, self.outputs = program, functions, unroll, outputs
        self.state = dict(inputs)

    def __call__(self) -> dict[str, Any]:
        program, cruises = self.program, "cruise" in self.program.blocks
        self.run("start")
        for slot in self.outputs["saved"]:
            self.run("aim")
            while self.state[BEHIND].any():
                if cruises:
                    self.run("cruise", int(self.state[PLAIN]) // self.unroll)
                self.run("advance", 1 if cruises or program.detours else self.advances_per_check)
                for flag, name in program.detours:
                    while self.state[flag].any():
                        self.run(name)
                        if program.logs_after(name):
                            self.log()
            self.run("sample")
            self.store("saved", slot)
        self.run("finish")
        for name in program.results:
            self.store(name, self.outputs[name])
        return self.outputs

    def run(self, name: str, times: int = 1) -> None:
        for _ in range(times):
            self.state |= self.functions[name](self.state)

    def log(self) -> None:
        log = self.outputs["logged"]
        entry = torch.empty_like(log[:1])
        self.store("logged", entry[0])
        log.scatter_(0, self.state[POSITION].long().expand_as(entry), entry)

    def store(self, name: str, place: Any) -> None:
        parts = self.program.outputs[name]
        for rows, part in zip(place.split([part.size for part in parts]), parts, strict=True):
            rows.copy_(self.state[part])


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
