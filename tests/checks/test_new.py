import json

import builder
import pytest
from support import closed, wb

from workbench import Event
from workbench.errors import WorkbenchError


def drafted(folder, old, schema):
    report = builder.new(folder.write({"schemas/A/v1.json": old, "schemas/A/v2.json": schema}).load(), "A")
    return report, (folder.root / "upcasters/a_v2.py").read_text()


def upcast(folder, payload):
    return next(folder.load().upcast([Event("s", "A", payload, 1)])).data


@pytest.mark.slow
def test_the_next_version_fails_the_check_until_it_is_filled_in(bank):
    assert wb(bank.root, "new", "MoneyDeposited").status == 0
    schemas = bank.root / "schemas/MoneyDeposited"
    assert (schemas / "v5.json").read_text() == (schemas / "v4.json").read_text()
    (finding,) = bank.findings()
    assert "TODO" in finding.examples[0]["error"]
    bank.edit("upcasters/money_deposited_v5.py", "raise ", "# ")
    assert bank.findings() == []


@pytest.mark.slow
def test_added_removed_and_renamed_fields_are_drafted(folder):
    def lines(**fields):
        return {"type": ["array", "null"], "items": closed(**fields)}

    old = {
        **closed(customer_name="string", v={"const": 1}, lines=lines(qty="integer", fax="string"), gone="boolean"),
        "required": ["v", "lines"],
    }
    fields = closed(
        customerName="string",
        v={"const": 2},
        lines=lines(qty="number"),
        tier={"type": "integer", "default": 3},
        note="null",
    )
    report, code = drafted(folder, old, {**fields, "required": ["v", "lines", "tier"]})
    assert report.counts == {"todo": 2}  # one for each loss
    assert 'discards=["lines[].fax", "gone"]' in code
    folder.edit("upcasters/a_v2.py", "raise ", "# ")
    assert folder.findings() == []
    before = {"customer_name": "A", "v": 1, "lines": [{"qty": 2, "fax": "1"}], "gone": True}
    assert upcast(folder, before) == {"customerName": "A", "v": 2, "lines": [{"qty": 2}], "tier": 3}


def test_a_rename_when_old_events_are_valid(folder):
    _, code = drafted(folder, closed(a="integer"), {**closed(a="number", b="string"), "required": ["a"]})
    assert 'rename("A.v1", to="A.v2")' in code
    assert folder.findings() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "schema",
    [
        closed(fax="string", b="integer"),
        closed(fax="integer"),
        closed(email="string", n={"const": 1}),
        closed(fax={"type": "string", "maxLength": 9000}),
    ],
    ids=["new field", "new type", "unlikely rename", "new limit"],
)
def test_what_it_cannot_know_is_marked_and_fails(folder, schema):
    report, code = drafted(folder, closed(fax="string"), schema)
    assert report.counts["todo"] == code.partition("@upcast")[2].count("TODO") == 1
    assert "step-crashed" in folder.codes()


@pytest.mark.slow
def test_odd_names_stay_text(folder):
    name, type = "\"]\nraise SystemExit  # '\\ {x}", "9 com.acme/Order 'Placed': ü"
    builder.new(folder, type)
    (first,) = folder.root.glob("schemas/*/v1.json")
    first.write_text(json.dumps(closed(**{name: "string"})))
    first.with_name("v2.json").write_text(json.dumps(closed(**{f"{name}_": "string", "c": {"const": name}})))
    builder.new(folder, type)
    assert folder.findings() == []
    (event,) = folder.load().upcast([Event("s", type, {name: "x"}, 1)])
    assert event.data == {f"{name}_": "x", "c": name}


def test_it_follows_the_owner_s_naming_and_overwrites_nothing(folder):
    folder.write(
        {"schemas/a/b/1.2.0.yaml": "$id: /a/b/1.2.0\ntype: object  # kept", "upcasters/a_b_v2_0_0.py": "# mine"}
    )
    builder.new(folder, "a/b")
    assert (folder.root / "schemas/a/b/2.0.0.yaml").read_text() == "$id: /a/b/2.0.0\ntype: object  # kept"
    assert (folder.root / "upcasters/a_b_v2_0_0.py").read_text() == "# mine"
    assert [step.name for step in folder.load().chain.steps] == ["a.b.v1.2.0 -> a.b.v2.0.0"]


@pytest.mark.parametrize(
    ("type", "says"),
    [
        ("CashTaken", "no longer current"),
        ("MoneyDeposited.v5", "without a version"),
        ("../x", "cannot be"),
        ("MoneyDeposted", "Did you mean"),
    ],
)
def test_refusals(bank, type, says):
    with pytest.raises(WorkbenchError, match=says):
        builder.new(bank, type)


def test_a_field_that_a_todo_may_need_is_still_there(folder):
    _, code = drafted(folder, closed(amount="string"), closed(lines={"type": "array"}))
    assert code.index("give 'lines' a value") < code.index("pop")


@pytest.mark.parametrize(("old", "new"), [("is_enabled", "is_disabled"), ("min_price", "max_price"), ("kg", "grams")])
def test_names_that_are_only_alike_are_asked_about(folder, old, new):
    assert drafted(folder, closed(**{old: "integer"}), closed(**{new: "integer"}))[0].counts == {"todo": 1}


def optional(schema):
    return {**schema, "required": []}


MOVES = {
    "into an object": (
        optional(closed(theme="string", detail=closed(page="integer"))),
        optional(closed(detail=optional(closed(page="integer", theme="string")))),
        {"theme": "a", "detail": {"page": 1}},
        {"detail": {"page": 1, "theme": "a"}},
    ),
    "into a new object": (
        closed(street="string", city="string"),
        closed(address=closed(street="string", city="string", country={"const": "AT"})),
        {"street": "a", "city": "b"},
        {"address": {"street": "a", "city": "b", "country": "AT"}},
    ),
    "out of an object that may be null": (
        closed(owner={**closed(name="string"), "type": ["object", "null"]}),
        optional(closed(ownerName="string")),
        {"owner": {"name": "a"}},
        {"ownerName": "a"},
    ),
    "within items": (
        closed(lines={"type": "array", "items": closed(unit_price="integer")}),
        closed(lines={"type": "array", "items": closed(unitPrice="integer")}),
        {"lines": [{"unit_price": 1}]},
        {"lines": [{"unitPrice": 1}]},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MOVES)
def test_moved_fields_are_followed(folder, name):
    old, new, before, after = MOVES[name]
    report, code = drafted(folder, old, new)
    assert (report.counts, "discards" in code) == ({"todo": 0}, False)
    assert upcast(folder, before) == after
    assert folder.findings() == []
    (step,) = folder.load().chain.steps
    assert step.down(after) == before if step.down else "null" in name


def test_the_short_name_of_a_namespaced_type_starts_no_new_one(folder):
    with pytest.raises(WorkbenchError, match=r"Did you mean 'bank:Account\.Paid'"):
        builder.new(folder.write({"schemas/bank%3AAccount.Paid/v1.json": {}}).load(), "Paid")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
@pytest.mark.parametrize("suffix", ["json", "yaml"])
def test_a_schema_is_read_alike_in_every_encoding(folder, encoding, suffix):
    text = '{\n"title": "Zoë",\n"type": "object",\n"requird": ["id"]\n}\n'
    (folder.root / "schemas/A").mkdir(parents=True)
    (folder.root / f"schemas/A/v1.{suffix}").write_text(text, encoding=encoding)
    assert [(it.code, it.line) for it in folder.findings()] == [("misspelt-keyword", 4)]
    builder.new(folder.load(), "A")
    assert (folder.root / f"schemas/A/v2.{suffix}").read_text(encoding="utf-8") == text
