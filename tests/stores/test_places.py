"""Paths into JSON columns, joins, filters, and payloads that are gzipped or lie in a string."""

import gzip
import json

import builder
import pytest
from stores.sample_stores import HISTORY, create
from stores.test_contract import PROJECT, SPLIT
from support import codes, event, passed, sql, write

from workbench import WorkbenchError

STATES = {"a": 603, "b": 2000, "c": 40}
LAYOUT = """
    [layout]
    table = "log"
    position = "id"
    stream_id = "envelope.head.entity"
    sequence = "envelope.head.n"
    type = "envelope.head.kind"
    version = "envelope.head.v"
    metadata = "envelope.head"
    recorded_at = "envelope.at"
    data = "envelope.body"
    exclude = { "envelope.head.kind" = "$*" }
"""


def envelopes(root, location, body=json.loads):
    def envelope(it, kind="Paid"):
        head = {"entity": it.stream, "n": it.sequence, "kind": kind, "v": str(it.version)}
        return {"head": head, "body": body(it.data), "at": it.time, "trace": f"t{it.position}"}

    rows = [(it.position, envelope(it)) for it in HISTORY] + [(99, envelope(HISTORY[0], "$note"))]
    if location.endswith(".jsonl"):
        write(root, {location: "".join(json.dumps({"id": id, "envelope": it}) + "\n" for id, it in rows)})
    else:
        create(location, "log", "id bigint PRIMARY KEY, envelope jsonb", [(id, json.dumps(it)) for id, it in rows])
    write(root, {**PROJECT, "workbench.toml": f"store = '{location}'\n{LAYOUT}"})


def stored(location):
    return [json.loads(it) for (it,) in sql(location, "SELECT CAST(envelope AS text) FROM log ORDER BY id")]


@pytest.mark.parametrize("body", [json.loads, str], ids=["object", "string"])
def test_all_parts_in_one_column_are_migrated_in_their_places(tmp_path, every_engine, body):
    envelopes(tmp_path, every_engine, body)
    before = stored(every_engine)
    assert builder.states_by_key(tmp_path) == STATES
    assert passed(builder.migrate(tmp_path)).counts["events_left_out"] == 1
    after = stored(every_engine)[1]
    assert type(after["body"]) is type(before[1]["body"])
    assert after | {"body": None} == before[1] | {"body": None, "head": before[1]["head"] | {"v": "2"}}
    assert builder.states_by_key(tmp_path) == STATES
    passed(builder.rollback(tmp_path))
    assert stored(every_engine) == before


@pytest.mark.parametrize("name", ["log.db", "log.jsonl"])
def test_a_copy_keeps_the_rest_of_an_envelope(tmp_path, name):
    envelopes(tmp_path, str(tmp_path / name))
    assert builder.states_by_key(tmp_path) == STATES
    passed(builder.copy(tmp_path, tmp_path / "new.jsonl", upcast=True))
    text = (tmp_path / "new.jsonl").read_text()
    assert ('"trace":"t90"' in text, "euros" in text) == (True, False)


def test_a_sequence_inside_json_is_not_renumbered(tmp_path):
    envelopes(tmp_path, str(tmp_path / "log.db"))
    write(tmp_path, {"upcasters/cents.py": SPLIT})
    passed(builder.verify(tmp_path))
    assert codes(builder.migrate(tmp_path, offline=True)) == ["layout-not-rewritable"]


def test_a_step_may_not_take_away_the_streams_id(tmp_path):
    files = PROJECT | {"upcasters/cents.py": PROJECT["upcasters/cents.py"].replace(", **data", "")}
    log = [event("x", "Paid.v1", {"euros": 1, "owner": "a"})]
    builder.make(tmp_path, files, log, config="[layout]\nstream_id = 'data.owner'")
    assert codes(builder.verify(tmp_path)) == ["changes-envelope"]


@pytest.mark.parametrize("wrap", [gzip.compress, lambda it: json.dumps(it.decode()).encode()], ids=["gzip", "string"])
def test_a_wrapped_payload_is_written_back_wrapped(tmp_path, every_engine, wrap):
    rows = [(it.position, it.stream, it.sequence, "Paid", it.version, it.data.encode()) for it in HISTORY]
    rows[0] = (*rows[0][:-1], wrap(rows[0][-1]))
    columns = "position bigint PRIMARY KEY, stream_id text, sequence int, type text, version int, data bytea"
    create(every_engine, "events", columns, rows)
    write(tmp_path, {**PROJECT, "workbench.toml": f"store = '{every_engine}'"})
    passed(builder.migrate(tmp_path))
    assert builder.states_by_key(tmp_path) == STATES
    first, second = (
        bytes(it) for (it,) in sql(every_engine, "SELECT data FROM events WHERE position < 3 ORDER BY position")
    )
    assert (first[:1], second[:1]) == (rows[0][-1][:1], b"{")


def test_payloads_that_are_all_text_are_not_a_pass(tmp_path):
    builder.make(tmp_path, {"schemas/Paid/v1.json": {"type": "string"}}, [event("a", "Paid.v1", '"CgNhYmM="')])
    for command in (builder.inspect, builder.init, builder.replay, builder.verify):
        assert codes(command(tmp_path)) == ["nothing-checked"]


def test_no_version_can_be_a_version_of_its_own(tmp_path):
    files = {name.replace("v1", "v0").replace("v2", "v1"): it for name, it in PROJECT.items()}
    files["upcasters/cents.py"] = PROJECT["upcasters/cents.py"].replace("v1", "v0").replace("v2", "v1")
    log = [event("a", "Paid", {"euros": 1}), event("a", "Paid.v1", {"cents": 2}), event("a", "Other", {})]
    builder.make(tmp_path, files, log, config="[layout]\ndefault_version = 0")
    assert [it["kind"] for it in builder.inspect(tmp_path).details["kinds"]] == ["Other.v0", "Paid.v0", "Paid.v1"]
    assert builder.states_by_key(tmp_path) == {"a": 102}


@pytest.mark.parametrize(
    ("names", "says"), [([(1, "a"), (1, "b")], "several rows with one id"), ([(2, "a")], "have no `names.name`")]
)
def test_a_join_must_give_each_event_one_row(tmp_path, names, says):
    layout = "[layout]\nstream_id = 'names.name'\njoins = [{ table = 'names', on = { id = 'stream_id' } }]"
    store = builder.make(tmp_path, PROJECT, [event("1", "Paid.v2", {"cents": 1})], config=layout)
    create(store, "names", "id int, name text", names)
    with pytest.raises(WorkbenchError, match=says):
        builder.replay(tmp_path)
