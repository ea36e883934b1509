"""JAX: one trajectory's loop, under `jit(vmap(...))`."""

from solvers.jax_vmap.engine import create, why_unavailable

__all__ = ["create", "why_unavailable"]
