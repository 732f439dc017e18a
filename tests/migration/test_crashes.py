"""A run may stop anywhere. The store must then replay to the same states, and running again must finish the job."""

import itertools
import os
import random
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import builder
import pytest
from failing_statements import FailingStatements
from samples import MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING
from support import REPO, connect, dump, event, is_mysql, passed, reset, sql, tables

pytestmark = pytest.mark.slow
CHAINS = {"one-to-one": (ONE_TO_ONE, PLAIN_LOG), "renumbering": (RENUMBERING, MIXED_LOG)}


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("direction", ["migrate", "rollback"])
def test_failing_every_statement_in_turn(tmp_path, every_engine, monkeypatch, chain, direction):
    (files, log), database = CHAINS[chain], every_engine
    builder.make(tmp_path, files, log, database)
    project, states, original = builder.load(tmp_path), builder.states(tmp_path), dump(database)
    commands = {
        "migrate": lambda: builder.migrate(project, offline=True, batch_size=3),
        "rollback": lambda: builder.rollback(project, offline=True, batch_size=3),
    }
    passed(commands["migrate"]())
    finished = {"migrate": dump(database), "rollback": original}[direction]
    statements, seen = FailingStatements(database, monkeypatch), set()

    def everything():
        others = [name for name in tables(database) if name != "events"]
        counts = [sql(database, f"SELECT count(*) FROM {name}")[0] for name in others]
        return str(
            (
                dump(database),
                counts,
                "wb_history" in others and sql(database, "SELECT state FROM wb_history ORDER BY number"),
            )
        )

    def start():
        reset(database, log)
        if direction == "rollback":
            passed(commands["migrate"]())
        return everything()

    first_write = 0
    if direction == "migrate":  # until its question it only reads, so every tenth statement will do
        start()
        left = []
        statements.fails(
            10**6, lambda: builder.migrate(project, offline=True, confirm=lambda _: left.append(statements.left))
        )
        first_write = 10**6 - left[0]
    untouched = start()
    for statement in itertools.count():
        if statement < first_write and statement % 10:
            continue
        failed = statements.fails(statement, commands[direction])
        left_behind = everything()
        if left_behind != untouched:  # else the next round is itself the second run, from the same start
            seen.add(left_behind)
            assert builder.states(project, tmp_path) == states
            passed(commands[direction]())
            assert dump(database) == finished
            untouched = start()
        if not failed:
            break
    assert statement > 30
    assert len(seen) >= (3 if chain == "one-to-one" else 1)


def long_log(chain, streams=1500):
    return [{**each, "stream_id": f"{each['stream_id']}{n}"} for n in range(streams) for each in CHAINS[chain][1]]


def start_wb(folder, *arguments, **options):
    """Run a command up to its question, so that what follows is the part that writes."""
    script = "import sys; sys.stdin.isatty = lambda: True; from workbench.cli import main; main()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = {**os.environ, "TMPDIR": str(folder)}  # a killed run cannot remove its copies
    process = subprocess.Popen(
        [sys.executable, "-c", script, *arguments], cwd=folder, env=environment, **pipes, **options
    )
    asked = b""
    while not asked.endswith(b"[y/N]:") and (byte := process.stderr.read(1)):
        asked += byte
    return process


def say_yes(process):
    process.stdin.write(b"y\n")
    process.stdin.flush()


def wait_until(condition, what):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"Waited in vain for {what}."
        time.sleep(0.12)  # MariaDB's list of transactions is renewed only when left alone


def kill_when(process, condition, what):
    """Let a command write, and kill it once the condition holds. Fail if it ends by itself."""
    try:
        say_yes(process)
        wait_until(lambda: process.poll() is not None or condition(), what)
    finally:
        process.kill()
    assert process.wait() == -9, process.stderr.read()


def wait_for_disconnect(store):
    """Wait until PostgreSQL has noticed that a client was killed, and has released its locks."""
    others = (
        "SELECT 1 FROM pg_stat_activity "
        "WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    )
    if is_mysql(store):
        others = "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND id <> connection_id()"
    if "://" in store:
        wait_until(lambda: not sql(store, others), "the killed run's connections to end")


def kill_between_batches(folder, store, command):
    """Kill a command in the hour that it rests after its first batch."""
    before = dump(store)
    with start_wb(folder, command, "--batch-size=20", "--throttle=3600") as process:
        kill_when(process, lambda: dump(store) != before, "a committed batch")


@contextmanager
def commit_blocked_on_sqlite(store):
    """Block commits with a reader. Yield a test of whether an open transaction has changed events."""
    journal = Path(f"{store}-journal")  # holds the old content of each page that the transaction has changed

    def events_are_written():
        with suppress(FileNotFoundError):
            return b"GBP" in journal.read_bytes()

    with closing(connect(store)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM events").fetchall()
        assert not events_are_written()
        yield events_are_written


@contextmanager
def commit_blocked_on_a_server(store):
    """Lock a row that events refer to. Yield a test of whether an open transaction has changed events."""
    with closing(connect(store)) as holder:
        holder.execute("BEGIN")
        holder.execute("SELECT 1 FROM streams WHERE id = 'a300' FOR UPDATE")
        # The server checks a foreign key after it has written the row, so whoever waits for us has written one.
        waiting = "SELECT 1 FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT' AND trx_rows_modified > 0"
        if not is_mysql(store):
            waiting = f"SELECT 1 FROM pg_stat_activity WHERE {holder.info.backend_pid} = ANY(pg_blocking_pids(pid))"
        yield lambda: sql(store, waiting)


def kill_inside_the_transaction(folder, store, command):
    """Kill a command that has written events, and cannot commit them."""
    commit_blocked = commit_blocked_on_a_server if "://" in store else commit_blocked_on_sqlite
    with (
        start_wb(folder, command, "--offline", "--lock-timeout=600") as process,
        commit_blocked(store) as events_are_written,
    ):
        kill_when(process, events_are_written, "uncommitted writes to the events")


@pytest.mark.parametrize("chain", CHAINS)
def test_kill_9_halfway_and_at_random_moments(tmp_path, every_engine, chain):
    database = every_engine
    builder.make(tmp_path, CHAINS[chain][0], long_log(chain, 600), database)
    if "://" in database:
        sql(
            database,
            "CREATE TABLE streams (id text PRIMARY KEY)",
            "INSERT INTO streams SELECT DISTINCT stream_id FROM events",
            "ALTER TABLE events ADD FOREIGN KEY (stream_id) REFERENCES streams (id)",
        )
    project, delays = builder.load(tmp_path), random.Random(9)
    states, original = builder.states(tmp_path), dump(database)
    passed(builder.migrate(project, offline=True))
    migrated = dump(database)
    passed(builder.rollback(project, offline=True))
    for command, finished in (("migrate", migrated), ("rollback", original)):
        before = dump(database)
        if chain == "renumbering":
            kill_inside_the_transaction(tmp_path, database, command)
            assert dump(database) == before
        else:
            kill_between_batches(tmp_path, database, command)
            assert dump(database) not in (before, finished)
        wait_for_disconnect(database)
        assert builder.states(project, tmp_path) == states
        for _ in range(3):
            with start_wb(tmp_path, command, "--offline", "--batch-size=20") as process:
                if process.poll() is None and dump(database) != finished:
                    say_yes(process)
                    time.sleep(delays.uniform(0, 0.15))
                process.kill()
            wait_for_disconnect(database)
            assert builder.states(project, tmp_path) == states
        passed(getattr(builder, command)(project, offline=True))
        assert dump(database) == finished


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, to limit a running process")
@pytest.mark.parametrize("chain", CHAINS)
def test_a_full_disk_on_sqlite(tmp_path, chain):
    import resource

    store = builder.make(tmp_path, CHAINS[chain][0], long_log(chain, 300))
    project, states, original = builder.load(tmp_path), builder.states(tmp_path), dump(store)
    with start_wb(tmp_path, "migrate", "--offline", "--batch-size=100") as process:
        room = (tmp_path / "events.db").stat().st_size + 60_000  # no file can grow past this
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
        message = process.communicate(b"y\n")[1].decode()
    assert (process.returncode, "Run the command again" in message, "Traceback" in message) == (2, True, False), message
    assert builder.states(project, tmp_path) == states
    passed(builder.migrate(project, offline=True))
    assert builder.states(project, tmp_path) == states
    passed(builder.rollback(project, offline=True))
    assert dump(store) == original


APPENDER = """
import itertools, sys, time
from support import append
for n in itertools.count():
    append(sys.argv[1], f"a{n % 7}", "Refunded.v1" if n % 2 else "Took.v1", {"cents": 1000 + n})
    print(1000 + n, flush=True)
    time.sleep(0.002)
"""


def test_no_acknowledged_append_is_lost_or_doubled(tmp_path, every_engine):
    database = every_engine
    builder.make(tmp_path, ONE_TO_ONE, [*long_log("one-to-one"), event("x", "Took.v1", {"cents": 1})], database)
    command = [sys.executable, "-c", APPENDER, database]
    with subprocess.Popen(command, cwd=REPO / "tests", stdout=subprocess.PIPE, text=True) as appender:
        try:
            acknowledged = [appender.stdout.readline()]
            report = passed(builder.migrate(tmp_path, batch_size=200))
            assert appender.poll() is None
        finally:
            appender.kill()
        acknowledged = [int(line) for line in (*acknowledged, *appender.stdout)]
    rows = sql(database, "SELECT CAST(data AS text) FROM events WHERE position > 9001 ORDER BY position")
    stored = [int(text.partition(":")[2].strip(" }")) for (text,) in rows]
    assert stored[: len(acknowledged)] == acknowledged
    assert len(stored) - len(acknowledged) <= 1  # the one that it was killed in
    assert report.counts["rows_written"] > 6001
