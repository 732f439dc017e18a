"""Reference data in steps, through a team's life."""

import json
import re
import shutil
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import builder
import pytest
from support import append, closed, codes, dump, event, make_store, only_finding, passed, sql, wb, write

import workbench
from workbench import Event, reports
from workbench.commands.check_deploy import check_deploy
from workbench.commands.compare import compare
from workbench.errors import WorkbenchError
from workbench.results.findings import Fault
from workbench.upcasting.lookups import ProvidedRows

pytestmark = pytest.mark.slow

MARK = {"x-personal": True}
ROWS = {"DE-7101": ("north", 19, "quill@example.org"), "DE-7102": ("south", 7, "thistle@example.org")}
QUERY = "query = 'SELECT code AS {key}, region, percent, agent FROM offices'\npersonal = ['agent']"
STEP = """
    from workbench import upcast

    @upcast("Placed.v1", to="Placed.v2", lookups=["offices"])
    def with_region(data, context):
        office = context.lookup("offices", data["office"])
        tax = data["cents"] * int(office["percent"]) // 100
        return {**data, "region": office["region"], "tax": tax, "agent": office["agent"]}
    """
VIEWS = """
    from workbench import Projection

    orders = Projection("orders")
    orders.on("Placed")(lambda state, event: {**event.data, "login": event.data["agent"][:5].upper()})
    taxes = Projection("taxes", int, key=lambda event: event.data["region"])
    taxes.on("Placed")(lambda total, event: total + event.data["tax"])
    """
OLD = {"office": {"type": "string", "x-personal": False}, "cents": "integer"}
NEW = {"region": {"enum": ["north", "south", "unknown"]}, "tax": "integer", "agent": {"type": "string"} | MARK}
FILES = {
    "schemas/Placed/v1.json": closed(**OLD),
    "schemas/Placed/v2.json": closed(**OLD, **NEW),
    "upcasters/steps.py": STEP,
    "projections/views.py": VIEWS,
}
DEFAULT = 'data["office"], default={"region": "unknown", "percent": 0, "agent": "nobody"})'
TAXES = {"north": 380, "south": 70}


def shop(root, store=None, lookup=None):
    store = store or str(root / "events.db")
    offices = ["DE-7101", "DE-7102", "DE-7101"]
    root.mkdir(exist_ok=True)
    make_store(
        store, [event(f"order-{n}", "Placed.v1", {"office": code, "cents": 1000}) for n, code in enumerate(offices)]
    )
    values = ", ".join(repr((code, *row)) for code, row in ROWS.items())
    columns = "code varchar(9), region varchar(9), percent integer, agent varchar(40)"
    sql(store, f"CREATE TABLE offices ({columns})", f"INSERT INTO offices VALUES {values}")
    lookup = lookup or QUERY.format(key="`key`" if store.startswith("mysql") else "key")
    config = f"store = '{store}'\n[lookups.offices]\n{lookup}\n"
    return builder.ProjectFolder(root, store).write(FILES | {"workbench.toml": config})


def assert_no_row_in(text):
    assert not re.search(r"DE-710[12]|quill|thist", text, re.IGNORECASE), text


def test_a_field_is_filled_from_a_table_and_rolled_back(tmp_path, every_engine):
    project = shop(tmp_path, every_engine)
    before = dump(every_engine)
    assert project.states_by_key("taxes") == TAXES

    passed(builder.migrate(project, workers=1))
    sql(every_engine, "UPDATE offices SET percent = 50")
    assert project.states_by_key("taxes") == TAXES
    (edition,) = builder.history(project).details["history"][0]["details"]["lookups"]
    assert (edition["name"], edition["rows"]) == ("offices", 2)

    passed(builder.rollback(project))
    assert dump(every_engine) == before
    passed(builder.migrate(project))
    assert builder.history(project).details["history"][-1]["details"]["lookups"][0]["digest"] != edition["digest"]


def test_checks_need_no_store_and_commit_no_row(tmp_path):
    project = shop(tmp_path)
    passed(builder.review(project, approve=True))
    (tmp_path / "events.db").unlink()
    passed(builder.lock(project))
    for file in (tmp_path / "workbench.lock", *tmp_path.glob("approved/*")):
        assert_no_row_in(file.read_text())

    for old, new in (('data["office"])', 'data["office"] + "x")'), ("// 100", "// 10")):
        project.edit("upcasters/steps.py", old, new)
        assert {"changed-step", "not-as-approved"} <= set(codes(builder.check_upcasters(project)))
        project.edit("upcasters/steps.py", new, old)


@pytest.mark.parametrize(
    "body",
    [
        'return {**data, **context.lookup("offices", data["office"])}',
        'row = context.lookup("offices", data["office"])\nfrom datetime import datetime\n'
        'tax = datetime.strptime(row["since"], "%d.%m.%Y").year + int(row["code"].split("-")[1])\n'
        'return {**data, "region": "north", "tax": tax, "agent": row["address"]["city"]}',
        'row = context.lookup("offices", (data["office"], 1))\n'
        'return {**data, "region": row.get("zone", "north"), "tax": round(row["r"] * 7), "agent": row["a"].lower()}',
        'row = context.lookup("offices", data["office"]) if data["cents"] == 4711 else {"r": "north"}\n'
        'return {**data, "region": row["r"], "tax": 0, "agent": context.event.metadata["user"]}',
    ],
)
def test_a_correct_step_raises_no_alarm_on_made_up_rows(tmp_path, body):
    head = (
        'from workbench import upcast\n@upcast("Placed.v1", to="Placed.v2", lookups="offices")\ndef f(data, context):'
    )
    project = shop(tmp_path, lookup="file = 'absent.csv'")
    project.write({"upcasters/steps.py": "\n    ".join([head, *body.splitlines()])})
    passed(builder.check_upcasters(project))


def test_a_missing_row_is_a_finding_until_its_fix_is_followed(tmp_path):
    project = shop(tmp_path)
    for number in range(5):
        append(project.store, f"late-{number}", "Placed.v1", {"office": "XX-1", "cents": 5})
    before = dump(project.store)
    finding = only_finding(builder.migrate(project))
    assert (finding.code, finding.count, finding.examples[0]["looked_up"]) == ("missing-row", 5, "XX-1")
    assert dump(project.store) == before

    project.edit("upcasters/steps.py", 'data["office"])', DEFAULT)
    for report in (builder.replay(project), builder.migrate(project)):
        assert passed(report).counts["events_without_row"] == 5
        assert ["offices", "late-0", 4, "XX-1"] in [row for table in report.tables for row in table.rows]


def test_a_personal_column_stays_marked_and_hidden(tmp_path):
    project = shop(tmp_path / "new")
    base = shutil.copytree(project.root, tmp_path / "old")
    project.edit("projections/views.py", "[:5]", "[:4]")
    shown = [
        builder.explain(project, "order-0"),
        compare(project.load(), str(base)),
        builder.migrate(project, dry_run=True),
    ]
    text = "".join(reports.render(report, "json") for report in shown)
    assert "quil" not in text.lower()
    assert "190" in text

    project.write({"schemas/Placed/v2.json": closed(**OLD, **NEW | {"agent": {"x-personal": False}})})
    assert "quil" not in reports.render(builder.explain(project, "order-0"), "json").lower()
    project.write({"schemas/Placed/v2.json": closed(**OLD, **NEW | {"agent": "string"})})
    assert codes(builder.check_upcasters(project)) == ["personal-data-unmarked"]
    assert codes(builder.migrate(project)) == ["personal-data-unmarked"]


def test_what_a_personal_key_finds_must_be_marked_or_cleared(tmp_path):
    project = shop(tmp_path)
    old = OLD | {"office": {"type": "string"} | MARK}
    project.write({"schemas/Placed/v1.json": closed(**old), "schemas/Placed/v2.json": closed(**old, **NEW)})
    assert codes(builder.check_upcasters(project)) == ["personal-data-unmarked"]

    cleared = {"region": NEW["region"] | {"x-personal": False}, "tax": {"type": "integer", "x-personal": False}}
    project.write({"schemas/Placed/v2.json": closed(**old, **NEW | cleared)})
    passed(builder.check_upcasters(project))


def test_looked_up_values_are_encrypted_and_forgotten(tmp_path):
    project = shop(tmp_path)
    project.edit("workbench.toml", "[lookups", "keys = 'keys.db'\n[lookups")
    project.edit("projections/views.py", ', "login": event.data["agent"][:5].upper()', "")
    passed(builder.migrate(project, encrypt=True))
    assert "quill" not in str(dump(project.store))
    passed(builder.prune(project))
    assert "offices.agent" in passed(builder.forget(project, "order-1")).summary


@pytest.mark.parametrize("name", ["offices.csv", "offices.jsonl"])
def test_rows_come_from_a_file(tmp_path, name):
    project = shop(tmp_path, lookup=f"file = '{name}'")
    rows = [
        {"key": code, "region": region, "percent": percent, "agent": agent}
        for code, (region, percent, agent) in ROWS.items()
    ]
    as_csv = "\r\n".join(["\ufeffKey;region;percent;agent", *(";".join(map(str, row.values())) for row in rows)])
    (tmp_path / name).write_text(as_csv if name.endswith("csv") else "\n".join(map(json.dumps, rows)), encoding="utf-8")
    assert project.states_by_key("taxes") == TAXES


@pytest.mark.parametrize(
    ("lookup", "problem"),
    [
        ("query = 'SELECT 1 AS key, 2 AS a UNION SELECT 1, 3'", "two rows for one key"),
        ("query = 'SELECT code FROM offices'", "a column named `key`"),
        ("query = 'SELECT code AS key FROM offices WHERE 0'", "has no rows"),
        ("query = 'SELECT code AS key FROM absent'", r"\[lookups.offices\]: .*absent"),
        ("query = 'SELECT code AS key, agent FROM offices'\npersonal = ['agents']", "it lacks: agents"),
        ("query = \"SELECT code AS key, x'00' AS flag FROM offices\"", "'flag' comes as bytes"),
        ("file = 'absent.csv'", "absent.csv"),
        ("personal = []", "either a `query`"),
    ],
)
def test_bad_reference_data_is_an_error(tmp_path, lookup, problem):
    with pytest.raises(WorkbenchError, match=problem):
        builder.replay(shop(tmp_path, lookup=lookup))


def test_a_lookup_that_is_not_configured_is_a_finding(tmp_path):
    project = shop(tmp_path)
    project.edit("workbench.toml", "lookups.offices", "lookups.office")
    assert codes(builder.replay(project)) == codes(builder.check_upcasters(project)) == ["unknown-lookup"]


def test_a_copy_takes_its_rows_from_the_configured_store(tmp_path):
    project = shop(tmp_path)
    for name, options in (("plain.db", {}), ("plain.jsonl", {}), ("upcast.db", {"upcast": True})):
        passed(builder.copy(project, tmp_path / name, **options))
        assert builder.states_by_key(tmp_path, "taxes", tmp_path / name) == TAXES
    passed(builder.anonymized_copy(project, tmp_path / "safe.db"))
    (temporary := tmp_path / "tmp").mkdir()
    assert wb(tmp_path, "verify", "--store", "safe.db", env={"TMPDIR": str(temporary)}).status == 0
    assert list(temporary.iterdir()) == []
    with pytest.raises(WorkbenchError, match="--upcast first"):
        builder.anonymized_copy(project, tmp_path / "current.jsonl", upcast=True)
    passed(builder.anonymized_copy(builder.load(tmp_path, tmp_path / "upcast.db"), tmp_path / "current.jsonl"))
    assert "quill" not in (tmp_path / "current.jsonl").read_text()


def test_an_event_that_arrives_during_a_migration_finds_its_new_row(tmp_path, monkeypatch):
    project = shop(tmp_path)
    project.edit("upcasters/steps.py", 'data["office"])', DEFAULT)

    def open_an_office():
        sql(project.store, "INSERT INTO offices VALUES ('DE-7103', 'south', 10, 'a@example.org')")
        append(project.store, "late", "Placed.v1", {"office": "DE-7103", "cents": 1000})

    builder.after_applying(monkeypatch, open_an_office)
    passed(builder.migrate(project))
    assert project.states_by_key("taxes") == {"north": 380, "south": 170}
    editions = builder.history(project).details["history"][0]["details"]["lookups"]
    assert [edition["rows"] for edition in editions] == [2, 3]


@pytest.mark.parametrize(
    ("in_column", "in_payload"),
    [
        (Decimal("7.00"), 7),
        (7, "7"),
        ("DE ", "DE"),
        (UUID(int=255), "00000000-0000-0000-0000-0000000000FF"),
        (datetime(2024, 1, 1, tzinfo=UTC), "2024-01-01T01:00:00+01:00"),
        (("a", 1), ["a", "1"]),
    ],
)
def test_keys_match_however_they_are_spelt(in_column, in_payload):
    rows = ProvidedRows({"t": {in_column: {"found": True}}})
    assert rows.find("t", in_payload) == b'{"found":true}'
    assert rows.find("t", "other") is None


def test_a_field_that_is_only_a_key_can_be_let_go(tmp_path):
    project = shop(tmp_path)
    project.write({"schemas/Placed/v2.json": closed(cents="integer", **NEW)})
    project.edit("upcasters/steps.py", "**data", '"cents": data["cents"]')
    assert 'discards=["office"]' in only_finding(builder.check_upcasters(project)).fix
    project.edit("upcasters/steps.py", "lookups=[", 'discards=["office"], lookups=[')
    passed(builder.migrate(project))


def test_a_key_that_one_lookup_lacks_is_still_found_in_another(tmp_path):
    closed_offices = "\n[lookups.closed]\nquery = \"SELECT code AS key FROM offices WHERE region = 'south'\""
    project = shop(tmp_path, lookup=QUERY.format(key="key") + closed_offices)
    project.edit("upcasters/steps.py", '["offices"]', '["offices", "closed"]')
    project.edit("upcasters/steps.py", "tax = ", 'context.lookup("closed", data["office"], default=None)\n    tax = ')
    passed(builder.verify(project))

    # A loss is proved by running the stored event again with another value, and with the same rows.
    project.write({"schemas/Placed/v1.json": closed(**OLD) | {"additionalProperties": True}})
    append(project.store, "order-9", "Placed.v1", {"office": "DE-7101", "cents": 5, "coupon": "SPRING"})
    project.edit("upcasters/steps.py", "**data", '"office": data["office"], "cents": data["cents"]')
    assert codes(builder.verify(project)) == ["lost-field"]


def test_forget_says_how_to_get_rid_of_a_looked_up_value(tmp_path):
    project = shop(tmp_path)
    project.edit("projections/views.py", ', "login": event.data["agent"][:5].upper()', "")
    assert "`wb migrate` and `wb prune`" in only_finding(builder.forget(project, "order-1", overwrite=True)).fix
    passed(builder.migrate(project))
    passed(builder.prune(project))
    passed(builder.forget(project, "order-1", overwrite=True))


def test_a_repair_looks_up_too(tmp_path):
    project = shop(tmp_path)
    passed(builder.migrate(project))
    sql(project.store, "UPDATE offices SET percent = 20", "DELETE FROM offices WHERE region = 'south'")
    repair = """
        from workbench import repair

        @repair("fix", types=["Placed"], lookups=["offices"])
        def new_rate(event, context):
            if office := context.lookup("offices", event.data["office"], default=None):
                event.data["tax"] = event.data["cents"] * office["percent"] // 100
        """
    project.write({"repairs/fix.py": repair})
    project.edit("repairs/fix.py", 'office["percent"]', 'sum(office["agent"].encode())')
    assert codes(builder.repair(project)) == ["personal-data-unmarked"]

    project.write({"repairs/fix.py": repair})
    assert passed(builder.repair(project)).counts["events_without_row"] == 1
    assert project.states_by_key("taxes") == {"north": 400, "south": 70}
    assert builder.history(project).details["history"][-1]["details"]["lookups"][0]["rows"] == 1


def test_an_application_passes_what_the_deploy_check_asks_for(tmp_path):
    project = shop(tmp_path / "new")
    base = write(tmp_path / "old", {"workbench.toml": "", "schemas/Placed/v1.json": FILES["schemas/Placed/v1.json"]})
    assert 'lookups={"offices": ...}' in check_deploy(project.load(), str(base)).notes[0]
    with pytest.raises(WorkbenchError, match=re.escape('lookups={"offices": ...}')):
        workbench.load(project.root)

    rows = {"DE-7101": {"region": "north", "percent": 19, "agent": "someone"}}
    stored = Event("order-0", "Placed", {"office": "DE-7101", "cents": 1000}, version=1)
    unknown = Event("order-0", "Placed", {"office": "XX-1", "cents": 1000}, version=1)
    for provider in (rows, rows.get):
        for validate in (True, False):
            application = workbench.load(project.root, lookups={"offices": provider}, validate=validate)
            assert next(application.upcast([stored])).data["tax"] == 190
            with pytest.raises(Fault, match="missing-row"):
                next(application.upcast([unknown]))
