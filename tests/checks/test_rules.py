"""The rules on correct code of awkward shapes, and on splits, merges and whole paths."""

import json

import builder
import pytest
from support import closed, wb

from workbench import reports
from workbench.checks.step_check import Effort

IMPORTS = "import logging\nfrom workbench import *\n"
OPEN = {"type": "object", "properties": {"a": {"type": "string"}}}
MAP = {"type": "object", "additionalProperties": closed(keep="integer", fax="string")}
NODE = closed(name="string", fax="string", kids={"type": "array", "items": {"$ref": "#"}})
BRANCHES = [closed(type={"const": "a"}, x="integer"), closed(type={"const": "b"}, y="integer")]

CORRECT = {
    "identity": (OPEN, OPEN, "", "data"),
    "new optional field in an open schema": (OPEN, {"properties": {"a": {}, "b": {"type": "integer"}}}, "", "data"),
    "constant dropped": (closed(v={"const": 1}, a="string"), closed(a="string"), "", '{"a": data["a"]}'),
    "tag that the other fields imply": (
        {"oneOf": BRANCHES},
        closed(n="integer"),
        "",
        '{"n": data.get("x", data.get("y"))}',
    ),
    "field that matters in one rare case": (
        closed(kind={"enum": list("abcdefghijklmnop")}, flag="boolean", extra="integer"),
        closed(s="string"),
        "",
        """{"s": str(data["extra"]) if data["kind"] == "k" and not data["flag"] else data["kind"]}""",
    ),
    "field that matters past a threshold": (
        closed(n="integer"),
        closed(big="boolean"),
        "",
        '{"big": 123_456_000 < data["n"] < 123_456_009}',
    ),
    "only presence matters": (OPEN, closed(has="boolean"), "", '{"has": "a" in data}'),
    "only length matters": (
        closed(a={"type": "array", "items": {"type": "string"}}),
        closed(n="integer"),
        "",
        '{"n": len(data["a"])}',
    ),
    "discarded object": (
        closed(a="string", b=closed(c="string")),
        closed(a="string"),
        'discards=["b"]',
        '{"a": data["a"]}',
    ),
    "discarded only field": (
        closed(a="string", b=closed(c="string")),
        closed(a="string"),
        'discards=["b.c"]',
        '{"a": data["a"]}',
    ),
    "discarded in a map": (
        closed(m=MAP),
        closed(m="object"),
        'discards=["m.*.fax"]',
        '{"m": {k: v["keep"] for k, v in data["m"].items()}}',
    ),
    "discarded in a recursion": (
        NODE,
        closed(name="string", kids="array"),
        'discards=["fax"]',
        '{"name": data["name"], "kids": [step(kid) for kid in data["kids"]]}',
    ),
    "undeclared fields moved along": (OPEN, closed(old=OPEN), "", '{"old": data}'),
    "no type keyword": (
        {"properties": {"a": {"minLength": 1}}, "required": ["a"]},
        closed(a="string"),
        "",
        '{"a": data["a"].encode().decode()}',
    ),
    "assumption": (
        closed(n="integer"),
        closed(n="number"),
        'assume=lambda data: data["n"] > 0',
        '{"n": 1 / data["n"]}',
    ),
    "assumption met only by the example": (
        closed(s="string"),
        closed(n="integer"),
        'assume=lambda data: data["s"][:4] == "no-" + chr(49), examples=[Example({"s": "no-12"}, gives={"n": 5})]',
        '{"n": len(data["s"])}',
    ),
    "metadata": (closed(), closed(by="string"), "", '{"by": context.event.metadata["user"]}'),
    "nested and typed metadata": (
        closed(),
        closed(by={"type": "string", "format": "uuid"}, tenant="integer", via={"enum": ["web", "app"]}),
        "",
        '{"by": (it := context.event.metadata)["user"]["id"], "tenant": it["tenant"], "via": it["channel"]}',
    ),
    "a number in the stream id": (
        closed(),
        closed(n="integer"),
        "",
        '{"n": int(context.event.stream_id.removeprefix("account-"))}',
    ),
    "logging and printing": (OPEN, OPEN, "", 'logging.getLogger("quiet").info("x") or print(end="") or data'),
    "lookahead with an example": (
        closed(s={"type": "string", "pattern": r"^(?=.*\d{9})(?=.*Z{5}).{14}$", "examples": ["123456789ZZZZZ"]}),
        closed(s="string"),
        "",
        "data",
    ),
}


@pytest.fixture(scope="module")
def correct(new_folder):
    files = {}
    for number, (old, new, options, result) in enumerate(CORRECT.values()):
        files[f"schemas/T{number}/v1.json"], files[f"schemas/T{number}/v2.json"] = old, new
        files[f"upcasters/t{number}.py"] = (
            f'{IMPORTS}@upcast("T{number}.v1", to="T{number}.v2", {options})\n'
            f"def step(data, context=None): return {result}\n"
        )
    return new_folder(files).findings()


@pytest.mark.slow
@pytest.mark.parametrize(("number", "name"), list(enumerate(CORRECT)))
def test_no_false_alarm(correct, number, name):
    assert [finding for finding in correct if finding.file.endswith(f"/t{number}.py")] == []


@pytest.mark.slow
def test_the_bank_passes_and_leaves_nothing_behind(bank):
    before = set(bank.root.rglob("*"))
    outcome = wb(bank.root, "check-upcasters")
    assert (outcome.status, outcome.report["notes"]) == (0, []), outcome
    assert outcome.report["counts"]["steps"] == 9
    assert set(bank.root.rglob("*")) == before


@pytest.mark.slow
def test_merges_and_splits_lose_nothing(bank):
    (bank.root / "workbench.lock").unlink()
    bank.edit("upcasters/accounts.py", "{**street, **city}", '{**street, "city": "?"}')
    bank.edit("upcasters/accounts.py", 'data["opening_euros"]', '"25.00"')
    lost = {finding.examples[0]["path"]: finding for finding in bank.findings()}
    assert {path: finding.code for path, finding in lost.items()} == {
        "city": "lost-field",
        "opening_euros": "lost-field",
    }
    assert "paste" not in lost["city"].examples[0]  # since no example excuses a loss


@pytest.mark.slow
def test_a_fault_that_only_the_whole_path_shows(folder):
    schemas = {
        "schemas/A/v1.json": closed(),
        "schemas/A/v2.json": closed(s="string"),
        "schemas/A/v3.json": closed(n="integer"),
    }
    steps = """
        from workbench import upcast
        first = upcast("A.v1", to="A.v2")(lambda data: {"s": "unknown"})
        second = upcast("A.v2", to="A.v3")(lambda data: {"n": 1 // (sum(data["s"].encode()) - 784)})
    """
    (finding,) = folder.write({**schemas, "upcasters/a.py": steps}).findings()
    assert (finding.code, finding.line, finding.examples[0]["stored_as"]) == ("step-crashed", 3, "A.v1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "options"),
    [
        (closed(n={"type": "integer", "minimum": 2, "maximum": 1}), ""),
        (closed(n="integer"), "assume=lambda data: False"),
    ],
)
def test_nothing_generated_is_not_a_pass(folder, old, options):
    step = f'{IMPORTS}step = upcast("A.v1", to="A.v2", {options})(lambda data: data)'
    folder.write({"schemas/A/v1.json": old, "schemas/A/v2.json": closed(n="integer"), "upcasters/a.py": step})
    assert folder.codes() == ["no-inputs"]


@pytest.mark.parametrize(
    ("function", "down", "assume", "code"),
    [
        ('{"n": 60 // data["n"]}', "None", 'data["n"] in (1, 2, 3)', "step-crashed"),
        ('{"n": abs(data["n"])}', "dict", 'data["n"] >= 0', "not-reversible"),
    ],
)
def test_the_offered_assumption_leads_past_an_input_that_was_never_written(folder, function, down, assume, code):
    step = f'{IMPORTS}step = upcast("A.v1", to="A.v2", down={down})(lambda data: {function})'
    schema = closed(n="integer")
    folder.write({"schemas/A/v1.json": schema, "schemas/A/v2.json": schema, "upcasters/a.py": step})
    fixes = {finding.code: finding.fix for finding in folder.findings()}
    assert fixes[code].endswith(
        "say so with `assume=`. A stored event like it is then refused, whereas a declared loss would let it pass."
    )

    folder.edit("upcasters/a.py", "down=", f"assume=lambda data: {assume}, down=")
    assert folder.codes() == []


def test_a_rename_is_judged_by_its_schemas(folder):
    folder.write(
        {
            "schemas/A/v1.json": closed(s="string"),
            "schemas/A/v2.json": closed(s={"type": "string", "maxLength": 5000}),
            "schemas/B/v1.json": OPEN,
            "schemas/B/v2.json": {"type": "object", "properties": {"b": {"type": "string"}}},
            "upcasters/a.py": f'{IMPORTS}steps = [rename("A.v1", to="A.v2"), rename("B.v1", to="B.v2")]',
        }
    )
    assert folder.codes() == ["invalid-output", "undeclared-field"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "says"),
    [
        ('Example({"n": 1}, gives=...)', "still has `...`"),
        ('Example({"n": "one"}, gives={"n": 1})', "breaks its schema"),
        ('Example({"n": 1}, gives={"n": True})', "gives something else"),
        ('({"n": 1}, {"n": 1})', "must be `Example"),
    ],
)
def test_bad_examples(folder, example, says):
    step = f'{IMPORTS}step = upcast("A.v1", to="A.v2", examples=[{example}])(lambda data: data)'
    folder.write(
        {"schemas/A/v1.json": closed(n="integer"), "schemas/A/v2.json": closed(n="integer"), "upcasters/a.py": step}
    )
    (finding,) = folder.findings()
    assert finding.code == "wrong-example"
    assert says in finding.message


@pytest.mark.slow
def test_what_the_guard_blocks_is_a_finding_even_if_swallowed(folder):
    step = f"""
        import contextlib
        from workbench import upcast
        @upcast("A.v1", to="A.v2")
        def step(data):
            with contextlib.suppress(BaseException):
                open({str(folder.root / "log")!r}, "w")
            return data
    """
    (finding,) = folder.write({"schemas/A/v1.json": OPEN, "schemas/A/v2.json": OPEN, "upcasters/a.py": step}).findings()
    assert finding.line == 6
    assert not (folder.root / "log").exists()


@pytest.mark.slow
def test_runs_repeat_and_can_be_widened(bank):
    bank.edit("upcasters/loans.py", 'contact["phone"]', 'contact["fax"]')
    first, second, wider = (builder.check_upcasters(bank, effort) for effort in (Effort(), Effort(), Effort(100, 1)))
    assert reports.render(first, "json") == reports.render(second, "json")
    assert not json.loads(reports.render(first, "json"))["ok"]
    assert wider.counts["inputs"] > first.counts["inputs"]


@pytest.mark.slow
def test_a_step_that_never_ends_is_a_finding(folder, monkeypatch):
    monkeypatch.setattr("workbench.checks.time_limit.SECONDS", 0.3)
    step = f'{IMPORTS}@upcast("A.v1", to="A.v2")\ndef step(data):\n    while not data["n"]: pass\n    return data'
    folder.write(
        {"schemas/A/v1.json": closed(n="integer"), "schemas/A/v2.json": closed(n="integer"), "upcasters/a.py": step}
    )
    (finding,) = folder.findings()
    assert (finding.code, finding.examples) == ("step-too-slow", [{"input": {"n": 0}}])
