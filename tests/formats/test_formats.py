"""What an earlier release stored still opens. Each numbered folder is a project as that release left it: its lock,
accepted and recording files, and dumps of its store, with saved originals, and of its throw-away key store. A later
folder holds only the files that differ from the first one's."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import builder
import pytest
from samples import MIXED_LOG
from support import codes, outline, passed, sql, write
from together import clinic
from together.layouts import Emmett, Own
from together.test_lookups import shop

from workbench import WorkbenchError
from workbench.privacy.keys import KeyStore
from workbench.privacy.vault import Vault


@pytest.mark.parametrize("sample", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda it: it.name)
def test_it_opens_whole(tmp_path, sample):
    root = shutil.copytree(sample.with_name("1"), tmp_path / "project")
    shutil.copytree(sample, root, dirs_exist_ok=True)
    for name in ("events", "keys"):
        with closing(sqlite3.connect(root / f"{name}.db")) as db:
            db.executescript((root / f"{name}.sql").read_text())
    states = (root / "states.jsonl").read_text()
    assert builder.states(root) == states
    counts = builder.replay(root).counts
    assert (counts["events_skipped"], counts["differences_accepted"]) == (1, 1)
    assert not passed(builder.check_upcasters(root)).notes  # so nothing is missing from the lock
    if (root / "approved").exists():
        assert "Nothing to review" in builder.review(root).summary
    for _ in range(2):
        passed(builder.rollback(root, offline=True))
    kinds = [f"{it['type']}.v{it['version']}" for it in MIXED_LOG]
    assert [row.split()[-1] for row in outline(str(root / "events.db"))][: len(kinds)] == kinds
    assert builder.states(root) == states
    if sample.name != "1":  # a snapshot between the parts of a merge, which the migration had deleted
        assert sql(str(root / "events.db"), "SELECT count(*) FROM snapshots") == [(1,)]


def test_a_repair_that_moved_events_rolls_back(tmp_path):
    store = str(tmp_path / "events.db")
    with closing(sqlite3.connect(store)) as db:
        db.executescript((Path(__file__).parent / "2/repaired.sql").read_text())
    passed(builder.rollback(write(tmp_path, {"workbench.toml": "store = 'events.db'"}), offline=True))
    assert outline(store) == ["1 a#1 T.v1", "2 b#1 T.v1", "3 a#2 T.v1", "4 a#3 T.v1"]


def test_a_lock_with_made_up_rows_opens(tmp_path):
    project = shop(tmp_path)
    shutil.copy(Path(__file__).with_name("lock-3.json"), tmp_path / "workbench.lock")
    passed(builder.check_upcasters(project))
    project.edit("upcasters/steps.py", "// 100", "// 10")
    assert codes(builder.check_upcasters(project)) == ["changed-step"]


def test_a_key_for_a_purpose_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "keys.db")) as db:
        db.executescript((Path(__file__).parent / "2/keys.sql").read_text())
    project = builder.load(write(tmp_path, {"workbench.toml": "keys = 'keys.db'"}))
    assert [it.secret for it in KeyStore(project.config).of("d", "invoice")] == [bytes(range(32))]


def test_a_key_store_remembers_unpruned_originals(tmp_path):
    with closing(sqlite3.connect(tmp_path / "keys.db")) as db:
        db.executescript((Path(__file__).parent / "3/unpruned_keys.sql").read_text(encoding="utf-8"))
    project = builder.load(write(tmp_path, {"workbench.toml": "keys = 'keys.db'"}))
    with pytest.raises(WorkbenchError, match="Run `wb prune` there"):
        Vault(project).forget("ann")


@pytest.mark.parametrize(("name", "layout"), [("own", Own), ("emmett", Emmett)])
def test_the_layout_on_record_is_enough_to_roll_back(tmp_path, name, layout):
    store = layout(str(tmp_path / "events.db"))
    with closing(sqlite3.connect(store.location)) as db:
        db.executescript((Path(__file__).parent / f"3/{name}.sql").read_text(encoding="utf-8"))
    passed(builder.rollback(write(tmp_path, {"workbench.toml": "store = 'events.db'"}), offline=True))
    assert len(store.facts()) == 17
    store.check_dependants()


def test_a_rebuild_rolls_back(tmp_path):
    store = str(tmp_path / "events.db")
    with closing(sqlite3.connect(store)) as db:
        db.executescript((Path(__file__).parent / "3/rebuilt.sql").read_text(encoding="utf-8"))
    passed(builder.rollback(write(tmp_path, {"workbench.toml": "store = 'events.db'"})))
    assert sql(store, "SELECT id, code, place FROM shelves ORDER BY id") == [(10, "a", 2), (20, "b", 1), (30, "x", 3)]
    assert sql(store, "SELECT id FROM books ORDER BY id") == [(41,), (42,), (43,), (45,)]


@pytest.mark.parametrize("sample", ["accepted-1.json", "accepted-2.json"])
def test_accepted_entries_of_a_personal_stream_still_hold(tmp_path, sample):
    bad = clinic.bill("line-7533726") | {"data": '{"amount": 3}'}
    root = clinic.make(tmp_path / "project", str(tmp_path / "events.db"), more_events=[bad])
    shutil.copy(Path(__file__).with_name(sample), root / "workbench.accepted.json")
    against = tmp_path / "production.csv"
    against.write_text("projection,key,paid\nfiles,patient-1,398\nfiles,patient-2,398\nfiles,line-7533726,1\n")
    counts = passed(builder.replay(root, against=against)).counts
    assert (counts["events_skipped"], counts["differences_accepted"]) == (1, 1)
