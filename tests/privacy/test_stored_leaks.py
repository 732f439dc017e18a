"""One stored event among many lets a personal value out, into a field that has many different values."""

import builder
import pytest
from support import closed, event, only_finding, passed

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


def test_a_row_that_one_event_finds_by_a_personal_key_is_a_leak(tmp_path):
    make(tmp_path, f'context.lookup("teams", d["email"], default={{"team": ""}})["team"] if {IS_RARE} else "none"')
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
