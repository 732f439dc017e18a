"""Helpers for tests: files, stores in the default layout, reports, and the real command line."""

import glob
import gzip
import importlib.metadata
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import every_code
import pymysql
import pytest

from workbench.events import instant

REPO = Path(__file__).parent.parent
SHARED = REPO.parent / "shared"
FINES = "data/logs/road-fines/events.jsonl.gz"
COLUMNS = ("position", "stream_id", "sequence", "type", "version", "data", "metadata", "recorded_at")
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
ON_WINDOWS = sys.platform == "win32"
QUOTE = '"' if ON_WINDOWS else "'"  # around a word with a space, in a command that a report shows


def unavailable(reason):
    """Skip, except in CI, where everything must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def needs(module):
    """Import a module that is not installed everywhere."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        unavailable(f"needs the module {module}")


def needs_installation():
    """Only an installed package has a version and entry points."""
    try:
        importlib.metadata.distribution("upcast-workbench")
    except importlib.metadata.PackageNotFoundError:
        unavailable("needs upcast-workbench installed, not only on the path")


def link(path, target):
    """Make a symbolic link. Windows may lack the privilege, and Wine only pretends."""
    with suppress(OSError):
        path.symlink_to(target)
    if not path.is_symlink():
        unavailable("needs symbolic links")


def shared(path):
    if not (SHARED / path).exists():
        unavailable(f"needs the public data in ../shared/{path}")
    return SHARED / path


def write(root, files):
    """Write text, dedented, or JSON."""
    for name, content in files.items():
        file = root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        text = textwrap.dedent(content).lstrip("\n") if isinstance(content, str) else json.dumps(content, indent=1)
        file.write_text(text, encoding="utf-8")
    return root


def closed(**properties):
    """A schema that requires exactly these properties, each a type's name or a schema."""
    return {
        "type": "object",
        "properties": {name: {"type": it} if isinstance(it, str) else it for name, it in properties.items()},
        "required": list(properties),
        "additionalProperties": False,
    }


def event(stream_id, kind, data, **columns):
    """`kind` may lack its version. `data` is JSON text, or a value."""
    type, dot, version = kind.rpartition(".v")
    return {
        "stream_id": stream_id,
        "type": type if dot else kind,
        "version": (int(version) if version.isdigit() else version) if dot else None,
        "data": data if isinstance(data, str) else json.dumps(data),
        "metadata": None,
        "recorded_at": "2024-01-01T12:00:00+00:00",
        **columns,
    }


def numbered(events):
    """Rows of the default layout, with positions and sequences filled in."""
    position, sequences = 0, {}
    for each in events:
        position = each.get("position", position + 1)
        sequence = sequences[each["stream_id"]] = each.get("sequence", sequences.get(each["stream_id"], 0) + 1)
        yield tuple({**each, "position": position, "sequence": sequence}[column] for column in COLUMNS)


def make_store(location, events):
    """Create a store in the default layout at a path or a URL."""
    location, rows = str(location), numbered(events)
    if ".jsonl" in location:
        with (gzip.open if location.endswith(".gz") else open)(location, "wt", encoding="utf-8") as file:
            for row in rows:
                texts = {
                    key: value if key in ("data", "metadata") else json.dumps(value)
                    for key, value in zip(COLUMNS, row, strict=True)
                }
                file.write("{" + ",".join(f'"{key}":{text or "null"}' for key, text in texts.items()) + "}\n")
    elif is_mysql(location):
        with closing(connect(location)) as connection:
            connection.execute(
                "CREATE TABLE events (position bigint AUTO_INCREMENT PRIMARY KEY, stream_id varchar(255) NOT NULL, "
                "sequence integer NOT NULL, type varchar(255) NOT NULL, version integer, data json NOT NULL, "
                "metadata json, recorded_at datetime(6), UNIQUE (stream_id, sequence))"
            )
            rows = [(*row[:-1], row[-1] and instant(row[-1])) for row in rows]
            connection.cursor().executemany(f"INSERT INTO events VALUES ({', '.join(['%s'] * 8)})", rows)
    elif "://" in location:
        with connect(location) as connection, connection.cursor() as cursor:
            cursor.execute(
                "CREATE TABLE events (position bigserial PRIMARY KEY, stream_id text NOT NULL, "
                "sequence integer NOT NULL, type text NOT NULL, version integer, data jsonb NOT NULL, "
                "metadata jsonb, recorded_at timestamptz, UNIQUE (stream_id, sequence))"
            )
            with cursor.copy("COPY events FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            cursor.execute("SELECT setval('events_position_seq', max(position)) FROM events")
    else:
        with closing(sqlite3.connect(location)) as connection, connection:
            connection.execute(
                "CREATE TABLE events (position INTEGER PRIMARY KEY, stream_id TEXT NOT NULL, "
                "sequence INTEGER NOT NULL, type TEXT NOT NULL, version INTEGER, data TEXT NOT NULL, "
                "metadata TEXT, recorded_at TEXT, UNIQUE (stream_id, sequence))"
            )
            connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
    return location


def load_fines(location):
    """The road fines as a store. Without `wb`, and with each payload's own spelling."""
    with gzip.open(shared(FINES), "rt") as file:
        lines = (line.rstrip()[:-1].partition(',"data":') for line in file)
        heads = ((json.loads(head + "}"), data) for head, _, data in lines)
        return make_store(location, (event(it.pop("stream_id"), it.pop("type"), data, **it) for it, data in heads))


def is_mysql(location):
    return str(location).startswith("mysql")


def is_postgres(location):
    return str(location).startswith("postgres")


def serial(location):
    """The type of a primary key that numbers itself."""
    return "bigserial PRIMARY KEY" if "://" in str(location) else "integer PRIMARY KEY AUTOINCREMENT"


_MYSQL_TYPES = {"text": "varchar(200)", "jsonb": "json", "bytea": "longblob", "timestamptz": "datetime(6)"}
_MYSQL_TYPES |= {"uuid": "char(36)", "bigserial": "bigint AUTO_INCREMENT", "partition": "`partition`"}


def sqlalchemy_url(location):
    driver = "pymysql" if is_mysql(location) else "psycopg"
    return location.replace("://", f"+{driver}://") if "://" in location else f"sqlite:///{location}"


class MysqlConnection(pymysql.Connection):
    """With the short cut of the other drivers, and their spelling of types and names."""

    def execute(self, statement, parameters=None):
        cursor = self.cursor()
        statement = statement.replace(" AS text)", " AS char)")
        if re.match("(CREATE|ALTER) TABLE", statement):
            statement = re.sub(r"\b(?!uuid (?:uuid|text))\w+\b", lambda it: _MYSQL_TYPES.get(it[0], it[0]), statement)
        cursor.execute(statement, parameters)
        cursor._rows = list(cursor._rows or ())
        return cursor


def connect(location):
    """A driver's connection that commits each statement."""
    if is_mysql(location):
        url = urlsplit(location)
        where = {"host": url.hostname, "port": url.port, "user": url.username, "database": url.path[1:]}
        settings = "SET sql_mode = 'STRICT_ALL_TABLES,PIPES_AS_CONCAT,ANSI_QUOTES', time_zone = '+00:00'"
        return MysqlConnection(**where, autocommit=True, init_command=settings, binary_prefix=True, ssl_disabled=True)
    if "://" in str(location):
        import psycopg

        return psycopg.connect(location, autocommit=True)
    return sqlite3.connect(location, isolation_level=None, timeout=30)


def sql(location, *statements):
    """Run statements, and return the last one's rows."""
    with closing(connect(location)) as connection:
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def dump(store, table="events"):
    """Every column of every row, exactly."""
    if is_postgres(store):
        return [row for (row,) in sql(store, f"SELECT CAST(e AS text) FROM {table} e ORDER BY e")]
    return [tuple((value, type(value)) for value in row) for row in sql(store, f"SELECT * FROM {table} ORDER BY 1, 2")]


def outline(store):
    """Describe each stored event in one line, without its payload."""
    rows = sql(store, "SELECT position, stream_id, sequence, type, version FROM events ORDER BY position")
    return [f"{position} {stream}#{sequence} {type}.v{version}" for position, stream, sequence, type, version in rows]


def append(store, stream_id, kind, data):
    """As an application does: the database gives the position, and the stream's last event the sequence."""
    row = event(stream_id, kind, data)
    sql(
        store,
        "INSERT INTO events (stream_id, sequence, type, version, data) "
        f"SELECT '{stream_id}', coalesce(max(sequence), 0) + 1, '{row['type']}', {row['version']}, '{row['data']}' "
        f"FROM events WHERE stream_id = '{stream_id}'",
    )


def tables(store):
    """List the names of a store's tables."""
    if is_mysql(store):
        query = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() "
        query += "AND table_type = 'BASE TABLE'"
    elif "://" in store:
        query = "SELECT tablename FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"
    else:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
    return sorted(name for (name,) in sql(store, query))


def reset(store, events):
    """Drop every table of a store, and fill it again."""
    if "://" in store or Path(store).exists():
        sql(store, "SELECT 1", *(f"DROP TABLE {name}" for name in tables(store)))
    make_store(store, events)


def states_in(file, projection=None):
    """Read a file of states into a dict by key."""
    lines = map(json.loads, file.read_text(encoding="utf-8").splitlines())
    return {line["key"]: line["state"] for line in lines if projection is None or line["projection"] == projection}


def codes(report):
    return sorted({finding.code for finding in report.findings})


def only_finding(report):
    (finding,) = report.findings
    return finding


def passed(report):
    assert report.ok, list(report.findings)
    return report


@contextmanager
def throwaway_postgres(settings="-c fsync=off -c timezone=Asia/Kathmandu"):
    """A server on loopback; the URL of its `postgres` database."""
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not initdb:
        unavailable("needs PostgreSQL's binaries: `apt-get install postgresql` or `brew install postgresql`")
    user = "postgres" if IS_ROOT else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory(prefix="pg-") as folder, socket.socket() as probe:
        if user:
            shutil.chown(folder, user)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k {folder} {settings}"
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", options, "start")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@contextmanager
def throwaway_mysql(*settings):
    """MariaDB on loopback, or the MySQL server that MYSQLD names; its URL without a database."""
    server = os.environ.get("MYSQLD") or shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not server:
        unavailable("needs MariaDB's binaries: `apt-get install mariadb-server` or `brew install mariadb`")
    with tempfile.TemporaryDirectory(prefix="my-") as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        options = ["--no-defaults", f"--datadir={folder}/data", *["--user=root"] * IS_ROOT]
        options += [f"--tmpdir={folder}"]  # a server that starts deletes all temporary tables there, another's too
        options += ["--innodb-flush-method=nosync", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0"]
        if "MYSQLD" in os.environ:
            install, own = [server, *options, "--initialize-insecure"], ["--mysqlx=OFF", "--sync-binlog=0"]
        else:
            install = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal", "--skip-test-db"]
            own = ["--skip-sync-frm", "--innodb-file-per-table=0", "--debug-no-sync"]
        subprocess.run(install, check=True, capture_output=True)
        options += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", *own]
        options += ["--default-time-zone=+05:45", "--character-set-server=utf8mb4", f"--log-error={folder}/log"]
        with subprocess.Popen([server, *options, *settings], stderr=subprocess.DEVNULL) as process:
            try:
                while not Path(folder, "socket").exists():
                    assert process.poll() is None, Path(folder, "log").read_text()
                    time.sleep(0.05)
                yield f"mysql://root@127.0.0.1:{port}/"
            finally:
                process.kill()


class Outcome:
    def __init__(self, process):
        self.status, self.out, self.err = process.returncode, process.stdout, process.stderr
        self.text = self.out + self.err
        assert "Traceback (most recent" not in self.text, self.text
        every_code.note_in(self.text)

    @property
    def report(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def codes(self):
        return sorted({finding["code"] for finding in self.report["findings"]})

    def __repr__(self):
        return f"exit {self.status}\n{self.text}"


def wb(folder, *arguments, format="json", env=None):
    """Run the real command in a folder."""
    command = [sys.executable, "-m", "workbench", *map(str, arguments), *(["--format", format] if format else [])]
    environment = {**os.environ, **(env or {})}
    if env and "PYTHONPATH" in env and "PYTHONPATH" in os.environ:  # it may be how this checkout is found
        environment["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
    text = {"encoding": "utf-8", "errors": "backslashreplace"}  # messages come in the console's own encoding
    return Outcome(
        subprocess.run(command, cwd=folder, env=environment, capture_output=True, stdin=subprocess.DEVNULL, **text)
    )
