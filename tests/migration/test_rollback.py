"""A rollback has no dead end, and revives nothing that was erased."""

import builder
import pytest
from samples import MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING
from support import append, codes, dump, event, only_finding, outline, passed, sql, tables, write

ERASED_WITH_A_DROP = [PLAIN_LOG[0], event("a", "Ping.v1", {}), event("b", "Ping.v1", {}), PLAIN_LOG[4]]


@pytest.mark.parametrize(
    ("files", "log"),
    [(ONE_TO_ONE, PLAIN_LOG), (RENUMBERING, MIXED_LOG), (RENUMBERING, ERASED_WITH_A_DROP)],
    ids=["one-to-one", "renumbering", "only a drop"],
)
def test_an_erased_stream_stays_erased(tmp_path, database, files, log):
    builder.make(tmp_path, files, log, database)
    others = [it for it in outline(database) if " a#" not in it]
    passed(builder.migrate(tmp_path, offline=True))
    sql(database, "DELETE FROM events WHERE stream_id = 'a'")
    assert codes(builder.rollback(tmp_path, offline=True)) == ["changed-since-migration"]
    assert "changed or deleted since" in passed(builder.rollback(tmp_path, offline=True, keep_changes=True)).summary
    assert (outline(database), tables(database)) == (others, ["events", "wb_history"])


@pytest.mark.parametrize(("files", "log"), [(ONE_TO_ONE, PLAIN_LOG), (RENUMBERING, MIXED_LOG)])
def test_a_flag_that_was_set_since_is_kept(tmp_path, database, files, log):
    builder.make(tmp_path, files, log, database)
    sql(database, "ALTER TABLE events ADD sent integer DEFAULT 0")
    before = outline(database)
    passed(builder.migrate(tmp_path, offline=True))
    sql(database, "UPDATE events SET sent = 1")
    if files is RENUMBERING:  # events that it removed have only their old value
        assert 'ignore = ["sent"]' in only_finding(builder.rollback(tmp_path, offline=True, keep_changes=True)).message
        write(tmp_path, {"workbench.toml": f"store = '{database}'\n[layout]\nignore = ['sent']"})
    passed(builder.rollback(tmp_path, offline=True, keep_changes=True))
    assert outline(database) == before
    assert sql(database, "SELECT DISTINCT sent FROM events WHERE type = 'Paid'") == [(1,)]


def test_a_part_that_was_erased_does_not_come_back_with_its_original(tmp_path):
    store = builder.make(tmp_path, RENUMBERING, MIXED_LOG)
    passed(builder.migrate(tmp_path, offline=True))
    sql(store, "DELETE FROM events WHERE position = 2")
    before = dump(store)
    assert codes(builder.rollback(tmp_path, offline=True, keep_changes=True)) == ["changed-since-migration"]
    assert dump(store) == before
    passed(builder.prune(tmp_path))


def test_an_event_at_a_position_that_was_given_out_again_is_renumbered(tmp_path):
    store = builder.make(tmp_path, RENUMBERING, [MIXED_LOG[0], {**PLAIN_LOG[4], "position": 9}])
    passed(builder.migrate(tmp_path, offline=True))
    sql(store, "DELETE FROM events WHERE position = 9")
    append(store, "a", "Refunded.v1", {"cents": 1})
    passed(builder.rollback(tmp_path, offline=True))
    assert outline(store) == ["1 a#1 Started.v1", "3 a#2 Refunded.v1"]


def test_a_rollback_that_a_new_constraint_has_stopped_does_not_bar_pruning(tmp_path, postgres):
    builder.make(tmp_path, store=postgres)
    passed(builder.migrate(tmp_path))
    sql(postgres, "ALTER TABLE events ADD CONSTRAINT only_new CHECK (type <> 'Took')")
    finding = only_finding(builder.rollback(tmp_path))
    assert finding.code == "no-way-back"
    assert "only_new" in finding.message
    passed(builder.prune(tmp_path))
    assert "Nothing to migrate" in builder.migrate(tmp_path).summary


def test_a_reader_with_a_row_for_each_event_is_moved_and_restored(tmp_path, database):
    config = "[layout]\ncheckpoints = [{ table = 'seen', position = 'at' }]"
    builder.make(tmp_path, RENUMBERING, [it for it in MIXED_LOG if it["stream_id"] != "a"], database, config)
    sql(database, "CREATE TABLE seen (name text, at bigint, PRIMARY KEY (name, at))")
    sql(database, "INSERT INTO seen SELECT 'mail', position FROM events", "INSERT INTO seen VALUES ('slow', 3)")
    before = dump(database, "seen")
    passed(builder.migrate(tmp_path, offline=True))
    assert sql(database, "SELECT * FROM seen ORDER BY 1, 2") == [("mail", 2), ("mail", 3), ("slow", 3)]
    passed(builder.rollback(tmp_path, offline=True))
    assert dump(database, "seen") == before


def test_a_tombstone_does_not_bring_a_dropped_event_back(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, ERASED_WITH_A_DROP, database)
    passed(builder.migrate(tmp_path, offline=True))
    sql(database, "DELETE FROM events WHERE stream_id = 'a'")
    append(database, "a", "Refunded.v1", {"cents": 1})
    assert codes(builder.rollback(tmp_path, offline=True)) == ["changed-since-migration"]
    passed(builder.rollback(tmp_path, offline=True, keep_changes=True))
    assert [it.split()[1:] for it in outline(database) if " a#" in it] == [["a#1", "Refunded.v1"]]


def test_a_dropped_event_does_not_come_back_into_an_archived_stream(tmp_path):
    store = builder.make(tmp_path, RENUMBERING, ERASED_WITH_A_DROP, config="[layout]\narchived = 'archived'")
    sql(store, "ALTER TABLE events ADD archived integer")
    passed(builder.migrate(tmp_path, offline=True))
    sql(store, "UPDATE events SET archived = 1 WHERE stream_id = 'a'")
    assert codes(builder.rollback(tmp_path, offline=True)) == ["changed-since-migration"]


@pytest.mark.parametrize(("files", "log"), [(ONE_TO_ONE, PLAIN_LOG), (RENUMBERING, MIXED_LOG)])
def test_originals_go_back_into_a_column_whose_type_has_changed(tmp_path, postgres, files, log):
    builder.make(tmp_path, files, log, postgres)
    sql(postgres, "ALTER TABLE events ALTER data TYPE text")
    before = sql(postgres, "SELECT CAST(data AS jsonb) FROM events ORDER BY position")
    passed(builder.migrate(tmp_path, offline=True))
    sql(postgres, "ALTER TABLE events ALTER data TYPE jsonb USING CAST(data AS jsonb)")
    passed(builder.rollback(tmp_path, offline=True))
    assert sql(postgres, "SELECT data FROM events ORDER BY position") == before


@pytest.mark.parametrize("erased", [True, False])
def test_a_stream_of_which_only_the_head_was_left_can_be_erased(tmp_path, every_engine, erased):
    config = '[layout]\nheads = [{table = "heads", stream_id = "id", sequence = "last"}]'
    log = [event("a", "Paid.v1", {"euros": 1}), event("p", "Ping.v1", {}), event("q", "Ping.v1", {})]
    store = builder.make(tmp_path, RENUMBERING, log, every_engine, config)
    sql(store, "CREATE TABLE heads (id text, last integer)", "INSERT INTO heads VALUES ('a', 1), ('p', 1)")
    passed(builder.migrate(tmp_path, offline=True))
    if erased:
        sql(store, "DELETE FROM heads WHERE id = 'p'")
        assert codes(builder.rollback(tmp_path, offline=True)) == ["changed-since-migration"]
    passed(builder.rollback(tmp_path, offline=True, keep_changes=erased))
    assert sorted(it for (it,) in sql(store, "SELECT stream_id FROM events")) == list("aq" if erased else "apq")
