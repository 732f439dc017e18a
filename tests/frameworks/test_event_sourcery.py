"""The real python-event-sourcery writes, `wb` migrates, and the library reads on without its old classes."""

import builder
import pytest
from frameworks.helpers import dump_tables, installed, python, with_apps
from support import codes, passed, sql, write

pytestmark = pytest.mark.slow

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
    assert builder.init(tmp_path).ok
    before = dump_tables(database, *TABLES)

    assert codes(builder.migrate(tmp_path, offline=True)) == []
    assert sql(database, "SELECT version FROM event_sourcery_streams ORDER BY id") == [(5,), (5,), (None,)]
    assert app(3, "load")["states"] == states
    passed(builder.rollback(tmp_path, offline=True))
    assert dump_tables(database, *TABLES) == before

    assert codes(builder.migrate(tmp_path, offline=True)) == []
    # The projector of the two versioned streams gets their new events, and no other.
    assert app(3, "append") == {"states": {key: it + 100 for key, it in states.items()}, "projected": 200}
    passed(builder.rollback(tmp_path, offline=True))
    assert app(2, "append") == {"states": {key: it + 200 for key, it in states.items()}, "projected": 200}

    columns = "created_at, data, position, tries_left"
    sql(database, f"INSERT INTO event_sourcery_outbox_entries ({columns}) VALUES ('2024-01-01', '{{}}', 1, 3)")
    assert codes(builder.migrate(tmp_path, offline=True)) == ["layout-not-rewritable"]
