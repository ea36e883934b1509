"""Step-size control, after Hairer, Nørsett and Wanner (Solving ODEs I, II.4, and Solving ODEs II, IV.2).

It needs three digits, so it works in float32, with base-2 logarithms and the hardware's approximations.
"""

from __future__ import annotations

import math

from solvers.methods.method import Method
from solvers.methods.system import System
from solvers.tracing.graph import Node, apply, cast, given, reduce, where
from solvers.tracing.operations import REAL, ROUGH, Op

SAFETY, SMALLEST_FACTOR = 0.9, 0.2
# A remembered error below this would only slow the growth from a cautious first step.
LOG_ERROR_FLOOR = math.log2(0.05)
# Gains on this error and the last, times the error's order, and the largest factor.
_CONTROLLERS = {"explicit": (0.7, 0.4, 10.0), "stiff": (1.0, 0.0, 6.0)}


def tolerance(magnitude: Node) -> Node:
    return given("atol", size=magnitude.size) + given("rtol", size=magnitude.size) * magnitude


def squared_norm(x: Node, magnitude: Node) -> Node:
    """The sum of the squares of `x` in tolerances; a step is good if that is at most the number of states."""
    scaled = x * apply(Op.FAST_RECIPROCAL, tolerance(magnitude))
    return cast(reduce(Op.ADD, scaled * scaled), ROUGH)


def log_norm(squared: Node, size: int) -> Node:
    """log2 of the root mean square."""
    return 0.5 * apply(Op.FAST_LOG2, squared) - 0.5 * math.log2(size)


def step_factor(method: Method, log_error: Node, last_log_error: Node, accepted: Node) -> Node:
    """How much longer the next step should be; the smallest factor if the error is NaN."""
    gain, memory, largest = _CONTROLLERS[method.family]
    exponent = math.log2(SAFETY) - gain / (method.error_order + 1) * log_error
    if memory:
        exponent = where(accepted, exponent + memory / (method.error_order + 1) * last_log_error, exponent)
    return cast(apply(Op.FMIN, apply(Op.FMAX, apply(Op.FAST_EXP2, exponent), SMALLEST_FACTOR), largest), REAL)


def first_step(system: System, method: Method, t: Node, u: Node, direction: Node, longest: Node) -> Node:
    def log_size(x: Node) -> Node:
        return log_norm(squared_norm(x, abs(u)), u.size)

    def length(logarithm: Node) -> Node:
        return cast(apply(Op.FAST_EXP2, logarithm), REAL)

    slope = system.times_mass(system.f(t, u))
    state, speed, hundredth = log_size(u), log_size(slope), math.log2(0.01)
    trial = where(apply(Op.FMIN, state, speed) > math.log2(1e-5), hundredth + state - speed, math.log2(1e-6))
    h = apply(Op.FMIN, length(trial), longest)
    bend = log_size(system.times_mass(system.f(t + direction * h, u + (direction * h) * slope)) - slope) - trial
    accurate = (hundredth - apply(Op.FMAX, bend, speed)) * (1 / (method.error_order + 1))
    chosen = length(apply(Op.FMIN, accurate, trial - hundredth))
    return where(chosen > 0, chosen, 1e-6 * longest)  # a norm can overflow float32
