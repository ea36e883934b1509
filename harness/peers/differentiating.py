"""A solve with the gradient of `harness.accuracy.gradients`' loss, under JAX or torch, for any contender."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from harness.accuracy.gradients import output_name, weights_of
from harness.peers.common import Arrays
from harness.peers.on_jax import JaxSolve
from harness.peers.on_torch import TorchSolve
from harness.workload import Outcome, Workload


def jax_gradient(
    method: str,
    solve: Callable[..., Any],
    inputs: tuple[Any, ...],
    workload: Workload,
    device: str,
    forward: bool = False,
) -> JaxSolve:
    """`solve(*inputs)` is as for `JaxSolve`, and its first input holds the parameters.

    `forward` mode is for parameters of which each trajectory has its own.
    """
    import jax
    import jax.numpy as jnp

    def losses(params: Any, weights: Any, *others: Any) -> tuple[Any, Any]:
        results = solve(params, *others)
        return weights * jnp.sum(results[0].reshape(-1, workload.n) ** 2, axis=0) / 2, results

    def function(params: Mapping[str, Any], *others: Any) -> tuple[Any, ...]:
        if forward:  # a trajectory feels only its own copy, so one direction serves all
            shifts = dict.fromkeys(params, jnp.zeros((), workload.dtype))
            shifted = jax.jacfwd(lambda by: losses(jax.tree.map(jnp.add, params, by), *others), has_aux=True)
            gradient, results = shifted(shifts)
        else:
            each, pull_back, results = jax.vjp(lambda values: losses(values, *others), params, has_aux=True)
            (gradient,) = pull_back(jnp.ones_like(each))
        return *results, {output_name(name): values for name, values in gradient.items()}

    return JaxSolve(method, jax.jit(function), (inputs[0], weights_of(workload), *inputs[1:]), workload.dtype, device)


class TorchGradient(TorchSolve):
    def __init__(
        self, method: str, function: Callable[..., Any], arrays: Arrays, device: str, workload: Workload
    ) -> None:
        super().__init__(method, function, arrays, device)
        self._weights_on_host = weights_of(workload)

    def upload(self) -> None:
        self._weights = self._torch.as_tensor(self._weights_on_host, device=self._device)
        super().upload()

    def run(self) -> None:
        params = {name: tensor.detach().requires_grad_() for name, tensor in self._params.items()}
        u, *others = self._function(self._u0, params)
        loss = self._weights @ u.flatten(1).square().sum(1) / 2
        gradients = self._torch.autograd.grad(loss, list(params.values()))
        self._results, self._gradients = (u.detach(), *others), dict(zip(params, gradients, strict=True))
        self._wait()

    def download(self) -> Outcome:
        outputs = {output_name(name): tensor.cpu().numpy() for name, tensor in self._gradients.items()}
        return replace(super().download(), outputs=outputs)
