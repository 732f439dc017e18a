"""A new schema that declares little must not blind the rules."""

import builder
import pytest
from support import closed, codes, event

LINES = {"type": "array", "items": closed(sku="string", count="integer")}
IS_RARE = 'd["number"] * 3 == 171'
# Each new schema, and what a step makes of the list `lines`.
SCHEMAS = {
    "any object": ({"type": "object"}, "lines"),
    "any items": ({"properties": {"number": {}, "lines": {"type": "array"}}}, "lines"),
    "items that are maps": ({"properties": {"lines": {"items": {"additionalProperties": {}}}}}, "lines"),
    "a free-form part": ({"properties": {"number": {}, "lines": {"type": "object"}}}, '{"all": lines}'),
}
BUGS = {
    "none": ("lines", []),
    "reversed": ("lines[::-1]", ["lost-items"]),
    "reversed once": (f"lines[::-1] if {IS_RARE} else lines", ["lost-items"]),
    "an item dropped once": (f"lines[1:] if {IS_RARE} else lines", ["lost-value"]),
}


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.parametrize("name", SCHEMAS)
def test_a_list_keeps_its_items_in_their_order(tmp_path, name, bug):
    schema, output = SCHEMAS[name]
    expression, expected = BUGS[bug]
    files = {
        "schemas/Ordered/v1.json": closed(number="integer", lines=LINES),
        "schemas/Ordered/v2.json": schema,
        "upcasters/orders.py": f"""
            from workbench import upcast
            @upcast("Ordered.v1", to="Ordered.v2")
            def step(d):
                lines = d["lines"]
                lines = {expression}
                return {{"number": d["number"], "lines": {output}}}
            """,
    }
    orders = [
        {"number": n, "lines": [{"sku": f"tea-{n}", "count": 2}, {"sku": f"cup-{n}", "count": 5}]} for n in range(100)
    ]
    builder.make(tmp_path, files, [event(f"s{n // 10}", "Ordered.v1", order) for n, order in enumerate(orders)])
    assert sorted(set(codes(builder.migrate(tmp_path)))) == expected


@pytest.mark.parametrize("schema", [{"type": "object"}, closed(body={"type": "object"})], ids=["open", "wrapped"])
@pytest.mark.parametrize(
    "statement", ['d["amount"] = int(d["amount"])', 'd["zip"] = int(d["zip"])', 'd["zip"] = str(int(d["zip"]))']
)
def test_one_value_among_many_in_a_free_form_object_keeps_its_digits(tmp_path, schema, statement):
    files = {
        "schemas/Ordered/v1.json": {"type": "object"},
        "schemas/Ordered/v2.json": schema,
        "upcasters/orders.py": f"""
            from workbench import upcast
            @upcast("Ordered.v1", to="Ordered.v2")
            def step(d):
                if str(d.get("id")) == "o" + str(3 * 19):
                    {statement}
                return {{"body": d}}
            """,
    }
    orders = [{"id": f"o{n}", "count": 200 + n, "price": 15, "amount": n + 0.3456, "zip": "07799"} for n in range(100)]
    builder.make(tmp_path, files, [event(f"s{n // 10}", "Ordered.v1", order) for n, order in enumerate(orders)])
    assert codes(builder.migrate(tmp_path)) == ["lost-value"]
