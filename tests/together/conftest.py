import shutil

import pytest
from support import unavailable
from together.team import Team


@pytest.fixture
def team_with(request, tmp_path):
    """Makes a team from its choices, with its store and its first release."""

    def make(choices):
        if choices.events == "program" and not shutil.which("node"):
            unavailable("needs Node")
        root = tmp_path / "bank"
        root.mkdir()
        files = {"sqlite": root / "events.db", "file": root / "events.jsonl"}
        location = files[choices.store] if choices.store in files else request.getfixturevalue(choices.store)
        team = Team(root, choices, str(location))
        team.begin()
        return team

    return make
