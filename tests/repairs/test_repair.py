"""`wb repair` on the default layout."""

import json

import builder
import pytest
from failing_statements import FailingStatements
from support import append, closed, codes, dump, event, outline, passed, reset, sql, write

from workbench.errors import WorkbenchError

PROJECT = {
    "schemas/Paid/v1.json": closed(euros="integer"),
    "schemas/Paid/v2.json": closed(cents="integer"),
    "schemas/Noted/v1.json": closed(n="integer"),
    "upcasters/paid.py": """
        from workbench import upcast
        in_cents = upcast("Paid.v1", to="Paid.v2")(lambda data: {"cents": data["euros"] * 100})
    """,
    "projections/totals.py": """
        from workbench import Projection
        totals = Projection("totals", lambda: 0)
        totals.on("Paid")(lambda state, event: state + event.data["cents"])
    """,
}
LOG = [
    event("a", "Paid.v1", '{"euros":  1}'),
    event("b", "Paid.v2", {"cents": 20}),
    event("a", "Paid.v1", {"euros": 300}, metadata='{"by": "bug"}'),
    event("b", "Noted.v1", {"n": 1}),
    event("a", "Paid.v2", {"cents": 5}),
    event("b", "Paid.v2", {"cents": 70_000}),
]
HUNDREDFOLD = "if event.data['cents'] > 9999: event.data['cents'] //= 100"


def fix(root, body, types=("Paid",), id="fix"):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    head = f"from workbench import Event, repair\n@repair({id!r}, types={list(types)})\ndef mend(event):\n"
    return write(root, {f"repairs/{id}.py": head + lines})


def made(root, body, store=None, log=LOG, types=("Paid",), config=""):
    fix(root, body, types)
    return builder.make(root, PROJECT, log, store, config)


def test_only_changed_rows_are_written_once_and_can_be_rolled_back(tmp_path, database):
    made(tmp_path, HUNDREDFOLD, database)
    before = dump(database)
    report = passed(builder.repair(tmp_path, dry_run=True, changes=tmp_path / "keys.csv"))
    assert "would rewrite 2 rows" in report.summary and dump(database) == before
    assert (tmp_path / "keys.csv").read_text().splitlines()[1:] == ["totals,a,,30105,405", "totals,b,,70020,720"]

    assert passed(builder.repair(tmp_path)).counts["rows_written"] == 2
    assert [old == new for old, new in zip(before, dump(database), strict=True)] == [1, 1, 0, 1, 1, 0]
    assert outline(database)[2] == "3 a#2 Paid.v2"
    assert builder.states_by_key(tmp_path) == {"a": 405, "b": 720}

    append(database, "a", "Paid.v2", {"cents": 50_000})
    assert "already run" in passed(builder.repair(tmp_path)).summary
    passed(builder.rollback(tmp_path))
    assert dump(database)[:6] == before
    assert passed(builder.repair(tmp_path)).counts["rows_written"] == 3


def test_a_repair_that_is_killed_anywhere_runs_once_on_each_row(tmp_path, database, monkeypatch):
    statements = FailingStatements(database, monkeypatch)
    made(tmp_path, "event.data['cents'] += 1", database)
    for at in range(20, 1000, 17):
        reset(database, LOG)
        if not statements.fails(at, lambda: builder.repair(tmp_path, batch_size=2)):
            break
        passed(builder.repair(tmp_path, batch_size=2))
        assert builder.states_by_key(tmp_path) == {"a": 30_108, "b": 70_022}
    assert 50 < at < 980


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if event.position == 3: return []", ["a#1", "b#1", "b#2", "a#2", "b#3"]),
        (
            "if event.position == 1: return [event, Event('a', 'Noted', {'n': 7})]",
            ["a#1", "a#2", "b#1", "a#3", "b#2", "a#4", "b#3"],
        ),
        ("if event.stream_id == 'a': event.stream_id = 'b'", ["b#1", "b#2", "b#3", "b#4", "b#5", "b#6"]),
        ("if event.position in (1, 2): event.stream_id = 'c'", ["c#1", "c#2", "a#1", "b#1", "a#2", "b#2"]),
        ("event.stream_id = {'a': 'b', 'b': 'a'}[event.stream_id]", ["b#1", "a#1", "b#2", "b#3", "b#4", "a#2"]),
    ],
)
def test_what_renumbers_needs_offline_and_is_undone_exactly(tmp_path, database, body, expected):
    made(tmp_path, body, database)
    before = dump(database)
    assert codes(builder.repair(tmp_path)) == ["needs-offline"] and dump(database) == before
    passed(builder.repair(tmp_path, offline=True))
    assert [line.split()[1] for line in outline(database)] == expected
    passed(builder.rollback(tmp_path, offline=True))
    assert dump(database) == before


def test_events_that_break_their_schema_are_given_and_must_come_back_valid(tmp_path, database):
    log = [*LOG, event("c", "Paid.v2", {"cents": "12"}), event("c", "Paid.v1", {"euros": None})]
    made(tmp_path, "if event.data.get('cents') == '12': event.data['cents'] = '13'", database, log)
    assert codes(builder.repair(tmp_path)) == ["repair-failed"]
    fix(tmp_path, "if event.data.get('cents') == '12': event.data['cents'] = 12")
    assert codes(builder.repair(tmp_path)) == ["invalid-event"]  # its stream still has the other
    fix(tmp_path, "if event.stream_id == 'c': event.data = {'euros': 3} if event.version == 1 else {'cents': 12}")
    passed(builder.repair(tmp_path))
    assert builder.states_by_key(tmp_path)["c"] == 312


def test_bad_events_in_other_streams_do_not_stop_a_repair(tmp_path):
    made(tmp_path, HUNDREDFOLD, log=[*LOG, event("c", "Noted.v1", {"n": "x"})])
    assert "2 of 2 states that were replayed" in passed(builder.repair(tmp_path)).summary


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("event.data['cents'] = 'many'", "repair-failed"),
        ("event.data['cents'] /= 0", "repair-failed"),
        ("return event.data", "repair-failed"),
        ("event.type = 'Payed'", "repair-failed"),
        ("event.sequence += 1", "repair-failed"),
        ("event.stream_id = ''", "repair-failed"),
        ("event.metadata = {'at': {1}}", "repair-failed"),
        ("import pathlib; pathlib.Path(__file__).with_name('out').write_text('')", "blocked-effect"),
    ],
)
def test_a_faulty_repair_changes_nothing(tmp_path, body, code):
    before = dump(store := made(tmp_path, body))
    report = builder.repair(tmp_path, offline=True)
    assert code in codes(report) and not report.ok
    assert dump(store) == before


def test_a_repair_that_gets_no_event_does_not_pass(tmp_path):
    made(tmp_path, HUNDREDFOLD, types=["Payed"])
    assert not builder.repair(tmp_path).ok
    with pytest.raises(WorkbenchError, match="fix"):
        builder.repair(tmp_path, "fox")


def test_types_and_metadata_change_beside_writers(tmp_path, database):
    made(
        tmp_path, "if event.metadata: event.type, event.data, event.metadata = 'Noted', {'n': 2}, {'fix': 1}", database
    )
    assert "with metadata" in passed(builder.repair(tmp_path)).tables[0].rows[0][-1]
    ((type, version, metadata),) = sql(
        database, "SELECT type, version, CAST(metadata AS text) FROM events WHERE position = 3"
    )
    assert (type, version, json.loads(metadata)) == ("Noted", 1, {"fix": 1})


def test_removed_events_go_to_an_archive_that_can_be_replayed(tmp_path):
    made(tmp_path, "if event.data['cents'] > 9999: return []")
    passed(builder.repair(tmp_path, offline=True, archive=tmp_path / "gone.jsonl"))
    assert builder.states_by_key(tmp_path) == {"a": 105, "b": 20}
    assert builder.states_by_key(tmp_path, store=tmp_path / "gone.jsonl") == {"a": 30_000, "b": 70_000}


def test_an_event_keeps_its_id_when_another_is_put_before_it(tmp_path, database):
    body = "if event.position == 2: return [Event('b', 'Noted', {'n': 7}), event]"
    made(tmp_path, body, database, config="[layout]\nevent_id = 'id'")
    ids = "UPDATE events SET id = '00000000-0000-4000-8000-00000000000' || position"
    sql(database, f"ALTER TABLE events ADD id {'uuid' if '://' in database else 'text'}")
    sql(database, ids.replace("= ", "= CAST(") + " AS uuid)" if "://" in database else ids)
    sql(database, "CREATE UNIQUE INDEX ids ON events (id)")
    before = dump(database)
    passed(builder.repair(tmp_path, offline=True))
    kept = "SELECT position, type FROM events WHERE id = '00000000-0000-4000-8000-000000000002'"
    assert sql(database, kept) == [(3, "Paid")]
    passed(builder.rollback(tmp_path, offline=True))
    assert dump(database) == before


def test_oracles_are_asked_first(tmp_path):
    made(tmp_path, HUNDREDFOLD, config="[oracles.totals]\nfile = 'totals.jsonl'")
    lines = '{"key": "a", "state": 30105}\n{"key": "b", "state": %d}\n'
    write(tmp_path, {"totals.jsonl": lines % 1})
    assert not builder.repair(tmp_path).ok
    write(tmp_path, {"totals.jsonl": lines % 70_020})
    assert "Before the change, production" in passed(builder.repair(tmp_path)).summary


def test_a_moved_encrypted_value_stays_readable_and_erasable(tmp_path, database):
    files = {
        "schemas/Joined/v1.json": closed(mail={"type": "string", "x-personal": True}),
        "projections/mails.py": """
            from workbench import Projection
            mails = Projection("mails", list)
            mails.on("Joined")(lambda state, event: [*state, repr(event.data["mail"])])
        """,
    }
    log = [event(it, "Joined.v1", {"mail": f"{it}.person@example.org"}) for it in ("old", "new", "other")]
    builder.make(
        fix(tmp_path, "if event.stream_id == 'old': event.stream_id = 'new'", ["Joined"]),
        files,
        log,
        database,
        "keys = 'keys.db'",
    )
    folder = builder.ProjectFolder(tmp_path, database).encrypt()
    report = passed(builder.repair(tmp_path, offline=True))
    assert "person@" not in repr([report.tables, dump(database)])
    assert folder.states_by_key()["new"] == ["'old.person@example.org'", "'new.person@example.org'"]
    assert codes(folder.forget("new")) == ["plaintext-in-originals"]
    fix(tmp_path, "event.stream_id = 'of-' + event.data['mail']", ["Joined"], "named")
    assert codes(builder.repair(tmp_path, "named", offline=True)) == ["personal-data-unmarked"]
    passed(builder.prune(tmp_path))
    passed(folder.forget("new"))
    assert [state for state in folder.states_by_key().values() if "person@" in repr(state)] == [
        ["'other.person@example.org'"]
    ]
