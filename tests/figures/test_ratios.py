import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.figures.ratios import compare, match, read_curve
from harness.figures.spread import Spread
from tests.figures.synthetic import timing

QUICK = settings(derandomize=True, deadline=None, max_examples=60)
POINTS = st.lists(st.tuples(st.floats(1e-12, 1e-2), st.floats(1e-6, 10)), min_size=1, max_size=4)


def curve(contender, points):
    return [timing("precision_lorenz", contender, 8, t, error=e, workload=i) for i, (e, t) in enumerate(points)]


def test_the_spread_is_the_range_over_processes_and_never_that_within_one():
    assert timing("lorenz_fixed", "cupy", 8, (1, 1, 1), process_seconds=(1, 2, 100)).time == Spread(2, 1, 100)
    alone = timing("lorenz_fixed", "cupy", 8, (0.0124, 0.0125, 0.0126), process_seconds=())
    assert alone.time.as_time() == "12.5 ms" and (alone.time / Spread(1, 0.9, 1.1)).as_factor() == "0.0125×"


def test_a_ratio_spans_the_least_and_the_most_favourable_ends():
    assert (Spread(6, 4, 8) / Spread(2, 1, 4)).as_factor() == "3.00× (1.00–8.00)"


@pytest.mark.parametrize(
    ("ours", "theirs", "faster"),
    [
        ((1, 1.1, 1.2), (2, 2.1, 2.2), True),
        ((2, 2.1, 2.2), (1, 1.1, 1.2), False),
        ((1, 1.1, 2.1), (2, 2.1, 2.2), None),  # the spreads overlap
        ((1, 1, 1), (1.03, 1.03, 1.03), None),  # apart, but by less than processes differ
        ((1, 1, 1), (1.3,), None),  # one process
        ((1, 1, 1), (2,), True),
    ],
)
def test_a_difference_counts_only_beyond_spread_and_noise(ours, theirs, faster):
    assert (Spread.of(theirs) / Spread.of(ours)).above_one is faster


@pytest.mark.parametrize(
    ("experiment", "our_error", "their_error", "method", "basis"),
    [
        ("lorenz_fixed", 1e-5, 1e-7, "tsit5", "same steps, but the faster has 100× the error"),
        ("lorenz_fixed", 1e-5, 1e-5, "tsit5", "same steps, and errors within 2×"),
        ("lorenz_fixed", 1e-5, 1e-7, "rk4", None),
        ("lorenz_adaptive", 1.9e-6, 1e-6, "tsit5", "errors within 2×"),
        ("lorenz_adaptive", 2.1e-6, 1e-6, "tsit5", None),
        ("lorenz_adaptive", 1e-8, 1e-6, "dp5", "the faster is more accurate"),
        ("lorenz_adaptive", None, 1e-6, "tsit5", None),
    ],
)
def test_a_ratio_needs_matched_error_whoever_is_faster(experiment, our_error, their_error, method, basis):
    fast = timing(experiment, "cupy", 8, 1.0, error=our_error)
    slow = timing(experiment, "diffrax", 8, 4.0, error=their_error, method_used=method)
    for comparison, ratio, word in (
        (compare(fast, slow), 4, "faster than"),
        (compare(slow, fast), 0.25, "slower than"),
    ):
        if basis:
            assert (comparison.ratio.value, comparison.basis) == (ratio, basis)
            assert f"4.00× (3.92–4.08) {word}" in str(comparison)
        else:
            assert comparison.ratio is None and "no ratio" in str(comparison) and word not in str(comparison)
        assert comparison.fair == bool(basis and "but" not in basis)
        assert "worst errors" in str(comparison)


def test_different_sizes_are_never_compared():
    with pytest.raises(ValueError, match="cannot compare"):
        compare(timing("lorenz_fixed", "cupy", 8, 1.0), timing("lorenz_fixed", "jax", 32, 1.0))


def test_power_laws_are_matched_at_a_common_error_not_a_common_tolerance():
    ours = curve("cupy", [(e, e**-0.2) for e in (1e-4, 1e-6, 1e-8, 1e-10)])
    theirs = curve("diffrax", [(e, 3 * e**-0.25) for e in (1e-3, 1e-5, 1e-7, 1e-9)])
    found = match(ours, theirs, "worst")
    assert found.error == pytest.approx(10**-6.5)
    assert found.ratio.value == pytest.approx(3 * found.error**-0.05)
    assert (found.ratio.low, found.ratio.high) == pytest.approx(
        [found.ratio.value * k for k in (0.99 / 1.01, 1.01 / 0.99)]
    )
    assert (min(found.along), max(found.along)) == (1e-9, 1e-4)


def test_nothing_is_extrapolated():
    ours, theirs = curve("cupy", [(1e-4, 1), (1e-6, 2)]), curve("diffrax", [(1e-7, 5), (1e-9, 9)])
    assert match(ours, theirs, "worst") is None
    assert read_curve(ours, 1e-7) is None
    loosest = read_curve(ours, 1e-2)
    assert (loosest.time.value, loosest.interpolated) == (1, False)


def test_no_curve_runs_from_one_method_to_another():
    quick = timing("precision_lorenz", "cupy", 8, 1.0, error=1e-4, method_used="bs3")
    exact = timing("precision_lorenz", "cupy", 8, 9.0, error=1e-8)
    assert read_curve([quick, exact], 1e-6).time.value == 9


def test_a_badly_chosen_tolerance_does_not_count_against_a_rival():
    theirs = curve("diffrax", [(1e-4, 50), (1e-6, 2), (1e-8, 4)])
    assert read_curve(theirs, 1e-5).time.value == pytest.approx(2)


@QUICK
@given(POINTS, POINTS)
def test_a_match_lies_within_both_curves_and_is_the_same_from_either_side(first, second):
    there, back = (match(curve("cupy", a), curve("jax", b), "worst") for a, b in ((first, second), (second, first)))
    assert (there is None) == (back is None)
    if there:
        for points, time in ((first, there.first), (second, there.second)):
            errors, times = zip(*points, strict=True)
            assert min(errors) <= there.error <= max(errors)
            assert min(times) * 0.999 <= time.time.value <= max(times) * 1.001
        assert there.ratio.value * back.ratio.value == pytest.approx(1)
        corners = [ratio.value for ratio in there.along.values()]
        assert min(corners) * 0.999 <= there.ratio.value <= max(corners) * 1.001
