import json
from contextlib import closing

import builder
import pytest
from samples import MEMBERS_LOG, PERSONAL
from support import closed, codes, connect, event, passed, sql, wb

from workbench import FORGOTTEN, Event, WorkbenchError
from workbench.commands.demo import create_bank
from workbench.stores.sql.dialects.registry import connect as open_database

GONE = "$wb:forgotten"
SNAPSHOTS = '[layout]\nsnapshots = [{table = "snapshots", stream_id = "id", sequence = "at", state = "state"}]\n'
ANY_NOTE = {"schemas/Noted/v1.json": {"type": "object"}}
THOMASES = [event(f"tom-{number}", "Joined.v1", {"name": "Thomas", "plan": "gold"}) for number in range(3)]
OWNERS = """
    from workbench import Projection

    owners = Projection("owners")
    owners.on("AccountOpened")(lambda state, event: event.data["owner"])
"""


@pytest.mark.slow
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_neither_plaintext_nor_key_is_left_in_the_banks_files(tmp_path, journal):
    create_bank(tmp_path, events=1500)
    bank = builder.ProjectFolder(tmp_path, tmp_path / "events.db")
    bank.edit("workbench.toml", 'store = "events.db"', 'store = "events.db"\nkeys = "keys.db"\nlayout.ignore = ["old"]')
    bank.write({"projections/owners.py": OWNERS})
    balances, owners = bank.states_by_key("balance"), bank.states_by_key("owners")
    with closing(connect(bank.store)) as application, closing(connect(bank.keys)) as key_reader:
        for db in (application, key_reader):  # open all along, so that no closing tidies the log away
            db.executescript(
                f"PRAGMA journal_mode = {journal}; PRAGMA secure_delete = OFF; SELECT * FROM sqlite_master"
            )
        application.execute("CREATE TABLE old AS SELECT * FROM events")  # dropped below, which leaves free pages
        passed(bank.migrate(encrypt=True, offline=True))
        application.execute("DROP TABLE old")
        bank.encrypt()
        [(key,)] = key_reader.execute("SELECT secret FROM wb_keys WHERE subject = 'account-0001'").fetchall()
        events = sql(bank.store, "SELECT * FROM events")

        outcome = wb(tmp_path, "forget", "account-0001", "--yes")

        assert (outcome.status, outcome.report["counts"]["keys_destroyed"]) == (0, 1)
        content = bank.bytes()
    assert not any(it in content for it in (b"Holder 1", b"holder1@example.com", b"Example Road", key))
    assert sql(bank.store, "SELECT * FROM events") == events
    assert bank.states_by_key("balance") == balances
    assert bank.states_by_key("owners") == {**owners, "account-0001": {"name": GONE, "email": GONE}}
    assert bank.verify().ok


@pytest.mark.slow
def test_a_subject_is_forgotten_in_other_peoples_streams_too(members, database, request):
    members.store = database
    if "://" in database:
        members.edit("workbench.toml", "keys.db", request.getfixturevalue("new_postgres")())
    report = members.fill(MEMBERS_LOG).encrypt().forget("ann")
    assert (report.counts["events"], report.counts["values"], report.details["receipt"]["subject"]) == (2, 3, "ann")
    assert members.states_by_key() == {
        "ann": {"name": GONE, "cents": 500, "payees": ["Roberto Vance"]},
        "bob": {"name": "Roberto Vance", "cents": 70, "payees": [GONE]},
    }
    again = members.forget("ann")
    assert (again.ok, again.counts["keys_destroyed"]) == (True, 0)
    assert again.details["receipt"] == report.details["receipt"]


def test_a_forgotten_subject_comes_back(members):
    vault = members.fill(MEMBERS_LOG).encrypt().vault()
    members.forget("ann")
    members.append(vault.encrypt(Event("bob", "Paid", {"cents": 1, "payee_id": "ann", "payee_name": "Ann Roe"}, 1)), 3)
    assert members.states_by_key()["bob"]["payees"] == [GONE, "Ann Roe"]
    assert next(vault.decrypt([Event("bob", "Paid", members.payloads()[3], 1)])).data["payee_name"] is FORGOTTEN
    assert members.forget("ann").counts["keys_destroyed"] == 1
    assert members.states_by_key()["bob"]["payees"] == [GONE, GONE]


def test_a_forgotten_value_passes_validation_and_migration(members):
    members.fill(MEMBERS_LOG).encrypt().forget("ann")
    step = """
        from workbench import upcast

        @upcast("Joined.v2", to="Joined.v3")
        def copied(data):
            return {**data, "alias": data["member"]["name"]}
    """
    alias = {"type": "string", "pattern": "^[A-Z]", "x-personal": True}
    member = closed(name=alias)
    members.write(
        {"schemas/Joined/v3.json": closed(member=member, plan="string", alias=alias), "upcasters/later.py": step}
    )
    assert members.migrate().ok
    assert members.payloads()[0] == {"member": {"name": GONE}, "plan": "gold", "alias": GONE}
    assert sql(members.keys, "SELECT subject FROM wb_keys WHERE secret IS NOT NULL") == [("bob",)]


@pytest.mark.slow
def test_a_dry_run_or_an_unanswered_question_destroys_nothing(members):
    before = members.fill(MEMBERS_LOG).encrypt().bytes()
    assert members.forget("ann", dry_run=True).summary.startswith("Would destroy 1 key of ann")
    outcome = wb(members.root, "forget", "ann")
    assert (outcome.status, "Pass --yes" in outcome.err) == (2, True)
    assert members.bytes() == before


@pytest.mark.slow
def test_it_refuses_while_plaintext_is_left_and_says_how_to_remove_it(members, database):
    members.store = database
    members.fill(MEMBERS_LOG)
    for code, fix, remedy in [
        ("plaintext-in-events", "wb migrate --encrypt", lambda: members.migrate(encrypt=True)),
        ("plaintext-in-originals", "wb prune", members.encrypt),
    ]:
        (finding,) = members.forget("ann").findings
        assert (finding.code, finding.count, fix in finding.fix) == (code, 2, True)
        remedy()
    assert codes(members.forget("nobody")) == ["unknown-subject"]
    assert members.states_by_key()["ann"]["name"] == "Annika Quist"


@pytest.mark.slow
@pytest.mark.parametrize(
    "row",
    [
        "'ann', 'Noted', 1, '{\"text\": \"called ANNIKA QUIST today\"}', NULL",
        "'ann', 'Joined', 1, '{\"name\": \"cut sho', NULL",
        '\'zed\', \'Paid\', 1, \'{"cents": 1, "payee_id": "ann", "payee_name": "Miss Q"}\', 1',
    ],
    ids=["unmarked", "unreadable", "archived"],
)
def test_plaintext_in_events_that_no_migration_encrypts(members, row):
    members.write(ANY_NOTE)
    sql(members.fill(MEMBERS_LOG).encrypt().store, "ALTER TABLE events ADD COLUMN deleted")
    members.edit("workbench.toml", "[privacy]", '[layout]\narchived = "deleted"\n[privacy]')
    sql(members.store, f"INSERT INTO events (sequence, stream_id, type, version, data, deleted) VALUES (9, {row})")
    assert codes(members.forget("ann")) == ["plaintext-in-events"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "state", "refused"),
    [
        (SNAPSHOTS, {"name": "Annika Quist"}, True),
        (SNAPSHOTS, {"greeting": "Dear Ms Quist"}, True),
        (SNAPSHOTS, {"cents": 500, "plan": "gold", "payee": "bob"}, False),
        ("", {"name": "Annika Quist"}, True),
    ],
)
def test_snapshots(members, layout, state, refused):
    sql(members.fill(MEMBERS_LOG).encrypt().store, "CREATE TABLE snapshots (id text, at integer, state text)")
    sql(members.store, f"INSERT INTO snapshots VALUES ('ann', 1, '{json.dumps(state)}'), ('other', 1, '\"Zed\"')")
    members.edit("workbench.toml", "[privacy]", f"{layout}[privacy]")
    assert codes(members.forget("ann")) == ["plaintext-in-snapshots"] * refused
    sql(members.store, "PRAGMA secure_delete = OFF", "DELETE FROM snapshots WHERE id = 'ann'")
    assert members.forget("ann").ok
    assert b"Quist" not in members.bytes()


def test_the_receipt_says_when_a_read_model_still_has_a_value(members):
    members.fill(MEMBERS_LOG).encrypt()
    sql(members.store, "CREATE TABLE people AS SELECT 'Annika Quist' AS name")
    report = passed(members.forget("ann"))
    assert "Not erased, and still holding their values: people.name (1 row)." in report.summary
    assert report.details["receipt"]["not_erased"] == ["people.name (1 row)"]


@pytest.mark.slow
def test_every_table_of_the_database_is_searched(members, postgres):
    members.store = postgres
    members.fill(MEMBERS_LOG).encrypt()
    sql(postgres, "CREATE SCHEMA crm", "CREATE TABLE crm.mail AS SELECT to_jsonb('Dear annika quist'::text) AS body")
    assert passed(members.forget("ann")).details["receipt"]["not_erased"] == ["crm.mail.body (1 row)"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "field"),
    [
        ("""'zed', 'Unknown', '{"a": [{"b": "to Annika\\u0020Quist"}]}', NULL""", "Unknown.*[].*"),
        ("""'zed', 'Unknown', '{"annika-quist": 1}', NULL""", "Unknown"),
        ("""'zed', 'Unknown', '{}', 'from 192.0.2.77'""", "note"),
        ("""'user-annika.quist', 'Unknown', '{}', NULL""", "stream_id"),
        ("""'zed', 'Unknown', '{"a": "Jannika Quister", "b": "192.0.2.771"}', NULL""", None),
    ],
)
def test_a_value_anywhere_in_the_log_is_refused_unless_it_is_excepted(members, row, field):
    sql(members.fill(MEMBERS_LOG).encrypt().store, "ALTER TABLE events ADD COLUMN note")
    sql(members.store, f"INSERT INTO events (sequence, stream_id, type, data, note) VALUES (1, {row})")
    assert codes(members.forget("ann", dry_run=True)) == ["plaintext-in-events"] * bool(field)
    receipt = passed(members.forget("ann", excepted=[field or "other"])).details["receipt"]
    assert receipt.get("not_erased") == (field and [field])


@pytest.mark.parametrize(
    ("value", "copy"),
    [
        ("1984-03-17", {"at": "1984-03-17T00:00:00Z"}),
        ("1984-03-17", {"at": "17.3.1984"}),
        ("1984-03-17", {"at": 19840317}),
        ("+49 170 5551234", {"call": "0170/555 12 34"}),
        ("Annika Quist", {"file": "invoiceAnnikaQuist2024.pdf"}),
        ("Annika Quist", {"first": "Annika", "last": "Quist"}),
        ("Jürgen Müller", {"to": "Mu\u0308ller, Ju\u0308rgen"}),
        ("Jürgen Müller", {"html": "J&uuml;rgen M&uuml;ller"}),
    ],
)
def test_a_value_in_another_form_is_found(members, value, copy):
    members.write(ANY_NOTE)
    members.fill([event("ann", "Joined.v1", {"name": value, "plan": "gold"}), event("ann", "Noted.v1", copy)]).encrypt()
    assert codes(members.forget("ann")) == ["plaintext-in-events"]
    passed(members.forget("ann", excepted=["Noted", *(f"Noted.{it}" for it in copy)]))


@pytest.mark.parametrize(
    ("value", "other"),
    [
        ("1984-03-17", event("order", "Noted.v1", {"due": "1984-03-17"})),
        ("Thomas", event("cy", "Paid.v1", {"cents": 1, "payee_id": "di", "payee_name": "Peter Thomas"})),
    ],
)
def test_a_date_or_a_common_name_elsewhere_is_chance(members, value, other):
    log = [event("ann", "Joined.v1", {"name": value, "plan": "gold"}), other, *THOMASES]
    passed(members.fill(log).encrypt().forget("ann"))


def test_a_namesake_does_not_keep_anyone_from_being_forgotten(members):
    members.fill([*MEMBERS_LOG, event("cy", "Joined.v1", {"name": "Annika Quist", "plan": "basic"})]).encrypt()
    passed(members.forget("ann"))
    assert members.states_by_key()["cy"]["name"] == "Annika Quist"


@pytest.mark.parametrize(("twin", "is_named"), [("cy", True), ("cyrus-younghusband", False)])
def test_the_receipt_names_a_second_account_with_the_same_address(members, twin, is_named):
    members.write({"schemas/Subscribed/v1.json": closed(email=PERSONAL)})
    log = [event(stream, "Subscribed.v1", {"email": "aq@example.org"}) for stream in ("ann", twin)]
    joined = event(twin, "Joined.v1", {"name": "Cyrus Younghusband", "plan": "basic"})
    members.fill([*MEMBERS_LOG, joined, *log]).encrypt()

    report = passed(members.forget("ann"))

    (shown,) = report.details["receipt"]["linked_subjects"]
    assert (shown == twin) == is_named
    assert f"Linked to this person, but not forgotten: {shown}." in report.summary
    assert "linked_subjects" not in passed(members.forget(twin, excepted=["stream_id"])).details["receipt"]


def test_the_receipt_names_their_order_if_its_own_marked_values_stay(members):
    theirs = {"type": "string", "x-personal": {"subject": "customer"}}
    members.write({"schemas/Ordered/v1.json": closed(customer="string", to=theirs)})
    order = event("order-1", "Ordered.v1", {"customer": "ann", "to": "9 Mill Lane"})
    members.fill([*MEMBERS_LOG, order | {"metadata": '{"user": {"ip": "203.0.113.9"}}'}]).encrypt()

    assert passed(members.forget("ann", dry_run=True)).details["linked_subjects"] == ["order-1"]
    assert "linked_subjects" not in passed(members.forget("ann", "order-1")).details["receipt"]


@pytest.mark.parametrize(
    ("order", "linked"),
    [
        ([event("order-1", "Ordered.v1", {"customer": "ann"})], []),
        ([event("order-1", "Sent.v1", {"to": "9 Mill Lane"})], []),
        ([event("order-1", "Sent.v1", {"to": "9 Mill Lane"}) | {"metadata": '{"by": "ann"}'}], ["order-1"]),
        (
            [event("order-1", "Sent.v1", {"to": "9 Mill Lane"}), event("order-1", "Ordered.v1", {"customer": "ann"})],
            ["order-1"],
        ),
    ],
)
def test_a_stream_is_linked_if_it_names_the_person_and_has_marked_values_anywhere(members, order, linked):
    members.write({"schemas/Ordered/v1.json": closed(customer="string"), "schemas/Sent/v1.json": closed(to=PERSONAL)})
    members.fill([*MEMBERS_LOG, *order]).encrypt()
    assert passed(members.forget("ann")).details["receipt"].get("linked_subjects", []) == linked


def test_a_dry_run_lists_many_linked_subjects(members):
    members.write({"schemas/Ordered/v1.json": closed(customer="string", to=PERSONAL)})
    orders = [event(f"order-{n}", "Ordered.v1", {"customer": "ann", "to": f"{n} Mill Lane"}) for n in range(7)]
    members.fill([*MEMBERS_LOG, *orders]).encrypt()
    (table,) = [table for table in members.forget("ann", dry_run=True).tables if table.title == "Linked subjects"]
    assert table.rows == [[f"order-{n}"] for n in range(7)]


def test_the_receipt_for_destroyed_keys_has_the_reason(members):
    members.fill(MEMBERS_LOG).encrypt()
    with pytest.raises(WorkbenchError, match="--reason holds one of the personal values"):
        members.forget("ann", reason="asked for by Annika Quist")
    assert passed(members.forget("ann", reason="request 17")).details["receipt"]["reason"] == "request 17"


def test_a_copy_under_another_subject_leads_to_naming_that_subject_too(members):
    members.write({"schemas/Ordered/v1.json": closed(to=PERSONAL)})
    members.fill([*MEMBERS_LOG, event("order-1", "Ordered.v1", {"to": "Annika Quist"})]).encrypt()
    (finding,) = members.forget("ann").findings
    assert "add its id to the command" in finding.fix
    passed(members.forget("ann", finding.examples[0]["stream_id"]))


def test_it_refuses_if_the_streams_would_crash_afterwards(members):
    members.fill(MEMBERS_LOG).encrypt().edit(
        "projections/members.py", '["member"]["name"]', '["member"]["name"].title()'
    )
    assert codes(members.forget("ann")) == ["forgetting-breaks-replay"]
    assert members.states_by_key()["ann"]["name"] == "Annika Quist"


@pytest.mark.parametrize("state", ['state = "state"', ""])
def test_encrypting_deletes_the_snapshots_of_streams_with_marks(members, state):
    members.fill([*MEMBERS_LOG, event("till", "Rung", {})]).edit("workbench.toml", 'metadata = ["user.ip"]', "")
    members.edit(
        "workbench.toml", "[privacy]", SNAPSHOTS.replace(', state = "state"', state and f", {state}") + "[privacy]"
    )
    sql(members.store, "CREATE TABLE snapshots (id text, at integer, state text)")
    sql(members.store, """INSERT INTO snapshots VALUES ('ann', 1, '{"a": "Ms Quist"}'), ('till', 1, '{}')""")
    assert sql(members.encrypt().store, "SELECT id FROM snapshots") == [("till",)]
    assert b"Quist" not in members.bytes()


def test_scrubbing_keeps_implicit_rowids(tmp_path):
    file = str(tmp_path / "log.db")
    sql(file, "CREATE TABLE log (a)", "INSERT INTO log (rowid, a) VALUES (5, 'x'), (9, 'y')")
    with open_database(file, writable=True) as db:
        db.erase_deleted(rebuild=True)
    assert sql(file, "SELECT rowid FROM log") == [(5,), (9,)]
    assert sql(file, "SELECT name FROM sqlite_master") == [("log",)]


@pytest.mark.slow
@pytest.mark.parametrize(("old", "value"), [("name", "Annika Maiden"), ("name", "An"), ("called", "Annika Maiden")])
def test_a_value_that_only_a_later_version_marks_is_plaintext_too(members, old, value):
    step = f'upcast("Seen.v1", to="Seen.v2")(lambda data: {{"name": data["{old}"]}})'
    members.write({"schemas/Seen/v1.json": closed(**{old: "string"}), "schemas/Seen/v2.json": closed(name=PERSONAL)})
    members.write({"upcasters/seen.py": f"from workbench import upcast\nstep = {step}"}).fill(MEMBERS_LOG).encrypt()
    members.append(members.vault().encrypt(Event("ann", "Seen", {old: value}, 1)), 3)
    assert codes(members.forget("ann")) == ["plaintext-in-events"]
    assert not codes(members.encrypt().forget("ann"))


def test_union_branches_that_name_different_subjects_are_not_guessed_between(members):
    def branch(way, subject):
        name = {"type": "string", "x-personal": {"subject": subject}}
        return closed(way={"const": way}, payer="string", payee="string", name=name)

    members.write({"schemas/Sent/v1.json": {"oneOf": [branch("in", "payer"), branch("out", "payee")]}}).fill(
        MEMBERS_LOG
    ).encrypt()
    members.append(Event("till", "Sent", {"way": "out", "payer": "ann", "payee": "bob", "name": "R. Vance"}, 1), 1)
    assert codes(members.migrate(encrypt=True)) == ["no-subject"]
    assert codes(members.forget("bob")) == ["plaintext-in-events"]


@pytest.mark.slow
def test_workers_find_a_value_that_only_another_stream_has_of_the_subject(members, monkeypatch):
    monkeypatch.setattr("workbench.stores.source.PARTITION_ROWS", 1)
    paid = event("cy", "Paid.v1", {"cents": 1, "payee_id": "ann", "payee_name": "Annika Lindqvist"})
    members.fill([*MEMBERS_LOG, paid, event("zed", "Noted.v1", {"text": "ask ANNIKA LINDQVIST"})]).encrypt()
    (finding,) = members.forget("ann", workers=2).findings
    assert (finding.code, finding.examples[0]["stream_id"]) == ("plaintext-in-events", "zed")


@pytest.mark.parametrize(
    ("value", "copy"),
    [
        ("Annika Quist", {"first": "Annika", "last": "Quist"}),
        ("Annika Quist", {"to": "\uff21nni\u200bka Quist"}),
        ("Annika Quist", '{"to": "Annika Quist", "to": "x"}'),
        ("987654321", '{"number": 9.87654321e8}'),
        ("Lindqvist", {"note": "ask Lindqvist"}),
    ],
)
def test_a_value_in_another_form_is_found_in_another_stream(members, value, copy):
    members.write({"schemas/Noted/v1.json": {"properties": {"note": PERSONAL}}})
    members.fill([event("ann", "Joined.v1", {"name": value, "plan": "gold"}), event("zed", "Noted.v1", copy)]).encrypt()
    assert codes(members.forget("ann")) == ["plaintext-in-events"]


@pytest.mark.parametrize("other", ["Thomas", "Ana Thomas de Lopez", "martin.thomas@example.com"])
def test_a_common_name_in_anothers_own_name_is_theirs(members, other):
    members.write({"schemas/Noted/v1.json": closed(display=PERSONAL)})
    log = [event("ann", "Joined.v1", {"name": "Thomas", "plan": "gold"}), event("zed", "Noted.v1", {"display": other})]
    passed(members.fill(log + THOMASES).encrypt().forget("ann"))


@pytest.mark.parametrize("stream", ["ann", "till"])
def test_an_event_without_a_schema_is_refused_until_the_fix_is_followed(members, stream):
    members.fill([*MEMBERS_LOG, event(stream, "Reached.v1", {"who": "ann", "email": "aq@example.net"})]).encrypt()
    (finding,) = members.forget("ann").findings
    assert finding.code == "event-without-schema"
    assert "Write a schema" in finding.fix

    email = {"type": "string", "x-personal": {"subject": "who"}}
    members.write({"schemas/Reached/v1.json": closed(who="string", email=email)})
    assert codes(members.forget("ann")) == ["plaintext-in-events"]
    passed(members.encrypt().forget("ann"))
    assert b"aq@example.net" not in members.bytes()


def test_a_version_without_a_schema_is_refused(members):
    members.fill(MEMBERS_LOG).encrypt().append(Event("ann", "Joined", {"name": "Of Tomorrow"}, 9), 3)
    assert codes(members.forget("ann")) == ["event-without-schema"]


def test_values_that_are_marked_apart_are_found_together_in_other_tables(members):
    members.write({"schemas/Named/v1.json": closed(first=PERSONAL, last=PERSONAL)})
    members.fill([event("ann", "Named.v1", {"first": "Ida", "last": "Roe"})]).encrypt()
    sql(
        members.store,
        "CREATE TABLE letters AS SELECT 'Dear Roe, Ida' AS body",
        "CREATE TABLE people AS SELECT 'Roe' AS family, 7 AS visits, 'Ida' AS given",
        "CREATE TABLE strangers AS SELECT 'Ida' AS given, 'Monroe' AS family",
    )
    places = passed(members.forget("ann")).details["receipt"]["not_erased"]
    assert places == ["letters.body (1 row)", "people.family (1 row)", "people.given (1 row)"]


@pytest.mark.parametrize("copy", [{"text": "for Roe, Ida"}, {"family": "Roe", "visits": 7, "given": "Ida"}])
def test_values_that_are_marked_apart_are_found_together_in_events(members, copy):
    members.write({"schemas/Named/v1.json": closed(first=PERSONAL, last=PERSONAL)})
    members.fill([event("ann", "Named.v1", {"first": "Ida", "last": "Roe"}), event("zed", "Noted.v1", copy)]).encrypt()
    assert codes(members.forget("ann")) == ["plaintext-in-events"]


def test_a_round_number_is_searched_for_like_any_other(members):
    members.write({"schemas/Hired/v1.json": closed(salary={"type": "integer", "x-personal": True}, text="string")})
    log = [event("ann", "Hired.v1", {"salary": 5200, "text": "earns 5200"})]
    assert codes(members.fill(log).encrypt().forget("ann")) == ["plaintext-in-events"]


def test_a_postcode_with_its_city_that_many_have_is_chance_elsewhere(members):
    schemas = {"Moved": closed(postcode=PERSONAL, city=PERSONAL), "Opened": closed(address="string")}
    members.write({f"schemas/{type}/v1.json": schema for type, schema in schemas.items()})
    people = ["ann", "bob", "cy", "di"]
    homes = [event(person, "Moved.v1", {"postcode": "10115", "city": "Berlin"}) for person in people]
    shop = event("shop", "Opened.v1", {"address": "10115 Berlin"})
    passed(members.fill([*homes, shop]).encrypt().forget("ann"))
