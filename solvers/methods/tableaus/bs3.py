"""The Bogacki-Shampine 3(2) pair, with the cubic Hermite interpolant.

P. Bogacki, L. F. Shampine, A 3(2) pair of Runge-Kutta formulas, Appl. Math. Lett. 2(4) (1989) 321-325.
"""

from solvers.methods.coefficients import numbers, rows
from solvers.methods.runge_kutta import RungeKutta

METHOD = RungeKutta(
    name="bs3",
    order=3,
    error_order=2,
    c=numbers("0 1/2 3/4 1"),
    a=rows("""
        1/2;
        0 3/4;
        2/9 1/3 4/9;
    """),
    b=numbers("2/9 1/3 4/9 0"),
    e=numbers("-5/72 1/12 1/9 -1/8"),
    p=rows("""
        1 -4/3 5/9;
        0 1 -2/3;
        0 4/3 -8/9;
        0 -1 1;
    """),
)
