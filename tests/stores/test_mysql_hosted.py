"""MySQL and MariaDB as they are hosted: option files, certificates, passwords, and strict server settings."""

import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

import builder
import pymysql
import pytest
import sqlalchemy
from samples import MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING
from stores.certificates import certificates
from support import codes, dump, passed, sql, tables, throwaway_mysql, unavailable

from workbench import WorkbenchError
from workbench.stores.sql.dialects import registry
from workbench.stores.sql.dialects.mysql import Mysql
from workbench.stores.sql.dialects.mysql.option_files import client_options
from workbench.stores.sql.dialects.mysql.urls import connection_options

pytestmark = pytest.mark.slow

PASSWORDS = ["пароль-密码-é", "p@ss", "a/b:c", "x#y", "100%", "why?", "12/3", "a@b/c", "a b+c&d=e"]
REWRITES = {"one-to-one": (ONE_TO_ONE, PLAIN_LOG), "split": (RENUMBERING, MIXED_LOG)}


@pytest.fixture(autouse=True)
def option_file(tmp_path, monkeypatch):
    """The path of ~/.my.cnf, in a home folder of the test's own."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("MYSQL_PWD", raising=False)
    return tmp_path / ".my.cnf"


@pytest.fixture(scope="module")
def pems():
    with certificates() as folder:
        yield folder


@pytest.fixture(scope="module")
def hosted(pems):
    """A server with a certificate and a binary log, which requires primary keys. A server skips what it lacks."""
    tls = [f"--ssl-ca={pems}/authority.pem", f"--ssl-cert={pems}/server.pem", f"--ssl-key={pems}/server.key"]
    keys = ["--loose-innodb-force-primary-key=ON", "--loose-sql-require-primary-key=ON"]
    log = ["--log-bin=binlog", "--server-id=1", "--loose-gtid-mode=ON", "--loose-enforce-gtid-consistency=ON"]
    with throwaway_mysql(*tls, *keys, *log, "--loose-innodb-snapshot-isolation=ON") as url:
        yield url


@pytest.fixture(scope="module")
def unencrypted():
    with throwaway_mysql("--tls-version=" if "MYSQLD" in os.environ else "--skip-ssl") as url:
        yield url


@pytest.fixture
def store(hosted):
    name = f"test_{secrets.token_hex(8)}"
    sql(hosted, f"CREATE DATABASE {name}")
    return hosted + name


@contextmanager
def server_set_to(server, name, value):
    sql(server, f"SET GLOBAL {name} = {value}")
    try:
        yield
    finally:
        sql(server, f"SET GLOBAL {name} = DEFAULT")


def new_user(server, clause=""):
    name = f"u{secrets.token_hex(6)}"
    sql(server, f"CREATE USER {name}@'127.0.0.1' {clause}", f"CREATE USER {name}@localhost {clause}")
    return name


def as_ordinary_user(store):
    """Return the URL for a user who has all privileges on the database, and none on the server."""
    name = new_user(store)
    sql(store, f"GRANT ALL ON {urlsplit(store).path[1:]}.* TO {name}@'127.0.0.1', {name}@localhost")
    return store.replace("root@", f"{name}@")


def answer(url, query):
    with registry.connect(url) as db:
        return db.all(query)[0][-1]


def is_encrypted(url):
    return bool(answer(url, "SHOW STATUS LIKE 'Ssl_cipher'"))


# Option files


@pytest.mark.parametrize("line", ["socket = {socket}", "port = {port}", "host = localhost\nsocket = {socket}"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_url_wins_over_the_option_file(hosted, unencrypted, option_file, host, line):
    ((socket, port),) = sql(unencrypted, "SELECT @@socket, @@port")
    option_file.write_text("[client]\n" + line.format(socket=socket, port=port))
    assert answer(hosted.replace("127.0.0.1", host), "SELECT @@port") == urlsplit(hosted).port


def test_the_urls_host_wins_over_the_host_and_the_socket_of_the_option_file(hosted, unencrypted, option_file):
    ((socket,),) = sql(unencrypted, "SELECT @@socket")
    port = urlsplit(hosted).port
    option_file.write_text(f"[client]\nhost = localhost\nsocket = {socket}\nport = {port}")
    assert answer("mysql://root@127.0.0.1/", "SELECT @@port") == port


def test_the_urls_socket_wins_over_the_option_file(hosted, unencrypted, option_file):
    ((socket,),) = sql(hosted, "SELECT @@socket")
    option_file.write_text(f"[client]\nhost = 127.0.0.1\nport = {urlsplit(unencrypted).port}")
    assert answer(f"mysql://root@/?unix_socket={socket}", "SELECT @@socket") == socket


def test_the_option_file_gives_what_the_url_leaves_out(hosted, option_file, monkeypatch):
    user = new_user(hosted, "IDENTIFIED BY 'a#ä'")
    ((socket,),) = sql(hosted, "SELECT @@socket")
    monkeypatch.setenv("MYSQL_PWD", "the file wins over this")
    option_file.write_text(f"[client]\nsocket = {socket}\nuser = {user}\npassword = 'a#ä'", encoding="utf-8")
    assert connection_options("mysql://localhost/")["unix_socket"] == socket
    assert answer("mysql://localhost/", "SELECT USER()") == f"{user}@localhost"


@pytest.mark.parametrize(
    "text",
    [
        b"password = plain # a comment",
        b"password = a#b",
        b'password = "a#b" # a comment',
        b"password = 'a\"b;c'",
        b'password = "a\\"b"',
        b'password = "a"b"',
        b'password = a"b#c"',
        b"password = 100%s=\\t\\s\\\\\\q",
        b"password = first\npassword = second\n[mysqld]\npassword = the server's",
        b"password = x\n[ Client ] # a comment\n  no-beep\n; a comment\npassword = y\r",
        b"# Gr\xfc\xdfe in Latin-1\npassword = \xe4",
        "password = a\u2028b".encode(),
        b"password = x\n!include FOLDER/more/other.cnf",
        b"!includedir FOLDER/more",
    ],
)
def test_an_option_file_is_read_as_the_servers_own_tool_reads_it(tmp_path, option_file, text):
    tool = shutil.which("my_print_defaults") or unavailable("needs MariaDB's my_print_defaults")
    (tmp_path / "more").mkdir()
    (tmp_path / "more/other.cnf").write_text("[client]\npassword = included\n")
    option_file.write_bytes(b"[client]\n" + text.replace(b"FOLDER", bytes(tmp_path)) + b"\n")
    printed = subprocess.check_output([tool, f"--defaults-file={option_file}", "client"])
    password = printed.rpartition(b"--password=")[2].removesuffix(b"\n")
    assert connection_options("mysql://localhost/")["password"] == password


def test_a_name_in_an_option_file_has_several_spellings(option_file):
    option_file.write_text("[client]\nloose-ssl-mode = REQUIRED\n[client-server]\nconnect-timeout = 3")
    assert client_options(option_file) == {"ssl_mode": "REQUIRED", "connect_timeout": "3"}


def test_an_option_file_that_cannot_be_followed_is_an_error(tmp_path, option_file):
    option_file.write_text("[client]\ntls-version = TLSv1.3")
    with pytest.raises(WorkbenchError, match="'tls_version', which wb cannot pass on"):
        connection_options("mysql://localhost/")
    with pytest.raises(WorkbenchError, match=r"missing\.cnf cannot be read"):
        connection_options(f"mysql://localhost/?read_default_file={tmp_path}/missing.cnf")


# Options and passwords in the URL


@pytest.mark.parametrize(
    ("rest", "says"),
    [
        ("/shop?sslca=x", "Did you mean 'ssl_ca'"),
        ("/shop?init_command=SET+x", "'init_command', which is not understood"),
        ("/shop?ssl-mode=VERIFY", "It takes disabled, preferred"),
        ("/shop?ssl_verify_cert=maybe", "true or false"),
        ("/shop?ssl-mode=VERIFY_CA&ssl_disabled=true", "both ask for encryption and switch it off"),
        ("/shop?ssl_ca=missing.pem", "ssl_ca cannot be used"),
        ("/shop?connect_timeout=soon", "whole number"),
        (":99999/shop", "port"),
    ],
)
def test_an_option_that_is_not_passed_on_is_an_error(rest, says):
    with pytest.raises(WorkbenchError, match=says) as raised:
        connection_options(f"mysql://ann:secret@localhost{rest}")
    assert "secret" not in str(raised.value)


def test_the_url_of_another_driver_works(hosted):
    url = hosted.replace("mysql:", "mysql+mysqldb:") + "?charset=latin1"
    assert answer(url, "SELECT '密'") == "密"


@pytest.mark.parametrize("password", PASSWORDS)
def test_any_password_works_as_it_is_and_escaped(hosted, password):
    user = new_user(hosted, f"IDENTIFIED BY '{password}'")
    for written in (password, quote(password, safe="")):
        url = hosted.replace("root@", f"{user}:{written}@")
        assert connection_options(url)["host"] == "127.0.0.1"
        engine = registry.create_engine(url)
        with engine.connect() as connection:
            for_alembic = Mysql.location_of(connection)
        engine.dispose()
        assert connection_options(for_alembic)["host"] == "127.0.0.1"
        assert answer(url, "SELECT USER()").startswith(user)
        assert answer(for_alembic, "SELECT USER()").startswith(user)
    with pytest.raises(WorkbenchError, match="Access denied") as raised:
        registry.connect(hosted.replace("root@", f"{user}:{password}x@"))
    assert password not in str(raised.value)


# Certificates


@pytest.mark.parametrize(
    ("host", "options", "encrypted"),
    [
        ("127.0.0.1", "", True),
        ("127.0.0.1", "ssl-mode=DISABLED", False),
        ("127.0.0.1", "ssl-mode=PREFERRED", True),
        ("127.0.0.1", "ssl-mode=REQUIRED", True),
        ("127.0.0.1", "ssl-mode=VERIFY_CA&ssl_ca={pems}/authority.pem", True),
        ("localhost", "ssl-mode=VERIFY_IDENTITY&ssl_ca={pems}/authority.pem", True),
    ],
)
def test_each_mode_connects(hosted, pems, host, options, encrypted):
    url = hosted.replace("127.0.0.1", host) + "?" + options.format(pems=pems)
    assert is_encrypted(url) == encrypted


@pytest.mark.parametrize(
    ("options", "in_file", "says"),
    [
        ("ssl-mode=VERIFY_CA", "", "verify failed"),
        ("ssl_verify_cert=true", "", "verify failed"),
        ("ssl-mode=VERIFY_CA&ssl_ca={pems}/stranger.pem", "", "verify failed"),
        ("ssl_ca={pems}/stranger.pem", "", "verify failed"),
        ("ssl_ca={pems}/stranger.pem", "skip-ssl", "verify failed"),
        ("ssl_ca={pems}/stranger.pem", "ssl-ca = {pems}/authority.pem", "verify failed"),
        ("", "ssl-ca = {pems}/stranger.pem", "verify failed"),
        ("ssl_ca={pems}/authority.pem&ssl_crl={pems}/revoked.pem", "", "revoked"),
        ("ssl-mode=VERIFY_IDENTITY&ssl_ca={pems}/authority.pem", "", "mismatch"),
        ("ssl_verify_identity=true&ssl_ca={pems}/authority.pem", "", "mismatch"),
        ("ssl_ca={pems}/authority.pem", "ssl-mode = VERIFY_IDENTITY", "mismatch"),
        ("ssl=true", "ssl-mode = VERIFY_IDENTITY\nssl-ca = {pems}/authority.pem", "mismatch"),
        ("", "ssl-verify-server-cert\nssl-ca = {pems}/authority.pem", "mismatch"),
    ],
)
def test_a_certificate_that_was_asked_to_be_checked_is_checked(hosted, pems, option_file, options, in_file, says):
    option_file.write_text("[client]\n" + in_file.format(pems=pems))
    url = hosted + "?" + options.format(pems=pems)
    with pytest.raises(WorkbenchError, match=says):
        registry.connect(url)
    with pytest.raises(Exception, match=says):  # as for Alembic and the key store
        registry.create_engine(url).connect()


def test_a_check_that_only_the_engine_of_alembic_knows_of_is_not_dropped(hosted, pems):
    url = hosted.replace("mysql:", "mysql+pymysql:")
    checked = {"ssl_ca": f"{pems}/authority.pem", "ssl_verify_cert": True}
    engine = sqlalchemy.create_engine(url, connect_args=checked, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection, pytest.raises(WorkbenchError, match="from `connect_args` into the URL"):
        Mysql.location_of(connection)


def test_the_urls_mode_wins_over_that_of_the_option_file(hosted, pems, option_file):
    option_file.write_text(f"[client]\nssl-mode = VERIFY_IDENTITY\nssl-ca = {pems}/authority.pem")
    assert is_encrypted(f"{hosted}?ssl-mode=VERIFY_CA")
    assert not is_encrypted(f"{hosted}?ssl-mode=DISABLED")


@pytest.mark.parametrize("mode", ["REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"])
def test_a_server_without_encryption_is_used_only_if_none_is_required(unencrypted, mode):
    assert not is_encrypted(unencrypted)
    with pytest.raises(WorkbenchError, match="offers no encryption"):
        registry.connect(f"{unencrypted}?ssl-mode={mode}")


@pytest.mark.parametrize(
    "options",
    [
        "ssl_cert={pems}/client.pem&ssl_key={pems}/client.key",
        "ssl_cert={pems}/client-with-key.pem",
        "ssl_key={pems}/client-with-key.pem",
    ],
)
def test_the_clients_certificate_is_sent(hosted, pems, options):
    url = hosted.replace("root", new_user(hosted, "REQUIRE X509"))
    assert is_encrypted(f"{url}?{options.format(pems=pems)}")
    with pytest.raises(WorkbenchError, match="Access denied"):
        registry.connect(url)


# Server settings


def test_the_server_does_require_primary_keys(store):
    with pytest.raises(pymysql.Error, match="primary key"):
        sql(store, "CREATE TABLE loose (n int)")


@pytest.mark.parametrize("binlog_format", ["ROW", "MIXED", "STATEMENT"])
@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_strict_server_takes_a_migration_and_its_rollback(tmp_path, store, rewrite, binlog_format):
    builder.make(tmp_path, *REWRITES[rewrite], store)
    project = builder.load(tmp_path, as_ordinary_user(store))
    before = dump(store)
    states = builder.states(project)
    offline = rewrite == "split"
    with server_set_to(store, "binlog_format", binlog_format):
        assert "not tried" not in passed(builder.migrate(project, dry_run=True)).summary
        passed(builder.migrate(project, offline=offline, batch_size=2))
        assert dump(store) != before
        assert builder.states(project) == states
        assert "not tried" not in passed(builder.rollback(project, offline=offline, batch_size=2)).summary
        assert dump(store) == before
    assert tables(store) == ["events", "wb_history"]


def test_the_servers_defaults_for_a_session_do_not_matter(tmp_path, store):
    builder.make(tmp_path, store=store)
    project = builder.load(tmp_path, as_ordinary_user(store))
    with server_set_to(store, "init_connect", "'SET autocommit = 0, sql_quote_show_create = 0'"):
        passed(builder.migrate(project))
    assert sql(store, "SELECT min(version) FROM events WHERE type = 'Paid'") == [(3,)]


def test_a_strict_server_can_be_scratch_and_take_a_copy(tmp_path, hosted, store):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, config=f"scratch = '{hosted}'")
    passed(builder.verify(tmp_path))
    passed(builder.copy(tmp_path, store))
    assert builder.states_by_key(tmp_path, store=store) == builder.states_by_key(tmp_path)


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_read_only_server_stops_the_dry_run(tmp_path, store, rewrite):
    builder.make(tmp_path, *REWRITES[rewrite], store)
    project = builder.load(tmp_path, as_ordinary_user(store))
    with server_set_to(store, "read_only", 1):
        passed(builder.verify(project))
        assert codes(builder.migrate(project, dry_run=True)) == ["store-is-read-only"]
        assert codes(builder.migrate(project, offline=True)) == ["store-is-read-only"]
    assert tables(store) == ["events"]


def test_an_administrator_may_keep_writers_out_with_read_only(tmp_path, store):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, store)
    before = dump(store)
    ordinary = builder.load(tmp_path, as_ordinary_user(store))
    with server_set_to(store, "read_only", 1):
        passed(builder.migrate(tmp_path, offline=True))
        assert codes(builder.rollback(ordinary, offline=True)) == ["store-is-read-only"]
        passed(builder.rollback(tmp_path, offline=True))
    assert dump(store) == before


def test_a_connection_limit_stops_the_dry_run_and_says_how_many_are_needed(tmp_path, mysql):
    user = f"u{secrets.token_hex(6)}"
    builder.make(tmp_path, store=mysql)
    account = f"{user}@'127.0.0.1'"
    sql(mysql, f"CREATE USER {account} WITH MAX_USER_CONNECTIONS 2")
    sql(mysql, f"GRANT ALL ON {urlsplit(mysql).path[1:]}.* TO {account}")
    project = builder.load(tmp_path, mysql.replace("root@", f"{user}@"))
    assert codes(builder.migrate(project, dry_run=True)) == ["too-few-connections"]
    with pytest.raises(WorkbenchError, match="one connection for each worker"):
        builder.migrate(project)
    assert tables(mysql) == ["events"]

    sql(mysql, f"ALTER USER {account} WITH MAX_USER_CONNECTIONS 3")
    passed(builder.migrate(project))
    passed(builder.rollback(project))
