"""The reader is right about order and odd rows, alike on every engine and in every command."""

import json
import tracemalloc

import builder
import pytest
from support import codes, event, make_store, only_finding, passed, sql, write

from workbench import WorkbenchError
from workbench.events import instant
from workbench.replay.reader import Reader

TURNS = {
    "schemas/Turned/v1.json": {"type": ["object", "null"]},
    "projections/turns.py": """
        from workbench import Projection
        turns, log = Projection("turns", initial=list), Projection("log", initial=list, key=lambda event: "all")
        for each in (turns, log):
            each.on("Turned")(lambda state, event: [*state, event.data and event.data["to"]])
    """,
}


def table(root, store, columns, rows, layout=""):
    """A table of events `Turned`, whose payloads count up in the order of `rows`. They are inserted last first."""
    values = [", ".join("NULL" if it is None else repr(it) for it in row) for row in rows]
    values = [f"""({row}, 'Turned', 1, '{{"to": {number}}}')""" for number, row in enumerate(values, 1)]
    sql(
        store,
        f"CREATE TABLE events ({columns}, type text, version integer, data text)",
        f"INSERT INTO events VALUES {', '.join(reversed(values))}",
    )
    write(root, {**TURNS, "workbench.toml": f"store = '{store}'\n[layout]\n{layout}"})


def log_file(root, lines, layout=""):
    text = "".join(json.dumps({"stream_id": "a", "type": "Turned", **line}) + "\n" for line in lines)
    write(root, {**TURNS, "log.jsonl": text, "workbench.toml": f"store = 'log.jsonl'\n[layout]\n{layout}"})


def in_every_command(root, expected):
    assert builder.states_by_key(root) == expected
    passed(builder.verify(root))
    for name, upcast in (("plain.db", False), ("upcast.jsonl", True)):
        passed(builder.copy(root, root / name, upcast=upcast))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("WB_STORE", str(root / name))
            (root / "workbench.toml").rename(root / "aside")
            assert builder.states_by_key(root) == expected
            (root / "aside").rename(root / "workbench.toml")


@pytest.mark.parametrize(
    "sequences", [(None, None, 3, 4), (None, None, 1, 2), (1, 2, None, None), (1, None, 3, None), (None,) * 4], ids=str
)
def test_an_event_without_a_sequence_keeps_its_place_in_the_log(tmp_path, database, sequences):
    rows = [(position, "a", sequence) for position, sequence in enumerate(sequences, 1)]
    table(tmp_path, database, "position bigint PRIMARY KEY, stream_id text, sequence integer", rows)
    in_every_command(tmp_path, {"a": [1, 2, 3, 4], "all": [1, 2, 3, 4]})


def test_a_stream_follows_its_sequences_where_its_positions_disagree(tmp_path, database):
    rows = [(1, "b", None), (3, "a", 1), (2, "a", 2), (4, "b", None)]
    table(tmp_path, database, "position bigint PRIMARY KEY, stream_id text, sequence integer", rows)
    assert builder.states_by_key(tmp_path) == {"a": [2, 3], "b": [1, 4], "all": [1, 2, 3, 4]}


@pytest.mark.parametrize(
    "values",
    [
        ["2024-01-01T13:00:00+02:00", "2024-01-01T11:30:00Z", "2024-01-01 11:30:00.5", "2024-01-01T07:00:00-05:00"],
        [f"2024-01-01T10:00:00.000000{it}Z" for it in ("", "1", "25", "300")],
        ["9", "10", "99", "100"],
        [f"1700000000.000000{it}" for it in ("0", "1", "25", "300")],
        ["B", "Z", "a", "é"],
    ],
    ids=["times", "nanoseconds", "numbers", "long numbers", "text"],
)
def test_text_that_orders_the_log_is_compared_by_value(tmp_path, database, values):
    table(tmp_path, database, "at text, stream_id text", [(value, "a") for value in values], "order = 'at'")
    in_every_command(tmp_path, {"a": [1, 2, 3, 4], "all": [1, 2, 3, 4]})


@pytest.mark.parametrize(
    ("values", "says"),
    [
        (["31/01/2024 10:00", "01/02/2024 10:00"], "not a time"),
        (["31-DEC-23", "01-JAN-24"], "not a time"),
        (["1700-9", "1700-10"], "different lengths"),
        (["2024-01-01T10:00:00Z", "soon"], "not a time"),
        (["2024-01-01T10:00:00Z", None], "is null"),
        (["2024-01-01T10:00:00Z", "2024-01-01T11:00:00+01:00"], "order is not known"),
    ],
)
def test_an_order_that_cannot_be_known_is_refused(tmp_path, database, values, says):
    table(tmp_path, database, "at text, stream_id text", [(value, "a") for value in values], "order = 'at'")
    with pytest.raises(WorkbenchError, match=says):
        builder.inspect(tmp_path)


def test_a_sequence_that_is_text_is_refused(tmp_path):
    columns = "position integer PRIMARY KEY, stream_id text, sequence integer"
    table(tmp_path, str(tmp_path / "events.db"), columns, [(1, "a", ""), (2, "a", 2)])
    with pytest.raises(WorkbenchError, match="whole numbers"):
        builder.replay(tmp_path)


@pytest.mark.parametrize("key", ["position", "sequence", "recorded_at"])
def test_an_export_may_run_newest_first(tmp_path, key):
    value = {"recorded_at": "2024-01-0{}T10:00:00Z".format}.get(key, int)
    log_file(tmp_path, [{key: value(number), "data": {"to": number}} for number in (3, 2, 1)])
    in_every_command(tmp_path, {"a": [1, 2, 3], "all": [1, 2, 3]})


def test_an_export_whose_direction_is_unclear_is_refused_until_it_is_given(tmp_path):
    lines = [{"recorded_at": f"2024-01-0{day}T10:00:00Z", "data": {"to": day}} for day in (4, 3, 5, 1)]
    log_file(tmp_path, lines)
    with pytest.raises(WorkbenchError, match="run backwards"):
        builder.replay(tmp_path)
    for order, expected in (('["recorded_at", "position"]', [1, 3, 4, 5]), ('"position"', [4, 3, 5, 1])):
        log_file(tmp_path, lines, f"order = {order}")
        assert builder.states_by_key(tmp_path, "turns") == {"a": expected}


@pytest.mark.parametrize(
    "events",
    [[("b", 9), ("b", 9), ("a", 1), ("a", 1)], [("a", 0.5), ("a", 0.25)], [("a", 9e4), ("a", 9e4 + 1), ("a", 0)]],
    ids=["newest stream first", "one small step back", "newest page first"],
)
def test_an_export_that_may_run_either_way_is_refused(tmp_path, events):
    log_file(tmp_path, [{"stream_id": id, "recorded_at": 1700000000 + time, "data": {"to": 1}} for id, time in events])
    with pytest.raises(WorkbenchError, match="run backwards"):
        builder.replay(tmp_path)


def test_ties_in_an_export_that_runs_newest_first_are_read_from_its_end(tmp_path):
    lines = [{"recorded_at": 1700000000 + time, "data": {"to": to}} for time, to in ((9, 4), (5, 3), (5, 2), (0, 1))]
    log_file(tmp_path, lines, 'order = ["recorded_at", "position"]')
    assert builder.states_by_key(tmp_path, "turns") == {"a": [1, 2, 3, 4]}


def test_clocks_that_differ_a_little_leave_an_export_as_it_is(tmp_path):
    log_file(tmp_path, [{"recorded_at": 1700000000 + time, "data": {"to": time}} for time in (1, 3, 2, 4)])
    assert builder.states_by_key(tmp_path, "turns") == {"a": [1, 3, 2, 4]}


@pytest.mark.parametrize("url", ["postgresql:/u:Secret@h/d", "u:Secret@h:5432", "postgresql://h/d?password=a&Secret"])
def test_a_mistyped_url_does_not_show_its_password(tmp_path, url):
    builder.make(tmp_path)
    with pytest.raises(WorkbenchError, match="URL") as raised:
        builder.copy(tmp_path, url)
    assert "Secret" not in str(raised.value)


@pytest.mark.parametrize("wrap", [str, lambda it: [it], lambda it: {"body": it}], ids=["text", "list", "object"])
def test_a_payload_of_the_wrong_shape_does_not_show_its_personal_values(tmp_path, wrap):
    schema = {"type": "object", "required": ["email"], "properties": {"email": {"x-personal": True}}}
    builder.make(
        tmp_path, {"schemas/Joined/v1.json": schema}, [event("a", "Joined.v1", json.dumps(wrap({"email": "Secret"})))]
    )
    reports = builder.replay(tmp_path, show_values=True), builder.explain(tmp_path, "a")
    assert codes(reports[0]) == ["invalid-event"]
    assert "Secret" not in repr([(it, list(it.findings)) for it in reports])


def test_an_event_with_no_body_is_null(tmp_path, database):
    table(tmp_path, database, "position bigint PRIMARY KEY, stream_id text", [(1, "a"), (2, "a")])
    sql(database, "UPDATE events SET data = NULL WHERE position = 2")
    in_every_command(tmp_path, {"a": [1, None], "all": [1, None]})
    assert codes(builder.inspect(tmp_path)) == []
    write(tmp_path, {"schemas/Turned/v1.json": {"type": "object"}})
    assert "has no body" in only_finding(builder.replay(tmp_path)).message


def test_a_step_gives_a_body_to_an_event_without_one_and_a_rollback_takes_it_away(tmp_path, database):
    table(tmp_path, database, "position bigint PRIMARY KEY, stream_id text", [(1, "a")])
    sql(database, "UPDATE events SET data = NULL")
    step = "from workbench import upcast\nstep = upcast('Turned.v1', to='Turned.v2')(lambda data: {'to': 0})"
    write(tmp_path, {"schemas/Turned/v2.json": {"type": "object"}, "upcasters/body.py": step})
    passed(builder.migrate(tmp_path))
    assert sql(database, "SELECT data FROM events") == [('{"to":0}',)]
    passed(builder.rollback(tmp_path))
    assert sql(database, "SELECT data FROM events") == [(None,)]


def test_a_line_may_lack_its_payload_but_not_every_line_under_another_key(tmp_path):
    log_file(tmp_path, [{}, {"data": {"to": 2}}])
    assert builder.states_by_key(tmp_path, "turns") == {"a": [None, 2]}
    log_file(tmp_path, [{"date": {"to": 2}}])
    with pytest.raises(WorkbenchError, match=r"no line has `data`\. Did you mean 'date'"):
        builder.replay(tmp_path)


@pytest.mark.parametrize(
    ("number", "says"),
    [("9" * 5000, "4,300 digits"), ("1e99999999", "exponent"), ("-Infinity", "Infinity"), ("NaN", "NaN")],
)
def test_a_number_that_python_cannot_hold_is_the_same_finding_in_every_command(tmp_path, database, number, says):
    table(tmp_path, database, "position bigint PRIMARY KEY, stream_id text", [(1, "a"), (2, "b")])
    sql(database, f"""UPDATE events SET data = '{{"to": {number}}}' WHERE position = 2""")
    (tmp_path / "projections/turns.py").unlink()
    for report in (builder.inspect(tmp_path), builder.replay(tmp_path), builder.verify(tmp_path)):
        finding = only_finding(report)
        assert (finding.code, finding.examples[0]["position"]) == ("unreadable-payload", 2)
        assert says in finding.message


@pytest.mark.parametrize(
    "stored",
    [
        1709287200,
        1709287200.0,
        "1709287200",
        "1709287200000",
        1709287200_000_000,
        "1709287200000000000",
        b"2024-03-01T10:00:00Z",
        " 2024-03-01 10:00:00 UTC",
        "2024-03-01 11:00:00 +0100 CET",
        "2024-03-01T11:00:00+01:00[Europe/Berlin]",
        "2024-03-01T10:00:00.000000000Z",
    ],
    ids=repr,
)
def test_a_time_is_read_however_it_is_stored(stored):
    assert instant(stored).isoformat() == "2024-03-01T10:00:00+00:00"


@pytest.mark.parametrize("stored", ["01/03/2024", "never", 1e30, b"\xff", "0001-01-01T00:00:00+05:00"], ids=repr)
def test_what_is_not_a_time_is_a_value_error(stored):
    with pytest.raises(ValueError):
        instant(stored)


def test_inspect_counts_every_spelling_of_a_version(tmp_path):
    store = str(tmp_path / "events.db")
    table(tmp_path, store, "position integer PRIMARY KEY, stream_id text", [(number, "a") for number in range(4)])
    sql(store, "UPDATE events SET version = CASE position WHEN 0 THEN NULL WHEN 1 THEN '' WHEN 2 THEN 'v1' ELSE 1 END")
    assert [row[:2] for row in builder.inspect(tmp_path).tables[0].rows] == [["Turned.v1", 4]]


def test_large_payloads_after_small_ones_are_not_held_together(tmp_path, database):
    small = [event(f"a{number:04}", "Turned.v1", {}) for number in range(600)]
    make_store(database, small + [event(f"b{number}", "Turned.v1", {"to": "x" * 2**19}) for number in range(100)])
    write(tmp_path, {**TURNS, "workbench.toml": f"store = '{database}'"})
    project = builder.load(tmp_path)
    with project.open_store() as source:
        events = Reader(project, source).events()
        tracemalloc.start()
        try:
            assert sum(len(stored.row.data) for stored in events) > 50 * 2**20
            assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
        finally:
            tracemalloc.stop()
