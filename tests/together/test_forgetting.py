"""Overwriting a person's values, in each kind of store."""

import pytest
from together.choices import Choices
from together.domain import HISTORY, overwritten
from together.team import canaries_in

from workbench import WorkbenchError

TEAMS = [
    Choices("sqlite", "framework", "app", "stream", "marked"),
    Choices("sqlite", "own", "pydantic", "keyed", "marked"),
    Choices("postgres", "own", "schemas", "sql", "marked"),
    Choices("postgres", "framework", "schemas", "keyed", "marked"),
    Choices("mysql", "own", "schemas", "stream", "marked"),
]


@pytest.mark.slow
@pytest.mark.parametrize("chosen", TEAMS, ids=str)
def test_marked_values_are_erased_without_encryption(team_with, chosen):
    team = team_with(chosen)
    first, *others = map(team.store.stream_id, range(3))
    team.passes_after_advice(f"forget {first} --overwrite --yes")
    team.holds(overwritten(HISTORY, {0}))

    team.passes(f"forget {' '.join(others)} --overwrite --yes")
    team.holds(overwritten(HISTORY, {0, 1, 2}))
    assert not canaries_in(repr(team.store.contents()).encode())
    team.passes("replay")
    with pytest.raises(WorkbenchError, match="cannot be undone"):
        team.run("rollback --yes")
