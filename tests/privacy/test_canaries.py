"""Every planted value holds the word "canary". It must turn up in nothing that `wb` writes."""

import gzip
import json

import pytest
from club import HERE, PERSONAL, codes
from support import closed, event, sql, wb

from workbench import reports
from workbench.inspection.init import init
from workbench.inspection.inspection import inspect
from workbench.migration.audit import history
from workbench.privacy.redaction import Redactor
from workbench.replay.replay import accept
from workbench.report import Report
from workbench.stores.store import EVERYTHING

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
def aviary(club):
    club.write({"workbench.toml": SETTINGS, "schemas/Noted/v1.json": NOTED, "projections/notes.py": NOTES}).fill(EVENTS)
    state = json.dumps({"name": "canarysnapshot", "cents": 0})
    sql(
        club.store,
        f"CREATE TABLE snapshots AS SELECT 'ann' AS id, 1 AS at, '{state}' AS state",
        "ALTER TABLE events ADD COLUMN operator DEFAULT 'canarycolumn'",
    )
    return club


def add_bad_events(aviary):
    for each in BAD_EVENTS:
        values = ", ".join(f"'{each[name] or ''}'" for name in ("stream_id", "type", "version", "data", "metadata"))
        sql(
            aviary.store,
            f"INSERT INTO events (sequence, stream_id, type, version, data, metadata) VALUES (1, {values})",
        )


def assert_clean(aviary, *written):
    files = [it for it in aviary.root.rglob("*") if it.is_file() and it.name not in ("events.db", "production.jsonl")]
    texts = [reports.render(it, form) for it in written if isinstance(it, Report) for form in reports.FORMATS]
    texts += [it for it in written if isinstance(it, str)]
    texts += [(gzip.decompress if it.suffix == ".gz" else bytes)(it.read_bytes()).decode("latin-1") for it in files]
    for text in texts:
        text = text.replace(str(aviary.root), "")
        assert "canary" not in text.lower()
        assert str(SALARY) not in text


def test_anonymized_copies(aviary):
    assert aviary.migrate().ok  # so that there are saved originals
    written = [aviary.anonymize("safe.jsonl.gz", upcast=True)]
    add_bad_events(aviary)
    written.append(aviary.anonymize())
    assert [report.counts["events_written"] for report in written] == [4, 9]
    assert sql(aviary.root / "safe.db", "SELECT name FROM sqlite_master WHERE type = 'table'") == [("events",)]
    assert_clean(aviary, *written)


def test_commands_that_pass(aviary):
    aviary.edit("workbench.toml", "[privacy]", 'keys = "keys.db"\n[privacy]')
    written = [inspect(aviary.load()), init(aviary.load()), aviary.verify(), aviary.migrate(dry_run=True, encrypt=True)]
    written += [
        aviary.migrate(encrypt=True, map_file=aviary.root / "map.jsonl"),
        history(aviary.load(), None, None, None),
    ]
    assert all(report.ok for report in written)
    refused = aviary.forget("ann")
    assert codes(refused) == ["plaintext-in-originals", "plaintext-in-snapshots"]
    assert_clean(aviary, *written, refused)


def test_bad_events_and_states_that_differ(aviary):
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
    aviary.write({"production.jsonl": "\n".join(map(json.dumps, production)), "workbench.toml": SETTINGS + oracles})
    against = aviary.root / "production.jsonl"
    written = [aviary.replay(against=against), aviary.replay()]
    assert {*codes(written[0]), *codes(written[1])} >= {"oracle-mismatch", "missing-in-replay", "snapshot-mismatch"}
    add_bad_events(aviary)
    written += [aviary.verify(), inspect(aviary.load()), aviary.migrate()]
    assert codes(written[2]) == ["invalid-event", "unknown-version", "unreadable-payload"]
    written += [accept(aviary.load(), "known", EVERYTHING, pool=HERE, against=against), aviary.anonymize()]
    assert (aviary.root / "workbench.accepted.json").exists()
    assert_clean(aviary, *written)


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
def test_an_upcaster_that_quotes_the_payload(aviary, statement):
    aviary.edit("upcasters/steps.py", "nested(data):", f"nested(data, context):\n    {statement}")
    written = [aviary.verify(), aviary.migrate()]
    assert not any(report.ok for report in written)
    assert_clean(aviary, *written, aviary.anonymize(upcast=True))


def test_the_command_line_with_workers(aviary):
    aviary.edit("upcasters/steps.py", "nested(data):", "nested(data):\n    raise ValueError(f'cannot read {data}')")
    outcomes = [wb(aviary.root, *it, format=None) for it in (["verify"], ["copy", "safe.db", "--anonymize"])]
    assert [it.status for it in outcomes] == [1, 0]
    assert "ValueError: cannot read" in outcomes[0].out
    assert_clean(aviary, *(it.text for it in outcomes))


def test_show_values_still_hides_marked_fields(aviary):
    aviary.edit(
        "projections/members.py", 'state["cents"] +=', 'raise ValueError(f"{state} {event}".upper()); state["cents"] +='
    )
    report = aviary.verify(show_values=True)
    assert codes(report) == ["handler-crashed"]
    assert_clean(aviary, report)


def test_explain_hides_marked_fields_and_what_is_made_from_them(club):
    club.edit("projections/members.py", 'event.data["member"]["name"]', 'event.data["member"]["name"].upper()[:9]')
    outcome = wb(club.fill(EVENTS[:2]).encrypt().root, "explain", "ann")
    assert (outcome.status, "(personal)" in outcome.out) == (0, True)
    assert_clean(club, outcome.text)


def test_a_database_error_that_quotes_the_row(club, postgres):
    club.store = postgres
    club.write({"schemas/Joined/v2.json": closed(member=closed(name=PERSONAL), plan="string")}).fill(EVENTS[:1])
    sql(
        postgres, "ALTER TABLE events ADD CONSTRAINT odd CHECK (coalesce(CAST(data #>> '{member,name}' AS int), 0) = 0)"
    )
    report = club.migrate()
    assert codes(report) == ["column-cannot-hold"]
    assert_clean(club, report)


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
def test_members_of_a_personal_field_are_never_safe_to_show(club, field):
    schema = {**closed(pet=field, size={"$ref": "#/$defs/Size"}), "$defs": {"Bird": MEMBERS, "Size": {"const": "big"}}}
    club.write({"schemas/Seen/v1.json": schema, "schemas/bird.json": MEMBERS, "projections/a.py": 'BIRD = "canary"'})
    texts = Redactor(club.load()).safe_texts
    assert {"pet", "size", "big"} <= texts
    assert "canary" not in texts
