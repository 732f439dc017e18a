import json

import builder
import pytest
import yaml
from support import REPO, closed, codes, event, make_store, sql, wb, write

from workbench.checks.lock.released import pins
from workbench.errors import WorkbenchError
from workbench.results.findings import Refusal

OWNER = {"name": "A", "email": "a@example.com"}
MIGRATED = [event("a", "AccountOpened.v3", {"owner": OWNER, "currency": "EUR"})]
ACCOUNT_V4 = {
    "schemas/AccountOpened/v4.json": closed(owner={"$ref": "../common.json#/$defs/owner"}, money="string"),
    "upcasters/v4.py": """
        from workbench import upcast
        v4 = upcast("AccountOpened.v3", to="AccountOpened.v4")(
            lambda data: {"owner": data["owner"], "money": data["currency"]}
        )
    """,
}


def refusal(function, *arguments):
    with pytest.raises(Refusal) as raised:
        function(*arguments)
    return sorted({finding.code for finding in raised.value.findings})


@pytest.mark.slow
def test_locking_again_changes_no_byte(bank):
    outcome = wb(bank.root, "lock")
    assert (outcome.status, outcome.report["counts"]["steps_added"]) == (0, 0)
    assert (bank.root / "workbench.lock").read_bytes() == (REPO / "workbench.lock").read_bytes()


@pytest.mark.slow
def test_reformatting_and_refactoring_pass(bank):
    before = pins(bank.load())
    file = bank.root / "schemas/MoneyDeposited/v3.json"
    document = json.loads(file.read_text())
    document |= {
        "description": "New words",
        "required": ["currency", "cents"],
        "examples": [{"cents": 1, "currency": "EUR"}],
    }
    document["properties"]["cents"] = {"type": "integer", "exclusiveMinimum": -1, "title": "Cents", "x-personal": False}
    file.unlink()
    file.with_suffix(".yaml").write_text(yaml.safe_dump(document), newline="\r\n")
    bank.edit("upcasters/money.py", 'int(Decimal(data["euros"]) * 100)', 'int(data["euros"].replace(".", ""))')
    bank.edit(
        "upcasters/money.py",
        'rename("CashTaken.v1", to="MoneyWithdrawn.v1")',
        'upcast("CashTaken.v1", to="MoneyWithdrawn.v1")(dict)',
    )
    (bank.root / "upcasters/money.py").rename(bank.root / "upcasters/cash.py")
    assert bank.findings() == []
    assert pins(bank.load()) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "codes"),
    [
        ("schemas/AccountPinged/v1.json", '"minimum": 0', '"minimum": 1', ["changed-schema"]),
        ("schemas/common.json", '"GBP"', '"GBP", "USD"', ["changed-schema"]),
        ("upcasters/money.py", '"branch"', '"app"', ["changed-step"]),
        (
            "upcasters/accounts.py",
            "{**street, **city}",
            '{"street": city["city"], "city": street["street"]}',
            ["changed-step"],
        ),
        ("upcasters/loans.py", "discards=", 'assume=lambda data: data["contacts"], discards=', ["changed-step"]),
        ("upcasters/money.py", "withdrawn = ", "# ", ["deleted-release"]),
    ],
)
def test_a_change_fails_and_is_never_blessed(bank, file, old, new, codes):
    bank.edit(file, old, new)
    assert refusal(builder.lock, bank.load()) == refusal(pins, bank.load()) == codes
    assert (bank.root / "workbench.lock").read_bytes() == (REPO / "workbench.lock").read_bytes()


@pytest.mark.slow
def test_a_changed_schema_is_shown_by_a_payload(bank):
    bank.edit("schemas/AccountPinged/v1.json", '"minimum": 0', '"minimum": 1')
    (finding,) = bank.findings()
    assert finding.examples == [{"no_longer_valid": {"millis": 0}}]


@pytest.mark.slow
def test_a_version_deleted_with_its_step_is_named(bank):
    (bank.root / "schemas/LoanRequested/v1.json").unlink()
    (bank.root / "upcasters/loans.py").unlink()
    assert [finding.message for finding in bank.findings()] == [
        "The schema of LoanRequested.v1 is gone.",
        "The step LoanRequested.v1 -> LoanRequested.v2 is gone.",
    ]


@pytest.mark.slow
def test_a_branch_on_a_constant_is_locked(folder):
    step = """
        from workbench import upcast
        step = upcast("A.v1", to="A.v2")(lambda data: {"s": "USA" if data["s"] == "US" else data["s"]})
    """
    folder.write(
        {"schemas/A/v1.json": closed(s="string"), "schemas/A/v2.json": closed(s="string"), "upcasters/a.py": step}
    )
    assert refusal(pins, folder.load()) == ["not-locked"]
    builder.lock(folder)
    folder.edit("upcasters/a.py", '"US"', '"UK"')
    assert folder.codes() == ["changed-step"]


@pytest.mark.slow
def test_pins_outlive_new_versions_of_the_context_and_their_retirement(bank):
    before = pins(bank.load())
    bank.write(ACCOUNT_V4).edit("upcasters/money.py", '["currency"]', '["money"]')
    bank.edit("schemas/AccountOpened/v4.json", '"type": "string"', '"$ref": "../common.json#/$defs/currency"')
    assert refusal(pins, bank.load()) == ["not-locked"]
    assert builder.lock(bank).counts["steps_added"] == 1
    store = make_store(bank.root / "events.db", [event("a", "AccountOpened.v4", {"owner": OWNER, "money": "EUR"})])
    builder.lock(bank.load(store), [f"AccountOpened.v{number}" for number in (1, 2, 3)])
    for number in (1, 2, 3):
        (bank.root / f"schemas/AccountOpened/v{number}.json").unlink()
    (bank.root / "upcasters/v4.py").unlink()
    kept = (bank.root / "upcasters/accounts.py").read_text().partition("@merge")[2]
    bank.write({"upcasters/accounts.py": f"from workbench import drop, merge\n@merge{kept}"})
    assert before.items() < pins(bank.load()).items()


@pytest.mark.slow
def test_retiring_after_the_files_are_gone(bank):
    (bank.root / "schemas/LoanRequested/v1.json").unlink()
    (bank.root / "upcasters/loans.py").unlink()
    make_store(bank.root / "events.db", MIGRATED)
    assert wb(bank.root, "lock", "--retire", "LoanRequested.v1", "--store", "events.db").status == 0
    assert bank.findings() == []
    written = json.loads((bank.root / "workbench.lock").read_text())
    assert written["steps"]["LoanRequested.v1 -> LoanRequested.v2"]["retired"]


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        ("LoanRequested.v1", [event("a", "LoanRequested.v1", {})]),
        ("LoanRequested.v1", [event("a", "LoanRequested", {})]),  # no version is the first
        ("MoneyDeposited.v1", []),  # the split still leads to it
        ("StreetChanged.v1", []),  # half of a merge
    ],
)
def test_what_is_still_needed_is_not_retired(bank, kind, stored):
    store = make_store(bank.root / "events.db", MIGRATED + stored)
    assert refusal(builder.lock, bank.load(store), [kind]) == ["still-needed"]


def test_retiring_needs_a_known_kind_and_a_store_with_events(bank):
    with pytest.raises(WorkbenchError, match=r"Did you mean 'CashTaken\.v1'"):
        builder.lock(bank, ["CashTakn.v1"])
    with pytest.raises(WorkbenchError, match="No store is named"):
        builder.lock(bank, ["CashTaken.v1"])
    with pytest.raises(WorkbenchError, match="proves nothing"):
        builder.lock(bank.load(make_store(bank.root / "events.db", [])), ["CashTaken.v1"])


@pytest.mark.parametrize(
    ("text", "says"), [("<<<<<<< ours", "merge conflict"), ('{"format": 4}', "Upgrade"), ("[]", "cannot be read")]
)
def test_an_unreadable_lock_is_an_error(bank, text, says):
    with pytest.raises(WorkbenchError, match=says):
        bank.write({"workbench.lock": text}).check_upcasters()


def test_a_copy_retires_nothing_unless_it_is_the_configured_store(tmp_path):
    name = "copy.db"
    builder.make(tmp_path)
    builder.lock(tmp_path)
    assert builder.copy(tmp_path, str(tmp_path / name), upcast=True).ok
    with pytest.raises(WorkbenchError, match="looks like a copy"):
        builder.lock(builder.load(tmp_path, tmp_path / name), ["unused"])
    (tmp_path / "workbench.toml").write_text(f"store = '{name}'")
    assert builder.lock(builder.load(tmp_path, tmp_path / name), ["unused"]).counts["retired"]


def test_a_stored_event_of_a_retired_kind_is_a_finding_until_it_is_migrated(tmp_path):
    step = "from workbench import upcast\nstep = upcast('T.v1', to='T.v2')(lambda data: {'m': data['n']})"
    old = {"schemas/T/v1.json": closed(n="integer"), "upcasters/t.py": step}
    builder.make(tmp_path, old | {"schemas/T/v2.json": closed(m="integer")}, [event("a", "T.v1", {"n": 1})])
    builder.lock(tmp_path)
    other = make_store(tmp_path / "other.db", [event("a", "T.v2", {"m": 1})])
    builder.lock(builder.load(tmp_path, other), ["T.v1"])
    assert codes(builder.verify(tmp_path, repeat=1)) == ["retired-kind-stored"]

    for name in old:
        (tmp_path / name).unlink()
    assert "retired-kind-stored" in codes(builder.verify(tmp_path, repeat=1))

    write(tmp_path, old)
    assert builder.migrate(tmp_path).ok
    assert builder.verify(tmp_path, repeat=1).ok


def test_an_archived_event_keeps_its_kind_from_retiring(bank):
    store = make_store(bank.root / "events.db", [*MIGRATED, event("old", "LoanRequested.v1", {})])
    sql(store, "ALTER TABLE events ADD gone", "UPDATE events SET gone = stream_id = 'old'")
    bank.write({"workbench.toml": '[layout]\narchived = "gone"'})
    assert refusal(builder.lock, bank.load(store), ["LoanRequested.v1"]) == ["still-needed"]


def test_unused_retires_what_nothing_needs_and_says_why_the_rest_stays(bank):
    stored = [event("a", "MoneyDeposited.v2", {}), event("a", "StreetChanged.v1", {})]
    report = builder.lock(bank.load(make_store(bank.root / "events.db", MIGRATED + stored)), ["unused"])
    schemas = json.loads((bank.root / "workbench.lock").read_text())["schemas"]
    retired = {name for name, entry in schemas.items() if entry.get("retired")}
    assert {"AccountOpened.v1", "MoneyDeposited.v1", "LoanRequested.v1"} <= retired
    assert retired.isdisjoint({"MoneyDeposited.v2", "MoneyDeposited.v3", "CityChanged.v1", "LoanRequested.v2"})
    assert "MoneyDeposited.v2 is still stored 1 time." in report.notes
    assert any("needs CityChanged.v1, unless StreetChanged.v1" in note for note in report.notes)
    assert bank.findings() == []
