"""Runs the numba back end's CUDA kernel in Numba's simulator, which NUMBA_ENABLE_CUDASIM must have switched on."""

import numpy as np

from solvers.engine import Engine
from solvers.lowering.lower import VALUE_TYPES
from solvers.lowering.warps import SIGNALS
from solvers.numba_kernel.cuda_operations import cuda
from solvers.numba_kernel.cuda_source import CudaPythonSource, defined


class SimulatedEngine(Engine):
    xp = np

    def __init__(self, lowered):
        self.lowered, self.source = lowered, CudaPythonSource(lowered)
        self.kernel = cuda.jit(defined(self.source.with_blocks(), {}))

    def compile(self, batch):
        pass

    def upload(self, batch):
        outputs = {name: np.empty(*layout) for name, layout in self.lowered.output_shapes(batch).items()}
        arrays = tuple(x.reshape(-1) for x in (self.source.indices, *batch.tables, *batch.columns, *outputs.values()))
        signals, values = np.zeros(SIGNALS, np.uint32), [tuple(batch.values[dtype]) for dtype in VALUE_TYPES]
        launch = self.kernel[-(-batch.n // self.source.rows), self.source.threads]

        def run():
            launch(batch.n, batch.slots, signals, signals, arrays, *values)
            return outputs

        return run
