"""A list that a step turns into a map must not lose its order unnoticed."""

import re

import builder
import pytest
from support import closed, codes, event, make_store, only_finding, passed, tables

LINE = closed(sku="string", quantity="integer")
PAIR = {"type": "array", "items": {"type": "string"}, "minItems": 2, "maxItems": 2}
TEAPOT_AND_CUP = [{"sku": "teapot", "quantity": 1}, {"sku": "cup", "quantity": 2}]
SECOND_TEAPOT = {"sku": "teapot", "quantity": 3}

QUANTITIES = '{line["sku"]: line["quantity"] for line in lines}'
WITH_PLACES = '{line["sku"]: [n, line["quantity"]] for n, line in enumerate(lines)}'
SORTED = f"dict(sorted({QUANTITIES}.items()))"
PREFIXED = '{"sku:" + line["sku"]: line["quantity"] for line in lines}'
GROUPED = '{a["sku"]: [b["quantity"] for b in lines if b["sku"] == a["sku"]] for a in lines}'

AS_KEPT = 'down=lambda data: as_lines(data["lines"].items())'
BY_QUANTITY = 'down=lambda data: as_lines(sorted(data["lines"].items(), key=lambda pair: pair[1]))'

NOWHERE, IN_JSONB, EVERYWHERE = "nowhere", "in jsonb", "everywhere"


def make(folder, database, as_map=QUANTITIES, options="", lines=TEAPOT_AND_CUP, item=LINE):
    files = {
        "schemas/Ordered/v1.json": closed(lines={"type": "array", "items": item}),
        "schemas/Ordered/v2.json": closed(lines={"type": "object", "additionalProperties": {}}),
        "upcasters/lines.py": f"""
            from workbench import upcast
            def as_lines(pairs):
                return {{"lines": [{{"sku": sku, "quantity": quantity}} for sku, quantity in pairs]}}
            @upcast("Ordered.v1", to="Ordered.v2", {options})
            def by_sku(data):
                lines = data["lines"]
                return {{"lines": {as_map}}}
        """,
    }
    builder.make(folder, files, [event("a", "Ordered.v1", {"lines": lines})], database)


CASES = {
    "plain": (IN_JSONB, {}),
    "declared": (NOWHERE, {"options": 'narrows=["lines"]'}),
    "only the order is declared": (NOWHERE, {"options": 'discards=["order of lines"]'}),
    "another order is declared": (IN_JSONB, {"options": 'discards=["order of tags"]'}),
    "only a field is narrowed": (IN_JSONB, {"options": 'narrows=["lines[].sku"]'}),
    "with places": (NOWHERE, {"as_map": WITH_PLACES}),
    "prefixed": (IN_JSONB, {"as_map": PREFIXED}),
    "pairs": (IN_JSONB, {"as_map": "dict(lines)", "item": PAIR, "lines": [["teapot", "blue"], ["cup", "red"]]}),
    "sorted": (EVERYWHERE, {"as_map": SORTED}),
    "sorted already": (IN_JSONB, {"as_map": SORTED, "lines": TEAPOT_AND_CUP[::-1]}),
    "groups that take turns": (EVERYWHERE, {"as_map": GROUPED, "lines": [*TEAPOT_AND_CUP, SECOND_TEAPOT]}),
    "groups that lie together": (IN_JSONB, {"as_map": GROUPED, "lines": [SECOND_TEAPOT, *TEAPOT_AND_CUP]}),
    "an inverse that goes by the keys": (IN_JSONB, {"options": AS_KEPT}),
    "an inverse that goes by a value": (NOWHERE, {"options": BY_QUANTITY}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_migration_is_refused_where_the_order_would_be_lost(tmp_path, database, name):
    lost, project = CASES[name]
    make(tmp_path, database, **project)
    is_refused = lost == EVERYWHERE or (lost == IN_JSONB and "://" in database)
    assert codes(builder.migrate(tmp_path)) == (["lost-items"] if is_refused else [])


SIZES = ["small", "big"]
BY_SIZE = {"type": "object", "properties": {size: {} for size in SIZES}, "additionalProperties": False}
SIZED_LINES = {"type": "array", "items": closed(size={"enum": SIZES}, quantity="integer")}
OTHER_FORMS = {
    "zipped": (
        IN_JSONB,
        closed(skus={"type": "array", "items": {"type": "string"}}, counts={"type": "array"}),
        {"type": "object", "additionalProperties": {}},
        'dict(zip(data["skus"], data["counts"]))',
        {"skus": ["teapot", "cup"], "counts": [1, 2]},
    ),
    "members as properties": (
        IN_JSONB,
        closed(lines=SIZED_LINES),
        BY_SIZE,
        '{line["size"]: line["quantity"] for line in data["lines"]}',
        {"lines": [{"size": "small", "quantity": 1}, {"size": "big", "quantity": 2}]},
    ),
    "properties with other names": (
        IN_JSONB,
        closed(lines=SIZED_LINES),
        {"type": "object", "properties": {"little": {}, "large": {}}, "additionalProperties": False},
        '{dict(small="little", big="large")[line["size"]]: line["quantity"] for line in data["lines"]}',
        {"lines": [{"size": "small", "quantity": 1}, {"size": "big", "quantity": 2}]},
    ),
    "groups as properties": (
        IN_JSONB,
        closed(lines=SIZED_LINES),
        BY_SIZE,
        '{a["size"]: [b["quantity"] for b in data["lines"] if b["size"] == a["size"]] for a in data["lines"]}',
        {"lines": [{"size": "small", "quantity": 1}, {"size": "big", "quantity": 2}, {"size": "big", "quantity": 3}]},
    ),
    "flags": (
        NOWHERE,
        closed(sizes={"type": "array", "items": {"enum": SIZES}, "uniqueItems": True}),
        BY_SIZE,
        f'{{size: size in data["sizes"] for size in {SIZES}}}',
        {"sizes": SIZES},
    ),
}


@pytest.mark.parametrize("name", OTHER_FORMS)
def test_the_list_and_the_map_may_have_other_forms(tmp_path, database, name):
    lost, old, new, as_map, stored = OTHER_FORMS[name]
    files = {
        "schemas/Ordered/v1.json": old,
        "schemas/Ordered/v2.json": closed(lines=new),
        "upcasters/lines.py": f"""
            from workbench import upcast
            @upcast("Ordered.v1", to="Ordered.v2")
            def as_map(data):
                return {{"lines": {as_map}}}
        """,
    }
    builder.make(tmp_path, files, [event("a", "Ordered.v1", stored)], database)
    is_refused = lost == IN_JSONB and "://" in database
    assert codes(builder.migrate(tmp_path)) == (["lost-items"] if is_refused else [])


def test_following_the_fix_gives_up_the_order_but_no_item(tmp_path):
    for name in ("refused", "declared", "twice"):
        (tmp_path / name).mkdir()
    make(tmp_path / "refused", None, SORTED)
    fix = only_finding(builder.migrate(tmp_path / "refused")).fix
    offered = re.search("add `(.+?)` to the step's `discards`", fix)[1]

    options = f"discards=[{offered}]"
    make(tmp_path / "declared", None, SORTED, options)
    passed(builder.migrate(tmp_path / "declared"))
    make(tmp_path / "twice", None, SORTED, options, lines=[*TEAPOT_AND_CUP, SECOND_TEAPOT])
    assert set(codes(builder.migrate(tmp_path / "twice"))) == {"lost-items"}


def test_an_upcast_copy_is_refused_only_if_its_destination_sorts_keys(tmp_path, new_postgres):
    make(tmp_path, new_postgres())
    passed(builder.copy(tmp_path, tmp_path / "copy.db", upcast=True))
    passed(builder.copy(tmp_path, tmp_path / "copy.jsonl", upcast=True))

    destination = new_postgres()
    assert codes(builder.copy(tmp_path, destination, upcast=True)) == ["lost-items"]
    assert codes(builder.anonymized_copy(tmp_path, destination, upcast=True)) == ["lost-items"]
    assert not tables(destination)


def test_an_upcast_copy_of_text_is_refused_only_by_a_table_that_was_made_with_jsonb(tmp_path, new_postgres):
    make(tmp_path, None)
    passed(builder.copy(tmp_path, new_postgres(), upcast=True))

    with_jsonb = make_store(new_postgres(), [])
    assert codes(builder.copy(tmp_path, with_jsonb, upcast=True)) == ["lost-items"]
