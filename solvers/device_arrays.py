"""Arrays of CuPy, JAX and torch: telling them apart, and handing them from one library to another on the device."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import math
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from solvers.memo import Memo

MOST_DOWNLOADED = 4096  # numbers; fewer are quicker to deal with on the host
_DLPACK_CUDA = (2, 13)  # a device's own memory, and managed memory
_CLASSES = {"cupy": "ndarray", "torch": "Tensor", "jax": "Array"}
_LIBRARIES = Memo[str | None]()  # by class


def library_of(value: Any) -> str | None:
    """`"numpy"`, `"cupy"`, `"torch"` or `"jax"`; None for anything but their arrays."""
    kind: type = type(value)
    if (library := _LIBRARIES.get(kind, "")) == "":
        found = (name for name, base in _CLASSES.items() if isinstance(value, getattr(sys.modules.get(name), base, ())))
        library = "numpy" if isinstance(value, (np.ndarray, np.generic)) else next(found, None)
        # Whether one of JAX's tracers is an array depends on more than its class.
        is_tracer = isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ()))
        return library if is_tracer else _LIBRARIES.keep(kind, library)
    return library


def is_foreign(value: Any) -> bool:
    """Whether it is an array, and not NumPy's."""
    offered = hasattr(value, "__dlpack__") or library_of(value) or hasattr(value, "__cuda_array_interface__")
    return bool(offered) and not isinstance(value, (np.ndarray, np.generic))


def is_tracked(value: Any) -> bool:
    """Whether a framework is differentiating or transforming it."""
    library = library_of(value)
    if library == "torch":
        return bool(value.requires_grad and sys.modules["torch"].is_grad_enabled())
    return library == "jax" and isinstance(value, sys.modules["jax"].core.Tracer)


def gpu_of(array: Any) -> int | None:
    """The number of the GPU that holds all of an array; None if there is no such."""
    library = library_of(array)
    if library == "torch":  # whose answer to DLPack's question is slow
        return array.get_device() if array.is_cuda else None
    if library == "jax" and len(array.devices()) > 1:
        return None
    if not hasattr(array, "__dlpack_device__"):
        return 0 if hasattr(array, "__cuda_array_interface__") else None
    kind, index = array.__dlpack_device__()
    return int(index) if kind in _DLPACK_CUDA else None


def dtype_name(array: Any) -> str:
    return _name_of(array.dtype)


@functools.cache
def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def address_of(array: Any) -> int:
    """Of an array on a GPU."""
    library = library_of(array)
    if library == "cupy":
        return int(array.data.ptr)
    if library == "torch":
        return int(array.data_ptr())
    return int(array.unsafe_buffer_pointer() if library == "jax" else array.__cuda_array_interface__["data"][0])


def usable(array: Any) -> Any:
    """An array of one of the four libraries, free of torch's autograd. Only another's array on a GPU is copied."""
    if library := library_of(array):
        return array.detach() if library == "torch" else array
    if gpu_of(array) is None:
        return np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array)
    if importlib.util.find_spec("cupy") is None:
        raise TypeError(f"reading a {type(array).__name__} on a GPU needs CuPy")
    cupy = importlib.import_module("cupy")
    return _finished_copy(cupy, cupy.from_dlpack(array) if hasattr(array, "__dlpack__") else cupy.asarray(array))


def to_numpy(array: Any) -> NDArray[Any]:
    """It shares the memory of an array that is on the host."""
    array = usable(array)
    library = library_of(array)
    if library == "torch":
        array = array.float() if dtype_name(array) == "bfloat16" else array
        return np.asarray(array.numpy(force=True))
    return np.asarray(array.get() if library == "cupy" else array)


def converted(array: Any, xp: ModuleType) -> Any:
    """`array` as one of `xp`, in the same memory where that is safe. The current streams are put in order."""
    array, wanted = usable(array), xp.__name__.partition(".")[0]
    if library_of(array) == wanted:
        return array
    if wanted == "numpy":
        return to_numpy(array)
    if gpu_of(array) is None:
        host = to_numpy(array)
        return xp.asarray(host if host.flags.writeable or wanted != "torch" else host.copy())
    if wanted == "cupy" and _is_in_stream_of(xp, array):  # DLPack would take far longer, to find that out
        strides = [stride * array.element_size() for stride in array.stride()]
        return cupy_view(xp, array.get_device(), array.data_ptr(), array.shape, dtype_name(array), strides, array)
    runs_backwards = library_of(array) == "cupy" and min(array.strides, default=0) < 0
    return _finished_copy(xp, xp.from_dlpack(contiguous(array) if wanted == "jax" or runs_backwards else array))


def _finished_copy(xp: ModuleType, borrowed: Any) -> Any:
    """The owner of borrowed memory may change or reuse it while work on it is still queued in another stream."""
    library = library_of(borrowed)
    with borrowed.device if library == "cupy" else contextlib.nullcontext():
        copy = contiguous(borrowed, copy=True)
        if library == "jax":
            copy.block_until_ready()
        elif library == "torch":
            xp.cuda.current_stream(copy.device).synchronize()
        else:
            xp.cuda.get_current_stream().synchronize()
    return copy


def _is_in_stream_of(cupy: ModuleType, array: Any) -> bool:
    """Whether it is a plain tensor of floats, on a GPU where torch and CuPy are using the same stream."""
    if library_of(array) != "torch" or dtype_name(array) not in ("float32", "float64") or array.is_neg():
        return False
    gpu = array.get_device()
    return bool(sys.modules["torch"].cuda.current_stream(gpu).cuda_stream == cupy.cuda.get_current_stream(gpu).ptr)


def cupy_view(
    cupy: ModuleType, gpu: int, address: int, shape: Any, dtype: Any, strides: Any = None, owner: Any = None
) -> Any:
    """Another library's memory as an array of CuPy's, which keeps `owner` alive. The strides are in bytes."""
    itemsize = np.dtype(dtype).itemsize
    reach = sum((n - 1) * x for n, x in zip(shape, strides, strict=True)) + itemsize if strides else 0
    memory = cupy.cuda.UnownedMemory(address, max(reach, math.prod(shape) * itemsize * (not strides)), owner, gpu)
    return cupy.ndarray(tuple(shape), dtype, cupy.cuda.MemoryPointer(memory, 0), tuple(strides) if strides else None)


def contiguous(array: Any, dtype: Any = None, copy: bool = False) -> Any:
    """In C's order and of NumPy's `dtype`, in its own library."""
    library = library_of(array)
    if library == "torch":
        torch = sys.modules["torch"]
        kind = array.dtype if dtype is None else getattr(torch, np.dtype(dtype).name)
        return array.to(kind, memory_format=torch.contiguous_format, copy=copy).contiguous()
    if library == "jax":
        return sys.modules["jax"].numpy.array(array, dtype, copy=copy)
    return array.astype(dtype or array.dtype, order="C", copy=copy)


class DeviceRows(NDArrayOperatorsMixin):
    """A caller's array on a GPU, for code that expects NumPy's.

    Large parts of it stay there, small ones come back as NumPy arrays, and any other use downloads it.
    """

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, tuple(array.shape), np.dtype(dtype_name(array))
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        part = self.array[np.array(key) if isinstance(key, list) else key]
        return DeviceRows(part) if math.prod(part.shape) > MOST_DOWNLOADED else to_numpy(part)

    def argmin(self) -> int:
        return int(self.array.argmin())

    def argmax(self) -> int:
        return int(self.array.argmax())

    def copy(self) -> DeviceRows:
        return DeviceRows(contiguous(self.array, copy=True))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(to_numpy(self.array), dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, DeviceRows) else x for x in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)
