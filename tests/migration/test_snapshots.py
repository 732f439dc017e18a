"""Snapshots migrate with their steps, or are deleted, and a rollback restores them."""

import json

import builder
import pytest
from samples import MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING
from support import closed, codes, dump, passed, sql, tables

CONFIG = "[layout]\nsnapshots = [{ table = 'saved', stream_id = 'id', sequence = 'at', state = 'body', type = 'name' }]"
STEPS = {
    "schemas/Total/v1.json": closed(euros="integer"),
    "schemas/Total/v2.json": closed(cents="integer"),
    "upcasters/total.py": """
        from workbench import upcast
        total = upcast("Total.v1", to="Total.v2", assume=lambda data: data["euros"] >= 0)(
            lambda data: {"cents": data["euros"] * 100}
        )
    """,
}


def with_snapshots(root, store, files=ONE_TO_ONE, log=PLAIN_LOG):
    builder.make(root, files | STEPS, log, store, CONFIG)
    sql(
        store,
        "CREATE TABLE saved (id text, at integer, name text, body jsonb, PRIMARY KEY (id, at))",
        """INSERT INTO saved VALUES ('a', 1, 'Total', '{"euros": 1}'), ('b', 1, 'Total', '{"euros": -1}'),
        ('b', 2, 'Total', '{"cents": 5}')""",
    )
    return dump(store, "saved")


def bodies(store):
    return [json.loads(text) for (text,) in sql(store, "SELECT CAST(body AS text) FROM saved ORDER BY id, at")]


@pytest.mark.parametrize(
    ("files", "log"),
    [(ONE_TO_ONE, PLAIN_LOG), (RENUMBERING, MIXED_LOG), (ONE_TO_ONE, [PLAIN_LOG[0], PLAIN_LOG[4], PLAIN_LOG[4]])],
    ids=["one-to-one", "renumbering", "no old event"],
)
def test_old_snapshots_are_upcast_or_deleted_and_then_restored(tmp_path, database, files, log):
    before = with_snapshots(tmp_path, database, files, log)
    counts = passed(builder.migrate(tmp_path, offline=True)).counts
    assert (counts["snapshots_upcast"], counts["snapshots_discarded"]) == (1, 1)
    assert bodies(database) == [{"cents": 100}, {"cents": 5}]
    assert "Nothing to migrate" in builder.migrate(tmp_path).summary
    passed(builder.rollback(tmp_path, offline=True))
    assert (dump(database, "saved"), tables(database)) == (before, ["events", "saved", "wb_history"])


def test_a_snapshot_that_was_erased_since_is_not_restored(tmp_path, database):
    with_snapshots(tmp_path, database)
    passed(builder.migrate(tmp_path))
    sql(database, """UPDATE saved SET body = '{"cents": 0}' WHERE id = 'a'""")
    sql(database, "DELETE FROM events WHERE stream_id = 'b'", "DELETE FROM saved WHERE id = 'b'")
    passed(builder.rollback(tmp_path, keep_changes=True))
    assert bodies(database) == [{"cents": 0}]


def test_a_snapshot_is_not_deleted_where_its_events_are_gone(tmp_path):
    store = str(tmp_path / "events.db")
    with_snapshots(tmp_path, store)
    sql(store, "DELETE FROM events WHERE stream_id = 'b' AND sequence = 1")
    assert codes(builder.migrate(tmp_path)) == ["snapshot-needed"]


def test_pruning_deletes_saved_snapshots_too(tmp_path):
    with_snapshots(tmp_path, store := str(tmp_path / "events.db"))
    passed(builder.migrate(tmp_path))
    passed(builder.prune(tmp_path))
    assert tables(store) == ["events", "saved", "wb_history"]
