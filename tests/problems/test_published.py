import numpy as np
import pytest

import problems
from solvers import solve

# Each with its method, tolerances, and the relative error allowed: the tolerance times about ten times the
# conditioning that SciPy shows on the problem (docs/problems.md).
RUNS = {
    "robertson": ("rodas5p", 1e-8, 1e-20, 1e-6),
    "robertson_dae": ("rodas5p", 1e-8, 1e-14, 1e-6),
    "hires": ("rodas5p", 1e-8, 1e-14, 1e-6),
    "pollu": ("rodas4", 1e-7, 1e-14, 1e-5),
    "van_der_pol_stiff": ("rodas5p", 1e-6, 1e-6, 1e-4),
    "pleiades": ("tsit5", 1e-10, 1e-10, 1e-6),
    "arenstorf": ("vern9", 1e-12, 1e-12, 1e-7),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_published_end_value_is_reached(name, target):
    benchmark, (method, rtol, atol, allowed) = problems.get(name), RUNS[name]
    published = benchmark.published
    solution = solve(benchmark.problem, tspan=(0, published.t), method=method, rtol=rtol, atol=atol, **target)
    assert solution.ok.all()
    np.testing.assert_allclose(solution.u[0, -1], published.values, rtol=allowed, atol=allowed * atol / rtol)
