"""`wb migrate`, `rollback`, `prune` and `history` on both engines."""

import json
import threading
from contextlib import closing

import builder
import pytest
from samples import MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING
from support import append, closed, codes, connect, dump, event, only_finding, outline, passed, sql, wb, write

from workbench.errors import WorkbenchError

POINTERS = """
[layout]
heads = [{ table = "heads", stream_id = "stream", sequence = "last" }]
snapshots = [{ table = "snapshots", stream_id = "stream", sequence = "at" }]
checkpoints = [{ table = "followers", position = "seen" }]
"""
MIGRATED = ["1 a#1 Opened.v1", "2 a#2 Paid.v3", "3 b#1 Opened.v1", "4 b#2 Paid.v3"]
MIGRATED += ["5 b#3 Paid.v3", "6 a#3 Moved.v1", "7 a#4 Paid.v3"]


def with_pointers(root, database, followers):
    builder.make(root, RENUMBERING, MIXED_LOG, database, POINTERS)
    sql(
        database,
        "CREATE TABLE heads (stream text PRIMARY KEY, last integer)",
        "INSERT INTO heads VALUES ('a', 5), ('b', 3), ('c', 1)",
        "CREATE TABLE snapshots (stream text, at integer, state text, PRIMARY KEY (stream, at))",
        "INSERT INTO snapshots VALUES ('a', 1, 'x'), ('a', 2, 'mid'), ('a', 4, 'y'), ('b', 1, 'p'), ('b', 2, 'q')",
        "CREATE TABLE followers (name text PRIMARY KEY, seen integer)",
        f"INSERT INTO followers VALUES {', '.join(f'({str(seen)!r}, {seen})' for seen in followers)}",
    )


def table(database, name):
    return sorted(sql(database, f"SELECT * FROM {name}"))


def test_one_to_one_steps_write_only_old_rows_and_a_second_run_has_nothing_to_do(tmp_path, database):
    builder.make(tmp_path, store=database)
    before, states = dump(database), builder.states(tmp_path)
    assert passed(builder.migrate(tmp_path, batch_size=2)).counts["rows_written"] == 4
    after = dump(database)
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, False, False, True, False]
    assert passed(builder.migrate(tmp_path)).summary.startswith("Nothing to migrate")
    (tmp_path / "upcasters/money.py").unlink()
    for old in ("Paid/v1", "Paid/v2", "Took/v1"):
        (tmp_path / f"schemas/{old}.json").unlink()
    assert (dump(database), builder.states(tmp_path)) == (after, states)
    passed(builder.rollback(tmp_path, batch_size=3))
    assert dump(database) == before


def test_renumbering_needs_offline_both_ways(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database)
    before = dump(database)
    dry_run = passed(builder.migrate(tmp_path, dry_run=True))
    assert (dry_run.details["needs_offline"], dry_run.details["streams_renumbered"]) == (True, ["a", "b", "c"])
    assert (codes(builder.migrate(tmp_path)), dump(database)) == (["needs-offline"], before)
    passed(builder.migrate(tmp_path, offline=True))
    assert (codes(builder.rollback(tmp_path)), outline(database)) == (["needs-offline"], MIGRATED)
    passed(builder.rollback(tmp_path, offline=True))
    assert dump(database) == before


def test_a_finding_changes_nothing(tmp_path, database):
    builder.make(tmp_path, events=[*PLAIN_LOG, event("z", "Paid.v1", {"euros": "x"})], store=database)
    before = dump(database)
    assert (codes(builder.migrate(tmp_path)), dump(database)) == (["invalid-event"], before)


@pytest.mark.slow
def test_a_change_needs_a_terminal_or_yes(tmp_path):
    store = builder.make(tmp_path)
    before, outcome = dump(store), wb(tmp_path, "migrate")
    assert (outcome.status, "--yes" in outcome.err, dump(store)) == (2, True, before)


def test_a_log_file_is_pointed_to_copy(tmp_path):
    builder.make(tmp_path, store=tmp_path / "events.jsonl")
    for dry_run in (True, False):
        with pytest.raises(WorkbenchError, match="wb copy DEST --upcast"):
            builder.migrate(tmp_path, dry_run=dry_run)


def test_only_reads_other_types_for_context_but_never_writes_them(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, [*MIXED_LOG, event("a", "Paid.v1", {"euros": 1})], database)
    start, states = outline(database), builder.states(tmp_path)
    passed(builder.migrate(tmp_path, only=["Paid.v2"]))
    assert outline(database) == [*start[:-1], "10 a#6 Paid.v2"]
    passed(builder.migrate(tmp_path, only=["Paid"]))
    assert outline(database) == [row.replace("Paid.v1", "Paid.v3").replace("Paid.v2", "Paid.v3") for row in start]
    assert [
        ("CHF" in text) for (text,) in sql(database, "SELECT CAST(data AS text) FROM events WHERE position = 10")
    ] == [True]
    with pytest.raises(WorkbenchError, match="--only City"):
        builder.migrate(tmp_path, only=["Street"], offline=True)
    passed(builder.migrate(tmp_path, only=["Street", "City"], offline=True))
    assert (outline(database)[3:5], builder.states(tmp_path)) == (["5 a#2 Ping.v1", "6 a#3 Moved.v1"], states)
    for _ in range(3):
        passed(builder.rollback(tmp_path, offline=True))
    assert outline(database) == start


def test_heads_snapshots_and_checkpoints_move_there_and_back(tmp_path, database):
    with_pointers(tmp_path, database, followers=[0, 1, 2, 6, 9])
    snapshots = table(database, "snapshots")
    counts = passed(builder.migrate(tmp_path, offline=True)).counts
    assert table(database, "heads") == [("a", 4), ("b", 3), ("c", 0)]
    assert table(database, "snapshots") == [("a", 2, "x"), ("a", 3, "y"), ("b", 2, "p"), ("b", 3, "q")]
    assert table(database, "followers") == [("0", 0), ("1", 2), ("2", 4), ("6", 6), ("9", 7)]
    assert counts["snapshots_discarded"] == 1
    passed(builder.rollback(tmp_path, offline=True))
    assert table(database, "heads") == [("a", 5), ("b", 3), ("c", 1)]
    assert table(database, "snapshots") == snapshots
    assert table(database, "followers") == [("0", 0), ("1", 1), ("2", 2), ("6", 6), ("9", 9)]


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_checkpoint_between_the_parts_of_a_merge_is_refused_by_name(tmp_path, database, dry_run):
    with_pointers(tmp_path, database, followers=[4])
    passed(builder.verify(tmp_path))
    finding = only_finding(builder.migrate(tmp_path, offline=True, dry_run=dry_run))
    assert (finding.code, "followers.seen" in finding.message) == ("checkpoint-inside", True)


def test_a_rollback_refuses_a_checkpoint_between_the_parts_of_a_split(tmp_path, database):
    with_pointers(tmp_path, database, followers=[0])
    passed(builder.migrate(tmp_path, offline=True))
    sql(database, "UPDATE followers SET seen = 3")
    assert (codes(builder.rollback(tmp_path, offline=True)), outline(database)) == (["checkpoint-inside"], MIGRATED)


def test_appends_work_after_drops_and_survive_a_rollback(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database)
    before = outline(database)
    passed(builder.migrate(tmp_path, offline=True))
    for stream in "cabd":
        append(database, stream, "Refunded.v1", {"cents": 1})
    states = builder.states(tmp_path)
    passed(builder.rollback(tmp_path, offline=True))
    append(database, "d", "Opened.v1", {"currency": "EUR"})
    appended = [
        "10 c#2 Refunded.v1",
        "11 a#6 Refunded.v1",
        "12 b#4 Refunded.v1",
        "13 d#1 Refunded.v1",
        "14 d#2 Opened.v1",
    ]
    assert (outline(database), builder.states(tmp_path)) == (before + appended, states)


def test_gaps_take_up_the_push_of_a_split_and_the_counter_follows(tmp_path, database):
    started = {"currency": "CHF", "euros": 1}
    events = [event("a", "Started.v1", started), event("b", "Opened.v1", {"currency": "x"}, position=50)]
    builder.make(tmp_path, RENUMBERING, [*events, event("c", "Started.v1", started, position=90)], database)
    assert passed(builder.migrate(tmp_path, offline=True)).counts["rows_written"] == 2
    append(database, "b", "Refunded.v1", {"cents": 1})
    assert [int(row.split()[0]) for row in outline(database)] == [1, 2, 50, 90, 91, 92]


def test_a_mapped_table_that_nothing_depends_on_is_renumbered_at_once(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database, "[layout]\ndata = 'payload'\n")
    sql(database, "ALTER TABLE events RENAME COLUMN data TO payload")
    passed(builder.migrate(tmp_path, offline=True))
    assert outline(database) == MIGRATED


@pytest.mark.slow
@pytest.mark.parametrize("key", ["id", "tenant, stream, seq"])
def test_a_table_without_positions_takes_only_one_to_one_steps(tmp_path, database, key):
    layout = "[layout]\ntable = 'log'\nstream_id = ['tenant', 'stream']\nsequence = 'seq'\norder = ['at', 'id']"
    builder.make(tmp_path, RENUMBERING, [], database, layout)
    rows = [
        ("x", 1, "Opened", '{"currency": "CHF"}'),
        ("y", 1, "Paid", '{"euros": 1}'),
        ("x", 2, "Paid", '{"euros": 1}'),
    ]
    values = [f"('{9 - n:032}', '{it[0]}', 's', {it[1]}, '{it[2]}', 1, '{it[3]}', 'now')" for n, it in enumerate(rows)]
    sql(
        database,
        f"CREATE TABLE log (id {'uuid' if '://' in database else 'text'}, tenant text, stream text, seq int, "
        f"type text, version int, data text, at text, PRIMARY KEY ({key}))",
        f"INSERT INTO log VALUES {', '.join(values)}",
    )
    before = dump(database, "log")
    passed(builder.migrate(tmp_path))
    paid = sql(database, "SELECT tenant, data FROM log WHERE version = 3 ORDER BY 1")
    assert [(tenant, json.loads(data)["currency"]) for tenant, data in paid] == [("x", "CHF"), ("y", "EUR")]
    passed(builder.rollback(tmp_path))
    assert dump(database, "log") == before
    sql(database, f"INSERT INTO log VALUES ('{1:032}', 'x', 's', 3, 'Ping', 1, '{{}}', 'now')")
    assert codes(builder.migrate(tmp_path, offline=True)) == ["no-position"]


def test_parts_inherit_other_columns_and_get_ids_of_their_own(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG[:1], database)
    first, type = "00000000-0000-0000-0000-000000000001", "uuid" if "://" in database else "text"
    sql(
        database,
        f"ALTER TABLE events ADD id {type}",
        "ALTER TABLE events ADD price numeric",
        "CREATE UNIQUE INDEX i ON events (id)",
    )
    sql(database, f"UPDATE events SET id = '{first}', price = 1.25")
    passed(builder.migrate(tmp_path, offline=True))
    (one, two) = sql(database, "SELECT CAST(id AS text), price, recorded_at FROM events ORDER BY position")
    assert (one[0], len(two[0]), two[0] != first, one[1:]) == (first, 36, True, two[1:])


def test_archived_events_are_kept_as_they_are(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG[:2], database, "[layout]\narchived = 'gone'")
    sql(database, "ALTER TABLE events ADD gone boolean", "UPDATE events SET gone = (stream_id = 'b')")
    assert passed(builder.migrate(tmp_path, offline=True)).counts["events_left_out"] == 1
    assert outline(database) == ["1 a#1 Opened.v1", "2 a#2 Paid.v3", "3 b#1 Started.v1"]


def add_trigger(database, on, name="watch"):
    if "://" not in database:
        sql(database, f"CREATE TRIGGER {name} AFTER {on} ON events BEGIN INSERT INTO seen VALUES ('update: 1'); END")
        return
    body = "BEGIN INSERT INTO seen VALUES ('x'); RETURN NULL; END"
    sql(database, f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
    sql(database, f"CREATE TRIGGER {name} AFTER {on} ON events FOR EACH ROW EXECUTE FUNCTION {name}()")


def test_an_update_trigger_is_refused_by_the_dry_run_and_the_real_one(tmp_path, database):
    builder.make(tmp_path, store=database)
    sql(database, "CREATE TABLE seen (x text)")
    add_trigger(database, "UPDATE")
    passed(builder.verify(tmp_path))
    for dry_run in (True, False):
        finding = only_finding(builder.migrate(tmp_path, dry_run=dry_run))
        assert (finding.code, "watch" in finding.message) == ("trigger-in-the-way", True)


def test_an_insert_trigger_survives_and_sees_only_new_events(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database)
    sql(database, "CREATE TABLE seen (x text)")
    add_trigger(database, "INSERT")
    passed(builder.migrate(tmp_path, offline=True))
    append(database, "a", "Refunded.v1", {"cents": 1})
    passed(builder.rollback(tmp_path, offline=True))
    append(database, "a", "Refunded.v1", {"cents": 1})
    assert len(table(database, "seen")) == 2


def test_a_foreign_key_into_renumbered_rows_is_refused(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database)
    sql(database, "CREATE TABLE notes (at bigint REFERENCES events ON DELETE CASCADE)", "INSERT INTO notes VALUES (2)")
    assert (
        codes(builder.migrate(tmp_path, dry_run=True))
        == codes(builder.migrate(tmp_path, offline=True))
        == ["foreign-key-in-the-way"]
    )
    passed(builder.migrate(tmp_path, only=["Paid"]))


@pytest.mark.parametrize(
    "narrow",
    [
        ["ALTER TABLE events ALTER type TYPE varchar(6)"],
        ["ALTER TABLE events ADD CONSTRAINT small CHECK (CAST(data ->> 'cents' AS int) < 150)"],
        [
            "CREATE TYPE name_ AS ENUM ('Opened', 'Paid', 'Took')",
            "ALTER TABLE events ALTER type TYPE name_ USING CAST(type AS name_)",
        ],
    ],
)
def test_the_dry_run_knows_what_postgres_would_refuse(tmp_path, postgres, narrow):
    builder.make(tmp_path, store=postgres)
    sql(postgres, *narrow)
    before = dump(postgres)
    assert codes(builder.migrate(tmp_path, dry_run=True)) == codes(builder.migrate(tmp_path)) == ["column-cannot-hold"]
    assert dump(postgres) == before


def test_the_dry_run_knows_what_sqlite_would_refuse(tmp_path):
    store = builder.make(tmp_path)
    sql(store, "ALTER TABLE events ADD x CHECK (type <> 'Refunded')")
    assert codes(builder.migrate(tmp_path, dry_run=True)) == ["column-cannot-hold"]


@pytest.mark.parametrize(("text", "code"), [("a\\0b", "column-cannot-hold"), ("\\udc00", "not-json")])
def test_the_dry_run_names_event_and_field_that_jsonb_cannot_hold(tmp_path, postgres, text, code):
    steps = ONE_TO_ONE["upcasters/money.py"].replace('"EUR"', f'"{text}"')
    builder.make(tmp_path, {**ONE_TO_ONE, "upcasters/money.py": steps}, store=postgres)
    finding = only_finding(builder.migrate(tmp_path, dry_run=True))
    assert (finding.code, finding.examples[0]["position"], finding.examples[0]["path"]) == (code, 2, "currency")


def test_the_dry_run_says_when_the_deployed_code_may_not_be_ready(tmp_path):
    builder.make(tmp_path)
    notes = " ".join(passed(builder.migrate(tmp_path, dry_run=True)).notes)
    assert "has not written Refunded.v1 yet" in notes
    assert "The application still writes Paid.v2." in notes
    assert "Paid.v1" not in notes


def test_events_that_arrive_meanwhile_are_migrated_or_counted_as_pending(tmp_path, database, monkeypatch):
    builder.make(tmp_path, store=database)
    builder.after_applying(monkeypatch, *[lambda: append(database, "a", "Paid.v1", {"euros": 1})] * 4)
    assert passed(builder.migrate(tmp_path)).counts["events_pending"] == 1
    assert [row[-2:] for row in outline(database)[-4:]] == ["v3", "v3", "v3", "v1"]
    passed(builder.rollback(tmp_path))
    assert [row[-2:] for row in outline(database)[-4:]] == ["v1"] * 4


@pytest.mark.parametrize("commits", [True, False])
def test_a_late_commit_behind_the_highest_position_is_migrated_or_reported(tmp_path, postgres, monkeypatch, commits):
    builder.make(tmp_path, store=postgres)
    with closing(connect(postgres)) as late:
        late.execute("""BEGIN; INSERT INTO events VALUES (DEFAULT, 'late', 1, 'Paid', 1, '{"euros": 1}')""")
        append(postgres, "a", "Paid.v1", {"euros": 1})
        builder.after_applying(
            monkeypatch, threading.Timer(0.2, late.execute, ["COMMIT"]).start if commits else lambda: None
        )
        report = passed(builder.migrate(tmp_path, lock_timeout=20 if commits else 0.1))
        assert report.counts["transactions_open"] == (not commits)
        assert ("7 late#1 Paid.v3" in outline(postgres)) == commits


@pytest.mark.parametrize(
    ("files", "log", "change"),
    [
        (ONE_TO_ONE, PLAIN_LOG, """UPDATE events SET data = '{"euros": 9}' WHERE position = 2"""),
        (ONE_TO_ONE, PLAIN_LOG, "DELETE FROM events WHERE position = 2"),
        (RENUMBERING, MIXED_LOG, """UPDATE events SET data = '{"cents": 9}' WHERE position = 4"""),
        (RENUMBERING, MIXED_LOG, "INSERT INTO events VALUES (99, 'z', 1, 'Ping', 1, '{}', NULL, NULL)"),
    ],
)
def test_a_store_that_changed_since_the_rehearsal_is_not_overwritten(tmp_path, database, files, log, change):
    builder.make(tmp_path, files, log, database)
    changed = []

    def while_asking(question):
        sql(database, change)
        changed.extend(dump(database))

    report = builder.migrate(tmp_path, offline=True, confirm=while_asking)
    assert (codes(report), dump(database)) == (["store-changed"], changed)


def test_two_runs_at_once(tmp_path, database):
    builder.make(tmp_path, store=database)

    def while_asking(question):
        with pytest.raises(WorkbenchError, match="Another wb"):
            builder.migrate(tmp_path)

    passed(builder.migrate(tmp_path, confirm=while_asking))


def test_an_interrupted_run_is_not_finished_by_another_chain(tmp_path, database, monkeypatch):
    builder.make(tmp_path, store=database)
    builder.after_applying(monkeypatch, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError) as raised:
        builder.migrate(tmp_path)
    assert "wb rollback" in raised.value.__notes__[0]
    write(tmp_path, {"upcasters/money.py": ONE_TO_ONE["upcasters/money.py"].replace("100", "10")})
    assert codes(builder.migrate(tmp_path)) == ["chain-changed"]
    write(tmp_path, {"upcasters/money.py": ONE_TO_ONE["upcasters/money.py"].replace("100}", "(100)}  # reformatted")})
    passed(builder.migrate(tmp_path))


@pytest.mark.parametrize(("files", "log"), [(ONE_TO_ONE, PLAIN_LOG), (RENUMBERING, MIXED_LOG)])
@pytest.mark.parametrize(
    "change", ["UPDATE events SET data = '{}'", "UPDATE events SET metadata = '{}'", "DELETE FROM events"]
)
def test_a_rollback_refuses_rows_that_were_touched_since(tmp_path, database, files, log, change):
    builder.make(tmp_path, files, log, database)
    passed(builder.migrate(tmp_path, offline=True))
    sql(database, f"{change} WHERE position = 2")
    before, finding = dump(database), only_finding(builder.rollback(tmp_path, offline=True))
    assert (finding.code, finding.examples[0]["position"], dump(database)) == ("changed-since-migration", 2, before)


def test_history_outlives_rollback_and_prune(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database)
    passed(builder.migrate(tmp_path, offline=True, reason="first: try", map_file=tmp_path / "map.jsonl"))
    builder.history(tmp_path, export=tmp_path / "export.jsonl")
    moves, pairs = (
        [json.loads(line) for line in (tmp_path / name).read_text().splitlines()]
        for name in ("map.jsonl", "export.jsonl")
    )
    assert moves[1] == {
        "stream_id": "b",
        "old": {"position": 2, "sequence": 1},
        "new": [{"position": 3, "sequence": 1}, {"position": 4, "sequence": 2}],
    }
    assert pairs[0]["before"]["data"] == {"currency": "CHF", "euros": 1}
    assert [it["data"] for it in pairs[0]["after"]] == [{"currency": "CHF"}, {"cents": 100, "currency": "CHF"}]
    passed(builder.rollback(tmp_path, offline=True))
    assert passed(builder.rollback(tmp_path)).summary.startswith("Nothing")
    passed(builder.migrate(tmp_path, offline=True))
    later = 'from workbench import rename\nlater = rename("Moved.v1", to="Moved.v2")'
    write(tmp_path, {"schemas/Moved/v2.json": closed(street="string", city="string"), "upcasters/later.py": later})
    passed(builder.migrate(tmp_path))
    passed(builder.prune(tmp_path))
    records = builder.history(tmp_path).details["history"]
    assert [(it["action"], it["state"]) for it in records] == [
        *[
            ("migrate", "rolled back"),
            ("rollback", "done"),
            ("migrate", "pruned"),
            ("migrate", "pruned"),
            ("prune", "done"),
        ]
    ]
    assert (records[0]["reason"], records[3]["details"]["steps"]) == ("first: try", ["Moved.v1 -> Moved.v2"])
    with pytest.raises(WorkbenchError, match="pruned"):
        builder.rollback(tmp_path)


def test_saved_originals_are_not_opened_up_by_default_privileges(tmp_path, postgres):
    builder.make(tmp_path, store=postgres)
    sql(postgres, "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC")
    passed(builder.migrate(tmp_path))
    assert sql(postgres, "SELECT has_table_privilege('public', 'wb_before_1', 'SELECT')") == [(False,)]


@pytest.mark.parametrize("arguments", ["history --export events.db", "migrate --yes --map missing/map.jsonl"])
def test_a_file_that_must_not_or_cannot_be_written_stops_the_command_first(tmp_path, arguments):
    store = builder.make(tmp_path)
    passed(builder.migrate(tmp_path, only=["Took"]))
    before = dump(store)
    assert (wb(tmp_path, *arguments.split()).status, dump(store)) == (2, before)


def test_a_rollback_that_is_stopped_half_way_says_so(tmp_path, monkeypatch):
    store = builder.make(tmp_path)
    passed(builder.migrate(tmp_path))
    monkeypatch.setattr("time.sleep", lambda _: sql(store, "UPDATE events SET metadata = '{}' WHERE position = 6"))
    report = builder.rollback(tmp_path, batch_size=1)
    assert (codes(report), "wb rollback" in report.summary) == (["changed-since-migration"], True)
