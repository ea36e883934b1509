"""Runs a peer as the harness does, and judges it by the harness's own rule."""

import importlib

import pytest

import problems
from harness.accuracy import standard_for
from harness.peers import PEERS
from harness.workload import Workload


def workload(problem, n=4, **changes):
    settings = {**problems.get(problem).settings, **changes}
    if "dt" in settings:
        settings.update(rtol=None, atol=None)
    return Workload(problem, n=n, **settings)


def peer(name):
    return importlib.import_module(PEERS[name])


def available(name, device):
    if reason := peer(name).why_unavailable(device):
        pytest.skip(reason)
    return peer(name)


def finish(solve):
    solve.upload()
    solve.run()
    return solve.download()


def assert_accurate(task, outcome):
    accuracy = standard_for(task.benchmark, task.inputs(), task.settings()).judge(outcome.end, outcome.ok)
    assert accuracy.passed, accuracy.reason
    assert outcome.end.dtype == task.dtype
