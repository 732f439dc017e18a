"""What only the application's own mapper can say."""

import pytest
from support import codes, write
from together.choices import Choices

pytestmark = pytest.mark.slow


def test_a_migration_must_give_what_the_application_loads(team_with):
    team = team_with(Choices(layout="framework", events="app"))
    team.release(is_changed=True)
    config = (team.root / "workbench.toml").read_text()
    write(team.root, {"workbench.toml": f"{config}version = ''\n"})  # so no `class_version` is written
    assert codes(team.run("migrate --yes")) == ["app-cannot-load"]
