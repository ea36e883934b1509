"""Euler's method, interpolated linearly."""

from solvers.methods.coefficients import numbers, rows
from solvers.methods.runge_kutta import RungeKutta

METHOD = RungeKutta(name="euler", order=1, c=numbers("0"), a=(), b=numbers("1"), p=rows("1;"))
