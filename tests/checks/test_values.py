"""The rules on values: steps that give valid events with wrong values, and unusual steps that are right."""

import builder
import pytest
from support import closed, codes, event, only_finding, passed, sql

from workbench import reports

PRELUDE = """
from datetime import UTC, datetime
from decimal import Decimal
from workbench import Example, merge, split, upcast
"""
TIME, WORDS = {"type": "string", "format": "date-time"}, {"type": "array", "items": {"type": "string"}}
LINES = {"type": "array", "items": closed(sku="string", qty="integer")}
TIERS, NAME = {"enum": ["basic", "gold", "silver", "trial"]}, closed(name="string")
SECONDS = '{{"at": datetime.fromisoformat(d["at"]).{}.isoformat(timespec="seconds")}}'
DECIMAL = {"anyOf": [{"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?(E[-+][0-9]{1,2})?$"}, {"type": "number"}]}
TO_CENTS = '{"cents": round(Decimal(d["euros"]) * 100)}'
REVERSED = 'lambda d: {"a": d["a"][::-1]}'


def enum(*members, **more):
    return {"enum": list(members), **more}


def optional(schema):
    return {**schema, "required": []}


# What the finding says, or None for a correct step; the schemas; what the step returns; and its options.
STEPS = {
    "float cut off": (
        "loses digits",
        closed(price="number"),
        closed(cents="integer"),
        '{"cents": int(d["price"] * 100)}',
    ),
    "float cut off beside its original": (
        "loses digits",
        closed(price="number"),
        closed(price="number", cents="integer"),
        '{**d, "cents": int(d["price"] * 100)}',
    ),
    "nearest cent": (None, closed(price="number"), closed(cents="integer"), '{"cents": round(d["price"] * 100)}'),
    "two decimals": (None, closed(total="number"), closed(total="number"), '{"total": round(d["total"], 2)}'),
    "a position rounded": ("loses digits", closed(lat="number"), closed(lat="number"), '{"lat": round(d["lat"], 2)}'),
    "whole euros": ("loses digits", closed(cents="integer"), closed(euros="integer"), '{"euros": d["cents"] // 100}'),
    "another name for one currency": (
        "their names contradict",
        closed(fee_dollars="integer"),
        closed(fee_usd="integer"),
        '{"fee_usd": d["fee_dollars"] * 100}',
    ),
    "a model's decimal": (None, closed(euros=DECIMAL), closed(cents="integer"), TO_CENTS),
    "a model's decimal that comes back as text": (
        None,
        closed(euros=DECIMAL),
        closed(cents="integer"),
        TO_CENTS,
        'down=lambda d: {"euros": str(Decimal(d["cents"]) / 100)}',
    ),
    "another currency": (None, closed(fee_eur="integer"), closed(fee_usd="integer"), '{"fee_usd": d["fee_eur"] * 2}'),
    "an id through a float": (
        "loses digits",
        closed(id="integer"),
        closed(id="integer"),
        '{"id": int(float(d["id"]))}',
    ),
    "leading zeros": (
        "leading zeros",
        closed(zip={"type": "string", "pattern": "^[0-9]{5}$"}),
        closed(zip="integer"),
        '{"zip": int(d["zip"])}',
    ),
    "zero taken for absent": ("changes some", closed(n="integer"), closed(n="integer"), '{"n": d["n"] or 1}'),
    "one value": ("changes some", closed(n="integer"), closed(n="integer"), '{"n": 0 if d["n"] == 4242 else d["n"]}'),
    "a sentinel": (
        None,
        closed(n="integer"),
        closed(n={"type": ["integer", "null"]}),
        '{"n": None if d["n"] == -1 else d["n"]}',
    ),
    "false left out": (
        "changes some",
        optional(closed(ok="boolean")),
        optional(closed(ok="boolean")),
        "{k: v for k, v in d.items() if v}",
    ),
    "a clock of twelve hours": (
        "loses digits",
        closed(at=TIME),
        closed(at=TIME),
        '{"at": datetime.fromisoformat(d["at"]).astimezone(UTC).strftime("%Y-%m-%dT%I:%M:%S.%fZ")}',
    ),
    "a first line": ("only part", NAME, NAME, '{"name": d["name"].partition(chr(10))[0]}'),
    "very long text": ("only part", NAME, NAME, '{"name": d["name"][:4000]}'),
    "very many items": ("drops items", closed(tags=WORDS), closed(tags=WORDS), '{"tags": d["tags"][:100]}'),
    "a number or text as text": (
        None,
        closed(id={"type": ["integer", "string"]}),
        closed(id="string"),
        '{"id": str(d["id"])}',
    ),
    "a price per gram": (
        "names contradict",
        closed(price_per_kg="number"),
        closed(price_per_g="number"),
        '{"price_per_g": d["price_per_kg"] * 1000}',
        'narrows=["price_per_kg"]',
    ),
    "sign": ("loses the sign", closed(n="integer"), closed(n="integer"), '{"n": abs(d["n"])}'),
    "sign kept apart": (
        None,
        closed(n="integer"),
        closed(n="integer", out="boolean"),
        '{"n": abs(d["n"]), "out": d["n"] < 0}',
    ),
    "case": ("letter case", NAME, NAME, '{"name": d["name"].lower()}'),
    "case, declared": (None, NAME, NAME, '{"name": d["name"].lower()}', 'narrows=["name"]'),
    "case beside its original": (None, NAME, closed(name="string", key="string"), '{**d, "key": d["name"].lower()}'),
    "long text": ("only part", NAME, NAME, '{"name": d["name"][:200]}'),
    "white space and a prefix": (None, NAME, NAME, '{"name": d["name"].strip().removeprefix("user-")}'),
    "middle names": (
        "only part",
        NAME,
        closed(first="string", last="string"),
        '{"first": d["name"].split(" ")[0], "last": d["name"].split(" ")[-1]}',
    ),
    "a name in two": (
        None,
        NAME,
        closed(first="string", last="string"),
        'dict(zip(["first", "last"], d["name"].partition(" ")[::2]))',
    ),
    "a name in one": (None, closed(first="string", last="string"), NAME, """{"name": f"{d['first']} {d['last']}"}"""),
    "offset": (
        "offset",
        closed(at=TIME),
        closed(at=TIME),
        '{"at": datetime.fromisoformat(d["at"]).replace(tzinfo=UTC).isoformat()}',
    ),
    "epoch": (None, closed(at=TIME), closed(at="integer"), '{"at": int(datetime.fromisoformat(d["at"]).timestamp())}'),
    "epoch in the wrong unit": (
        "names contradict",
        closed(at=TIME),
        closed(at_ms="integer"),
        '{"at_ms": int(datetime.fromisoformat(d["at"]).timestamp())}',
    ),
    "first items": ("drops items", closed(tags=WORDS), closed(tags=WORDS), '{"tags": d["tags"][:10]}'),
    "filter": (
        "drops items",
        closed(lines=LINES),
        closed(lines=LINES),
        '{"lines": [i for i in d["lines"] if i["qty"] > 0]}',
    ),
    "order": ("reorders", closed(tags=WORDS), closed(tags=WORDS), '{"tags": d["tags"][::-1]}'),
    "repeats": ("merges", closed(tags=WORDS), closed(tags=WORDS), '{"tags": list(dict.fromkeys(d["tags"]))}'),
    "two lists": (
        None,
        closed(lines=LINES),
        closed(sold=LINES, back=LINES),
        '{"sold": [i for i in d["lines"] if i["qty"] >= 0], "back": [i for i in d["lines"] if i["qty"] < 0]}',
    ),
    "a sum": (
        None,
        closed(lines=LINES),
        closed(lines=LINES, n="integer"),
        '{**d, "n": sum(i["qty"] for i in d["lines"])}',
    ),
    "left out for one member": (
        "leaves out",
        closed(tier=TIERS, bonus="integer"),
        closed(tier=TIERS, bonus="integer"),
        '{**d, "bonus": 0 if d["tier"] == "trial" else d["bonus"]}',
    ),
    "kept for one member": (
        None,
        closed(tier=TIERS, bonus="integer"),
        optional(closed(tier=TIERS, bonus="integer")),
        'd if d["tier"] == "gold" else {"tier": d["tier"]}',
    ),
    "collapse": (
        "same output",
        closed(s=enum("P", "R", "N")),
        closed(s=enum("paid", "refunded", "new")),
        '{"s": "new" if d["s"] == "N" else "paid"}',
    ),
    "members cross": (
        "crosses members",
        closed(s=enum("IN", "OUT")),
        closed(s=enum("in", "out")),
        '{"s": "out" if d["s"] == "IN" else "in"}',
    ),
    "a flag crosses": (
        "crosses members",
        closed(is_active="boolean"),
        closed(s=enum("active", "closed")),
        '{"s": "closed" if d["is_active"] else "active"}',
    ),
    "a flag's opposite": (None, closed(active="boolean"), closed(disabled="boolean"), '{"disabled": not d["active"]}'),
    "fields cross": (
        "named like it",
        closed(from_id="string", to_id="string"),
        closed(source="string", target="string"),
        '{"source": d["to_id"], "target": d["from_id"]}',
    ),
    "fields cross, as an example shows": (
        None,
        closed(lat="number", lon="number"),
        closed(lat="number", lon="number"),
        '{"lat": d["lon"], "lon": d["lat"]}',
        'examples=[Example({"lat": 1, "lon": 2}, gives={"lat": 2, "lon": 1})]',
    ),
    "a name is handed on": (
        None,
        closed(name="string", login="string"),
        closed(name="string", display_name="string"),
        '{"name": d["login"], "display_name": d["name"]}',
    ),
    "factor": (
        "names contradict",
        closed(wait_s="integer"),
        closed(wait_ms="integer"),
        '{"wait_ms": d["wait_s"] * 100}',
    ),
    "a rough factor": (None, closed(kg="number"), closed(lbs="number"), '{"lbs": round(d["kg"] * 2.2, 1)}'),
    "degrees": (
        None,
        closed(temp_f="number"),
        closed(temp_c="number"),
        '{"temp_c": round((d["temp_f"] - 32) * 5 / 9, 1)}',
    ),
    "a wage": (None, closed(hours="integer"), closed(pay="integer"), '{"pay": d["hours"] * 25}'),
    "a factor by currency": (
        None,
        closed(amount="integer", currency=enum("JPY", "EUR")),
        closed(minor="integer", currency="string"),
        '{"minor": d["amount"] * (1 if d["currency"] == "JPY" else 100), "currency": d["currency"]}',
    ),
    "constant": (
        "not its default",
        NAME,
        closed(name="string", lang=enum("en", "de", default="en")),
        '{**d, "lang": "de"}',
    ),
    "fill": (
        "other than the default",
        optional(closed(n={"type": "integer", "default": 1})),
        closed(n="integer"),
        '{"n": d.get("n", 0)}',
    ),
    "version stamp": (None, closed(version="integer"), closed(schemaVersion="string"), '{"schemaVersion": "2.0"}'),
    "a version that is no stamp": (
        "never influences",
        closed(version="integer"),
        closed(version="integer"),
        '{"version": 7}',
    ),
    "down": (
        "back from its `down`",
        closed(a="integer"),
        closed(b="integer"),
        '{"b": d["a"] * 3}',
        'down=lambda d: {"a": d["b"] / 2}',
    ),
    "down crashes": (
        "raised KeyError",
        closed(a="integer"),
        closed(b="integer"),
        '{"b": d["a"]}',
        'down=lambda d: {"a": d["a"]}',
    ),
    "down by value, with a further field": (
        None,
        closed(at=TIME, n="integer"),
        closed(at=TIME, n="number"),
        '{"at": datetime.fromisoformat(d["at"]).astimezone(UTC).isoformat(), "n": d["n"] / 1}',
        'down=lambda d: {**d, "x": 1}',
    ),
    "a number that is a size": (None, closed(n="integer"), NAME, '{"name": "#" * d["n"]}', 'narrows=["n"]'),
    "a square": (
        None,
        closed(n="integer"),
        closed(a={"type": "array"}),
        '{"a": [[0] * d["n"] for _ in range(d["n"])]}',
        'narrows=["n"]',
    ),
    "a power": (None, closed(n={"type": "integer", "minimum": 0}), closed(m="integer"), '{"m": 1 << d["n"]}'),
    "two sizes": (None, closed(w="integer", h="integer"), NAME, '{"name": ("#" * d["w"] + "/") * min(d["h"], 9)}'),
    "memory": ("too much memory", closed(n="integer"), NAME, '{"name": "#" * 10**9 * abs(d["n"])}'),
    "reversed, with an inverse": (None, closed(a=WORDS), closed(a=WORDS), '{"a": d["a"][::-1]}', f"down={REVERSED}"),
    "reversed, with an example": (
        None,
        closed(a=WORDS),
        closed(a=WORDS),
        '{"a": d["a"][::-1]}',
        'examples=[Example({"a": ["x", "y"]}, gives={"a": ["y", "x"]})]',
    ),
    "narrowed further each time": (
        "what it keeps",
        closed(a=WORDS),
        closed(a=WORDS),
        '{"a": d["a"][:0:-1]}',
        f'down={REVERSED}, narrows=["a"]',
    ),
    "a discard that a draft has left": (
        "loses digits",
        closed(price="number"),
        closed(cents="integer"),
        '{"cents": int(d["price"] * 100)}',
        'discards=["price"]',
    ),
    "a narrowed time": (None, closed(at=TIME), closed(at=TIME), SECONDS.format("astimezone(UTC)"), 'narrows=["at"]'),
    "a narrowed time that is relabelled": (
        "another moment",
        closed(at=TIME),
        closed(at=TIME),
        SECONDS.format("replace(tzinfo=UTC)"),
        'narrows=["at"]',
    ),
    "a narrowed list": (
        None,
        closed(a=LINES),
        closed(b=LINES),
        '{"b": [line for line in d["a"] if line["qty"]]}',
        'narrows=["a"]',
    ),
    "a loss in the items that a narrowed list keeps": (
        "letter case",
        closed(a=LINES),
        closed(b=LINES),
        '{"b": [{**line, "sku": line["sku"].upper()} for line in d["a"] if line["qty"]]}',
        'narrows=["a"]',
    ),
    "a stamp under a name of its own": (
        None,
        closed(apiVersion="string", n="integer"),
        closed(apiVersion="string", n="integer"),
        '{**d, "apiVersion": "shop/v2"}',
    ),
    "a stamp that goes": (None, closed(schema_version="integer", n="integer"), closed(n="integer"), '{"n": d["n"]}'),
    "an aggregate's version that goes": (
        "never influences",
        closed(version="integer", n="integer"),
        closed(n="integer"),
        '{"n": d["n"]}',
    ),
}


def project(old, new, body, options="", type="A"):
    code = (
        f'{PRELUDE}\n@upcast("{type}.v1", to="{type}.v2", {options})\ndef step(d, context=None):\n    return {body}\n'
    )
    code = code if "context" in body else code.replace(", context=None", "")
    return {f"schemas/{type}/v1.json": old, f"schemas/{type}/v2.json": new, f"upcasters/{type.lower()}.py": code}


@pytest.fixture(scope="module")
def report(new_folder):
    files = [project(*step[1:4], *step[4:] or [""], f"T{number}") for number, step in enumerate(STEPS.values())]
    return new_folder({name: text for each in files for name, text in each.items()}).check_upcasters()


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
def test_wrong_values_are_found_and_right_ones_are_not(report, name):
    found = [it for it in report.findings if it.file.endswith(f"/t{list(STEPS).index(name)}.py")]
    says = STEPS[name][0]
    assert found and all(says in it.message and "input" in it.examples[0] for it in found) if says else not found, found


def test_the_lineage_shows_in_every_format_until_the_step_is_locked(folder):
    old = closed(price="number", from_account="string", s=enum("S", "P"), first="string", last="string", id="integer")
    new = closed(cents="integer", target="string", s="string", currency="string", name="string", id="string")
    body = """{
        "cents": round(d["price"] * 100), "target": d["from_account"], "s": {"S": "paid", "P": "open"}[d["s"]],
        "currency": "EUR", "name": d["last"] + ", " + d["first"], "id": f"<b>|{d['id']}",
    }"""
    report = passed(folder.write(project(old, new, body)).check_upcasters())
    for format in ("text", "html", "markdown"):
        shown = reports.render(report, format).replace("&gt;", ">").replace("&#34;", '"')
        for line in (
            "cents = price x 100",
            "target = from_account",
            "S -> paid",
            'currency = "EUR"',
            "name = from first, last, as in",
        ):
            assert line in shown
    assert '| `id = "<b>\\|" + id` |' in shown
    builder.lock(folder)
    report = folder.check_upcasters()
    assert not report.tables and report.details["lineage"][0]["fields"]["target"] == "from_account"


def test_a_locked_step_fails_only_for_what_a_stored_event_shows(folder):
    folder.write(project(NAME, NAME, '{"name": d["name"].lower()}', 'narrows=["name"]'))
    builder.lock(folder)
    folder.edit("upcasters/a.py", 'narrows=["name"]', "").fill([event("a", "A.v1", {"name": "ada"})])
    report = passed(folder.check_upcasters())
    assert "1 finding that only generated inputs show" in report.summary
    assert any("letter case" in note for note in report.notes)
    passed(folder.verify())

    sql(folder.store, """UPDATE events SET data = '{"name": "Ada"}'""")
    assert codes(folder.verify()) == codes(folder.migrate()) == ["lost-value"]
    passed(folder.edit("upcasters/a.py", ", )", ', narrows=["name"])').migrate())


@pytest.mark.parametrize(
    "condition",
    [
        "datetime(2021, 3, 1, tzinfo=UTC) <= context.event.recorded_at < datetime(2021, 4, 1, tzinfo=UTC)",
        "(context.event.recorded_at.year, context.event.recorded_at.month) == (2021, 3)",
        "context.event.recorded_at.isoformat().startswith('2021-03')",
        "context.event.stream_id in {'account-17', 'account-18'}",
        "context.event.position == 4711",
        "context.event.metadata.get('tenant') == 'north'",
        "d['at'].startswith('2020-07')",
        "context.event.stream_id.startswith('eu-') and context.event.recorded_at.year < 2011",
    ],
)
def test_locked_cases_reach_the_times_and_ids_in_the_code(folder, condition):
    schema = closed(cents="integer", at=TIME)
    builder.lock(folder.write(project(schema, schema, f'{{**d, "cents": d["cents"] * 100}} if {condition} else d')))
    assert only_finding(folder.edit("upcasters/a.py", "* 100", "* 1000").check_upcasters()).code == "changed-step"


def test_a_split_and_a_merge_have_an_inverse_too(folder):
    code = """
        from workbench import merge, split

        @split("Both.v1", into=["A.v1", "B.v1"], down=lambda parts: parts[0][1] | parts[1][1])
        def apart(d):
            return [("A.v1", {"a": d["a"]}), ("B.v1", {"b": d["b"] * 1})]

        @merge(["A.v1", "B.v1"], into="C.v1", down=lambda d: [{"a": d["x"]}, {"b": d["y"]}])
        def together(a, b):
            return {"x": a["a"], "y": b["b"] + 0}
    """
    kinds = {"Both": "ab", "A": "a", "B": "b", "C": "xy"}
    schemas = {f"schemas/{type}/v1.json": closed(**dict.fromkeys(names, "integer")) for type, names in kinds.items()}
    passed(folder.write({**schemas, "upcasters/steps.py": code}).check_upcasters())
    report = folder.edit("upcasters/steps.py", "* 1", "* 10").edit("upcasters/steps.py", "+ 0", "+ 5").check_upcasters()
    assert (codes(report), len(report.findings)) == (["not-reversible"], 2)
