"""Fields that a step only passes on are left out of the judging. That must hide no fault, and change no count."""

import builder
import pytest
from support import closed, codes, event, passed

from workbench.checks.values.passed_on import Trimmer

EVENTS = 600
RARE = 571
CUSTOMER = closed(name="string", town="string")
TAGS = {"type": "array", "items": {"type": "string"}}
ORDER = closed(customer=CUSTOMER, tags=TAGS, note="string", price="number")
IN_CENTS = {"type": "object", "properties": {"customer": CUSTOMER, "tags": TAGS, "cents": {"type": "integer"}}}
PRELUDE = """
import copy, itertools, json
from workbench import upcast
numbers = itertools.count()
seen = []
def is_new(value):
    seen.append(str(value))
    return seen.count(str(value)) == 1
"""
IS_RARE = f"d['cents'] * 2 == {RARE * 200}"

# What the step does besides turning `price` into `cents`, and the findings for that.
STEPS = {
    "nothing": ("pass", []),
    "reads a field": ("d['tagged'] = bool(d['tags'])", []),
    "copies the payload": ("d = copy.deepcopy(d)", []),
    "encodes the payload": ("d = json.loads(json.dumps(d))", []),
    "drops a field once": (f"if {IS_RARE}: del d['note']", ["lost-value"]),
    "changes a value inside once": (f"if {IS_RARE}: d['customer']['town'] = d['customer']['town'][:2]", ["lost-value"]),
    "drops an item once": (f"if {IS_RARE}: d['tags'].pop()", ["lost-value"]),
    "asks for a type first": (f"if {IS_RARE} and isinstance(d['tags'], list): d['tags'].pop()", ["lost-value"]),
    "counts once": (f"if {IS_RARE}: d['number'] = next(numbers)", ["not-repeatable"]),
    "remembers a field once": (f"if {IS_RARE}: d['is_first'] = is_new(d['note'])", ["not-repeatable"]),
}


def make(root, statement):
    files = {
        "schemas/Ordered/v1.json": ORDER,
        "schemas/Ordered/v2.json": IN_CENTS,
        "upcasters/orders.py": f"""{PRELUDE}
@upcast("Ordered.v1", to="Ordered.v2")
def in_cents(d):
    d["cents"] = round(d.pop("price") * 100)
    {statement}
    return d
""",
    }
    builder.make(root, files, [event(f"s{n // 10}", "Ordered.v1", order(n)) for n in range(EVENTS)])


def order(number):
    customer = {"name": f"Zoë {number}", "town": f"Town {number}"}
    return {"customer": customer, "tags": [f"t{number}", "gift"], "note": f"note {number}", "price": number}


@pytest.mark.parametrize("name", STEPS)
def test_the_report_is_the_same_as_with_whole_payloads(tmp_path, monkeypatch, name):
    statement, expected = STEPS[name]
    make(tmp_path, statement)
    trimmed = builder.verify(tmp_path, repeat=1)
    assert codes(trimmed) == expected

    monkeypatch.setattr(Trimmer, "trimmed", lambda *arguments: None)
    whole = builder.verify(tmp_path, repeat=1)
    assert [(each.message, each.count) for each in trimmed.findings] == [
        (each.message, each.count) for each in whole.findings
    ]
    assert trimmed.details.get("values") == whole.details.get("values")


def test_only_the_changed_field_is_judged_and_counted(tmp_path, monkeypatch):
    left_out = []
    trim = Trimmer.trimmed

    def noting(*arguments):
        payloads = trim(*arguments)
        left_out.append(payloads.left_out)
        return payloads

    monkeypatch.setattr(Trimmer, "trimmed", noting)
    make(tmp_path, "pass")
    (values,) = passed(builder.verify(tmp_path, repeat=1)).details["values"]
    assert set(left_out) == {frozenset({"customer", "tags", "note"})}
    assert values["fields"] == {"price": {"in": EVENTS, "out": 0}, "cents": {"in": 0, "out": EVENTS}}


@pytest.mark.parametrize("note, without_witness", [({}, 1), ({"note": None}, 1), ({"note": "gift"}, 0)])
def test_an_inverse_is_a_witness_only_if_it_has_something_to_give_back(tmp_path, note, without_witness):
    fields = {"note": {"type": ["string", "null"]}}
    files = {
        "schemas/Ordered/v1.json": {"type": "object", "properties": fields | {"fax": {"type": "string"}}},
        "schemas/Ordered/v2.json": {"type": "object", "properties": fields},
        "upcasters/orders.py": """
            from workbench import upcast
            @upcast("Ordered.v1", to="Ordered.v2", discards=["fax"], down=dict)
            def without_fax(d):
                d.pop("fax", None)
                return d
            """,
    }
    builder.make(tmp_path, files, [event("s", "Ordered.v1", {"fax": "030 123"} | note)])
    assert passed(builder.verify(tmp_path, repeat=1)).counts["steps_without_witness"] == without_witness
