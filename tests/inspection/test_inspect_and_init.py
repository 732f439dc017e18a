"""`wb inspect` and `wb init`."""

import re
import tomllib
import tracemalloc

import builder
import msgspec
import pytest
from stores import sample_stores
from support import closed, codes, event, make_store, sql, wb, write

from workbench import WorkbenchError
from workbench.reports import render
from workbench.settings import LayoutSettings


def stored(folder, events):
    return builder.load(folder, make_store(folder / "events.db", events))


def schema_texts(folder):
    return {file.relative_to(folder / "schemas").as_posix(): file.read_text() for file in folder.glob("schemas/*/*")}


def test_each_version_has_its_count_size_and_times(tmp_path, database):
    sample_stores.default(database)
    report = builder.inspect(builder.load(tmp_path, database))
    assert report.ok  # though positions have gaps
    old, new = report.details["kinds"]
    assert (old["kind"], old["count"], old["first"]) == ("Paid.v1", 3, "2024-01-31T23:30:00+00:00")
    assert (old["last"], new["last"]) == ("2024-04-01T08:00:00+00:00", "2024-03-01T08:00:00+00:00")  # still written
    assert new["bytes"] == sum(len(fact.data) for fact in sample_stores.HISTORY if fact.version == 2)
    assert report.details["timeline"][0] == {"month": "2024-01", "kind": "Paid.v1", "count": 1}


def test_holes_and_unreadable_rows_are_findings(tmp_path):
    events = [event("a", "T.v1", {}), event("a", "T.v1", {}, sequence=5), event("b", "T.v1", {}, sequence=2)]
    events += [event("c", "T.v1", text) for text in ("{secret", "", "[" * 200 + "]" * 200)]
    report = builder.inspect(stored(tmp_path, [*events, event("d", "T.v1", {}, recorded_at="soon")]))
    assert (report.counts["sequence_holes"], report.counts["events_unreadable"]) == (2, 3)
    assert [(it.code, it.count) for it in report.findings] == [("sequence-hole", 2), *[("unreadable-payload", 1)] * 4]
    assert "secret" not in render(report, "json")


def test_shapes_differ_by_fields_and_types_only(tmp_path):
    same = [{"price": 1, "tags": [], "to": None}, {"price": 1.5, "tags": [{"x": 1}], "to": {"city": "Ulm"}}]
    others = [{**same[1], "price": "1"}, {**same[1], "vat": 1}]
    (kind,) = builder.inspect(stored(tmp_path, [event("s", "T.v1", it) for it in same + others])).details["kinds"]
    assert [shape["count"] for shape in kind["shapes"]] == [2, 1, 1]
    assert "price (string)" in kind["shapes"][1]["fields"]


def test_a_project_learns_what_is_left_to_upcast(tmp_path):
    steps = "from workbench import rename\nsteps = [rename(f'T.v{n}', to=f'T.v{n + 1}') for n in (1, 2)]"
    write(tmp_path, {"upcasters/t.py": steps, **{f"schemas/T/v{version}.json": {} for version in (1, 2, 3)}})
    report = builder.inspect(stored(tmp_path, [event("s", f"T.v{version}", {}) for version in (2, 2, 3, 4)]))
    assert (report.counts["events_to_upcast"], codes(report)) == (2, ["unknown-version"])
    assert [row[0] for row in report.tables[-1].rows] == ["T.v1 -> T.v2"]


def test_a_payload_that_fits_two_versions_is_a_finding(tmp_path):
    step = "from workbench import upcast\nstep = upcast('T.v1', to='T.v2')(lambda data: {'n': data['n'] * 100})"
    schemas = {f"schemas/T/v{version}.json": closed(n="integer") for version in (1, 2)}
    write(tmp_path, {"workbench.toml": 'layout.version = ""', "upcasters/t.py": step, **schemas})
    shapeless = stored(tmp_path, [event("s", "T", {"n": 0}), event("t", "T", {"n": 1})])
    for report in (builder.inspect(shapeless), builder.replay(shapeless)):
        assert [(it.code, it.count) for it in report.findings] == [("ambiguous-version", 1)]


def test_an_empty_store_is_no_pass(tmp_path):
    empty = stored(tmp_path, [])
    assert codes(builder.inspect(empty)) == codes(builder.init(empty)) == ["nothing-checked"]
    assert [file.name for file in tmp_path.iterdir()] == ["events.db"]


def test_an_unknown_table_gets_a_proposal_that_works(tmp_path, database):
    columns = "uuid uuid PRIMARY KEY, tenant_id text, aggregate_id text, version int, event_type text, payload jsonb"
    rows = [(it.id, it.stream, "same", it.sequence, "Paid", '{"n": 1}', it.time) for it in sample_stores.HISTORY]
    sample_stores.create(database, "history", f"{columns}, created_at timestamptz", rows)
    sql(database, "CREATE TABLE users (id int, name text)")
    report = builder.inspect(builder.load(tmp_path, database))
    assert (report.ok, report.counts["streams"]) == (True, 3)
    layout = tomllib.loads(report.notes[-1].partition("\n")[2])["layout"]
    assert (layout["stream_id"], layout["sequence"]) == (["tenant_id", "aggregate_id"], "version")

    assert builder.init(builder.load(tmp_path, database)).ok
    assert builder.load(tmp_path).config.layout == msgspec.convert(layout, LayoutSettings)
    assert builder.verify(tmp_path).ok
    sql(database, "DROP TABLE history")
    (tmp_path / "workbench.toml").unlink()
    with pytest.raises(WorkbenchError, match="Nothing there looks like"):
        builder.inspect(builder.load(tmp_path, database))


JOURNAL = {"table": "journal", "data": "doc", "type": "what", "stream_id": "pet", "position": "pos", "sequence": "rev"}


def make_journal(store, pet="text", more=""):
    """No name in this table says what its column is for. `who` has as few values as the type has."""
    columns = f"pos int PRIMARY KEY, who text, pet {pet}, rev int, what text, doc jsonb, seen timestamptz"
    sql(store, f"CREATE TABLE journal ({columns}{more}, UNIQUE (pet, rev))")
    events = [("Born", '{"kg": 1}'), ("Fed", '{"grams": 5}')]
    for index, (type, data) in enumerate(events * 2):
        values = f"{index + 1}, 'vet{index // 2}', '{index // 2 + 7}', {index % 2 + 1}, '{type}', '{data}'"
        sql(
            store, f"INSERT INTO journal (pos, who, pet, rev, what, doc, seen) VALUES ({values}, '2024-01-31 10:00:00')"
        )


def paste(advice, file):
    """Put each indented block where the line before it says."""
    for heading, block in re.findall(r"^(\S.*):\n((?:  .*\n?)+)", advice, re.MULTILINE):
        text = file.read_text() if file.exists() else ""
        file.write_text(f"{block}\n{text}" if heading.startswith("At the top") else f"{text}\n{block}")


@pytest.mark.parametrize("pet", ["text", "int"])
def test_rows_and_keys_tell_what_names_do_not(tmp_path, database, pet):
    make_journal(database, pet)
    report = builder.init(builder.load(tmp_path, database))
    assert "is a guess" in report.notes[0]
    assert builder.load(tmp_path).config.layout.given == JOURNAL | {"recorded_at": "seen", "version": ""}


def test_a_type_that_lies_only_in_the_metadata_is_proposed(tmp_path, database):
    columns = "n int PRIMARY KEY, batch text, aggregate_id text, nr int, data text, metadata text"
    sql(database, f"CREATE TABLE flow ({columns}, UNIQUE (aggregate_id, nr))")
    for n, type in enumerate(["Born", "Fed"], 1):
        metadata = f'{{"event_name": "{type}", "event_version": "1", "timestamp": "2024-01-31T10:00:00Z"}}'
        sql(database, f"INSERT INTO flow VALUES ({n}, 'b', 'pet', {n}, '{{}}', '{metadata}')")
    assert builder.init(builder.load(tmp_path, database)).counts["schemas_written"] == 2
    given = builder.load(tmp_path).config.layout.given
    assert [given[part] for part in ("type", "version", "recorded_at")] == [
        "metadata.event_name",
        "metadata.event_version",
        "metadata.timestamp",
    ]


def test_an_unclear_table_gets_a_whole_layout_to_paste(tmp_path):
    store = str(tmp_path / "e.db")
    make_journal(store, more=", gen int DEFAULT 1")
    with pytest.raises(WorkbenchError, match=r"(?s)columns are: pos int, who text.*keys are: version") as error:
        builder.init(builder.load(tmp_path, store))
    paste(str(error.value), tmp_path / "workbench.toml")
    expected = JOURNAL | {"recorded_at": "seen", "version": "gen", "metadata": ""}
    assert builder.load(tmp_path).config.layout.given == expected
    assert builder.init(tmp_path).counts["schemas_written"] == 2


@pytest.mark.parametrize("config", ["[privacy]", "[layout]\ntable = 'journal'"])
def test_what_an_existing_configuration_lacks_can_be_pasted(tmp_path, config):
    make_journal(str(tmp_path / "e.db"))
    models = "import msgspec\nclass Born(msgspec.Struct):\n    kg: int\nclass Fed(msgspec.Struct):\n    grams: int"
    write(tmp_path, {"workbench.toml": config, "pets.py": models})
    report = builder.typed(tmp_path, "init --store e.db --models pets")
    paste("\n".join(report.notes), tmp_path / "workbench.toml")
    settings = tomllib.loads((tmp_path / "workbench.toml").read_text())
    assert (settings["store"], settings["models"]) == ("e.db", "pets")
    assert "workbench.toml was left as it is." in builder.typed(tmp_path, "init --store e.db --models pets").notes


def test_a_log_with_other_keys_gets_a_proposal(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"aggregateId": "a", "eventType": "Paid", "payload": {"n": 1}}\n')
    assert builder.init(builder.load(tmp_path, tmp_path / "log.jsonl")).ok
    assert builder.load(tmp_path).config.layout == LayoutSettings(
        data="payload", type="eventType", stream_id="aggregateId"
    )
    assert builder.replay(tmp_path).ok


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
    text = "".join(render(report, "json") for report in (builder.inspect(events), builder.init(events)))
    text += "".join(schema_texts(tmp_path).values())
    assert "canary" not in text.lower() and "987654" not in text
    assert builder.replay(tmp_path).ok


def test_any_type_gets_one_folder_inside_the_schemas(tmp_path):
    types = ["../../up", "a/b", ".hidden", "x: 100%41?", "jsonschema", "Ünï code."]
    assert builder.init(stored(tmp_path, [event(type, f"{type}.v1", {}) for type in types])).ok
    assert len(schema_texts(tmp_path)) == len(types)
    assert sorted(kind.type for kind in builder.load(tmp_path).catalog) == sorted(types)


def test_init_changes_no_file_and_adds_what_is_missing(tmp_path):
    mine = {"workbench.toml": "# mine\n", "schemas/T/1.yaml": "type: object\n"}
    write(tmp_path, mine)
    events = stored(tmp_path, [event("s", "T", {}), event("s", "T.v2", {"n": 1})])
    assert builder.init(events).counts["schemas_written"] == 1
    assert builder.init(builder.load(tmp_path, tmp_path / "events.db")).counts["schemas_written"] == 0
    assert {name: (tmp_path / name).read_text() for name in mine} == mine
    assert sorted(schema_texts(tmp_path)) == ["T/1.yaml", "T/2.json"]


def test_a_step_may_add_null_to_a_schema_but_no_field(tmp_path):
    step = "from workbench import upcast\nstep = upcast('T.v1', to='T.v2')(lambda data: {'mail': None, **data})"
    write(tmp_path, {"upcasters/t.py": step})
    builder.init(
        stored(tmp_path, [event("a", "T.v1", {}), event("b", "T.v1", {"fax": 1}), event("c", "T.v2", {"mail": ""})])
    )
    (finding,) = builder.replay(tmp_path).findings
    assert (finding.code, [it["stream_id"] for it in finding.examples]) == ("invalid-output", ["b"])


@pytest.mark.parametrize("form", ["postgresql://postgres:s3cr%40t@{}", "postgres://postgres@{}?password=s3cr%40t"])
def test_the_password_stays_out(tmp_path, postgres, form):
    sample_stores.default(postgres)
    outcome = wb(tmp_path, "init", "--store", form.format(postgres.partition("@")[2]))
    assert outcome.status == 0
    assert "s3cr" not in outcome.text + (tmp_path / "workbench.toml").read_text()
    assert builder.inspect(tmp_path).counts["events_read"] == 5


@pytest.mark.slow
def test_memory_does_not_grow_with_the_events(tmp_path):
    def peak(count):
        name = lambda n: "".join(chr(97 + int(digit)) for digit in str(n))  # noqa: E731
        events = (event(f"s{n}", "T.v1", {"by_name": {name(n): 1}}) for n in range(count))
        store = builder.load(tmp_path, make_store(tmp_path / f"{count}.db", events))
        tracemalloc.start()
        try:
            assert builder.inspect(store).counts["events_read"] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(9_000) + 200_000 > peak(27_000)


@pytest.mark.slow
def test_workers_count_as_one_process_does_and_import_no_code(tmp_path, monkeypatch):
    payloads = [{"n": 1}, {"n": 1.5, "to": "ann@example.com"}, "{", {"n": [None]}]
    builder.make(tmp_path, {}, [event(f"s{n % 7}", "Seen.v1", payloads[n % 4]) for n in range(40)])
    project = builder.load(tmp_path)
    write(tmp_path, {"projections/broken.py": "raise SystemExit"})
    whole = builder.inspect(project)
    monkeypatch.setattr("workbench.stores.source.PARTITION_ROWS", 5)
    assert render(builder.inspect(project, workers=2), "text") == render(whole, "text")
