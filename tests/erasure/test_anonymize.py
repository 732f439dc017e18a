import json
from datetime import datetime

import builder
import pytest
from samples import MEMBERS_LOG, PERSONAL
from support import closed, codes, event, sql

from workbench import WorkbenchError
from workbench.commands.demo import create_bank
from workbench.erasure.anonymizing import register


def anonymized(folder, schema, payloads, **options):
    folder.write({"schemas/Seen/v1.json": schema}).fill([event("s", "Seen.v1", it) for it in payloads])
    assert not codes(folder.anonymize(**options))
    return folder.payloads(folder.root / "safe.db")


@pytest.mark.slow
def test_the_bank_keeps_its_balances(tmp_path):
    create_bank(tmp_path, events=2000)
    bank, safe = builder.ProjectFolder(tmp_path, tmp_path / "events.db"), tmp_path / "safe.db"
    report = bank.anonymize()
    assert report.ok
    assert {field["projection"] for field in report.details["fields_different"]} == {"turnover"}  # which is by month
    assert report.counts["states_compared"] > 100
    assert not any(it in safe.read_bytes() for it in (b"Holder", b"example.com", b"Example Road", b"202 555"))
    assert builder.verify(bank.load(safe)).ok
    bank.write({"workbench.toml": '[stubs]\n"projections.mail:send" = "mute"'})  # the oracle's table stays behind
    assert {key: it["cents"] for key, it in bank.states_by_key("balance", safe).items()} == dict(
        sql(bank.store, "SELECT * FROM balances")
    )


@pytest.mark.slow
def test_an_encrypted_store_gives_a_copy_that_needs_no_keys(members, database, request):
    members.store = database
    safe = request.getfixturevalue("new_postgres")() if "://" in database else str(members.root / "safe.db")
    report = members.fill(MEMBERS_LOG).encrypt().anonymize(safe)
    assert [(it["path"], it["states"]) for it in report.details["fields_different"]] == [("name", 2), ("payees[]", 2)]
    ann, bob = members.write({"workbench.toml": ""}).states_by_key(store=safe).values()
    assert (ann["payees"], bob["payees"]) == ([bob["name"]], [ann["name"]])
    assert ann["name"] not in ("Annika Quist", bob["name"])


@pytest.mark.slow
def test_the_secret_decides(members, monkeypatch):
    members.fill(MEMBERS_LOG)
    for name, secret in {"a.db": "s" * 16, "b.db": "s" * 16, "c.db": "t" * 16, "d.db": "", "e.db": ""}.items():
        monkeypatch.setenv("WB_ANONYMIZE_SECRET", secret)
        assert ("secret was random" in str(members.anonymize(name).notes)) == (not secret)
    a, b, c, d, e = (str(members.payloads(members.root / f"{name}.db")) for name in "abcde")
    assert a == b
    assert len({a, c, d, e}) == 4
    monkeypatch.setenv("WB_ANONYMIZE_SECRET", "1234")
    with pytest.raises(WorkbenchError, match="could be guessed"):
        members.anonymize()


def test_references_follow_their_streams(members):
    assert members.fill(MEMBERS_LOG).anonymize(stream_ids=True, upcast=True).counts["states_compared"] == 2
    ann, bob = (
        id
        for (id,) in sql(members.root / "safe.db", "SELECT stream_id FROM events WHERE position < 3 ORDER BY position")
    )
    payloads = members.payloads(members.root / "safe.db")
    assert [it.get("payee_id") for it in payloads] == [None, None, bob, ann]
    assert not {ann, bob} & {"ann", "bob"}
    assert "member" in payloads[0]


@pytest.mark.parametrize("id", ["zed@example.com", "member-zedrick"])
def test_personal_stream_ids_are_replaced_unasked(members, id):
    report = members.fill([*MEMBERS_LOG, event(id, "Joined.v1", {"name": "Zedrick", "plan": "gold"})]).anonymize()
    assert "Stream ids were replaced" in str(report.notes)
    assert id.encode() not in members.bytes("safe.db")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "values"),
    [
        ({"format": "email"}, ["a.b+c@example.com", "d@example.org"]),
        ({"format": "uuid"}, ["3f2b8c1e-7a4d-4e6f-9b05-c8d1e2f3a4b5"]),
        ({"format": "date"}, ["1984-02-29", "2001-12-31"]),
        ({"format": "date-time"}, ["1984-02-29T23:59:59.5+05:30"]),
        ({"format": "ipv4"}, ["192.0.2.255"]),
        ({"format": "uri"}, ["https://example.com/a%20b?c=d"]),
        ({"pattern": r"^DE\d{20}$"}, ["DE89370400440532013000"]),
        ({"minLength": 2, "maxLength": 3}, ["山田", "Zoë", "Жук"]),
        ({"minimum": 18, "maximum": 120}, [18, 64, 119]),
        ({"multipleOf": 0.25}, [1234.75, -800.5]),
    ],
)
def test_stand_ins_are_valid_and_different(folder, rules, values):
    copied = anonymized(folder, closed(it={**rules, "x-personal": True}), [{"it": it} for it in values])
    assert all(new["it"] != old and type(new["it"]) is type(old) for new, old in zip(copied, values, strict=True))
    assert builder.verify(folder.load(folder.root / "safe.db")).ok


def test_a_full_set_of_values_stays_distinct(folder, monkeypatch):
    monkeypatch.setattr(register, "_IN_MEMORY", 40)  # so that the rest go to the file
    codes = [f"{number:02}" for number in range(100)]
    copied = [it["code"] for it in anonymized(folder, closed(code=PERSONAL), [{"code": it} for it in codes * 2])]
    assert copied[:100] == copied[100:] != codes
    assert len(set(copied)) == 100


def test_a_value_stays_valid_where_a_step_takes_it(folder):
    step = """
        from workbench import upcast

        @upcast("Seen.v1", to="Seen.v2")
        def strict(data):
            return {**data, "zip": int(data["zip"])}
    """
    strict = closed(id={**PERSONAL, "pattern": "^cus_[a-f]+$"}, zip={"maximum": 20000, "x-personal": True}, at=PERSONAL)
    values = {"id": "cus_abcdef", "zip": "10115", "at": "1990-01-31 23:10:00"}
    folder.write(
        {"schemas/Seen/v1.json": closed(id=PERSONAL, zip=PERSONAL, at=PERSONAL), "schemas/Seen/v2.json": strict}
    )
    folder.write({"upcasters/steps.py": step})
    folder.fill([event("s", "Seen.v1", values), event("s", "Seen.v2", {**values, "zip": 10115})])
    assert folder.anonymize(upcast=True).ok
    old, new = folder.payloads(folder.root / "safe.db")
    assert old == new
    assert new["id"] != values["id"]
    assert datetime.fromisoformat(new["at"]) != datetime(1990, 1, 31, 23, 10)


def test_what_is_kept(folder):
    cleared = {"type": "string", "x-personal": False}
    either = {"anyOf": [closed(kind={"const": "sku"}, text=cleared), closed(kind={"const": "note"}, text="string")]}
    kept = {"sku": "A-1", "maybe": "B-2", "plan": "gold", "price": 1.10, "paid": True}
    fields = {"sku": cleared, "maybe": {"anyOf": [cleared, {"type": "null"}]}, "plan": {"enum": ["gold"]}}
    schema = {
        "properties": {**fields, "price": {"type": "number"}, "paid": {}, "either": either, "ill": {"x-personal": True}}
    }
    others = {"either": {"kind": "note", "text": "a remark"}, "ill": True, "undeclared": 4915112345678}
    (copied,) = anonymized(folder, schema, [kept | others])
    assert copied.items() >= {**kept, "ill": False}.items()
    assert not any(it in json.dumps(copied) for it in ("a remark", "undeclared", "4915112345678"))


def test_a_personal_value_with_no_stand_in_is_not_copied(folder):
    folder.write({"schemas/Seen/v1.json": closed(faith={**PERSONAL, "pattern": "^(quaker|sikh)$"})})
    assert codes(folder.fill([event("s", "Seen.v1", {"faith": "sikh"})]).anonymize()) == ["no-stand-in"]
    assert not (folder.root / "safe.db").exists()


RENAME = {"upcasters/seen.py": 'from workbench import rename\nsame = rename("Seen.v1", to="Seen.v2")'}


def test_a_number_that_only_a_later_version_marks_is_replaced(folder):
    folder.write({"schemas/Seen/v2.json": closed(born={"type": "integer", "x-personal": True}), **RENAME})
    assert anonymized(folder, closed(born="integer"), [{"born": 19840229}]) != [{"born": 19840229}]


def test_a_flag_that_a_step_turns_into_an_item_of_a_marked_list_is_replaced(folder):
    step = """
        from workbench import upcast
        listed = upcast("Seen.v1", to="Seen.v2")(lambda data: {"habits": ["smoker"] * data["smoker"]})
    """
    habits = closed(habits={"type": "array", "x-personal": True})
    folder.write({"schemas/Seen/v2.json": habits, "upcasters/seen.py": step})
    assert anonymized(folder, closed(smoker="boolean"), [{"smoker": True}]) == [{"smoker": False}]


def test_a_marked_member_flag_or_digit_does_not_show_in_the_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("WB_ANONYMIZE_SECRET", "0123456789abcdef")
    result = {"enum": ["positive", "negative"]}
    schema = closed(
        result=result,
        all={"type": "array", "items": result},
        ill="boolean",
        level={"type": "integer", "minimum": 0, "maximum": 1},
    )
    copies = []
    for number, (member, more) in enumerate([("positive", ["positive"] * 2), ("negative", [])]):
        payloads = [{"result": member, "all": more, "ill": bool(number), "level": number}] * 9
        (tmp_path / member).mkdir()
        folder = builder.ProjectFolder(tmp_path / member).write({"workbench.toml": ""})
        copies.append(anonymized(folder, schema | {"x-personal": True}, payloads))
    assert copies[0] == copies[1]


def test_a_value_is_kept_only_for_a_reason_that_the_report_states(folder):
    names = ("cents", "phone", "ref", "mileage", "lat")
    schema = closed(**dict.fromkeys(names, "number"), friend_id="string", pin="string", gender={"enum": ["f", "m"]})
    data = dict(zip(names, (123456789, 4915100001234, 4111111111111111, 2500, 48.137), strict=True))
    data |= {"friend_id": "1234", "pin": "1234", "gender": "f"}
    step = 'upcast("Seen.v1", to="Seen.v2")(lambda d: {"km": d["mileage"] * 2})'
    folder.write({"schemas/Seen/v1.json": schema, "upcasters/seen.py": f"from workbench import upcast\nstep = {step}"})
    folder.write({"schemas/Seen/v2.json": closed(km={"type": "number", "x-personal": True})})
    report = folder.fill([event("1234", "Seen.v1", data)]).anonymize()
    (copied,) = folder.payloads(folder.root / "safe.db")
    assert [name for name in data if copied[name] == data[name] and name != "gender"] == ["cents", "friend_id"]
    assert [row[1] for row in report.tables[-1].rows] == ["cents", "friend_id"]


@pytest.mark.parametrize(
    ("time", "format"),
    [
        ("2021-03-04T05:06:07.250+05:30", "%Y-%m-%dT%H:%M:%S.%f+05:30"),
        ("24.12.1984", "%d.%m.%Y"),
        ("09:30", "%H:%M"),
        ("Thu, 04 Mar 2021 05:06:07 GMT", "%a, %d %b %Y %H:%M:%S GMT"),
    ],
)
def test_a_time_stays_a_real_time(folder, time, format):
    (copied,) = anonymized(folder, closed(at=PERSONAL), [{"at": time}])
    assert copied["at"] != time and datetime.strptime(copied["at"], format) <= datetime(2021, 3, 4)


@pytest.mark.parametrize(
    ("id", "value"),
    [("patient-47110", 47110), ("annika", {"annika": 1}), ("user-anna", "Anna"), ("u/muller.zoe", "Zoë Müller")],
)
def test_stream_ids_made_of_personal_numbers_keys_or_another_streams_values(folder, id, value):
    folder.write({"schemas/Seen/v1.json": closed(it={"x-personal": True})})
    assert not codes(folder.fill([event("s", "Seen.v1", {"it": value}), event(id, "Other", {})]).anonymize())
    assert id.encode() not in folder.bytes("safe.db")


def test_a_short_marked_id_is_not_left_in_its_streams_id(folder):
    folder.write({"schemas/Seen/v1.json": closed(patient_id=PERSONAL)})
    assert not codes(folder.fill([event("patient-17", "Seen.v1", {"patient_id": "17"})]).anonymize())
    ((stream_id,),) = sql(folder.root / "safe.db", "SELECT stream_id FROM events")
    assert stream_id == "patient-" + folder.payloads(folder.root / "safe.db")[0]["patient_id"] != "patient-17"


def test_a_date_stays_in_its_century(folder):
    schema = closed(born={"type": "string", "format": "date", "x-personal": True})
    assert anonymized(folder, schema, [{"born": "1984-02-29"}])[0]["born"].startswith("19")


@pytest.mark.parametrize("rules", [{"format": "uuid"}, {"pattern": "^[0-9a-f]{8}-[0-9a-f]{4}-4[-0-9a-f]+$"}])
def test_long_ids_get_one_pseudonym_each(folder, rules):
    ids = [f"{n % 50:08x}-7a4d-4e6f-9b05-c8d1e2f3a4b5" for n in range(100)]
    copied = [it["id"] for it in anonymized(folder, closed(id=rules), [{"id": it} for it in ids])]
    assert (copied[:50], len({*copied, *ids})) == (copied[50:], 100)
