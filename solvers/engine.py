"""What a back end provides. Its package has `why_unavailable(device)` and `create(program, device, options)`."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from solvers.columns import Column, column_on_device, copied
from solvers.cuda_driver import Gpu
from solvers.device_arrays import DeviceRows, converted, gpu_of, to_numpy
from solvers.host_memory import available_bytes
from solvers.lowering.lower import Batch, Lowered
from solvers.solution import on_host
from solvers.validation import Array, unknown_name

Outputs = Mapping[str, Any]  # on the device, shaped as `Lowered.output_shapes` says, or with more trajectories
Run = Callable[[], Outputs]  # solves, and waits for the device


@dataclass(frozen=True)
class Device:
    kind: str  # "cpu" or "cuda"
    index: int = 0

    def __str__(self) -> str:
        return f"cuda:{self.index}" if self.index else self.kind


class Engine(abc.ABC):
    """One program on one device."""

    lowered: Lowered
    xp: ModuleType  # the array library of `as_array`'s results
    working_bytes = 0  # per trajectory, beyond its inputs and outputs
    gpu: Gpu | None = None

    @abc.abstractmethod
    def compile(self, batch: Batch) -> None:
        """Do whatever compiling a batch like this needs, unless it is done."""

    @abc.abstractmethod
    def upload(self, batch: Batch) -> Run: ...

    def run_once(self, batch: Batch, follow: Callable[[Outputs], None], brief_in: int | None = None) -> int | None:
        """Uploads and solves. `follow` may queue work on the outputs, but not read them on the host.

        Gives the stream, if there is one and the run was brief. A later run that cannot take much longer may get that
        as `brief_in`, and then need not wait for the device.
        """
        follow(self.upload(batch)())
        return None

    def host_buffer(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An empty array on the host, of the kind that is quickest to copy to and from the device."""
        return self.gpu.pinned.empty(shape, dtype) if self.gpu else np.empty(shape, dtype)

    def column(self, source: Any, n: int, dtype: Any) -> Column:
        """An input that is elements x (1 or `n`), for a batch.

        A caller's array is copied. One of `xp` that is on the device and has the right form is used where it is.
        """
        if isinstance(source, np.ndarray):
            return copied(source, n, dtype, self.host_buffer)
        is_callers = isinstance(source, DeviceRows)
        array = source.array if is_callers else source
        if not self.can_read(array):
            return copied(to_numpy(array), n, dtype, self.host_buffer)
        with self.context():
            return column_on_device(self.xp, converted(array, self.xp), n, dtype, copy=is_callers)

    def can_read(self, array: Any) -> bool:
        """Whether the array is on this engine's GPU, and need not pass through the host."""
        return self.gpu is not None and gpu_of(array) == self.gpu.index

    def as_array(self, output: Any) -> Any:
        return output

    def to_host(self, output: Any) -> Array:
        return on_host(output)

    def fetch(self, output: Any, on_device: bool, final: bool) -> Any:
        """The output as an array of the caller's own. `final` spares a copy, if no run or fetch follows."""
        array = self.as_array(output) if on_device else self.to_host(output)
        return array if final or (self.gpu and not on_device) else self.copy_of(array)

    def check_use_on_device(self) -> None:  # noqa: B027
        """Warns if the caller's settings would spoil a solution that stays on the device."""

    def copy_of(self, array: Any) -> Any:
        return array.copy()

    def free_memory(self) -> int:
        return available_bytes()

    def context(self) -> contextlib.AbstractContextManager[Any]:
        """Within it, `xp` works on this device and in float64."""
        return contextlib.nullcontext()


def read_options(given: Mapping[str, Any], **choices: tuple[Any, ...] | range) -> dict[str, Any]:
    """`given`, once each name and value is found among `choices`."""
    for name, value in given.items():
        if name not in choices:
            raise ValueError(unknown_name("backend_options", name, choices))
        if not isinstance(value, (int, str)) or value not in choices[name]:
            raise ValueError(f"backend_options[{name!r}] must be in {choices[name]}, not {value!r}")
    return dict(given)
