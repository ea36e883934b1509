"""Runs the cupy back end's CUDA source on the host, thread by thread."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from solvers.cupy_fused.engine import FLAT_BUDGET
from solvers.cupy_fused.source import CudaSource
from solvers.engine import Engine
from solvers.lowering.statements import lower_for_kernel

BLOCK_SIZE = 32
SHIM = """
#include <math.h>
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
static struct { unsigned x; } blockIdx, threadIdx;
template <class T> T __ldg(const T* place) { return *place; }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
"""
LAUNCH = """
extern "C" unsigned argument_bytes() { return sizeof(Arguments); }
extern "C" void launch(const Arguments* in) {
    for (blockIdx.x = 0; blockIdx.x * BLOCK_SIZE < in->n; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < BLOCK_SIZE; ++threadIdx.x) solve(*in);
}
"""


class HostEngine(Engine):
    xp = np

    @staticmethod
    def can_build():
        return shutil.which("g++") is not None

    @staticmethod
    @functools.cache
    def create(program):
        return HostEngine(lower_for_kernel(program, FLAT_BUDGET))

    def __init__(self, lowered):
        self.lowered, self.source = lowered, CudaSource(lowered, BLOCK_SIZE)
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
        arrays = [self.source.indices, *batch.tables, *batch.columns, *outputs.values()]

        def run():
            arguments = self.source.pack(batch, [array.ctypes.data for array in arrays])
            self.library.launch(ctypes.c_void_p(arguments.ctypes.data))
            return outputs

        return run
