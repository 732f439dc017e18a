"""Schema folders as their owners keep them."""

import builder
import pytest
from support import closed, codes, event, link, passed, write

from workbench.schemas.catalog import load_catalog

ONE, TWO = closed(euros="integer"), closed(cents="integer")


@pytest.mark.parametrize(
    ("names", "template"),
    [
        ("paid/paid.{}.schema.json", None),
        ("paid/Paid-v{}.json", None),
        ("v{}/paid.json", "{version}/{type}.json"),
        ("paid.v{}.json", "{type}.{version}.json"),
        ("paid/{}/schema.json", "{type}/{version}/*.json"),
    ],
)
def test_names_are_read_and_the_next_version_follows_them(tmp_path, names, template):
    write(tmp_path, {f"schemas/{names.format(1)}": ONE, "workbench.toml": ""})
    if template:
        assert "invalid-schema" in codes(builder.check_upcasters(tmp_path))
        write(tmp_path, {"workbench.toml": f"schema_files = '{template}'"})
    builder.new(tmp_path, "paid")
    assert (tmp_path / "schemas" / names.format(2)).is_file()
    assert list(map(str, builder.load(tmp_path).catalog)) == ["paid.v1", "paid.v2"]


def test_links_and_copies_are_the_same_version(tmp_path):
    write(tmp_path, {"Paid/1.0.0.yaml": "type: object\n", "Paid/1.0.0.json": {"type": "object"}})
    for name, target in (("1.0.0", "1.0.0.yaml"), ("latest.yaml", "1.0.0.yaml"), ("up", "..")):
        link(tmp_path / "Paid" / name, target)
    catalog = load_catalog(tmp_path)
    assert (list(map(str, catalog)), catalog.faults, catalog.unread) == (["Paid.v1.0.0"], [], [])


def test_a_schema_that_nothing_reads_is_named_in_the_verdict(tmp_path):
    files = {"schemas/Paid/v1.json": ONE, "schemas/Refunded.json": TWO, "schemas/Paid/example.json": {"euros": 1}}
    builder.make(tmp_path, files, [event("a", "Paid.v1", {"euros": 1})])
    for command in (builder.check_upcasters, builder.inspect, builder.replay, builder.verify):
        assert passed(command(tmp_path)).summary.endswith("schemas/Refunded.json.")


def test_init_copes_with_any_type_name(tmp_path):
    types = ["Paid", "paid", "é", "e\u0301", "NUL", "..", "a:b\\c", "Envelope`1[[" + "Acme.Orders, " * 40, "订" * 90]
    builder.make(tmp_path, {}, [event("a", f"{type}.v1", {f"n{at}": 1}) for at, type in enumerate(types)])
    passed(builder.init(tmp_path))
    assert len({str(it).casefold() for it in tmp_path.glob("schemas/*/*")}) == len(types)
    assert sorted(kind.type for kind in builder.load(tmp_path).catalog) == sorted(types)
    assert "no schema" not in passed(builder.verify(tmp_path)).summary
