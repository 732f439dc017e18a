"""`wb replay`: findings, oracles, accepted entries and `explain`."""

import json
from collections import deque
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
import shop
from shop import HERE, MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING, codes, only_finding, passed
from support import event, make_store, sql, write

from workbench.errors import WorkbenchError
from workbench.json_values import codec
from workbench.json_values.diff import explain_diff
from workbench.replay.accepted import FILE
from workbench.replay.explain import explain
from workbench.replay.replay import accept
from workbench.states import fingerprint, plain
from workbench.stores.store import EVERYTHING, Selection
from workbench.workers.pool import Workers

TOTALS = {"a": 77, "b": 205}


def with_totals(root, database, totals, oracle="", column="integer"):
    shop.make(root, store=database, config=f"[oracles.total]\nquery = 'SELECT id AS key, cents FROM totals'\n{oracle}")
    sql(
        database,
        f"CREATE TABLE totals (id text, cents {column})",
        *(f"INSERT INTO totals VALUES {it}" for it in totals.items()),
    )


def accepted(root, against=None):
    return accept(shop.load(root), "known", EVERYTHING, pool=HERE, against=against)


def test_one_run_shows_every_cause_with_the_users_line(tmp_path):
    crashing = ONE_TO_ONE["projections/total.py"].replace('+= event.data["cents"]', '+= 100 // event.data["cents"]')
    bad = [event(f"z{n}", "Paid.v1", {"euros": 0}) for n in range(5)] + [event("z0", "Paid.v2", {"cents": "x"})]
    shop.make(tmp_path, {**ONE_TO_ONE, "projections/total.py": crashing}, [*PLAIN_LOG, *bad])
    report = shop.replay(tmp_path)
    crash, invalid = report.findings
    assert (crash.code, crash.count, len(crash.examples), crash.line) == ("handler-crashed", 5, 3, 7)
    assert (crash.examples[0]["stream_id"], crash.examples[0]["position"]) == ("z0", 7)
    assert (invalid.code, invalid.examples[0]["path"]) == ("invalid-event", "cents")
    assert (report.counts["streams_set_aside"], report.counts["states"]) == (5, 2)


def test_a_projection_that_changes_an_event_affects_no_other(tmp_path):
    vandal = (
        "from workbench import Projection\np = Projection('a')\np.on('Paid')(lambda state, event: event.data.clear())"
    )
    shop.make(tmp_path, {**ONE_TO_ONE, "projections/a.py": vandal})
    assert '"key":"a","state":{"cents":77}' in shop.states(tmp_path)


def test_the_same_sequence_twice_is_a_finding(tmp_path):
    shop.make(tmp_path, events=[event("a", "Took.v1", {"cents": 1}, sequence=1)] * 2, store=tmp_path / "a.jsonl")
    assert codes(shop.replay(tmp_path)) == ["duplicate-sequence"]


def test_a_stream_gives_the_same_state_alone_and_an_unknown_one_fails(tmp_path):
    shop.make(tmp_path, RENUMBERING, MIXED_LOG)
    whole = shop.states(tmp_path).splitlines()
    passed(shop.replay(tmp_path, Selection(streams=("b",)), states=tmp_path / "b.jsonl"))
    assert (tmp_path / "b.jsonl").read_text().splitlines() == whole[1:]
    assert codes(shop.replay(tmp_path, Selection(streams=("b", "typo")))) == ["nothing-checked"]


@dataclass
class Point:
    x: object


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


def test_states_are_compared_by_type_and_value():
    values = [1, 1.0, True, "1", Decimal(1), None, 0.0, -0.0, [1], (1,), {1}, {"__a": 1}, {"__a": 2}, date(2020, 1, 1)]
    values += [
        Point(1),
        Point(1.0),
        Slotted(1),
        Slotted(2),
        deque([1]),
        deque([2]),
        *codec.decode(b"[0.1, 0.10000000000000000001]"),
    ]
    assert len({fingerprint(value) for value in values}) == len(values)
    assert fingerprint({"a": {3, 8}, "b": Point(1.5)}) == fingerprint({"b": Point(codec.decode(b"1.50")), "a": {8, 3}})
    state = {"p": Point({2, 10}), (1, "k"): Slotted(Decimal("0.10")), "on": date(2020, 1, 1)}
    assert codec.encode(plain(state)) == b'{"p":{"x":[2,10]},"1/k":{"x":0.10},"on":"2020-01-01"}'
    assert list(explain_diff({"a": [1, 2, 3]}, {"a": [1, 3]})) == [(("a", 1), 2, "(absent)")]


def test_a_state_without_a_value_is_a_finding(tmp_path):
    projection = (
        "from workbench import Projection\np = Projection('p')\np.on('Paid')(lambda state, event: (x for x in ()))"
    )
    shop.make(tmp_path, {**ONE_TO_ONE, "projections/p.py": projection})
    assert codes(shop.verify(tmp_path)) == ["state-not-comparable"]


@pytest.mark.parametrize("column", ["integer", "numeric(9, 2)", "real", "text"])
def test_a_read_model_is_compared_by_value(tmp_path, database, column):
    with_totals(tmp_path, database, TOTALS, column=column)
    assert passed(shop.replay(tmp_path)).counts["states_compared"] == 2
    sql(database, "UPDATE totals SET cents = 78 WHERE id = 'a'")
    (difference,) = only_finding(shop.replay(tmp_path)).examples[0]["differences"]
    assert difference == {"path": "cents", "left": 77, "right": 78}
    assert passed(shop.replay(tmp_path, Selection(streams=("b",)))).counts["states_compared"] == 1


def test_keys_missing_on_either_side_and_an_empty_oracle(tmp_path, database):
    with_totals(tmp_path, database, {"a": 77, "c": 1})
    assert codes(shop.replay(tmp_path)) == ["missing-in-oracle", "missing-in-replay"]
    sql(database, "DELETE FROM totals")
    assert codes(shop.replay(tmp_path)) == ["nothing-checked"]


def test_a_lagging_read_model_is_compared_at_its_checkpoint(tmp_path, database):
    with_totals(tmp_path, database, {"a": 100, "b": 200}, "checkpoint = 'SELECT 3'")
    report = passed(shop.replay(tmp_path))
    assert (report.counts["states_compared"], report.counts["events_read"]) == (2, 6)


def test_a_query_can_run_elsewhere_and_cannot_write(tmp_path, database):
    make_store(database, PLAIN_LOG)
    oracle = f"[oracles.total]\nstore = '{database}'\nquery = \"%s\""
    shop.make(
        tmp_path, store=tmp_path / "own.jsonl", config=oracle % "SELECT 'a' AS key, 77 AS cents WHERE 'x:y%' LIKE 'x%'"
    )
    assert codes(shop.replay(tmp_path)) == ["missing-in-oracle"]
    shop.make(tmp_path, store=tmp_path / "own.jsonl", config=oracle % "DELETE FROM events RETURNING stream_id AS key")
    with pytest.raises(WorkbenchError, match=r"oracles\.total"):
        shop.replay(tmp_path)
    assert len(shop.dump(database)) == 6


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
    shop.make(tmp_path)
    (tmp_path / "totals.csv").write_bytes(text.encode())
    assert passed(shop.replay(tmp_path, against=tmp_path / "totals.csv")).counts["states_compared"] == 2


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "id,cents\na,77", "column named `key`"),
        ("t.csv", "key\na", "nothing to compare"),
        ("t.csv", "key;cents\na;77,0", "separators"),
        ("t.csv", "key,cents\na,1,077", "t.csv:2: the row has more cells"),
        ("t.csv", "key,cents\na,77\na,77", "two rows for one key"),
        ("t.jsonl", '{"key": "a"}', 't.jsonl:1: each row needs "key" and "state"'),
        ("t.jsonl", '{"projection": "totl", "key": "a", "state": 1}', "Did you mean 'total'"),
    ],
)
def test_an_unclear_oracle_is_an_error_that_names_the_cause(tmp_path, name, text, message):
    shop.make(tmp_path, {**ONE_TO_ONE, name: text})
    with pytest.raises(WorkbenchError, match=message):
        shop.replay(tmp_path, against=tmp_path / name)


@pytest.mark.parametrize("state", [{"cents": True}, {}, {"cents": 77, "other": 1}, {"cents": None}, 77])
def test_a_file_of_states_catches_other_types_and_fields(tmp_path, state):
    shop.make(tmp_path)
    lines = shop.states(tmp_path).splitlines()
    passed(shop.replay(tmp_path, against=tmp_path / "states.jsonl"))
    write(tmp_path, {"states.jsonl": "\n".join([json.dumps({"key": "a", "state": state}), lines[1]])})
    assert codes(shop.replay(tmp_path, against=tmp_path / "states.jsonl")) == ["oracle-mismatch"]


def test_snapshots_are_judged_each_at_its_own_sequence(tmp_path, database):
    pointer = '{ table = "snaps", stream_id = "id", sequence = "at", state = "state" }'
    shop.make(tmp_path, store=database, config=f"[oracles.total]\nsnapshots = true\n[layout]\nsnapshots = [{pointer}]")
    sql(
        database,
        "CREATE TABLE snaps (id text, at integer, state text)",
        """INSERT INTO snaps VALUES ('b', 1, '{"euros": 2}')""",
    )
    assert codes(shop.replay(tmp_path)) == ["nothing-checked"]
    sql(database, """INSERT INTO snaps VALUES ('a', 2, '{"cents": 100}'), ('a', 3, '{"cents": 70}')""")
    counts = passed(shop.replay(tmp_path)).counts
    assert (counts["snapshots_compared"], counts["snapshots_of_another_shape"]) == (2, 1)
    sql(database, """INSERT INTO snaps VALUES ('b', 2, '{"cents": 204}'), ('b', 9, '{"cents": 205}')""")
    found = [(it.code, it.examples[0]["sequence"]) for it in shop.replay(tmp_path).findings]
    assert found == [("snapshot-ahead", 9), ("snapshot-mismatch", 2)]


def test_an_accepted_difference_is_that_one_only_and_goes_stale(tmp_path):
    with_totals(tmp_path, store := str(tmp_path / "events.db"), {"a": 123456, "b": 205})
    assert passed(accepted(tmp_path)).counts["accepted"] == 1
    assert "123456" not in (tmp_path / FILE).read_text()
    assert passed(shop.replay(tmp_path)).counts["differences_accepted"] == 1
    sql(store, "UPDATE totals SET cents = 78 WHERE id = 'a'")
    assert codes(shop.replay(tmp_path)) == ["oracle-mismatch"]
    sql(store, "UPDATE totals SET cents = 77 WHERE id = 'a'")
    assert passed(shop.replay(tmp_path)).counts["accepted_stale"] == 1
    assert accepted(tmp_path).counts["removed"] == 1


def test_accepted_bad_events_are_skipped_and_left_as_they_are(tmp_path, database):
    bad = [event("a", "Paid.v1", {"euros": "secret"}), event("a", "Street.v1", {"street": "alone"})]
    shop.make(tmp_path, RENUMBERING, [*MIXED_LOG, *bad, event("a", "Paid.v1", {"euros": 1})], database)
    assert passed(accepted(tmp_path)).counts["accepted"] == 2
    assert "secret" not in (tmp_path / FILE).read_text()
    assert passed(shop.migrate(tmp_path, offline=True)).counts["events_skipped"] == 2
    assert shop.outline(database)[-3:] == ["10 a#5 Paid.v1", "11 a#6 Street.v1", "12 a#7 Paid.v3"]
    assert passed(shop.verify(tmp_path)).counts["events_skipped"] == 2
    shop.append(database, "a", "Paid.v1", {"euros": "other"})
    assert codes(shop.replay(tmp_path)) == ["invalid-event"]


def test_an_accepted_event_that_the_code_has_learnt_to_read_is_replayed(tmp_path):
    shop.make(tmp_path, events=[event("z", "Took.v1", {"cents": 1.5}), *PLAIN_LOG])
    passed(accepted(tmp_path))
    write(tmp_path, {"schemas/Took/v1.json": {}, "schemas/Refunded/v1.json": {}})
    assert ("-1.5" in shop.states(tmp_path), shop.replay(tmp_path).counts["accepted_stale"]) == (True, 1)


def test_a_crash_in_a_handler_cannot_be_accepted(tmp_path):
    shop.make(tmp_path, {**ONE_TO_ONE, "projections/total.py": ONE_TO_ONE["projections/total.py"].replace("+=", "@=")})
    assert (codes(accepted(tmp_path)), (tmp_path / FILE).exists()) == (["handler-crashed"], False)


def test_explain_shows_each_hop_and_where_the_oracle_is_left(tmp_path):
    with_totals(tmp_path, str(tmp_path / "events.db"), {"a": 100, "b": 205})
    report = explain(shop.load(tmp_path), "a")
    assert report.tables[0].rows[1][1].splitlines() == [
        'Paid.v1 {"euros":1}',
        '-> Paid.v2 {"cents":100}',
        '-> Paid.v3 {"cents":100,"currency":"CHF"}',
        "total: cents (absent) => 100",
    ]
    assert (
        report.notes[0] == "total: cents has production's value "
        "after sequence 2, position 3, and parts from it at sequence 3, position 4."
    )
    with pytest.raises(WorkbenchError, match="no stream"):
        explain(shop.load(tmp_path), "typo")


def odd(base):
    """Return a subclass whose text and sums say nothing about its value."""
    methods = dict.fromkeys(["__str__", "__repr__", "__add__", "__int__", "__float__"], lambda self, *_: self)
    return type("Odd", (base,), methods)


@pytest.mark.parametrize("value", ["text", 7, 1.5, b"\xff", Decimal("1.10"), [1], {"a": 1}], ids=repr)
def test_a_subclass_of_a_builtin_type_counts_by_its_value(value):
    instance = odd(type(value))(value)
    states = [{"a": [it], **({} if isinstance(it, list | dict) else {it: 1, (it,): 2})} for it in (value, instance)]
    assert codec.encode(plain(states[0])) == codec.encode(plain(states[1]))
    assert fingerprint(states[0]) == fingerprint(states[1])
    instance.unit = "EUR"
    assert fingerprint(instance) != fingerprint(value)


@pytest.mark.parametrize("value", [0.1 + 0.2, -0.0, 1e22, 1e-7, 100.0])
def test_a_float_in_a_state_is_written_as_its_repr(value):
    assert codec.encode(plain(value)).decode() == repr(value)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("raise OSError(28, 'No space left on device')", "No space left"),
        ("raise BrokenPipeError(32, 'Broken pipe')", "Broken pipe"),
        ("sqlite3.connect('').executescript('PRAGMA max_page_count = 1; CREATE TABLE t (a)')", "disk is full"),
    ],
)
def test_a_disk_error_in_a_worker_is_an_error(tmp_path, statement, message):
    shop.make(tmp_path, ONE_TO_ONE)
    with Workers(shop.load(tmp_path), 1) as workers, pytest.raises(WorkbenchError, match=message):
        workers.submit(execute, f"import sqlite3; {statement}").result()


def test_a_worker_stubs_a_c_function_that_was_imported_by_name(tmp_path):
    files = {"upcasters/waiting.py": "from time import sleep"}
    shop.make(tmp_path, ONE_TO_ONE | files, config='[stubs]\n"time:sleep" = "mute"')
    code = "with project.guarded(): assert type(__import__('upcasters.waiting').waiting.sleep) is not type(len)"
    with Workers(shop.load(tmp_path), 1) as workers:
        workers.submit(execute, code).result()


def execute(project, code):
    exec(code, {"project": project})
