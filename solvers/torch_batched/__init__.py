"""torch: one masked loop over the whole batch."""

from solvers.torch_batched.engine import create, why_unavailable

__all__ = ["create", "why_unavailable"]
