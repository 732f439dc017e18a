"""Pairs that do not work together yet. Each is expected to fail until the issue that it names is resolved."""

import pytest
from support import write
from together.choices import Choices

pytestmark = pytest.mark.slow


def until(issue):
    return pytest.mark.xfail(reason=f"issue {issue}", strict=True)


@until(28)
def test_a_step_takes_a_lookup(team_with):
    team = team_with(Choices(change="context"))
    team.release(is_changed=True)
    step = """
        from workbench import upcast

        @upcast("Paid.v1", to="Paid.v2", lookups=["currencies"])
        def with_currency(data, context):
            return {"cents": data["euros"] * 100, **context.lookup("currencies", context.event.stream_id)}
    """
    config = (team.root / "workbench.toml").read_text() + "[lookups.currencies]\nfile = 'currencies.csv'\n"
    table = "key,currency\naccount-a,CHF\naccount-b,EUR\n"
    write(team.root, {"upcasters/change.py": step, "currencies.csv": table, "workbench.toml": config})
    team.passes("migrate --yes")


@until(29)
def test_a_program_needs_no_python(team_with):
    team = team_with(Choices(events="program"))
    config = (team.root / "workbench.toml").read_text() + "[program]\ncommand = ['node', 'bank.mjs']\n"
    write(team.root, {"workbench.toml": config + "projections = { totals = ['Fined'] }\n"})
    assert team.passes("replay").counts["states"] == 2
