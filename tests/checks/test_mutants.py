"""Some of the benchmarks' correct steps, and their wrong variants."""

import importlib

import pytest
from support import REPO


@pytest.mark.slow
def test_most_mutants_are_caught_and_no_correct_step_is(monkeypatch):
    monkeypatch.syspath_prepend(REPO / "benchmarks")
    found = importlib.import_module("mutation").measure(importlib.import_module("business_steps").STEPS[::4])
    assert (found["steps"], found["false_alarms"]) == (5, 0)
    assert found["caught"] >= 0.6 * found["mutants"] > 0
    assert found["caught_with_down"] >= 0.95 * found["mutants"]


@pytest.mark.slow
def test_the_trial_on_steps_after_public_projects_runs(monkeypatch):
    monkeypatch.syspath_prepend(REPO / "benchmarks/public_steps")
    found = importlib.import_module("trial").main(["BookingInfoTimes"])
    assert (found["steps with a false alarm"], found["caught with no test written"]) == (0, 2)
    assert found["told by the approved examples"] == 2
