"""The L-stable 2(3) pair of MATLAB's ode23s, in the form that avoids products with the Jacobian.

L. F. Shampine, M. W. Reichelt, The MATLAB ODE Suite, SIAM J. Sci. Comput. 18(1) (1997) 1-22.
"""

from solvers.methods.coefficients import numbers, rows
from solvers.methods.rosenbrock import Rosenbrock

METHOD = Rosenbrock(
    name="rosenbrock23",
    order=2,
    error_order=2,
    gamma=0.2928932188134525,
    c=numbers("0 0.5 1"),
    d=numbers("0.29289321881345248 0 -0.29289321881345248"),
    a=rows("""
        1.7071067811865475;
        3.414213562373095 3.414213562373095;
    """),
    coupling=rows("""
        -3.414213562373095;
        -6.8284271247461901 -25.31370849898476;
    """),
    b=numbers("3.414213562373095 3.414213562373095 0"),
    e=numbers("-0.56903559372884917 -3.0808802290397617 -0.56903559372884917"),
    dense=rows("""
        0 -8.2426406871192851 0;
    """),
)
