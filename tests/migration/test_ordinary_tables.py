"""Production tables as teams have them. Each migrates one to one and rolls back, at once or after one paste."""

import json
import uuid
from typing import NamedTuple

import builder
import pytest
from samples import ONE_TO_ONE, PLAIN_LOG
from support import dump, outline, passed, sql

MIGRATED = ["Opened.v1", "Paid.v3", "Paid.v3", "Refunded.v1", "Paid.v3", "Paid.v3"]
FUNCTION = "CREATE FUNCTION {}() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {}; END$$"
FORBID = FUNCTION.format("forbid", "RAISE EXCEPTION 'events are immutable'")


class Ordinary(NamedTuple):
    engine: str
    statements: list[str]
    needs_paste: bool = False
    stays_true: str = "SELECT 1"  # a query that must give a row afterwards
    metadata: object = None


def with_ids(number):
    return {"correlation_id": str(uuid.UUID(int=number // 2)), "user_id": 7 + number % 3, "app": {"version": "2.1.0"}}


DATABASES = {
    "append-only trigger": Ordinary(
        "postgres",
        [FORBID, "CREATE TRIGGER frozen BEFORE UPDATE OR DELETE ON events FOR EACH ROW EXECUTE FUNCTION forbid()"],
        needs_paste=True,
        stays_true="SELECT 1 FROM pg_trigger WHERE tgname = 'frozen' AND tgenabled = 'O'",
    ),
    "append-only trigger for statements, always enabled": Ordinary(
        "postgres",
        [
            FORBID,
            "CREATE TRIGGER frozen BEFORE UPDATE OR DELETE OR TRUNCATE ON events EXECUTE FUNCTION forbid()",
            "ALTER TABLE events ENABLE ALWAYS TRIGGER frozen",
        ],
        needs_paste=True,
        stays_true="SELECT 1 FROM pg_trigger WHERE tgname = 'frozen' AND tgenabled = 'A'",
    ),
    "rules that swallow changes": Ordinary(
        "postgres",
        [f"CREATE RULE no_{verb} AS ON {verb} TO events DO INSTEAD NOTHING" for verb in ("update", "delete")],
        needs_paste=True,
        stays_true="SELECT 1 FROM pg_rewrite WHERE rulename = 'no_update' AND ev_enabled = 'O'",
    ),
    "updated_at trigger": Ordinary(
        "postgres",
        [
            "ALTER TABLE events ADD updated_at timestamptz DEFAULT '2020-01-01'",
            FUNCTION.format("touch", "new.updated_at = now(); RETURN new"),
            "CREATE TRIGGER touch BEFORE UPDATE ON events FOR EACH ROW EXECUTE FUNCTION touch()",
        ],
        needs_paste=True,
    ),
    "notification on insert": Ordinary(
        "postgres",
        [
            FUNCTION.format("announce", "PERFORM pg_notify('events', new.position::text); RETURN new"),
            "CREATE TRIGGER announce AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION announce()",
        ],
    ),
    "search column that a trigger keeps": Ordinary(
        "postgres",
        [
            "ALTER TABLE events ADD words tsvector",
            FUNCTION.format("index_words", "new.words = to_tsvector('simple', new.data::text); RETURN new"),
            "CREATE TRIGGER words BEFORE INSERT OR UPDATE ON events FOR EACH ROW EXECUTE FUNCTION index_words()",
            "UPDATE events SET type = type",
        ],
        needs_paste=True,
        stays_true="SELECT 1 FROM events WHERE position = 2 AND words @@ 'cents'",
    ),
    "generated column and GIN index": Ordinary(
        "postgres",
        [
            "ALTER TABLE events ADD cents bigint GENERATED ALWAYS AS ((data ->> 'cents')::bigint) STORED",
            "CREATE INDEX ON events USING gin (data jsonb_path_ops)",
        ],
        stays_true="SELECT 1 FROM events WHERE position = 2 AND cents = 200",
    ),
    "outbox with a key to the position": Ordinary(
        "postgres",
        ["CREATE TABLE outbox (event bigint REFERENCES events ON DELETE CASCADE)", "INSERT INTO outbox VALUES (2)"],
        stays_true="SELECT 1 FROM outbox",
    ),
    "transaction ids, tenants and row security": Ordinary(
        "postgres",
        [
            "ALTER TABLE events ADD tx xid8 DEFAULT pg_current_xact_id(), ADD tenant_id integer DEFAULT 1",
            "ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON events USING (tenant_id = 1)",
        ],
    ),
    "views on the events": Ordinary(
        "postgres",
        ["CREATE VIEW latest AS SELECT * FROM events", "CREATE MATERIALIZED VIEW n AS SELECT count(*) FROM events"],
    ),
    "partitions by time": Ordinary(
        "postgres",
        [
            "ALTER TABLE events RENAME TO flat",
            "CREATE TABLE events (LIKE flat, PRIMARY KEY (position, recorded_at)) PARTITION BY RANGE (recorded_at)",
            "CREATE TABLE y2024 PARTITION OF events FOR VALUES FROM ('2024-01-01') TO ('2025-01-01')",
            "INSERT INTO events SELECT * FROM flat; DROP TABLE flat",
        ],
    ),
    "publication for change data capture": Ordinary("postgres", ["CREATE PUBLICATION cdc FOR TABLE events"]),
    "checks on the payload and the version": Ordinary(
        "postgres", ["ALTER TABLE events ADD CHECK (jsonb_typeof(data) = 'object'), ADD CHECK (version > 0)"]
    ),
    "tracing in the metadata": Ordinary(
        "postgres", [], metadata=lambda n: {"traceparent": f"00-{n:032x}-{n:016x}-01", "retry": n % 2, **with_ids(n)}
    ),
    "append-only triggers on SQLite": Ordinary(
        "sqlite",
        [
            f"CREATE TRIGGER no_{verb} BEFORE {verb} ON events BEGIN SELECT RAISE(ABORT, 'append only'); END"
            for verb in ("update", "delete")
        ],
        needs_paste=True,
        stays_true="SELECT 1 FROM sqlite_master WHERE name = 'no_update'",
    ),
    "audit table": Ordinary(
        "sqlite",
        [
            "CREATE TABLE audit (event integer, at text)",
            "CREATE TRIGGER audit AFTER UPDATE ON events BEGIN INSERT INTO audit VALUES (old.position, date()); END",
        ],
        needs_paste=True,
        stays_true="SELECT 1 FROM audit",
    ),
    "full-text index": Ordinary(
        "sqlite",
        [
            "CREATE VIRTUAL TABLE search USING fts5(data)",
            "INSERT INTO search (rowid, data) SELECT position, data FROM events",
            "CREATE TRIGGER searchable AFTER UPDATE ON events BEGIN "
            "UPDATE search SET data = new.data WHERE rowid = new.position; END",
        ],
        needs_paste=True,
        stays_true="SELECT 1 FROM search WHERE search MATCH 'cents' AND rowid = 2",
    ),
    "aggregate's type, actor and build": Ordinary(
        "sqlite",
        [
            "ALTER TABLE events ADD aggregate_type text DEFAULT 'Account'",
            "ALTER TABLE events ADD actor_id integer",
            "UPDATE events SET actor_id = position % 2 + 10",
        ],
        metadata=lambda n: {"git_sha": "9f" * 20, "request_hash": f"{n:064x}", "schema_registry": "v1"},
    ),
    "a Django project's other tables": Ordinary(
        "sqlite",
        [
            "CREATE TABLE django_migrations (id integer PRIMARY KEY AUTOINCREMENT, name text)",
            "CREATE TABLE auth_user (id integer PRIMARY KEY AUTOINCREMENT, is_staff bool, last_position integer)",
            "INSERT INTO auth_user VALUES (1, 1, 3)",
            "PRAGMA journal_mode = WAL",
        ],
        metadata=with_ids,
    ),
    "column that updates itself": Ordinary(
        "mysql", ["ALTER TABLE events ADD updated_at timestamp DEFAULT '2020-01-01' ON UPDATE current_timestamp"]
    ),
    "append-only trigger on MariaDB": Ordinary(
        "mysql",
        ["CREATE TRIGGER frozen BEFORE UPDATE ON events FOR EACH ROW SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'no'"],
        needs_paste=True,
    ),
    "virtual column with an index": Ordinary(
        "mysql",
        ["ALTER TABLE events ADD cents int AS (JSON_VALUE(data, '$.cents')) VIRTUAL, ADD INDEX (cents)"],
        stays_true="SELECT 1 FROM events WHERE cents = 200",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("ordinary", DATABASES.values(), ids=list(DATABASES))
def test_it_migrates_and_rolls_back(request, tmp_path, ordinary):
    location = None if ordinary.engine == "sqlite" else request.getfixturevalue(ordinary.engine)
    log = PLAIN_LOG
    if ordinary.metadata:
        log = [{**event, "metadata": json.dumps(ordinary.metadata(number))} for number, event in enumerate(log)]
    store = builder.make(tmp_path, ONE_TO_ONE, log, location)
    sql(store, "SELECT 1", *ordinary.statements)
    before = dump(store)

    dry_run = builder.migrate(tmp_path, dry_run=True)
    assert dry_run.ok != ordinary.needs_paste, list(dry_run.findings)
    if ordinary.needs_paste:
        builder.follow_preflight(tmp_path, store, dry_run)
    passed(builder.migrate(tmp_path))
    assert [line.split()[-1] for line in outline(store)] == MIGRATED
    assert sql(store, ordinary.stays_true)

    passed(builder.rollback(tmp_path))
    assert dump(store) == before
