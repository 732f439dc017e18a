"""Steps that move values between lists and maps."""

import builder
import pytest
from support import closed, event, only_finding, passed


def list_of(item):
    return {"type": "array", "items": item}


def map_of(entry):
    return {"type": "object", "additionalProperties": entry}


COUNT = {"type": "integer"}
TEXT = {"type": "string"}
LINE = closed(sku="string", qty="integer")
LINES = [{"sku": "cup", "qty": 2}, {"sku": "cup", "qty": 1}, {"sku": "pot", "qty": 1}]
GROUP = closed(name="string", tags=list_of(TEXT))
GROUPS = [{"name": "colour", "tags": ["red", "blue"]}, {"name": "size", "tags": ["big", "red"]}]

# The schema of `x` before and after, its stored value, and what the step makes of it.
STEPS = {
    "maps turned inside out": (
        map_of(map_of(COUNT)),
        map_of(map_of(COUNT)),
        {"monday": {"cup": 1, "pot": 2}, "friday": {"cup": 3, "pot": 4}},
        "{sku: {day: x[day][sku] for day in x if sku in x[day]} for counts in x.values() for sku in counts}",
    ),
    "maps turned inside out, and sorted": (
        map_of(map_of(COUNT)),
        {"type": "object"},
        {"monday": {"cup": 1, "pot": 2}, "friday": {"cup": 3, "pot": 4}},
        "{sku: {day: x[day][sku] for day in x if sku in x[day]} for sku in sorted(set().union(*x.values()))}",
    ),
    "flattened": (
        list_of(GROUP),
        list_of(closed(name="string", tag="string")),
        GROUPS,
        '[{"name": group["name"], "tag": tag} for group in x for tag in group["tags"]]',
    ),
    "unzipped": (
        list_of(LINE),
        closed(skus=list_of(TEXT), counts=list_of(COUNT)),
        LINES,
        '{"skus": [line["sku"] for line in x], "counts": [line["qty"] for line in x]}',
    ),
    "grouped": (
        list_of(LINE),
        map_of(list_of(COUNT)),
        LINES,
        '{a["sku"]: [b["qty"] for b in x if b["sku"] == a["sku"]] for a in x}',
    ),
    "sorted and scaled": (
        list_of(LINE),
        list_of(closed(sku="string", grams="integer")),
        LINES,
        '[{"sku": line["sku"], "grams": line["qty"] * 250} for line in sorted(x, key=lambda line: line["qty"])]',
    ),
    "into free-form objects": (list_of(GROUP), list_of({"type": "object"}), GROUPS, "x"),
    "groups as a map": (list_of(GROUP), map_of(list_of(TEXT)), GROUPS, '{group["name"]: group["tags"] for group in x}'),
}


WRONG_STEPS = {
    "maps as rows": (
        map_of(map_of(COUNT)),
        list_of(closed(day="string", sku="string", qty="integer")),
        {"monday": {"pot": 1, "cup": 2}},
        "[dict(day=day, sku=sku, qty=n) for day, by in x.items() for sku, n in zip(sorted(by), by.values())]",
    ),
    "lines in groups": (
        list_of(LINE),
        map_of(list_of(LINE)),
        [{"sku": "cup", "qty": 2}, {"sku": "pot", "qty": 1}],
        '{"all": [{**line, "qty": other["qty"]} for line, other in zip(x, reversed(x))]}',
    ),
}


def make(root, old, new, stored, made, options='discards=["order of x"]'):
    files = {
        "schemas/A/v1.json": closed(x=old),
        "schemas/A/v2.json": closed(y=new),
        "upcasters/a.py": f"""
            from workbench import Example, upcast
            @upcast("A.v1", to="A.v2", {options})
            def regrouped(data):
                x = data["x"]
                return {{"y": {made}}}
        """,
    }
    builder.make(root, files, [event("a", "A.v1", {"x": stored})])


@pytest.mark.parametrize("name", WRONG_STEPS)
def test_values_that_part_company_stop_the_migration(tmp_path, name):
    make(tmp_path, *WRONG_STEPS[name])
    assert "mixes up" in only_finding(builder.migrate(tmp_path)).message


@pytest.mark.parametrize("name", STEPS)
def test_no_item_is_said_to_be_mixed_up(tmp_path, name):
    make(tmp_path, *STEPS[name])
    assert not list(builder.migrate(tmp_path, dry_run=True).findings)
    assert not [finding for finding in builder.check_upcasters(tmp_path).findings if "mixes up" in finding.message]


def test_following_the_fix_gets_a_transposed_table_through(tmp_path):
    table = list_of(list_of(COUNT))
    step = table, table, [[1, 2], [3, 4]], "list(map(list, zip(*x)))"
    for name in ("refused", "with an inverse", "with an example"):
        (tmp_path / name).mkdir()
    make(tmp_path / "refused", *step, options="")
    findings = builder.migrate(tmp_path / "refused").findings
    assert findings and all("`down`" in finding.fix for finding in findings)

    make(tmp_path / "with an inverse", *step, options='down=lambda data: {"x": list(map(list, zip(*data["y"])))}')
    passed(builder.migrate(tmp_path / "with an inverse"))

    assert any("`Example`" in finding.fix for finding in findings)
    example = 'Example({"x": [[5, 6], [7, 8]]}, {"y": [[5, 7], [6, 8]]})'
    make(tmp_path / "with an example", *step, options=f"examples=[{example}]")
    passed(builder.migrate(tmp_path / "with an example"))
