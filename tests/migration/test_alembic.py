"""The real `alembic` command."""

import subprocess
import sys

import shop
from shop import MIXED_LOG, ONE_TO_ONE, RENUMBERING, dump, outline
from support import closed, sql, wb, write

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
    url = store.replace("://", "+psycopg://") if "://" in store else f"sqlite:///{store}"
    ini = folder / "alembic.ini"
    lines = [
        f"sqlalchemy.url = {url}" if line.startswith("sqlalchemy.url") else line
        for line in ini.read_text().splitlines()
    ]
    ini.write_text("\n".join(lines))


def test_upgrade_downgrade_and_upgrade_among_the_users_own_revisions(tmp_path, database):
    shop.make(tmp_path, RENUMBERING, MIXED_LOG, database)
    alembic(tmp_path, "init", "db")
    write(tmp_path, {"db/versions/own.py": OWN_REVISION})
    point_at(tmp_path, database)
    original = dump(database)
    assert wb(tmp_path, "revision").codes == ["not-locked"]
    assert wb(tmp_path, "lock").status == wb(tmp_path, "revision", "--offline", "--reason", 'it\'s "due"').status == 0
    # The revision is pinned to its kinds, and to behaviour rather than text.
    later = 'from workbench import rename\nlater = rename("Moved.v1", to="Moved.v2")'
    refactored = ONE_TO_ONE["upcasters/money.py"].replace("* 100", "* 10 * 10")
    write(tmp_path, {"schemas/Moved/v2.json": closed(street="string", city="string"), "upcasters/later.py": later})
    write(tmp_path, {"upcasters/money.py": refactored.replace("* 10 * 10", "* 10")})
    assert wb(tmp_path, "lock").status == 1
    assert "Paid.v1 -> Paid.v2" in alembic(tmp_path, "upgrade", "head", status=1)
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
    assert (dump(database), "orders" in shop.tables(database)) == (original, False)
    alembic(tmp_path, "upgrade", "head")
    assert dump(database) == migrated
    assert sql(database, "SELECT reason FROM wb_history WHERE number = 1") == [('it\'s "due"',)]

    point_at(tmp_path, str(tmp_path / "new.db"))
    alembic(tmp_path, "upgrade", "head")
    alembic(tmp_path, "downgrade", "base")


def test_it_starts_a_history_that_holds_no_url(tmp_path, database):
    shop.make(tmp_path, store=database)
    assert wb(tmp_path, "lock").status == wb(tmp_path, "revision", "--only", "Took").status == 0
    assert database not in (tmp_path / "alembic.ini").read_text()
    assert "rewrote 1 row" in alembic(tmp_path, "upgrade", "head")
    assert [row.split()[-1] for row in outline(database)[1:4]] == ["Paid.v1", "Paid.v1", "Refunded.v1"]
