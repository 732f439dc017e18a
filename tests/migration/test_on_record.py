"""`rollback`, `prune` and `history` go by the record and by the tables as they are now, and not by the project."""

import shutil
from contextlib import closing

import builder
import pytest
from samples import MIXED_LOG, RENUMBERING
from support import codes, connect, dump, only_finding, outline, passed, sql, tables, write

from workbench import WorkbenchError

LAYOUT = """
[layout]
table = "journal"
data = "payload"
heads = [{ table = "heads", stream_id = "stream", sequence = "last" }]
checkpoints = [{ table = "readers", position = "seen" }]
"""


def everything(store):
    return {name: dump(store, name) for name in tables(store) if not name.startswith("wb_")}


@pytest.fixture
def migrated(tmp_path, database):
    """A renumbered table of the team's own, and all that its database held before."""
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database, LAYOUT)
    sql(
        database,
        "ALTER TABLE events RENAME TO journal",
        "ALTER TABLE journal RENAME COLUMN data TO payload",
        "ALTER TABLE journal ADD actor text",
        "UPDATE journal SET actor = 'clerk ' || stream_id",
        "CREATE TABLE heads AS SELECT stream_id AS stream, max(sequence) AS last FROM journal GROUP BY 1",
        "CREATE TABLE readers AS SELECT 'mail' AS name, 2 AS seen",
    )
    before = everything(database)
    passed(builder.migrate(tmp_path, offline=True))
    assert everything(database)["heads"] != before["heads"]
    return before


def test_a_rollback_needs_no_project(tmp_path, tmp_path_factory, database, migrated):
    shutil.rmtree(tmp_path / "schemas")
    elsewhere = tmp_path_factory.mktemp("empty")
    assert "1 change" in passed(builder.typed(elsewhere, f"history --store {database}")).summary
    passed(builder.typed(elsewhere, f"rollback --store {database} --offline --yes"))
    assert everything(database) == migrated


def test_a_rollback_moves_what_the_configuration_has_forgotten(tmp_path, database, migrated):
    write(tmp_path, {"workbench.toml": f"store = '{database}'\n" + LAYOUT.partition("heads")[0]})
    passed(builder.rollback(tmp_path, offline=True))
    assert everything(database) == migrated


def test_a_reader_that_is_new_must_be_declared_and_then_moves(tmp_path, database, migrated):
    sql(database, "CREATE TABLE exports AS SELECT 4 AS x")
    assert "exports.x" in only_finding(builder.rollback(tmp_path, offline=True)).message
    both = 'position = "seen" }, { table = "exports", position = "x" }'
    builder.ProjectFolder(tmp_path).edit("workbench.toml", 'position = "seen" }', both)
    passed(builder.rollback(tmp_path, offline=True))
    assert sql(database, "SELECT x FROM exports") == [(2,)]


@pytest.mark.parametrize(
    ("change", "undo"),
    [
        ("ALTER TABLE journal RENAME COLUMN payload TO body", "ALTER TABLE journal RENAME COLUMN body TO payload"),
        ("ALTER TABLE journal RENAME COLUMN actor TO who", "ALTER TABLE journal RENAME COLUMN who TO actor"),
        ("ALTER TABLE heads RENAME COLUMN last TO at", "ALTER TABLE heads RENAME COLUMN at TO last"),
        ("ALTER TABLE heads RENAME TO streams", "ALTER TABLE streams RENAME TO heads"),
        ("ALTER TABLE readers RENAME TO followers", "ALTER TABLE followers RENAME TO readers"),
    ],
)
def test_after_a_rename_a_rollback_is_refused_until_that_is_undone(tmp_path, database, migrated, change, undo):
    sql(database, change)
    now = everything(database)
    assert not builder.rollback(tmp_path, offline=True).ok
    assert everything(database) == now
    sql(database, undo)
    passed(builder.rollback(tmp_path, offline=True))
    assert everything(database) == migrated


def test_what_was_dropped_since_needs_nothing_back(tmp_path, database, migrated):
    sql(database, "DROP TABLE readers", "ALTER TABLE journal DROP COLUMN actor")
    passed(builder.rollback(tmp_path, offline=True))
    assert everything(database)["heads"] == migrated["heads"]
    assert len(dump(database, "journal")) == len(MIXED_LOG)


def test_a_trigger_that_is_new_goes_through_the_preflight(tmp_path):
    store = builder.make(tmp_path)
    before = dump(store)
    passed(builder.migrate(tmp_path))
    sql(store, "CREATE TRIGGER frozen BEFORE UPDATE ON events BEGIN SELECT RAISE(ABORT, 'no'); END")
    refusal = builder.rollback(tmp_path)
    assert codes(refusal) == ["trigger-in-the-way"]
    builder.follow_preflight(tmp_path, store, refusal)
    passed(builder.rollback(tmp_path))
    assert dump(store) == before


def test_prune_finishes_for_originals_that_were_dropped_by_hand(tmp_path, database):
    builder.make(tmp_path, store=database)
    passed(builder.migrate(tmp_path))
    sql(database, "DROP TABLE wb_before_1")
    with pytest.raises(WorkbenchError, match="`wb prune`"):
        builder.rollback(tmp_path)
    passed(builder.prune(tmp_path))
    assert tables(database) == ["events", "wb_history"]


def test_prune_deletes_originals_that_the_history_does_not_know(tmp_path, database):
    builder.make(tmp_path, store=database)
    passed(builder.migrate(tmp_path))
    sql(database, "UPDATE wb_history SET state = 'pruned'")
    assert passed(builder.prune(tmp_path)).counts["rows_deleted"] == 4
    assert tables(database) == ["events", "wb_history"]


def test_prune_gives_up_on_a_lock_and_finishes_later(tmp_path, database):
    builder.make(tmp_path, store=database)
    passed(builder.migrate(tmp_path))
    with closing(connect(database)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT * FROM wb_before_1").fetchall()
        with pytest.raises(WorkbenchError) as raised:
            builder.prune(tmp_path, lock_timeout=0.2)
    assert "Run `wb prune` again" in " ".join(raised.value.__notes__)
    passed(builder.prune(tmp_path))
    assert tables(database) == ["events", "wb_history"]


def test_our_tables_belong_to_the_owner_of_the_events(tmp_path, postgres):
    suffix = postgres[-10:]
    owner, first, second, backup = (f"{role}_{suffix}" for role in ("owner", "first", "second", "backup"))
    builder.make(tmp_path, store=postgres)
    sql(
        postgres,
        f"CREATE ROLE {owner}; GRANT CREATE ON SCHEMA public TO {owner}; ALTER TABLE events OWNER TO {owner}",
        f"CREATE ROLE {first} LOGIN IN ROLE {owner}; CREATE ROLE {second} LOGIN IN ROLE {owner}",
        f"CREATE ROLE {backup} LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {backup}",
    )
    before = dump(postgres)

    def url_of(role):
        return postgres.replace("postgres@", f"{role}@")

    passed(builder.migrate(builder.load(tmp_path, url_of(first))))
    assert sql(postgres, "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'public'") == [(owner,)]
    assert all(dump(url_of(backup), table) for table in tables(postgres))
    passed(builder.rollback(builder.load(tmp_path, url_of(second))))
    assert dump(postgres) == before


@pytest.mark.parametrize(
    ("engine", "change"),
    [
        ("mysql", "ALTER TABLE events MODIFY recorded_at datetime(3)"),
        ("postgres", "ALTER TABLE events ALTER id TYPE uuid USING CAST(id AS uuid), ALTER version TYPE text"),
    ],
)
def test_a_new_type_that_changes_no_value_does_not_bar_a_rollback(request, tmp_path, engine, change):
    store = builder.make(tmp_path, RENUMBERING, MIXED_LOG, request.getfixturevalue(engine), "layout.event_id = 'id'")
    sql(store, "ALTER TABLE events ADD id text", "UPDATE events SET id = md5(CAST(position AS text))")
    before = outline(store)
    passed(builder.migrate(tmp_path, offline=True))
    sql(store, change)
    passed(builder.rollback(tmp_path, offline=True))
    assert outline(store) == before


def test_a_column_whose_originals_no_longer_fit_is_named(tmp_path, postgres):
    builder.make(tmp_path, store=postgres)
    sql(postgres, "ALTER TABLE events ADD source text DEFAULT 'web'")
    passed(builder.migrate(tmp_path))
    sql(postgres, "ALTER TABLE events DROP source", "ALTER TABLE events ADD source integer")
    assert "events.source" in only_finding(builder.rollback(tmp_path)).message
    sql(postgres, "ALTER TABLE wb_before_1 DROP source")
    passed(builder.rollback(tmp_path))


def test_what_is_left_of_another_event_table_is_named(tmp_path):
    store = builder.make(tmp_path)
    sql(store, "CREATE TABLE second AS SELECT * FROM events")
    for table in ("second", "events"):
        write(tmp_path, {"workbench.toml": f"store = 'events.db'\nlayout.table = '{table}'"})
        passed(builder.migrate(tmp_path))
    passed(builder.rollback(tmp_path))
    assert "those of second" in passed(builder.rollback(tmp_path)).summary
    assert "remain in wb_before_1" in passed(builder.prune(tmp_path)).summary


def test_without_the_project_no_stream_is_named(tmp_path, tmp_path_factory):
    store = builder.make(tmp_path)
    passed(builder.migrate(tmp_path))
    sql(store, "UPDATE events SET recorded_at = NULL WHERE position = 2")
    finding = only_finding(builder.typed(tmp_path_factory.mktemp("empty"), f"rollback --store {store} --yes"))
    assert "in recorded_at" in finding.message
    assert finding.examples == [{"position": 2, "sequence": 1}]
