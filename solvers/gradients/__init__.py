"""Gradients of a solve: its values, and the pull-back of their cotangents to its inputs."""

from solvers.gradients.gradient import Gradient, Linearisation
from solvers.gradients.shelf import NO_TICKET
from solvers.gradients.values import Key

__all__ = ["NO_TICKET", "Gradient", "Key", "Linearisation"]
