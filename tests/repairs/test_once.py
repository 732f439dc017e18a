"""A repair gets each event once, and leaves nothing behind that belongs to the stream which an event has left."""

import threading
from contextlib import closing

import builder
import pytest
from samples import ONE_TO_ONE
from support import codes, connect, event, only_finding, passed, sql, write

from workbench import WorkbenchError

LOG = [event(stream, "Refunded.v1", {"cents": 800}) for stream in "aabb"]
HALVE = "event.data['cents'] //= 2"


def made(root, body, store=None, log=LOG, types=("Refunded",)):
    head = f"from workbench import repair\n@repair('fix', types={list(types)})\ndef mend(event):\n    "
    write(root, {"repairs/fix.py": head + body})
    return builder.make(root, ONE_TO_ONE, log, store)


def cents(project, store=None):
    return [payload["cents"] for payload in builder.ProjectFolder(project).payloads(store)]


def test_an_event_that_a_rollback_has_left_repaired_is_not_given_again(tmp_path, database):
    made(tmp_path, HALVE, database)
    passed(builder.repair(tmp_path))
    sql(database, """UPDATE events SET metadata = '{"by": "hand"}' WHERE position = 2""")
    passed(builder.rollback(tmp_path, keep_changes=True))
    assert cents(tmp_path, database) == [800, 400, 800, 800]
    assert "It was not given 1 event" in passed(builder.repair(tmp_path)).summary
    assert cents(tmp_path, database) == [400] * 4


def test_a_copy_knows_which_repairs_have_run(tmp_path):
    made(tmp_path, HALVE)
    passed(builder.repair(tmp_path))
    copy = str(tmp_path / "new.db")
    passed(builder.copy(tmp_path, copy))
    assert "already run" in passed(builder.repair(builder.load(tmp_path, copy))).summary
    assert cents(tmp_path, copy) == [400] * 4


def test_a_renamed_table_is_not_repaired_again(tmp_path):
    store = made(tmp_path, HALVE)
    passed(builder.repair(tmp_path))
    sql(store, "ALTER TABLE events RENAME TO journal")
    write(tmp_path, {"workbench.toml": "store = 'events.db'\n[layout]\ntable = 'journal'"})
    with pytest.raises(WorkbenchError, match="UPDATE wb_history") as raised:
        builder.repair(tmp_path)
    sql(store, str(raised.value).split("`")[1])
    assert "already run" in passed(builder.repair(tmp_path)).summary


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_an_event_in_an_open_transaction_is_waited_for(request, tmp_path, engine):
    store = made(tmp_path, HALVE, request.getfixturevalue(engine))
    with closing(connect(store)) as writer:
        writer.execute("BEGIN")
        columns = "stream_id, sequence, type, version, data"
        writer.execute(f"""INSERT INTO events ({columns}) VALUES ('c', 1, 'Refunded', 1, '{{"cents": 800}}')""")
        with pytest.raises(WorkbenchError, match="1 open transaction"):
            builder.repair(tmp_path, lock_timeout=0.1)
        committing = threading.Timer(0.3, writer.execute, ["COMMIT"])
        committing.start()
        passed(builder.repair(tmp_path))
        committing.join()
    assert cents(tmp_path, store) == [400] * 5


@pytest.mark.parametrize(
    ("values", "is_refused"),
    [("CASE stream_id WHEN 'a' THEN 'Loan' ELSE 'Card' END", True), ("'Loan'", False), ("'x' || position", False)],
)
def test_a_moved_event_leaves_no_column_of_its_old_stream(tmp_path, database, values, is_refused):
    made(tmp_path, "if event.position == 2: event.stream_id = 'b'", database)
    sql(database, "ALTER TABLE events ADD colour text", f"UPDATE events SET colour = {values}")
    assert codes(builder.repair(tmp_path, offline=True)) == ["stale-value"] * is_refused


def test_an_event_that_would_lose_its_context_stops_a_removal(tmp_path):
    log = [event("a", "Opened.v1", {"currency": "CHF"}), event("a", "Paid.v2", {"cents": 1})]
    made(tmp_path, "return []", log=log, types=["Opened"])
    assert only_finding(builder.repair(tmp_path, offline=True)).code == "repair-differs"
    passed(builder.migrate(tmp_path))
    passed(builder.repair(tmp_path, offline=True))


@pytest.mark.parametrize(
    ("change", "table"),
    [
        ("CREATE SCHEMA es; ALTER TABLE events SET SCHEMA es", "es.events"),
        ("ALTER TABLE events RENAME TO journal; CREATE VIEW events AS TABLE journal", "journal"),
    ],
)
def test_a_table_that_has_moved_away_from_its_history_is_not_repaired_again(tmp_path, postgres, change, table):
    made(tmp_path, HALVE, postgres)
    passed(builder.repair(tmp_path))
    sql(postgres, change)
    write(tmp_path, {"workbench.toml": f"store = '{postgres}'\n[layout]\ntable = '{table}'"})
    with pytest.raises(WorkbenchError, match="has run on the table events"):
        builder.repair(tmp_path)


def test_another_spelling_of_the_table_has_the_same_history(tmp_path):
    made(tmp_path, HALVE)
    passed(builder.repair(tmp_path))
    write(tmp_path, {"workbench.toml": "store = 'events.db'\n[layout]\ntable = 'EVENTS'"})
    assert "already run" in passed(builder.repair(tmp_path)).summary


def test_a_store_that_is_half_repaired_is_not_copied(tmp_path):
    store = made(tmp_path, HALVE)
    passed(builder.repair(tmp_path))
    sql(store, "UPDATE wb_history SET state = 'running'")
    with pytest.raises(WorkbenchError, match="was interrupted"):
        builder.copy(tmp_path, tmp_path / "new.db")


def test_a_new_stream_gets_the_head_that_a_foreign_key_asks_for(tmp_path, postgres):
    made(tmp_path, "if event.position == 2: event.stream_id = 'c'", postgres)
    heads = "heads = [{ table = 'streams', stream_id = 'id', sequence = 'n' }]"
    write(tmp_path, {"workbench.toml": f"store = '{postgres}'\n[layout]\n{heads}"})
    sql(
        postgres,
        "CREATE TABLE streams (id text PRIMARY KEY, n int); INSERT INTO streams VALUES ('a', 2), ('b', 2)",
        "ALTER TABLE events ADD FOREIGN KEY (stream_id) REFERENCES streams",
    )
    passed(builder.repair(tmp_path, offline=True))
    assert sql(postgres, "SELECT * FROM streams ORDER BY id") == [("a", 1), ("b", 2), ("c", 1)]
