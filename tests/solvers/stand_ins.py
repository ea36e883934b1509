"""Runs the cupy back end's CUDA source on the host, thread by thread."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from solvers.cupy_fused.source import CudaSource
from solvers.engine import Engine
from solvers.lowering.gpu import lower_for_gpu
from solvers.lowering.teams.board import whole_warps
from solvers.lowering.warps import SIGNALS, STOP

BLOCK_SIZE, TEAM_LANES, MOST_REFILLED_BLOCKS = 4, 2, 2
SHIM = Path(__file__).with_name("cuda_on_host.h").read_text()
LAUNCH = """
extern "C" unsigned argument_bytes() { return sizeof(Arguments); }
extern "C" int launch(const Arguments* in, unsigned blocks) { return run_grid(blocks, THREADS, [in] { solve(*in); }); }
"""


class HostEngine(Engine):
    xp = np

    @staticmethod
    def can_build():
        return shutil.which("g++") is not None

    @staticmethod
    @functools.cache
    def create(program, threads=None, refill=None):
        return HostEngine(lower_for_gpu(program, threads, TEAM_LANES), refill)

    def __init__(self, lowered, refill=None):
        self.lowered, self.source = lowered, CudaSource(lowered, BLOCK_SIZE, refill)
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            command = ["g++", "-xc++", "-Og", "-shared", "-fPIC", "-Werror=double-promotion", "-o", library, "-"]
            subprocess.run(command, input=SHIM + self.source.text + LAUNCH, text=True, check=True)
            self.library = ctypes.CDLL(str(library))
        assert self.library.argument_bytes() == self.source.layout.itemsize

    def compile(self, batch):
        pass

    def upload(self, batch):
        outputs = {
            name: np.full(shape, 77, dtype) for name, (shape, dtype) in self.lowered.output_shapes(batch).items()
        }
        blocks = -(-batch.n // self.source.lanes)
        blocks = min(blocks, MOST_REFILLED_BLOCKS) if self.source.takes_rows else blocks
        self.signals = np.zeros(SIGNALS, np.uint32)
        workspace = np.empty(self.source.workspace_bytes * whole_warps(blocks * self.source.threads), np.uint8)
        arrays = [self.signals, workspace, self.source.indices, *batch.tables, *batch.columns, *outputs.values()]

        def run():
            arguments = self.source.pack(batch, [array.ctypes.data for array in arrays])
            all_met = self.library.launch(ctypes.c_void_p(arguments.ctypes.data), blocks)
            assert all_met or arrays[0][STOP], "a thread left a meeting"
            return outputs

        return run
