"""Tables with random mixes of features: a migration is refused and changes nothing, or leaves all of them true."""

import hashlib
import json
import random

import builder
import pytest
from samples import MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING
from support import (
    append,
    codes,
    dump,
    event,
    is_mysql,
    is_postgres,
    numbered,
    only_finding,
    passed,
    serial,
    sql,
    tables,
    write,
)

from workbench import WorkbenchError

COLUMNS = "position, stream_id, sequence, type, version, data, metadata, recorded_at"
SIDE_TABLES = {
    "heads": "heads = [{ table = 'heads', stream_id = 'id', sequence = 'at' }]",
    "readers": "checkpoints = [{ table = 'readers', position = 'upto' }]",
}


class Table:
    """A store that is built feature by feature. Each `with_` method returns whether it is a reason to refuse."""

    def __init__(self, root, store, renumbers):
        self.root, self.store, self.renumbers, self.postgres = root, store, renumbers, is_postgres(store)
        self.layout, self.truths, self.next_position = [], [], "DEFAULT"
        builder.make(root, *((RENUMBERING, MIXED_LOG) if renumbers else (ONE_TO_ONE, PLAIN_LOG)), store)

    def sql(self, *statements):
        return sql(self.store, *statements)

    def never(self, query):
        self.truths.append(lambda: not self.sql(query))

    def trigger(self, name, when, body):
        if self.postgres:
            function = f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; RETURN new; END$$"
            self.sql(function, f"CREATE TRIGGER {name} {when} ON events FOR EACH ROW EXECUTE FUNCTION {name}()")
        else:
            self.sql(f"CREATE TRIGGER {name} {when} ON events FOR EACH ROW BEGIN {body}; END")

    def with_partitions(self):
        self.sql(
            "ALTER TABLE events RENAME TO flat",
            "CREATE TABLE events (LIKE flat INCLUDING DEFAULTS, PRIMARY KEY (position)) PARTITION BY RANGE (position)",
            "CREATE TABLE low PARTITION OF events FOR VALUES FROM (1) TO (4)",
            "CREATE TABLE high PARTITION OF events DEFAULT",
            "INSERT INTO events SELECT * FROM flat",
            "ALTER SEQUENCE events_position_seq OWNED BY events.position; DROP TABLE flat",
        )

    def with_child(self):
        self.sql("CREATE TABLE old () INHERITS (events)")
        self.sql("WITH gone AS (DELETE FROM events WHERE position < 3 RETURNING *) INSERT INTO old SELECT * FROM gone")
        return self.renumbers

    def with_own_counter(self):
        self.sql("ALTER TABLE events ALTER position DROP DEFAULT; ALTER SEQUENCE events_position_seq OWNED BY NONE")
        self.next_position = "nextval('events_position_seq')"
        self.layout.append("counter = 'events_position_seq'")

    def with_domain(self):
        self.sql("CREATE DOMAIN label AS text NOT NULL; ALTER TABLE events ALTER type TYPE label")

    def with_publication(self):
        self.sql("CREATE PUBLICATION feed FOR TABLE events WITH (publish = 'insert')")
        return self.renumbers

    def with_actor(self):
        self.sql("ALTER TABLE events ADD actor text", "UPDATE events SET actor = 'clerk-' || position")
        self.never("SELECT 1 FROM events WHERE actor IS NULL AND stream_id <> 'new'")

    def with_class_column(self):
        self.sql("ALTER TABLE events ADD class text", "UPDATE events SET class = 'Bank.Events.' || type")
        return True

    def with_digest(self):
        self.sql("ALTER TABLE events ADD seal text")
        for position, data in self.sql("SELECT position, CAST(data AS text) FROM events"):
            self.sql(f"UPDATE events SET seal = '{hashlib.md5(data.encode()).hexdigest()}' WHERE position = {position}")
        return True

    def with_sequence_in_metadata(self):
        for (number,) in self.sql("SELECT DISTINCT sequence FROM events"):
            self.sql(f"""UPDATE events SET metadata = '{{"_aggregate_version": {number}}}' WHERE sequence = {number}""")
        return self.renumbers

    def with_generated_column(self):
        kind = "STORED" if self.postgres else "VIRTUAL"
        self.sql(f"ALTER TABLE events ADD twice bigint GENERATED ALWAYS AS (sequence * 2) {kind}")
        self.never("SELECT 1 FROM events WHERE twice <> sequence * 2")

    def with_partial_index(self):
        some = "" if is_mysql(self.store) else "WHERE version = 3"
        self.sql(f"CREATE UNIQUE INDEX once ON events (position, version) {some}")

    def with_check_on_versions(self):
        current = self.sql("SELECT stream_id, sequence FROM events WHERE version = 3")
        allowed = "".join(f" OR stream_id = '{stream}' AND sequence = {number}" for stream, number in current)
        check = f"CHECK (version < 3{allowed} OR stream_id = 'new')"
        self.sql(f"ALTER TABLE events ADD {'' if is_mysql(self.store) else 'small integer'} {check}")
        return True

    def with_heads(self):
        self.sql("CREATE TABLE heads AS SELECT stream_id AS id, max(sequence) AS at FROM events GROUP BY 1")
        self.layout.append(SIDE_TABLES["heads"])
        self.never("SELECT 1 FROM heads WHERE at <> (SELECT count(*) FROM events WHERE stream_id = id)")

    def with_readers(self):
        self.sql("CREATE TABLE readers AS SELECT 'mail' AS name, max(position) AS upto FROM events")
        self.layout.append(SIDE_TABLES["readers"])
        self.never("SELECT 1 FROM readers WHERE upto <> (SELECT max(position) FROM events WHERE stream_id <> 'new')")

    def with_unlisted_reader(self):
        self.sql("CREATE TABLE mailer (done integer)", "INSERT INTO mailer VALUES (4)")
        return self.renumbers

    def with_unlisted_snapshots(self):
        self.sql("CREATE TABLE cache (owner text, n integer, body text)", "INSERT INTO cache VALUES ('a', 4, '{}')")
        return self.renumbers

    def with_unrelated_tables(self):
        self.sql(f"CREATE TABLE users (id {serial(self.store)}, name text, age integer)")
        self.sql("INSERT INTO users VALUES (1, 'x', 35), (2, 'y', 53)")
        self.sql("CREATE TABLE balances (account text, cents integer)", "INSERT INTO balances VALUES ('a', 200)")

    def with_foreign_key(self):
        self.sql(
            "CREATE TABLE remarks (about bigint, FOREIGN KEY (about) REFERENCES events (position) ON DELETE CASCADE)"
        )
        self.sql("INSERT INTO remarks VALUES (3)")
        self.never("SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM remarks)")
        return self.renumbers

    def with_insert_trigger(self):
        self.sql("CREATE TABLE sent (stream text)")
        self.trigger("send", "AFTER INSERT", "INSERT INTO sent VALUES (new.stream_id)")
        self.never("SELECT 1 FROM sent WHERE stream <> 'new'")
        return self.renumbers and is_mysql(self.store)

    def with_clock_column(self):
        self.sql("ALTER TABLE events ADD touched timestamp DEFAULT '2020-01-01' ON UPDATE current_timestamp")
        self.never("SELECT 1 FROM events WHERE touched > '2021-01-01'")

    def with_another_character_set(self):
        self.sql("ALTER TABLE events MODIFY stream_id varchar(40) CHARACTER SET latin1 NOT NULL")
        self.sql("ALTER TABLE events MODIFY type text CHARACTER SET utf16 NOT NULL")

    def with_no_transactions(self):
        if not self.sql(
            "SELECT 1 FROM information_schema.referential_constraints WHERE constraint_schema = DATABASE()"
        ):
            self.sql("ALTER TABLE events MODIFY stream_id varchar(40) NOT NULL, ENGINE = MyISAM")
            return True

    def with_update_trigger(self):
        self.sql("CREATE TABLE audit (stream text)")
        self.trigger("watch", "AFTER UPDATE", "INSERT INTO audit VALUES (new.stream_id)")
        return True

    def with_view(self):
        self.sql("ALTER TABLE events RENAME TO log", f"CREATE VIEW events AS SELECT {COLUMNS} FROM log")
        return True

    def everything(self):
        return {name: sorted(map(repr, self.sql(f"SELECT * FROM {name}"))) for name in tables(self.store)}


ON_POSTGRES = ["partitions", "child", "own_counter", "domain", "publication"]
ON_MYSQL = ["clock_column", "another_character_set", "no_transactions"]
HARMLESS = ["actor", "generated_column", "partial_index", "heads", "readers", "unrelated_tables", "insert_trigger"]
ALL = [name.removeprefix("with_") for name in vars(Table) if name.startswith("with_")]


def mixes():
    chance = random.Random(13)
    yield from ([name] for name in ALL)
    for _ in range(12):
        chosen = {*chance.sample([*HARMLESS, "partitions", "own_counter", "domain"], 4), *chance.sample(ALL, 1)}
        yield [name for name in ALL if name in chosen - ({"child"} if "partitions" in chosen else set())]


@pytest.mark.slow
@pytest.mark.parametrize("renumbers", [False, True], ids=["one-to-one", "renumbering"])
@pytest.mark.parametrize("features", list(mixes()), ids="+".join)
def test_it_is_refused_or_leaves_everything_true(tmp_path, every_engine, features, renumbers):
    table = Table(tmp_path, database := every_engine, renumbers)
    absent = ON_POSTGRES * (not table.postgres) + ON_MYSQL * (not is_mysql(database))
    reasons = [getattr(table, f"with_{it}")() for it in features if it not in absent]
    write(tmp_path, {"workbench.toml": "\n".join([f"store = '{database}'", "[layout]", *table.layout])})
    before, states = table.everything(), builder.states(tmp_path)
    dry = builder.migrate(tmp_path, dry_run=True)
    assert table.everything() == before
    real = builder.migrate(tmp_path, offline=renumbers)
    assert codes(dry) == codes(real)
    assert real.ok != any(reasons), list(real.findings)
    if real.ok:
        assert builder.states(tmp_path) == states
        position = table.next_position if table.postgres else "NULL"
        table.sql(f"INSERT INTO events ({COLUMNS}) VALUES ({position}, 'new', 1, 'Other', 1, '{{}}', NULL, NULL)")
        assert table.sql("SELECT stream_id FROM events ORDER BY position DESC LIMIT 1") == [("new",)]
        assert all(truth() for truth in table.truths)
        table.sql("DELETE FROM events WHERE stream_id = 'new'", *["DELETE FROM sent"] * ("insert_trigger" in features))
        passed(builder.rollback(tmp_path, offline=renumbers))
    assert {name: rows for name, rows in table.everything().items() if name != "wb_history"} == before


def paste(root, report):
    builder.follow_preflight(root, None, report)


@pytest.mark.parametrize("feature", ["class_column", "unlisted_reader", "unlisted_snapshots", "update_trigger"])
def test_the_line_that_a_refusal_gives_lets_the_migration_run(tmp_path, feature):
    getattr(Table(tmp_path, str(tmp_path / "events.db"), renumbers=True), f"with_{feature}")()
    paste(tmp_path, builder.migrate(tmp_path, offline=True))
    passed(builder.migrate(tmp_path, offline=True))


def test_a_counter_that_is_not_the_columns_own_must_be_named(tmp_path, postgres):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG[:2], postgres)
    sql(postgres, "ALTER TABLE events ALTER position DROP DEFAULT; ALTER SEQUENCE events_position_seq OWNED BY NONE")
    paste(tmp_path, builder.migrate(tmp_path, offline=True))
    passed(builder.migrate(tmp_path, offline=True))
    assert sql(postgres, "SELECT nextval('events_position_seq')") == [(5,)]


@pytest.mark.parametrize(
    ("metadata", "stale"),
    [
        (lambda row: {"$type": f"Bank.Events.{row[3]}, Bank"}, "metadata.$type"),
        (lambda row: {"event": {"name": "x", "event_type": row[3].lower()}}, "metadata.event.event_type"),
        (lambda row: {"schema": f"https://example.com/{row[3]}/{row[4]}.json"}, "metadata.schema"),
        (lambda row: {"schema_version": row[4]}, "metadata.schema_version"),
        (lambda row: {"encrypted_fields": list(json.loads(row[5]))}, "metadata.encrypted_fields"),
        (lambda row: {"types": {"data": dict.fromkeys(json.loads(row[5]), "Integer")}}, "metadata.types.data"),
        (lambda row: {"checksum": hashlib.sha1(row[5].encode()).hexdigest()}, "metadata.checksum"),
        (lambda row: {"app_version": 1, "git_sha1": "ab" * 20, "note": "took it", "request": row[0]}, None),
    ],
)
def test_metadata_that_repeats_what_changes_is_found(tmp_path, metadata, stale):
    log = [
        {**it, "metadata": json.dumps(metadata(row))} for it, row in zip(PLAIN_LOG, numbered(PLAIN_LOG), strict=True)
    ]
    builder.make(tmp_path, events=log)
    found = [it.message.split("`")[1] for it in builder.migrate(tmp_path, dry_run=True).findings]
    assert found == ([stale] if stale else [])


def test_a_column_that_an_insert_trigger_computes_is_found(tmp_path, database):
    table = Table(tmp_path, database, renumbers=False)
    table.sql("ALTER TABLE events ADD words text")
    table.trigger("fill", "AFTER INSERT", "UPDATE events SET words = upper(CAST(data AS text))")
    assert "words seems to hold what fill computes" in only_finding(builder.migrate(tmp_path)).message


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ("CREATE UNIQUE INDEX once ON events (type) WHERE version = 3", "column-cannot-hold"),
        ("ALTER TABLE events ADD CONSTRAINT only_new CHECK (version = 3 OR type <> 'Paid') NOT VALID", "no-way-back"),
        (
            "ALTER TABLE events REPLICA IDENTITY NOTHING; CREATE PUBLICATION p FOR TABLE events",
            "publication-in-the-way",
        ),
        (
            "CREATE TABLE types AS SELECT DISTINCT type FROM events; ALTER TABLE types ADD PRIMARY KEY (type); "
            "ALTER TABLE events ADD FOREIGN KEY (type) REFERENCES types",
            "column-cannot-hold",
        ),
        (
            "ALTER TABLE events RENAME TO flat; CREATE TABLE events (LIKE flat) PARTITION BY LIST (type); "
            "CREATE TABLE known PARTITION OF events FOR VALUES IN ('Opened', 'Paid', 'Took'); "
            "INSERT INTO events SELECT * FROM flat",
            "column-cannot-hold",
        ),
    ],
    ids=["partial index", "check for new rows", "no replica identity", "foreign key", "no partition"],
)
def test_the_dry_run_hears_the_servers_refusal(tmp_path, postgres, change, code):
    builder.make(tmp_path, store=postgres)
    sql(postgres, change)
    before = dump(postgres)
    assert codes(builder.migrate(tmp_path, dry_run=True)) == codes(builder.migrate(tmp_path)) == [code]
    assert dump(postgres) == before


def test_the_verdict_says_what_the_role_could_not_try(tmp_path, postgres):
    name = postgres.rpartition("/")[2]
    builder.make(tmp_path, store=postgres)
    sql(postgres, f"CREATE ROLE r{name} LOGIN; GRANT SELECT ON events TO r{name}")
    reader = builder.load(tmp_path, postgres.replace("postgres@", f"r{name}@"))
    assert "not tried" not in passed(builder.migrate(reader, dry_run=True)).summary
    sql(postgres, f"REVOKE TEMP ON DATABASE {name} FROM PUBLIC")
    assert "may not create temporary tables" in passed(builder.migrate(reader, dry_run=True)).summary


ROUTES = {
    "schemas/Planned/v1.json": {"type": "array"},
    "schemas/Planned/v2.json": {"type": "object"},
    "upcasters/stops.py": """
        from workbench import upcast
        by_city = upcast("Planned.v1", to="Planned.v2")(lambda data: dict.fromkeys(data, 1))
    """,
    "projections/trip.py": """
        from workbench import Projection
        trip = Projection("trip", initial=list)
        trip.on("Planned")(lambda state, event: list(event.data))
    """,
}


def test_route_two_sees_keys_in_the_columns_own_order(tmp_path, database):
    builder.make(tmp_path, ROUTES, [event("a", "Planned.v1", ["Vienna", "Rome"])], database)
    assert codes(builder.verify(tmp_path)) == (["depends-on-storage"] if "://" in database else [])


@pytest.mark.parametrize("renumbers", [False, True])
def test_what_no_check_foresaw_is_found_by_reading_back_and_undone(tmp_path, postgres, renumbers):
    """A trigger that the user has vouched for changes a row that the migration does not write."""
    files, log = (RENUMBERING, [PLAIN_LOG[0], MIXED_LOG[4]]) if renumbers else (ONE_TO_ONE, PLAIN_LOG)
    builder.make(tmp_path, files, log, postgres, "[layout]\nignore = ['meddle']")
    sql(
        postgres,
        "CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN UPDATE events SET "
        """data = '{"currency": "USD"}' WHERE position = 1 AND data ->> 'currency' = 'CHF'; RETURN NULL; END$$""",
        "CREATE TRIGGER meddle AFTER UPDATE OR DELETE ON events FOR EACH ROW EXECUTE FUNCTION meddle()",
    )
    before = dump(postgres)
    report = builder.migrate(tmp_path, offline=renumbers)
    assert (codes(report), "The migration was undone." in report.summary) == (["events-differ"], True)
    assert dump(postgres)[1:] == before[1:]


@pytest.mark.parametrize("loss", ["DELETE FROM events", "UPDATE events SET archived = 1"])
def test_a_default_is_not_stored_for_context_that_is_gone(tmp_path, loss):
    store = builder.make(tmp_path, config="[layout]\narchived = 'archived'")
    sql(store, "ALTER TABLE events ADD archived integer", f"{loss} WHERE position = 1")
    assert codes(builder.migrate(tmp_path)) == ["missing-context"]
    if "DELETE" in loss:
        assert codes(builder.copy(tmp_path, tmp_path / "new.db", upcast=True)) == ["missing-context"]
    write(tmp_path, {"workbench.toml": f"store = '{store}'\n[layout]\nignore = ['Paid.v2 -> Paid.v3']"})
    passed(builder.migrate(tmp_path))


@pytest.mark.parametrize(
    ("change", "layout", "code"),
    [
        (
            "INSERT INTO events VALUES (99, 'a', 99, 'X', 1, '{}', NULL, NULL)",
            "exclude = { type = 'X' }",
            "layout-not-rewritable",
        ),
        ("CREATE TABLE heads AS SELECT 'A' AS id, 4 AS at", SIDE_TABLES["heads"], "unlisted-dependants"),
    ],
)
def test_what_a_renumbering_would_not_find_is_refused(tmp_path, change, layout, code):
    lists = "".join(f"{it} = []\n" for it in ("heads", "snapshots", "checkpoints") if it not in layout)
    sql(builder.make(tmp_path, RENUMBERING, MIXED_LOG, config=f"[layout]\n{lists}{layout}"), change)
    assert codes(builder.migrate(tmp_path, offline=True)) == [code]


def test_each_schema_has_its_own_history(tmp_path, postgres):
    builder.make(tmp_path, store=postgres)
    before = dump(postgres)
    sql(postgres, "CREATE SCHEMA tenant; CREATE TABLE tenant.events AS TABLE events")
    passed(builder.migrate(tmp_path))
    assert (
        "Nothing" in builder.prune(builder.load(tmp_path, f"{postgres}?options=-csearch_path%3Dtenant,public")).summary
    )
    passed(builder.rollback(tmp_path))
    assert dump(postgres) == before


def test_a_copy_names_the_event_that_its_destination_cannot_hold(tmp_path, postgres):
    store = builder.make(tmp_path)
    append(store, "b", "Opened.v1", '{"currency": }')
    with pytest.raises(WorkbenchError, match=r"cannot hold the event at position 7 \(stream 'b', sequence 3\)"):
        builder.copy(tmp_path, postgres)


@pytest.mark.parametrize(
    ("columns", "rows", "refused"),
    [
        ("name text, value text", "('colour', '4'), ('theme', 'dark')", True),
        ("name text, state text", """('mail', '{"x": 4}')""", True),
        ("account text, body text", """('a', '{"version": 2, "cents": 50}')""", True),
        ("name text, upto real", "('mail', 4)", True),
        ("note text, about text", "('late', 'a:2')", True),
        ("name text, shoe_size integer", "('pen', 3), ('ink', 2)", True),
        ("name text, last_position text", "('page_size', '70')", False),
        ("name text, last_seen bigint", "('ann', 1700000000)", False),
        ("name text, position date", "('x', '2020-01-02')", False),
    ],
)
def test_a_column_is_listed_for_its_values_and_never_let_be_for_its_name(tmp_path, database, columns, rows, refused):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database)
    sql(database, f"CREATE TABLE other ({columns})", f"INSERT INTO other VALUES {rows}")
    assert codes(builder.migrate(tmp_path, dry_run=True)) == ["unlisted-dependants"] * refused


def test_a_copy_says_which_columns_no_longer_fit(tmp_path):
    store = builder.make(tmp_path)
    sql(store, "ALTER TABLE events ADD event_name text", "UPDATE events SET event_name = type")
    assert "event_name (the event's type)" in passed(builder.copy(tmp_path, tmp_path / "new.db", upcast=True)).summary


def test_all_that_must_be_declared_comes_in_one_block(tmp_path, every_engine):
    table = Table(tmp_path, every_engine, renumbers=True)
    for feature in ("class_column", "unlisted_reader", "unlisted_snapshots", "update_trigger"):
        getattr(table, f"with_{feature}")()
    refusal = builder.migrate(tmp_path, dry_run=True)
    assert "heads" not in refusal.details["paste"]  # nothing is renumbered on a guess
    builder.follow_preflight(tmp_path, every_engine, refusal)
    passed(builder.migrate(tmp_path, offline=True))
    passed(builder.rollback(tmp_path, offline=True))


@pytest.mark.parametrize(("owner", "is_listed"), [("a", False), ("another-log", True)])
def test_numbers_beyond_the_log_count_only_in_rows_about_its_streams(tmp_path, database, owner, is_listed):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database)
    rows = ", ".join(f"('{owner}', {number})" for number in (2, 500, 600, 700))
    sql(database, "CREATE TABLE other (owner text, n integer)", f"INSERT INTO other VALUES {rows}")
    assert codes(builder.migrate(tmp_path, dry_run=True)) == ["unlisted-dependants"] * is_listed


@pytest.mark.parametrize(("position", "is_refused"), [(1, False), (5, True)], ids=["split", "dropped"])
def test_a_foreign_key_to_the_id_of_an_event_survives_if_that_does(tmp_path, every_engine, position, is_refused):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, every_engine, "[layout]\nevent_id = 'id'")
    sql(
        every_engine,
        "ALTER TABLE events ADD id text",
        "UPDATE events SET id = 'event-' || position",
        "CREATE UNIQUE INDEX by_id ON events (id)",
        "CREATE TABLE outbox (event text, FOREIGN KEY (event) REFERENCES events (id) ON DELETE CASCADE)",
        f"INSERT INTO outbox VALUES ('event-{position}')",
    )
    assert codes(builder.migrate(tmp_path, offline=True)) == ["foreign-key-in-the-way"] * is_refused
    assert sql(every_engine, "SELECT count(*) FROM outbox JOIN events ON id = event") == [(1,)]
    if not is_refused:
        passed(builder.rollback(tmp_path, offline=True))
        assert sql(every_engine, "SELECT type FROM outbox JOIN events ON id = event") == [("Started",)]


def test_the_dry_run_tries_a_trigger_that_is_to_fire_and_names_its_error(tmp_path, database):
    table = Table(tmp_path, database, renumbers=False)
    table.trigger("frozen", "BEFORE UPDATE", "RAISE 'no way'" if table.postgres else "SELECT RAISE(ABORT, 'no way')")
    write(tmp_path, {"workbench.toml": f"store = '{database}'\n[layout]\nignore = ['frozen']"})
    refusal = builder.migrate(tmp_path, dry_run=True)
    assert 'frozen raises "no way"' in only_finding(refusal).message
    builder.follow_preflight(tmp_path, database, refusal)
    passed(builder.migrate(tmp_path))


@pytest.mark.parametrize(
    "declared",
    [
        "heads = [{ table = 'other', stream_id = 'id', sequence = 'n' }]",
        "checkpoints = [{ table = 'other', position = 'n', where = { id = 'bank' } }]",
    ],
)
def test_a_declaration_that_finds_no_row_is_refused(tmp_path, declared):
    store = builder.make(tmp_path, RENUMBERING, MIXED_LOG, config=f"[layout]\n{declared}")
    sql(store, "CREATE TABLE other AS SELECT 'account-a' AS id, 4 AS n")
    refusal = builder.migrate(tmp_path, offline=True)
    assert "No row of other" in only_finding(refusal).message
    builder.follow_preflight(tmp_path, store, refusal)
    passed(builder.migrate(tmp_path, offline=True))


def test_a_snapshot_with_a_foreign_key_to_its_event_moves_with_it(tmp_path, every_engine):
    snapshots = "snapshots = [{ table = 'snapshots', stream_id = 'id', sequence = 'n' }]"
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, every_engine, f"[layout]\n{snapshots}")
    key = "FOREIGN KEY (id, n) REFERENCES events (stream_id, sequence)"
    sql(every_engine, f"CREATE TABLE snapshots (id text, n integer, {key})", "INSERT INTO snapshots VALUES ('a', 5)")
    passed(builder.migrate(tmp_path, offline=True))
    assert sql(every_engine, "SELECT n FROM snapshots") == [(4,)]
    passed(builder.rollback(tmp_path, offline=True))
    assert sql(every_engine, "SELECT n FROM snapshots") == [(5,)]


def test_the_verdict_names_what_will_point_at_removed_events(tmp_path):
    store = builder.make(tmp_path, RENUMBERING, MIXED_LOG, config="layout.event_id = 'id'")
    sql(
        store,
        "ALTER TABLE events ADD id text",
        "UPDATE events SET id = 'event/' || char(96 + position)",
        """UPDATE events SET metadata = '{"cause": "event/e"}' WHERE position = 7""",
    )
    assert "events that are gone: metadata.cause." in passed(builder.migrate(tmp_path, dry_run=True)).summary


def test_a_table_that_cannot_be_looked_into_is_listed(tmp_path, postgres):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, postgres)
    sql(postgres, 'CREATE TABLE "app.readers" AS SELECT 4 AS seen')
    assert "app.readers" in only_finding(builder.migrate(tmp_path, dry_run=True)).message
