"""One stored event among many shows a loss. The screening must find it, and must be quick about the others."""

import builder
import pytest
from support import closed, codes, dump, event, passed, write

from workbench.checks.judge import Judge
from workbench.checks.values.screening import Screening

PRELUDE = """
from datetime import UTC, datetime
from workbench import Example, merge, split, upcast

def parsed(text, form):
    try:
        return datetime.strptime(text, form).isoformat()
    except ValueError:
        return None

def slipped(first, second):
    return [first[:-1], first[-1:] + second]

def swapped(keys, d):
    return keys[::-1] if any(line["qty"] * 3 == 23331 for line in d["lines"]) else keys
"""
EVENTS = 600
RARE = 571
ANY = {"type": "object"}
TEXTS = {"type": "array", "items": {"type": "string"}}
LINES = {"type": "array", "items": closed(sku="string", qty="integer")}


def usually(usual, rare):
    return lambda n: rare if n == RARE else usual(n)


def lines(*quantities):
    return [{"sku": f"sku-{number}", "qty": quantity} for number, quantity in enumerate(quantities)]


# The input's schema, the stored payloads, a right step, a wrong one, and the options of both.
UPCASTS = {
    "a cent cut off": (
        closed(price="number"),
        usually(lambda n: {"price": n + 0.5}, {"price": 19.99}),
        '{"cents": round(d["price"] * 100)}',
        '{"cents": int(d["price"] * 100)}',
    ),
    "an undeclared field": (
        ANY,
        usually(lambda n: {"a": n}, {"a": 1, "coupon": "TEN"}),
        '{"b": d.pop("a", 0), **d}',
        '{"b": d.get("a", 0)}',
    ),
    "a long list": (
        closed(tags=TEXTS),
        usually(lambda n: {"tags": [f"t{n}", "x"]}, {"tags": [f"t{n}" for n in range(1200)]}),
        '{"labels": d["tags"]}',
        '{"labels": d["tags"][: 33 ** len("ab")]}',
    ),
    "an item that slips into the next list": (
        closed(n="integer", groups={"type": "array", "items": TEXTS}),
        lambda n: {"n": n, "groups": [[f"t{n}", "x"], ["y"]]},
        '{"n": d["n"], "sets": d["groups"]}',
        '{"n": d["n"], "sets": slipped(*d["groups"]) if d["n"] * 3 == 1713 else d["groups"]}',
    ),
    "keys that change places": (
        closed(lines=LINES),
        usually(lambda n: {"lines": lines(n + 1, n + 2)}, {"lines": lines(7777, 3)}),
        '{"by": {line["sku"]: line["qty"] for line in d["lines"]}}',
        '{"by": dict(zip(swapped([line["sku"] for line in d["lines"]], d), (line["qty"] for line in d["lines"])))}',
        'discards=["order of lines"], assume=lambda d: len({line["sku"] for line in d["lines"]}) == len(d["lines"])',
    ),
    "a number that the inverse gives back as a boolean": (
        closed(n="integer", extra=ANY),
        lambda n: {"n": n, "extra": {"k": 1}},
        '{"m": d["n"], "extra": d["extra"]}',
        '{"m": d["n"], "extra": {"k": True} if d["n"] * 3 == 1713 else d["extra"]}',
        'down=lambda d: {"n": d["m"], "extra": d["extra"]}',
    ),
    "a key of a map": (
        closed(by={"type": "object", "additionalProperties": {"type": "integer"}}),
        usually(lambda n: {"by": {f"k{n}": n}}, {"by": {"_k": 4, "k": 5}}),
        '{"per": d["by"]}',
        '{"per": {key: n for key, n in d["by"].items() if key.isalnum()}}',
    ),
    "a time that no link describes": (
        closed(on="string"),
        usually(lambda n: {"on": f"{n % 28 + 1:02}/05/2022"}, {"on": "3.5.2022"}),
        '{"day": parsed(d["on"], "%d/%m/%Y") or parsed(d["on"], "%d.%m.%Y")}',
        '{"day": parsed(d["on"], "%d/%m/%Y")}',
    ),
    "a time that becomes a constant": (
        closed(on="string"),
        usually(lambda n: {"on": f"2022-05-{n % 28 + 1:02}"}, {"on": "2022-05-01T09:30:00"}),
        '{"at": parsed(d["on"], "%Y-%m-%d") or parsed(d["on"], "%Y-%m-%dT%H:%M:%S") or "unknown"}',
        '{"at": parsed(d["on"], "%Y-%m-%d") or "unknown"}',
    ),
    "an offset, behind an odd branch": (
        closed(on="string"),
        usually(
            lambda n: {"on": f"2022-05-{n % 28 + 1:02}T09:30:00+00:00" if n % 3 else "n/a"},
            {"on": "2022-05-01T09:30:00+02:00"},
        ),
        '{"at": "never" if d["on"] == "n/a" else datetime.fromisoformat(d["on"]).astimezone(UTC).isoformat()}',
        '{"at": "never" if d["on"] == "n/a" else datetime.fromisoformat(d["on"]).replace(tzinfo=UTC).isoformat()}',
    ),
    "a part of a name": (
        closed(name="string"),
        usually(lambda n: {"name": f"Ada King{n}"}, {"name": "Ada de King"}),
        '{"first": d["name"].split(" ")[0], "last": d["name"].partition(" ")[2]}',
        '{"first": d["name"].split(" ")[0], "last": d["name"].split(" ")[-1]}',
    ),
    "a sign": (
        closed(n="integer"),
        usually(lambda n: {"n": n - 300 if n % 2 else n}, {"n": -70_000}),
        '{"size": abs(d["n"]), "down": d["n"] < 0}',
        '{"size": abs(d["n"]), "down": -(len("ab") ** 16) < d["n"] < 0}',
    ),
    "a value in a narrowed list": (
        closed(lines=LINES),
        usually(lambda n: {"lines": lines(n, 0, 3)}, {"lines": [{"sku": "Zoë", "qty": 1}, *lines(0)]}),
        '{"items": [line for line in d["lines"] if line["qty"]]}',
        '{"items": [{**x, "sku": x["sku"].encode("ascii", "ignore").decode()} for x in d["lines"] if x["qty"]]}',
        'narrows=["lines"]',
    ),
    "a stamp that is none": (
        closed(version="integer", n="integer"),
        usually(lambda n: {"version": 1, "n": n}, {"version": 17, "n": 1}),
        '{**d, "version": max(d["version"], 2)}',
        '{**d, "version": 2}',
    ),
    "an inverse beside harmless differences": (
        closed(at="string", town="string", fax="string", mail="string"),
        usually(
            lambda n: {"at": f"2022-05-01T09:{n % 60:02}:00Z", "town": "Hull", "fax": "5", "mail": f"A{n}@x"},
            {"at": "2022-05-01T09:00:00Z", "town": "Łódź", "fax": "5", "mail": "a@x"},
        ),
        '{"at": d["at"].replace("Z", "+00:00"), "town": d["town"], "mail": d["mail"].lower()}',
        '{"at": d["at"].replace("Z", "+00:00"), "town": ascii(d["town"])[1:-1], "mail": d["mail"].lower()}',
        'down=lambda d: d, discards=["fax"], narrows=["mail"]',
    ),
    "digits of an id, with an inverse": (
        closed(ref={"type": "string", "pattern": "^[1-9][0-9]*$"}),
        usually(lambda n: {"ref": str(n + 1)}, {"ref": "1541815603606036481"}),
        '{"ref": int(d["ref"])}',
        '{"ref": int(float(d["ref"]))}',
        'down=lambda d: {"ref": str(d["ref"])}',
    ),
    "digits that no float holds": (
        closed(n="number"),
        usually(lambda n: {"n": n + 0.5}, '{"n": 12345678901234567.89}'),
        '{"m": d["n"]}',
        '{"m": d["n"] + 0}',
    ),
    "a leading zero, with an inverse": (
        closed(code={"type": "string", "pattern": "^[0-9]+$"}),
        usually(lambda n: {"code": str(n + 1)}, {"code": "01067"}),
        '{"code": d["code"]}',
        '{"code": int(d["code"])}',
        'down=lambda d: {"code": str(d["code"])}',
    ),
    "nanoseconds": (
        closed(at={"type": "string", "format": "date-time"}),
        usually(lambda n: {"at": f"2022-05-01T09:30:00.{n:06}Z"}, {"at": "2022-05-01T09:30:00.123456001Z"}),
        '{"at": d["at"].replace("Z", "+00:00")}',
        '{"at": datetime.fromisoformat(d["at"]).isoformat()}',
    ),
    "a member, on an odd branch": (
        closed(state={"enum": ["O", "P"]}, n="integer"),
        lambda n: {"state": "OP"[n % 2], "n": n},
        '{**d, "state": {"O": "open", "P": "paid"}[d["state"]]}',
        '{**d, "state": "open" if str(d["n"]) == "571" else {"O": "open", "P": "paid"}[d["state"]]}',
    ),
    "a swap, on an odd branch": (
        closed(debit="integer", credit="integer"),
        lambda n: {"debit": n, "credit": n + 9},
        "d",
        '{"debit": d["credit"], "credit": d["debit"]} if str(d["debit"]) == "571" else d',
    ),
    "labelled items": (
        closed(home_phone="string", work_phone="string"),
        lambda n: {"home_phone": f"h{n}", "work_phone": f"w{n}"},
        '{"phones": [{"type": "home", "number": d["home_phone"]}, {"type": "work", "number": d["work_phone"]}]}',
        '{"phones": [{"type": "home", "number": d["work_phone"]}, {"type": "work", "number": d["home_phone"]}]}',
    ),
    "metadata that is removed": (
        closed(n="integer"),
        lambda n: {"n": n},
        '{**d, "trace": context.metadata.pop("trace", None)}',
        "context.metadata.clear() or d",
    ),
    "a value for the metadata": (
        closed(by="string"),
        usually(lambda n: {"by": f"user{n}"}, {"by": "User"}),
        'context.metadata.update(by=d["by"]) or {}',
        'context.metadata.update(by=d["by"].lower()) or {}',
    ),
}
SPLITS = {
    "that routes a member, with an odd branch": (
        closed(way={"enum": ["in", "out"]}, n="integer"),
        lambda n: {"way": ["in", "out"][n % 2], "n": n},
        '[("B.v1" if d["way"] == "in" else "C.v1", {"n": d["n"]})]',
        '[("B.v1" if d["way"] == "in" or str(d["n"]) == "571" else "C.v1", {"n": d["n"]})]',
    ),
    "of a list": (
        closed(lines=LINES),
        usually(lambda n: {"lines": lines(n + 1)}, {"lines": lines(1, 2, 3)}),
        '[("B.v1", line) for line in d["lines"]]',
        '[("B.v1", line) for line in d["lines"]][:1]',
    ),
    "of a list that always has three": (
        closed(lines={**LINES, "minItems": 3, "maxItems": 3}),
        lambda n: {"lines": lines(n, 2, 3)},
        '[("B.v1", line) for line in d["lines"]]',
        '[("B.v1", line) for line in d["lines"]][-1:]',
    ),
    "of a map": (
        closed(by={"type": "object", "additionalProperties": {"type": "integer"}}),
        usually(lambda n: {"by": {f"k{n}": n}}, {"by": {"a": 4, "b": 5, "c": 6}}),
        '[("B.v1", {"key": key, "n": n}) for key, n in d["by"].items()]',
        '[("B.v1", {"key": key, "n": n}) for key, n in d["by"].items()][:1]',
    ),
    "of a text": (
        closed(tags="string"),
        usually(lambda n: {"tags": f"tag{n}"}, {"tags": "red,green,blue"}),
        '[("B.v1", {"tag": tag}) for tag in d["tags"].split(",")]',
        '[("B.v1", {"tag": tag}) for tag in d["tags"].split(",")][:1]',
    ),
    "that sorts": (
        closed(tags=TEXTS),
        lambda n: {"tags": [f"t{n}", "a"]},
        '[("B.v1", {"tag": tag}) for tag in d["tags"]]',
        '[("B.v1", {"tag": tag}) for tag in sorted(d["tags"])]',
    ),
    "of optional fields": (
        {**closed(a="string", b="string", c="string"), "required": []},
        usually(lambda n: {"abc"[n % 3]: f"text{n}"}, {"a": "red", "b": "green", "c": "blue"}),
        '[("B.v1", {"field": key, "text": text}) for key, text in d.items()]',
        '[("B.v1", {"field": key, "text": text}) for key, text in d.items()][:1]',
    ),
}
STEPS = {name: ('upcast("A.v1", to="B.v1"', *step) for name, step in UPCASTS.items()}
STEPS |= {f"a split {name}": ('split("A.v1", into=["B.v1", "C.v1"]', *step) for name, step in SPLITS.items()}
TARGETS = {"labelled items": closed(phones={"type": "array", "items": closed(type="string", number="string")})}
LOSSES = {"lost-field", "lost-value", "lost-items", "not-reversible", "collapsed-members", "crossed-fields"}


def make(root, name, wrong):
    decorator, schema, payload, *bodies = STEPS[name]
    body = bodies[wrong]
    arguments = "d, context" if "context" in body else "d"
    code = f"{PRELUDE}\n@{decorator}, {''.join(bodies[2:])})\ndef step({arguments}):\n    return {body}\n"
    config = "[layout]\nignore = ['data.version']" if "version" in body else ""
    files = {
        "schemas/A/v1.json": schema,
        "schemas/B/v1.json": TARGETS.get(name, ANY),
        "schemas/C/v1.json": ANY,
        "upcasters/a.py": code,
    }
    return builder.make(
        root,
        files,
        [event(f"s{n // 10}", "A.v1", payload(n), metadata=f'{{"trace": "t{n}"}}') for n in range(EVENTS)],
        config=config,
    )


@pytest.mark.parametrize("name", STEPS)
def test_the_loss_stops_the_migration(tmp_path, name):
    store = make(tmp_path, name, wrong=True)
    before = dump(store)
    report = builder.migrate(tmp_path, offline=True)
    assert codes(report) and set(codes(report)) <= LOSSES
    assert dump(store) == before


@pytest.mark.parametrize("name", STEPS)
def test_the_right_step_passes_and_few_events_need_the_slow_rules(tmp_path, monkeypatch, name):
    judged = []
    apply_rules = Judge._apply_rules
    monkeypatch.setattr(Judge, "_apply_rules", lambda *arguments: judged.append(1) or apply_rules(*arguments))
    make(tmp_path, name, wrong=False)
    report = passed(builder.migrate(tmp_path, offline=True))
    assert report.details["values"][0]["events"] == EVENTS
    assert len(judged) < EVENTS / 20


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [False, True])
@pytest.mark.parametrize("name", STEPS)
def test_the_screening_acquits_nothing_that_the_rules_would_find(tmp_path, monkeypatch, name, wrong):
    make(tmp_path, name, wrong)
    screened = [(finding.message, finding.count) for finding in builder.verify(tmp_path, repeat=1).findings]
    monkeypatch.setattr(Screening, "_doubts", lambda screening: [("all", screening._batch.owners)])
    assert [(finding.message, finding.count) for finding in builder.verify(tmp_path, repeat=1).findings] == screened


@pytest.mark.parametrize("cents, found", [("round", []), ("int", ["lost-value"])])
def test_a_later_step_is_judged_on_each_stored_kind_though_steps_change_their_payloads(tmp_path, cents, found):
    code = f"""
        from workbench import upcast

        @upcast("A.v1", to="A.v2")
        def rename(d):
            d["line"]["price"] = d["line"].pop("cost")
            return d

        @upcast("A.v2", to="A.v3")
        def in_cents(d):
            d["line"]["cents"] = {cents}(d["line"].pop("price") * 100)
            return d
    """
    files = {
        "schemas/A/v1.json": closed(line=closed(cost="number")),
        "schemas/A/v2.json": closed(line=closed(price="number")),
        "schemas/A/v3.json": closed(line=closed(cents="integer")),
        "upcasters/a.py": code,
    }
    amount = usually(lambda n: n + 0.5, 19.99)
    events = []
    for n in range(EVENTS):
        events.append(event(f"s{n // 10}", "A.v1", {"line": {"cost": amount(n)}}))
        events.append(event(f"s{n // 10}", "A.v2", {"line": {"price": amount(n)}}))
    builder.make(tmp_path, files, events)

    report = builder.verify(tmp_path, repeat=1)
    assert [(finding.code, finding.count) for finding in report.findings] == [(name, 2) for name in found]
    assert [step["events"] for step in report.details["values"]] == [EVENTS, 2 * EVENTS]


def test_only_what_is_written_is_judged(tmp_path):
    make(tmp_path, "a cent cut off", wrong=True)
    repair = """
        from workbench import repair

        @repair("fix", types=["B"])
        def fix(event):
            if event.data["cents"] == {}:
                event.data["cents"] = 0
    """
    write(tmp_path, {"repairs/fix.py": repair.format(1998)})
    assert codes(builder.repair(tmp_path, dry_run=True)) == ["lost-value"]
    write(tmp_path, {"repairs/fix.py": repair.format(100 * (RARE + 1) + 50)})
    passed(builder.repair(tmp_path))
