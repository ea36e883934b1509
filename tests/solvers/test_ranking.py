from pathlib import Path

import pytest

import harness
from harness.experiments import EXPERIMENTS
from solvers import prepare
from solvers.ranking import by_expected_speed

RESULTS = Path(__file__).parents[2] / "results"


class Traced(Exception):
    pass


@pytest.mark.parametrize("experiment", ["states_lorenz96", "states_neural"])
def test_auto_is_within_half_again_of_the_best_stored_time(stand_in, experiment):
    def stop(program):
        raise Traced(program)

    frame = harness.load_results(RESULTS, experiment=experiment, latest=True).query("status == 'ok'")
    frame = frame[
        frame.commit_date == frame.groupby("device").commit_date.transform("max")
    ]  # the rule is for this code
    assert set(frame.device) == {"cpu", "cuda"}
    for workload in EXPERIMENTS[experiment].workloads:
        with pytest.raises(Traced) as caught:
            prepare(workload.benchmark.problem, **workload.benchmark.sweep(2), **workload.settings(), **stand_in(stop))
        for (_, device), rows in frame[frame.problem == workload.problem].groupby(["machine", "device"]):
            seconds = dict(zip(rows.contender, rows.seconds, strict=True))
            chosen = next(name for name in by_expected_speed(caught.value.args[0], device) if name in seconds)
            assert seconds[chosen] <= 1.5 * min(seconds.values()), (workload.problem, device, chosen)
