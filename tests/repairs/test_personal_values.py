"""A repair keeps personal values where they are marked, and out of its report."""

import builder
import pytest
from samples import MEMBERS_LOG
from support import closed, codes, event, passed, sql

BY_NAME = """
    from workbench import Projection
    by_name = Projection("by_name", lambda: 0, key=lambda event: event.data["member"]["name"])
    by_name.on("Joined")(lambda count, event: count + 1)
"""


def with_repair(members, body, type):
    head = f"from workbench import Event, repair\n@repair('fix', types=['{type}'])\ndef mend(event):\n    "
    return members.write({"repairs/fix.py": head + body}).fill(MEMBERS_LOG)


def test_a_key_is_hidden_before_and_after_its_value_is_corrected(members):
    with_repair(members, "event.data['member']['name'] += 'ova'", "Joined").write({"projections/by_name.py": BY_NAME})
    passed(builder.repair(members, dry_run=True, changes=members.root / "keys.csv"))
    keys = (members.root / "keys.csv").read_text()
    assert keys.count("by_name,personal-") == 4
    assert "Quist" not in keys


@pytest.mark.parametrize(
    "body",
    [
        "return [event, Event(event.stream_id, 'Noted', {'text': event.data['payee_name'].split()[1]})]",
        "event.stream_id = event.data['payee_name']",
    ],
    ids=["a part of it", "as a stream's id"],
)
def test_a_personal_value_does_not_leave_the_marked_fields(members, body):
    with_repair(members, body, "Paid").write({"schemas/Noted/v1.json": closed(text="string")})
    assert codes(builder.repair(members, offline=True)) == ["personal-data-unmarked"]


@pytest.mark.parametrize("leaks", [True, False])
def test_edits_that_are_too_many_to_keep_are_tried_too(tmp_path, monkeypatch, leaks):
    monkeypatch.setattr("workbench.migration.repair.leaks._EDITS_KEPT", 5)
    note = "event.data['email'][:6]" if leaks else "'last'"
    files = {
        "schemas/Noted/v1.json": closed(email={"type": "string", "x-personal": True}, note="string"),
        "repairs/fix.py": f"""
            from workbench import repair
            @repair("fix", types=["Noted"])
            def mend(event):
                event.data["note"] = {note} if event.position == 20 else "seen"
            """,
    }
    log = [event(f"s{n}", "Noted.v1", {"email": f"buyer{n}@example.org", "note": ""}) for n in range(20)]
    builder.make(tmp_path, files, log)
    report = builder.repair(tmp_path)
    assert codes(report) == (["personal-data-unmarked"] if leaks else [])
    assert report.counts["events_changed"] == 20
    assert "buyer1" not in str(report.findings) + str(report.tables)


CARRYING = """
    from workbench import repair
    remembered = {{}}
    @repair("fix", types=["Joined", "Paid"])
    def mend(event):
        key = {key}
        if event.type == "Joined":
            remembered.setdefault(key, event.data)
        else:
            event.data["receipt"] = {value}
    """


@pytest.mark.slow
@pytest.mark.parametrize("across_streams", [False, True])
@pytest.mark.parametrize(
    "value, expected",
    [
        ('remembered[key]["email"]', ["personal-data-unmarked"]),
        ('remembered[key]["email"].encode().hex() if key == "3" else "none"', ["personal-data-unmarked"]),
        ('remembered[key]["plan"]', []),
        ("str(len(remembered))", []),
    ],
    ids=["a copy", "encoded once", "an unmarked value", "a count"],
)
def test_a_value_that_is_carried_from_an_earlier_event(tmp_path, across_streams, value, expected):
    files = {
        "schemas/Joined/v1.json": closed(email={"type": "string", "x-personal": True}, plan="string"),
        "schemas/Paid/v1.json": closed(receipt="string"),
        "repairs/fix.py": CARRYING.format(key="event.stream_id[-1]", value=value),
    }
    log = []
    for n in range(5):
        log.append(event(f"member-{n}", "Joined.v1", {"email": f"buyer{n}@example.org", "plan": f"plan {n}"}))
        log.append(event(f"order-{n}" if across_streams else f"member-{n}", "Paid.v1", {"receipt": ""}))
    builder.make(tmp_path, files, log)
    report = builder.repair(tmp_path)
    assert codes(report) == expected
    assert "buyer" not in str(report.tables) + str(report.details)


def make_contacts(root, *lines, unreadable=False):
    marked = {"type": "string", "x-personal": True}
    body = "\n    ".join(lines)
    files = {
        "schemas/Joined/v1.json": closed(email=marked, name=marked, born=marked, note="string"),
        "repairs/fix.py": "import datetime, hashlib, itertools, json\nfrom workbench import repair\n"
        f"numbers = itertools.count()\n@repair('fix', types=['Joined'], unreadable={unreadable})\n"
        f"def mend(event):\n    {body}",
    }
    people = [
        {"email": f"buyer{n}@{domain}", "name": f"Zoë Quist{n}", "born": f"19{70 + n}-11-05", "note": ""}
        for n, domain in enumerate(["acme.example", "web.example"] * 4)
    ]
    return builder.make(root, files, [event(f"s{n}", "Joined.v1", data) for n, data in enumerate(people)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement, leaks",
    [
        ("event.data['note'] = event.data['name'].encode().hex()", True),
        ("event.data['note'] = hashlib.md5(event.data['email'].encode()).hexdigest()", True),
        ("event.recorded_at = datetime.datetime.fromisoformat(event.data['born'] + 'T00:00Z')", True),
        ("event.stream_id = hashlib.md5(event.data['email'].encode()).hexdigest()", True),
        ("event.data['note'] = 'seen'", False),
    ],
)
def test_picking_by_a_personal_value_does_not_excuse_what_is_written(tmp_path, statement, leaks):
    make_contacts(tmp_path, f"if event.data['email'].endswith('@acme.example'): {statement}")
    assert codes(builder.repair(tmp_path, offline=True)) == (["personal-data-unmarked"] if leaks else [])


@pytest.mark.slow
def test_a_counter_is_not_personal_though_the_repair_refuses_some_twins(tmp_path):
    make_contacts(
        tmp_path,
        "if event.position % 3 == 0 and not event.data['name'].startswith('Zoë'): raise ValueError",
        "event.data['note'] = str(next(numbers))",
    )
    passed(builder.repair(tmp_path))


@pytest.mark.parametrize("note, expected", [("event.data['born'][:4]", ["personal-data-unmarked"]), ("'mended'", [])])
def test_what_is_made_from_an_unreadable_row(tmp_path, note, expected):
    store = make_contacts(
        tmp_path,
        "if isinstance(event.data, bytes):",
        "    event.data = json.loads(event.data.decode('latin-1'))",
        f"    event.data['note'] = {note}",
        unreadable=True,
    )
    text = '{"email": "zoe@web.example", "name": "Zoë Quist", "born": "1984-02-03", "note": ""}'
    sql(store, f"UPDATE events SET data = x'{text.encode('latin-1').hex()}' WHERE position = 2")
    assert codes(builder.repair(tmp_path)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("target", ["event.stream_id", "event.data['note']"])
def test_joining_the_streams_that_share_a_personal_value_is_no_leak(tmp_path, target):
    files = {
        "schemas/Joined/v1.json": closed(email={"type": "string", "x-personal": True}, note="string"),
        "repairs/fix.py": f"""
            from workbench import repair
            first_streams = {{}}
            @repair("fix", types=["Joined"])
            def mend(event):
                first = first_streams.setdefault(event.data["email"], event.stream_id)
                if first != event.stream_id:
                    {target} = first
            """,
    }
    log = [event(f"s{n}", "Joined.v1", {"email": f"buyer{n % 2}@example.org", "note": ""}) for n in range(8)]
    builder.make(tmp_path, files, log)
    assert passed(builder.repair(tmp_path, offline=True)).counts["events_changed"] == 6
