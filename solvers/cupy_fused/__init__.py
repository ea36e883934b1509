"""CuPy: one generated kernel for the whole solve, with a thread or a team per trajectory. `loop.cu` is the kernel."""

from solvers.cupy_fused.engine import create, why_unavailable

__all__ = ["create", "why_unavailable"]
