"""`wb replay`: findings, oracles, accepted entries and `explain`."""

import json

import builder
import pytest
from samples import MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING
from support import append, codes, dump, event, make_store, only_finding, outline, passed, sql, write

from workbench.config import ACCEPTED_FILE as FILE
from workbench.errors import WorkbenchError
from workbench.stores.source import Selection

TOTALS = {"a": 77, "b": 205}


def with_totals(root, database, totals, oracle="", column="integer"):
    builder.make(
        root, store=database, config=f"[oracles.total]\nquery = 'SELECT id AS key, cents FROM totals'\n{oracle}"
    )
    sql(
        database,
        f"CREATE TABLE totals (id text, cents {column})",
        *(f"INSERT INTO totals VALUES {it}" for it in totals.items()),
    )


def test_one_run_shows_every_cause_with_the_users_line(tmp_path):
    crashing = ONE_TO_ONE["projections/total.py"].replace('+= event.data["cents"]', '+= 100 // event.data["cents"]')
    bad = [event(f"z{n}", "Paid.v1", {"euros": 0}) for n in range(5)] + [event("z0", "Paid.v2", {"cents": "x"})]
    builder.make(tmp_path, {**ONE_TO_ONE, "projections/total.py": crashing}, [*PLAIN_LOG, *bad])
    report = builder.replay(tmp_path)
    crash, invalid = report.findings
    assert (crash.code, crash.count, len(crash.examples), crash.line) == ("handler-crashed", 5, 3, 7)
    assert (crash.examples[0]["stream_id"], crash.examples[0]["position"]) == ("z0", 7)
    assert (invalid.code, invalid.examples[0]["path"]) == ("invalid-event", "cents")
    assert (report.counts["streams_set_aside"], report.counts["states"]) == (5, 2)


def test_a_projection_that_changes_an_event_affects_no_other(tmp_path):
    vandal = (
        "from workbench import Projection\np = Projection('a')\np.on('Paid')(lambda state, event: event.data.clear())"
    )
    builder.make(tmp_path, {**ONE_TO_ONE, "projections/a.py": vandal})
    assert '"key":"a","state":{"cents":77}' in builder.states(tmp_path)


def test_the_same_sequence_twice_is_a_finding(tmp_path):
    builder.make(tmp_path, events=[event("a", "Took.v1", {"cents": 1}, sequence=1)] * 2, store=tmp_path / "a.jsonl")
    assert codes(builder.replay(tmp_path)) == ["duplicate-sequence"]


def test_a_stream_gives_the_same_state_alone_and_an_unknown_one_fails(tmp_path):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG)
    whole = builder.states(tmp_path).splitlines()
    passed(builder.replay(tmp_path, Selection(streams=("b",)), states=tmp_path / "b.jsonl"))
    assert (tmp_path / "b.jsonl").read_text().splitlines() == whole[1:]
    assert codes(builder.replay(tmp_path, Selection(streams=("b", "typo")))) == ["nothing-checked"]


@pytest.mark.slow
@pytest.mark.parametrize("column", ["integer", "numeric(9, 2)", "real", "text"])
def test_a_read_model_is_compared_by_value(tmp_path, database, column):
    with_totals(tmp_path, database, TOTALS, column=column)
    assert passed(builder.replay(tmp_path)).counts["states_compared"] == 2
    sql(database, "UPDATE totals SET cents = 78 WHERE id = 'a'")
    (difference,) = only_finding(builder.replay(tmp_path)).examples[0]["differences"]
    assert difference == {"path": "cents", "left": 77, "right": 78}
    assert passed(builder.replay(tmp_path, Selection(streams=("b",)))).counts["states_compared"] == 1


def test_keys_missing_on_either_side_and_an_empty_oracle(tmp_path, database):
    with_totals(tmp_path, database, {"a": 77, "c": 1})
    assert codes(builder.replay(tmp_path)) == ["missing-in-oracle", "missing-in-replay"]
    sql(database, "DELETE FROM totals")
    assert codes(builder.replay(tmp_path)) == ["nothing-checked"]


def test_a_lagging_read_model_is_compared_at_its_checkpoint(tmp_path, database):
    with_totals(tmp_path, database, {"a": 100, "b": 200}, "checkpoint = 'SELECT 3'")
    report = passed(builder.replay(tmp_path))
    assert (report.counts["states_compared"], report.counts["events_read"]) == (2, 6)


def test_a_query_can_run_elsewhere_and_cannot_write(tmp_path, database):
    make_store(database, PLAIN_LOG)
    oracle = f"[oracles.total]\nstore = '{database}'\nquery = \"%s\""
    builder.make(
        tmp_path, store=tmp_path / "own.jsonl", config=oracle % "SELECT 'a' AS key, 77 AS cents WHERE 'x:y%' LIKE 'x%'"
    )
    assert codes(builder.replay(tmp_path)) == ["missing-in-oracle"]
    builder.make(
        tmp_path, store=tmp_path / "own.jsonl", config=oracle % "DELETE FROM events RETURNING stream_id AS key"
    )
    with pytest.raises(WorkbenchError, match=r"oracles\.total"):
        builder.replay(tmp_path)
    assert len(dump(database)) == 6


@pytest.mark.parametrize(
    "text",
    [
        "key,cents\na,77\nb,205.00\n",
        "\ufeffKey;cents\r\na;77\r\n\r\n;\r\nb ;205\r\n",
        'Totals\n\n"key"\t"cents"\t\n"a"\t77\t\nb\t2.05e2\t\n',
        "projection, key, cents\ntotal, a, 77\ntotal, b, +205",
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    builder.make(tmp_path)
    (tmp_path / "totals.csv").write_bytes(text.encode())
    assert passed(builder.replay(tmp_path, against=tmp_path / "totals.csv")).counts["states_compared"] == 2


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "id,cents\na,77", "column named `key`"),
        ("t.csv", "key\na", "nothing to compare"),
        ("t.csv", 'key,cents\na,"77,0"', "separators"),
        ("t.csv", "key,cents\na,1,077", "t.csv:2: the row has more cells"),
        ("t.csv", "key,cents\na,77\na,77", "two rows for one key"),
        ("t.jsonl", '{"key": "a"}', 't.jsonl:1: each row needs "key" and "state"'),
        ("t.jsonl", '{"projection": "totl", "key": "a", "state": 1}', "Did you mean 'total'"),
    ],
)
def test_an_unclear_oracle_is_an_error_that_names_the_cause(tmp_path, name, text, message):
    builder.make(tmp_path, {**ONE_TO_ONE, name: text})
    with pytest.raises(WorkbenchError, match=message):
        builder.replay(tmp_path, against=tmp_path / name)


@pytest.mark.slow
@pytest.mark.parametrize("state", [{"cents": True}, {}, {"cents": 77, "other": 1}, {"cents": None}, 77])
def test_a_file_of_states_catches_other_types_and_fields(tmp_path, state):
    builder.make(tmp_path)
    lines = builder.states(tmp_path).splitlines()
    passed(builder.replay(tmp_path, against=tmp_path / "states.jsonl"))
    write(tmp_path, {"states.jsonl": "\n".join([json.dumps({"key": "a", "state": state}), lines[1]])})
    assert codes(builder.replay(tmp_path, against=tmp_path / "states.jsonl")) == ["oracle-mismatch"]


def test_snapshots_are_judged_each_at_its_own_sequence(tmp_path, database):
    pointer = '{ table = "snaps", stream_id = "id", sequence = "at", state = "state" }'
    builder.make(
        tmp_path, store=database, config=f"[oracles.total]\nsnapshots = true\n[layout]\nsnapshots = [{pointer}]"
    )
    sql(
        database,
        "CREATE TABLE snaps (id text, at integer, state text)",
        """INSERT INTO snaps VALUES ('b', 1, '{"euros": 2}')""",
    )
    assert codes(builder.replay(tmp_path)) == ["nothing-checked"]
    sql(database, """INSERT INTO snaps VALUES ('a', 2, '{"cents": 100}'), ('a', 3, '{"cents": 70}')""")
    counts = passed(builder.replay(tmp_path)).counts
    assert (counts["snapshots_compared"], counts["snapshots_of_another_shape"]) == (2, 1)
    sql(database, """INSERT INTO snaps VALUES ('b', 2, '{"cents": 204}'), ('b', 9, '{"cents": 205}')""")
    found = [(it.code, it.examples[0]["sequence"]) for it in builder.replay(tmp_path).findings]
    assert found == [("snapshot-ahead", 9), ("snapshot-mismatch", 2)]


def test_an_accepted_difference_is_that_one_only_and_goes_stale(tmp_path):
    with_totals(tmp_path, store := str(tmp_path / "events.db"), {"a": 123456, "b": 205})
    assert passed(builder.accept(tmp_path)).counts["accepted"] == 1
    assert "123456" not in (tmp_path / FILE).read_text()
    assert passed(builder.replay(tmp_path)).counts["differences_accepted"] == 1
    sql(store, "UPDATE totals SET cents = 78 WHERE id = 'a'")
    assert codes(builder.replay(tmp_path)) == ["oracle-mismatch"]
    sql(store, "UPDATE totals SET cents = 77 WHERE id = 'a'")
    assert passed(builder.replay(tmp_path)).counts["accepted_stale"] == 1
    assert builder.accept(tmp_path).counts["removed"] == 1


@pytest.mark.slow
def test_accepted_bad_events_are_skipped_and_left_as_they_are(tmp_path, database):
    bad = [event("a", "Paid.v1", {"euros": "secret"}), event("a", "Street.v1", {"street": "alone"})]
    builder.make(tmp_path, RENUMBERING, [*MIXED_LOG, *bad, event("a", "Paid.v1", {"euros": 1})], database)
    assert passed(builder.accept(tmp_path)).counts["accepted"] == 2
    assert "secret" not in (tmp_path / FILE).read_text()
    assert passed(builder.migrate(tmp_path, offline=True)).counts["events_skipped"] == 2
    assert outline(database)[-3:] == ["10 a#5 Paid.v1", "11 a#6 Street.v1", "12 a#7 Paid.v3"]
    assert passed(builder.verify(tmp_path)).counts["events_skipped"] == 2
    append(database, "a", "Paid.v1", {"euros": "other"})
    assert codes(builder.replay(tmp_path)) == ["invalid-event"]


def test_an_accepted_event_that_the_code_has_learnt_to_read_is_replayed(tmp_path):
    builder.make(tmp_path, events=[event("z", "Took.v1", {"cents": 1.5}), *PLAIN_LOG])
    passed(builder.accept(tmp_path))
    write(tmp_path, {"schemas/Took/v1.json": {}, "schemas/Refunded/v1.json": {}})
    assert ("-1.5" in builder.states(tmp_path), builder.replay(tmp_path).counts["accepted_stale"]) == (True, 1)


def test_a_crash_in_a_handler_cannot_be_accepted(tmp_path):
    builder.make(
        tmp_path, {**ONE_TO_ONE, "projections/total.py": ONE_TO_ONE["projections/total.py"].replace("+=", "@=")}
    )
    assert (codes(builder.accept(tmp_path)), (tmp_path / FILE).exists()) == (["handler-crashed"], False)


@pytest.mark.slow
def test_explain_shows_each_hop_and_where_the_oracle_is_left(tmp_path):
    with_totals(tmp_path, str(tmp_path / "events.db"), {"a": 100, "b": 205})
    report = builder.explain(tmp_path, "a")
    assert report.tables[0].rows[1][1].splitlines() == [
        'Paid.v1 {"euros":1}',
        '-> Paid.v2 {"cents":100}',
        '-> Paid.v3 {"cents":100,"currency":"CHF"}',
        "total: cents (absent) => 100",
    ]
    assert (
        report.notes[0] == "In total, cents has production's value "
        "after sequence 2, position 3, and diverges at sequence 3, position 4."
    )
    with pytest.raises(WorkbenchError, match="no stream"):
        builder.explain(tmp_path, "typo")
