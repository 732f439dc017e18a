"""What only MySQL and MariaDB can get wrong."""

import json
from contextlib import closing

import builder
import pytest
from samples import MIXED_LOG, PLAIN_LOG, RENUMBERING
from support import append, codes, connect, dump, event, passed, sql, tables, write

from workbench import WorkbenchError
from workbench.settings import LayoutSettings
from workbench.stores.opening import open_store
from workbench.stores.source import EVERYTHING
from workbench.stores.sql.dialects.registry import connect as connect_database

LATE = "INSERT INTO events (stream_id, sequence, type, version, data) VALUES ('late', 1, 'Other', 1, '{}')"


def streams(source):
    return [row.stream_id for row in source.rows(source.partition(EVERYTHING, log_order=True))]


def test_workers_see_one_moment_and_a_change_to_it_is_an_error(tmp_path, mysql):
    builder.make(tmp_path, store=mysql)
    with closing(connect(mysql)) as writer:
        writer.execute("BEGIN")
        writer.execute(LATE)
        sql(mysql, LATE.replace("late", "next"))
        with open_store(mysql) as source:
            pinned = source.pin()
            assert source.db.open_writers("events", 0) == 1
            writer.execute("COMMIT")
            append(mysql, "last", "Other.v1", {})
            with pinned.open() as worker:
                assert streams(worker) == streams(source) == [*(it["stream_id"] for it in PLAIN_LOG), "next"]
            source.require_unchanged()
            sql(mysql, "UPDATE events SET data = '[]' WHERE position = 1")
            with pytest.raises(WorkbenchError, match="changed while they were read"):
                source.require_unchanged()


def test_an_offline_migration_keeps_writers_out(tmp_path, mysql):
    builder.make(tmp_path, store=mysql)
    with connect_database(mysql, writable=True) as db, db.exclusive(["events"]), pytest.raises(Exception, match="1205"):
        sql(mysql, "SET innodb_lock_wait_timeout = 1", LATE)


@pytest.mark.parametrize("other", ["A", "a ", "á"])
def test_spellings_that_the_table_takes_as_one_stream_are_refused(tmp_path, mysql, other):
    builder.make(tmp_path, events=[event("a", "Other.v1", {})], store=mysql)
    sql(mysql, "ALTER TABLE events MODIFY stream_id varchar(9) COLLATE utf8mb4_general_ci")
    append(mysql, other, "Other.v1", {})
    with pytest.raises(WorkbenchError, match="spelt in several ways"):
        builder.replay(tmp_path)


@pytest.mark.parametrize(
    ("type", "value"),
    [
        ("varchar(40)", "'x' * 50"),
        ("varchar(15) CHARACTER SET latin1", "'订'"),
        ("tinyblob", "'x' * 300"),
        ("json", "10**30 + 1"),
    ],
)
def test_a_value_that_the_column_would_cut_or_round_is_refused(tmp_path, mysql, type, value):
    step = f"from workbench import upcast\nstep = upcast('T.v1', to='T.v2')(lambda data: {{'new': {value}}})"
    files = {"schemas/T/v1.json": {}, "schemas/T/v2.json": {}, "upcasters/t.py": step}
    builder.make(tmp_path, files, [event("a", "T.v1", {})], mysql)
    sql(mysql, f"ALTER TABLE events MODIFY data {type}")
    keeps_text = type == "json" and "MariaDB" in sql(mysql, "SELECT VERSION()")[0][0]
    assert codes(builder.migrate(tmp_path, dry_run=True)) == ["column-cannot-hold"] * (not keeps_text)


def test_a_narrow_character_set_gets_escapes(tmp_path, mysql):
    builder.make(
        tmp_path, events=[event("a", "Took.v1", {"cents": 1}, metadata='{"by": "\\ud83d\\ude00"}')], store=mysql
    )
    step = "from workbench import upcast\n@upcast('Took.v1', to='Refunded.v1')\ndef step(data, context):\n"
    write(
        tmp_path,
        {"workbench.toml": f"store = '{mysql}'\nupcasters = 'own.py'\nschemas = 'own'\nprojections = 'own.py'"},
    )
    write(tmp_path, {"own/Took/v1.json": {}, "own/Refunded/v1.json": {}})
    write(tmp_path, {"own.py": step + "    context.metadata['n'] = 1\n    return data"})
    sql(mysql, "UPDATE events SET metadata = NULL", "ALTER TABLE events MODIFY metadata text CHARACTER SET latin1")
    sql(mysql, """UPDATE events SET metadata = replace('{"by": "/ud83d/ude00"}', '/', char(92))""")
    passed(builder.migrate(tmp_path))
    assert json.loads(sql(mysql, "SELECT metadata FROM events")[0][0]) == {"by": "😀", "n": 1}


def test_a_foreign_key_that_the_role_cannot_see_loses_no_row(tmp_path, mysql, new_mysql):
    name, other = mysql.rpartition("/")[2], new_mysql()
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, mysql)
    key = f"FOREIGN KEY (about) REFERENCES {name}.events (position) ON DELETE CASCADE"
    sql(other, f"CREATE TABLE tags (about bigint, {key})", "INSERT INTO tags VALUES (3)")
    sql(mysql, f"CREATE USER {name[:20]}", f"GRANT ALL ON {name}.* TO {name[:20]}")
    report = passed(builder.migrate(builder.load(tmp_path, mysql.replace("root", name[:20])), offline=True))
    assert ("cannot see" in " ".join(report.notes), sql(other, "SELECT * FROM tags")) == (True, [(3,)])


def test_a_repair_may_not_make_another_spelling_of_a_stream(tmp_path, mysql):
    builder.make(tmp_path, store=mysql)
    sql(mysql, "ALTER TABLE events DROP INDEX stream_id")
    move = "from workbench import repair\n@repair('fix', types=['Paid'])\ndef fix(event):\n    event.stream_id = 'B'"
    write(tmp_path, {"repairs/fix.py": move})
    assert "in spite of their spelling" in " ".join(
        it.message for it in builder.repair(tmp_path, offline=True).findings
    )


def test_an_empty_table_that_a_crash_has_left_is_dropped(tmp_path, mysql):
    builder.make(tmp_path, store=mysql)
    sql(mysql, "CREATE TABLE wb_before_1 (old int)", "CREATE TABLE wb_before_1_0 (old int)")
    passed(builder.migrate(tmp_path))
    assert tables(mysql) == ["events", "wb_after_1", "wb_before_1", "wb_history"]


def test_a_role_that_only_reads_is_told_what_it_lacks(tmp_path, mysql):
    name = mysql.rpartition("/")[2]
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, mysql)
    sql(mysql, f"CREATE USER {name[:20]} IDENTIFIED BY 's3/cret'", f"GRANT SELECT ON {name}.events TO {name[:20]}")
    reader = builder.load(tmp_path, mysql.replace("mysql://root", f"mariadb+pymysql://{name[:20]}:s3/cret"))
    passed(builder.verify(reader))
    assert "UPDATE on events" in " ".join(passed(builder.migrate(reader, dry_run=True)).notes)
    with pytest.raises(WorkbenchError, match="which this role lacks") as error:
        builder.migrate(reader, offline=True)
    assert "cret" not in str(error.value)


@pytest.mark.parametrize("engine", ["db", "mysql", "postgres"])
def test_scratch_and_copies_between_engines(tmp_path, request, new_mysql, engine):
    store = str(tmp_path / "events.db") if engine == "db" else request.getfixturevalue(engine)
    scratch, there = new_mysql(), new_mysql()
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, store, f"scratch = '{scratch}'")
    states, before = builder.states_by_key(tmp_path), dump(store)
    passed(builder.migrate(tmp_path, offline=True))
    passed(builder.rollback(tmp_path, offline=True))
    assert (dump(store), sql(scratch, "SHOW DATABASES LIKE 'wb%'")) == (before, [])
    passed(builder.copy(tmp_path, there))
    passed(builder.copy(builder.load(tmp_path, there), tmp_path / "back.jsonl", upcast=True))
    assert builder.states_by_key(tmp_path, store=tmp_path / "back.jsonl") == states


def test_an_oracle_is_a_query(tmp_path, mysql):
    projection = "from workbench import Projection\nn = Projection('n', int)\nn.on('T')(lambda state, event: state + 1)"
    oracle = (
        "[oracles.n]\nquery = \"SELECT stream_id AS key, sum(1) AS state FROM events WHERE type LIKE 'T%' GROUP BY 1\""
    )
    builder.make(tmp_path, {"projections/n.py": projection}, [event("a", "T.v1", {})] * 2, mysql, oracle)
    assert passed(builder.replay(tmp_path, workers=1)).counts["states_compared"] == 1
    write(tmp_path, {"workbench.toml": f"store = '{mysql}'\n[oracles.n]\nquery = 'DROP TABLE events'"})
    with pytest.raises(WorkbenchError, match="READ ONLY"):
        builder.replay(tmp_path)


def test_times_as_text_order_the_log(mysql):
    times = ["2024-01-01T10:30:00+05:30", "2024-01-01 05:00:00.000000001", "2024-01-01T01:45-0330", "2024-01-02"]
    sql(mysql, "CREATE TABLE events (stream_id text, type text, data text, recorded_at text)")
    sql(mysql, *(f"INSERT INTO events VALUES ('{3 - at}', 'T', '{{}}', '{it}')" for at, it in enumerate(times[::-1])))
    with open_store(mysql, LayoutSettings(order="recorded_at")) as source:
        assert streams(source) == ["0", "1", "2", "3"]
