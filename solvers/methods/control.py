"""Step-size control, after Hairer, Nørsett and Wanner (Solving ODEs I, II.4, and Solving ODEs II, IV.2).

It needs three digits, so it works in float32, with base-2 logarithms and the hardware's approximations.
"""

from __future__ import annotations

import math

from solvers.methods.method import Method
from solvers.methods.system import System
from solvers.tracing.graph import Node, apply, cast, const, given, reduce, where
from solvers.tracing.operations import REAL, ROUGH, Op

SAFETY, SMALLEST_FACTOR = 0.9, 0.2
# A remembered error below this would only slow the growth from a cautious first step.
LOG_ERROR_FLOOR = math.log2(0.05)
_ON_ERROR, _ON_LAST_ERROR = 0.7, 0.4  # the gains of the PI controller, times the order
_HUNDREDTH, _NEGLIGIBLE = math.log2(0.01), math.log2(1e-5)


def tolerance(magnitude: Node) -> Node:
    return given("atol", size=magnitude.size) + given("rtol", size=magnitude.size) * magnitude


def squared_norm(x: Node, magnitude: Node) -> Node:
    """The sum of the squares of `x` in tolerances; a step is good if that is at most the number of states."""
    scaled = x * apply(Op.FAST_RECIPROCAL, tolerance(magnitude))
    return cast(reduce(Op.ADD, scaled * scaled), ROUGH)


def log_norm(squared: Node, size: int) -> Node:
    """log2 of the root mean square."""
    return 0.5 * apply(Op.FAST_LOG2, squared) - 0.5 * math.log2(size)


def first_memory(method: Method) -> Node:
    """What `step_factor` remembers before any step has been accepted."""
    return const(0 if method.family == "stiff" else LOG_ERROR_FLOOR, ROUGH)


def step_factor(method: Method, h: Node, log_error: Node, memory: Node, accepted: Node) -> tuple[Node, Node]:
    """How much longer than `h` the next step should be, which is least if the error is NaN, and the new memory."""
    order = method.error_order + 1
    if method.family == "stiff":
        # It remembers the last ideal length, and expects a shrinking one to shrink as much again
        # (Gustafsson, ACM TOMS 20, 1994).
        factor, largest = apply(Op.FAST_EXP2, math.log2(SAFETY) - 1 / order * log_error), 6.0
        latest = cast(h, ROUGH) * apply(Op.FMIN, factor, SAFETY * 2 ** (-LOG_ERROR_FLOOR / order))
        factor = where(accepted & (latest < memory), factor * latest * apply(Op.FAST_RECIPROCAL, memory), factor)
    else:  # a PI controller, which remembers the last error
        exponent = math.log2(SAFETY) - _ON_ERROR / order * log_error
        exponent = where(accepted, exponent + _ON_LAST_ERROR / order * memory, exponent)
        factor, largest = apply(Op.FAST_EXP2, exponent), 10.0
        latest = apply(Op.FMAX, log_error, LOG_ERROR_FLOOR)
    bounded = apply(Op.FMIN, apply(Op.FMAX, factor, SMALLEST_FACTOR), largest)
    return cast(bounded, REAL), where(accepted, latest, memory)


def _settled_log_error(method: Method) -> float:
    """The error at which `step_factor` keeps the step as it is."""
    gain = 1 if method.family == "stiff" else _ON_ERROR - _ON_LAST_ERROR
    return (method.error_order + 1) * math.log2(SAFETY) / gain


class FirstStep:
    """It needs the model at the start, where it is `slope`, and at the `probe`: the end of a trial Euler step."""

    def __init__(self, system: System, t: Node, u: Node, slope: Node, direction: Node, longest: Node) -> None:
        self._system, self._u, self._slope, self._longest = system, u, system.times_mass(slope), longest
        state, self._speed = self._log_size(u), self._log_size(self._slope)
        is_telling = apply(Op.FMIN, state, self._speed) > _NEGLIGIBLE
        self._trial = where(is_telling, _HUNDREDTH + state - self._speed, math.log2(1e-6))
        h = direction * apply(Op.FMIN, _length(self._trial), longest)
        self.probe = t + h, u + h * self._slope

    def chosen(self, method: Method, at_probe: Node) -> Node:
        bend = self._log_size(self._system.times_mass(at_probe) - self._slope) - self._trial
        order, is_moving = method.error_order + 1, self._speed > apply(Op.FMAX, 0.5 * bend, _NEGLIGIBLE)
        # Where Taylor's next term is the later steps' error, if the derivatives go on growing as these two do.
        growth = where(is_moving, apply(Op.FMAX, bend - self._speed, 0), 0)
        derivative = apply(Op.FMAX, bend, self._speed) + (order - 2) * growth
        accurate = (math.log2(math.factorial(order)) + _settled_log_error(method) - derivative) * (1 / order)
        h = _length(apply(Op.FMIN, accurate, self._trial - where(is_moving, 2 * _HUNDREDTH, _HUNDREDTH, ROUGH)))
        return where(h > 0, h, 1e-6 * self._longest)  # a norm can overflow float32

    def _log_size(self, x: Node) -> Node:
        return log_norm(squared_norm(x, abs(self._u)), self._u.size)


def _length(logarithm: Node) -> Node:
    return cast(apply(Op.FAST_EXP2, logarithm), REAL)
