"""Pairs that do not work together yet. Each is expected to fail until the issue that it names is resolved."""

import pytest
from support import write
from together.choices import Choices

pytestmark = pytest.mark.slow


def until(issue):
    return pytest.mark.xfail(reason=f"issue {issue}", strict=True)


@until(29)
def test_a_program_needs_no_python(team_with):
    team = team_with(Choices(events="program"))
    config = (team.root / "workbench.toml").read_text() + "[program]\ncommand = ['node', 'bank.mjs']\n"
    write(team.root, {"workbench.toml": config + "projections = { totals = ['Fined'] }\n"})
    assert team.passes("replay").counts["states"] == 2
