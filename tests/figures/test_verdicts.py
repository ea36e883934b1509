"""Each verdict is shown to follow the data: for the claim, against it, and undecided."""

from dataclasses import replace

import pytest

from harness.figures.catalogue import findings
from harness.results.records import Run
from tests.figures.synthetic import GPU, failure, slowed, timed

BIG = 2**23
YES, NO, OPEN = "supported", "contradicted", "undecided"


def found(*records, rates=None):
    return findings([Run(GPU, list(records), rates or {})])[0]


def summary(*records, **more):
    return found(*records, **more).summaries[GPU.gpu].rows


def verdict(words, *records, **more):
    alike = {v for chart in found(*records, **more).charts for v in chart.verdicts if words in v.claim}
    (only,) = {v for v in alike if v.tested} or alike
    return only


def test_without_data_every_verdict_is_undecided():
    verdicts = [verdict for chart in findings([])[0].charts for verdict in chart.verdicts]
    assert len(verdicts) > 15 and {verdict.outcome for verdict in verdicts} == {OPEN}


@pytest.mark.parametrize(("peer", "outcome"), [(2.0, YES), (0.5, NO), ((0.9, 1.5, 1.6), OPEN)])
def test_we_beat_the_peers_only_by_beating_each(peer, outcome):
    records = [timed("lorenz_fixed", who, BIG, t) for who, t in (("cupy", 1.0), ("diffrax", 99.0), ("cubie", peer))]
    assert verdict("in throughput (Lorenz, Tsit5, dt", *records).outcome == outcome


def test_being_faster_by_being_less_accurate_is_no_win():
    records = [
        timed("lorenz_adaptive", "cupy", BIG, 1.0, error=1e-4),
        timed("lorenz_adaptive", "cubie", BIG, 5.0, error=1e-6),
        timed("lorenz_adaptive", "diffrax", BIG, 50.0, error=1e-4),
    ]
    assert verdict("in throughput (Lorenz, Tsit5, tolerance 1e-5", *records).outcome == OPEN
    (row,) = summary(*records)  # Diffrax would get a ratio, but it is not the fastest peer
    assert row[3:5] == ["cubie: 5.00 s (4.95–5.05), error 1.0e-6", "–"]


def test_unequal_errors_are_compared_on_curves_and_a_peer_that_leads_anywhere_is_named():
    times = {"cupy": (1, 2, 4), "cubie": (2, 4, 8), "diffrax": (50, 60, 70), "gradsolve": (9, 9, 9), "mine": (9, 9, 9)}
    records = [
        timed("precision_lorenz", who, 2**19, float(t), error=100.0 ** -(i + 2), workload=i)
        for who, own in times.items()
        for i, t in enumerate(own)
    ]
    assert [row[3].partition(":")[0] for row in summary(*records)] == ["cubie", "mine"]
    crossing = [slowed(r, 1 / 3) if r.cell.contender == "gradsolve" else r for r in records]
    first = summary(*crossing)[0]
    assert first[3].startswith("gradsolve") and first[5].endswith("least 0.750×, at 1.0e-8")


def test_a_small_ensemble_speaks_of_latency_alone():
    records = timed("lorenz_fixed", "cupy", 8, 2.0), timed("lorenz_fixed", "cubie", 8, 1.0)
    assert verdict("in throughput (Lorenz, Tsit5, dt", *records).outcome == OPEN
    assert verdict("in latency (Lorenz, Tsit5, dt", *records).outcome == NO


@pytest.mark.parametrize(("ours", "outcome"), [(0.5, YES), (1.05, YES), (1.1, OPEN), (1.3, NO)])
def test_matching_the_hand_written_kernel(ours, outcome):
    records = timed("lorenz_rk4", "cupy", BIG, ours), timed("lorenz_rk4", "handwritten", BIG, 1.0)
    assert verdict("hand-written CUDA (Lorenz, RK4", *records).outcome == outcome


@pytest.mark.parametrize(("gain", "outcome"), [(335, YES), (20, OPEN), (1.9, NO)])
def test_twenty_times_faster_than_vmap(gain, outcome):
    records = timed("lorenz_fixed", "cupy", BIG, 0.03), timed("lorenz_fixed", "jax", BIG, 0.03 * gain)
    assert verdict("as tuned vmap", *records).outcome == outcome


def test_the_gain_over_vmap_is_judged_for_each_kind_of_workload():
    gains = [("lorenz_fixed", 0, 2), ("lorenz_saves", 0, 36), ("larger_systems", 0, 11), ("larger_systems", 2, 144)]
    records = [
        timed(experiment, who, BIG, seconds, workload=index)
        for experiment, index, gain in gains
        for who, seconds in (("cupy", 1.0), ("jax", gain))
    ]
    assert verdict("JAX (fixed steps", *records).outcome == NO
    assert verdict("JAX (many saves", *records).outcome == YES
    stiff = verdict("JAX (stiff", *records)
    assert stiff.outcome == OPEN and stiff.evidence.startswith("From 11.0× to 144×.")


@pytest.mark.parametrize(
    ("other", "beats", "equals"), [(1.2, YES, NO), (1.01, OPEN, YES), (1.05, OPEN, OPEN), (0.8, NO, NO)]
)
def test_the_orders_of_jit_and_vmap(other, beats, equals):
    times = {"default": 1.0, "vmap(jit)": other, "jit(vmap(jit))": other}
    records = [timed("jit_order", "jax", BIG, t, variant=variant) for variant, t in times.items()]
    assert verdict("beats vmap(jit) in throughput", *records).outcome == beats
    assert verdict("within 5%, in throughput", *records).outcome == equals
    assert verdict("beats vmap(jit) in latency", *records).outcome == OPEN


@pytest.mark.parametrize(("times", "outcome"), [((1, 2, 3, 4), YES), ((4, 3, 2, 1), NO), ((1, 9, 8, 2), OPEN)])
def test_launches_explain_latency_only_if_time_follows_them(times, outcome):
    counts = {"cupy": 1, "torch": 100, "jax": 1000, "diffrax": 10_000}
    records = [timed("launches", who, 8, t, launches=k) for (who, k), t in zip(counts.items(), times, strict=True)]
    assert verdict("In a small ensemble", *records).outcome == outcome


@pytest.mark.parametrize(("big", "outcome"), [(1.6, YES), (3.0, OPEN), (5.4, NO)])
def test_launches_in_a_large_ensemble(big, outcome):
    records = [timed("ladder", "torch", n, t, variant="eager") for n, t in ((8, 1.5), (BIG, big))]
    assert verdict("In a large ensemble", *records).outcome == outcome


def test_a_kernel_must_beat_the_best_rung_of_the_ladder():
    records = [timed("ladder", "cupy", BIG, 1.0), timed("ladder", "jax", BIG, 2.0)]
    assert verdict("the best array code", *records).outcome == YES
    assert verdict("the best array code", *records, timed("ladder", "torch", BIG, 0.5, variant="fused")).outcome == NO


@pytest.mark.parametrize(
    ("arrays", "outcome", "onset"),
    [((2, 2, 0.5, 0.1), YES, 64), ((0.5, 2, 2, 0.5), YES, 256), ((2, 2, 2, 2), NO, None), ((2, 2, 2), OPEN, None)],
)
def test_where_arrays_overtake_kernels(arrays, outcome, onset):
    records = [timed("states_neural", "cupy", 2**16, 1.0, workload=i) for i in range(4)]
    records += [timed("states_neural", "jax", 2**16, t, workload=i) for i, t in enumerate(arrays)]
    result = verdict("(Neural", *records)
    assert result.outcome == outcome
    assert (f"lead from {onset} states" in result.evidence) if onset else "lead from" not in result.evidence


def test_the_gpu_is_ahead_from_where_its_whole_calls_stay_ahead():
    cpu = {8: 2.0, 2**11: 0.5, 2**15: 2.0, BIG: 50.0}
    records = [timed("lorenz_fixed", "numba", n, t, device="cpu", solve_seconds=t) for n, t in cpu.items()]
    records += [timed("lorenz_fixed", "cupy", n, 0.1, solve_seconds=1.0, download_seconds=99.0) for n in cpu]
    result = verdict("faster on a GPU", *records)
    assert result.outcome == YES and "from 2¹⁵; 50.0× at the largest" in result.evidence


@pytest.mark.parametrize(("n", "outcome"), [(BIG, NO), (2**11, OPEN)])
def test_a_gpu_that_is_behind_has_lost_only_on_a_large_ensemble(n, outcome):
    on_cpu = timed("lorenz_fixed", "numba", n, 1.0, device="cpu", solve_seconds=1.0)
    assert (
        verdict("faster on a GPU", on_cpu, timed("lorenz_fixed", "cupy", n, 0.1, solve_seconds=2.0)).outcome == outcome
    )


@pytest.mark.parametrize(("sorted_arrays", "outcome"), [(40.0, YES), (20.0, OPEN), (10.0, NO)])
def test_uneven_steps_are_costed_per_step(sorted_arrays, outcome):
    times = {"cupy": (1.0, 2.0, 6.0), "jax": (10.0, sorted_arrays, 40.0)}
    records = [
        timed("uneven", who, 2**19, t, workload=i, steps_mean=(100, 200, 200)[i], steps_max=900)
        for who, own in times.items()
        for i, t in enumerate(own)
    ]
    result = verdict("(sorted)", *records)
    assert result.outcome == outcome and "odefleet cupy 1.00×" in result.evidence
    assert verdict("(shuffled)", *records).outcome == NO
    assert "3.00×" in verdict("Sorting", *records).evidence


@pytest.mark.parametrize(("theirs", "outcome"), [((2, 4, 8), YES), ((2, 4, 2.5), NO), ((2, 4, 3), OPEN)])
def test_work_precision_is_won_only_at_every_common_error(theirs, outcome):
    records = [
        timed("precision_hires", who, 2**15, float(t), error=100.0 ** -(i + 2), workload=i)
        for who, times in (("cupy", (1, 2, 3)), ("cubie", theirs))
        for i, t in enumerate(times)
    ]
    elsewhere = timed("precision_hires", "scipy", 32, 1e-9, device="cpu")
    assert verdict("(HIRES", *records, elsewhere).outcome == outcome


@pytest.mark.parametrize(("seconds", "outcome"), [(0.0272, YES), (0.0431, NO), (0.0253, OPEN)])
def test_the_share_of_the_ceiling(seconds, outcome):
    # 2^23 trajectories of 1000 steps of 99 instructions, at 32.9e12 a second, cannot take less than 25.24 ms.
    ours = timed("lorenz_fixed", "cupy", BIG, seconds, steps_mean=1000, operations_per_step=99)
    rates, peer = {"cuda float32": 32.9e12}, timed("lorenz_fixed", "cubie", 2**22, 0.05048)
    assert verdict("ceiling", ours, rates=rates).outcome == outcome
    (chart,) = [chart for chart in found(ours, peer, rates=rates).charts if chart.name == "ceiling"]
    shares = [curve.points[0].y.value for curve in chart.panels[0].curves]
    assert shares == pytest.approx([0.02524 / seconds, 0.25], rel=1e-3)


def test_the_summary_has_our_time_the_fastest_peer_the_ratio_and_the_share():
    records = [
        timed(
            "lorenz_fixed", "cupy", BIG, 0.0272, error=3e-6, steps_mean=1000, operations_per_step=99, solve_seconds=0.04
        ),
        timed("lorenz_fixed", "handwritten", BIG, 0.027),
        timed("lorenz_fixed", "cubie", BIG, 0.0431, solve_seconds=0.2),
        timed("lorenz_fixed", "diffrax", 8, 0.008),
        timed("lorenz_fixed", "cupy", 8, 0.0002, first_answer_seconds=0.5),
        failure(timed("lorenz_fixed", "gradsolve", BIG, 1e-9)),
    ]
    (row,) = summary(*records, rates={"cuda float32": 32.9e12})
    assert row == [
        *("Lorenz, Tsit5, dt 0.001, float32", "2²³"),
        *("cupy: 27.2 ms (26.9–27.5), error 3.0e-6", "cubie: 43.1 ms (42.7–43.5), error 1.0e-6"),
        *(
            "1.58× (1.55–1.62)",
            "same steps, but the faster has 3.00× the error",
            "40.0 ms; 200 ms",
            "500 ms; –",
            "92.8% (91.9–93.7)",
        ),
    ]


def test_no_ratio_spans_two_gpus():
    other = replace(GPU, machine="other", gpu="Other GPU")
    runs = [Run(GPU, [timed("lorenz_fixed", "cupy", BIG, 1.0)]), Run(other, [timed("lorenz_fixed", "cubie", BIG, 9.0)])]
    assert [machine.verdicts.rows for machine in findings(runs)] == [[], []]


def test_fusing_and_cuda_graphs_are_judged_apart():
    times = {"compiled": (0.1, 0.6), "fused": (0.1, 0.9), "default": (0.001, 0.1)}
    records = [
        timed("ladder", "torch", n, t, variant=variant)
        for variant, own in times.items()
        for n, t in zip((8, BIG), own, strict=True)
    ]
    assert (verdict("Fusing steps", *records).outcome, verdict("CUDA graphs", *records).outcome) == (NO, YES)


@pytest.mark.parametrize(("growth", "outcome"), [(10, YES), (13, NO)])
def test_cost_in_a_tenfold_ensemble(growth, outcome):
    records = [timed("tenfold", "cupy", n, float(k), peak_bytes=1000 * k) for n, k in ((BIG, 1), (10 * BIG, growth))]
    records = [replace(record, experiments=("lorenz_fixed", "tenfold")) for record in records]
    assert [verdict(f"{cost} per trajectory", *records).outcome for cost in ("Time", "Memory")] == [outcome] * 2
    assert [row[1] for row in summary(*records)] == ["2²³"]


def test_a_solve_that_saves_is_held_to_the_memory_bandwidth():
    run = Run(GPU, [timed("lorenz_saves", "cupy", 2**22, 0.002, saved_bytes=3 * 10**9)], copy_rates={"cuda": 3e12})
    (row,) = findings([run])[0].summaries[GPU.gpu].rows
    assert "100 saves" in row[0] and row[-1] == "50.0% (49.5–50.5) of the memory bandwidth"
