"""The classical fourth-order method (Kutta, 1901). One more stage gives the cubic Hermite interpolant."""

from solvers.methods.coefficients import numbers, rows
from solvers.methods.runge_kutta import RungeKutta

METHOD = RungeKutta(
    name="rk4",
    order=4,
    c=numbers("0 1/2 1/2 1 1"),
    a=rows("1/2; 0 1/2; 0 0 1; 1/6 1/3 1/3 1/6;"),
    b=numbers("1/6 1/3 1/3 1/6"),
    p=rows("1 -3/2 2/3; 0 1 -2/3; 0 1 -2/3; 0 1/2 -1/3; 0 -1 1;"),
)
