"""Some of the benchmark's correct steps, and their mutants."""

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
