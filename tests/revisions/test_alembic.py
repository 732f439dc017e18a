"""The real `alembic` command."""

import subprocess
import sys

import builder
import every_code
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from samples import MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING
from support import append, closed, dump, make_store, outline, sql, sqlalchemy_url, tables, wb, write

OWN_REVISION = """
    import sqlalchemy as sa
    from alembic import op

    revision, down_revision = "own", None

    def upgrade():
        op.create_table("orders", sa.Column("id", sa.Integer))

    def downgrade():
        op.drop_table("orders")
"""


def alembic(folder, *arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "alembic", *arguments], cwd=folder, capture_output=True, text=True)
    assert bool(done.returncode) == bool(status), done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def point_at(folder, store):
    url = sqlalchemy_url(store)
    ini = folder / "alembic.ini"
    lines = [
        f"sqlalchemy.url = {url}" if line.startswith("sqlalchemy.url") else line
        for line in ini.read_text().splitlines()
    ]
    ini.write_text("\n".join(lines))


@pytest.mark.slow
def test_upgrade_downgrade_and_upgrade_among_the_users_own_revisions(tmp_path, every_engine):
    database = every_engine
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database)
    alembic(tmp_path, "init", "db")
    write(tmp_path, {"db/versions/own.py": OWN_REVISION})
    point_at(tmp_path, database)
    original = dump(database)
    assert wb(tmp_path, "revision").codes == ["not-locked"]
    assert (
        wb(tmp_path, "lock").status
        == wb(tmp_path, "revision", "--offline", "--readers-deployed", "--reason", 'it\'s "due"').status
        == 0
    )
    # The revision is pinned to its kinds, and to behaviour rather than text.
    later = 'from workbench import rename\nlater = rename("Moved.v1", to="Moved.v2")'
    refactored = ONE_TO_ONE["upcasters/money.py"].replace("* 100", "* 10 * 10")
    write(tmp_path, {"schemas/Moved/v2.json": closed(street="string", city="string"), "upcasters/later.py": later})
    write(tmp_path, {"upcasters/money.py": refactored.replace("* 10 * 10", "* 10")})
    assert wb(tmp_path, "lock").status == 1
    assert "Paid.v1 -> Paid.v2" in every_code.note_in(alembic(tmp_path, "upgrade", "head", status=1))
    write(tmp_path, {"upcasters/money.py": refactored})
    assert "--sql" in alembic(tmp_path, "upgrade", "head", "--sql", status=1)

    alembic(tmp_path, "upgrade", "head")
    migrated = dump(database)
    assert outline(database)[5] == "6 a#3 Moved.v1"
    env = tmp_path / "db/env.py"
    env.write_text(
        env.read_text().replace("target_metadata = None", "import sqlalchemy; target_metadata = sqlalchemy.MetaData()")
    )
    alembic(tmp_path, "revision", "--autogenerate", "--rev-id", "auto")
    (generated,) = tmp_path.glob("db/versions/auto*.py")
    assert ("drop_table('orders')" in generated.read_text(), "wb_" in generated.read_text()) == (True, False)
    generated.unlink()
    alembic(tmp_path, "downgrade", "base")
    assert (dump(database), "orders" in tables(database)) == (original, False)
    alembic(tmp_path, "upgrade", "head")
    assert dump(database) == migrated
    assert sql(database, "SELECT reason FROM wb_history WHERE number = 1") == [('it\'s "due"',)]

    point_at(tmp_path, str(tmp_path / "new.db"))
    alembic(tmp_path, "upgrade", "head")
    alembic(tmp_path, "downgrade", "base")


def test_it_starts_a_history_that_holds_no_url(tmp_path, every_engine):
    database = every_engine
    builder.make(tmp_path, store=database)
    assert wb(tmp_path, "lock").status == wb(tmp_path, "revision", "--only", "Took").status == 0
    assert database not in (tmp_path / "alembic.ini").read_text()
    assert "ahead-of-readers" in every_code.note_in(alembic(tmp_path, "upgrade", "head", status=1))
    append(database, "c", "Refunded.v1", {"cents": 1})
    assert "rewrote 1 row" in alembic(tmp_path, "upgrade", "head")
    assert [row.split()[-1] for row in outline(database)[1:4]] == ["Paid.v1", "Paid.v1", "Refunded.v1"]


def upgrade_in_process(folder, connection):
    """As Alembic's cookbook does, with a connection whose transaction is the caller's."""
    env = "from alembic import context as it\nit.configure(it.config.attributes['connection'])\nit.run_migrations()"
    write(folder, {"migrations/env.py": env})
    command.upgrade(Config(folder / "alembic.ini", attributes={"connection": connection}), "head")


def test_an_env_that_holds_the_transaction_and_picks_the_schema(tmp_path, postgres, monkeypatch):
    folder = tmp_path / "an odd name #1"
    folder.mkdir()
    monkeypatch.chdir(folder)
    store = builder.make(folder)
    assert wb(folder, "lock").status == wb(folder, "revision", "--readers-deployed", "--only", "Took").status == 0

    engine = sa.create_engine(sa.URL.create("sqlite", database=store), poolclass=sa.NullPool)
    sa.event.listen(engine, "connect", lambda driver, _: setattr(driver, "isolation_level", None))
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    with engine.begin() as connection:
        upgrade_in_process(folder, connection)
    assert (outline(store)[3], len(sql(store, "SELECT * FROM alembic_version"))) == ("4 a#3 Refunded.v1", 1)

    make_store(postgres, PLAIN_LOG)
    sql(postgres, 'CREATE SCHEMA "a tenant"', 'CREATE TABLE "a tenant".events AS SELECT * FROM events')
    with sa.create_engine(postgres.replace("://", "+psycopg://"), poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql('SET search_path = "a tenant", public')
        upgrade_in_process(folder, connection)
    types = [sql(postgres, f"SELECT type FROM {it}.events WHERE position = 4") for it in ('"a tenant"', "public")]
    assert types == [[("Refunded",)], [("Took",)]]


@pytest.mark.slow
def test_a_history_in_a_folder_with_a_percent_sign(tmp_path):
    root = tmp_path / "100%"
    root.mkdir()
    builder.make(root)
    builder.lock(root)
    assert wb(root, "revision").status == 0
    assert "upcast events" in alembic(root, "history")
