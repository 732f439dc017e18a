"""The past at any moment."""

import shutil

import builder
import pytest
from support import closed, codes, event, make_store, passed, states_in, wb

from workbench import reports
from workbench.commands.compare import compare
from workbench.errors import WorkbenchError

pytestmark = pytest.mark.slow

FILES = {
    "schemas/Deposited/v1.json": closed(cents="integer"),
    "schemas/Started/v1.json": closed(cents="integer"),
    "schemas/Finished/v1.json": closed(),
    "upcasters/steps.py": """
        from workbench import merge

        @merge(["Started.v1", "Finished.v1"], into="Deposited.v1")
        def deposited(started, finished):
            return started
        """,
    "projections/views.py": """
        from workbench import Projection

        balance = Projection("balance", int)
        balance.on("Deposited")(lambda cents, event: cents + event.data["cents"])
        total = Projection("total", int, key=lambda event: "all")
        total.on("Deposited")(lambda cents, event: cents + event.data["cents"])
        """,
    "production.csv": "key,state\na,10101\nb,1010\n",
}
LOG = [
    ("a", "Deposited.v1", {"cents": 1}, "01T12"),
    ("b", "Deposited.v1", {"cents": 10}, "02T12"),
    ("a", "Deposited.v1", {"cents": 100}, "05T12"),
    ("b", "Started.v1", {"cents": 1000}, "06T12"),
    ("b", "Finished.v1", {}, "07T12"),
    ("a", "Deposited.v1", {"cents": 10000}, "03T12"),  # backdated
]


def bank(root, store=None):
    root.mkdir(exist_ok=True)
    store = store or str(root / "events.db")
    make_store(store, [event(*row, recorded_at=f"2024-03-{time}:00:00+00:00") for *row, time in LOG])
    config = f"store = '{store}'\n[oracles.balance]\nfile = 'production.csv'\n"
    return builder.ProjectFolder(root, store).write(FILES | {"workbench.toml": config})


def states_at(project, until, **options):
    file = project.root / "states.jsonl"
    report = passed(builder.replay(project, until=until, states=file, **options))
    assert "Production was not asked" in report.summary
    return states_in(file, "balance") | states_in(file, "total")


def test_a_replay_ends_at_a_day_a_time_or_a_position(tmp_path, every_engine):
    project = bank(tmp_path, every_engine)
    assert states_at(project, "2024-03-02", workers=1) == {"a": 1, "b": 10, "all": 11}
    assert states_at(project, "2024-03-02T13:00+01:00") == {"a": 1, "b": 10, "all": 11}
    assert states_at(project, "2024-03-02 11:59:59") == {"a": 1, "all": 1}
    assert states_at(project, "4", workers=1) == {"a": 101, "b": 10, "all": 111}  # in the midst of a merge
    assert states_at(project, "2024-03-06") == {"a": 10101, "b": 10, "all": 10111}
    assert states_at(project, "99") == {"a": 10101, "b": 1010, "all": 11111}
    assert codes(builder.replay(project, until="2023-01-01")) == ["nothing-checked"]


def test_a_stream_has_no_hole_in_the_past(tmp_path):
    project = bank(tmp_path)
    assert states_at(project, "2024-03-04")["a"] == 1
    assert builder.replay(project, until="2024-03-04").counts["events_backdated"] == 1


def test_explain_and_compare_end_there_too(tmp_path):
    project = bank(tmp_path / "new")
    explained = wb(project.root, "explain", "a", "--until", "2024-03-02", format="text")
    assert "2024-03-01 12:00:00 UTC" in explained.out
    assert "final balance 1" in " ".join(explained.out.split())
    assert "by 2 events" in passed(builder.explain(project, "all", until="2")).summary

    base = shutil.copytree(project.root, tmp_path / "old")
    project.edit("upcasters/steps.py", "return started", 'return {"cents": 0}')
    passed(compare(project.load(), str(base), until="2024-03-06"))
    assert "1010" in reports.render(compare(project.load(), str(base), until="2024-03-07"), "json")


def test_a_file_from_that_time_is_the_oracle(tmp_path):
    project = bank(tmp_path)
    then = tmp_path / "then.csv"
    then.write_text("projection,key,state\nbalance,a,1\nbalance,b,10\n")
    assert passed(builder.replay(project, against=then, until="2024-03-02")).counts["states_compared"] == 2
    assert codes(builder.replay(project, against=then, until="2024-03-05")) == ["oracle-mismatch"]


def test_a_time_that_cannot_be_read_is_an_error(tmp_path):
    project = bank(tmp_path)
    with pytest.raises(WorkbenchError, match="a day such as"):
        builder.replay(project, until="last Tuesday")
    log = tmp_path / "log.jsonl"
    log.write_text('{"stream_id": "a", "type": "Deposited", "version": 1, "data": {"cents": 1}}\n')
    with pytest.raises(WorkbenchError, match="has no time"):
        builder.replay(builder.load(tmp_path, log), until="2024-03-02")
