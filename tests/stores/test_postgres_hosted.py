"""PostgreSQL as it is hosted: certificates, passwords, and servers that take no writes."""

import secrets
from urllib.parse import quote, urlsplit

import builder
import pytest
import sqlalchemy
from samples import MIXED_LOG, RENUMBERING
from stores.certificates import certificates
from support import codes, dump, only_finding, passed, sql, tables, throwaway_postgres

from workbench import WorkbenchError
from workbench.config import Config
from workbench.privacy.keys import KeyStore
from workbench.stores.sql.dialects import registry
from workbench.stores.sql.dialects.postgres import Postgres
from workbench.stores.sql.dialects.postgres.urls import connection_options

pytestmark = pytest.mark.slow

PASSWORDS = ["пароль-密码-é", "p@ss", "a/b:c", "x#y", "100%", "why?", "12/3", "a@b/c", "a b+c&d=e"]
IS_ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """libpq looks there for an authority and for passwords."""
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(scope="module")
def pems():
    with certificates(owner="postgres") as folder:
        yield folder


@pytest.fixture(scope="module")
def hosted(pems):
    """A server with a certificate, which asks all roles but `postgres` for a password."""
    (pems / "hba").write_text("host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n")
    tls = f"-c ssl=on -c ssl_cert_file={pems}/server.pem -c ssl_key_file={pems}/server.key"
    passwords = f"-c hba_file={pems}/hba -c password_encryption=scram-sha-256"
    with throwaway_postgres(f"-c fsync=off {tls} {passwords}") as url:
        yield url


def answer(url, query):
    with registry.connect(url) as db:
        return db.one(query)


def for_alembic(engine):
    """Return the location that a revision gets from the connection of `env.py`."""
    with engine.connect() as connection:
        location = Postgres.location_of(connection)
    engine.dispose()
    return location


@pytest.mark.parametrize("password", PASSWORDS)
def test_any_password_works_as_it_is_and_escaped(hosted, password):
    role = f"r{secrets.token_hex(6)}"
    sql(hosted, f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    for written in (password, quote(password, safe="")):
        url = hosted.replace("postgres@", f"{role}:{written}@")
        assert connection_options(url)["host"] == "127.0.0.1"
        assert answer(url, "SELECT current_user") == role
        assert answer(for_alembic(registry.create_engine(url)), "SELECT current_user") == role
    with pytest.raises(WorkbenchError, match="authentication failed") as raised:
        registry.connect(hosted.replace("postgres@", f"{role}:{password}x@"))
    assert password not in str(raised.value)


@pytest.mark.parametrize(
    ("driver", "option"),
    [
        ("", "sslmode=verify-full"),
        ("+psycopg2", "sslmode=verify-full"),
        ("+asyncpg", "ssl=verify-full"),
        ("+asyncpg", "ssl=verify_full"),
        ("+asyncpg", "ssl=true"),
    ],
)
def test_a_certificate_that_was_asked_to_be_checked_is_checked(hosted, postgres_server, pems, driver, option):
    def url(server, host, authority):
        start = server.replace(":", f"{driver}:", 1).replace("127.0.0.1", host)
        return f"{start}?{option}&sslrootcert={pems}/{authority}.pem&hostaddr=127.0.0.1"

    assert answer(url(hosted, "localhost", "authority"), IS_ENCRYPTED)
    refused = {
        url(hosted, "127.0.0.1", "authority"): "does not match host name",
        url(hosted, "localhost", "stranger"): "certificate verify failed",
        url(postgres_server, "localhost", "authority"): "does not support SSL",
    }
    for wrong, says in refused.items():
        with pytest.raises(WorkbenchError, match=says):
            registry.connect(wrong)
        with pytest.raises(sqlalchemy.exc.OperationalError, match=says):
            registry.create_engine(wrong).connect()


@pytest.mark.parametrize(("option", "encrypted"), [("ssl=true", True), ("ssl=false", False), ("sslmode=require", True)])
def test_encryption_without_a_check(hosted, option, encrypted):
    assert answer(f"{hosted}?{option}", IS_ENCRYPTED) == encrypted


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_revision_checks_the_certificate_as_the_engine_of_alembic_does(hosted, pems, driver):
    url = hosted.replace("postgresql:", f"postgresql+{driver}:").replace("127.0.0.1", "localhost")
    checked = {"sslmode": "verify-full", "sslrootcert": f"{pems}/authority.pem"}
    location = for_alembic(sqlalchemy.create_engine(url, connect_args=checked))
    assert answer(location, IS_ENCRYPTED)
    with pytest.raises(WorkbenchError, match="does not match host name"):
        registry.connect(location.replace("@localhost", "@127.0.0.1"))


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("sslmode=verify-full&ssl=require", "'sslmode' and 'ssl'"),
        ("ssl=verify-full&sslmode=disable", "'ssl' and 'sslmode'"),
        ("server_settings=x", "'server_settings'"),
        ("ssl_context=x", "'ssl_context'"),
    ],
)
def test_an_option_that_would_not_be_passed_on_faithfully_is_an_error(options, says):
    with pytest.raises(WorkbenchError, match=says):
        connection_options(f"postgresql+asyncpg://localhost/shop?{options}")


def test_no_host_of_a_url_of_sqlalchemy_is_lost():
    options = connection_options("postgresql+psycopg://ann@/shop?host=one&host=two:5433&host=three")
    assert options["host"] == "one,two,three"
    assert options["port"] == ",5433,"


def test_a_read_only_database_stops_the_dry_run_and_the_rollback(tmp_path, postgres, postgres_server):
    builder.make(tmp_path, store=postgres)
    alter = f"ALTER DATABASE {urlsplit(postgres).path[1:]} SET default_transaction_read_only"
    sql(postgres_server, f"{alter} = on")
    passed(builder.verify(tmp_path))
    assert codes(builder.migrate(tmp_path, dry_run=True)) == ["store-is-read-only"]
    assert codes(builder.migrate(tmp_path)) == ["store-is-read-only"]
    assert tables(postgres) == ["events"]

    sql(postgres_server, f"{alter} = off")
    passed(builder.migrate(tmp_path))
    migrated = dump(postgres)
    sql(postgres_server, f"{alter} = on")
    assert codes(builder.rollback(tmp_path)) == ["store-is-read-only"]
    assert dump(postgres) == migrated


def test_a_role_that_is_set_to_only_read_is_told_what_it_lacks(tmp_path, postgres):
    role = f"r{secrets.token_hex(6)}"
    builder.make(tmp_path, store=postgres)
    sql(postgres, f"CREATE ROLE {role} LOGIN SUPERUSER", f"ALTER ROLE {role} SET default_transaction_read_only = on")
    reader = builder.load(tmp_path, postgres.replace("postgres@", f"{role}@"))
    assert "default_transaction_read_only" in " ".join(passed(builder.migrate(reader, dry_run=True)).notes)
    with pytest.raises(WorkbenchError, match="which this role lacks"):
        builder.migrate(reader)


def migrating_role(postgres, limit=-1):
    """Return the name and the URL of a role that may write the events, and does not own them."""
    role = f"r{secrets.token_hex(6)}"
    sql(
        postgres,
        f"CREATE ROLE {role} LOGIN CONNECTION LIMIT {limit}",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}",
        f"GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {role}",
        f"GRANT CREATE ON SCHEMA public TO {role}",
    )
    return role, postgres.replace("postgres@", f"{role}@")


def test_a_role_without_temporary_tables_rolls_a_split_back(tmp_path, postgres):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, postgres)
    sql(postgres, f"REVOKE TEMP ON DATABASE {urlsplit(postgres).path[1:]} FROM PUBLIC")
    sql(postgres, "CREATE PUBLICATION everything FOR ALL TABLES")
    project = builder.load(tmp_path, migrating_role(postgres)[1])
    before = dump(postgres)
    passed(builder.migrate(project, offline=True))
    passed(builder.rollback(project, offline=True))
    assert dump(postgres) == before
    assert sorted(tables(postgres)) == ["events", "wb_history"]


def test_a_connection_limit_stops_the_dry_run_and_says_how_many_are_needed(tmp_path, postgres):
    builder.make(tmp_path, store=postgres)
    role, url = migrating_role(postgres, limit=2)
    project = builder.load(tmp_path, url)
    assert "needs 3 connections" in only_finding(builder.migrate(project, dry_run=True)).message
    with pytest.raises(WorkbenchError, match="one connection for each worker"):
        builder.migrate(project)
    assert tables(postgres) == ["events"]

    sql(postgres, f"ALTER ROLE {role} CONNECTION LIMIT 3")
    passed(builder.migrate(project))
    passed(builder.rollback(project))


def test_an_event_trigger_that_forbids_drops_stops_the_dry_run_and_the_rollback(tmp_path, postgres):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, postgres)
    sql(
        postgres,
        "CREATE FUNCTION no_drops() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no drops''; END'",
        "CREATE EVENT TRIGGER keep ON sql_drop EXECUTE FUNCTION no_drops()",
    )
    finding = only_finding(builder.migrate(tmp_path, dry_run=True))
    assert finding.code == "own-tables-barred"
    assert "no_drops()" in finding.message
    assert tables(postgres) == ["events"]

    sql(postgres, "ALTER EVENT TRIGGER keep DISABLE")
    passed(builder.migrate(tmp_path, offline=True))
    migrated = dump(postgres)
    sql(postgres, "ALTER EVENT TRIGGER keep ENABLE")
    assert codes(builder.rollback(tmp_path, offline=True)) == ["own-tables-barred"]
    assert dump(postgres) == migrated


def test_a_type_that_the_role_may_not_use_in_a_table_stops_the_dry_run(tmp_path, postgres):
    builder.make(tmp_path, store=postgres)
    sql(postgres, "CREATE TYPE mood AS ENUM ('calm')", "REVOKE USAGE ON TYPE mood FROM PUBLIC")
    sql(postgres, "ALTER TABLE events ADD mood mood")
    project = builder.load(tmp_path, migrating_role(postgres)[1])
    assert "permission denied for type mood" in only_finding(builder.migrate(project, dry_run=True)).message


PUBLISH = "CREATE PUBLICATION feed FOR TABLE events"
WHOLE_TABLE = "ALTER PUBLICATION feed SET TABLE events"
FULL_IDENTITY = "ALTER TABLE events REPLICA IDENTITY FULL"
DEFERRABLE_KEY = "ALTER TABLE events DROP CONSTRAINT events_pkey, ADD PRIMARY KEY (position) DEFERRABLE"


@pytest.mark.parametrize(
    ("change", "advice", "remedy"),
    [
        (f"{PUBLISH} (stream_id, data)", "Take the column list out", WHOLE_TABLE),
        (f"{FULL_IDENTITY}; {PUBLISH} (position, data)", "Take the column list out", WHOLE_TABLE),
        (f"{PUBLISH} WHERE (stream_id <> '')", "Take the row filter out", WHOLE_TABLE),
        (f"{DEFERRABLE_KEY}; {PUBLISH}", "Set REPLICA IDENTITY FULL", FULL_IDENTITY),
    ],
    ids=["columns without the key", "columns of a full identity", "row filter", "deferrable key"],
)
def test_a_publication_that_bars_updates_stops_the_dry_run_with_advice_that_works(
    tmp_path, postgres, change, advice, remedy
):
    builder.make(tmp_path, store=postgres)
    role, url = migrating_role(postgres)
    sql(postgres, change, f"REVOKE UPDATE ON events FROM {role}")
    assert advice in only_finding(builder.migrate(tmp_path, dry_run=True)).message
    with registry.connect(url) as reader:
        assert reader.why_not_published("events", "UPDATE") is None
        assert not reader.publications("events")[0].identifies_rows

    sql(postgres, remedy)
    assert sql(postgres, "UPDATE events SET data = data RETURNING position")


def test_a_publication_that_the_server_takes_is_no_finding(tmp_path, postgres):
    builder.make(tmp_path, store=postgres)
    sql(postgres, f"{PUBLISH} (position, data) WHERE (position > 0)")
    passed(builder.migrate(tmp_path))


def test_the_old_option_for_encryption(hosted):
    assert connection_options(f"{hosted}?requiressl=1")["sslmode"] == "require"
    assert answer(f"{hosted}?requiressl=1", IS_ENCRYPTED)
    with pytest.raises(WorkbenchError, match="disagree"):
        connection_options(f"{hosted}?sslmode=verify-full&requiressl=1")


def test_the_error_of_the_key_store_names_its_cause(tmp_path, hosted):
    keys = KeyStore(Config(tmp_path, keys=hosted.replace("postgres@", "nobody:hunter2@")))
    with pytest.raises(WorkbenchError, match=r"key store .* authentication failed") as raised:
        keys.exists()
    assert "hunter2" not in str(raised.value)


def test_the_right_to_discard_later_snapshots_is_asked_for_before_a_split(tmp_path, postgres):
    layout = "[layout]\nsnapshots = [{table = 'snapshots', sequence = 'sequence', stream_id = 'stream_id'}]"
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, postgres, layout)
    sql(postgres, "CREATE TABLE snapshots (stream_id text, sequence int, state text)")
    role, url = migrating_role(postgres)
    sql(postgres, f"REVOKE INSERT, DELETE ON snapshots FROM {role}")
    with pytest.raises(WorkbenchError, match="needs DELETE on snapshots, which"):
        builder.migrate(builder.load(tmp_path, url), offline=True)
