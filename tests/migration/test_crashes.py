"""A run may stop anywhere. The store must then replay to the same states, and running again must finish the job."""

import itertools
import random
import resource
import subprocess
import sys
import time

import pytest
import shop
from shop import MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING, Saboteur, dump, passed
from support import event, sql

CHAINS = {"one-to-one": (ONE_TO_ONE, PLAIN_LOG), "renumbering": (RENUMBERING, MIXED_LOG)}


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("direction", ["migrate", "rollback"])
def test_failing_every_statement_in_turn(tmp_path, database, monkeypatch, chain, direction):
    files, log = CHAINS[chain]
    shop.make(tmp_path, files, log, database)
    project, states, original = shop.load(tmp_path), shop.states(tmp_path), dump(database)
    commands = {
        "migrate": lambda: shop.migrate(project, offline=True, batch_size=3),
        "rollback": lambda: shop.rollback(project, offline=True, batch_size=3),
    }
    passed(commands["migrate"]())
    finished = {"migrate": dump(database), "rollback": original}[direction]
    saboteur, seen = Saboteur(database, monkeypatch), set()

    def everything():
        tables = [name for name in shop.tables(database) if name != "events"]
        counts = [sql(database, f"SELECT count(*) FROM {name}")[0] for name in tables]
        return str((dump(database), counts, tables and sql(database, "SELECT state FROM wb_history ORDER BY number")))

    def start():
        shop.reset(database, log)
        if direction == "rollback":
            passed(commands["migrate"]())
        return everything()

    untouched = start()
    for statement in itertools.count():
        failed = saboteur.fails(statement, commands[direction])
        left_behind = everything()
        if left_behind != untouched:  # else the next round is itself the second run, from the same start
            seen.add(left_behind)
            assert shop.states(project, tmp_path) == states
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
    environment = {"TMPDIR": str(folder), "PATH": ""}  # a killed run cannot remove its copies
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


@pytest.mark.parametrize("chain", CHAINS)
def test_kill_9_at_random_moments(tmp_path, database, chain):
    shop.make(tmp_path, CHAINS[chain][0], long_log(chain, 600), database)
    project, chance = shop.load(tmp_path), random.Random(9)
    states, original = shop.states(tmp_path), dump(database)
    passed(shop.migrate(project, offline=True))
    migrated = dump(database)
    passed(shop.rollback(project, offline=True))
    for command, finished in (("migrate", migrated), ("rollback", original)):
        for _ in range(3):
            with start_wb(tmp_path, command, "--offline", "--batch-size=20") as process:
                if process.poll() is None and dump(database) != finished:
                    say_yes(process)
                    time.sleep(chance.uniform(0, 0.15))
                process.kill()
            assert shop.states(project, tmp_path) == states
        passed(getattr(shop, command)(project, offline=True))
        assert dump(database) == finished


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit a running process")
@pytest.mark.parametrize("chain", CHAINS)
def test_a_full_disk_on_sqlite(tmp_path, chain):
    store = shop.make(tmp_path, CHAINS[chain][0], long_log(chain, 300))
    project, states, original = shop.load(tmp_path), shop.states(tmp_path), dump(store)
    with start_wb(tmp_path, "migrate", "--offline", "--batch-size=100") as process:
        room = (tmp_path / "events.db").stat().st_size + 60_000  # no file can grow past this
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
        message = process.communicate(b"y\n")[1].decode()
    assert (process.returncode, "Run `wb migrate` again" in message, "Traceback" in message) == (2, True, False)
    assert shop.states(project, tmp_path) == states
    passed(shop.migrate(project, offline=True))
    assert shop.states(project, tmp_path) == states
    passed(shop.rollback(project, offline=True))
    assert dump(store) == original


APPENDER = """
import itertools, sys, time
from shop import append
for n in itertools.count():
    append(sys.argv[1], f"a{n % 7}", "Refunded.v1" if n % 2 else "Took.v1", {"cents": 1000 + n})
    print(1000 + n, flush=True)
    time.sleep(0.002)
"""


def test_no_acknowledged_append_is_lost_or_doubled(tmp_path, database):
    shop.make(tmp_path, ONE_TO_ONE, [*long_log("one-to-one"), event("x", "Took.v1", {"cents": 1})], database)
    command = [sys.executable, "-c", APPENDER, database]
    with subprocess.Popen(command, cwd=shop.__file__.rpartition("/")[0], stdout=subprocess.PIPE, text=True) as appender:
        try:
            acknowledged = [appender.stdout.readline()]
            report = passed(shop.migrate(tmp_path, batch_size=200))
            assert appender.poll() is None
        finally:
            appender.kill()
        acknowledged = [int(line) for line in (*acknowledged, *appender.stdout)]
    rows = sql(database, "SELECT CAST(data AS text) FROM events WHERE position > 9001 ORDER BY position")
    stored = [int(text.partition(":")[2].strip(" }")) for (text,) in rows]
    assert stored[: len(acknowledged)] == acknowledged
    assert len(stored) - len(acknowledged) <= 1  # the one that it was killed in
    assert report.counts["rows_written"] > 6001
