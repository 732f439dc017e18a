"""The real python-event-sourcery writes, `wb` migrates, and the library reads on without its old classes."""

from frameworks.helpers import dump, installed, python, with_apps
from stores.helpers import migrated, project, roll_back
from support import sql, write

from workbench.inspection.init import init

STEPS = """
from workbench import split, upcast

renamed = upcast("Received.v1", to="Received.v2")(lambda data: {"quantity": data["qty"]})

@split("ReceivedTwice.v1", into=["Received.v2"])
def apart(data):
    return [("Received.v2", {"quantity": data[it]}) for it in ("first", "second")]
"""
TABLES = [f"event_sourcery_{name}" for name in ("events", "streams", "snapshots", "projector_cursors")]


def test_split_with_heads_snapshots_and_cursors(tmp_path, database):
    sqlalchemy = installed(".venv-sqlalchemy-2.0")

    def app(generation, action):
        return python(tmp_path, "stock.py", database, str(generation), action, env={"PYTHONPATH": str(sqlalchemy)})

    with_apps(tmp_path, "stock.py")
    config = f'store = "{database}"\n[layout]\nversion = "{{type}}[V{{version}}]"'
    write(tmp_path, {"workbench.toml": config, "upcasters/stock.py": STEPS})
    app(1, "open")
    states = app(2, "append")["states"]
    assert init(project(tmp_path)).ok
    before = dump(database, *TABLES)

    assert migrated(tmp_path, offline=True) == []
    assert sql(database, "SELECT version FROM event_sourcery_streams ORDER BY id") == [(5,), (5,), (None,)]
    assert app(3, "load")["states"] == states
    roll_back(tmp_path)
    assert dump(database, *TABLES) == before

    assert migrated(tmp_path, offline=True) == []
    # The projector of the two versioned streams gets their new events, and no other.
    assert app(3, "append") == {"states": {key: it + 100 for key, it in states.items()}, "projected": 200}
    roll_back(tmp_path)
    assert app(2, "append") == {"states": {key: it + 200 for key, it in states.items()}, "projected": 200}

    columns = "created_at, data, position, tries_left"
    sql(database, f"INSERT INTO event_sourcery_outbox_entries ({columns}) VALUES ('2024-01-01', '{{}}', 1, 3)")
    assert migrated(tmp_path, offline=True) == ["layout-not-rewritable"]
