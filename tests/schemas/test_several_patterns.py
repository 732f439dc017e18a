"""Schema files as their owners keep them."""

from support import closed, write

from workbench.schemas.catalog import load_catalog


def test_several_patterns_read_files_at_two_depths(tmp_path):
    write(tmp_path, {"1/Core.json": closed(), "parts/1/Owner.json": closed(name="string")})
    catalog = load_catalog(tmp_path, ("{version}/{type}.json", "parts/{version}/{type}.json"))
    assert ([str(kind) for kind in catalog], catalog.faults) == (["Core.v1", "Owner.v1"], [])


def test_a_copy_of_the_newest_minor_version_is_that_version(tmp_path):
    newest = closed(title="string")
    write(tmp_path, {"memo/v2.0.json": closed(), "memo/v2.1.json": newest, "memo/v2.json": newest})
    catalog = load_catalog(tmp_path)
    assert (len(catalog), catalog.faults) == (2, [])
    assert "title" not in next(iter(catalog.values())).document["properties"]

    write(tmp_path, {"memo/v2.json": closed(other="string")})
    assert [fault.code.name for fault in load_catalog(tmp_path).faults] == ["invalid-schema"]
