"""`wb forget --overwrite`, several subjects at once, and what could bring a forgotten value back."""

import json
import shlex
import shutil

import builder
import pytest
from failing_statements import FailingStatements
from samples import MEMBERS, MEMBERS_LOG, PERSONAL
from support import append, closed, codes, dump, event, passed, reset, sql, tables

import workbench
from workbench import FORGOTTEN, Event, WorkbenchError
from workbench.privacy.keys import KeyStore

GONE = "$wb:forgotten"
WITHOUT_KEYS = MEMBERS["workbench.toml"].replace('keys = "keys.db"\n', "")
NOTES = {"schemas/Noted/v1.json": closed(text="string")}


@pytest.fixture
def plain(members):
    """The members' project, without a key store."""
    return members.write({"workbench.toml": WITHOUT_KEYS})


def overwrite(project, *subjects, **options):
    return builder.forget(project, *subjects, overwrite=True, **options)


def step(source, target, function, more=""):
    return f'from workbench import upcast\nstep = upcast("{source}", to="{target}"{more})({function})'


def test_the_offered_command_erases_their_values_and_nothing_else(plain):
    untouched = event("cy", "Joined.v1", '{ "plan":"gold",  "name": "Cy\\u0020Young" }')
    plain.fill([*MEMBERS_LOG, untouched])
    before = dump(plain.store)
    with pytest.raises(WorkbenchError) as error:
        plain.forget("ann")
    command = str(error.value).splitlines()[-1].strip().removeprefix("wb ")
    assert passed(builder.typed(plain.root, f"{command} --dry-run")).summary.startswith("Would overwrite 2 rows of ann")
    assert dump(plain.store) == before

    report = passed(builder.typed(plain.root, f"{command} --yes --reason 'request 17'"))

    assert report.summary == "Overwrote 2 rows of ann: 3 values in 2 events can no longer be read."
    assert plain.payloads()[0] == {"name": GONE, "plan": "gold"}
    assert plain.payloads()[3] == {"cents": 70, "payee_id": "ann", "payee_name": GONE}
    assert [row for row in dump(plain.store) if row in before] == [before[1], before[2], before[4]]
    assert sql(plain.store, "SELECT version FROM events WHERE position = 1") == [(1,)]
    assert b"Quist" not in plain.bytes() and b"192.0.2.77" not in plain.bytes()
    assert sorted(tables(plain.store)) == ["events", "wb_history"]
    (record,) = builder.history(plain).details["history"]
    assert (record["action"], record["state"], record["reason"]) == ("forget", "done", "request 17")
    assert '"ann"' not in json.dumps(record)
    with pytest.raises(WorkbenchError, match="cannot be undone"):
        builder.rollback(plain)
    assert passed(overwrite(plain, "ann")).counts["events_changed"] == 0

    stored = Event("ann", "Joined", plain.payloads()[0], 1, metadata={"user": {"ip": GONE}})
    for validate in (True, False):
        (joined,) = workbench.load(plain.root, validate=validate).upcast([stored])
        assert joined.data["member"]["name"] is joined.metadata["user"]["ip"] is FORGOTTEN
    plain.edit("projections/members.py", "import Projection", "import FORGOTTEN, Projection")
    plain.edit("projections/members.py", '["member"]["name"]', '["member"]["name"] is FORGOTTEN')
    assert plain.states_by_key()["ann"]["name"] is True
    passed(plain.migrate())


@pytest.mark.parametrize("reason", ["asked by Annika Quist", "mail of annika.quist", "came from 192.0.2.77"])
def test_the_reason_on_record_may_not_keep_a_value(plain, reason):
    plain.fill(MEMBERS_LOG)
    before = dump(plain.store)
    with pytest.raises(WorkbenchError, match="--reason holds one of the personal values"):
        overwrite(plain, "ann", reason=reason)
    assert dump(plain.store) == before
    passed(overwrite(plain, "ann", reason="request 17"))


def test_several_subjects_are_forgotten_together_or_not_at_all(members):
    members.write({"schemas/Ordered/v1.json": closed(to=PERSONAL)})
    members.fill([*MEMBERS_LOG, event("order-1", "Ordered.v1", {"to": "Annika Quist"})]).encrypt()
    before = members.bytes()
    assert codes(members.forget("ann")) == ["plaintext-in-events"]
    assert codes(members.forget("ann", "order-1", "oder-2")) == ["unknown-subject"]
    assert members.bytes() == before

    questions = []
    report = passed(members.forget("ann", "order-1", "ann", confirm=questions.append))
    assert questions == ["Destroy 2 keys of ann, order-1 for good, leaving 4 values in 3 events unreadable?"]
    assert report.details["receipt"]["subjects"] == ["ann", "order-1"]


def test_a_store_that_is_partly_encrypted_gets_both(members):
    members.fill(MEMBERS_LOG).encrypt()
    append(members.store, "bob", "Paid.v1", {"cents": 1, "payee_id": "ann", "payee_name": "Ann Roe"})
    assert codes(members.forget("ann")) == ["plaintext-in-events"]
    report = passed(overwrite(members, "ann"))
    assert (report.counts["events_changed"], report.counts["keys_destroyed"]) == (1, 1)
    assert members.states_by_key()["bob"] == {"name": "Roberto Vance", "cents": 71, "payees": [GONE, GONE]}


def test_purposes_objects_later_marks_and_archived_events(plain):
    marketing = {"x-personal": {"purpose": "marketing"}}
    profile = closed(email="string", address={"x-personal": {"purpose": "invoice"}}) | marketing
    schemas = {"v1": closed(profile=profile, tags="array", rate="number")}
    schemas["v2"] = closed(profile=profile, tags=marketing, rate="number")
    plain.write({f"schemas/Seen/{version}.json": schema for version, schema in schemas.items()})
    plain.write({"upcasters/seen.py": step("Seen.v1", "Seen.v2", "lambda data: data")})
    seen = '{"profile": {"email": "aq@example.org", "address": "12 Mill Lane"}, "tags": ["sailing"], "rate": 1.10}'
    plain.fill([event("ann", "Seen.v1", seen)] * 2)
    sql(plain.store, "ALTER TABLE events ADD COLUMN deleted", "UPDATE events SET deleted = 1 WHERE position = 2")
    plain.edit("workbench.toml", "[privacy]", '[layout]\narchived = "deleted"\n[privacy]')

    passed(overwrite(plain, "ann", purpose="marketing"))

    left = f'{{"profile":{{"email":"{GONE}","address":"12 Mill Lane"}},"tags":"{GONE}","rate":1.10}}'
    assert sql(plain.store, "SELECT CAST(data AS text) FROM events") == [(left,)] * 2


@pytest.mark.parametrize(
    ("kind", "data", "code"),
    [
        ("Noted.v1", {"text": "call Annika Quist"}, "plaintext-in-events"),
        ("Paid.v1", {"cents": 1, "payee_name": "Whose Name"}, "plaintext-in-events"),
        ("Joined.v1", '{"name": "Annika Quist", "plan": "gold", "plan": "basic"}', "duplicate-keys"),
        ("Unknown.v1", {}, "event-without-schema"),
    ],
)
def test_what_is_not_understood_is_not_overwritten(plain, kind, data, code):
    before = dump(plain.write(NOTES).fill([*MEMBERS_LOG, event("ann", kind, data)]).store)
    report = overwrite(plain, "ann")
    assert codes(report) == [code]
    assert all("--encrypt" not in finding.fix for finding in report.findings)
    assert dump(plain.store) == before


@pytest.mark.parametrize("key", ["", ', key=lambda event: "all"'])
def test_a_handler_that_would_fail_stops_it(plain, key):
    view = f'from workbench import Projection\nnames = Projection("names"{key})\n'
    view += 'names.on("Paid")(lambda state, event: event.data["payee_name"].title())'
    before = dump(plain.write({"projections/names.py": view}).fill(MEMBERS_LOG).store)
    assert codes(overwrite(plain, "ann")) == ["forgetting-breaks-replay"]
    assert dump(plain.store) == before


def test_a_value_that_a_step_moves_is_overwritten_once_the_fix_is_followed(plain):
    plain.write({"schemas/Seen/v1.json": closed(called="string"), "schemas/Seen/v2.json": closed(name=PERSONAL)})
    plain.write({"upcasters/seen.py": step("Seen.v1", "Seen.v2", 'lambda data: {"name": data["called"]}')})
    plain.fill([event("ann", "Seen.v1", {"called": "Jo"})])
    (finding,) = overwrite(plain, "ann").findings
    assert "`wb migrate` and `wb prune`" in finding.fix
    passed(plain.migrate())
    assert codes(overwrite(plain, "ann")) == ["plaintext-in-originals"]
    passed(builder.prune(plain))
    passed(overwrite(plain, "ann"))
    assert plain.payloads() == [{"name": GONE}]


def test_an_earlier_migration_of_other_rows_is_rolled_back_and_brings_nothing_back(plain):
    plain.write({**NOTES, "schemas/Noted/v2.json": closed(text="string")})
    plain.write({"upcasters/noted.py": step("Noted.v1", "Noted.v2", "lambda data: data")})
    plain.fill([*MEMBERS_LOG, event("ann", "Noted.v1", {"text": "paid late"})])
    passed(plain.migrate(only=["Noted"]))
    passed(overwrite(plain, "ann"))
    assert "cannot be undone" in passed(builder.rollback(plain)).summary
    assert sql(plain.store, "SELECT version FROM events WHERE type = 'Noted'") == [(1,)]
    assert b"Quist" not in plain.bytes()


def test_an_event_that_arrives_before_the_answer_gets_no_receipt(plain):
    plain.fill(MEMBERS_LOG)

    def pay(question):
        append(plain.store, "cy", "Paid.v1", {"cents": 1, "payee_id": "ann", "payee_name": "Ann Roe"})

    report = overwrite(plain, "ann", confirm=pay)
    assert (codes(report), "receipt" in report.details) == (["plaintext-in-events"], False)
    passed(overwrite(plain, "ann"))
    assert b"Ann Roe" not in plain.bytes()


def test_a_copy_that_a_trigger_makes_is_on_the_receipt(plain):
    sql(
        plain.fill(MEMBERS_LOG).store,
        "CREATE TABLE audit (old text)",
        "CREATE TRIGGER keep AFTER UPDATE ON events BEGIN INSERT INTO audit VALUES (OLD.data); END",
    )
    builder.follow_preflight(plain.root, plain.store, overwrite(plain, "ann"))
    assert passed(overwrite(plain, "ann")).details["receipt"]["not_erased"] == ["audit.old (2 rows)"]


def test_a_log_file_is_refused_with_a_way_out(plain):
    plain.store = str(plain.root / "events.jsonl")
    plain.fill(MEMBERS_LOG)
    with pytest.raises(WorkbenchError, match=r"never rewritten.*wb copy events\.db"):
        overwrite(plain, "ann")
    passed(builder.copy(plain, plain.root / "events.db"))
    passed(overwrite(builder.load(plain.root), "ann"))


def test_one_place_is_excused_by_the_option_that_the_refusal_prints(plain):
    notes = [event(stream, "Noted.v1", {"text": "the ship Annika Quist"}) for stream in ("dock", "yard")]
    plain.write(NOTES).fill([*MEMBERS_LOG, *notes])
    options = overwrite(plain, "ann").notes[0].splitlines()[-1]
    assert shlex.split(options) == ["--except", "Noted.text@5", "--except", "Noted.text@6"]
    (finding,) = overwrite(plain, "ann", excepted=["Noted.text@stream=dock"]).findings
    assert [example["stream_id"] for example in finding.examples] == ["yard"]
    receipt = passed(builder.typed(plain.root, f"forget ann --overwrite --yes {options}")).details["receipt"]
    assert receipt["excused"] == ["Noted.text@5", "Noted.text@6"]


@pytest.mark.slow
@pytest.mark.parametrize("stride", [13, pytest.param(1, marks=pytest.mark.long)])
def test_after_a_failure_at_any_statement_the_same_command_finishes(plain, every_engine, monkeypatch, stride):
    plain.store = every_engine
    project = plain.fill(MEMBERS_LOG).load()
    original = dump(every_engine)
    passed(overwrite(project, "ann"))
    finished = dump(every_engine)
    statements = FailingStatements(every_engine, monkeypatch)

    def fails_after_the_question(statement):
        def arm(question):
            statements.left = statement

        return statements.fails(None, lambda: overwrite(project, "ann", confirm=arm))

    reset(every_engine, MEMBERS_LOG)
    statement = 0
    while fails_after_the_question(statement):
        assert not [name for name in tables(every_engine) if name.startswith("wb_before")]
        if dump(every_engine) != original:
            assert dump(every_engine) == finished
            passed(overwrite(project, "ann"))
            assert sql(every_engine, "SELECT state FROM wb_history") == [("done",)]
            assert sorted(tables(every_engine)) == ["events", "wb_history"]
            assert b"Quist" not in plain.bytes()
            reset(every_engine, MEMBERS_LOG)
        statement += stride
    assert statement > 10


def test_an_application_cannot_forget_until_the_originals_are_pruned(members, tmp_path_factory):
    passed(members.fill(MEMBERS_LOG).migrate(encrypt=True))
    elsewhere = shutil.copytree(members.root / "schemas", tmp_path_factory.mktemp("app") / "schemas").parent
    without_store = builder.ProjectFolder(elsewhere).write({"workbench.toml": f"keys = '{members.keys}'"})
    with pytest.raises(WorkbenchError, match="Run `wb prune`"):
        without_store.vault().forget("ann")
    passed(builder.prune(members))

    members.write({"schemas/Paid/v2.json": MEMBERS["schemas/Paid/v1.json"]})
    members.write({"upcasters/paid.py": step("Paid.v1", "Paid.v2", "lambda data: data")})
    passed(members.migrate())  # whose originals are encrypted
    assert len(without_store.vault().forget("ann")) == 1
    passed(builder.rollback(members))
    assert members.states_by_key()["bob"]["payees"] == [GONE]


def test_a_rollback_does_not_restore_whom_the_key_store_has_forgotten(members):
    passed(members.fill(MEMBERS_LOG).migrate(encrypt=True))
    keys = KeyStore(members.load().config)
    keys.destroy(keys.of("ann"))  # as an earlier release's `Vault.forget` did
    encrypted = dump(members.store)
    assert codes(builder.rollback(members)) == ["restores-forgotten"]
    shutil.rmtree(members.root / "schemas")
    assert codes(builder.rollback(members)) == ["restores-forgotten"]
    with pytest.raises(WorkbenchError, match="only the key store can say"):
        builder.rollback(members.write({"workbench.toml": WITHOUT_KEYS}))
    assert dump(members.store) == encrypted

    members.write({"workbench.toml": 'keys = "new.db"'}).vault(create=True)  # the way out, if the key store is lost
    passed(builder.rollback(members))


def test_a_payload_that_is_personal_as_a_whole_and_a_map_with_personal_keys(plain):
    visits = {"type": "object", "propertyNames": {"x-personal": True}}
    plain.write({"schemas/Told/v1.json": {"type": "object", "x-personal": True}})
    plain.write({"schemas/Met/v1.json": closed(visits=visits)})
    plain.fill([event("ann", "Told.v1", {"secret": "a"}), event("ann", "Met.v1", {"visits": {"Dr Who": 2}})])
    passed(overwrite(plain, "ann"))
    assert plain.payloads() == [GONE, {"visits": GONE}]
    passed(plain.replay())


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("CREATE UNIQUE INDEX one_name ON events (json_extract(data, '$.payee_name'))", "column-cannot-hold"),
        ("ALTER TABLE events ADD COLUMN payload_size; UPDATE events SET payload_size = length(data)", "stale-value"),
    ],
)
def test_the_preflight_judges_an_overwrite(plain, statement, code):
    sql(plain.fill(MEMBERS_LOG).store, *statement.split("; "))
    before = dump(plain.store)
    assert codes(overwrite(plain, "ann", "bob")) == [code]
    assert dump(plain.store) == before


def test_without_positions_a_match_is_excused_by_its_streams_alias(plain):
    plain.write(NOTES).fill([*MEMBERS_LOG, event("cy@example.org", "Noted.v1", {"text": "the ship Annika Quist"})])
    columns = "stream_id text, sequence int, type text, version int, data text, metadata text"
    sql(
        plain.store,
        f"CREATE TABLE log ({columns}, PRIMARY KEY (stream_id, sequence)) WITHOUT ROWID",
        "INSERT INTO log SELECT stream_id, sequence, type, version, data, metadata FROM events",
        "DROP TABLE events",
        "ALTER TABLE log RENAME TO events",
    )
    plain.edit("workbench.toml", "[privacy]", '[layout]\norder = ["stream_id", "sequence"]\n[privacy]')
    options = builder.typed(plain.root, "forget ann --overwrite").notes[0].splitlines()[-1]
    assert "Noted.text@stream=personal-" in options
    passed(builder.typed(plain.root, f"forget ann --overwrite --yes {options}"))
    assert plain.states_by_key()["bob"]["payees"] == [GONE]
