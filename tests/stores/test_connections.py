"""Connections are good guests: behind a real pooler, under the server's timeouts, and with other drivers' URLs."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import builder
import psycopg
import pytest
from samples import MIXED_LOG, ONE_TO_ONE, RENUMBERING
from support import connect, dump, passed, sql, unavailable, write

from workbench import WorkbenchError
from workbench.stores.sql.dialects import registry
from workbench.stores.sql.dialects.postgres import Postgres
from workbench.stores.sql.dialects.sqlite import Sqlite

SETTINGS = "SELECT name, setting FROM pg_settings WHERE source = 'session'"


@pytest.fixture
def pooled(postgres):
    """The database's URL through PgBouncer in transaction mode, which hands out its connections in turn."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or unavailable("needs PgBouncer")
    server_port, name = postgres.rpartition(":")[2].split("/")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text(f'"postgres" ""\n"reader_{name}" ""\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server_port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = trust\nauth_file = {folder}/users\n"
            "pool_mode = transaction\nserver_round_robin = 1\ndefault_pool_size = 5\n"
        )
        user = "postgres" if os.geteuid() == 0 else None
        with subprocess.Popen([program, "-q", f"{folder}/ini"], user=user) as process:
            url = postgres.replace(f":{server_port}/", f":{port}/")
            for _ in range(200):
                with socket.socket() as client:
                    if not client.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            yield url
            process.kill()


def on_every_server_connection(url, query):
    connections = [psycopg.connect(url) for _ in range(5)]
    found = [row for connection in connections for row in connection.execute(query)]
    for connection in connections:
        connection.close()
    return found


def test_a_migration_through_a_pooler_leaves_no_setting_and_no_lock(tmp_path, postgres, pooled):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, postgres)
    before, project = dump(postgres), builder.load(tmp_path, pooled)
    untouched = set(on_every_server_connection(pooled, SETTINGS))
    passed(builder.replay(project, workers=2))
    passed(builder.migrate(project, only=["Paid"]))
    passed(builder.migrate(project, offline=True))
    for _ in range(2):
        passed(builder.rollback(project, offline=True))
    assert dump(postgres) == before
    assert set(on_every_server_connection(pooled, SETTINGS)) == untouched
    assert sql(postgres, "SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") == []


def test_a_pooler_hides_no_rows(tmp_path, postgres, pooled):
    builder.make(tmp_path, store=postgres)
    role = f"reader_{postgres.rpartition('/')[2]}"
    sql(postgres, f"CREATE ROLE {role} LOGIN", f"GRANT SELECT ON events TO {role}")
    sql(postgres, "ALTER TABLE events ENABLE ROW LEVEL SECURITY", "CREATE POLICY own ON events USING (stream_id = 'a')")
    reader = pooled.replace("//postgres@", f"//{role}@")
    on_every_server_connection(reader, "SELECT 1")
    with pytest.raises(WorkbenchError, match="row-level security"):
        builder.verify(builder.load(tmp_path, reader))


def test_only_one_wb_rewrites_through_a_pooler(postgres, pooled):
    with registry.connect(pooled) as one, registry.connect(pooled) as other, one.rewrite_lock():  # noqa: SIM117
        with pytest.raises(WorkbenchError, match="Another wb"), other.rewrite_lock():
            pass


def test_nothing_is_written_once_the_lock_is_lost(tmp_path, postgres):
    builder.make(tmp_path, store=postgres)
    before, holder = dump(postgres), "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'"
    with pytest.raises(WorkbenchError, match="terminating connection"):
        builder.migrate(tmp_path, confirm=lambda question: sql(postgres, holder))
    assert dump(postgres) == before


@pytest.mark.parametrize("scratch", [False, True])
def test_none_of_the_servers_timeouts_ends_a_run(tmp_path, postgres, scratch):
    slow = "from workbench import Projection\nslow = Projection('slow')\nslow.on('Took', 'Refunded')"
    slow = slow.replace("'Took', ", "") + "(lambda state, event: __import__('time').sleep(0.3))"
    builder.make(tmp_path, ONE_TO_ONE | {"projections/slow.py": slow}, store=postgres)
    write(tmp_path, {"workbench.toml": f"store = '{postgres}'\n" + f"scratch = '{postgres}'" * scratch})
    with closing(connect(postgres)) as admin:
        for timeout in ("statement", "lock", "idle_session", "idle_in_transaction_session"):
            admin.execute(f"ALTER DATABASE {postgres.rpartition('/')[2]} SET {timeout}_timeout = '100ms'")
        passed(builder.migrate(tmp_path, confirm=lambda question: time.sleep(0.3)))
        assert admin.execute("SELECT min(version) FROM events WHERE type = 'Paid'").fetchone() == (3,)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+asyncpg://postgres@{host}:{port}/{name}?ssl=disable&prepared_statement_cache_size=0&timeout=5",
        "postgresql+psycopg2://postgres:pa/ss#w%rd@{host}:{port}/{name}?options=-c+search_path%3Dpublic",
        "postgresql+psycopg://postgres@/{name}?host={host}:1&host={host}:{port}",
        "postgres://postgres@{host}:1,{host}:{port}/{name}?target_session_attrs=any",
        "postgresql:///{name}?host={host}&port={port}&user=postgres&options=-c%20search_path%3Dpublic",
        "postgresql://{host}:{port}?dbname={name}&user=postgres&application_name=a@b",
    ],
)
def test_the_urls_of_psql_and_of_other_drivers_work(postgres, url):
    port, name = postgres.rpartition(":")[2].split("/")
    url = url.format(host="127.0.0.1", port=port, name=name)
    with registry.connect(url) as db:
        assert db.one("SELECT current_database()") == name
    engine = registry.create_engine(url)
    with engine.connect() as connection, registry.connect(Postgres.location_of(connection)) as db:
        assert db.one("SELECT current_database()") == name
    engine.dispose()


@pytest.mark.parametrize(
    ("option", "says"), [("pool_size=5", "'pool_size'"), ("sslmod=require", "'sslmode'"), ("sslmode=yes", "sslmode")]
)
def test_an_option_that_does_not_work_is_named(option, says):
    with pytest.raises(WorkbenchError, match=says) as raised:
        registry.connect(f"postgresql://ann:secret@127.0.0.1:1/shop?{option}")
    assert "secret" not in str(raised.value)


def test_a_version_that_is_too_old_is_refused(tmp_path, database, monkeypatch):
    builder.make(tmp_path, store=database)
    for dialect in (Sqlite, Postgres):
        monkeypatch.setattr(dialect, "oldest", (99,))
    with pytest.raises(WorkbenchError, match=r"is on \w+ \d+.*, and wb needs 99 or later"):
        builder.inspect(tmp_path)
