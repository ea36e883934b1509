"""The check of a trace. The models here tell a traced call from a plain one, as a fault of the tracer would."""

import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from solvers import ODE, TraceError, prepare, solve
from solvers.tracing import trace

CPU = {"backend": "numba", "device": "cpu"}


@pytest.fixture
def faulty(monkeypatch):
    """Makes the tracer take the parameter `fault` as 0, though the function gets its value."""
    traced = trace._traced
    monkeypatch.setattr(trace, "_traced", lambda p: 0.0 if p.form and p.form.name == "fault" else traced(p))
    return lambda rhs, size=1: ODE(rhs, np.ones(size), (0, 10), {"fault": 1.0})


def test_noise_that_the_first_row_hides_is_refused():
    problem = ODE(lambda t, u, s=0.0: s * np.random.randn() - u, [1], (0, 1))
    with pytest.raises(TraceError, match="random"):
        solve(problem, params={"s": np.linspace(0, 1, 5)}, **CPU)


@pytest.mark.parametrize("extreme", [-5.0, 5.0])
def test_each_parameters_extremes_are_checked(faulty, extreme):
    k = np.zeros(1000)
    k[[123, 124]] = extreme, np.nan
    with pytest.raises(TraceError, match="trajectory 123"):
        prepare(faulty(lambda t, u, k, fault: k * fault - u), params={"k": k}, **CPU)


def test_late_times_are_checked(faulty):
    with pytest.raises(TraceError, match=r"t = 9\."):
        prepare(faulty(lambda t, u, fault: fault * (t > 9) - u), **CPU)


def test_each_value_has_its_own_scale(faulty):
    with pytest.raises(TraceError, match="value 1"):
        prepare(faulty(lambda t, u, fault: [2e30 * u[0], 1e-20 * fault + 2e30 * (1e-50 * u[1])], 2), **CPU)


def test_an_equal_graph_does_not_stand_in_for_a_check(faulty):
    prepare(faulty(lambda t, u, fault: -u), **CPU)
    with pytest.raises(TraceError):
        prepare(faulty(lambda t, u, fault: -u + fault), **CPU)


class Model:
    def rhs(self, t, u, k, fault):
        return k * fault - u


@pytest.mark.parametrize("rhs", [lambda t, u, k, fault: k * fault - u, Model().rhs], ids=["reused", "traced again"])
@pytest.mark.parametrize(("harmless", "harmful"), [(0.0, 1.0), ([0.0, 0.0], [0.0, 1.0])])
def test_other_values_are_checked_too(faulty, rhs, harmless, harmful):
    problem = faulty(rhs)
    prepare(problem, params={"k": harmless}, **CPU)
    for _ in range(2):
        with pytest.raises(TraceError):
            prepare(problem, params={"k": harmful}, **CPU)


def test_a_flag_may_be_tested_by_identity():
    problem = ODE(lambda t, u, fast=False: 2.0 if fast is True else 1.0, [0], (0, 1))
    assert_allclose([solve(problem, params={"fast": fast}, **CPU).u.item() for fast in (False, True)], [1, 2])
    try:
        swept = solve(problem, params={"fast": [False, True]}, **CPU)
    except TraceError:
        return
    assert_allclose(swept.u.ravel(), [1, 2])


def test_rounding_is_no_difference():
    weights = np.random.default_rng(0).normal(size=(2, 40, 40)).astype(np.float32)

    def rhs(t, u, k=0.3):
        return (k * weights[0]) @ u + ((u + 1e9).sum() - (u[::-1] + 1e9).sum()) + weights[1] @ u**5

    assert prepare(ODE(rhs, np.ones(40), (0, 1)), **CPU).n == 1


def test_threads_trace_at_once_and_leave_the_warning_filters_alone():
    filters, seen, ends = list(warnings.filters), [], {}
    prepare(ODE(lambda t, u: u, [1], (0, 1)), **CPU)
    together = threading.Barrier(4)

    def work(k):
        def rhs(t, u):
            if type(u) is np.ndarray:
                seen.append(list(warnings.filters))
            return -k * u if t > 0.5 else 0 * u

        together.wait()
        ends[k] = solve(ODE(rhs, [1], (0, 1)), tstops=[0.5], rtol=1e-9, **CPU).u.item()

    filters = list(warnings.filters)
    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_allclose([ends[k] for k in range(4)], np.exp(-np.arange(4) / 2), rtol=1e-7)
    assert seen
    assert all(each == filters for each in [*seen, warnings.filters])
