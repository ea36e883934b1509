"""A solve as an operation of torch's autograd."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from solvers.autodiff.call import Call, handed_over, in_stream, shares_stream
from solvers.device_arrays import cupy_view, dtype_name
from solvers.gradients import Gradient, Key


@torch.compiler.disable
def solve(call: Call, tensors: Sequence[Any]) -> dict[Key, Any]:
    if any(torch._C._functorch.is_functorch_wrapped_tensor(tensor) for tensor in tensors):
        raise NotImplementedError("torch.func cannot pass through a solve; use autograd, and sweep in place of vmap")
    is_recorded = torch.is_grad_enabled()
    by = [name for name, tensor in zip(call.names, tensors, strict=True) if is_recorded and tensor.requires_grad]
    device = next((tensor.device for tensor in tensors if tensor.is_cuda), tensors[0].device)
    gradient = call.gradient(call.request([tensor.detach() for tensor in tensors], by), _gpu(device))
    results = _Solve.apply(call, gradient, device, *tensors)
    return dict(zip([*gradient.shapes, "status"], results, strict=True))


def _gpu(device: Any) -> int | None:
    return device.index if device.type == "cuda" else None


def _in_current_stream(gradient: Gradient, device: Any) -> contextlib.AbstractContextManager[None]:
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
    return in_stream(gradient, _gpu(device), stream)


def _tensor(gradient: Gradient, array: Any, dtype: str, device: Any) -> Any:
    """One of the back end's results as a tensor of the caller's own."""
    if not shares_stream(gradient, _gpu(device)):
        return handed_over(gradient, array, torch, dtype)
    tensor, cupy = torch.empty(array.shape, dtype=getattr(torch, dtype), device=device), gradient.engine.xp
    cupy_view(cupy, device.index, tensor.data_ptr(), array.shape, dtype)[...] = array
    return tensor


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: Call, gradient: Gradient, device: Any, *tensors: Any) -> tuple[Any, ...]:
        results: list[Any] = []

        def take(values: Mapping[Key, Any], status: Any) -> None:
            results[:] = [_tensor(gradient, values[key], call.dtype, device) for key in gradient.shapes]
            results.append(_tensor(gradient, status, "int32", device))

        with _in_current_stream(gradient, device):
            result = gradient.forward(take=take if shares_stream(gradient, _gpu(device)) else None)
            if not results:
                take(result.values, result.status)
        *values, status = (tensor.to(device) for tensor in results)
        context.names, context.gradient, context.device, context.pull_back = (
            call.names,
            gradient,
            device,
            result.pull_back,
        )
        context.save_for_backward(*tensors)  # so that autograd notices a change in place before the backward pass
        context.set_materialize_grads(False)
        context.mark_non_differentiable(status)
        return *values, status

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("a solve has no second derivatives, so create_graph=True cannot pass through it")
        gradient, tensors = context.gradient, context.saved_tensors
        given = {key: x for key, x in zip(gradient.shapes, cotangents, strict=False) if x is not None}
        results: list[Any] = [None] * len(tensors)
        with _in_current_stream(gradient, context.device):
            gradients = context.pull_back(given) if given else {}
            for i, (name, tensor) in enumerate(zip(context.names, tensors, strict=True)):
                if name in gradients:
                    dtype = "float64" if dtype_name(tensor) == "float64" else "float32"
                    results[i] = (
                        _tensor(gradient, gradients[name], dtype, context.device).reshape(tensor.shape).to(tensor)
                    )
        return None, None, None, *results

    @staticmethod
    def jvp(*_: Any) -> None:
        raise NotImplementedError("torch's forward-mode AD cannot pass through a solve; use solve(sensitivities=...)")
