"""Rewriting tables that have lived a little: other types, constraints, roles and schemas."""

import uuid

import builder
import pytest
from samples import FLAGS, MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING
from support import append, closed, codes, dump, event, only_finding, passed, sql, write

from workbench.errors import WorkbenchError

NINE_OPENED = [event("a", "Opened.v1", {"currency": it}) for it in ["old"] * 8 + ["new"]]


def loose_table(root, store, files, events, config="", more="", **types):
    """The default columns, with these types and no constraints but `more`."""
    builder.make(root, files, events, store, config)
    columns = {"position": "int", "stream_id": "text", "sequence": "int", "type": "text", "version": "int"}
    columns |= {"data": "text", "metadata": "text", "recorded_at": "text", **types}
    sql(
        store,
        "ALTER TABLE events RENAME TO old",
        f"CREATE TABLE events ({', '.join(f'{name} {type}' for name, type in columns.items())}{more})",
        "INSERT INTO events SELECT * FROM old",
        "DROP TABLE old",
    )


def as_role(root, postgres, *grants):
    role = f"role_{uuid.uuid4().hex}"
    sql(postgres, f"CREATE ROLE {role} LOGIN", *(f"GRANT {grant} TO {role}" for grant in grants))
    return role, write(root, {"workbench.toml": f"store = '{postgres.replace('postgres@', f'{role}@')}'"})


def test_a_rollback_keeps_what_a_later_column_holds(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG[:5:4] + MIXED_LOG[3:4], database)
    passed(builder.migrate(tmp_path, offline=True))
    append(database, "a", "Refunded.v1", {"cents": 1})
    sql(database, "ALTER TABLE events ADD note text NOT NULL DEFAULT 'none'", "UPDATE events SET note = type")
    passed(builder.rollback(tmp_path, offline=True))
    notes = sql(database, "SELECT type, note FROM events ORDER BY position")
    assert notes == [("Started", "Opened"), ("Ping", "none"), ("Paid", "Paid"), ("Refunded", "Refunded")]


def test_a_constraint_that_replaces_rows_never_gets_to(tmp_path):
    store = str(tmp_path / "events.db")
    loose_table(tmp_path, store, ONE_TO_ONE, PLAIN_LOG, more=", UNIQUE (stream_id, type, data) ON CONFLICT REPLACE")
    passed(builder.migrate(tmp_path))
    sql(store, """INSERT INTO events VALUES (7, 'a', 5, 'Took', 1, '{"cents": 30}', NULL, NULL)""")
    assert "UNIQUE" in only_finding(builder.rollback(tmp_path)).message
    assert len(dump(store)) == 7


@pytest.mark.parametrize("type", ["numeric(19)", "counter"])
def test_numbers_of_any_type_keep_their_order(tmp_path, postgres, type):
    sql(postgres, "CREATE DOMAIN counter AS bigint")
    log = [*NINE_OPENED, event("a", "Paid.v1", {"euros": 1}), event("a", "Ping.v1", {})]
    loose_table(tmp_path, postgres, RENUMBERING, log, position=type, sequence=type)
    before = dump(postgres)
    passed(builder.copy(tmp_path, str(tmp_path / "copy.db")))
    passed(builder.migrate(tmp_path, offline=True))
    assert "new" in sql(postgres, "SELECT data FROM events WHERE type = 'Paid'")[0][0]
    passed(builder.rollback(tmp_path, offline=True))
    assert dump(postgres) == before


def test_a_rehearsal_keeps_the_order_of_decimals(tmp_path, postgres):
    config = "[layout]\nposition = ''\nsequence = ''\norder = ['position']"
    log = [*NINE_OPENED, event("a", "Paid.v1", {"euros": 1})]
    loose_table(tmp_path, postgres, ONE_TO_ONE, log, config, position="numeric")
    passed(builder.migrate(tmp_path))
    assert "new" in sql(postgres, "SELECT data FROM events WHERE type = 'Paid'")[0][0]


@pytest.mark.parametrize("column", ["position", "sequence"])
def test_numbers_that_are_text_are_refused(tmp_path, database, column):
    loose_table(tmp_path, database, ONE_TO_ONE, PLAIN_LOG, **{column: "text"})
    with pytest.raises(WorkbenchError, match=f"events.{column} does not hold whole numbers"):
        builder.verify(tmp_path)


def test_an_event_without_a_position_is_not_overlooked(tmp_path, database):
    loose_table(tmp_path, database, ONE_TO_ONE, PLAIN_LOG)
    sql(database, "UPDATE events SET position = NULL WHERE position = 6")
    with pytest.raises(WorkbenchError, match="is null"):
        builder.copy(tmp_path, str(tmp_path / "copy.db"))


def test_positions_that_repeat_are_not_renumbered(tmp_path, database):
    loose_table(tmp_path, database, RENUMBERING, MIXED_LOG, more=", UNIQUE (stream_id, sequence)")
    sql(database, "UPDATE events SET position = 3 WHERE position = 4")
    assert codes(builder.migrate(tmp_path, offline=True)) == ["no-position"]
    passed(builder.migrate(tmp_path, only=["Paid"]))


def test_a_stream_that_is_spelt_in_two_ways_is_not_read_as_two(tmp_path):
    store = str(tmp_path / "events.db")
    loose_table(tmp_path, store, ONE_TO_ONE, PLAIN_LOG, stream_id="text COLLATE NOCASE")
    passed(builder.verify(tmp_path))
    sql(store, "UPDATE events SET stream_id = 'A' WHERE position = 1")
    with pytest.raises(WorkbenchError, match="spelt in several ways"):
        builder.migrate(tmp_path)


def test_the_dry_run_knows_that_parts_cannot_share_a_unique_value(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database)
    sql(database, "ALTER TABLE events ADD n int", "UPDATE events SET n = position * 7")
    sql(database, "CREATE UNIQUE INDEX n ON events (n)")
    assert codes(builder.migrate(tmp_path, dry_run=True)) == ["column-cannot-hold"]


def test_a_new_type_must_be_in_the_table_that_types_refer_to(tmp_path, database):
    sql(
        database,
        "CREATE TABLE types (name text PRIMARY KEY)",
        "INSERT INTO types VALUES ('Opened'), ('Paid'), ('Took')",
    )
    loose_table(tmp_path, database, ONE_TO_ONE, PLAIN_LOG, type="text REFERENCES types")
    assert codes(builder.migrate(tmp_path, dry_run=True)) == codes(builder.migrate(tmp_path)) == ["column-cannot-hold"]
    sql(database, "INSERT INTO types VALUES ('Refunded')")
    passed(builder.migrate(tmp_path))


@pytest.mark.parametrize(
    ("types", "options"),
    [
        ({"position": "INTEGER PRIMARY KEY", "version": "ANY", "data": "ANY"}, "STRICT"),
        ({"position": "INTEGER PRIMARY KEY", "version": "TEXT"}, "WITHOUT ROWID"),
    ],
)
def test_other_kinds_of_sqlite_table_come_back_exactly(tmp_path, types, options):
    store = str(tmp_path / "events.db")
    loose_table(tmp_path, store, RENUMBERING, MIXED_LOG, more=f") {options} --", **types)
    sql(store, "UPDATE events SET version = CAST(version AS TEXT)")
    before = dump(store)
    passed(builder.migrate(tmp_path, offline=True))
    passed(builder.rollback(tmp_path, offline=True))
    assert dump(store) == before


def test_a_partitioned_table_with_a_trigger_a_deferred_key_and_a_publication(tmp_path, postgres):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, postgres)
    sql(
        postgres,
        "ALTER TABLE events RENAME TO old",
        "CREATE TABLE streams AS SELECT DISTINCT stream_id FROM old; ALTER TABLE streams ADD PRIMARY KEY (stream_id)",
        "CREATE TABLE events (LIKE old, twice bigint GENERATED ALWAYS AS (position * 2) STORED, PRIMARY KEY (position),"
        "FOREIGN KEY (stream_id) REFERENCES streams INITIALLY DEFERRED) PARTITION BY RANGE (position)",
        "CREATE TABLE low PARTITION OF events FOR VALUES FROM (1) TO (4)",
        "CREATE TABLE high PARTITION OF events DEFAULT",
        "INSERT INTO events SELECT * FROM old; DROP TABLE old",
        "CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'no'; END$$",
        "CREATE TRIGGER tell AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION tell()",
        "CREATE PUBLICATION everything FOR ALL TABLES",
    )
    before = dump(postgres)
    passed(builder.migrate(tmp_path, only=["Paid"]))
    passed(builder.migrate(tmp_path, offline=True))
    passed(builder.rollback(tmp_path, offline=True))
    passed(builder.rollback(tmp_path))
    assert dump(postgres) == before


def test_our_tables_lie_beside_the_events_whatever_the_search_path(tmp_path, postgres):
    builder.make(tmp_path, store=postgres)
    sql(postgres, "CREATE SCHEMA app", "ALTER TABLE events SET SCHEMA app")
    write(tmp_path, {"workbench.toml": f"store = '{postgres}?options=-csearch_path%3Dpublic,app'"})
    passed(builder.migrate(tmp_path))
    write(tmp_path, {"workbench.toml": f"store = '{postgres}'\n[layout]\ntable = 'app.events'"})
    passed(builder.rollback(tmp_path))


def test_the_dry_run_names_every_privilege_that_the_real_run_needs(tmp_path, postgres):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, postgres)
    passed(builder.migrate(tmp_path, only=["Paid"]))
    role, _ = as_role(tmp_path, postgres, "ALL ON events", "CREATE ON SCHEMA public")
    note = " ".join(passed(builder.migrate(tmp_path, dry_run=True)).notes)
    assert ("events_position_seq" in note, "wb_history" in note) == (True, True)
    sql(postgres, f"GRANT SELECT, UPDATE ON events_position_seq TO {role}", f"GRANT ALL ON wb_history TO {role}")
    passed(builder.migrate(tmp_path, offline=True))
    passed(builder.rollback(tmp_path, offline=True))


def test_who_can_read_the_events_can_read_their_history(tmp_path, postgres):
    builder.make(tmp_path, store=postgres)
    owner = builder.load(tmp_path)
    as_role(tmp_path, postgres, "SELECT ON events")
    passed(builder.migrate(owner))
    assert len(builder.history(tmp_path).details["history"]) == 1


def test_metadata_that_a_step_sets_needs_a_column(tmp_path):
    step = 'lambda data, context: context.metadata.update(by="step") or data'
    files = FLAGS | {"upcasters/set.py": f"from workbench import upcast\nstep = upcast('Set.v1', to='Set.v2')({step})"}
    sql(builder.make(tmp_path, files, [event("a", "Set.v1", {})]), "ALTER TABLE events DROP COLUMN metadata")
    assert codes(builder.migrate(tmp_path)) == ["no-metadata"]


def test_a_version_inside_the_payload_needs_an_object(tmp_path):
    step = "from workbench import upcast\nstep = upcast('Set.v1', to='Set.v2')(lambda data: [data['n']])"
    files = {"schemas/Set/v1.json": closed(n="integer"), "schemas/Set/v2.json": {}, "upcasters/set.py": step}
    builder.make(tmp_path, files, [event("a", "Set", {"n": 1, "v": 1})], config="layout.version = 'data.v'")
    assert codes(builder.migrate(tmp_path)) == ["no-place-for-version"]
