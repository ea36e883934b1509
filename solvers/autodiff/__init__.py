"""`differentiable`: a solve as a function that JAX and torch can differentiate."""

from solvers.autodiff.function import Differentiable, DifferentiableSolution, differentiable

__all__ = ["Differentiable", "DifferentiableSolution", "differentiable"]
