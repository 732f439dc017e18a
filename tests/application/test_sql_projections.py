"""Projectors that write through a session."""

import builder
import pytest
from support import closed, codes, event, passed, sql, tables, wb

from workbench.errors import WorkbenchError

CODE = """
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import INET
from workbench import SqlProjection

lines = sa.Table(
    "lines",
    sa.MetaData(),
    sa.Column("id", sa.BigInteger, primary_key=True),
    sa.Column("n", sa.Integer),
    sa.Column("owner", sa.Text, sa.ForeignKey("elsewhere.id")),
    %s
)
rows = SqlProjection("rows", tables=[lines], leave_out=["id"])

@rows.on("T")
def added(session, event):
    session.execute(lines.insert().values(n=event.data["n"], owner=event.stream_id))
    %s
"""
LOG = [event(stream, "T.v1", {"n": n}) for stream, n in [("a", 1), ("b", 2), ("a", 1)]]


def made(root, database, then="pass", column=""):
    files = {"schemas/T/v1.json": closed(n="integer"), "projections/rows.py": CODE % (column, then)}
    builder.make(root, files, LOG, database, f"scratch = '{database}'" if "://" in database else "")
    sql(database, 'CREATE TABLE "lines" (id integer, n integer, owner text)')
    return root


@pytest.mark.parametrize(
    ("then", "keys"),
    [
        ("session.commit()", ["lines/1/a", "lines/1/a/2", "lines/2/b"]),
        ("event.data['n'] == 2 and session.rollback()", ["lines/1/a", "lines/1/a/2"]),
    ],
)
def test_rows_are_states_and_production_is_not_written(tmp_path, every_engine, then, keys):
    database = every_engine
    assert list(builder.states_by_key(made(tmp_path, database, then))) == keys
    assert passed(builder.verify(tmp_path)).counts["states_compared"] == len(keys)
    assert (tables(database), sql(database, 'SELECT count(*) FROM "lines"')) == (["events", "lines"], [(0,)])


@pytest.mark.parametrize("ending", ["SELECT 1", "COMMIT", "ROLLBACK"])
def test_sql_that_names_productions_table_leaves_nothing_there(tmp_path, postgres, ending):
    write = "INSERT INTO public.lines VALUES (1, 1, 'x')"
    statements = [write, ending, write] + ["COMMIT"] * (ending != "SELECT 1")
    made(tmp_path, postgres, f"[session.execute(sa.text(it)) for it in {statements}]")
    assert (wb(tmp_path, "replay").status == 0) == (ending == "SELECT 1")
    assert sql(postgres, "SELECT count(*) FROM lines") == [(0,)]


@pytest.mark.parametrize("ending", ["COMMIT", "CREATE TABLE other (n int)"])
def test_nor_on_mysql_where_more_statements_commit(tmp_path, mysql, ending):
    statements = [f"INSERT INTO {mysql.rpartition('/')[2]}.lines VALUES (1, 1, 'x')", ending]
    made(tmp_path, mysql, f"[session.execute(sa.text(it)) for it in {statements}]")
    assert not builder.replay(tmp_path).ok
    assert sql(mysql, 'SELECT count(*) FROM "lines"') == [(0,)]


def test_a_crash_names_its_event_and_the_replay_goes_on(tmp_path, database):
    made(
        tmp_path,
        database,
        "session.execute(sa.text('SELECT 1 FROM ' + ('lines' if event.data['n'] == 1 else 'nowhere')))",
    )
    (finding,) = builder.replay(tmp_path).findings
    assert (finding.code, finding.count, finding.examples[0]["stream_id"]) == ("handler-crashed", 1, "b")


def test_a_column_from_chance_makes_the_routes_differ(tmp_path):
    made(tmp_path, str(tmp_path / "events.db"), column='sa.Column("luck", sa.Integer, default=sa.func.random())')
    assert not builder.verify(tmp_path).ok and codes(builder.replay(tmp_path)) == ["not-repeatable"]


def test_tables_that_sqlite_cannot_hold_need_scratch(tmp_path):
    made(tmp_path, str(tmp_path / "events.db"), column='sa.Column("address", INET)')
    with pytest.raises(WorkbenchError, match="Set `scratch`"):
        builder.replay(tmp_path)
