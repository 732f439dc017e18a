import itertools
import json

import builder
import pytest
from failing_statements import FailingStatements
from samples import MIXED_LOG, RENUMBERING
from support import append, codes, dump, event, outline, passed, sql, tables, write

from workbench.errors import WorkbenchError

DIGITS = '{"n": 12345678901234567890123, "x": 0.123456789012345678901234567890}'


@pytest.fixture
def place(tmp_path, request):
    names = itertools.count()
    return lambda kind: (
        request.getfixturevalue("new_postgres")() if kind == "postgres" else str(tmp_path / f"{next(names)}.{kind}")
    )


@pytest.mark.parametrize(("source", "target"), list(itertools.product(["db", "postgres", "jsonl.gz"], repeat=2)))
def test_between_any_two_back_ends(tmp_path, place, source, target):
    log = [*MIXED_LOG, event("z", "Other.v1", DIGITS, position=40, metadata='{"by": "é"}')]
    builder.make(tmp_path, RENUMBERING, log, place(source))
    states, there, back = builder.states(tmp_path), place(target), place("db")
    assert passed(builder.copy(tmp_path, there)).counts["events_written"] == 10
    with pytest.raises(WorkbenchError, match="already holds events"):
        builder.copy(tmp_path, there)
    write(tmp_path, {"workbench.toml": f"store = '{there}'"})
    assert builder.states(tmp_path) == states
    passed(builder.copy(tmp_path, back))
    assert sql(back, "SELECT * FROM events WHERE position = 40") == [
        (40, "z", 1, "Other", 1, DIGITS, '{"by": "é"}', "2024-01-01T12:00:00+00:00")
    ]
    if target != "jsonl.gz":
        append(there, "z", "Ping.v1", {})
        assert outline(there)[-1] == "41 z#2 Ping.v1"


def test_upcasting_into_a_copy_gives_what_migrating_in_place_does(tmp_path, place, database):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, database)
    sql(database, "ALTER TABLE events ADD event_id text", "UPDATE events SET event_id = 'e' || position")
    passed(builder.copy(tmp_path, there := place("db"), upcast=True))
    passed(builder.migrate(tmp_path, offline=True))
    query = "SELECT position, stream_id, sequence, type, version, event_id, CAST(data AS text) FROM events ORDER BY 1"
    copied, migrated = ([(*row[:-1], json.loads(row[-1])) for row in sql(it, query)] for it in (there, database))
    assert copied == migrated


def test_a_finding_leaves_the_destination_untouched(tmp_path):
    builder.make(tmp_path, events=[event("a", "Paid.v1", {"euros": 1}), event("b", "Paid.v1", {})])
    assert codes(builder.copy(tmp_path, str(tmp_path / "new.db"), upcast=True)) == ["invalid-event"]
    assert not (tmp_path / "new.db").exists()


def test_other_keys_of_a_log_file_travel(tmp_path):
    line = {"stream_id": "a", "type": "T", "data": {}, "id": "x", "tags": [1, {"a": None}]}
    write(tmp_path, {"a.jsonl": json.dumps(line), "workbench.toml": "store = 'a.jsonl'"})
    passed(builder.copy(tmp_path, str(tmp_path / "b.jsonl")))
    assert json.loads((tmp_path / "b.jsonl").read_text()) == {**line, "position": 1, "sequence": 1}


@pytest.mark.slow
@pytest.mark.parametrize("target", ["db", "postgres"])
def test_an_interrupted_copy_goes_on_but_only_with_the_same_events(tmp_path, place, monkeypatch, target):
    store = builder.make(tmp_path, {}, [event(f"s{n}", "T.v1", {}) for n in range(1001)])
    project, there = builder.load(tmp_path), place(target)
    statements = FailingStatements(there, monkeypatch)
    for statement in itertools.count(1):
        assert statements.fails(statement, lambda: builder.copy(project, there))
        if "events" in tables(there) and sql(there, "SELECT count(*) FROM events") == [(1000,)]:
            break
    sql(store, "UPDATE events SET type = 'U' WHERE position = 1")
    with pytest.raises(WorkbenchError, match="another copy"):
        builder.copy(project, there)
    sql(store, "UPDATE events SET type = 'T' WHERE position = 1")
    passed(builder.copy(project, there))
    assert (outline(there), tables(there)) == (outline(store), ["events"])


def test_neither_an_unfinished_copy_nor_the_source_is_taken_for_a_whole_one(tmp_path):
    store = builder.make(tmp_path, config="[layout]\ntable = 'log'")
    sql(store, "ALTER TABLE events RENAME TO log")
    with pytest.raises(WorkbenchError, match="the store itself"):
        builder.copy(tmp_path, store)
    sql(store, "ALTER TABLE log RENAME TO events", "CREATE TABLE wb_copy_unfinished (format)")
    write(tmp_path, {"workbench.toml": f"store = '{store}'"})
    with pytest.raises(WorkbenchError, match="unfinished copy"):
        builder.verify(tmp_path)


def test_odd_further_columns_travel(tmp_path, new_postgres):
    store, there = builder.make(tmp_path, store=new_postgres()), new_postgres()
    sql(
        store,
        "CREATE TYPE internal_state AS ENUM ('ok')",
        """ALTER TABLE events ADD "Type" internal_state DEFAULT 'ok', ADD "a:%b" int[] DEFAULT '{1,2}', """
        "ADD flag boolean DEFAULT true, ADD wait interval DEFAULT '1 day', ADD raw bytea DEFAULT '\\x00ff'",
    )
    passed(builder.copy(tmp_path, there))
    assert dump(there) == dump(store)
