"""gradsolve's Warp engine, which translates a model from JAX into its Tsit5 or Rosenbrock23 kernel."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from harness.peers.common import MAX_STEPS, Arrays
from harness.peers.equations import traced_rhs
from harness.peers.on_jax import jax_operation
from harness.workload import Outcome, Unsupported, Workload

MOST_STATES, MOST_STIFF_STATES = 64, 12  # beyond which gradsolve itself turns to other engines

_names = (f"odefleet_{number}" for number in itertools.count())


class WarpSolve:
    """The launch inside `gradsolve.solve`, which itself always copies from and to NumPy."""

    def __init__(self, method: str, workload: Workload, arrays: Arrays, device: str) -> None:
        import warp

        self.method, self._warp, self._device = method, warp, device
        self._kernel, width = _kernel(arrays, method != "tsit5")
        (start, end), self._max_steps = arrays.tspan, workload.max_steps or MAX_STEPS
        swept = np.pad(arrays.swept_table(), [(0, width - len(arrays.swept)), (0, 0)])
        settings = np.array([start, end, workload.rtol, np.min(arrays.atol), (end - start) / 100], arrays.dtype)
        self._on_host = (np.ascontiguousarray(arrays.every_u0().T), np.ascontiguousarray(swept.T), settings)

    def upload(self) -> None:
        warp, n = self._warp, len(self._on_host[0])
        number = warp.dtype_from_numpy(self._on_host[0].dtype)
        kinds = [warp.types.vector(array.shape[1], number) for array in self._on_host[:2]] + [number]
        self._inputs = [warp.array(x, kind, device=self._device) for x, kind in zip(self._on_host, kinds, strict=True)]
        # The end states, the accepted and rejected steps, the statuses, and an unused record of the steps.
        shapes = [(n, kinds[0]), *[(n, warp.int32)] * 3, ((1, 1), number)]
        self._outputs = [warp.zeros(shape, kind, device=self._device) for shape, kind in shapes]
        warp.synchronize_device(self._device)

    def run(self) -> None:
        arguments = [*self._inputs, self._max_steps, 0, *self._outputs]
        self._warp.launch(self._kernel, dim=len(self._on_host[0]), inputs=arguments, device=self._device)
        self._warp.synchronize_device(self._device)

    def download(self) -> Outcome:
        end, accepted, rejected, status = (np.array(array.numpy()) for array in self._outputs[:4])
        return Outcome(end, status == 0, accepted + rejected)


@functools.cache
def _kernel(arrays: Arrays, stiff: bool) -> tuple[Any, int]:
    """The kernel, and the number of parameters that it takes."""
    import jax
    import jax.numpy as jnp
    from gradsolve.warp import jax_field, warp_ode, warp_rosenbrock

    name, size, swept = next(_names), arrays.states, max(len(arrays.swept), 1)
    if size > (most := MOST_STIFF_STATES if stiff else MOST_STATES):
        raise Unsupported(f"its Warp engine takes at most {most} states with this method")
    if stiff and swept > size:
        raise Unsupported("its stiff Warp engine takes no more swept parameters than states")
    scalars, operation = traced_rhs(arrays), functools.partial(jax_operation, arrays.dtype)

    def slopes(t: Any, u: Any, p: Any) -> Any:
        return jnp.stack(scalars.evaluate(t, u, {key: p[i] for i, key in enumerate(arrays.swept)}, operation))

    jax_field.register_jax_field(name, slopes, size, swept, stiff=stiff)
    try:
        with jax.enable_x64(arrays.dtype == "float64"):
            if stiff:
                return warp_rosenbrock._precision_spec(name, size, arrays.dtype)[-1], size
            return warp_ode._precision_spec(name, size, arrays.dtype, vecp_P=swept)[-1], swept
    except jax_field.UnsupportedRHS as error:
        raise Unsupported(f"its Warp engine has no {error.primitive_name}") from None
