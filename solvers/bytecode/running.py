"""The loop of `stepping/program.py` over interpreted blocks, with one slot and no saves."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from solvers.bytecode.assembly import Assembly
from solvers.bytecode.machine import BASIC, LANES, Machine
from solvers.compiling import no_garbage_collection
from solvers.host_memory import aligned_bytes
from solvers.lowering.lower import size_of
from solvers.stepping.program import BEHIND, Program
from solvers.validation import Array

COUNTS = ("n_accepted", "n_rejected", "status")
_MOST_REGISTERS = 2**18
_MOST_WORK = 2**29  # instructions, which take about as long as compiling
_CALL = 1000  # instructions that take as long as a call from Python
_CACHE_LINE = 64


def count_steps(program: Program, inputs: Mapping[str, Array], n: int) -> list[Array] | None:
    """`COUNTS` for `n` trajectories of an adaptive program; None if it is so large or long that compiling pays."""
    if size_of(program) + sum(map(len, inputs.values())) > _MOST_REGISTERS:
        return None
    inputs = {**inputs, "target": inputs["target"][-1:]}
    assembly = _assembled(program, tuple((name, len(array)) for name, array in inputs.items()))
    pack, parts = _Pack(program, assembly), []
    for first in range(0, n, LANES):
        if not pack.solve(inputs, np.minimum(np.arange(first, first + LANES), n - 1)):
            return None
        parts.append([pack.registers[assembly.registers[program.outputs[name][0]][0]].astype(int) for name in COUNTS])
    return list(np.concatenate(parts, axis=1)[:, :n])


@functools.lru_cache(maxsize=16)
@no_garbage_collection()
def _assembled(program: Program, sizes: tuple[tuple[str, int], ...]) -> Assembly:
    blocks = {name: block for name, block in program.blocks.items() if name not in ("dense", "sample")}
    outputs = {name: program.outputs[name] for name in COUNTS}
    return Assembly(dataclasses.replace(program, blocks=blocks, outputs=outputs, log_entries=0).pruned(), dict(sizes))


class _Pack:
    """The registers of as many trajectories as there are lanes."""

    def __init__(self, program: Program, assembly: Assembly) -> None:
        self._program, self._assembly, self._work = program, assembly, 0
        self._machine = Machine(BASIC | assembly.opcodes, program.dtype)
        memory = aligned_bytes(assembly.count * LANES * np.dtype(program.dtype).itemsize, _CACHE_LINE)
        self.registers = memory.view(program.dtype).reshape(-1, LANES)
        self._calls = {
            name: (code.ctypes.data, len(code), self.registers.ctypes.data) for name, code in assembly.code.items()
        }

    @np.errstate(over="ignore")
    def solve(self, inputs: Mapping[str, Array], rows: Array) -> bool:
        """False if the work has run out."""
        registers, places = self.registers, self._assembly.registers
        for node in self._assembly.constants:
            registers[places[node]] = node.values[:, None]
        for node in self._assembly.inputs:
            array = inputs[node.name]
            registers[places[node]] = array[:, rows] if array.shape[1] > 1 else array
        behind, stepping = (registers[places[flag][0]] for flag in (BEHIND, self._program.flags["advance"]))
        detours = [(registers[places[flag][0]], name) for flag, name in self._program.detours]
        for name in ("shared", "start", "aim"):
            self._run(name)
        while np.count_nonzero(behind) and self._work < _MOST_WORK:
            if np.count_nonzero(stepping):
                self._run("advance")
            for flag, name in detours:
                while np.count_nonzero(flag):
                    self._run(name)
        self._run("finish")
        return self._work < _MOST_WORK

    def _run(self, name: str) -> None:
        call = self._calls[name]
        self._work += call[1] + _CALL
        self._machine.run(*call)
