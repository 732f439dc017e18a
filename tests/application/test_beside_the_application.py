"""`wb` on an application's read path, and installed beside its Alembic and its tests."""

import os
import subprocess
import sys
from datetime import datetime

import builder
import pytest
from samples import ONE_TO_ONE
from support import closed, event, outline, passed, sql, wb, write

import workbench
from workbench import Event

PAID = {
    "workbench.toml": "store = 'events.db'",
    "schemas/Paid/v1.json": closed(euros="integer"),
    "schemas/Paid/v2.json": closed(cents="integer"),
    "upcasters/paid.py": """
        from workbench import upcast
        in_cents = upcast("Paid.v1", to="Paid.v2")(lambda data: {"cents": data["euros"] * 100})
    """,
}


def test_an_installed_package_loads_and_leaves_the_path_alone(tmp_path, monkeypatch):
    step = PAID["upcasters/paid.py"].replace("* 100", "* CENTS") + "    from .. import CENTS\n"
    write(tmp_path / "lib/own_shop", PAID | {"__init__.py": "CENTS = 100", "upcasters/paid.py": step})
    monkeypatch.syspath_prepend(tmp_path / "lib")
    path = list(sys.path)
    for where in ("own_shop", write(tmp_path / "plain", PAID)):
        assert [it.data for it in workbench.load(where).upcast([Event("a", "Paid", {"euros": 1})])] == [{"cents": 100}]
    assert sys.path == path


def test_without_validation_newer_events_pass(tmp_path):
    project = workbench.load(write(tmp_path, ONE_TO_ONE), validate=False)
    stored = [
        Event("a", "Opened", {"currency": "CHF", "new": 1}, 1),
        Event("a", "Paid", {"euros": 1, "new": 1}, 1),
        Event("a", "Paid", {"later": 1}, 99),
    ]
    assert [(it.version, it.data) for it in project.upcast(stored)][1:] == [
        (3, {"cents": 100, "currency": "CHF", "new": 1}),
        (99, {"later": 1}),
    ]


@pytest.mark.parametrize("validate", [True, False])
def test_only_the_accepted_event_is_skipped_at_run_time(tmp_path, validate):
    builder.make(tmp_path, PAID, [event("a", "Paid.v1", {"euro": 1}), event("a", "Paid.v1", {"euros": 2})])
    passed(builder.accept(tmp_path))
    project, at = workbench.load(tmp_path, validate=validate), datetime.fromisoformat("2024-01-01T12:00:00Z")
    stored = [Event("a", "Paid", data, 1, recorded_at=at) for data in ({"euro": 1}, {"euros": 2}, {"euro": 3})]
    read = project.upcast(stored)
    assert next(read).data == {"cents": 200}
    with pytest.raises(workbench.Fault):
        next(read)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.13.0", "1.18.5"])
def test_revisions_run_on_an_older_alembic(tmp_path, release):
    install = ["-m", "pip", "-q", "install", "--no-deps", "--target", tmp_path / "older", f"alembic=={release}"]
    subprocess.run([sys.executable, *install], check=True)
    root, env = tmp_path / "project", {"PYTHONPATH": str(tmp_path / "older")}
    root.mkdir()
    store = builder.make(root, PAID, [event("a", "Paid.v1", {"euros": 1})])
    passed(builder.lock(root))
    assert wb(root, "revision", "--readers-deployed", env=env).status == 0
    code = (file := root / "migrations/env.py").read_text()
    file.write_text(
        code.replace("transaction_per", "target_metadata=__import__('sqlalchemy').MetaData(), transaction_per")
    )
    env["PYTHONPATH"] += os.pathsep + os.environ.get("PYTHONPATH", "")
    for arguments in (["upgrade", "head"], ["revision", "--autogenerate", "--rev-id", "auto"]):
        subprocess.run([sys.executable, "-m", "alembic", *arguments], cwd=root, env=os.environ | env, check=True)
    assert outline(store) == ["1 a#1 Paid.v2"]
    assert "wb_" not in next(root.glob("migrations/versions/auto*.py")).read_text()


@pytest.mark.slow
def test_the_plugin_leaves_the_applications_modules_to_its_own_tests(tmp_path):
    files = {
        "upcasters/uses.py": "import own_app",
        "own_app.py": "import sqlite3\ndb = sqlite3.connect('own.db')",
        "test_own.py": "def test_it():\n    import own_app\n    own_app.db.execute('INSERT INTO t VALUES (1)')",
    }
    sql(write(tmp_path, PAID | files) / "own.db", "CREATE TABLE t (n)")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout


@pytest.mark.slow
def test_an_applications_own_event_classes_are_loaded_by_its_mapper(tmp_path):
    app = """
        from uuid import UUID
        import msgspec
        from eventsourcing.application import Application
        from eventsourcing.persistence import Mapper, StoredEvent
        from eventsourcing.utils import get_topic, resolve_topic

        class Billed(msgspec.Struct):
            originator_id: UUID
            originator_version: int
            cents: int

        class Own(Mapper):
            def to_stored_event(self, it):
                return StoredEvent(it.originator_id, 1, get_topic(type(it)), msgspec.json.encode(it))

            def to_domain_event(self, row):
                return msgspec.json.decode(row.state, type=resolve_topic(row.topic))

        class Bills(Application):
            env = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "events.db"}

            def construct_mapper(self):
                return self.factory.mapper(self.construct_transcoder(), mapper_class=Own)
    """
    folder = builder.ProjectFolder(tmp_path).write(
        {"bills.py": app, "workbench.toml": "store = 'events.db'\napp = 'bills:Bills'"}
    )
    subprocess.run(
        [sys.executable, "-Bc", "from bills import *; Bills().save(Billed(UUID(int=1), 1, 5))"],
        cwd=tmp_path,
        check=True,
    )
    assert wb(tmp_path, "replay").status == 0
    assert wb(folder.edit("bills.py", "cents:", "gross:").root, "replay").codes == ["model-rejects"]
    assert "no event class" in wb(folder.edit("bills.py", "originator_version: int", "").root, "replay").err
