"""`discards` can name a list's order. That excuses the order, and nothing else."""

import builder
import pytest
from support import closed, codes, event

TAGS = {"type": "array", "items": {"type": "string"}}
ORDER = closed(lines={"type": "array", "items": closed(sku="string", tags=TAGS)})
LINES = [{"sku": "teapot", "tags": ["red", "big"]}, {"sku": "cup", "tags": ["small", "blue"]}]

BY_SKU = 'sorted(lines, key=lambda line: line["sku"])'
TAGS_SORTED = '[{**line, "tags": sorted(line["tags"])} for line in lines]'
BOTH_SORTED = f'sorted({TAGS_SORTED}, key=lambda line: line["sku"])'
MIXED_UP = f'[{{**old, "sku": new["sku"]}} for old, new in zip(lines, {BY_SKU})]'
OF_LINES = 'discards=["order of lines"]'
OF_TAGS = 'discards=["order of lines[].tags"]'
OF_BOTH = 'discards=["order of lines", "order of lines[].tags"]'
AS_IT_IS = "down=lambda data: data"
WITHOUT_TAGS = 'down=lambda data: {"lines": [{**line, "tags": []} for line in data["lines"]]}'

CASES = {
    "undeclared": (BY_SKU, "", {"lost-items"}),
    "declared": (BY_SKU, OF_LINES, set()),
    "an inner list": (TAGS_SORTED, OF_TAGS, set()),
    "the outer list does not excuse the inner": (BOTH_SORTED, OF_LINES, {"lost-items"}),
    "the inner list does not excuse the outer": (BOTH_SORTED, OF_TAGS, {"lost-items"}),
    "a dropped item": (f"{BY_SKU}[: len('a')]", OF_LINES, {"lost-items"}),
    "fields that part company": (MIXED_UP, OF_LINES, {"lost-items"}),
    "an inverse need not give the order back": (BOTH_SORTED, f"{OF_BOTH}, {AS_IT_IS}", set()),
    "an inverse must give the items back": (BY_SKU, f"{OF_LINES}, {WITHOUT_TAGS}", {"not-reversible"}),
}


@pytest.mark.parametrize("command", [builder.check_upcasters, builder.migrate])
@pytest.mark.parametrize("name", CASES)
def test_only_the_named_order_may_be_lost(tmp_path, command, name):
    new_lines, options, expected = CASES[name]
    files = {
        "schemas/Ordered/v1.json": ORDER,
        "schemas/Ordered/v2.json": ORDER,
        "upcasters/lines.py": f"""
            from workbench import upcast
            @upcast("Ordered.v1", to="Ordered.v2", {options})
            def arranged(data):
                lines = data["lines"]
                return {{"lines": {new_lines}}}
        """,
    }
    builder.make(tmp_path, files, [event("a", "Ordered.v1", {"lines": LINES})])
    assert set(codes(command(tmp_path))) == expected
