from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.instruments import memory, timing
from tests.harness.fakes import WORKLOAD


@pytest.mark.parametrize(
    ("cost", "count", "runs"), [(2e-5, 15, 50), (0.02, 5, 1), (0.07, 2, 1), (0.2, 2, 1), (0.5, 1, 1)]
)
def test_sampling_on_a_simulated_clock(monkeypatch, cost, count, runs):
    clock = SimpleNamespace(now=0.0, calls=0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def call():
        cold = clock.calls == 0 and cost < 0.1
        clock.now, clock.calls = clock.now + cost + 0.003 * cold, clock.calls + 1

    samples, per_sample = timing.sample(call, 0.1)
    assert samples == pytest.approx([cost] * len(samples))
    assert len(samples) == pytest.approx(count, abs=1 if cost == 0.02 else 0)
    assert per_sample == pytest.approx(runs, abs=1 if runs > 1 else 0)


def test_a_late_compilation_is_no_sample(monkeypatch):
    clock, costs = SimpleNamespace(now=0.0), iter([0.15])
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def call():
        clock.now += next(costs, 0.004)

    samples, _ = timing.sample(call, 0.1)
    assert samples == pytest.approx([0.004] * timing.MOST)


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-6, 1), st.floats(1e-10, 1e-2), st.integers(2, 9))
def test_a_prediction_never_exceeds_the_true_cost_and_is_within_the_size_step(latency, each, count):
    history = [(replace(WORKLOAD, n=n), latency + each * n) for n in 8 * 4 ** np.arange(count + 1)]
    workload, truth = history.pop()
    assert truth / 2 <= timing.predict(workload, history) <= truth * (1 + 1e-9)


def test_noise_on_a_flat_stretch_is_not_extrapolated():
    history = [(replace(WORKLOAD, n=8), 1.4), (replace(WORKLOAD, n=2**15), 1.5)]
    assert timing.predict(replace(WORKLOAD, n=2**23), history) == 1.5


def test_a_tighter_tolerance_costs_at_least_as_much_as_a_looser():
    loose, tight = (replace(WORKLOAD, dt=None, rtol=tol, atol=tol) for tol in (1e-3, 1e-6))
    assert timing.predict(tight, [(loose, 3.0)]) == 3.0
    assert timing.predict(loose, [(tight, 3.0)]) is None


def test_peak_memory_sees_an_array_that_was_freed_again():
    peak = memory.watch(["numpy"], "cpu")
    np.ones(80_000_000, np.uint8).sum()
    if peak() is None:
        pytest.skip("this system does not report the peak resident set")
    assert 78e6 < peak() < 100e6


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["cupy", "torch", "numba"])
def test_peak_memory_on_the_gpu(framework):
    module = pytest.importorskip({"numba": "numba.cuda"}.get(framework, framework))
    if not (module if framework != "torch" else module.cuda).is_available():
        pytest.skip("no GPU")
    before = memory.watch([framework], "cuda")() or 0
    peak = memory.watch([framework], "cuda")
    allocate = {
        "cupy": lambda: module.empty(2**26, "uint8"),
        "torch": lambda: module.empty(2**26, dtype=module.uint8, device="cuda"),
        "numba": lambda: module.device_array(2**26, "uint8"),
    }
    held = allocate[framework]()
    assert len(held) <= peak() - before < 1.1 * len(held)
