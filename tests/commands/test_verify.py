"""`wb verify`: it passes only when it should, says where the routes part, and leaves no trace."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import builder
import pytest
from samples import FLAGS, MIXED_LOG, ONE_TO_ONE, RENUMBERING
from support import append, codes, event, only_finding, passed, reset, sql, wb, write

from workbench.errors import WorkbenchError
from workbench.stores.scratch import require_disk
from workbench.stores.source import Selection
from workbench.system import in_time_zone


def test_it_accounts_for_every_stored_event(tmp_path, database):
    builder.make(tmp_path, RENUMBERING, [*MIXED_LOG, event("c", "Other.v1", {})], database)
    report = passed(builder.verify(tmp_path, repeat=2))
    expected = {
        "read": 10,
        "changed": 8,
        "unchanged": 2,
        "upcast": 1,
        "split": 2,
        "merged": 2,
        "dropped": 3,
        "after": 8,
    }
    assert {name: report.counts[f"events_{name}"] for name in expected} == expected
    assert ["Other.v1", 1, "unchanged (no schema)"] in report.tables[0].rows
    speed, engine = report.details["speed"], "PostgreSQL" if "://" in database else "SQLite"
    assert (speed["engine"], [len(route["seconds"]) for route in speed["routes"]]) == (engine, [2, 2])


def test_copies_can_be_rehearsed_on_postgres_and_are_gone_afterwards(tmp_path, database, new_postgres):
    scratch = new_postgres()
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database, f"scratch = '{scratch}'")
    assert "on the copy" in " ".join(passed(builder.migrate(tmp_path, dry_run=True)).notes) or "://" not in database
    passed(builder.verify(tmp_path))
    assert not sql(scratch, "SELECT 1 FROM pg_namespace WHERE nspname LIKE 'wb%'")


@pytest.mark.parametrize(
    ("damage", "position", "path"),
    [
        ("""UPDATE events SET data = '{"n":99,"added":1}' WHERE position = 3""", 3, "n"),
        ("DELETE FROM events WHERE position = 3", 3, "n"),
        ("DELETE FROM events WHERE position = 5", 5, ""),
        ("DELETE FROM events WHERE stream_id = 'b'", 2, ""),
        ("UPDATE events SET sequence = 15 - sequence WHERE position IN (4, 5)", 4, "n"),
        ("""UPDATE events SET data = '{"n":3,"added":true}' WHERE position = 4""", 4, "added"),
        ("""UPDATE events SET data = '{"n":3,"added":1.0}' WHERE position = 4""", 4, "added"),
        ("""UPDATE events SET data = '{"n":3,"added":1,"__x":1}' WHERE position = 4""", 4, "__x"),
        ("""UPDATE events SET metadata = '{}' WHERE position = 1""", 1, "metadata"),
        ("UPDATE events SET recorded_at = '2025-01-01' WHERE position = 1", 1, "recorded_at"),
    ],
)
def test_a_damaged_copy_is_caught_at_the_event(tmp_path, monkeypatch, damage, position, path):
    builder.make(tmp_path, FLAGS, [event(stream, "Set.v1", {"n": n}) for n, stream in enumerate("abaaa")])
    builder.after_migrating_the_copy(monkeypatch, lambda copy: sql(copy, damage))
    finding = only_finding(builder.verify(tmp_path))
    assert (finding.code, finding.examples[0]["position"], finding.examples[0]["path"]) == (
        "events-differ",
        position,
        path,
    )


def test_an_old_version_left_in_the_copy_is_caught(tmp_path, monkeypatch):
    builder.make(tmp_path, FLAGS, [event("a", "Set.v1", {})])
    builder.after_migrating_the_copy(monkeypatch, lambda copy: sql(copy, "UPDATE events SET version = 1"))
    assert "not-migrated" in codes(builder.verify(tmp_path))


def test_both_routes_see_one_moment_of_a_store_that_is_being_written(tmp_path, monkeypatch, database):
    builder.make(tmp_path, store=database)
    builder.after_migrating_the_copy(monkeypatch, lambda copy: append(database, "a", "Paid.v1", {"euros": 1}))
    assert passed(builder.verify(tmp_path)).counts["events_read"] == 6


@pytest.mark.parametrize("key", ["None", "lambda event: event.type"])
def test_a_state_made_from_sequences_is_blamed_on_them(tmp_path, key):
    projection = f"""
        from workbench import Projection
        last = Projection("last", key={key})
        last.on("Paid")(lambda state, event: {{"sequence": event.sequence}})
    """
    builder.make(tmp_path, {**RENUMBERING, "projections/last.py": projection}, MIXED_LOG)
    finding = only_finding(builder.verify(tmp_path))
    assert (finding.code, finding.examples[0]["path"]) == ("depends-on-numbering", "sequence")


@pytest.mark.slow
@pytest.mark.parametrize("command", [builder.replay, builder.verify])
@pytest.mark.parametrize("where", ["step", "handler"])
def test_set_order_is_a_finding(tmp_path, command, where):
    order = 'list(set("abcdefghij"))'
    projection = f"from workbench import Projection\np = Projection('p')\np.on('Set')(lambda state, event: {order})"
    step = FLAGS["upcasters/set.py"].replace('"added": 1', f'"added": {order}')
    files = {"upcasters/set.py": step} if where == "step" else {"projections/p.py": projection}
    builder.make(tmp_path, FLAGS | files, [event("a", "Set.v1", {})])
    finding = only_finding(command(tmp_path, workers=1))
    assert (finding.code, finding.examples[0]["position"]) == ("not-repeatable", 1)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["hour", "minute"])
def test_a_step_that_depends_on_the_time_zone_is_not_migrated(tmp_path, part):
    local = f'__import__("datetime").datetime.fromtimestamp(0).{part}'
    step = FLAGS["upcasters/set.py"].replace('"added": 1', f'"added": {local}')
    builder.make(tmp_path, FLAGS | {"upcasters/set.py": step}, [event("a", "Set.v1", {})])
    assert codes(builder.migrate(tmp_path, workers=1)) == ["not-repeatable"]


@pytest.mark.slow
@pytest.mark.parametrize("zone, hour", [("UTC0", 2), ("UTC0", 23), ("JST-9", 2), ("JST-9", 23)])
def test_one_event_that_depends_on_the_time_zone_stops_the_migration(tmp_path, zone, hour):
    day = f'__import__("datetime").datetime.fromtimestamp({86400 + hour * 3600}).day if data["n"] * 3 == 51 else 1'
    step = FLAGS["upcasters/set.py"].replace('"added": 1', f'"added": {day}')
    log = [event(f"s{n // 10}", "Set.v1", {"n": n}) for n in range(3000)]
    builder.make(tmp_path, FLAGS | {"upcasters/set.py": step}, log)
    with in_time_zone(zone):
        finding = only_finding(builder.migrate(tmp_path, workers=1))
    assert (finding.code, finding.count, finding.examples[0]["position"]) == ("not-repeatable", 1, 18)


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["UTC0", "JST-9", "NPT-5:45"])
def test_one_event_that_depends_on_the_local_minute_stops_the_migration(tmp_path, zone):
    minute = '__import__("datetime").datetime.fromtimestamp(0).minute if data["n"] * 3 == 51 else 1'
    step = FLAGS["upcasters/set.py"].replace('"added": 1', f'"added": {minute}')
    log = [event(f"s{n // 10}", "Set.v1", {"n": n}) for n in range(3000)]
    builder.make(tmp_path, FLAGS | {"upcasters/set.py": step}, log)
    with in_time_zone(zone):
        finding = only_finding(builder.migrate(tmp_path, workers=1))
    assert (finding.code, finding.count, finding.examples[0]["position"]) == ("not-repeatable", 1, 18)


def test_not_one_digit_changes_beside_a_changed_field(tmp_path, database):
    digits = ["12345678901234567890123", "0.123456789012345678901234567890", "1.50", "-7.0"]
    builder.make(tmp_path, FLAGS, [event("a", "Set.v1", f'{{"z": [{", ".join(digits)}], "a": 1e2}}')], database)
    passed(builder.migrate(tmp_path))  # also where jsonb reorders the keys and respells the exponent
    ((text,),) = sql(database, "SELECT CAST(data AS text) FROM events")
    stored = json.loads(text, parse_float=str, parse_int=str)
    assert (stored["z"], stored["added"], float(stored["a"])) == (digits, "1", 100)


def test_a_key_stored_twice_is_not_rewritten(tmp_path):
    builder.make(
        tmp_path, FLAGS, [event("a", "Set.v1", '{"a": "x", "a": "y"}'), event("b", "Set.v1", '{"a": "\\u0022"}')]
    )
    finding = only_finding(builder.verify(tmp_path))
    assert (finding.code, finding.count) == ("duplicate-keys", 1)


def test_metadata_stays_as_it_was(tmp_path):
    values = [None, "", "null", "{}", '{ "a" : 1.50 }']
    store = builder.make(tmp_path, FLAGS, [event("a", "Set.v1", {}, metadata=value) for value in values])
    passed(builder.migrate(tmp_path))
    assert [value for (value,) in sql(store, "SELECT metadata FROM events ORDER BY position")] == values


@pytest.mark.parametrize("payload", ["", "{", "<a/>", "[" * 200 + "]" * 200, "[" * 100_000])
def test_a_bad_payload_is_a_finding_with_its_position(tmp_path, payload):
    builder.make(
        tmp_path, FLAGS, [event("a", "Set.v1", {}), event("b", "Set.v1", payload), event("c", "Other", payload)]
    )
    findings = list(builder.verify(tmp_path).findings)
    assert sorted((it.code, it.examples[0]["position"]) for it in findings) == [
        ("unreadable-payload", n) for n in (2, 3)
    ]


@pytest.mark.slow
def test_a_payload_past_the_size_limit_is_refused(tmp_path):
    builder.make(tmp_path, FLAGS, [event("a", "Set.v1", {"x": "x" * (32 << 20)})])
    assert "limit of 32 MiB" in only_finding(builder.replay(tmp_path)).message


@pytest.mark.slow
def test_instants_stay_the_same_in_any_time_zone(tmp_path, database):
    projection = (
        "from workbench import Projection\np = Projection('p')\np.on('Set')(lambda _, event: [event.recorded_at])"
    )
    events = [event("a", "Set.v1", {}, recorded_at="2024-03-31T02:30:00+05:45")]
    builder.make(tmp_path, {**FLAGS, "projections/p.py": projection}, events, database)
    zone = {"TZ": "America/St_Johns", "PGTZ": "Pacific/Chatham"}
    assert wb(tmp_path, "migrate", "--yes", env=zone).status == 0
    assert "2024-03-30T20:45:00+00:00" in builder.states(tmp_path)


def test_a_sample_takes_whole_streams_repeatably_and_says_so(tmp_path, database):
    builder.make(tmp_path, events=[event(f"s{n % 200}", "Paid.v1", {"euros": n}) for n in range(600)], store=database)
    first, second = (passed(command(tmp_path, Selection(percent=25))) for command in (builder.verify, builder.replay))
    assert 30 < first.counts["streams"] < 70
    assert first.counts["events_read"] == second.counts["events_read"] == 3 * first.counts["streams"]
    assert "Only part of the log" in first.summary


@pytest.mark.parametrize(
    ("files", "events"), [(ONE_TO_ONE, []), (ONE_TO_ONE, [event("a", "Other", {})]), ({}, [event("a", "Other", {})])]
)
@pytest.mark.parametrize("command", [builder.replay, builder.verify, builder.migrate])
def test_nothing_checked_is_not_a_pass(tmp_path, files, events, command):
    builder.make(tmp_path, files, events)
    assert codes(command(tmp_path)) == ["nothing-checked"]


def test_a_lack_of_disk_is_reported_before_copying():
    with pytest.raises(WorkbenchError, match="TMPDIR"):
        require_disk(10**18)


@pytest.mark.slow
@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_the_store_keeps_its_bytes_and_no_copy_is_left(tmp_path, journal):
    (temporary := tmp_path / "tmp").mkdir()
    store = Path(builder.make(tmp_path, RENUMBERING, MIXED_LOG, tmp_path / "a#b?c d.db"))
    sql(store, f"PRAGMA journal_mode = {journal}")
    before = hashlib.sha256(store.read_bytes()).digest(), sorted(tmp_path.rglob("*"))
    for command in (["replay"], ["verify"], ["migrate", "--dry-run"]):
        assert wb(tmp_path, *command, env={"TMPDIR": str(temporary)}).status == 0
    assert (hashlib.sha256(store.read_bytes()).digest(), sorted(tmp_path.rglob("*"))) == before


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_copy(tmp_path, how):
    (temporary := tmp_path / "tmp").mkdir()
    stuck = FLAGS["upcasters/set.py"].replace(
        "return {", "print('stuck', flush=True); __import__('time').sleep(60); return {"
    )
    builder.make(tmp_path, {**FLAGS, "upcasters/set.py": stuck}, [event("a", "Set.v1", {})])
    command, env = [sys.executable, "-m", "workbench", "verify"], {**os.environ, "TMPDIR": str(temporary)}
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}  # a background job ignores it
    with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True, **default) as process:
        assert process.stderr.readline() == "stuck\n"
        assert {folder.stat().st_mode & 0o777 for folder in temporary.iterdir()} == {0o700}
        time.sleep(0.1)
        process.send_signal(how)
        assert (process.stderr.read(), process.wait()) == ("Interrupted.\n", 130)
    assert not list(temporary.iterdir())


def test_a_role_with_only_select_can_do_all_but_write(tmp_path, postgres):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, postgres)
    role = f"reader_{postgres.rpartition('_')[2]}"
    sql(postgres, f"CREATE ROLE {role} LOGIN", f"GRANT SELECT ON events TO {role}")
    write(tmp_path, {"workbench.toml": f"store = '{postgres.replace('postgresql://postgres', f'postgres://{role}')}'"})
    passed(builder.replay(tmp_path))
    passed(builder.verify(tmp_path))
    assert "UPDATE on events, INSERT on events, DELETE on events" in " ".join(
        passed(builder.migrate(tmp_path, dry_run=True)).notes
    )
    with pytest.raises(WorkbenchError, match="this role lacks"):
        builder.migrate(tmp_path, offline=True)


@pytest.mark.slow
def test_reading_holds_no_more_of_a_long_log_than_of_a_short_one(tmp_path, database):
    def peak(events):
        reset(database, (event(f"s{n // 10}", "Paid.v1", {"euros": n}) for n in range(events)))
        tracemalloc.start()
        try:
            assert passed(builder.replay(project)).counts["events_read"] == events
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    builder.make(tmp_path, store=database)
    project = builder.load(tmp_path)
    passed(builder.replay(project))  # so that imports do not count
    short, long = peak(2000), peak(20_000)
    assert long < short + 500_000  # to keep the further rows would take ten times that
