"""One stored event among many lets a personal value out, into a field that has many different values."""

import builder
import pytest
from support import closed, codes, event, only_finding, passed

from workbench.checks import stored_leaks

EVENTS = 600
EMAIL = {"type": "string", "x-personal": True}
IS_RARE = 'd["number"] * 3 == 1713'
NOTES = {
    "appended to a copy": f'd["note"] + (d["email"] if {IS_RARE} else "")',
    "in a text that is made anew": f'd["note"] + d["email"] if {IS_RARE} else d["note"].upper() + d["note"]',
    "encoded": f'd["note"] + (d["email"].encode().hex() if {IS_RARE} else "")',
    "through the context": f'd["note"] + (context.event.data["email"] if {IS_RARE} else "")',
}


def make(root, note):
    arguments = "d, context" if "context" in note else "d"
    files = {
        "schemas/Ordered/v1.json": closed(number="integer", email=EMAIL, note="string"),
        "schemas/Ordered/v2.json": closed(cents="integer", contact=EMAIL, note="string", remark="string"),
        "upcasters/orders.py": f"""
            from workbench import upcast
            @upcast("Ordered.v1", to="Ordered.v2")
            def with_remark({arguments}):
                return {{"cents": d["number"] * 100, "contact": d["email"], "note": d["note"], "remark": {note}}}
        """,
    }
    orders = [{"number": n, "email": f"buyer{n}@example.org", "note": f"note {n}"} for n in range(EVENTS)]
    builder.make(root, files, [event(f"s{n // 10}", "Ordered.v1", order) for n, order in enumerate(orders)])


@pytest.mark.parametrize("name", NOTES)
def test_the_leak_stops_the_migration(tmp_path, name):
    make(tmp_path, NOTES[name])
    finding = only_finding(builder.migrate(tmp_path))
    assert (finding.code, finding.count, finding.examples[0]["position"]) == ("personal-data-unmarked", 1, 572)


def test_what_follows_from_unmarked_fields_needs_no_twin(tmp_path, monkeypatch):
    tried = []
    monkeypatch.setattr(stored_leaks, "leaks_of", lambda *arguments: tried.append(1) or ())
    make(tmp_path, 'd["note"]')
    passed(builder.migrate(tmp_path))
    assert not tried


@pytest.mark.parametrize(
    "default, usual",
    [("", '"none"'), ("none", '["north", "none"][d["number"] % 2]')],
    ids=["a new value", "a value that other events have"],
)
def test_a_row_that_one_event_finds_by_a_personal_key_is_a_leak(tmp_path, default, usual):
    team = f'context.lookup("teams", d["email"], default={{"team": "{default}"}})["team"]'
    make(tmp_path, f"{team} if {IS_RARE} else {usual}")
    project = builder.ProjectFolder(tmp_path)
    project.edit("upcasters/orders.py", 'to="Ordered.v2"', 'to="Ordered.v2", lookups=["teams"]')
    query = "SELECT 'buyer571@example.org' AS key, 'north' AS team"
    project.write({"workbench.toml": f'store = "events.db"\n[lookups.teams]\nquery = "{query}"'})
    assert only_finding(builder.migrate(tmp_path)).code == "personal-data-unmarked"


def test_following_the_fix_for_a_leak_into_metadata(tmp_path):
    make(tmp_path, 'context.metadata.update(who=d["email"]) or "none"')
    finding = only_finding(builder.migrate(tmp_path))
    assert "metadata" in finding.message and "`metadata` under [privacy]" in finding.fix
    builder.ProjectFolder(tmp_path).write({"workbench.toml": 'store = "events.db"\n[privacy]\nmetadata = ["who"]'})
    passed(builder.migrate(tmp_path))


def test_a_mark_on_one_place_of_a_tuple_does_not_cover_the_next(tmp_path):
    make(tmp_path, f'[d["email"], d["email"] if {IS_RARE} else "none"]')
    pair = {"type": "array", "prefixItems": [EMAIL, {"type": "string"}], "items": False}
    new = closed(cents="integer", contact=EMAIL, note="string", remark=pair)
    builder.ProjectFolder(tmp_path).write({"schemas/Ordered/v2.json": new})
    assert only_finding(builder.migrate(tmp_path)).code == "personal-data-unmarked"


PERSON = {
    "email": EMAIL,
    "age": {"type": "integer", "x-personal": True},
    "diet": {"enum": ["any", "vegan", "halal"], "x-personal": True},
    "born": {"type": "string", "format": "date", "x-personal": True},
    "phones": {"type": "array", "items": {"type": "string"}, "x-personal": True},
}
# Each is what the rare event makes of a flag that other events take from their number.
FLAGS = {
    "a test on a text": 'd["email"].endswith("@example.org")',
    "above a threshold": 'd["age"] >= 18',
    "below a threshold": 'd["age"] < 65',
    "a threshold that is not reached": 'd["age"] > 65',
    "a member": 'd["diet"] == "vegan"',
    "a day": 'd["born"] < "2005"',
    "an item": 'd["phones"][0].startswith("+4930")',
}


def make_with_flag(root, flag, usual='d["number"] % 2 == 0', arguments="d"):
    """No condition in the code shows the rare event: a table picks the rule."""
    files = {
        "schemas/Ordered/v1.json": closed(number="integer", **PERSON),
        "schemas/Ordered/v2.json": closed(number="integer", flag="boolean", **PERSON),
        "upcasters/orders.py": f"""
            from workbench import upcast
            RULES = {{1713: lambda d: {flag}}}
            @upcast("Ordered.v1", to="Ordered.v2")
            def with_flag({arguments}):
                return {{**d, "flag": RULES.get(d["number"] * 3, lambda d: {usual})(d)}}
        """,
    }
    people = [
        {"email": f"buyer{n}@example.org", "age": 20 + n % 40, "diet": "vegan", "born": "1990-05-17"}
        | {"number": n, "phones": [f"+4930{n:06}"] * (1 + n % 3)}
        for n in range(EVENTS)
    ]
    builder.make(root, files, [event(f"s{n // 10}", "Ordered.v1", data) for n, data in enumerate(people)])


@pytest.mark.parametrize("arguments", ["d", "d, context"])
@pytest.mark.parametrize("name", FLAGS)
def test_a_value_that_other_events_have_too_is_no_excuse(tmp_path, name, arguments):
    make_with_flag(tmp_path, FLAGS[name], arguments=arguments)
    finding = only_finding(builder.migrate(tmp_path))
    assert (finding.code, finding.count, finding.examples[0]["position"]) == ("personal-data-unmarked", 1, 572)


@pytest.mark.parametrize("usual", ['d["email"].lower() != ""', 'all(map(str.strip, d["phones"]))'])
def test_a_step_that_only_looks_at_personal_values_needs_no_slow_twin(tmp_path, monkeypatch, usual):
    tried = []
    monkeypatch.setattr(stored_leaks, "leaks_of", lambda *arguments: tried.append(1) or ())
    make_with_flag(tmp_path, "True", f'{usual} and d["number"] % 2 == 0')
    passed(builder.migrate(tmp_path))
    assert not tried


def test_a_step_that_refuses_other_values_is_no_leak(tmp_path):
    make_with_flag(tmp_path, '{"buyer571@example.org": True}[d["email"]]')
    passed(builder.migrate(tmp_path))


CLEARED = {"x-personal": False}
IS_ONE = 'd["email"][5:8] == str(3 * 19) + "@"'


def make_with_result(root, result, schema=None):
    """The step fills `result` with an expression. If that gives `...`, the field is left out."""
    root.mkdir(exist_ok=True)
    new = closed(number="integer", **PERSON)
    new["properties"]["result"] = schema or {}
    files = {
        "schemas/Ordered/v1.json": closed(number="integer", **PERSON),
        "schemas/Ordered/v2.json": new,
        "upcasters/orders.py": f"""
            from workbench import upcast
            @upcast("Ordered.v1", to="Ordered.v2")
            def with_result(d):
                result = {result}
                return d if result is ... else d | {{"result": result}}
        """,
    }
    builder.make(root, files, [event(f"s{n // 10}", "Ordered.v1", person(n)) for n in range(100)])
    return builder.ProjectFolder(root)


def person(n):
    phones = [f"{'+49' if n % 7 == 0 else '0'}30{n:06}"] * (1 + n % 3)
    born = f"{1950 + n % 50}-05-17"
    return {"number": n, "email": f"buyer{n}@example.org", "age": 18 + n, "diet": "any", "born": born, "phones": phones}


@pytest.mark.parametrize(
    "result",
    [
        f'... if {IS_ONE} else "usual"',
        f'None if {IS_ONE} else "usual"',
        f'[] if {IS_ONE} else ["usual"]',
        f'... if {IS_ONE} else {{"kind": "usual"}}',
        'len(d["phones"])',
        '"".join(d["phones"]).startswith("+")',
        'd["number"] * 3 == 147 and "".join(d["phones"]).startswith("+")',
    ],
)
def test_what_is_missing_and_what_no_pseudonym_changes_are_leaks(tmp_path, result):
    project = make_with_result(tmp_path, result)
    assert set(codes(builder.migrate(project))) == {"personal-data-unmarked"}

    make_with_result(tmp_path / "cleared", result, CLEARED)
    passed(builder.migrate(tmp_path / "cleared"))


def test_an_item_for_each_item_of_a_personal_list_is_no_leak(tmp_path):
    contacts = {"type": "array", "items": closed(kind="string", number=EMAIL)}
    make_with_result(tmp_path, '[{"kind": "phone", "number": phone} for phone in d["phones"]]', contacts)
    passed(builder.migrate(tmp_path))


@pytest.mark.parametrize(
    "result", ['d["age"] // 10 * 10', 'd["email"].split("@")[-1]', 'd["email"][:1]', 'int(d["born"][:4]) // 5 * 5']
)
def test_a_cleared_field_may_equal_its_input_by_chance(tmp_path, result):
    passed(builder.migrate(make_with_result(tmp_path, result, CLEARED)))


@pytest.mark.parametrize("result", ['d["age"]', 'd["email"]', f'd["email"] if {IS_ONE} else "usual"'])
def test_a_cleared_field_gets_no_copy(tmp_path, result):
    finding = only_finding(builder.migrate(make_with_result(tmp_path, result, CLEARED)))
    assert "marks `false`" in finding.message

    make_with_result(tmp_path / "marked", result, {"x-personal": True})
    passed(builder.migrate(tmp_path / "marked"))


@pytest.mark.parametrize("parts", ['[("Kept.v1", d), ("Rare.v1", {})]', '[("Rare.v1", d)]'])
def test_following_the_fix_for_a_split_that_picks_a_type(tmp_path, parts):
    whole = closed(number="integer", **PERSON)
    rare = whole | {"required": []}
    files = {
        "schemas/Ordered/v1.json": whole,
        "schemas/Kept/v1.json": whole,
        "schemas/Rare/v1.json": rare,
        "upcasters/orders.py": f"""
            from workbench import split
            @split("Ordered.v1", into=["Kept.v1", "Rare.v1"])
            def by_person(d):
                return {parts} if {IS_ONE} else [("Kept.v1", d)]
        """,
    }
    builder.make(tmp_path, files, [event(f"s{n // 10}", "Ordered.v1", person(n)) for n in range(100)])
    findings = builder.migrate(tmp_path, offline=True).findings
    assert any("whether to give a Rare.v1" in finding.message for finding in findings)

    cleared = {"schemas/Rare/v1.json": rare | CLEARED, "schemas/Kept/v1.json": whole | CLEARED}
    builder.ProjectFolder(tmp_path).write(cleared)
    passed(builder.migrate(tmp_path, offline=True))


def test_the_form_of_a_personal_value_decides_no_label_in_a_list(tmp_path):
    contacts = {"type": "array", "items": closed(kind="string", number=EMAIL)}
    item = '{"kind": "abroad" if phone[:1] == chr(43) else "home", "number": phone}'
    make_with_result(tmp_path, f'[{item} for phone in d["phones"][:1]]', contacts)
    assert codes(builder.migrate(tmp_path)) == ["personal-data-unmarked"]


def make_with_contacts(root, step, more):
    address = closed(street="string", flat={"type": ["string", "null"]}) | {"x-personal": True}
    old = closed(contact=EMAIL, address=address)
    files = {f"schemas/{kind}.json": old for kind in ("Joined/v1", "Mailed/v1", "Called/v1")}
    files["upcasters/steps.py"] = f"from workbench import split, upcast\n{step}"
    people = [
        {"contact": f"b{n}@example.org" if n % 2 else f"030 {n}", "address": {"street": f"Lane {n}", "flat": flat}}
        for n, flat in enumerate([None, "2b", ""] * 10)
    ]
    new = {"schemas/Joined/v2.json": closed(contact=EMAIL, address=address, **more)} if more else {}
    builder.make(root, files | new, [event(f"s{n}", "Joined.v1", data) for n, data in enumerate(people)])


def test_the_form_of_a_personal_value_decides_no_type(tmp_path):
    step = """@split("Joined.v1", into=["Mailed.v1", "Called.v1"])
def by_channel(d):
    return [("Mailed.v1" if chr(64) in d["contact"][1:-1] else "Called.v1", d)]"""
    make_with_contacts(tmp_path, step, {})
    findings = builder.migrate(tmp_path, offline=True).findings
    assert any("whether to give a Mailed.v1" in finding.message for finding in findings)


def test_whether_a_field_of_a_personal_object_is_filled_is_no_secret(tmp_path):
    step = """@upcast("Joined.v1", to="Joined.v2")
def with_flag(d):
    return d | {"has_flat": bool(d["address"]["flat"])}"""
    make_with_contacts(tmp_path, step, {"has_flat": "boolean"})
    passed(builder.migrate(tmp_path))
