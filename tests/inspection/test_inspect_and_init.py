"""`wb inspect` and `wb init`."""

import json
import tomllib
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stores import specimens
from stores.helpers import HERE, codes, project
from support import closed, event, make_store, sql, wb, write

from workbench import WorkbenchError
from workbench.inspection.init import init
from workbench.inspection.inspection import inspect
from workbench.json_values import codec
from workbench.migration.verify import verify
from workbench.replay.replay import replay
from workbench.reports import render
from workbench.schemas.inference import Outline, skeleton
from workbench.schemas.schema import Schema


def stored(folder, events):
    return project(folder, make_store(folder / "events.db", events))


def schema_texts(folder):
    return {str(file.relative_to(folder / "schemas")): file.read_text() for file in folder.glob("schemas/*/*")}


def test_each_version_has_its_count_size_and_times(tmp_path, database):
    specimens.default(database)
    report = inspect(project(tmp_path, database))
    assert report.ok  # though positions have gaps
    old, new = report.details["kinds"]
    assert (old["kind"], old["count"], old["first"]) == ("Paid.v1", 3, "2024-01-31T23:30:00+00:00")
    assert (old["last"], new["last"]) == ("2024-04-01T08:00:00+00:00", "2024-03-01T08:00:00+00:00")  # still written
    assert new["bytes"] == sum(len(fact.data) for fact in specimens.HISTORY if fact.version == 2)
    assert report.details["timeline"][0] == {"month": "2024-01", "kind": "Paid.v1", "count": 1}


def test_holes_and_unreadable_rows_are_findings(tmp_path):
    events = [event("a", "T.v1", {}), event("a", "T.v1", {}, sequence=5), event("b", "T.v1", {}, sequence=2)]
    events += [event("c", "T.v1", text) for text in ("{secret", "", "[" * 200 + "]" * 200)]
    report = inspect(stored(tmp_path, [*events, event("d", "T.v1", {}, recorded_at="soon")]))
    assert (report.counts["sequence_holes"], report.counts["events_unreadable"]) == (2, 3)
    assert [(it.code, it.count) for it in report.findings] == [("sequence-hole", 2), *[("unreadable-payload", 1)] * 4]
    assert "secret" not in render(report, "json")


def test_shapes_differ_by_fields_and_types_only(tmp_path):
    same = [{"price": 1, "tags": [], "to": None}, {"price": 1.5, "tags": [{"x": 1}], "to": {"city": "Ulm"}}]
    others = [{**same[1], "price": "1"}, {**same[1], "vat": 1}]
    (kind,) = inspect(stored(tmp_path, [event("s", "T.v1", it) for it in same + others])).details["kinds"]
    assert [shape["count"] for shape in kind["shapes"]] == [2, 1, 1]
    assert "price (string)" in kind["shapes"][1]["fields"]


def test_a_project_learns_what_is_left_to_upcast(tmp_path):
    steps = "from workbench import rename\nsteps = [rename(f'T.v{n}', to=f'T.v{n + 1}') for n in (1, 2)]"
    write(tmp_path, {"upcasters/t.py": steps, **{f"schemas/T/v{version}.json": {} for version in (1, 2, 3)}})
    report = inspect(stored(tmp_path, [event("s", f"T.v{version}", {}) for version in (2, 2, 3, 4)]))
    assert (report.counts["events_to_upcast"], codes(report)) == (2, ["unknown-version"])
    assert [row[0] for row in report.tables[-1].rows] == ["T.v1 -> T.v2"]


def test_a_payload_that_fits_two_versions_is_a_finding(tmp_path):
    step = "from workbench import upcast\nstep = upcast('T.v1', to='T.v2')(lambda data: {'n': data['n'] * 100})"
    schemas = {f"schemas/T/v{version}.json": closed(n="integer") for version in (1, 2)}
    write(tmp_path, {"workbench.toml": 'layout.version = ""', "upcasters/t.py": step, **schemas})
    shapeless = stored(tmp_path, [event("s", "T", {"n": 0}), event("t", "T", {"n": 1})])
    for report in (inspect(shapeless), replay(shapeless, pool=HERE)):
        assert [(it.code, it.count) for it in report.findings] == [("ambiguous-version", 1)]


def test_an_empty_store_is_no_pass(tmp_path):
    empty = stored(tmp_path, [])
    assert codes(inspect(empty)) == codes(init(empty)) == ["nothing-checked"]
    assert [file.name for file in tmp_path.iterdir()] == ["events.db"]


def test_an_unknown_table_gets_a_proposal_that_works(tmp_path, database):
    columns = "uuid uuid PRIMARY KEY, tenant_id text, aggregate_id text, version int, event_type text, payload jsonb"
    rows = [(it.id, it.stream, "same", it.sequence, "Paid", '{"n": 1}', it.time) for it in specimens.HISTORY]
    specimens.create(database, "history", f"{columns}, created_at timestamptz", rows)
    sql(database, "CREATE TABLE users (id int, name text)")
    report = inspect(project(tmp_path, database))
    assert (report.ok, report.counts["streams"]) == (True, 3)
    layout = tomllib.loads(report.notes[-1].partition("\n")[2])["layout"]
    assert (layout["stream_id"], layout["sequence"]) == (["tenant_id", "aggregate_id"], "version")

    assert init(project(tmp_path, database)).ok
    assert project(tmp_path).config.layout == layout
    assert verify(project(tmp_path), pool=HERE).ok
    sql(database, "DROP TABLE history")
    (tmp_path / "workbench.toml").unlink()
    with pytest.raises(WorkbenchError, match="Nothing there looks like"):
        inspect(project(tmp_path, database))


def test_a_log_with_other_keys_gets_a_proposal(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"aggregateId": "a", "eventType": "Paid", "payload": {"n": 1}}\n')
    assert init(project(tmp_path, tmp_path / "log.jsonl")).ok
    assert project(tmp_path).config.layout == {"data": "payload", "type": "eventType", "stream_id": "aggregateId"}
    assert replay(project(tmp_path), pool=HERE).ok


NAMES = ["alice", "bob", "carol", "dave", "erin", "frank"]


@pytest.mark.parametrize(
    "payload",
    [
        lambda n: {"note": f"canary {n}", "kind": "canary", "nested": [{"amount": 987654}]},
        lambda n: {"by_mail": {f"canary{n}@example.org": {"seen": True}}},
        lambda n: {"by_id": {f"canary-{n:04}": 1, "canary": 2} if n == 7 else {f"canary-{n:04}": 1}},
        lambda n: {"by_name": {f"canary_{NAMES[n % 6]}": n}},
        lambda n: {"by_name": {"Jane Canary": n}},
        lambda n: {f"canary{n}@example.org": 1, "total": 1},
        lambda n: {"many": {f"canary_{chr(97 + n % 26)}{chr(97 + n // 26)}{tail}": [n] for tail in "abc"}},
    ],
)
def test_no_stored_value_reaches_a_schema_or_a_report(tmp_path, payload):
    events = stored(tmp_path, [event(f"s{n}", "T.v1", payload(n)) for n in range(600)])
    text = "".join(render(report, "json") for report in (inspect(events), init(events)))
    text += "".join(schema_texts(tmp_path).values())
    assert "canary" not in text.lower() and "987654" not in text
    assert replay(project(tmp_path), pool=HERE).ok


KEYS = st.sampled_from(["a", "b", "c", "d", "x@y.z", "12", "*", "", "_type_", "_data_"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
TEXTS = st.sampled_from(["tag", "1.5", "2024-02-30", "2024-01-01T00:00:00Z", "0" * 32])
TAGGED = st.fixed_dictionaries({"_type_": TEXTS, "_data_": TEXTS})
JSON = st.recursive(
    SCALARS | TEXTS | TAGGED, lambda it: st.lists(it, max_size=3) | st.dictionaries(KEYS, it), max_leaves=8
)


@settings(max_examples=300)
@given(st.lists(JSON, min_size=1, max_size=5))
def test_every_payload_is_valid_for_its_inferred_schema(payloads):
    texts, outline = [json.dumps(payload).encode() for payload in payloads], Outline()
    for text in texts:
        outline.add(skeleton(codec.decode(text)))
    schema = Schema(outline.settled().schema())
    assert all(map(schema.is_valid, texts))


def test_any_type_gets_one_folder_inside_the_schemas(tmp_path):
    types = ["../../up", "a/b", ".hidden", "x: 100%41?", "jsonschema", "Ünï code."]
    assert init(stored(tmp_path, [event(type, f"{type}.v1", {}) for type in types])).ok
    assert len(schema_texts(tmp_path)) == len(types)
    assert sorted(kind.type for kind in project(tmp_path).catalog) == sorted(types)


def test_init_changes_no_file_and_adds_what_is_missing(tmp_path):
    mine = {"workbench.toml": "# mine\n", "schemas/T/1.yaml": "type: object\n"}
    write(tmp_path, mine)
    events = stored(tmp_path, [event("s", "T", {}), event("s", "T.v2", {"n": 1})])
    assert init(events).counts["schemas_written"] == 1
    assert init(project(tmp_path, tmp_path / "events.db")).counts["schemas_written"] == 0
    assert {name: (tmp_path / name).read_text() for name in mine} == mine
    assert sorted(schema_texts(tmp_path)) == ["T/1.yaml", "T/v2.json"]


def test_a_step_may_add_null_to_a_schema_but_no_field(tmp_path):
    step = "from workbench import upcast\nstep = upcast('T.v1', to='T.v2')(lambda data: {'mail': None, **data})"
    write(tmp_path, {"upcasters/t.py": step})
    init(stored(tmp_path, [event("a", "T.v1", {}), event("b", "T.v1", {"fax": 1}), event("c", "T.v2", {"mail": ""})]))
    (finding,) = replay(project(tmp_path), pool=HERE).findings
    assert (finding.code, [it["stream_id"] for it in finding.examples]) == ("invalid-output", ["b"])


@pytest.mark.parametrize("form", ["postgresql://postgres:s3cr%40t@{}", "postgres://postgres@{}?password=s3cr%40t"])
def test_the_password_stays_out(tmp_path, postgres, form):
    specimens.default(postgres)
    outcome = wb(tmp_path, "init", "--store", form.format(postgres.partition("@")[2]))
    assert outcome.status == 0
    assert "s3cr" not in outcome.text + (tmp_path / "workbench.toml").read_text()
    assert inspect(project(tmp_path)).counts["events_read"] == 5


def test_memory_does_not_grow_with_the_events(tmp_path):
    def peak(count):
        name = lambda n: "".join(chr(97 + int(digit)) for digit in str(n))  # noqa: E731
        events = (event(f"s{n}", "T.v1", {"by_name": {name(n): 1}}) for n in range(count))
        store = project(tmp_path, make_store(tmp_path / f"{count}.db", events))
        tracemalloc.start()
        try:
            assert inspect(store).counts["events_read"] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3_000) + 100_000 > peak(9_000)
