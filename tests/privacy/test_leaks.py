"""Every planted value holds the word "canary". It must turn up in nothing that `wb` writes."""

import gzip
import json

import builder
import pytest
from samples import PERSONAL
from support import closed, codes, event, sql, wb

from workbench import reports
from workbench.privacy.own_texts import own_texts
from workbench.results.report import Report

SALARY = 918273645
SETTINGS = """
store = "events.db"
[privacy]
metadata = ["user.ip"]
[layout]
snapshots = [{table = "snapshots", stream_id = "id", sequence = "at", state = "state"}]
"""
NOTED = closed(text="string", salary={"type": "integer", "x-personal": True}, seen={"type": "object"})
NOTES = """
    from workbench import Projection

    notes = Projection("notes")
    by_text = Projection("by_text", key=lambda event: event.data["text"])
    notes.on("Noted")(lambda state, event: {**event.data, "metadata": event.metadata})
    by_text.on("Noted")(lambda state, event: {"salary": event.data["salary"], "text": event.data["text"].upper()})
"""
METADATA = json.dumps({"user": {"ip": "canary-ip", "agent": "canaryagent"}, "canary@key.example": 1})
EVENTS = [
    event("ann", "Joined.v1", {"name": "Canaryname Quist", "plan": "gold"}, metadata=METADATA),
    event("ann", "Paid.v1", {"cents": 5, "payee_id": "bob", "payee_name": "Canarypayee"}),
    event(
        "ann",
        "Noted.v1",
        {"text": "canarytext", "salary": SALARY, "seen": {"canary@map.example": "canary"}},
        metadata=METADATA,
    ),
    event("bob", "Unschooled.v1", {"what": ["canaryloose"], "canary@loose.example": SALARY}),
]
BAD_EVENTS = [
    event("c", "Joined.v1", {"name": ["canarylist"], "plan": "canaryplan"}),
    event("d", "Joined.v1", {"name": "Dee", "plan": "gold", "canary@extra.example": "canaryextra"}),
    event("e", "Joined.v1", '{"name": "canarycut'),
    event("f", "Joined.v7", {"name": "canaryfuture"}),
    event("g", "Noted.v1", {"text": "", "salary": 1, "seen": {}}, metadata="canary is not JSON"),
]


@pytest.fixture
def planted(members):
    members.write({"workbench.toml": SETTINGS, "schemas/Noted/v1.json": NOTED, "projections/notes.py": NOTES}).fill(
        EVENTS
    )
    state = json.dumps({"name": "canarysnapshot", "cents": 0})
    sql(
        members.store,
        f"CREATE TABLE snapshots AS SELECT 'ann' AS id, 1 AS at, '{state}' AS state",
        "ALTER TABLE events ADD COLUMN operator DEFAULT 'canarycolumn'",
    )
    return members


def add_bad_events(planted):
    for each in BAD_EVENTS:
        values = ", ".join(f"'{each[name] or ''}'" for name in ("stream_id", "type", "version", "data", "metadata"))
        sql(
            planted.store,
            f"INSERT INTO events (sequence, stream_id, type, version, data, metadata) VALUES (1, {values})",
        )


def assert_clean(planted, *written):
    files = [it for it in planted.root.rglob("*") if it.is_file() and it.name not in ("events.db", "production.jsonl")]
    texts = [reports.render(it, form) for it in written if isinstance(it, Report) for form in reports.FORMATS]
    texts += [it for it in written if isinstance(it, str)]
    texts += [(gzip.decompress if it.suffix == ".gz" else bytes)(it.read_bytes()).decode("latin-1") for it in files]
    for text in texts:
        text = text.replace(str(planted.root), "")
        assert "canary" not in text.lower()
        assert str(SALARY) not in text


@pytest.mark.slow
def test_anonymized_copies(planted):
    assert planted.migrate().ok  # so that there are saved originals
    written = [planted.anonymize("safe.jsonl.gz", upcast=True)]
    add_bad_events(planted)
    written.append(planted.anonymize())
    assert [report.counts["events_written"] for report in written] == [4, 9]
    assert sql(planted.root / "safe.db", "SELECT name FROM sqlite_master WHERE type = 'table'") == [("events",)]
    assert_clean(planted, *written)


@pytest.mark.slow
def test_commands_that_pass(planted):
    planted.edit("workbench.toml", "[privacy]", 'keys = "keys.db"\n[privacy]')
    written = [
        builder.inspect(planted),
        builder.init(planted),
        planted.verify(),
        planted.migrate(dry_run=True, encrypt=True),
    ]
    written += [
        planted.migrate(encrypt=True, map_file=planted.root / "map.jsonl"),
        builder.history(planted),
    ]
    assert all(report.ok for report in written)
    refused = planted.forget("ann")
    assert codes(refused) == ["plaintext-in-events", "plaintext-in-originals"]
    assert_clean(planted, *written, refused)


@pytest.mark.slow
def test_bad_events_and_states_that_differ(planted):
    production = [
        {
            "projection": "notes",
            "key": "ann",
            "state": {"text": "canaryother", "salary": 1, "seen": {}, "metadata": {}},
        },
        {"projection": "by_text", "key": "canarytext", "state": {"salary": 2, "text": "x"}},
        {"projection": "by_text", "key": "canarymissing", "state": {"text": "canaryonly"}},
    ]
    oracles = "[oracles.members]\nsnapshots = true\n"
    planted.write({"production.jsonl": "\n".join(map(json.dumps, production)), "workbench.toml": SETTINGS + oracles})
    against = planted.root / "production.jsonl"
    written = [planted.replay(against=against), planted.replay()]
    assert {*codes(written[0]), *codes(written[1])} >= {"oracle-mismatch", "missing-in-replay", "snapshot-mismatch"}
    add_bad_events(planted)
    written += [planted.verify(), builder.inspect(planted), planted.migrate()]
    assert codes(written[2]) == ["invalid-event", "unknown-version", "unreadable-payload"]
    written += [builder.accept(planted, against=against), planted.anonymize()]
    assert (planted.root / "workbench.accepted.json").exists()
    assert_clean(planted, *written)


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement",
    [
        "raise ValueError(f'cannot read {data} with {context.event}')",
        "raise KeyError(data['name'].upper()) from OSError(data['name'])",
        "int(data['name'])",
        "return {'member': {'name': 1}, data['name']: 1, 'plan': data['name']}",
        "return {data['name']: {1, 2}}",
        "open(data['name'], 'w')",
        "import sqlalchemy as sa; sa.create_engine('sqlite://').connect().exec_driver_sql(data['name'])",
    ],
)
def test_an_upcaster_that_quotes_the_payload(planted, statement):
    planted.edit("upcasters/steps.py", "nested(data):", f"nested(data, context):\n    {statement}")
    written = [planted.verify(), planted.migrate()]
    assert not any(report.ok for report in written)
    assert_clean(planted, *written, planted.anonymize(upcast=True))


@pytest.mark.slow
def test_the_command_line_with_workers(planted):
    planted.edit("upcasters/steps.py", "nested(data):", "nested(data):\n    raise ValueError(f'cannot read {data}')")
    outcomes = [wb(planted.root, *it, format=None) for it in (["verify"], ["copy", "safe.db", "--anonymize"])]
    assert [it.status for it in outcomes] == [1, 1]
    assert "ValueError: cannot read" in outcomes[0].out
    assert_clean(planted, *(it.text for it in outcomes))


def test_show_values_still_hides_marked_fields(planted):
    planted.edit(
        "projections/members.py", 'state["cents"] +=', 'raise ValueError(f"{state} {event}".upper()); state["cents"] +='
    )
    report = planted.verify(show_values=True)
    assert codes(report) == ["handler-crashed"]
    assert_clean(planted, report)


@pytest.mark.slow
def test_explain_hides_marked_fields_and_what_is_made_from_them(members):
    members.edit("projections/members.py", 'event.data["member"]["name"]', 'event.data["member"]["name"].upper()[:9]')
    outcome = wb(members.fill(EVENTS[:2]).encrypt().root, "explain", "ann")
    assert (outcome.status, "(personal)" in outcome.out) == (0, True)
    assert_clean(members, outcome.text)


def test_a_database_error_that_quotes_the_row(members, postgres):
    members.store = postgres
    members.write({"schemas/Joined/v2.json": closed(member=closed(name=PERSONAL), plan="string")}).fill(EVENTS[:1])
    sql(
        postgres, "ALTER TABLE events ADD CONSTRAINT odd CHECK (coalesce(CAST(data #>> '{member,name}' AS int), 0) = 0)"
    )
    report = members.migrate()
    assert codes(report) == ["column-cannot-hold"]
    assert_clean(members, report)


MEMBERS, MARKED = {"enum": ["canary", "finch"]}, {"x-personal": True}


@pytest.mark.parametrize(
    "field",
    [
        {"$ref": "#/$defs/Bird", **MARKED},
        {"$ref": "../bird.json", **MARKED},
        {"allOf": [MEMBERS, MARKED]},
        {"anyOf": [{"const": "canary"}, {"type": "null"}], **MARKED},
        {"items": {"$ref": "#/$defs/Bird"}, **MARKED},
        {"allOf": [{"items": MEMBERS}, {"items": MARKED}]},
        {"allOf": [{"patternProperties": {"^a": MEMBERS}}, {"additionalProperties": MARKED}]},
        {"propertyNames": MEMBERS, **MARKED},
        {**closed(inner=closed(bird=MEMBERS)), **MARKED},
        {"properties": {"next": {"$ref": "#/properties/pet"}, "bird": {"$ref": "#/$defs/Bird", **MARKED}}},
    ],
)
def test_members_of_a_personal_field_are_never_safe_to_show(members, field):
    schema = {**closed(pet=field, size={"$ref": "#/$defs/Size"}), "$defs": {"Bird": MEMBERS, "Size": {"const": "big"}}}
    members.write({"schemas/Seen/v1.json": schema, "schemas/bird.json": MEMBERS, "projections/a.py": 'BIRD = "canary"'})
    texts = own_texts(members.load())
    assert {"pet", "size", "big"} <= texts
    assert "canary" not in texts


@pytest.mark.parametrize(
    ("made", "leaks"), [("[it.split()[-1] for it in data['shares']]", True), ("len(data['shares'])", False)]
)
def test_the_keys_of_a_personal_object_without_a_schema(members, made, leaks):
    shares = {"type": "object", "x-personal": True}
    step = (
        f"from workbench import upcast\nup = upcast('Split.v1', to='Split.v2')(lambda data: data | {{'made': {made}}})"
    )
    members.write(
        {"schemas/Split/v1.json": closed(shares=shares), "schemas/Split/v2.json": closed(shares=shares, made={})}
    )
    members.write({"upcasters/split.py": step}).fill([event("ann", "Split.v1", {"shares": {"Annika Quist": 5}})])
    assert codes(members.migrate(encrypt=True)) == ["personal-data-unmarked"] * leaks


def test_the_keys_of_a_marked_map_are_not_named_as_places(tmp_path):
    guests = {"type": "object", "x-personal": True}
    step = "import workbench\nstep = workbench.upcast('A.v1', to='A.v2')(lambda data: data)"
    schema = {"type": "object", "properties": {"guests": guests}}
    files = {"schemas/A/v1.json": schema, "schemas/A/v2.json": schema, "upcasters/a.py": step}
    builder.make(tmp_path, files, [event(f"s{n}", "A.v1", {"guests": {"zebulon": 1}}) for n in range(20)])
    summary = builder.migrate(tmp_path).summary
    assert "data.guests.*" in summary and "zebulon" not in summary
