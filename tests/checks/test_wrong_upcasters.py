"""Wrong upcasters of the kinds that people write. Each is caught on default settings, and its twin passes."""

import textwrap
from typing import NamedTuple

import pytest
from support import closed

PRELUDE = """
import os, random, re, time, uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from workbench import Example, merge, split, upcast
"""


class Pair(NamedTuple):
    code: str
    old: dict
    new: dict
    wrong: str  # the function's body, or an expression to return
    right: str
    options: str = ""
    module: str = ""


def optional(schema, *names):
    return {**schema, "required": [name for name in schema["required"] if name not in names]}


def opened(schema):
    return {key: value for key, value in schema.items() if key != "additionalProperties"}


def array(items, **more):
    return {"type": "array", "items": {"type": items} if isinstance(items, str) else items, **more}


def text(**keywords):
    return {"type": "string", **keywords}


NAME, NULLABLE, STAMP = closed(name="string"), {"type": ["string", "null"]}, text(format="date-time")
PRICE = {"type": "number", "multipleOf": 0.01, "minimum": 0, "maximum": 100_000}
CARD, CASH = closed(by={"const": "card"}, last4="string"), closed(by={"const": "cash"}, till="integer")
COUNTRIES = [f"C{number}" for number in range(200)]


def tree(label):
    return closed(**{label: "string"}, children=array({"$ref": "#"}))


PAIRS = {
    "missed optional field": Pair(
        "step-crashed", optional(closed(note="string"), "note"), closed(text="string"),
        '{"text": data["note"]}', '{"text": data.get("note", "")}',
    ),
    "null": Pair(
        "step-crashed", closed(name=NULLABLE), closed(name=NULLABLE),
        '{"name": data["name"].strip()}', '{"name": data["name"] and data["name"].strip()}',
    ),
    "null is not absent": Pair(
        "invalid-output", optional(closed(name=NULLABLE), "name"), NAME,
        '{"name": data.get("name", "")}', '{"name": data.get("name") or ""}',
    ),
    "absent becomes null": Pair(
        "invalid-output", optional(NAME, "name"), optional(closed(title="string"), "title"),
        '{"title": data.get("name")}', '{"title": data["name"]} if "name" in data else {}',
    ),
    "unmapped enum member": Pair(
        "step-crashed", closed(state={"enum": ["a", "b", "c"]}), closed(state="integer"),
        '{"state": {"a": 1, "b": 2}[data["state"]]}', '{"state": {"a": 1, "b": 2, "c": 3}[data["state"]]}',
    ),
    "one of 200 enum members": Pair(
        "invalid-output", closed(c={"enum": COUNTRIES}), closed(c={"enum": COUNTRIES[:137] + COUNTRIES[138:]}),
        "data", '{"c": data["c"].replace("C137", "C0")}', 'narrows=["c"]',
    ),
    "rename that does nothing": Pair(
        "invalid-output", NAME, closed(title="string"), "data", '{"title": data["name"]}'
    ),
    "optional rename in an open schema that does nothing": Pair(
        "undeclared-field", opened(optional(NAME, "name")), opened(optional(closed(title="string"), "title")),
        "data", 'if "name" in data:\n    data["title"] = data.pop("name")\nreturn data',
    ),
    "old name left behind": Pair(
        "undeclared-field", opened(NAME), opened(closed(title="string")),
        '{**data, "title": data["name"]}', 'data["title"] = data.pop("name")\nreturn data',
    ),
    "misspelt new field": Pair(
        "undeclared-field", NAME, opened(optional(closed(title="string"), "title")),
        '{"titel": data["name"]}', '{"title": data["name"]}',
    ),
    "lost optional field": Pair(
        "lost-field", optional(closed(a="string", b="integer"), "b"), optional(closed(x="string", b="integer"), "b"),
        '{"x": data["a"]}', 'data["x"] = data.pop("a")\nreturn data',
    ),
    "lost nested field": Pair(
        "lost-field",
        closed(home=closed(city="string", zip="string")),
        closed(address=optional(closed(city="string", zip="string"), "zip")),
        '{"address": {"city": data["home"]["city"]}}', '{"address": data["home"]}',
    ),
    "lost field of items": Pair(
        "lost-field",
        closed(lines=array(closed(sku="string", count="integer"))),
        closed(lines=array(closed(sku="string", quantity="integer"))),
        '{"lines": [{"sku": it["sku"], "quantity": 1} for it in data["lines"]]}',
        '{"lines": [{"sku": it["sku"], "quantity": it["count"]} for it in data["lines"]]}',
    ),
    "values of a map": Pair(
        "lost-field",
        closed(stock={"type": "object", "additionalProperties": {"type": "integer"}}),
        closed(lines=array(closed(sku="string", count="integer"))),
        '{"lines": [{"sku": sku, "count": 1} for sku in data["stock"]]}',
        '{"lines": [{"sku": sku, "count": count} for sku, count in data["stock"].items()]}',
    ),
    "default overwrites the value": Pair(
        "lost-field", optional(closed(currency="string"), "currency"), closed(currency="string"),
        '{**data, "currency": "EUR"}', '{"currency": "EUR", **data}',
    ),
    "one field copied twice": Pair(
        "lost-field", closed(a="string", b="string"), closed(x="string", y="string"),
        '{"x": data["a"], "y": data["a"]}', '{"x": data["a"], "y": data["b"]}',
    ),
    "float where an integer belongs": Pair(
        "invalid-output", closed(euros=PRICE), closed(cents="integer"),
        '{"cents": data["euros"] * 100}', '{"cents": round(data["euros"] * 100)}',
    ),
    "float rounding breaks multipleOf": Pair(
        "invalid-output", closed(cents={"type": "integer", "minimum": 0, "maximum": 10**7}), closed(euros=PRICE),
        '{"euros": data["cents"] * 0.01}', '{"euros": data["cents"] / 100}',
    ),
    "truncated cents": Pair(
        "wrong-example", closed(euros=PRICE), closed(cents="integer"),
        '{"cents": int(data["euros"] * 100)}', '{"cents": round(data["euros"] * 100)}',
        'examples=[Example({"euros": 19.99}, gives={"cents": 1999})]',
    ),
    "division by zero": Pair(
        "step-crashed", closed(total="integer", count="integer"), closed(each="number"),
        '{"each": data["total"] / data["count"]}', '{"each": data["total"] / (data["count"] or 1)}',
    ),
    "upper bound": Pair(
        "invalid-output",
        closed(n={"type": "integer", "minimum": 0, "maximum": 65_536}),
        closed(n={"type": "integer", "maximum": 65_535}),
        "data", '{"n": min(data["n"], 65_535)}',
    ),
    "negative number": Pair(
        "invalid-output", closed(n="integer"), closed(n={"type": "integer", "minimum": 0}),
        "data", '{"n": abs(data["n"])}', 'narrows=["n"]',
    ),
    "longest text": Pair(
        "invalid-output", closed(name=text(maxLength=64)), closed(name=text(maxLength=64)),
        '{"name": "@" + data["name"]}', '{"name": ("@" + data["name"])[:64]}', 'narrows=["name"]',
    ),
    "empty text": Pair(
        "step-crashed", NAME, closed(initial="string"), '{"initial": data["name"][0]}', '{"initial": data["name"][:1]}',
        'narrows=["name"]',
    ),
    "text that is not ASCII": Pair(
        "step-crashed", NAME, closed(hex="string"),
        '{"hex": data["name"].encode("latin-1").hex()}', '{"hex": data["name"].encode().hex()}',
    ),
    "a name is two words": Pair(
        "step-crashed", NAME, closed(first="string", last="string"),
        'first, last = data["name"].split(" ")\nreturn {"first": first, "last": last}',
        'first, _, last = data["name"].partition(" ")\nreturn {"first": first, "last": last}',
    ),
    "empty list": Pair(
        "step-crashed", closed(tags=array("string")), closed(tag=NULLABLE),
        '{"tag": data["tags"][0]}', '{"tag": next(iter(data["tags"]), None)}', 'narrows=["tags"]',
    ),
    "repeated items": Pair(
        "invalid-output", closed(ids=array("integer")), closed(ids=array("integer", uniqueItems=True)),
        "data", '{"ids": list(dict.fromkeys(data["ids"]))}', 'narrows=["ids"]',
    ),
    "zero taken for absent": Pair(
        "invalid-output", closed(n="integer"), closed(n="integer"),
        "{key: it for key, it in data.items() if it}", "{key: it for key, it in data.items() if it is not None}",
    ),
    "missed union branch": Pair(
        "step-crashed", closed(paid={"oneOf": [CARD, CASH]}), closed(how="string"),
        '{"how": data["paid"]["last4"]}', '{"how": str(data["paid"].get("last4", data["paid"].get("till")))}',
    ),
    "recursion handled at the top only": Pair(
        "invalid-output", tree("name"), tree("label"),
        '{"label": data["name"], "children": data["children"]}',
        '{"label": data["name"], "children": [step(child) for child in data["children"]]}',
    ),
    "one spelling of a time": Pair(
        "step-crashed", closed(at=STAMP), closed(day=text(format="date")),
        '{"day": str(datetime.strptime(data["at"], "%Y-%m-%dT%H:%M:%SZ").date())}', '{"day": data["at"][:10]}',
    ),
    "time without an offset": Pair(
        "invalid-output", closed(day=text(format="date")), closed(at=STAMP),
        '{"at": data["day"] + "T00:00:00"}', '{"at": data["day"] + "T00:00:00Z"}',
    ),
    "branch on one value": Pair(
        "step-crashed", optional(closed(country="string", state="string"), "state"), closed(region="string"),
        '{"region": data["sate"] if data["country"] == "US" else data["country"]}',
        '{"region": data.get("state", "") if data["country"] == "US" else data["country"]}',
    ),
    "no return": Pair("not-json", NAME, NAME, 'data["name"] += "!"\npass', 'data["name"] += "!"\nreturn data'),
    "Decimal": Pair(
        "not-json", closed(cents="integer"), closed(euros="string"),
        '{"euros": Decimal(data["cents"]) / 100}', '{"euros": str(Decimal(data["cents"]) / 100)}',
    ),
    "tuple": Pair(
        "not-json", closed(x="integer", y="integer"), closed(at=array("integer")),
        '{"at": (data["x"], data["y"])}', '{"at": [data["x"], data["y"]]}',
    ),
    "integer keys": Pair(
        "not-json", closed(tags=array("string")), closed(tags="object"),
        '{"tags": dict(enumerate(data["tags"]))}', '{"tags": {str(at): it for at, it in enumerate(data["tags"])}}',
    ),
    "shared mutable default": Pair(
        "not-repeatable", closed(tag=text(maxLength=3)), closed(tags=array("string")),
        'TAGS.append(data["tag"])\nreturn {"tags": TAGS}', '{"tags": [*TAGS, data["tag"]]}', module="TAGS = []",
    ),
    "shared defaults keep an earlier event's value": Pair(
        "not-repeatable", optional(NAME, "name"), NAME,
        "DEFAULTS.update(data)\nreturn DEFAULTS", "DEFAULTS | data", module='DEFAULTS = {"name": "?"}',
    ),
    "numbered in order of arrival": Pair(
        "not-repeatable", NAME, closed(id="string"),
        '{"id": IDS.setdefault(data["name"], str(len(IDS)))}', '{"id": data["name"]}', module="IDS = {}",
    ),
    "today's date": Pair(
        "clock-in-step", NAME, closed(name="string", day="string"),
        '{**data, "day": str(date.today())}', '{**data, "day": str(context.event.recorded_at.date())}',
    ),
    "the year at import": Pair(
        "not-repeatable", NAME, closed(name="string", year="integer"),
        '{**data, "year": YEAR}', '{**data, "year": 2020}', module="YEAR = date.today().year",
    ),
    "random id": Pair(
        "chance-in-step", NAME, closed(name="string", id=text(format="uuid")),
        '{**data, "id": str(uuid.uuid4())}',
        '{**data, "id": str(uuid.uuid5(uuid.NAMESPACE_URL, context.event.stream_id))}',
    ),
    "set order": Pair(
        "not-repeatable", closed(tags=array("string")), closed(tags=array("string")),
        '{"tags": list(set(data["tags"]))}', '{"tags": sorted(set(data["tags"]))}', 'narrows=["tags"]',
    ),
    "hash of text": Pair(
        "not-repeatable", NAME, closed(shard="integer"),
        '{"shard": hash(data["name"]) % 8}', '{"shard": sum(data["name"].encode()) % 8}',
    ),
    "local time zone": Pair(
        "not-repeatable", closed(at={"type": "integer", "minimum": 0, "maximum": 2**31}), closed(at="string"),
        '{"at": datetime.fromtimestamp(data["at"]).isoformat()}',
        '{"at": datetime.fromtimestamp(data["at"], UTC).isoformat()}',
    ),
    "context at its old shape": Pair(
        "step-crashed", NAME, closed(name="string", currency="string"),
        '{**data, "currency": context.earlier("Opened")["ccy"]}',
        '{**data, "currency": context.earlier("Opened")["currency"]}', 'needs=["Opened"]',
    ),
    "context that may be missing": Pair(
        "step-crashed", NAME, closed(name="string", currency="string"),
        '{**data, "currency": context.earlier("Opened", default=None)["currency"]}',
        '{**data, "currency": context.earlier("Opened", default={}).get("currency", "EUR")}', 'needs=["Opened"]',
    ),
    "context not in needs": Pair(
        "missing-context", NAME, closed(name="string", currency="string"),
        '{**data, "currency": context.earlier("Opened")["currency"]}', '{**data, "currency": "EUR"}',
    ),
}  # fmt: skip


def findings_by_pair(new_folder, side):
    files = {"schemas/Opened/v1.json": closed(currency={"enum": ["EUR", "CHF"]})}
    for number, pair in enumerate(PAIRS.values()):
        body = getattr(pair, side)
        files[f"schemas/T{number}/v1.json"], files[f"schemas/T{number}/v2.json"] = pair.old, pair.new
        files[f"upcasters/t{number}.py"] = (
            f'{PRELUDE}{pair.module}\n@upcast("T{number}.v1", to="T{number}.v2", {pair.options})\n'
            f"def step(data, context=None):\n{textwrap.indent(body if chr(10) in body else f'return {body}', '    ')}\n"
        )
    findings = new_folder(files).findings()
    assert all(finding.file.endswith(".py") and finding.line for finding in findings)
    return {name: [it for it in findings if it.file.endswith(f"/t{number}.py")] for number, name in enumerate(PAIRS)}


@pytest.fixture(scope="module")
def wrong(new_folder):
    return findings_by_pair(new_folder, "wrong")


@pytest.fixture(scope="module")
def right(new_folder):
    return findings_by_pair(new_folder, "right")


@pytest.mark.parametrize("name", PAIRS)
def test_wrong_is_caught_and_its_twin_passes(name, wrong, right):
    assert PAIRS[name].code in [finding.code for finding in wrong[name]]
    assert right[name] == []


def test_a_failure_shows_the_smallest_input_and_an_entry_to_paste(wrong):
    (crash,) = wrong["missed optional field"]
    assert crash.examples == [{"input": {}, "error": "KeyError: 'note'", "paste": "examples=[Example({}, gives=...)]"}]
    assert crash.line == 8  # of the failing statement, not of the decorator
    (invalid,) = wrong["negative number"]
    assert (invalid.examples[0]["input"], invalid.examples[0]["output"]) == ({"n": -1}, {"n": -1})
    assert "Decimal(" in wrong["Decimal"][0].examples[0]["output"]
    assert [finding.examples[0]["path"] for finding in wrong["lost field of items"]] == ["lines[].count"]
