"""What an application loads, and retiring, with the other features of a team."""

import subprocess
import sys

import builder
import pytest
from hypothesis import find
from samples import ONE_TO_ONE
from support import closed, event, passed, write
from together.choices import Choices

import workbench
from workbench import Event
from workbench.testing import assert_sound, payloads

pytestmark = pytest.mark.slow

PAID = {
    "schemas/Paid/v1.json": closed(euros="integer"),
    "schemas/Paid/v2.json": closed(cents="integer"),
}
STEP = {
    "upcasters/paid.py": """
        from workbench import upcast

        @upcast("Paid.v1", to="Paid.v2", down=lambda data: {"euros": data["cents"] // 100})
        def in_cents(data):
            return {"cents": data["euros"] * 100}
    """
}


@pytest.mark.parametrize(
    "choices", [Choices(change="merge", personal="marked"), Choices(events="pydantic", change="split")], ids=str
)
def test_unused_versions_go_once_nothing_can_bring_them_back(team_with, choices):
    team = team_with(choices)
    team.release(is_changed=True)
    team.passes("lock")
    assert "is still stored" in team.passes("lock --retire unused").notes[0]
    team.passes("migrate --offline --yes")
    assert "Run `wb prune`" in team.passes("lock --retire unused").notes[0]
    team.passes("prune --yes")
    report = team.passes("lock --retire unused")
    assert report.counts["retired"]
    assert "must stay" not in report.summary
    assert team.passes("lock --retire unused").counts["retired"] == 0


def test_a_version_that_may_still_be_written_is_not_unused(tmp_path):
    files = {"schemas/Paid/v1.json": PAID["schemas/Paid/v1.json"], "schemas/Seen/v1.json": closed()}
    builder.make(tmp_path, files, [event("a", "Seen.v1", {})])
    passed(builder.lock(tmp_path))
    write(tmp_path, PAID | STEP)
    assert "its step was not released" in passed(builder.lock(tmp_path, ["unused"])).notes[0]
    write(tmp_path, {"workbench.toml": "store = 'events.db'\nwrites = ['Paid.v1']"})
    assert passed(builder.lock(tmp_path, ["unused"])).notes == ["Paid.v1 is still written, as `writes` says."]


def test_the_tolerant_reader_keeps_models(tmp_path):
    models = """
        import pydantic

        class Paid(pydantic.BaseModel):
            cents: int
    """
    write(tmp_path, PAID | STEP | {"tolerated.py": models, "workbench.toml": "models = 'tolerated'"})
    stored = [
        Event("a", "Paid", {"euros": 1}, 1),
        Event("a", "Paid", {"cents": 2, "new": 1}, 2),
        Event("a", "Paid", {"cents": "many"}, 2),
        Event("a", "Paid", {"cents": 3}, 3),
    ]
    models = [read.model for read in workbench.load(tmp_path, validate=False).upcast(stored)]
    assert [model and model.cents for model in models] == [100, 2, None, None]


def test_the_helpers_for_tests_take_a_loaded_project(tmp_path):
    project = workbench.load(write(tmp_path, PAID | STEP | {"workbench.toml": ""}))
    assert find(payloads("Paid.v1", project), lambda payload: True).keys() == {"euros"}
    assert_sound(project=project, examples=5)


def test_reading_imports_nothing_of_the_commands(tmp_path):
    code = "import sys, workbench; workbench.load('.').upcast([]); print(*sys.modules)"
    write(tmp_path, ONE_TO_ONE)
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert set(done.stdout.split()).isdisjoint({"workbench.project", "workbench.guard", "sqlalchemy"})
